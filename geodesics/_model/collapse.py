"""Count the directions that a path carries: too many, or none, which is collapse."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from solvekit import Mesh, is_traced, namespace

# A direction that crosses the bottleneck gives W a singular value near D, and a dead one near 0.
LIVE_SINGULAR_VALUE = 0.5
_NEGLIGIBLE_VARIANCE = 0.01
_FAR = 10  # a factor between scales that takes much of the weights to bridge
MIDDLE = 0.25, 0.75  # of the depth, where a bottleneck is looked for


def in_middle(mesh: Mesh) -> Bool[Array, " capacity"]:
    return (mesh.nodes[1:] > MIDDLE[0]) & (mesh.nodes[:-1] < MIDDLE[1])


def live_directions(problem: Problem, weights: WeightPath) -> Int[Array, ""]:
    """How many directions the weights carry through the middle of the path."""
    W = weights(0.5)[:, : problem.width]
    xp = jnp if is_traced(problem.depth) else namespace(W)
    V = xp.nan_to_num(W / xp.asarray(problem.depth), posinf=0, neginf=0)
    return xp.sum(xp.linalg.eigvalsh(V @ V.T) > LIVE_SINGULAR_VALUE**2, dtype=jnp.int32)


def price_of_direction(problem: Problem) -> Float[Array, ""]:
    """λD/2: about what it adds to J to carry one more direction through the depth."""
    return problem.weight_decay * problem.depth / 2


def gain_of_direction(problem: Problem) -> Float[Array, ""]:
    """About the most that one direction can take off the cost, to set against its price."""
    if problem.loss == "mse":
        return problem.principal_variances(problem.targets.T)[0]
    return problem.constant_cost()


def _moments(problem: Problem, values: Float[Array, "n d"]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each column."""
    mean = problem.shares @ values
    return np.asarray(mean), np.sqrt(problem.shares @ (values - mean) ** 2)


def awkward_scale(problem: Problem) -> str | None:
    """What in the data's scale would take large weights to undo, as a clause."""
    means, spreads = _moments(problem, problem.inputs)
    varying = np.flatnonzero(jnp.ptp(problem.inputs, axis=0) * spreads)
    if not varying.size:
        return None
    centres, units = _moments(problem, problem.targets) if problem.loss == "mse" else ([0], [1])
    unit, outputs = np.max(units), "targets" if problem.loss == "mse" else "logits"

    widest, narrowest = spreads.max(), varying[spreads[varying].argmin()]
    farthest = np.abs(means).argmax()
    if not 1 / _FAR < widest / unit < _FAR:
        return f"the inputs vary by up to {widest:.2g} and the {outputs} by {unit:.2g}"
    if spreads[narrowest] < unit / _FAR**2:
        return (
            f"input {narrowest} varies by {spreads[narrowest]:.2g} and the {outputs} by {unit:.2g}"
        )
    if abs(means[farthest]) > _FAR * widest:
        return f"input {farthest} lies around {means[farthest]:.3g}, far from zero"
    if (offset := np.abs(centres).max()) > _FAR * unit:
        return f"the targets vary by {unit:.2g} at a distance of {offset:.3g} from zero"
    if not 1 / _FAR < unit < _FAR:
        return f"the inputs and the targets vary by about {unit:.2g}, far from 1"
    return None


def is_wasteful(problem: Problem, final: Float[Array, "w n"], live: Array) -> Bool[Array, ""]:
    """Whether the weakest of the `live` directions adds less variance than its price.

    In a linear network, that makes it worth dropping.
    """
    variances = problem.principal_variances(jnp.nan_to_num(problem.predictions(final)))
    weakest = jnp.where(live > len(variances), 0, variances[live - 1])
    return weakest < price_of_direction(problem)


def is_collapsed(problem: Problem, final: Float[Array, "w n"], live: Array) -> Bool[Array, ""]:
    """Whether the weights carry nothing and the predictions barely vary."""
    predicted = problem.variance(problem.predictions(final))
    flat = predicted <= _NEGLIGIBLE_VARIANCE * problem.variance(problem.targets.T)
    # Where the targets barely vary themselves, the little that leaks from the inputs can be more.
    faint = predicted <= _NEGLIGIBLE_VARIANCE * problem.variance(problem.inputs.T)
    useless = problem.cost(final) >= (1 - _NEGLIGIBLE_VARIANCE) * problem.constant_cost()
    return (live == 0) & (flat | (faint & useless))
