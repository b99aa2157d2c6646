"""`solve`: check the arguments, then drive a method from the host or inside the trace."""

import contextlib
import warnings
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
from jax import lax
from jaxtyping import PRNGKeyArray

from geodesics._base import checks
from geodesics._base.deadline import Deadline, deadline_in
from geodesics._base.interrupts import TERMINATIONS, deferring
from geodesics._base.outcome import ADVICE, Reason, SolveError
from geodesics._base.shards import digest
from geodesics._model.models import Network, weight_path
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._result.momenta import with_fitted_momenta
from geodesics._result.placement import gathered_problem
from geodesics._search.boundary import BoundaryMethod
from geodesics._search.derivative import with_derivatives
from geodesics._search.direct import Direct, Minimiser
from geodesics._search.draft import with_draft
from geodesics._search.host import Keeper, drive
from geodesics._search.layers import Layers
from geodesics._search.method import Method, State
from geodesics._search.settings import key_numbers, settings_of
from solvekit import is_traced, kernel, tracing

if TYPE_CHECKING:
    from geodesics._search.checkpoint import Checkpoint

Choice = Direct | Layers | BoundaryMethod

# Evaluations. With no pause, all members of a batch end one phase before any begins the next.
_UNINTERRUPTED = 2**30
_NEAR = 0.5  # the shifted stationarity beyond which a result is only a start for exploring


def solve(
    problem: Problem,
    *,
    method: Choice | None = None,
    init: Geodesic | Network | None = None,
    tol: float | None = None,
    key: PRNGKeyArray | None = None,
    max_seconds: float | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool | None = None,
    throw: bool = True,
) -> Geodesic:
    """Find a representation geodesic, and certify it.

    It works under `jit`, `vmap` and `grad`. Outside them, Ctrl-C ends the search and returns the
    best path so far with a warning, and a second Ctrl-C raises as usual.

    Args:
        method: by default `Direct()`. `Collocation()` and `MultipleShooting()` refine its result,
            and `Layers(L)` gives a finite network.
        init: a geodesic or a model, continuous or finite, to start from. It must have the same
            width, and may have any depth.
        tol: what the certificate must meet; by default 1e-6 in float64 and 1e-2 in float32.
        key: for the random starts. The default is fixed, so that a solve can be repeated.
        max_seconds: by when to end, not counting compilation. A certificate that would take
            longer is left out, and the result is then never certified.
        checkpoint: a file that keeps the search's state. If it exists, the same call goes on from
            there, to the result that one unbroken run would give. SIGTERM writes it too.
        progress: whether to show a bar on standard error; by default, if that is a terminal.
        throw: whether a failed solve raises. If not, `outcome` tells, and the values are NaN.
    """
    method, tol = checked(problem, method, tol)
    key = jax.random.key(0) if key is None else key

    if is_traced(problem, init, key) or tracing():
        if max_seconds is not None or checkpoint is not None or progress:
            raise ValueError(
                "max_seconds, checkpoint and progress need the host, so they do not work under "
                "jit, vmap or grad. Leave them out, and bound the work with Direct(effort=...)."
            )
        geodesic = with_derivatives(problem, _compiled, method, _start(init, problem), tol, key)
        for reason in (Reason.INVALID, Reason.NON_FINITE) if throw else ():
            failed = geodesic.outcome.code == int(reason)
            geodesic = eqx.error_if(geodesic, failed, f"The solve failed. {ADVICE[reason]}")
        return geodesic

    outermost, max_seconds = not deferring(), checks.optional_float(max_seconds)
    with deadline_in(max_seconds, *(TERMINATIONS if checkpoint else ())) as deadline:
        geodesic = on_host(problem, method, init, tol, key, deadline, checkpoint, progress)
    if outermost and deadline.interrupt:
        warnings.warn(f"Ctrl-C ended the solve. Its result is {geodesic.outcome}.", stacklevel=2)
    return raised(geodesic) if throw else geodesic


def checked(problem: Problem, method: Choice | None, tol: float | None) -> tuple[Choice, float]:
    """The method and the tolerance, or their defaults, if they suit the problem."""
    if not isinstance(problem, Problem):
        raise TypeError(f"solve takes a Problem(inputs, targets), not {type(problem).__name__}.")
    method = Direct() if method is None else method
    if isinstance(method, BoundaryMethod | Layers):
        method.check(problem)
    elif not isinstance(method, Direct):
        raise TypeError(f"method must be a method such as Direct(), not {method!r}.")
    if isinstance(method, BoundaryMethod):
        checks.count("intervals", method.intervals, most=checks.MOST_STEPS)
    return method, checks.tolerance(tol, problem.dtype)


