"""The certificate of weights that came from elsewhere."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from bvpax import gauss_rule, legendre_basis, lobatto_rule
from bvpax.control import is_traced, replace
from bvpax.kernels import kernel
from geodesics import _checks as checks
from geodesics._certificate import Verified, verify
from geodesics._direct.discrete import Path
from geodesics._direct.state import choose
from geodesics._geodesic import Geodesic, assemble
from geodesics._history import History
from geodesics._host import trimmed
from geodesics._models import FiniteLeakyResNet, LeakyResNet
from geodesics._outcome import Reason
from geodesics._problem import Problem
from geodesics._weights import WeightPath, fit_polynomial

_DEGREE = 7
_MOST_PIECES = 1024
_LONGEST_STEP = 1.0  # in D·p, for the certificate's quadrature to see all of an interval

Matrix = Float[ArrayLike, "w columns"]


def certify(
    problem: Problem,
    W: Matrix | Callable[[float], Matrix] | WeightPath | LeakyResNet | Geodesic,
    *,
    tol: float | None = None,
) -> Geodesic:
    """Integrate given weights, and say how near to a geodesic of the problem they are.

    Nothing is optimised. The result is certified or approximate like any other; a saddle is
    certified too, and `curvature` tells.

    Args:
        W: one matrix (w, w + 1), with the bias last; an array of them for equal intervals of p; a
            `WeightPath`, a continuous model or a geodesic; or a function of p, which is called
            with plain numbers and fitted with polynomials.
        tol: what the certificate must meet, as in `solve`.
    """
    tol, smoothing, misfit = checks.tolerance(tol, problem.dtype), 0.0, 0.0
    if isinstance(W, Geodesic):
        W, smoothing = W._single().weights, W.certificate.smoothing
    if isinstance(W, FiniteLeakyResNet):
        raise TypeError("A finite network is not a continuous path. Pass W as a function of p.")
    if isinstance(W, LeakyResNet):
        W = W.weights
    elif callable(W) and not isinstance(W, WeightPath):
        W, misfit = _fitted(lambda p, W=W: _matrices(W(p), problem, 2), tol)
    if not isinstance(W, WeightPath):
        matrices = _matrices(W, problem, 3).reshape(-1, 1, problem.width, problem.columns)
        W = WeightPath(jnp.ones(len(matrices)), matrices)
    W = WeightPath(W.lengths.astype(problem.dtype), _matrices(W.coefficients, problem, 4))
    depth = 64 if is_traced(problem.depth) else float(problem.depth)
    capacity = 8 * -(-(len(W.lengths) + int(depth / _LONGEST_STEP)) // 8)
    values = jnp.array([tol, smoothing, misfit], problem.dtype)
    geodesic = _certified(problem, W, values, capacity)
    return geodesic if is_traced(geodesic) else trimmed(geodesic)


def _matrices(values: Any, problem: Problem, most_axes: int) -> Array:
    array = checks.finite("W", values).astype(problem.dtype)
    if array.ndim > most_axes or array.shape[-2:] != (problem.width, problem.columns):
        raise ValueError(
            f"W has shape {array.shape}, but this problem's matrices are "
            f"{(problem.width, problem.columns)}{', with the bias last' if problem.bias else ''}."
        )
    return array


def _fitted(W: Callable[[float], Array], tol: float) -> tuple[WeightPath, float]:
    """Polynomials on pieces that are halved until they fit, and their misfit relative to ‖W‖."""
    nodes, checked = gauss_rule(_DEGREE + 1)[0], lobatto_rule(_DEGREE + 2)[0]
    checked = np.clip(checked, 1e-9, 1 - 1e-9)  # a jump at the end of a piece is no misfit

    def piece(left: float, length: float) -> tuple[float, float, float, np.ndarray]:
        at_nodes, at_checks = (
            np.array([W(left + length * s) for s in x]) for x in (nodes, checked)
        )
        fit = np.asarray(fit_polynomial(jnp.asarray(at_nodes)))
        missed = np.tensordot(legendre_basis(checked, _DEGREE), fit, axes=1) - at_checks
        return length * np.mean(np.sum(missed**2, axis=(1, 2))), left, length, fit

    pieces = [piece(k / 8, 1 / 8) for k in range(8)]
    size = max(sum(length * np.sum(fit**2) for *_, length, fit in pieces), 1)
    # Errors in W reach the certificate magnified by 1/λ, so the fit goes far below tol.
    goal = size * max(1e-5 * tol, 10 * float(np.finfo(W(0.5).dtype).eps)) ** 2
    while (total := sum(row[0] for row in pieces)) > goal and len(pieces) < _MOST_PIECES:
        worst = max(range(len(pieces)), key=lambda k: pieces[k][0])
        _, left, length, _ = pieces[worst]
        if length < 1e3 * np.finfo(W(0.5).dtype).eps:
            break
        pieces[worst : worst + 1] = piece(left, length / 2), piece(left + length / 2, length / 2)
    *_, lengths, fits = map(np.array, zip(*pieces, strict=True))
    return WeightPath(jnp.asarray(lengths), jnp.asarray(fits)), float(np.sqrt(total / size))


@kernel
def _certified(problem: Problem, weights: WeightPath, values: Array, capacity: int) -> Geodesic:
    tol, smoothing, misfit = values
    given = Path.from_weights(weights, problem.depth)
    mesh = given.mesh.shortened(_LONGEST_STEP / problem.depth, capacity)
    weights = given.onto(mesh, max(given.degree, 5)).weights(problem.depth)

    def tighten(state: tuple[Array, Array, Verified]) -> tuple[Array, Array, Verified]:
        """Rough weights need no tight integration, which with ReLU would be slow."""
        verified = verify(problem, weights, None, smoothing, state[1], tol)
        return state[1], jnp.maximum(verified.certificate.worst, tol) / 10, verified

    start = jnp.full_like(tol, jnp.inf), jnp.ones_like(tol), Verified.blank(problem, capacity)
    *_, verified = lax.while_loop(lambda state: state[1] < state[0] / 10, tighten, start)
    certificate = verified.certificate
    certificate = replace(certificate, stationarity=certificate.stationarity + misfit)
    reason = choose(
        (~problem.valid, Reason.INVALID),
        (~jnp.isfinite(verified.objective), Reason.NON_FINITE),
        (certificate.passed, Reason.CERTIFIED),
        otherwise=Reason.NOT_STATIONARY,
    )
    history = jax.tree.map(lambda column: column[:0], History.empty(problem.dtype))
    return assemble(problem, weights, verified._replace(certificate=certificate), reason, history)
