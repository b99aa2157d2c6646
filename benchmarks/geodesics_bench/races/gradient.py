"""One objective and gradient of the standard task, against its matrix products alone."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from bvpax import Mesh
from geodesics._discrete.passes import Path, evaluate
from geodesics._discrete.schemes import Euler, RungeKutta4, Scheme
from geodesics._discrete.setting import Setting
from geodesics._model.problem import Problem
from geodesics._search.tuning import LAST_SMOOTHING
from geodesics_bench.harness import Row
from geodesics_bench.races import standard
from geodesics_bench.races.timing import race

_CALLS = 10
# For each interval, how often W σ(A) is formed, and how often Vᵀ B and B σ(A)ᵀ are.
# RK4 repeats three stages on its way back.
_SCHEMES = {"layers": (Euler(), 1, 1), "continuous": (RungeKutta4(), 7, 4)}


def _products(A: Array, saved: Array, forward: int, backward: int, V: Array) -> Array:
    def there(A: Array, V: Array) -> tuple[Array, None]:
        for _ in range(forward):
            A = V @ A
        return A, None

    def back(B: Array, layer: tuple[Array, Array]) -> tuple[Array, list[Array]]:
        pulls = []
        for _ in range(backward):
            pulls.append(B @ layer[1].T)
            B = layer[0].T @ B
        return B, pulls

    with jax.default_matmul_precision("highest"):
        B, pulls = lax.scan(back, lax.scan(there, A, V)[0], (V, saved), reverse=True)
    return sum(pulls) + B[0, 0]


def _gradient(problem: Problem, scheme: Scheme, mesh: Mesh, variables: Array) -> Array:
    point = evaluate(problem, scheme, Path(mesh, variables))
    return point.gradient + point.value


@eqx.filter_jit
def _repeated(function: eqx.Partial, x: Array) -> Array:
    """In a loop, as in a solve, where no call has to allocate its arrays."""
    return lax.fori_loop(0, _CALLS, lambda _, x: x - 1e-30 * function(x), x)


def run(width: int = 100, repeats: int = 25) -> list[Row]:
    problem, start = standard.task(width)
    problem = Setting.of(problem, LAST_SMOOTHING).apply(problem)
    mesh, A = Mesh.uniform(len(start), len(start), problem.dtype), problem.initial_state()
    V, saved = jnp.asarray(start[..., :-1]), jnp.ones((len(start), *A.shape), A.dtype)
    rows = []
    for name, (scheme, *counts) in _SCHEMES.items():
        path = Path.from_coefficients(mesh, jnp.asarray(start[:, None]))
        path = path.resized(mesh.capacity, scheme.degree)
        rivals = {
            "gradient": partial(
                _repeated, eqx.Partial(_gradient, problem, scheme, mesh), path.variables
            ),
            "products": partial(_repeated, eqx.Partial(_products, A, saved, *counts), V),
        }
        timings = race(rivals, repeats)
        for side, timing in timings.items():
            share = {"share of the products' rate": timings["products"].median / timing.median}
            rows.append({"network": name, "side": side, "calls": _CALLS} | timing.row() | share)
    return rows
