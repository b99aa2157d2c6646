"""Many small geodesics under `vmap`, against a loop over the same ones."""

import jax
import numpy as np
from jaxtyping import ArrayLike

import geodesics as geo
from geodesics_bench.harness import Row
from geodesics_bench.problems import tanh_task
from geodesics_bench.races.timing import race


def run(dtype: str, restarts: int | None, members: int = 64, repeats: int = 3) -> list[Row]:
    """The smallest softplus reference at D = 4, with weight decays from 0.003 to 0.03."""
    inputs, targets = (side.astype(dtype) for side in tanh_task(2, 4))
    decays = np.geomspace(0.003, 0.03, members, dtype=dtype)

    def solve(decay: ArrayLike) -> tuple:
        problem = geo.Problem(inputs, targets, 4.0, decay, activation=geo.Softplus(4))
        method = geo.Direct(restarts=restarts)
        geodesic = geo.solve(problem, method=method, progress=False, throw=False)
        return geodesic.objective, geodesic.certified

    batched = jax.jit(jax.vmap(solve))
    rivals = {
        "loop": lambda: np.array([solve(decay) for decay in decays]).T,
        "batch": lambda: np.array(batched(decays)),
    }
    timings = race(rivals, repeats)
    loop = timings["loop"]
    return [
        {"members": members, "dtype": dtype, "restarts": restarts, "side": side}
        | timing.row()
        | {
            "certified": int(timing.result[1].sum()),
            "largest |J / loop's − 1|": float(np.abs(timing.result[0] / loop.result[0] - 1).max()),
            "times faster": loop.median / timing.median,
        }
        for side, timing in timings.items()
    ]
