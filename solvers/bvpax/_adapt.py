"""The solver's one loop: a Newton iteration and, when Newton has ended, the choice of what next.

A mesh is refined until its local errors are small. Then it is halved, and the two solutions are
compared. Where Newton fails, its iterate is dropped: the guess is tried on finer meshes, and then
the problem is approached through easier ones.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from bvpax import _refine as refine
from bvpax._homotopy import Homotopy
from bvpax._newton import Newton, iterate
from bvpax._result import RESULTS
from bvpax._review import Review, review
from bvpax._state import Counts, Earlier, Found, State, Task
from bvpax._system import Scalar
from solvekit import Mesh, first, replace, select, when

_MOST_MESHES = 500
_MOST = Counts(retries=2, moves=12, full=5, noisy=3)  # pyright: ignore[reportArgumentType]
_FIRST_TARGET, _FIRST_ACCURACY = 0.5, 1e-3
_LAYER = 10  # an error this many times too large at an end is taken for a hidden layer


def adapt(task: Task, refusal: RESULTS, continued: Array) -> Found:
    """Solve, unless there is a `refusal`. If `continued`, the guess solves earlier arguments."""
    zero, no, one = jnp.int32(0), jnp.bool(False), jnp.ones_like(task.tol)
    values, refused = task.guess.values, refusal != RESULTS.successful
    result = select(refused, refusal, RESULTS.no_convergence)
    derivative = None if task.direction is None else values
    state = State(
        curve=task.guess,
        newton=Newton.start(one),
        earlier=Earlier(no, values, derivative, one, jnp.stack([one, one])),
        homotopy=Homotopy.start(task.system, task.guess, continued),
        counts=Counts(zero, zero, zero, zero),
        target=_FIRST_TARGET * one,
        accuracy=_FIRST_ACCURACY * one,
        found=Found(task.guess, result, jnp.inf * one, jnp.nan * one, no, zero, zero),
        done=refused,
    )
    return lax.while_loop(lambda state: ~state.done, lambda state: _step(task, state), state).found


def _step(task: Task, state: State) -> State:
    equations, values, tol = state.equations(task), state.curve.values, state.tolerance(task)
    residual, jacobian = equations.linearise(values)
    cautious = state.homotopy.continued
    newton, values = iterate(state.newton, equations, values, residual, jacobian, tol, cautious)
    return when(
        (newton.converged | newton.failed) & ~state.done,
        lambda state: _next(task, state, review(task, state, residual, jacobian)),
        state._replace(curve=replace(state.curve, values=values), newton=newton),
    )


def _recorded(state: State, seen: Review, stuck: Array) -> Found:
    """The latest verified solution or, until there is one, the latest attempt at the goal."""
    found = state.found
    latest = found._replace(
        curve=state.curve,
        result=select(seen.verified, RESULTS.successful, seen.diagnosis),
        error=seen.error,
        hardest_at=seen.hardest_at,
        differentiable=seen.verified & (seen.errors.total <= 1),
    )
    unsolved = found.result != RESULTS.successful
    return first(
        (seen.verified | (unsolved & state.at_goal), latest),
        (unsolved & stuck, found._replace(result=seen.diagnosis)),
        otherwise=found,
    )._replace(iterations=found.iterations + state.newton.iterations, meshes=found.meshes + 1)


def _target(state: State, seen: Review) -> Scalar:
    """If small local errors have added up to a large one, they must be smaller still."""
    missed = state.newton.converged & state.earlier.is_coarser & (seen.errors.total > 1)
    tighter = jnp.minimum(state.earlier.worst, state.target) / (2 * seen.errors.total)
    return jnp.where(missed, jnp.maximum(tighter, 1e-3 * state.target), state.target)


class _Choice(NamedTuple):
    """If none of these holds, the mesh is refined."""

    halve: Bool[Array, ""]  # to check a solution of the goal
    advance: Bool[Array, ""]  # towards the goal
    retry: Bool[Array, ""]  # from the guess, on twice the intervals
    retreat: Bool[Array, ""]  # to an easier problem
    stuck: Bool[Array, ""]  # for want of room


def _choose(state: State, seen: Review, excess: refine.Demand) -> _Choice:
    mesh, converged, stiff = state.curve.mesh, state.newton.converged, jnp.any(seen.stiffness > 1)
    resolved = converged & (jnp.max(excess) <= 1)
    halve = resolved & state.at_goal & (mesh.count <= refine.room(mesh))
    advance = resolved & ~state.at_goal
    crowded = ((state.counts.full >= _MOST.full) | seen.unsplittable) & ~halve & ~advance
    diverged = ~converged & ~stiff
    retry = diverged & state.at_goal & ~state.homotopy.anchored & ~crowded
    retry &= state.counts.retries < _MOST.retries
    stuck = crowded & (seen.plausible | stiff)
    return _Choice(halve, advance, retry, (diverged & ~retry) | (crowded & ~stuck), stuck)


def _next_mesh(
    task: Task, state: State, seen: Review, excess: refine.Demand, choice: _Choice
) -> tuple[Mesh, Counts]:
    mesh, counts, homotopy = state.curve.mesh, state.counts, state.homotopy
    at_ends = jnp.maximum(seen.unresolved[0], seen.unresolved[mesh.count - 1])
    layered = ~seen.plausible | (at_ends > _LAYER)
    may_move = state.newton.converged & (counts.moves < _MOST.moves)
    plan = refine.plan(mesh, excess, len(state.curve.points), jnp.where(layered, 2, 4), may_move)
    base = select(choice.retreat, homotopy.anchor.mesh, mesh)
    demand = jnp.where(choice.retreat, 1.5, jnp.where(choice.retry, 2, plan.demand))
    grade = layered & jnp.all(seen.stiffness <= 1) & ~(choice.retreat & homotopy.anchored)
    refined = refine.remeshed(base, demand, grade, task.system)

    improving = jnp.max(seen.errors.local) < 0.1 * state.earlier.worst
    full = plan.full & ~choice.halve & ~improving
    full |= state.earlier.is_coarser & (mesh.count > refine.room(mesh))
    same_problem = ~choice.advance & ~choice.retreat
    return select(choice.halve, refine.halved(mesh), refined), Counts(
        retries=counts.retries + choice.retry,
        moves=same_problem * (counts.moves + plan.moves),
        full=same_problem * (counts.full + full),
        noisy=counts.noisy + seen.noisy,
    )


def _next(task: Task, state: State, seen: Review) -> State:
    curve, local, target = state.curve, seen.errors.local, _target(state, seen)
    excess = jnp.where(state.newton.converged, jnp.maximum(local / target, seen.unresolved), 1)
    excess = jnp.maximum(excess, seen.stiffness ** len(curve.points))
    choice = _choose(state, seen, excess)
    mesh, counts = _next_mesh(task, state, seen, excess, choice)
    homotopy = first(
        (choice.advance, state.homotopy.advanced(curve)),
        (choice.retreat, state.homotopy.retreated()),
        otherwise=state.homotopy,
    )
    start = select(seen.plausible | choice.halve, curve, homotopy.anchor).onto(mesh)
    derivative = seen.derivative
    if derivative is not None:
        derivative = replace(curve, values=derivative).onto(mesh).values

    found = _recorded(state, seen, choice.stuck)
    # Some mesh would hide the ill-conditioning, if enough were tried.
    hopeless = seen.hopeless | (counts.noisy >= _MOST.noisy) | choice.stuck | homotopy.exhausted
    accuracy = jnp.where(choice.halve, 0.1, 1) * state.accuracy
    return State(
        curve=start,
        newton=Newton.start(target),
        earlier=Earlier(choice.halve, start.values, derivative, jnp.max(local), seen.amplification),
        homotopy=homotopy,
        counts=counts,
        target=jnp.where(choice.retreat, _FIRST_TARGET, target),
        accuracy=jnp.where(choice.retreat, _FIRST_ACCURACY, accuracy),
        found=found,
        done=found.differentiable | hopeless | (found.meshes >= _MOST_MESHES),
    )
