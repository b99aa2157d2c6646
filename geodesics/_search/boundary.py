"""Methods that solve the Hamiltonian system for A and B together, through bvpax."""

import abc
import operator

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

import bvpax
from geodesics._base.outcome import Reason
from geodesics._discrete.passes import Path
from geodesics._model import dynamics
from geodesics._model.activations import ReLU
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath, fit_polynomial
from geodesics._result.between import Route
from geodesics._result.geodesic import Geodesic, assemble
from geodesics._result.history import History
from geodesics._result.path_certificate import verify
from geodesics._search.direct import Direct
from solvekit import choose, kernel, select

_DEGREE = 7  # of the weights, which are a product of two polynomials of degree 6
_LONGEST_STEP = 2.0  # in D·p
_FIRST_INTERVALS = 24
_LARGEST = 96  # width × samples


class BoundaryMethod(eqx.Module):
    """Newton's method accepts saddles and needs a close start, so `direct` first finds a minimum.

    Attributes:
        direct: the search for that start.
        intervals: the most that the mesh may have.
    """

    direct: Direct = eqx.field(default_factory=Direct, kw_only=True)
    intervals: int = eqx.field(static=True, default=256, kw_only=True, converter=operator.index)

    def __check_init__(self) -> None:
        if self.intervals < 2 * _FIRST_INTERVALS:
            raise ValueError(f"intervals must be {2 * _FIRST_INTERVALS} or more.")

    @abc.abstractmethod
    def _solver(self) -> bvpax.Collocation | bvpax.MultipleShooting: ...

    def check(self, problem: Problem) -> None:
        name, size = type(self).__name__, problem.width * len(problem.inputs)
        if isinstance(problem.activation, ReLU):
            raise ValueError(
                f"{name}() needs a smooth activation: with ReLU, optimal paths slide along the "
                "kink, where the Hamiltonian has no derivative. Use Direct(), or a Softplus."
            )
        if problem.shards:
            raise ValueError(f"{name}() is for small problems, and cannot shard. Use Direct().")
        if size > _LARGEST:
            raise ValueError(
                f"{name}() takes width × samples up to {_LARGEST}, since its cost grows with "
                f"the cube of that, and this problem has {size}. Use Direct(), the default."
            )

    @staticmethod
    def start_tolerance(problem: Problem, tol: float) -> float:
        return max(tol, 1e-6) if problem.dtype == jnp.float64 else tol

    def refine(self, start: Geodesic, tol: float) -> Geodesic:
        """The solution of the system next to `start` or, if there is none, `start` itself."""
        return _refine(self, start, jnp.asarray(tol, start.problem.dtype))


class Collocation(BoundaryMethod):
    """Gauss collocation of order 12 for A and B. For smooth activations and small problems."""

    def _solver(self) -> bvpax.Collocation:
        return bvpax.Collocation()


class MultipleShooting(BoundaryMethod):
    """Segments of the Hamiltonian flow, made to meet. For smooth activations and small problems.

    Attributes:
        solver: the diffrax solver for the segments.
    """

    solver: diffrax.AbstractSolver = eqx.field(default_factory=diffrax.Tsit5)

    def _solver(self) -> bvpax.MultipleShooting:
        return bvpax.MultipleShooting(self.solver)


def _field(p: Array, state: tuple[Array, Array], problem: Problem) -> tuple[Array, Array]:
    return dynamics.hamiltonian_field(*state, problem.depth, problem.activation, problem.bias)


def _conditions(first: tuple, last: tuple, problem: Problem) -> tuple[Array, Array]:
    return first[0] - problem.initial_state(), last[1] - problem.final_momentum(last[0])


def _optimal_path(problem: Problem, solution: bvpax.Solution, mesh: bvpax.Mesh) -> Path:
    nodes = jnp.asarray(bvpax.gauss_rule(_DEGREE + 1)[0], problem.dtype)

    def coefficients(i: Array) -> Array:
        A, B = solution.evaluate(mesh.nodes[i] + mesh.lengths[i] * nodes)
        return fit_polynomial(dynamics.optimal_weights(A, B, 1, problem.activation, problem.bias))

    return Path.from_coefficients(mesh, mesh.map(coefficients))


@kernel
def _refine(method: BoundaryMethod, start: Geodesic, tol: Array) -> Geodesic:
    problem, given = start.problem, Path.from_weights(start.weights, start.problem.depth)
    eps = jnp.finfo(problem.dtype).eps
    solution = bvpax.solve(
        _field,
        _conditions,
        given.mesh.resampled(_FIRST_INTERVALS).nodes,
        Route(problem, start.weights, start.trajectory).collocated,
        problem,
        method=method._solver(),
        tol=jnp.maximum(jnp.minimum(tol / 10, 1e-8), 1e4 * eps),
        max_nodes=method.intervals + 1,
        throw=False,
    )
    capacity = max(method.intervals + 32, given.mesh.capacity)
    mesh = solution.curve.mesh.shortened(_LONGEST_STEP / problem.depth, capacity)
    path = _optimal_path(problem, solution, mesh)
    squared_norm = jnp.sum((problem.depth * path.variables) ** 2)
    objective = problem.objective(solution.evaluate(1.0)[0], squared_norm)

    # A root with a larger J than the start's is another stationary path.
    solved = solution.success & (objective <= start.objective * (1 + eps**0.5))
    weights: WeightPath = select(solved, path, given.resized(capacity, _DEGREE)).weights(
        problem.depth
    )
    objective = jnp.where(solved, objective, start.objective)
    expected = jnp.minimum(tol, 1e-8) / 10
    verified = verify(problem, weights, objective, start.certificate.smoothing, expected, tol)
    reason = choose(
        (start.outcome.failed, start.outcome.code),
        (~jnp.isfinite(verified.objective), Reason.NON_FINITE),
        (start.outcome.code == Reason.SADDLE, Reason.SADDLE),
        (verified.certificate.passed, Reason.CERTIFIED),
        (solved | (solution.result == bvpax.RESULTS.precision), Reason.PRECISION),
        (solution.result == bvpax.RESULTS.node_limit, Reason.MESH_FULL),
        otherwise=Reason.STALLED,
    )
    history = jax.tree.map(lambda column: jnp.pad(column, (0, 1)), start.history)
    row = History(
        evaluations=history.evaluations.max(),
        attempt=history.attempt.max(),
        intervals=mesh.count,
        depth=problem.depth,
        weight_decay=problem.weight_decay,
        objective=objective,
        gradient=solution.error,
    )
    return assemble(
        problem, weights, verified, reason, select(solved, history.appended(row), history)
    )
