"""A user's own activation is solved, resumed, saved and swept like a named one."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
import pytest

import geodesics as geo
from geodesics_bench.problems import tanh_task

LAYERS = geo.Layers(6)


def small(seed=0, **options):
    return geo.Problem(*tanh_task(2, 4, seed), 2.0, 0.01, **{"activation": "tanh"} | options)


@dataclasses.dataclass
class Scaled:
    """A callable with an array, and so with no hash and no plain equality."""

    gains: np.ndarray

    def __call__(self, z):
        return self.gains[0] * jax.numpy.tanh(self.gains[1] * z)


class Switched(eqx.Module):
    gain: jax.Array
    function: Callable
    on: bool

    def __call__(self, z):
        return self.gain * self.function(z) if self.on else z


@pytest.mark.parametrize(
    "build",
    [
        lambda: eqx.nn.Lambda(jax.numpy.tanh),
        *(
            pytest.param(build, marks=pytest.mark.thorough)
            for build in (
                lambda: Switched(jax.numpy.ones(()), jax.numpy.tanh, True),
                lambda: Scaled(np.ones(2)),
                lambda: eqx.Partial(lambda gain, z: gain * jax.numpy.tanh(z), 1.0),
            )
        ),
    ],
)
def test_any_callable_is_an_activation(build, tmp_path):
    expected = pytest.approx(float(geo.solve(small(), method=LAYERS).objective), rel=1e-8)
    problem = small(activation=build())
    for _ in range(2):
        g = geo.solve(problem, method=LAYERS, checkpoint=tmp_path / "state")
        assert g.certified and float(g.objective) == expected
    g.save(tmp_path / "run.nc")
    loaded = geo.load(tmp_path / "run.nc", activation=build())
    np.testing.assert_allclose(jax.vmap(loaded.model)(problem.inputs), g.A(1.0))
    swept = geo.sweep(problem, depth=[2], method=LAYERS, folder=tmp_path / "points")
    assert swept.objective.item() == expected
