"""What a certificate says of a path, whether the network is continuous or finite."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float

from geodesics._base.kernels import sized_kernel
from geodesics._model.activations import ReLU
from geodesics._model.chunks import of_chunk
from geodesics._model.dynamics import pad_rows
from geodesics._model.integrate import State
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from solvekit import is_traced, namespace

# Beyond either, the path is too far from any geodesic of the problem for its H to say anything. At
# a shifted stationarity of 0.07, −2H/D has missed the slope of J by 1.
RESOLVED_STATIONARITY, RESOLVED_SHIFT = 0.05, 0.05
# The fields of a certificate that are one number each.
SCALARS = (
    "stationarity",
    "drift",
    "objective_error",
    "tol",
    "shift",
    "shifted_stationarity",
    "smoothing",
)


class Certificate(eqx.Module):
    """How far a path is from a geodesic. Each error includes that of the integration behind it.

    The first three judge the path by the momenta of the problem's own targets. Unless they pass,
    the result has fitted momenta, which are those of slightly different targets.

    Attributes:
        stationarity: ‖W − D·B σ(A)ᵀ‖ / max(‖W‖, 1), with norms in L²(0, 1).
        drift: (max − min over p of −2H/D) / max(1, |2H/D|).
        objective_error: |J − J on the mesh| / J.
        tol: what all three must meet for the path to be certified.
        shift: how far the fitted momenta's targets are from the problem's, relative to their
            norm. It is zero where nothing was fitted.
        shifted_stationarity: the stationarity for those targets.
        hamiltonian_range: the least and greatest H along the path, with the result's momenta.
        smoothing: for ReLU, the half-width of the rounded kink that B, H, the drift and both
            stationarities refer to. Zero for other activations.
        finite: whether this is a finite network. That does not conserve H, so its drift is only
            reported.
    """

    stationarity: Float[Array, ""]
    drift: Float[Array, ""]
    objective_error: Float[Array, ""]
    tol: Float[Array, ""]
    shift: Float[Array, ""]
    shifted_stationarity: Float[Array, ""]
    hamiltonian_range: Float[Array, " 2"]
    smoothing: Float[Array, ""]
    finite: bool = eqx.field(static=True, default=False)

    @classmethod
    def blank(cls, dtype: DTypeLike, finite: bool) -> "Certificate":
        nan = jnp.full((), jnp.nan, dtype)
        return cls(nan, nan, nan, nan, nan, nan, jnp.stack([nan, nan]), nan, finite)

    @property
    def complete(self) -> Bool[Array, ""]:
        """Whether all samples were checked. If time ran out first, every error here is NaN."""
        return ~jnp.isnan(self.stationarity)

    @property
    def worst(self) -> Float[Array, ""]:
        xp = namespace(self.stationarity)
        worst = xp.maximum(self.stationarity, self.objective_error)
        return worst if self.finite else xp.maximum(worst, self.drift)

    @property
    def passed(self) -> Bool[Array, ""]:
        return self.worst <= self.tol

    @property
    def resolved(self) -> Bool[Array, ""]:
        """Whether the path is nearly stationary for nearly the right targets, so that H counts."""
        near = (self.shifted_stationarity <= RESOLVED_STATIONARITY) & (self.shift <= RESOLVED_SHIFT)
        return self.passed | near

    @sized_kernel
    def if_resolved(self, value: ArrayLike) -> Array:
        """A value that comes from the momenta, or NaN unless they are resolved."""
        return jnp.where(self.resolved, value, jnp.nan)

    @sized_kernel
    def rank_range(self, hamiltonian: ArrayLike, depth: ArrayLike) -> Float[Array, " 2"]:
        """What can be said of −2H/D: one value twice, a range around it, or NaN."""
        scale = -2 / jnp.asarray(depth)
        mean = self.if_resolved(scale * hamiltonian)
        # H is constant on a geodesic, so a path's own H is no better than its spread or residual.
        margin = 2 * (self.shifted_stationarity + self.shift) * jnp.maximum(jnp.abs(mean), 1)
        low, high = mean - margin, mean + margin
        if not self.finite:
            low = jnp.minimum(low, scale * self.hamiltonian_range[..., 1])
            high = jnp.maximum(high, scale * self.hamiltonian_range[..., 0])
        return jnp.stack([jnp.where(self.passed, mean, end) for end in (low, high)], axis=-1)


class Trajectory(NamedTuple):
    """A and B at the ends of each interval from which they can be integrated stably."""

    states: Float[Array, "intervals w n"]  # at the left end
    momenta: Float[Array, "intervals w n"]  # at the right end
    final: State
    rounded: Float[Array, "intervals w n"] | None = None  # for ReLU, the states that B belongs to

    @classmethod
    def blank(cls, problem: Problem, intervals: int) -> "Trajectory":
        start = problem.initial_state()
        nodes = jnp.zeros((intervals, *start.shape), problem.dtype)
        return cls(nodes, nodes, start, nodes if isinstance(problem.activation, ReLU) else None)

    @classmethod
    def none(cls, dtype: DTypeLike) -> "Trajectory":
        """For a result that had no time to make one, or to save it."""
        nodes = np.zeros((0, 0, 0), dtype)
        return cls(nodes, nodes, np.zeros((0, 0), dtype))  # pyright: ignore[reportArgumentType]

    @property
    def missing(self) -> bool:
        return self.final.size == 0


class Imbalance(NamedTuple):
    """What a backward pass shows of the weights."""

    residuals: Float[Array, "intervals w columns"]  # the mean of W/D − B σ(A)ᵀ on each interval
    stationarity: Float[Array, ""]
    uncertainty: Float[Array, ""]  # the part of the stationarity that is the pass's own error
    hamiltonian: Float[Array, ""]  # the depth average of ⟨B, dA/dp⟩ − ‖W‖²/(2D)
    hamiltonian_range: Float[Array, " 2"]


def extent(low: Array, high: Array, used: Bool[Array, "..."]) -> Float[Array, " 2"]:
    """The least of `low` and the greatest of `high`, without the padding."""
    signs = np.array([-1, 1], low.dtype)  # for one reduction in place of two
    rows = jnp.where(used, jnp.stack([-low, high]), -jnp.inf).reshape(2, -1)
    return jnp.max(rows, axis=1) * signs


def relative_residual(norm: Array, weights: WeightPath) -> Float[Array, ""]:
    return _or_infinite(norm / jnp.maximum(jnp.sqrt(weights.squared_norm()), 1))


def _or_infinite(error: Array) -> Array:
    """An error that could not be measured is infinite."""
    return jnp.where(jnp.isnan(error), jnp.inf, error)


class Verified(NamedTuple):
    objective: Float[Array, ""]
    hamiltonian: Float[Array, ""]
    certificate: Certificate
    trajectory: Trajectory

    @classmethod
    def blank(cls, problem: Problem, intervals: int, finite: bool = False) -> "Verified":
        nan = jnp.full((), jnp.nan, problem.dtype)
        certificate = Certificate.blank(problem.dtype, finite)
        return cls(nan, nan, certificate, Trajectory.blank(problem, intervals))


class Request(NamedTuple):
    """What to measure. It is all data, so that a certificate and a fit share their program."""

    smoothing: Float[ArrayLike, ""]
    error: Float[ArrayLike, ""]  # the stationarity to expect, which sets the tolerances
    tol: Float[ArrayLike, ""]
    claimed: Float[ArrayLike, ""]  # J on the mesh
    compared: Bool[ArrayLike, ""]  # whether there is such a claim
    last: Float[Array, "n d_out"]  # the rows of B(1) that can differ from zero
    fitted: Bool[ArrayLike, ""]  # whether B starts there. Otherwise it follows from the targets.
    twice: Bool[ArrayLike, ""] = np.True_  # whether to estimate the integration's error

    @classmethod
    def of(
        cls,
        problem: Problem,
        smoothing: ArrayLike,
        error: ArrayLike = 1.0,
        tol: ArrayLike = 1.0,
        claimed: ArrayLike | None = None,
        last: Float[Array, "n d_out"] | None = None,
    ) -> "Request":
        numbers = smoothing, error, tol, 0 if claimed is None else claimed
        return cls(
            *((jnp if is_traced(x) else np).asarray(x, problem.dtype) for x in numbers),
            compared=np.bool_(claimed is not None),
            last=problem.targets if last is None else last,
            fitted=np.bool_(last is not None),
        )

    def final_momentum(self, chunk: Problem, share: ArrayLike, final: State, last: Array) -> State:
        """B(1) for a chunk, from its A(1) or from its columns of `last`."""
        given = pad_rows(of_chunk(chunk, share, last), chunk.width)
        return jnp.where(self.fitted, given, chunk.final_momentum(final))


class Measurement(NamedTuple):
    """With a fitted B(1), only the momenta and what follows from them count."""

    verified: Verified
    imbalance: Imbalance
    finals: Float[Array, "runs w n"]  # the A(1) that B belongs to, the loosest run's first


def judged(
    problem: Problem,
    weights: WeightPath,
    request: Request,
    finals: Float[Array, "runs w n"],
    imbalance: Imbalance,
    finite: bool,
) -> tuple[Array, Array, Certificate]:
    """J, H and the certificate, from A(1) of the network itself."""
    objectives = jax.vmap(problem.objective, (0, None))(finals, weights.squared_norm())
    J, (_, stationarity, _, H, H_range) = objectives[-1], imbalance
    error = jnp.abs(J - objectives[0]) + request.compared * jnp.abs(J - request.claimed)
    drift = (H_range[1] - H_range[0]) / jnp.maximum(problem.depth / 2, jnp.abs(H))
    certificate = Certificate(
        stationarity=stationarity,
        drift=_or_infinite(drift),
        objective_error=_or_infinite(error / jnp.maximum(J, jnp.finfo(J.dtype).tiny)),
        tol=jnp.asarray(request.tol),
        shift=jnp.zeros_like(stationarity),
        shifted_stationarity=stationarity,
        hamiltonian_range=H_range,
        smoothing=jnp.asarray(request.smoothing),
        finite=finite,
    )
    return J, H, certificate
