import jax
import numpy as np
import pytest

from solvekit import least_eigenpair


@pytest.mark.parametrize("size", [3, 200])
@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_the_least_eigenpair_is_numpys_on_the_host_and_in_a_trace(size, transform):
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.standard_normal((size, size)))[0]
    matrix = vectors * np.append(-0.3, np.geomspace(1, 1e4, size - 1)) @ vectors.T
    search = transform(lambda start: least_eigenpair(lambda x: matrix @ x, start, 1e-8))
    value, residual, vector = search(rng.standard_normal(size))
    assert value == pytest.approx(-0.3) and residual <= 1e-8
    assert abs(vector @ vectors[:, 0]) == pytest.approx(1)