def raised(geodesic: Geodesic) -> Geodesic:
    if geodesic.outcome.failed:
        raise SolveError(f"The solve failed. {geodesic.outcome.advice}")
    return geodesic


def on_host(
    problem: Problem,
    method: Choice,
    init: Geodesic | Network | None,
    tol: float,
    key: PRNGKeyArray,
    deadline: Deadline,
    checkpoint: str | PathLike[str] | None,
    progress: bool | None,
    keep: Keeper = lambda *_: None,
) -> Geodesic:
    start = _start(init, problem)
    search, first_tol, refine = chain(method, problem, tol)
    checks.fits_in_memory(search.memory(problem), list(problem.inputs.sharding.addressable_devices))
    if shards := problem.shards:
        given = str((search.settings(problem), tol, checkpoint is None)), key_numbers(key), start
        shards.require_same("the arguments of solve", given)
    kept = (
        None
        if checkpoint is None
        else _checkpoint(checkpoint, problem, search, start, first_tol, key)
    )

    def begin() -> Any:
        state = search.init(problem, start, first_tol, key)
        earlier = _unfinished(init, problem)
        return search.continued(state, earlier) if earlier else state

    with kept.held() if kept else contextlib.nullcontext():
        return drive(search, begin, problem, tol, deadline, progress, refine, kept, keep)


def _checkpoint(
    path: str | PathLike[str],
    problem: Problem,
    search: Method,
    start: Network | None,
    tol: float,
    key: PRNGKeyArray,
) -> "Checkpoint":
    from geodesics._search.checkpoint import (
        Checkpoint,  # so that the mathematics imports no file formats
    )

    settings = settings_of(gathered_problem(problem), search, tol) | {
        "depth": float(problem.depth),
        "weight_decay": float(problem.weight_decay),
        "width": problem.width,
        "key": key_numbers(key),
        "init": start and digest(start),
    }
    return Checkpoint(path, settings, problem.shards)


def _start(init: Geodesic | Network | None, problem: Problem) -> Network | None:
    if init is None:
        return None
    model = init.model if isinstance(init, Geodesic) else init
    if not isinstance(model, Network):
        raise TypeError(
            f"init must be a Geodesic, a LeakyResNet or a FiniteLeakyResNet, not "
            f"{type(init).__name__}."
        )
    given, needed = weight_path(model).coefficients.shape[2:], (problem.width, problem.columns)
    if given != needed:
        raise ValueError(
            f"init has weights of shape {given}, but this problem's are {needed}. "
            "Give both the same width and bias."
        )
    depth = checks.positive("The depth of init", model.depth, problem.dtype)
    return eqx.tree_at(lambda model: model.depth, model, depth)


def _unfinished(init: Geodesic | Network | None, problem: Problem) -> Geodesic | None:
    """`init`, if a search of this very problem stopped there, near a geodesic."""
    if not isinstance(init, Geodesic) or init.collapsed:
        return None
    stopped = Reason.STALLED <= int(init.outcome.code) <= Reason.MESH_FULL
    near = init.certificate.shifted_stationarity < _NEAR
    return init if stopped and near and eqx.tree_equal(init.problem, problem) else None


def chain(
    method: Choice, problem: Problem, tol: float
) -> tuple[Method, float, Callable[[Geodesic], Geodesic] | None]:
    """The search, its tolerance, and what follows it."""
    if isinstance(method, Direct):
        return with_draft(method, problem), tol, None
    if isinstance(method, Layers):
        search = method.search
        return with_draft(search, problem) if isinstance(search, Minimiser) else search, tol, None
    return method.direct, method.start_tolerance(problem, tol), partial(method.refine, tol=tol)


def _compiled(
    problem: Problem,
    method: Choice,
    start: Network | None,
    tol: float,
    key: PRNGKeyArray,
) -> Geodesic:
    search, first_tol, refine = chain(method, problem, tol)
    geodesic = _search(search, search.init(problem, start, first_tol, key))
    return with_fitted_momenta(refine(geodesic) if refine else geodesic)


@kernel
def _search(method: Method[State], search: State) -> Geodesic:
    def advance(search: State) -> State:
        return method.advance(search, _UNINTERRUPTED)

    search = method.allocated(search)
    return method.finish(lax.while_loop(lambda search: ~method.done(search), advance, search))
