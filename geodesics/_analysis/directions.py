"""What each direction through the middle of a finite network is worth, and how to drop the least.

This is balanced truncation. With C the covariance of the activations and G that of the outputs'
sensitivity to them, the eigenvalues of C·G are the costs of replacing each direction by its mean.
"""

from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from geodesics._discrete.passes import Passes, Path
from geodesics._discrete.preconditioner import random_output_direction
from geodesics._discrete.schemes import Euler
from geodesics._model.collapse import in_middle, price_of_direction
from geodesics._model.models import FiniteLeakyResNet
from geodesics._result.geodesic import Geodesic
from solvekit import kernel


class Directions(eqx.Module):
    """Of what leaves each layer but the last, from the most valuable down."""

    middle: Bool[Array, " layers"]
    worths: Float[Array, "layers w"]
    means: Float[Array, "layers w"]
    axes: Float[Array, "layers w w"]
    readers: Float[Array, "layers w w"]  # give the coordinates along the axes

    @property
    def worth(self) -> Float[Array, " w"]:
        """Everything passes through every layer, so the narrowest one counts."""
        return jnp.min(jnp.where(self.middle[:, None], self.worths, jnp.inf), axis=0)

    def keeping(self, count: ArrayLike, network: FiniteLeakyResNet) -> FiniteLeakyResNet:
        """The network, with all but `count` directions held at their means in the middle."""
        W, kept = network.weights[:-1], jnp.arange(self.axes.shape[1]) < count
        projections = (self.axes * kept) @ self.readers
        dropped = self.means - jnp.matvec(projections, self.means)
        narrowed = (projections @ W).at[..., -1].add(network.depth * dropped)
        W = network.weights.at[:-1].set(jnp.where(self.middle[:, None, None], narrowed, W))
        return eqx.tree_at(lambda network: network.weights, network, W)


@kernel
def directions(geodesic: Geodesic) -> Directions:
    problem = geodesic.problem
    passes = Passes(problem, Euler(), Path.from_weights(geodesic.weights, problem.depth))
    probes, _ = passes.backward(random_output_direction(problem, passes.final, jax.random.key(0)))

    def balanced(row: tuple[Array, Array]) -> tuple[Array, Array, Array, Array]:
        A, probe = row
        mean = problem.bias * A @ problem.shares  # without a bias, only zero is free
        deviations, sensitivity = A - mean[:, None], probe @ probe.T / 2
        variances, vectors = jnp.linalg.eigh((deviations * problem.shares) @ deviations.T)
        root = vectors * jnp.sqrt(jnp.maximum(variances, 0))
        worths, rotation = jnp.linalg.eigh(root.T @ sensitivity @ root)
        worths, axes = jnp.maximum(worths[::-1], 0), root @ rotation[:, ::-1]
        readers = axes.T @ sensitivity / jnp.where(worths > 0, worths, jnp.inf)[:, None]
        return worths, mean, axes, readers

    middle = in_middle(passes.path.mesh)[:-1]
    return Directions(middle, *lax.map(balanced, (passes.states[1:], probes[1:])))


def prune(geodesic: Geodesic, keep: int | None = None) -> FiniteLeakyResNet:
    """A finite network without the weakest directions through its middle, to start a solve from.

    In a deep network, a direction that is no longer needed is a local minimum, so descent keeps it.

    Args:
        keep: how many directions; by default those that lower the cost by more than their price,
            λD/2.
    """
    if not geodesic._single().finite or len(geodesic.weights.lengths) < 2:
        raise ValueError("prune needs a finite network of two or more layers: solve with Layers.")
    if keep is not None and not 0 <= keep <= geodesic.problem.width:
        raise ValueError(f"keep must lie between 0 and the width, not {keep}.")
    found = directions(geodesic)
    worthwhile = jnp.sum(found.worth > price_of_direction(geodesic.problem))
    network = cast(FiniteLeakyResNet, geodesic.model)
    return found.keeping(worthwhile if keep is None else keep, network)
