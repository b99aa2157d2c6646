"""`solve`: check the arguments, then drive a method from the host or inside the trace."""

import contextlib
import warnings
from os import PathLike

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from geodesics._base import checks
from geodesics._base.deadline import Deadline, deadline_in
from geodesics._base.interrupts import TERMINATIONS, deferring
from geodesics._base.outcome import ADVICE, Reason
from geodesics._base.progress import Display
from geodesics._base.shards import digest
from geodesics._model.models import Network
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._result.momenta import with_fitted_momenta
from geodesics._result.placement import gathered_problem
from geodesics._search.arguments import Choice, begun, chain, checked, raised, start_of
from geodesics._search.checkpoint import Checkpoint
from geodesics._search.derivative import with_derivatives
from geodesics._search.host import Keeper, Watcher, drive
from geodesics._search.method import Method
from geodesics._search.pace import NEGLIGIBLE_WORK, Pace
from geodesics._search.settings import key_numbers, settings_of
from geodesics._search.starts import Given
from geodesics._search.stepping import Callback, watcher
from solvekit import is_traced, kernel, rehearsing, tracing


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
    callback: Callback | None = None,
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
        callback: is called with the `Search` after each stage. If it returns True, the search
            ends there, and the best path so far is certified and returned.
        throw: whether a failed solve raises. If not, `outcome` tells, and the values are NaN.
    """
    method, tol = checked(problem, method, tol)
    key = jax.random.key(0) if key is None else key

    if is_traced(problem, init, key) or tracing():
        if max_seconds is not None or checkpoint is not None or progress or callback:
            raise ValueError(
                "max_seconds, checkpoint, progress and callback need the host, so they do not work "
                "under jit, vmap or grad. Leave them out, and bound the work with "
                "Direct(effort=...)."
            )
        geodesic = with_derivatives(problem, _compiled, method, start_of(init, problem), tol, key)
        for reason in (Reason.INVALID, Reason.NON_FINITE) if throw else ():
            failed = geodesic.outcome.code == int(reason)
            geodesic = eqx.error_if(geodesic, failed, f"The solve failed. {ADVICE[reason]}")
        return geodesic

    outermost, max_seconds = not deferring(), checks.optional_float(max_seconds)
    with deadline_in(max_seconds, *(TERMINATIONS if checkpoint else ())) as deadline:
        watch = callback and watcher(callback, problem, method, tol)
        given = key, deadline, checkpoint, progress
        geodesic = host_solve(problem, method, init, tol, *given, watch=watch)
    if outermost and deadline.interrupt:
        warnings.warn(f"Ctrl-C ended the solve. Its result is {geodesic.outcome}.", stacklevel=2)
    return raised(geodesic) if throw else geodesic


def host_solve(
    problem: Problem,
    method: Choice,
    init: Geodesic | Network | None,
    tol: float,
    key: PRNGKeyArray,
    deadline: Deadline,
    checkpoint: str | PathLike[str] | None,
    progress: bool | None,
    keep: Keeper | None = None,
    watch: Watcher | None = None,
) -> Geodesic:
    search, first_tol, refine = chain(method, problem, tol)
    start, display = start_of(init, problem), Display(progress)
    if shards := problem.shards:
        given = str((search.settings(problem), tol, checkpoint is None)), key_numbers(key), start
        shards.require_same("the arguments of solve", given)
    kept = (
        None
        if checkpoint is None
        else _checkpoint(checkpoint, problem, search, start, first_tol, key)
    )
    with kept.held() if kept else contextlib.nullcontext(), display.bar:
        display.show("compiling", 0)
        run = begun(problem, search, init, first_tol, key)
        run = kept.resumed(run) if kept else run
        pace = Pace(problem, deadline, display)
        cheap = pace.checking(*run.status().size) < NEGLIGIBLE_WORK and not problem.shards
        rehearsals = (type(run).rehearse_moves, type(run).rehearse_end) if cheap else ()
        with rehearsing(run, *rehearsals):
            return drive(run, tol, pace, refine, kept, keep, watch)


def _checkpoint(
    path: str | PathLike[str],
    problem: Problem,
    search: Method,
    start: Network | None,
    tol: float,
    key: PRNGKeyArray,
) -> Checkpoint:
    settings = settings_of(gathered_problem(problem), search, tol) | {
        "depth": float(problem.depth),
        "weight_decay": float(problem.weight_decay),
        "width": problem.width,
        "key": key_numbers(key),
        "init": start and digest(start),
    }
    return Checkpoint(path, settings, problem.shards)


@kernel
def _compiled(
    problem: Problem, method: Choice, start: Network | None, tol: float, key: PRNGKeyArray
) -> Geodesic:
    search, first_tol, refine = chain(method, problem, tol)
    geodesic = search.begin(problem, start and Given.of(start, problem), first_tol, key).completed()
    return with_fitted_momenta(refine(geodesic) if refine else geodesic)
