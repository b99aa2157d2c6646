"""The result of a solve."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from geodesics._base import checks
from geodesics._base.outcome import Outcome
from geodesics._discrete.passes import Path
from geodesics._discrete.schemes import Euler
from geodesics._discrete.transfer import following
from geodesics._model.collapse import is_collapsed, live_directions
from geodesics._model.compiling import for_data, for_passes
from geodesics._model.models import FiniteLeakyResNet, LeakyResNet, Network
from geodesics._model.problem import Problem
from geodesics._model.steps import Rule, Steps
from geodesics._model.weights import WeightPath
from geodesics._result.between import Route, integrated, retraced
from geodesics._result.certificate import Certificate, Trajectory, Verified
from geodesics._result.history import History
from geodesics._result.summary import summary
from solvekit import Optimise, is_traced, kernel, namespace, on_device, on_host, replace, when

if TYPE_CHECKING:
    from geodesics._io.tables.encoding import Encoding

# The mesh already follows the integration error. Going further, to equal moves, raises J.
_PLACEMENT_RATE = 0.25


class Geodesic(eqx.Module):
    """A path of weights, with what its certificate says of it. Print it for a summary.

    Attributes:
        objective: J of the returned network, and so an upper bound on the optimum. It is only an
            estimate if time ran out before the certificate was `complete`.
        unchecked_hamiltonian: `hamiltonian`, even where it is not resolved and may be far off.
        outcome: "certified", "approximate" or "failed", with the reason.
        collapsed: whether the network ignores its inputs and predicts only the mean.
        encoding: how a table's columns became the problem's arrays, if it came from one.
    """

    problem: Problem
    weights: WeightPath
    objective: Float[Array, ""]
    unchecked_hamiltonian: Float[Array, ""]
    certificate: Certificate
    outcome: Outcome
    collapsed: Bool[Array, ""]
    history: History
    trajectory: Trajectory
    encoding: "Encoding | None" = eqx.field(static=True, default=None)

    @property
    def certified(self) -> Bool[Array, ""]:
        """Whether stationarity, drift and objective error are all within the tolerance."""
        return self.outcome.certified

    @property
    def resolved(self) -> Bool[Array, ""]:
        """Whether H can be trusted: the path is nearly stationary for nearly the right targets."""
        return self.certificate.resolved

    @property
    def hamiltonian(self) -> Float[Array, ""]:
        """H, as the depth average of ⟨B, dA/dp⟩ − ‖W‖²/(2D). It is NaN unless it is resolved."""
        return self.certificate.if_resolved(self.unchecked_hamiltonian)

    @property
    def rank_range(self) -> Float[Array, " 2"]:
        """The range of −2H/D: one value twice if the path is certified, and NaN unless resolved."""
        return self.certificate.rank_range(self.unchecked_hamiltonian, self.problem.depth)

    def A(self, p: ArrayLike) -> Float[Array, "*p n w"]:
        """The activations at a depth p in [0, 1], or at an array of them."""
        return self._without_padding(_along(with_trajectory(self), _state, self._depths(p)))

    def B(self, p: ArrayLike) -> Float[Array, "*p n w"]:
        """The momenta, −(1/λ) ∂C/∂A(p): fitted unless the path is certified, as H is."""
        return self._without_padding(_along(with_trajectory(self), _momentum, self._depths(p)))

    def W(self, p: ArrayLike) -> Float[Array, "*p w columns"]:
        """The weights, with the bias in the last column if there is one."""
        return _along(self, _weights, self._depths(p))

    @property
    def finite(self) -> bool:
        """Whether the network has finitely many layers. A and B are then linear across each."""
        return self.certificate.finite

    @property
    def model(self) -> Network:
        """The network: continuous, unless it was solved with `Layers`."""
        return network_of(self._single().problem, self.weights, self.finite)

    def to_layers(self, layers: int, steps: Rule = "adaptive") -> FiniteLeakyResNet:
        """A finite network that follows this path.

        Fixed `steps` are as in `Layers`; adaptive ones crowd where the mesh is fine or A is fast.
        Each layer is corrected to land as near to the path as it can, but nothing is trained.
        """
        weights = _layers_along(with_trajectory(self), Steps(layers, steps))
        return cast(FiniteLeakyResNet, network_of(self.problem, weights, finite=True))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which replaces any at `path` only once it is complete.

        If the problem is sharded over several processes, all must call this, and the first writes.
        """
        from geodesics._io.storage import save  # so that the mathematics imports no file formats

        save(self._single(), path)

    def __str__(self) -> str:
        return repr(self) if is_traced(self) else summary(self)

    def __repr__(self) -> str:
        return eqx.tree_pformat(self) if is_traced(self) else summary(self)

    def _single(self) -> "Geodesic":
        if self.objective.ndim:
            raise ValueError(
                "This is a batch of geodesics. Map over it with jax.vmap, or take member i with "
                "jax.tree.map(lambda leaf: leaf[i], batch)."
            )
        return self

    def _without_padding(self, rows: Array) -> Array:
        return rows[..., : self.problem.samples, :] if self.problem.shards else rows

    def _depths(self, p: ArrayLike) -> Array:
        return checks.depths(p, self._single().problem.dtype)


