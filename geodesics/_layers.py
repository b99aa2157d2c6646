"""Fit a network with finitely many layers to a continuous path."""

import operator
from collections.abc import Callable

from jax import lax
from jaxtyping import Array

from bvpax import Mesh
from bvpax.kernels import kernel
from geodesics._dynamics import features, velocity
from geodesics._models import FiniteLeakyResNet, LeakyResNet
from geodesics._problem import Problem


def fit_layers(
    problem: Problem, model: LeakyResNet, path: Callable[[Array], Array], layers: int
) -> FiniteLeakyResNet:
    """Layers that follow the path's mesh, each corrected to land as near the path as it can."""
    if operator.index(layers) < 1:
        raise ValueError(f"A network needs at least one layer, not {layers}.")
    mesh = model.weights.mesh.resampled(layers)
    weights = _follow(problem, model, mesh, path(mesh.nodes[1:]))
    return FiniteLeakyResNet(
        weights, mesh.lengths, model.depth, model.activation, model.in_size, model.out_size
    )


@kernel
def _follow(problem: Problem, model: LeakyResNet, mesh: Mesh, waypoints: Array) -> Array:
    def layer(A: Array, leg: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        left, step, waypoint = leg
        W = model.weights(left + step / 2)
        miss = (waypoint.T - A) / step - velocity(A, W, problem.depth, problem.activation)
        W += problem.ridge_fit(features(A, problem.activation, problem.bias), miss)
        return A + step * velocity(A, W, problem.depth, problem.activation), W

    return lax.scan(layer, problem.initial_state(), (mesh.nodes[:-1], mesh.lengths, waypoints))[1]
