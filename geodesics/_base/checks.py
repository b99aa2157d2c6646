"""What particular arguments must satisfy, and what to say if they do not."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float

from geodesics._base.arrays import IN_FLOAT64, AnyArray, Shape, checked_array, float_dtype
from solvekit import is_traced

_DEFAULT_TOLERANCE = {"float32": 1e-2, "float64": 1e-6}
# Rounding in A_1 reaches the certificate magnified by 1/λ, so no solve gets near eps.
_SMALLEST_TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
# Of layers or intervals. More take gigabytes, and the default budget buys few gradients of them.
MOST_STEPS = 10_000
_SMALLER = (
    "Lower the width (--width), the depth (--depth), the layers (--layers) or intervals, or the "
    "number of samples, or use float32."
)
_ONE_NUMBER = "Pass one number. To try several, map `solve` with `vmap`."
_LEAST_COPIES = 24  # of a matrix of weights, in the smallest search


def points(name: str, values: Any, shape: Shape | list[Shape] | None = None) -> Array:
    """One point (d,), or samples (N, d)."""
    array = checked_array(name, values, None, shape=shape)
    return checked_array(name, array, samples=array.ndim == 2, finite=False)


def phase_point(A: Any, B: Any, width: int, dtype: DTypeLike) -> tuple[Array, Array]:
    A = checked_array("A", A, dtype, shape=("samples", width))
    return A, checked_array("B", B, dtype, shape=A.shape, advice="That is the shape of A.")


def paired(inputs: Any, targets: Any) -> tuple[Any, Any]:
    """Two matrices with a row for each sample, in their own dtypes, and in NumPy unless traced."""
    shapes: list[Shape] = [("samples", "columns"), ("samples",)]
    inputs, targets = (
        checked_array(name, values, None, shape=shapes, advice="Flatten each sample.")
        for name, values in [("inputs", inputs), ("targets", targets)]
    )
    if len(inputs) != len(targets):
        raise ValueError(
            f"inputs has {len(inputs)} rows but targets has {len(targets)}. "
            "Give both one row for each sample."
        )
    return inputs.reshape(len(inputs), -1), targets.reshape(len(targets), -1)


def are_probabilities(rows: Float[AnyArray, "n classes"]) -> Bool[Any, ""]:
    return (rows >= 0).all() & (abs(rows.sum(axis=1) - 1) < 1e-4).all()


def _class_probabilities(targets: AnyArray, dtype: DTypeLike) -> AnyArray:
    if targets.shape[1] > 1:
        if not is_traced(targets) and not are_probabilities(targets):
            raise ValueError(
                "For cross_entropy, each row of targets must be non-negative and sum to 1. "
                "Pass probabilities, or one integer label for each sample."
            )
        return targets
    if is_traced(targets):
        raise ValueError(
            "The number of classes cannot be read from traced labels. "
            "Pass jax.nn.one_hot(labels, classes) as the targets."
        )
    labels = np.asarray(targets[:, 0], dtype=float)
    if np.any(labels < 0) or np.any(labels % 1):
        raise ValueError(
            "For cross_entropy, labels must be whole numbers from 0 up. Encode them with "
            "numpy.unique(labels, return_inverse=True), or use loss='mse' for real values."
        )
    if labels.max() > max(len(labels), 1000):
        raise ValueError(
            f"The largest label is {labels.max():.0f}, with only {len(labels)} samples. Number the "
            "classes from 0 with numpy.unique(labels, return_inverse=True)."
        )
    classes = max(int(labels.max()) + 1, 2)
    fix = f"The labels in targets make {classes:,} classes, each with a neuron. Use fewer."
    room_for(classes * (len(labels) + _LEAST_COPIES * classes), dtype, fix)
    return labels[:, None] == np.arange(classes)


def data(
    inputs: Any, targets: Any, classify: bool
) -> tuple[Float[Array, "n d_in"], Float[Array, "n d_out"]]:
    inputs, targets = paired(inputs, targets)
    dtype = float_dtype(inputs) if classify else float_dtype(inputs, targets)
    if dtype.name not in _DEFAULT_TOLERANCE:
        raise ValueError(f"{dtype} is too coarse to solve in. Cast the data to float32 or float64.")
    if classify:
        targets = _class_probabilities(targets, dtype)
    return (
        checked_array("inputs", inputs, dtype, samples=True, finite=False),
        checked_array("targets", targets, dtype, samples=not classify, finite=False),
    )


def sample_weights(weights: Any, samples: int, dtype: DTypeLike) -> Float[Array, " n"]:
    weights = np.ones(samples) if weights is None else weights
    advice = "Give one weight for each sample."
    array = checked_array("sample_weights", weights, dtype, shape=(samples,), advice=advice)
    if not is_traced(array) and (np.asarray(array).min() < 0 or not np.asarray(array).any()):
        raise ValueError("sample_weights must be non-negative, and at least one must be positive.")
    return array


def count(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    """A plain `int`, also from a NumPy or JAX scalar."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}.") from None
    if number < least:
        raise ValueError(f"{name} must be {least} or more, not {number}.")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def optional_float(value: Any) -> float | None:
    return None if value is None else float(value)


