import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from solvekit import Optimise, _kernels, kernel


def live_programs():
    gc.collect()
    return len(jax.devices()[0].client.live_executables())


def test_old_programs_are_freed_and_the_users_stay(compilations):
    users, double = jax.jit(lambda x: x + 1), kernel(lambda x: 2 * x, Optimise.NOT)
    users(1.0)
    most = _kernels._MOST_PROGRAMS
    for size in range(most):
        double(np.ones(size))
    before = live_programs()
    for size in range(most, most + 20):
        assert np.sum(np.asarray(double(np.ones(size)))) == 2 * size
    assert live_programs() <= before

    compilations.clear()
    users(1.0), double(np.ones(most + 19))
    assert not compilations


@pytest.mark.parametrize("optimise", Optimise)
def test_a_kernel_takes_and_gives_other_things_than_arrays(optimise):
    def scaled(x, name, factor=1):
        return {"name": name.upper(), "value": factor * x}

    compiled = kernel(scaled, optimise)
    assert compiled(jnp.float32(2), "a", factor=3) == {"name": "A", "value": 6}
    assert jax.jit(jax.grad(lambda x: compiled(x, "b", factor=4)["value"]))(1.0) == 4


def test_numbers_that_are_equal_but_of_other_types_get_programs_of_their_own():
    filled = kernel(lambda value: jnp.full(2, value))
    assert [filled(value).dtype.kind for value in (1, 1.0, True)] == ["i", "f", "b"]
