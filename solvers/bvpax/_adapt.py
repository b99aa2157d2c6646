"""The solver's one loop: a Newton iteration and, when Newton has ended, the choice of what next.

A mesh is refined until its local errors are small. Then it is halved, and the two solutions are
compared. Where Newton fails, its iterate is dropped: the guess is tried on finer meshes, and then
the problem is approached through easier ones.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from bvpax import _refine as refine
from bvpax._homotopy import Homotopy
from bvpax._newton import Newton, iterate
from bvpax._result import RESULTS
from bvpax._review import Review, review
from bvpax._state import Counts, Earlier, Found, State, Task
from bvpax._system import Scalar
from bvpax.control import first, replace, select, when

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


def _next(task: Task, state: State, seen: Review) -> State:
    curve, homotopy, counts = state.curve, state.homotopy, state.counts
    mesh, converged, local = curve.mesh, state.newton.converged, seen.errors.local
    target, stiff = _target(state, seen), jnp.any(seen.stiffness > 1)

    unresolved = seen.unresolved * state.at_goal
    excess = jnp.where(converged, jnp.maximum(local / target, unresolved), 1)
    resolved = converged & ~stiff & (jnp.max(excess) <= 1)
    halve = resolved & state.at_goal & (mesh.count <= refine.room(mesh))
    advance = resolved & ~state.at_goal
    crowded = ((counts.full >= _MOST.full) | seen.cornered) & ~halve & ~advance
    diverged = ~converged & ~stiff
    retry = diverged & state.at_goal & ~homotopy.anchored & ~crowded
    retry &= counts.retries < _MOST.retries
    stuck = crowded & (seen.plausible | stiff)
    retreat = (diverged & ~retry) | (crowded & ~stuck)
    homotopy = first(
        (advance, homotopy.advanced(curve)), (retreat, homotopy.retreated()), otherwise=homotopy
    )

    order = len(curve.points)
    excess = jnp.maximum(excess, seen.stiffness**order)
    may_move = converged & (counts.moves < _MOST.moves)
    layered = ~seen.plausible | (jnp.maximum(unresolved[0], unresolved[mesh.count - 1]) > _LAYER)
    plan = refine.plan(mesh, excess, order, jnp.where(layered, 2, 4), may_move)
    full = ~halve & plan.full & ~(jnp.max(local) < 0.1 * state.earlier.worst)
    full |= state.earlier.is_coarser & (mesh.count > refine.room(mesh))
    base = select(retreat, homotopy.anchor.mesh, mesh)
    demand = jnp.where(retreat, 1.5, jnp.where(diverged, 2, plan.demand))
    grade = layered & ~stiff & ~(retreat & homotopy.anchored)
    following = select(
        halve, refine.halved(mesh), refine.remeshed(base, demand, grade, task.system)
    )
    start = select(seen.plausible | halve, curve, homotopy.anchor).onto(following)
    derivative = seen.derivative
    if derivative is not None:
        derivative = replace(curve, values=derivative).onto(following).values

    found, same = _recorded(state, seen, stuck), ~advance & ~retreat
    # Some mesh would hide the ill-conditioning, if enough were tried.
    hopeless = seen.hopeless | (counts.noisy + seen.noisy >= _MOST.noisy)
    done = found.differentiable | hopeless | stuck | homotopy.exhausted
    return State(
        curve=start,
        newton=Newton.start(target),
        earlier=Earlier(halve, start.values, derivative, jnp.max(local), seen.amplification),
        homotopy=homotopy,
        counts=Counts(
            counts.retries + retry,
            same * (counts.moves + plan.moves),
            same * (counts.full + full),
            counts.noisy + seen.noisy,
        ),
        target=jnp.where(retreat, _FIRST_TARGET, target),
        accuracy=jnp.where(retreat, _FIRST_ACCURACY, jnp.where(halve, 0.1, 1) * state.accuracy),
        found=found,
        done=done | (found.meshes >= _MOST_MESHES),
    )