def width(requested: int | None, d_in: int, d_out: int) -> int:
    least = max(d_in, d_out)
    if requested is not None and count("width", requested) < least:
        raise ValueError(
            f"width {requested} is below the data's, which has {d_in} inputs and {d_out} outputs. "
            f"Use a width of at least {least}."
        )
    return least if requested is None else count("width", requested)


def enough_layers(layers: int, depth: ArrayLike) -> None:
    if not is_traced(depth) and layers <= np.asarray(depth):
        raise ValueError(
            f"Fixed steps need more layers ({layers}) than the depth ({depth:g}). Add layers, "
            "lower the depth, or use adaptive steps."
        )


def positive(name: str, value: ArrayLike, dtype: DTypeLike) -> Float[Array, ""]:
    array = checked_array(name, value, dtype, shape=(), advice=_ONE_NUMBER, finite=False)
    if not is_traced(array) and not 0 < float(array) < np.inf:
        raise ValueError(
            f"{name} must be positive and finite in {array.dtype}, not {value}. "
            "Pass a number above zero, or leave it out for the default."
        )
    return array


def non_negative(name: str, value: ArrayLike) -> None:
    if not is_traced(value) and not 0 <= np.asarray(value) < np.inf:
        raise ValueError(f"{name} must be zero or positive, and finite, not {value}.")


def depths(p: ArrayLike, dtype: DTypeLike) -> Array:
    array = checked_array("p", p, dtype, finite=False)
    if not is_traced(p) and not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
        raise ValueError(f"p must lie in [0, 1], not {p}.")
    return array


def device_memory(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total


def fits_in_memory(
    needed: int,
    devices: list,
    fix: str = _SMALLER,
) -> None:
    """Refuse a solve that needs more on each device than it has. A processor's share one memory."""
    available = device_memory(devices[0]) / (len(devices) if devices[0].platform == "cpu" else 1)
    if needed > available:
        raise MemoryError(
            f"This needs about {needed / 1e9:,.0f} GB, and the device has "
            f"{available / 1e9:,.0f} GB. {fix}"
        )


def room_for(entries: int, dtype: DTypeLike, fix: str) -> None:
    fits_in_memory(entries * jnp.result_type(dtype).itemsize, jax.local_devices()[:1], fix)


def tolerance(tol: float | None, dtype: jnp.dtype) -> float:
    if tol is None:
        return _DEFAULT_TOLERANCE[dtype.name]
    if not 0 < (tol := float(tol)) < 1:
        raise ValueError(f"tol must lie between 0 and 1, not {tol}.")
    if np.float32(tol) < np.float32(least := _SMALLEST_TOLERANCE[dtype.name]):
        advice = f", or solve in float64: {IN_FLOAT64}" if dtype == jnp.float32 else ""
        raise ValueError(
            f"A tolerance of {tol:g} is beyond {dtype}. Use a tol of at least {least:g}{advice}."
        )
    return tol
