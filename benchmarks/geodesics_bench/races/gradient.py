"""One objective and gradient of the standard task, against its matrix products alone."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from bvpax import Mesh
from geodesics._direct.attempts import final_setting
from geodesics._direct.discrete import Path, evaluate
from geodesics._direct.schemes import Euler, RungeKutta4
from geodesics_bench.harness import Row
from geodesics_bench.races import standard
from geodesics_bench.races.timing import race

# For each interval, how often W σ(A) is formed, and how often Vᵀ B and B σ(A)ᵀ are.
# RK4 repeats three stages on its way back.
_SCHEMES = {"layers": (Euler(), 1, 1), "continuous": (RungeKutta4(), 7, 4)}


@partial(jax.jit, static_argnums=(3, 4))
def _products(V: Array, A: Array, saved: Array, forward: int, backward: int) -> tuple:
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
        return lax.scan(back, lax.scan(there, A, V)[0], (V, saved), reverse=True)


def run(width: int = 100, repeats: int = 100) -> list[Row]:
    problem, start = standard.task(width)
    problem = final_setting(problem).apply(problem)
    mesh, A = Mesh.uniform(len(start), len(start), problem.dtype), problem.initial_state()
    operands = jnp.asarray(start[..., :-1]), A, jnp.ones((len(start), *A.shape), A.dtype)
    rows = []
    for name, (scheme, *counts) in _SCHEMES.items():
        path = Path.from_coefficients(mesh, jnp.asarray(start[:, None]))
        path = path.resized(mesh.capacity, scheme.degree)
        rivals = {
            "gradient": partial(jax.jit(evaluate), problem, scheme, path),
            "products": partial(_products, *operands, *counts),
        }
        timings = race(rivals, repeats)
        for side, timing in timings.items():
            share = {"share of the products' rate": timings["products"].median / timing.median}
            rows.append({"network": name, "side": side} | timing.row() | share)
    return rows
