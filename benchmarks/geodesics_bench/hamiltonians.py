"""Whether a default solve's H and derivatives are the slopes of J, and what their fit costs."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import geodesics as geo
from geodesics._discrete.passes import Path
from geodesics._search.derivative import with_derivatives
from geodesics_bench import problems
from geodesics_bench.harness import Row
from geodesics_bench.settling import SETTLED, settled
from geodesics_bench.tasks import TASKS
from solvekit import replace

_STEP = 2e-4  # relative, of the central differences


def _neighbours(problem: "geo.Problem") -> dict[str, Callable[[float], "geo.Problem"]]:
    """The problem with its depth, its weight decay or its inputs multiplied by 1 + step."""

    def scaled(name: str) -> Callable[[float], "geo.Problem"]:
        return lambda step: replace(problem, **{name: getattr(problem, name) * (1 + step)})

    return {"D": scaled("depth"), "λ": scaled("weight_decay"), "X": scaled("inputs")}


def compared(geodesic: "geo.Geodesic", evaluations: int) -> Row:
    """The result's derivatives beside the slopes of the minimum that it lies next to."""
    problem, certificate = geodesic.problem, geodesic.certificate
    path = Path.from_weights(geodesic.weights, problem.depth)
    # On other nodes than the solve's, so that the two share no error of the mesh.
    path = path.onto(path.mesh.resampled(max(3 * len(path.variables) // 2, 64)), 1)
    centre = settled(problem, path, certificate.smoothing, evaluations)
    ours, slopes, gradients = {}, {}, [centre.gradient]
    for name, moved in _neighbours(problem).items():

        def objective(step: float, moved: Callable = moved) -> jax.Array:
            return with_derivatives(moved(step), lambda _: geodesic).objective

        ours[name] = float(jax.jit(jax.grad(objective))(0.0))
        above, below = (
            settled(moved(step), centre.path, certificate.smoothing, evaluations // 10)
            for step in (_STEP, -_STEP)
        )
        slopes[name] = (above.objective - below.objective) / (2 * _STEP)
        gradients += [above.gradient, below.gradient]
    per_rank = float(problem.weight_decay * problem.depth / 2)
    return {
        "J": float(geodesic.objective),
        "−2H/D": ours["D"] / per_rank,
        "unchecked": float(-2 * geodesic.unchecked_hamiltonian / problem.depth),
        "low": float(geodesic.rank_range[0]),
        "high": float(geodesic.rank_range[1]),
        "slope of J": slopes["D"] / per_rank,
        "dJ/dλ / slope − 1": ours["λ"] / slopes["λ"] - 1,
        "dJ/dX / slope − 1": ours["X"] / slopes["X"] - 1,
        "shifted stationarity": float(certificate.shifted_stationarity),
        "shift": float(certificate.shift),
        "objective error": float(certificate.objective_error),
        "J / settled J − 1": float(geodesic.objective) / centre.objective - 1,
        "all settled": max(gradients) <= SETTLED,
    }


def slopes(name: str, effort: float = 1, evaluations: int = 4000) -> Row:
    problem = TASKS[name]()
    geodesic = geo.solve(problem, method=geo.Direct(effort))
    sizes = {"samples": problem.samples, "depth": float(problem.depth)}
    return {"task": name} | sizes | compared(geodesic, evaluations)


def cost(samples: int, effort: float = 1) -> Row:
    """The fit's time beside the rest of a solve's, in a first call and once compiled."""
    from geodesics._search import host as _host

    inputs, targets, *_ = problems.teacher(10, 3, samples=samples)
    problem, fit, spent = (
        geo.Problem(inputs, targets, 8, 0.01, width=16),
        _host.with_fitted_momenta,
        [],
    )

    def timed(geodesic: "geo.Geodesic", *limits: Any) -> "geo.Geodesic":
        jax.block_until_ready(geodesic)
        start = time.perf_counter()
        geodesic = jax.block_until_ready(fit(geodesic, *limits))
        spent.append(time.perf_counter() - start)
        return geodesic

    _host.with_fitted_momenta, row = timed, {"samples": samples}
    for call in ("first", "compiled"):
        start = time.perf_counter()
        geodesic = geo.solve(problem, method=geo.Direct(effort))
        rest = time.perf_counter() - start - spent[-1]
        row |= {f"{call}: the rest, s": rest, f"{call}: fit / rest": spent[-1] / rest}
    _host.with_fitted_momenta = fit
    return row | {"resolved": bool(jnp.all(geodesic.resolved))}
