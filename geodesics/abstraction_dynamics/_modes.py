"""The five modes of a kernel that is symmetric in two binary factors."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from geodesics._base import checks
from geodesics._base.arrays import checked_array, library_for
from geodesics._base.kernels import sized_kernel
from geodesics._reading.cells import Design
from solvekit import is_traced, precisely

MODES = "G", "S", "C", "SC", "I"  # the mean, concept, context, their product, and the rest

Eigenvalues = Float[Array, "*batch 5"]


def design(cell_size: int = 1) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """The concept s and the context c of each sample, as ±1."""
    cell_size = checks.count("cell_size", cell_size)
    return np.repeat([1, 1, -1, -1], cell_size), np.repeat([1, -1, 1, -1], cell_size)


def _patterns(s: np.ndarray, c: np.ndarray) -> Float[np.ndarray, "4 n"]:
    return np.stack([s**0, s, c, s * c]) / len(s) ** 0.5


def projectors(cell_size: int = 1) -> Float[np.ndarray, "5 n n"]:
    """Onto each mode. The last is zero for cells of one sample."""
    patterns = _patterns(*design(cell_size))
    four = patterns[:, :, None] * patterns[:, None]
    return np.concatenate([four, [np.eye(4 * cell_size) - four.sum(axis=0)]])


def eigenvalues(name: str, values: Any) -> Eigenvalues:
    """Checked, and with a zero for I if that is left out."""
    array = checked_array(name, values, None)
    if array.shape[-1:] not in ((4,), (5,)) or (not is_traced(array) and array.min() < 0):
        raise ValueError(f"{name} must hold non-negative eigenvalues for {', '.join(MODES)}.")
    padding = [(0, 0)] * (array.ndim - 1) + [(0, 5 - array.shape[-1])]
    return checked_array(name, library_for(array).pad(array, padding))


def kernel_with(modes: Any, cell_size: int = 1) -> Float[Array, "*batch n n"]:
    """The symmetric kernel with these eigenvalues. Their roots give features with that kernel."""
    modes = eigenvalues("modes", modes)
    xp, matrices = library_for(modes), projectors(cell_size).astype(modes.dtype)
    return jax.device_put(precisely(xp.tensordot)(xp.asarray(modes), matrices, 1))


def modes_of(
    kernel: Any, concept: Any = None, context: Any = None
) -> tuple[Float[Array, " 5"], Float[Array, ""]]:
    """The eigenvalues of the nearest symmetric kernel, and the relative distance from it.

    Args:
        concept, context: two values each, with equal cells. By default those of `design`.
    """
    samples = len(K := checked_array("kernel", kernel))
    if concept is None and context is None:
        concept, context = design(max(samples // 4, 1))
    cells = Design.of(concept, context)
    if cells.shape != (2, 2) or np.any(4 * cells.counts != samples) or K.shape != (samples,) * 2:
        raise ValueError(
            f"Modes need a square kernel and four equal cells, not shape {K.shape} and cells of "
            f"{cells.counts.tolist()}. `abstraction` takes any."
        )
    patterns = _patterns(*(1 - 2 * bit for bit in np.divmod(cells.cells, 2))).astype(K.dtype)
    return _projected(K, patterns)


@sized_kernel
def _projected(K: Array, patterns: Any) -> tuple[Float[Array, " 5"], Float[Array, ""]]:
    samples, four = len(K), jnp.einsum("mi,ij,mj->m", patterns, K, patterns)
    rest = (jnp.trace(K) - four.sum()) / (samples - 4) if samples > 4 else jnp.zeros_like(four[0])
    nearest = jnp.einsum("m,mi,mj->ij", four - rest, patterns, patterns)
    missed = jnp.linalg.norm(K - nearest - rest * jnp.eye(samples, dtype=K.dtype))
    return jnp.append(four, rest), missed / jnp.linalg.norm(K)
