"""The least eigenvalue of a symmetric operator, by Lanczos iteration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from solvekit._control import repeat, when
from solvekit._numpy import is_traced, namespace, on_host

_MOST_VECTORS, _FEWEST_VECTORS = 640, 32
_MOST_FLOATS = 60_000_000
_CHECK_EVERY = 32
_PASSES = 3


class Eigenpair(NamedTuple):
    value: Float[Array, ""]  # never below the least eigenvalue
    residual: Float[Array, ""]  # some eigenvalue is this near
    vector: Float[Array, "*shape"]


class _Krylov(NamedTuple):
    basis: Float[Array, "vectors size"]
    projected: Float[Array, "vectors vectors"]  # the operator in that basis; the lower half counts
    following: Float[Array, " size"]
    used: Int[Array, ""]
    best: Eigenpair


def _with_row(rows: Array, index: Array, row: Array) -> Array:
    if is_traced(index):
        return rows.at[index].set(row)
    rows[index, : len(row)] = row  # pyright: ignore[reportIndexIssue]
    return rows


def least_eigenpair(operator: Callable[[Array], Array], start: Array, tol: float) -> Eigenpair:
    """All vectors are kept orthogonal, so that stiff directions are found only once.

    Outside a trace only the operator is compiled, and NumPy does the rest.
    """
    vectors = min(max(_MOST_FLOATS // start.size, _FEWEST_VECTORS), _MOST_VECTORS, start.size)
    start, eps = on_host(start), np.finfo(start.dtype).eps
    xp = namespace(start)

    def extend(space: _Krylov) -> _Krylov:
        basis, used = _with_row(space.basis, space.used, space.following), space.used + 1
        image = on_host(operator(space.following.reshape(start.shape))).ravel()
        size = vectors if is_traced(used) else used
        row = basis[:size] @ image
        rest = image - row @ basis[:size]
        rest -= (basis[:size] @ rest) @ basis[:size]
        length, projected = xp.linalg.norm(rest), _with_row(space.projected, space.used, row)
        invariant = ~(length > 1e3 * eps * xp.linalg.norm(image))

        def ritz(_: Eigenpair) -> Eigenpair:
            lower = xp.nan_to_num(projected[:size, :size])
            lower += xp.diag((xp.arange(size) >= used) * (lower[0, 0] + 1))
            values, weights = xp.linalg.eigh(lower + xp.tril(lower, -1).T)
            residual = ~invariant * length * abs(weights[used - 1, 0])
            return Eigenpair(values[0] + 0 * length, residual, weights[:, 0] @ basis[:size])

        best = when(invariant | (used % _CHECK_EVERY == 0) | (used == vectors), ritz, space.best)
        return _Krylov(basis, projected, rest / length, used, best)

    def restart(state: tuple[Array, Eigenpair]) -> tuple[Array, Eigenpair]:
        passes, best = state
        basis, projected = (xp.zeros((vectors, n), start.dtype) for n in (start.size, vectors))
        space = _Krylov(basis, projected, best.vector, xp.int32(0), best)
        space = repeat(lambda now: (now.used < vectors) & (now.best.residual > tol), extend, space)
        return passes + 1, space.best

    unknown = xp.full((), np.inf, start.dtype)
    state = xp.int32(0), Eigenpair(unknown, unknown, start.ravel() / xp.linalg.norm(start))
    with np.errstate(all="ignore"):
        _, best = repeat(lambda now: (now[0] < _PASSES) & (now[1].residual > tol), restart, state)
    return best._replace(vector=best.vector.reshape(start.shape))