def assemble(
    problem: Problem, weights: WeightPath, verified: Verified, reason: Array, history: History
) -> Geodesic:
    """A result, with NaN for its values if the reason is a failure."""
    reason = namespace(reason).asarray(reason, np.int32)
    weights, history, reason = on_device((weights, history, reason))
    outcome, trajectory = Outcome(reason), verified.trajectory
    # The other states stay out of it, since they are large.
    values = *verified[:3], trajectory.final, weights.coefficients
    objective, hamiltonian, certificate, final, coefficients = when(
        on_host(outcome).failed, _not_numbers, values
    )
    weights = replace(weights, coefficients=coefficients)
    live = live_directions(problem, on_host(weights))
    collapsed = when(live == 0, lambda _: _is_collapsed(problem, final, live), live == 0)
    return Geodesic(
        problem=problem,
        weights=weights,
        objective=objective,
        unchecked_hamiltonian=hamiltonian,
        certificate=certificate,
        outcome=outcome,
        collapsed=on_device(collapsed),
        history=history,
        trajectory=trajectory._replace(final=final),
    )


_not_numbers = kernel(lambda tree: jax.tree.map(lambda x: x * jnp.nan, tree), Optimise.NOT)
_is_collapsed = kernel(is_collapsed, for_data)


def with_trajectory(geodesic: Geodesic) -> Geodesic:
    """With A and B at its nodes, which are integrated now if a deadline left them out."""
    if not geodesic._single().trajectory.missing:
        return geodesic
    trajectory = retraced(geodesic.problem, geodesic.weights, geodesic.certificate)
    return replace(geodesic, trajectory=trajectory)


def network_of(problem: Problem, weights: WeightPath, finite: bool) -> Network:
    # As a Python number, the depth is out of reach of an optimiser's weight decay.
    depth = problem.depth if is_traced(problem.depth) else float(problem.depth)
    rest = depth, problem.activation, problem.inputs.shape[1], problem.targets.shape[1]
    if finite:
        return FiniteLeakyResNet(weights.coefficients[:, 0], weights.lengths, *rest)
    return LeakyResNet(weights, *rest)


def for_geodesic(geodesic: Geodesic, *_: object) -> Optimise:
    """For a kernel that goes over the samples at one depth, and may do so at hundreds."""
    return for_passes(geodesic.problem)


@partial(kernel, optimise=for_geodesic)
def _layers_along(geodesic: Geodesic, steps: Steps) -> WeightPath:
    problem, path = geodesic.problem, Path.from_weights(geodesic.weights, geodesic.problem.depth)
    halved = path.mesh.bisected()
    mesh = steps.along(problem, halved, _along(geodesic, _state, halved.nodes).mT, _PLACEMENT_RATE)
    waypoints = _along(geodesic, _state, mesh.nodes[1:]).mT
    return following(problem, Euler(), path.onto(mesh, 0), waypoints).weights(problem.depth)


@partial(kernel, optimise=for_geodesic)
def _along(geodesic: Geodesic, quantity: Callable[[Geodesic, Array], Array], p: Array) -> Array:
    flat = jnp.where((p >= 0) & (p <= 1), p, jnp.nan).ravel()
    values = jax.lax.map(lambda p: quantity(geodesic, p) + 0 * p, flat)
    return values.reshape(*p.shape, *values.shape[1:])


def phase_point(geodesic: Geodesic, p: Array) -> tuple[Array, Array, Array]:
    """A, and the pair of A and B that gives H. For ReLU, that pair has the rounded kink."""
    A = _along(geodesic, _state, p)
    rounded = A if geodesic.trajectory.rounded is None else _along(geodesic, _rounded_state, p)
    return A, rounded, _along(geodesic, _momentum, p)


def _between(
    geodesic: Geodesic, p: Array, rounded: bool = False, momentum: bool = False
) -> Float[Array, "n w"]:
    route = Route(geodesic.problem, geodesic.weights, geodesic.trajectory)
    route = route.rounded(geodesic.certificate.smoothing) if rounded else route
    if geodesic.finite:
        return route.stepped(p)[momentum].T
    error = jnp.maximum(geodesic.certificate.shifted_stationarity, geodesic.certificate.tol)
    return integrated(route, p, error, momentum=momentum).T


_state, _rounded_state = _between, partial(_between, rounded=True)
_momentum = partial(_between, rounded=True, momentum=True)


def _weights(geodesic: Geodesic, p: Array) -> Array:
    return geodesic.weights(p)


def trimmed(geodesic: Geodesic) -> Geodesic:
    """Without the padding that fixed shapes needed."""

    def first(tree: Any, used: Array) -> Any:
        rows = np.count_nonzero(used)
        if geodesic.problem.shards:
            return jax.tree.map(lambda leaf: leaf[:rows], tree)
        # On a processor this neither copies nor compiles.
        return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf)[:rows]), tree)

    weights, history, trajectory = geodesic.weights, geodesic.history, geodesic.trajectory
    nodes = first(trajectory._replace(final=None), weights.lengths)  # pyright: ignore
    return replace(
        geodesic,
        weights=first(weights, weights.lengths),
        history=first(history, history.intervals),
        trajectory=nodes._replace(final=trajectory.final),
    )
