"""When settling narrows ReLU's kink, how fine a mesh it needs, and when it ends."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from geodesics._base.outcome import Reason
from geodesics._model.activations import ReLU
from geodesics._search.attempts import final_setting
from geodesics._search.stage import Inspection, Stage
from geodesics._search.state import OBJECTIVE_ERROR, Candidate, Phase, Progress, Search
from solvekit import choose, replace

_PART = OBJECTIVE_ERROR / 2  # the aim for each of its two causes, the kink and the mesh
_LEAST_SHARPENING = 0.3  # of the first width, whatever J shows: its change can cross zero
_ROUGH_WEIGHTS = 0.05  # what W's polynomials may miss. A large gradient inflates the estimate.
_MOST_IDLE = 8  # stages in a row without a gain, after which not even a finer mesh is tried
_MOST_GROWTH = 2.5  # of the mesh, from one stage to the next
# With ReLU, settling ends when stages gain less than this share of J, or less if they are cheap.
_RELU_RESOLUTION = 3e-4
_DRAFT_RESOLUTION = 2e-3  # a draft ends with the first stage that gains less


def sharp_enough(search: Search, seen: Inspection, candidate: Candidate) -> Bool[Array, ""]:
    """A kink that is narrower than J needs only lets the optimiser exploit it between the steps."""
    if search.plan.coarse.steps:  # layers have nothing in between
        return jnp.bool(False)
    narrow = candidate.smoothing <= _LEAST_SHARPENING * final_setting(search.problem).smoothing
    return narrow & (jnp.abs(candidate.score - seen.objective) <= _PART * candidate.score)


def mesh_growth(stage: Stage, seen: Inspection) -> Float[Array, ""]:
    """The factor by which the mesh must grow to resolve J, however rough the gradient still is."""
    excess = jnp.nan_to_num(jnp.abs(stage.objective / seen.objective - 1) / _PART)
    return jnp.clip(excess ** (1 / 3), 1, _MOST_GROWTH)  # kinks lower the order from 4


def _levelled_off(
    search: Search, candidate: Candidate, sharp: Array
) -> tuple[Bool[Array, ""], Array, Progress]:
    """Whether descent has no more to gain, the reason to give for ending now, and the progress."""
    stage = search.coarse
    if search.plan.draft:
        gained = candidate.score < (1 - _DRAFT_RESOLUTION) * search.progress.objective
        return ~gained, search.reason, search.progress._replace(objective=candidate.score)
    if search.plan.sharpens:
        worthwhile = _RELU_RESOLUTION * jnp.clip(search.work / 20, 0.05, 1)
        progress = search.progress.after(candidate.score, search.progress.gradient, worthwhile)
        over = progress.idle >= jnp.where(sharp & stage.converged, 2, 3)
        return over, choose((over, Reason.KINK), otherwise=Reason.BUDGET), progress
    progress = search.progress.after(candidate.score, stage.gradient, search.resolution)
    over = stage.converged | stage.descent.stuck | (progress.idle >= 2)
    stalled = replace(search, progress=progress).stall_reason
    if isinstance(search.problem.activation, ReLU):
        stalled = Reason.KINK
    return over, choose((over & ~search.exhausted, stalled), otherwise=Reason.BUDGET), progress


def verdict(
    search: Search, seen: Inspection, candidate: Candidate, sharp: Array
) -> tuple[Array, Array, Progress]:
    """The next phase, which may settle further, polish, or certify what there is; and why."""
    plan, stage = search.plan, search.coarse
    over, reason, progress = _levelled_off(search, candidate, sharp)
    ending = over | search.exhausted
    # Until the mesh resolves both J and W, settling goes on, into overtime if it must.
    rough = jnp.linalg.norm(seen.errors.weights) > _ROUGH_WEIGHTS * jnp.maximum(stage.gradient, 1)
    owing = (search.best.misjudged | rough) & (search.overtime_left > 0)
    owing &= progress.idle < _MOST_IDLE
    owing &= not (plan.draft or plan.coarse.steps)
    full = (stage.mesh.count == stage.mesh.capacity) & (rough | (mesh_growth(stage, seen) > 1))
    cramped = ending & owing & full
    if plan.fine:
        polishing = (over & ~search.exhausted) | cramped
    else:
        polishing, reason = False, choose((cramped, Reason.MESH_FULL), otherwise=reason)
    phase = choose(
        (polishing, Phase.PROMOTE),
        (cramped | (ending & ~owing), Phase.CERTIFY),
        otherwise=Phase.SETTLE,
    )
    return phase, reason, progress
