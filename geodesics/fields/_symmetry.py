"""How far a field is from a gradient, whose Jacobian is symmetric."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from geodesics._base import checks
from geodesics._base.kernels import sized_kernel
from geodesics.fields._kernels import pointwise_kernel
from geodesics.fields._networks import ExplicitField, Hidden, TiedField

_POINTS_AT_ONCE = 64
_LARGEST_READOUT = 512  # entries


def _points(points: Any) -> Float[Array, "*n d"]:
    return checks.points("points", points, [("samples", "d"), ("d",)])


def asymmetry(
    field: Callable[[Array], Array], points: Any, *, key: PRNGKeyArray | None = None, draws: int = 8
) -> Float[Array, ""]:
    """√(Σ‖J − Jᵀ‖² / 4Σ‖J‖²) over the points: 0 for a gradient, and 1 for a pure rotation.

    Args:
        key: if given, the norms are estimated from `draws` random directions at each point, and no
            Jacobian is formed.
    """
    return _asymmetry(field, _points(points), key, checks.count("draws", draws))


@pointwise_kernel
def _asymmetry(field: Callable, points: Array, key: PRNGKeyArray | None, draws: int) -> Array:
    points = jnp.atleast_2d(points)
    if (shape := jax.eval_shape(lambda x: field(x), points[0]).shape) != points.shape[1:]:
        raise ValueError(
            f"A field must keep a point's shape {points.shape[1:]}, but gives {shape}."
        )

    def squares(given: tuple[Array, PRNGKeyArray | None]) -> Array:
        x, key = given
        if key is None:
            forward = jax.jacfwd(field)(x)
            backward = forward.T
        else:
            directions = jax.random.normal(key, (draws, len(x)), x.dtype)
            forward = jax.vmap(jax.linearize(field, x)[1])(directions)
            (backward,) = jax.vmap(jax.vjp(field, x)[1])(directions.astype(forward.dtype))
        return jnp.stack([jnp.sum((forward - backward) ** 2), jnp.sum(forward**2)])

    keys = None if key is None else jax.random.split(key, len(points))
    skew, whole = lax.map(squares, (points, keys), batch_size=_POINTS_AT_ONCE).sum(axis=0)
    return jnp.sqrt(skew / (4 * jnp.where(whole == 0, 1, whole)))


@sized_kernel
def parallelism(field: ExplicitField | TiedField) -> Float[Array, ""]:
    """The second singular value over the first, of the unit rows of W_1 and columns of V.

    It is 0 when all are parallel, which a deep explicit field needs, generically, to be a gradient.
    """
    vectors = jnp.concatenate([field.hidden.weights[0], field.readout.T])
    norms = jnp.linalg.norm(vectors, axis=1, keepdims=True)
    values = jnp.pad(jnp.linalg.svdvals(vectors / jnp.where(norms > 0, norms, 1)), (0, 1))
    return values[1] / jnp.where(values[0] > 0, values[0], 1)


@pointwise_kernel
def _slopes(hidden: Hidden, points: Array) -> Float[Array, "n width d"]:
    return jax.vmap(jax.jacfwd(hidden))(jnp.atleast_2d(points))


def admissible_readouts(
    field: ExplicitField | TiedField, points: Any
) -> Float[np.ndarray, "k d width"]:
    """An orthonormal basis of the V that make these hidden layers a gradient on the points."""
    points, size, width = (
        _points(points),
        field.hidden.weights[0].shape[1],
        len(field.hidden.weights[-1]),
    )
    if size * width > _LARGEST_READOUT:
        raise ValueError(f"The readout has {size * width} entries. Keep to {_LARGEST_READOUT}.")
    slopes = _slopes(field.hidden, points)
    # J = V·slope. Triangular factors keep the null space, and do not grow with the points.
    reduced = np.linalg.qr(np.asarray(slopes, float).reshape(len(slopes), -1), mode="r")
    (rows, columns), constraints = np.triu_indices(size, 1), np.zeros((size * width,) * 2)
    for slope in np.reshape(reduced, (-1, width, size)):
        skew = np.zeros((len(rows), size, width))
        skew[range(len(rows)), rows], skew[range(len(rows)), columns] = (
            slope.T[columns],
            -slope.T[rows],
        )
        constraints = np.linalg.qr(
            np.vstack([constraints, skew.reshape(-1, size * width)]), mode="r"
        )
    _, values, basis = np.linalg.svd(constraints)
    zero = max(1e-10, 10 * float(jnp.finfo(slopes.dtype).eps)) * values[0]
    return basis[values <= zero].reshape(-1, size, width)
