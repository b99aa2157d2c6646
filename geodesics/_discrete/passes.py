"""The objective on a mesh, with its gradient from one forward and one backward pass.

The variables are the coefficients of U in a basis that is orthonormal in L²(0, 1), and the value
is J/(λD). The penalty is then ‖v‖²/2, and the gradient is the residual U − B σ(A)ᵀ.
"""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from geodesics._discrete.schemes import Coefficients, Scheme, State
from geodesics._model.chunks import averaged
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from solvekit import Mesh, Optimise, Point, gauss_rule, legendre_basis, norm, xp

Variables = Float[Array, "capacity terms w columns"]
Nodes = Float[Array, "capacity w n"]  # at each interval's left end


def per_interval(values: Float[Array, " capacity"]) -> Float[Array, "capacity 1 1 1"]:
    return values[:, None, None, None]


def gradient_unit(size: Array, depth: Array) -> Float[Array, ""]:
    """max(‖W‖, 1)/D, which turns the gradient's norm into the certificate's stationarity."""
    return xp.maximum(size, 1 / depth)


@functools.cache
def _halves(degree: int) -> Float[np.ndarray, "2 terms terms"]:
    """The variables on each half of an interval, from those on the whole."""
    points, weights = gauss_rule(degree + 1)
    whole = legendre_basis(np.stack([points, 1 + points]) / 2, degree)
    return (legendre_basis(points, degree).T * weights) @ whole / 2**0.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Path:
    """A mesh and the variables on it, which are zero on the unused intervals.

    Degree 0 is kept for finite networks, with a layer on each interval.
    """

    mesh: Mesh
    variables: Variables

    @classmethod
    def from_coefficients(cls, mesh: Mesh, coefficients: Variables) -> "Path":
        return cls(mesh, coefficients * per_interval(xp.sqrt(mesh.lengths)))

    @classmethod
    def from_weights(cls, weights: WeightPath, depth: Array) -> "Path":
        return cls.from_coefficients(weights.mesh, weights.coefficients / depth)

    @property
    def degree(self) -> int:
        return self.variables.shape[1] - 1

    @property
    def coefficients(self) -> Variables:
        """Those of U in each interval's own coordinate."""
        lengths = jnp.where(self.mesh.active, self.mesh.lengths, 1)
        return self.variables * per_interval(lax.rsqrt(lengths))

    def size(self, depth: Array) -> Float[Array, ""]:
        return gradient_unit(norm(self.variables), depth)

    def weights(self, depth: Array) -> WeightPath:
        return WeightPath(self.mesh.lengths, depth * self.coefficients)

    def onto(self, mesh: Mesh, degree: int) -> "Path":
        """The nearest path on another mesh."""
        return Path(mesh, self.mesh.project(self.variables, mesh, degree))

    def bisected(self) -> "Path":
        """The same weights, on a mesh with twice the intervals and capacity."""
        halves = _halves(self.degree).astype(self.variables.dtype)
        variables = jnp.einsum("hkl,ilwc->ihkwc", halves, self.variables)
        return Path(self.mesh.bisected(), variables.reshape(-1, *variables.shape[2:]))

    def merged(self) -> "Path":
        """The nearest path on the mesh of which this one's is the bisection."""
        halves = _halves(self.degree).astype(self.variables.dtype)
        pairs = self.variables.reshape(-1, 2, *self.variables.shape[1:])
        mesh = Mesh(self.mesh.nodes[::2], self.mesh.count // 2)
        return Path(mesh, jnp.einsum("hkl,ihkwc->ilwc", halves, pairs))

    def resized(self, capacity: int, degree: int) -> "Path":
        """In arrays of another size, which must hold the intervals in use. Only lowering the degree
        changes the weights.
        """
        extra = max(capacity - self.mesh.capacity, 0)
        padding = ((0, extra), (0, max(degree - self.degree, 0)), (0, 0), (0, 0))
        variables = xp.pad(self.variables[:capacity, : degree + 1], padding)
        return Path(self.mesh.padded(capacity), variables)


class Passes(eqx.Module):
    """A forward pass along a path, from which any number of backward passes can follow."""

    problem: Problem
    scheme: Scheme
    path: Path
    final: State
    states: Nodes
    saved: Array
    reversible: bool = eqx.field(static=True)  # whether the passes have a reverse mode themselves

    def __init__(
        self, problem: Problem, scheme: Scheme, path: Path, reversible: bool = False
    ) -> None:
        self.problem, self.scheme, self.path, self.reversible = problem, scheme, path, reversible
        coefficients, steps = path.coefficients, problem.depth * path.mesh.lengths

        def cross(i: Array, A: State) -> tuple[State, tuple[State, Array]]:
            end, saved = scheme.forward(A, coefficients[i], steps[i], problem.activation)
            return end, (A, saved)

        start = problem.initial_state()
        self.final, (self.states, self.saved) = path.mesh.scan(cross, start, reversible=reversible)

    @property
    def objective(self) -> Float[Array, ""]:
        """J on the mesh."""
        squared_norm = self.problem.depth**2 * jnp.sum(self.path.variables**2)
        return self.problem.objective(self.final, squared_norm)

    @property
    def nodes(self) -> Float[Array, "capacity+1 w n"]:
        """A at every node of the mesh."""
        return self.state(jnp.arange(self.path.mesh.capacity + 1))

    def state(self, node: Array) -> State:
        """A at a node of the mesh, the last included."""
        inside = (node < self.path.mesh.count)[..., None, None]
        return jnp.where(inside, self.states[node], self.final)

    def backward(self, final: State) -> tuple[Nodes, Variables]:
        """B at each interval's left end, and the variables of B σ(A)ᵀ."""
        mesh, coefficients = self.path.mesh, self.path.coefficients
        steps, activation = self.problem.depth * mesh.lengths, self.problem.activation

        def cross(i: Array, B: State) -> tuple[State, tuple[State, Coefficients]]:
            B, pull = self.scheme.backward(B, self.saved[i], coefficients[i], steps[i], activation)
            return B, (B, pull)

        _, (momenta, pull) = mesh.scan(cross, final, reverse=True, reversible=self.reversible)
        return momenta, Path.from_coefficients(mesh, pull).variables

    def at_right_ends(self, left: Nodes, final: State) -> Nodes:
        """B at each interval's right end, from what `backward(final)` gave for the left ones."""
        return jnp.roll(left, -1, axis=0).at[self.path.mesh.count - 1].set(final)

    def gradient(self) -> Variables:
        return self.path.variables - self.backward(self.problem.final_momentum(self.final))[1]

    def over(self, chunk: Problem) -> "Passes":
        """The same path for other samples."""
        return self if chunk is self.problem else Passes(chunk, self.scheme, self.path)


def evaluate(problem: Problem, scheme: Scheme, path: Path) -> Point:
    """The optimiser's value and gradient."""

    def on_chunk(chunk: Problem) -> tuple[Array, Variables]:
        passes = Passes(chunk, scheme, path)
        return passes.objective, passes.gradient()

    objective, gradient = averaged(on_chunk, problem)
    return Point(path.variables, objective / (problem.weight_decay * problem.depth), gradient)


def for_path(path: Path, *_: object) -> Optimise:
    """For a kernel that goes over a path's weights a few times."""
    return Optimise.for_size(path.variables.size // 8)
