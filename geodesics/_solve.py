"""`solve`: check the arguments, then drive a method from the host or inside the trace."""

from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
from jax import lax
from jaxtyping import PRNGKeyArray

from bvpax.control import is_traced
from bvpax.kernels import kernel, tracing
from geodesics import _checks as checks
from geodesics._boundary import BoundaryMethod
from geodesics._derivative import with_derivatives
from geodesics._direct.method import Direct
from geodesics._direct.state import Search
from geodesics._geodesic import Geodesic
from geodesics._host import drive
from geodesics._models import LeakyResNet
from geodesics._outcome import ADVICE, Reason, SolveError
from geodesics._problem import Problem


def solve(
    problem: Problem,
    *,
    method: Direct | BoundaryMethod | None = None,
    init: Geodesic | LeakyResNet | None = None,
    tol: float | None = None,
    key: PRNGKeyArray | None = None,
    max_seconds: float | None = None,
    progress: bool | None = None,
    throw: bool = True,
) -> Geodesic:
    """Find a representation geodesic, and certify it.

    It works under `jit`, `vmap` and `grad`. Outside them, Ctrl-C ends the search and returns the
    best path so far, and a second Ctrl-C raises as usual.

    Args:
        method: by default `Direct()`. `Collocation()` and `MultipleShooting()` refine its result.
        init: a geodesic or a continuous model of the same width to start from, at any depth.
        tol: what the certificate must meet; by default 1e-6 in float64 and 1e-2 in float32.
        key: for the random starts. The default is fixed, so that a solve can be repeated.
        max_seconds: when to end the search; the certificate then takes a few seconds more.
        progress: whether to show a bar on standard error; by default, if that is a terminal.
        throw: whether a failed solve raises. If not, `outcome` tells, and the values are NaN.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"solve takes a Problem(inputs, targets), not {type(problem).__name__}.")
    method = Direct() if method is None else method
    if isinstance(method, BoundaryMethod):
        method.check(problem)
    elif not isinstance(method, Direct):
        raise TypeError(f"method must be a method such as Direct(), not {method!r}.")
    if max_seconds is not None and not max_seconds > 0:
        raise ValueError(f"max_seconds must be positive, not {max_seconds}.")
    tol = checks.tolerance(tol, problem.dtype)
    key = jax.random.key(0) if key is None else key
    start = _start(init, problem)

    if is_traced(problem, start, key) or tracing():
        if max_seconds is not None or progress:
            raise ValueError(
                "max_seconds and progress need the host, so they do not work under jit, vmap or "
                "grad. Leave them out, and bound the work with Direct(effort=...)."
            )
        geodesic = with_derivatives(problem, _compiled, method, start, tol, key)
        for reason in (Reason.INVALID, Reason.NON_FINITE) if throw else ():
            failed = geodesic.outcome.code == int(reason)
            geodesic = eqx.error_if(geodesic, failed, f"The solve failed. {ADVICE[reason]}")
        return geodesic

    direct, first_tol, refine = _chain(method, problem, tol)
    checks.fits_in_memory(direct.memory(problem), problem.inputs)
    begin = partial(direct.init, problem, start, first_tol, key)
    geodesic = drive(direct, begin, max_seconds, progress, refine)
    if throw and geodesic.outcome.failed:
        raise SolveError(f"The solve failed. {geodesic.outcome.advice}")
    return geodesic


def _start(init: Geodesic | LeakyResNet | None, problem: Problem) -> LeakyResNet | None:
    if init is None:
        return None
    model = init.model if isinstance(init, Geodesic) else init
    if not isinstance(model, LeakyResNet):
        raise TypeError(f"init must be a Geodesic or a LeakyResNet, not {type(init).__name__}.")
    given, needed = model.weights.coefficients.shape[2:], (problem.width, problem.columns)
    if given != needed:
        raise ValueError(
            f"init has weights of shape {given}, but this problem's are {needed}. "
            "Give both the same width and bias."
        )
    depth = checks.positive("The depth of init", model.depth, problem.dtype)
    return eqx.tree_at(lambda model: model.depth, model, depth)


def _chain(
    method: Direct | BoundaryMethod, problem: Problem, tol: float
) -> tuple[Direct, float, Callable[[Geodesic], Geodesic] | None]:
    """The search, its tolerance, and what follows it."""
    if isinstance(method, Direct):
        return method, tol, None
    return method.direct, method.start_tolerance(problem, tol), partial(method.refine, tol=tol)


def _compiled(
    problem: Problem,
    method: Direct | BoundaryMethod,
    start: LeakyResNet | None,
    tol: float,
    key: PRNGKeyArray,
) -> Geodesic:
    direct, first_tol, refine = _chain(method, problem, tol)
    geodesic = _search(direct, direct.init(problem, start, first_tol, key))
    return refine(geodesic) if refine else geodesic


@kernel
def _search(method: Direct, search: Search) -> Geodesic:
    def advance(search: Search) -> Search:
        return method.advance(search, 50)

    return method.finish(lax.while_loop(lambda search: ~method.done(search), advance, search))
