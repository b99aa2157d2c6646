"""From the arguments of `solve` to a run."""

from collections.abc import Callable
from functools import partial

import equinox as eqx
from jaxtyping import PRNGKeyArray

from geodesics._base import checks
from geodesics._base.outcome import Reason, SolveError
from geodesics._model.models import Network, weight_path
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._search.boundary import BoundaryMethod
from geodesics._search.direct import Direct
from geodesics._search.layers import Layers
from geodesics._search.method import Method, Run
from geodesics._search.starts import Given
from solvekit import on_host

Choice = Direct | Layers | BoundaryMethod

_NEAR = 0.5  # the shifted stationarity beyond which a result is only a start for exploring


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


def chain(
    method: Choice, problem: Problem, tol: float
) -> tuple[Method, float, Callable[[Geodesic], Geodesic] | None]:
    """The search, its tolerance, and what follows it."""
    if isinstance(method, BoundaryMethod):
        return method.direct, method.start_tolerance(problem, tol), partial(method.refine, tol=tol)
    return method.search if isinstance(method, Layers) else method, tol, None


def start_of(init: Geodesic | Network | None, problem: Problem) -> Network | None:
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
    near = float(init.certificate.shifted_stationarity) < _NEAR
    return init if stopped and near and eqx.tree_equal(init.problem, problem) else None


def begun(
    problem: Problem, search: Method, init: Geodesic | Network | None, tol: float, key: PRNGKeyArray
) -> Run:
    checks.fits_in_memory(search.memory(problem), list(problem.inputs.sharding.addressable_devices))
    start, earlier = start_of(init, problem), _unfinished(init, problem)
    run = search.begin(problem, start and Given.of(start, problem), tol, key)
    return run.continued(earlier) if earlier else run


def raised(geodesic: Geodesic) -> Geodesic:
    if on_host(geodesic.outcome).failed:
        raise SolveError(f"The solve failed. {geodesic.outcome.advice}")
    return geodesic
