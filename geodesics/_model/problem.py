"""What is to be solved: the data, the network's shape and the objective."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from geodesics._base import checks
from geodesics._base.arrays import library_for
from geodesics._base.shards import Shards
from geodesics._model import dynamics
from geodesics._model.activations import Activation, as_activation, entrywise
from solvekit import replace

Loss = Literal["mse", "cross_entropy"]

_DEFAULT_DEPTH = {"mse": 8.0, "cross_entropy": 1.0}


def _deviations(values: Float[Any, "d n"], shares: Float[Any, " n"]) -> Float[Any, "d n"]:
    mean = (values * shares).sum(axis=1, keepdims=True)
    return (values - mean) * shares.__array_namespace__().sqrt(shares)


class Problem(eqx.Module):
    """Minimise J = C(A_1) + λ/(2D) ∫‖W_p‖² dp subject to dA/dp = W_p σ(A) − D·A and A_0 = X.

    Samples are rows, and arrays are used unscaled, in their own dtype. Bad values raise at once
    when they are concrete, and fail the solve when they are traced.

    Args:
        inputs: (N, d_in), or (N,) for one column.
        targets: for "mse", (N, d_out) or (N,). For "cross_entropy", N labels from 0 up, or
            (N, classes) probabilities; traced labels must come in the second form.
        depth: the effective depth D. The default is 8 for "mse" and 1 for "cross_entropy".
        weight_decay: λ. The default is 0.01 times the mean variance of the target columns for
            "mse", and 0.001 for "cross_entropy".
        width: the number of neurons; at least, and by default, max(d_in, d_out). The inputs are
            padded with zeros, and the loss reads the first d_out neurons.
        activation: "relu", "softplus", `Softplus(sharpness)`, "tanh", "identity", or any
            entrywise JAX function.
        bias: whether W has a last column of biases.
        loss: "mse" sums over outputs and averages over samples; "cross_entropy" takes the
            outputs as logits.
        sample_weights: (N,), non-negative. The loss is the weighted mean.
    """

    inputs: Float[Array, "n d_in"]
    targets: Float[Array, "n d_out"]
    sample_weights: Float[Array, " n"]
    depth: Float[Array, ""]
    weight_decay: Float[Array, ""]
    activation: Activation
    width: int = eqx.field(static=True)
    bias: bool = eqx.field(static=True)
    loss: Loss = eqx.field(static=True)
    shards: Shards | None = eqx.field(static=True)  # set by `shard`

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        depth: ArrayLike | None = None,
        weight_decay: ArrayLike | None = None,
        *,
        width: int | None = None,
        activation: str | Activation = "relu",
        bias: bool = True,
        loss: Loss = "mse",
        sample_weights: Any = None,
    ) -> None:
        if loss not in _DEFAULT_DEPTH:
            raise ValueError(f"Unknown loss {loss!r}. Use 'mse' or 'cross_entropy'.")
        self.loss, self.bias, self.shards = loss, bool(bias), None
        # Without this, concrete arguments would be traced, and so unchecked, inside a `jit`.
        with jax.ensure_compile_time_eval():
            self.inputs, self.targets = checks.data(inputs, targets, loss == "cross_entropy")
            dtype = self.inputs.dtype
            self.sample_weights = checks.sample_weights(sample_weights, len(self.inputs), dtype)
            self.width = checks.width(width, self.inputs.shape[1], self.targets.shape[1])
            self.activation = as_activation(activation)
            entrywise(self.activation, dtype)
            if depth is None:
                depth = _DEFAULT_DEPTH[loss]
            if weight_decay is None:
                weight_decay = self._default_weight_decay()
            self.depth = checks.positive("depth", depth, dtype)
            self.weight_decay = checks.positive("weight_decay", weight_decay, dtype)

    def _default_weight_decay(self) -> ArrayLike:
        if self.loss == "cross_entropy":
            return 0.001
        xp = library_for(self.targets, self.sample_weights)
        targets, weights = xp.asarray(self.targets).T, xp.asarray(self.sample_weights)
        with np.errstate(all="ignore"):  # what overflows is refused as a weight decay
            variance = (_deviations(targets, weights / weights.sum()) ** 2).sum() / len(targets)
            return 0.01 * xp.where((targets == targets[:, :1]).all(), 1, variance)

    @property
    def dtype(self) -> jnp.dtype:
        return self.inputs.dtype

    @property
    def samples(self) -> int:
        """How many there are. The arrays of a sharded problem may have a few more rows."""
        return self.shards.samples if self.shards else len(self.inputs)

    @property
    def columns(self) -> int:
        """Of W: one for each neuron, and one for the bias."""
        return self.width + self.bias

    @property
    def data_width(self) -> int:
        """The neurons that hold inputs or outputs. Any others are spare."""
        return max(self.inputs.shape[1], self.targets.shape[1])

    @property
    def shares(self) -> Float[Array, " n"]:
        """The sample weights, scaled to sum to one."""
        return self.sample_weights / jnp.sum(self.sample_weights)

    @property
    def valid(self) -> Bool[Array, ""]:
        """Whether the values pass the checks that cannot raise under a trace."""
        arrays = (self.inputs, self.targets, self.shares, self.depth, self.weight_decay)
        valid = jnp.all(jnp.stack([jnp.all(jnp.isfinite(array)) for array in arrays]))
        if self.loss == "cross_entropy":
            valid &= checks.are_probabilities(self.targets)
        return (
            valid & (self.depth > 0) & (self.weight_decay > 0) & jnp.all(self.sample_weights >= 0)
        )

    def hamiltonian(self, A: Float[Array, "n w"], B: Float[Array, "n w"]) -> Float[Array, ""]:
        """H(A, B), which is constant along a geodesic."""
        return dynamics.hamiltonian(A.T, B.T, self.depth, self.activation, self.bias)

    def field(
        self, A: Float[Array, "n w"], B: Float[Array, "n w"]
    ) -> tuple[Float[Array, "n w"], Float[Array, "n w"]]:
        """(dA/dp, dB/dp) = (∂H/∂B, −∂H/∂A)."""
        dA, dB = dynamics.hamiltonian_field(A.T, B.T, self.depth, self.activation, self.bias)
        return dA.T, dB.T

    # The rest serves the solvers, and has samples in columns.

    def narrowed(self, width: int) -> "Problem":
        return replace(self, width=width)

    def with_samples(
        self, inputs: Array, targets: Array, weights: Array, shards: Shards | None = None
    ) -> "Problem":
        return replace(self, inputs=inputs, targets=targets, sample_weights=weights, shards=shards)

    def initial_state(self) -> Float[Array, "w n"]:
        return dynamics.pad_rows(self.inputs.T, self.width)

    def outputs(self, A: Float[Array, "w n"]) -> Float[Array, "d_out n"]:
        return A[: self.targets.shape[1]]

    def predictions(self, A: Float[Array, "w n"]) -> Float[Array, "d_out n"]:
        """The outputs in the targets' terms: values, or class probabilities."""
        outputs = self.outputs(A)
        return outputs if self.loss == "mse" else jax.nn.softmax(outputs, axis=0)

    def cost(self, A: Float[Array, "w n"]) -> Float[Array, ""]:
        """C(A_1)."""
        if self.loss == "mse":
            terms = (self.outputs(A) - self.targets.T) ** 2
        else:
            terms = -self.targets.T * jax.nn.log_softmax(self.outputs(A), axis=0)
        return jnp.sum(terms * self.shares)

    def final_momentum(self, A: Float[Array, "w n"]) -> Float[Array, "w n"]:
        """B_1 = −∇C(A_1)/λ."""
        return -jax.grad(self.cost)(A) / self.weight_decay

    def target_shift(
        self, A: Float[Array, "w n"], B: Float[Array, "w n"]
    ) -> Float[Array, "n d_out"]:
        """The change of the targets after which B would be the final momentum of A."""
        # The slope of either loss is a multiple of the predictions less the targets.
        slope = (2 if self.loss == "mse" else 1) * self.shares / self.weight_decay
        excess = self.outputs(B - self.final_momentum(A))
        return (excess / jnp.where(slope > 0, slope, jnp.inf)).T

    def penalty(self, squared_norm: Float[Array, ""]) -> Float[Array, ""]:
        return self.weight_decay / (2 * self.depth) * squared_norm

    def objective(self, A: Float[Array, "w n"], squared_norm: Float[Array, ""]) -> Float[Array, ""]:
        """J, from A_1 and ∫‖W‖² dp."""
        return self.cost(A) + self.penalty(squared_norm)

    def constant_cost(self) -> Float[Array, ""]:
        """C of the best prediction that ignores the inputs."""
        if self.loss == "mse":
            return self.variance(self.targets.T)
        return jnp.sum(jax.scipy.special.entr(self.shares @ self.targets))

    def amplification(self) -> Float[Array, ""]:
        """Roughly, the stationarity that a relative error of 1 in A_1 would cause."""
        return 1 + jnp.sum(self.targets.T**2 * self.shares) / self.weight_decay

    def ridge_fit(
        self, features: Float[Array, "columns n"], values: Float[Array, "w n"]
    ) -> Float[Array, "w columns"]:
        """The small matrix that best maps the samples' features to their values."""
        gram = (features * self.shares) @ features.T
        # The bias takes up the mean for free, so that the fit does not depend on the data's scale.
        spread = self.variance(features) if self.bias else jnp.trace(gram)
        floor = jnp.finfo(self.dtype).eps * jnp.diag(gram) * len(gram) + jnp.finfo(self.dtype).tiny
        gram += jnp.diag(1e-3 * spread * (jnp.arange(len(gram)) < self.width) + floor)
        return jnp.linalg.solve(gram, (features * self.shares) @ values.T).T

    def variance(self, values: Float[Array, "d n"]) -> Float[Array, ""]:
        """The variance over the samples, summed over the rows."""
        return jnp.sum(_deviations(values, self.shares) ** 2)

    def principal_variances(self, values: Float[Array, "d n"]) -> Float[Array, " d"]:
        """From the largest down."""
        deviations = _deviations(values, self.shares)
        return jnp.linalg.eigvalsh(deviations @ deviations.T)[::-1]
