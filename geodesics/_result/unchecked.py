"""The result for a path whose certificate there was no time to finish."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from geodesics._base.outcome import Reason
from geodesics._discrete.moves import with_width
from geodesics._discrete.passes import Passes, Path
from geodesics._discrete.schemes import Euler, RungeKutta4
from geodesics._model.chunks import drawn, subsample_size
from geodesics._model.problem import Problem
from geodesics._result.certificate import Certificate, Trajectory, Verified
from geodesics._result.geodesic import Geodesic, assemble
from geodesics._result.history import History
from solvekit import choose, kernel, replace, with_dtype


class Best(eqx.Module):
    """The best path of a search so far. A draft's has fewer neurons and another dtype."""

    path: Path
    smoothing: Array
    history: History
    finite: bool = eqx.field(static=True)


def unchecked(problem: Problem, best: Best, tol: float, reason: Reason) -> Geodesic:
    """With no certificate and no trajectory. The time for J does not grow with the samples."""
    geodesic = _estimated(problem, best, jnp.asarray(tol, problem.dtype), jnp.int32(reason))
    return replace(geodesic, problem=problem)


def _passes(problem: Problem, path: Path, finite: bool) -> Passes:
    if finite:
        return Passes(problem, Euler(), path)
    return Passes(problem, RungeKutta4(), path.bisected())


@kernel
def rough_outputs(
    geodesic: Geodesic, inputs: Float[ArrayLike, "n d_in"]
) -> Float[Array, "n d_out"]:
    """By fixed steps, which are far quicker than the model's own."""
    problem, inputs = geodesic.problem, jnp.asarray(inputs, geodesic.problem.dtype)
    path = Path.from_weights(geodesic.weights, problem.depth)
    passes = _passes(replace(problem, inputs=inputs), path, geodesic.finite)
    return problem.outputs(passes.final).T


@kernel
def _estimated(problem: Problem, best: Best, tol: Array, reason: Array) -> Geodesic:
    best = with_dtype(best, problem.dtype)
    path, smoothing = with_width(best.path, problem.width), best.smoothing
    if problem.shards or subsample_size(problem) < problem.samples:
        # Not the subsample's own samples, which a draft has been fitted to.
        problem = drawn(problem, subsample_size(problem), jax.random.key(1))
    passes = _passes(problem, path, best.finite)
    certificate = replace(Certificate.blank(tol.dtype, best.finite), tol=tol, smoothing=smoothing)
    ends = Trajectory.none(tol.dtype)._replace(final=passes.final)
    verified = Verified(passes.objective, jnp.full_like(tol, jnp.nan), certificate, ends)
    reason = choose((jnp.isfinite(passes.objective), reason), otherwise=Reason.NON_FINITE)
    geodesic = assemble(problem, path.weights(problem.depth), verified, reason, best.history)
    return replace(geodesic, problem=None, trajectory=Trajectory.none(tol.dtype))
