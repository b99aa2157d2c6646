"""`solve` and `continuation`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from bvpax._collocation import Collocation
from bvpax._implicit import search
from bvpax._method import Method
from bvpax._piecewise import Piecewise
from bvpax._result import RESULTS, SolveError
from bvpax._settings import Settings
from bvpax._solution import Solution, Stats, advice
from bvpax._start import Start
from bvpax._state import Task
from bvpax._system import System, Unravel, Vector
from solvekit import first, is_traced, kernel, select


def solve(
    f: Callable[..., PyTree],
    bc: Callable[..., PyTree],
    ts: ArrayLike | Any,
    guess: PyTree | Callable[[Array], PyTree] | Solution,
    args: Any = None,
    *,
    unknowns: PyTree = None,
    method: Method | None = None,
    tol: ArrayLike | None = None,
    max_nodes: int | None = None,
    throw: bool = True,
) -> Solution:
    """Solve dy/dt = f(t, y, args) from ts[0] to ts[-1], with bc(y(ts[0]), y(ts[-1]), args) = 0.

    It works under `jit` and `vmap`, and has forward and reverse derivatives with respect to
    `args`, the two ends, and whatever `f` and `bc` close over. They are NaN if the solve failed,
    or if they would move a jump in `f`.

    Args:
        f: returns the structure of y, which may be any pytree of arrays.
        bc: returns as many numbers as y and the unknowns hold together, in any structure.
        ts: the first mesh, increasing or decreasing. Put a node at any narrow feature of f.
        guess: y at each of `ts`, along the first axis of every leaf; or a function of t; or an
            earlier solution, which also brings its mesh and is stretched to the new ends.
        unknowns: a first guess of unknown parameters; f and bc then take them as a fourth argument.
        method: by default `Collocation()`.
        tol: the error of each component is to stay within tol × (1 + |y|) at every t. By default
            1e-6 in float64 and 1e-3 in float32.
        max_nodes: by default 1,025, or fewer for a large system. Outside `jit` and `vmap`, a solve
            that fills that default starts again with more.
        throw: whether a failure raises. If not, `result` tells.
    """
    start = Start.checked(ts, guess, unknowns)
    settings = Settings.choose(start, method or Collocation(), tol, max_nodes)
    solution = _solve(f, bc, start, args, settings)
    full = not is_traced(solution) and solution.result == RESULTS.node_limit
    if full and max_nodes is None and (larger := settings.enlarged(start)):
        solution = _solve(f, bc, start, args, larger)
    return _checked(solution) if throw else solution


def continuation(
    f: Callable[..., PyTree],
    bc: Callable[..., PyTree],
    ts: ArrayLike | Any,
    guess: PyTree | Callable[[Array], PyTree] | Solution,
    args: Any,
    *,
    unknowns: PyTree = None,
    method: Method | None = None,
    tol: ArrayLike | None = None,
    max_nodes: int | None = None,
    throw: bool = True,
) -> Solution:
    """Solve for a sequence of arguments, each from the last solution that succeeded.

    A step that is too long for Newton's method is divided as need be. A branch is not followed
    around a fold. The other parameters are those of `solve`.

    Args:
        args: a pytree in which every array has the sequence along its first axis. Scalars and
            other leaves are shared, and a list of numbers counts as an array.

    Returns:
        A batch of solutions, one for each set of arguments.
    """
    start = Start.checked(ts, guess, unknowns)
    settings = Settings.choose(start, method or Collocation(), tol, max_nodes)
    if isinstance(args, list) and all(np.isscalar(value) for value in args):
        args = jnp.asarray(args, start.ts.dtype)
    varying, shared = eqx.partition(args, lambda leaf: eqx.is_array(leaf) and leaf.ndim > 0)
    lengths = {len(leaf) for leaf in jax.tree.leaves(varying)}
    if len(lengths) != 1 or not max(lengths):
        raise ValueError(
            "Every array in args must hold the sequence along its first axis, but their lengths "
            f"are {sorted(lengths)}. Let f close over arrays that do not vary."
        )
    solutions = _continue(f, bc, start, varying, shared, settings)
    return _checked(solutions) if throw else solutions


def _checked(solution: Solution) -> Solution:
    if is_traced(solution):
        members = solution.result
        if solution.error.ndim:
            members = jax.tree.map(lambda codes: codes[jnp.argmin(solution.success)], members)
        return members.error_if(solution, members != RESULTS.successful)
    if len(failures := np.argwhere(np.atleast_1d(~solution.success))):
        index = failures[0, 0]
        if not solution.error.ndim:
            raise SolveError(advice(solution))
        member = jax.tree.map(lambda leaf: leaf[index], solution)
        raise SolveError(f"The solve for args[{index}] failed. {advice(member)}")
    return solution


class _Prepared(NamedTuple):
    """All that the solver needs of a `Start`, in shapes that its mesh and guess do not affect."""

    guess: Piecewise
    ends: Float[Array, " 2"]
    is_ordered: Bool[Array, ""]
    example: Vector
    unravel: Unravel


@kernel
def _prepared(start: Start, settings: Settings) -> _Prepared:
    """Apart from the solver, so that another first mesh or guess does not compile that again."""
    return _Prepared(settings.first_curve(start), start.ends, start.is_ordered, *start.example())


@kernel
def _solved(
    f: Callable,
    bc: Callable,
    start: _Prepared,
    args: Any,
    settings: Settings,
    earlier: Any = None,
    continued: ArrayLike = False,
) -> Solution:
    guess, ends, is_ordered, example, unravel = start
    system = System.of(f, bc, ends, args, example, unravel, earlier)
    refusal = first(
        (~is_ordered, RESULTS.invalid_mesh),
        (~settings.is_attainable, RESULTS.precision),
        otherwise=RESULTS.successful,
    )
    found = search(Task(system, settings.method, guess, settings.tol), refusal, jnp.bool(continued))
    stats = Stats(found.curve.mesh.count + 1, found.meshes, found.iterations, found.hardest_at)
    return Solution(found.result, found.error, stats, ends, found.curve, unravel)


def _as_arrays(args: Any) -> Any:
    """So that another value of a Python float does not compile again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if isinstance(leaf, float) else leaf, args)


def _solve(f: Callable, bc: Callable, start: Start, args: Any, settings: Settings) -> Solution:
    return _solved(f, bc, _prepared(start, settings), _as_arrays(args), settings)


@kernel
def _continue(
    f: Callable, bc: Callable, start: Start, varying: Any, shared: Any, settings: Settings
) -> Solution:
    prepared = _prepared(start, settings)

    def step(carry: tuple, now: Any) -> tuple[tuple, Solution]:
        guess, continued, before = carry
        before = eqx.combine(select(continued, before, now), shared)
        args = eqx.combine(now, shared)
        solution = _solved(f, bc, prepared._replace(guess=guess), args, settings, before, continued)
        guess = settings.first_curve(start._replace(guess=solution, unknowns=solution.unknowns))
        return select(solution.success, (guess, jnp.bool(True), now), carry), solution

    before = jax.tree.map(lambda leaf: leaf[0], varying)
    return lax.scan(step, (prepared.guess, jnp.bool(False), before), varying)[1]
