"""Classifiers on inner layers that, unlike probes, do train the network."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from geodesics._base.arrays import checked_array, require_unmasked
from geodesics._base.kernels import sized_kernel


@sized_kernel
def _glorot(
    key: PRNGKeyArray, heads: int, width: int, classes: int, dtype: DTypeLike
) -> tuple[Float[Array, "heads classes w"], Float[Array, "heads classes"]]:
    weights = jax.random.normal(key, (heads, classes, width), dtype)
    return weights * (2 / (width + classes)) ** 0.5, jnp.zeros((heads, classes), dtype)


class AuxiliaryHeads(eqx.Module):
    """A linear softmax head for each of several layers, such as those of `model.activations`."""

    weights: Float[Array, "heads classes w"]
    bias: Float[Array, "heads classes"]

    @classmethod
    def init(
        cls, heads: int, width: int, classes: int, *, key: PRNGKeyArray, dtype: DTypeLike = float
    ) -> "AuxiliaryHeads":
        return cls(*_glorot(key, heads, width, classes, dtype))

    def __call__(self, layers: Float[Array, "heads n w"]) -> Float[Array, "heads n classes"]:
        if layers.ndim != 3 or layers.shape[::2] != self.weights.shape[::2]:
            heads, _, width = self.weights.shape
            raise ValueError(f"These heads take shape ({heads}, N, {width}), not {layers.shape}.")
        rows = checked_array("layers", layers.swapaxes(0, 1), samples=True, finite=False)
        return rows.swapaxes(0, 1) @ self.weights.mT + self.bias[:, None]

    def loss(self, layers: Float[Array, "heads n w"], labels: Int[Array, " n"]) -> Float[Array, ""]:
        """The sum over the heads of the mean cross-entropy, to add to the model's own loss."""
        require_unmasked("labels", labels)
        logs = jax.nn.log_softmax(self(layers))
        return -jnp.take_along_axis(logs, jnp.asarray(labels)[None, :, None], axis=2).mean(1).sum()
