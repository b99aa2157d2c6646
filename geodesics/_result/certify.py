"""The certificate of weights that came from elsewhere."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._base.outcome import Reason
from geodesics._base.progress import Display
from geodesics._discrete.passes import Path
from geodesics._model.chunks import gathered
from geodesics._model.compiling import for_certificate, for_data
from geodesics._model.models import FiniteLeakyResNet, Network, weight_path
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import Verified
from geodesics._result.geodesic import Geodesic, assemble, trimmed
from geodesics._result.history import History
from geodesics._result.layer_certificate import verify_layers
from geodesics._result.momenta import with_fitted_momenta
from geodesics._result.path_certificate import verify
from geodesics._result.pieces import Pieces, staged
from solvekit import (
    choose,
    gauss_rule,
    is_traced,
    kernel,
    legendre_basis,
    lobatto_rule,
    on_host,
    repeat,
    replace,
    tracing,
)

_DEGREE = 7
_MOST_PIECES = 512
_LONGEST_STEP = 1.0  # in D·p, for the certificate's quadrature to see all of an interval

Matrix = Float[ArrayLike, "w columns"]


def certify(
    problem: Problem,
    W: Matrix | Callable[[float], Matrix] | WeightPath | Network | Geodesic,
    *,
    tol: float | None = None,
    progress: bool | None = None,
) -> Geodesic:
    """Run given weights, and say how near to a geodesic of the problem they are.

    Nothing is optimised. The result is certified or approximate like any other; a saddle is
    certified too, and `curvature` tells.

    Args:
        W: one matrix (w, w + 1), with the bias last; an array of them for equal intervals of p; a
            `WeightPath`, a model or a geodesic; or a function of p, which is called with plain
            numbers and fitted with polynomials. A finite network is checked as one.
        tol: what the certificate must meet, as in `solve`.
        progress: whether a long check shows a bar; by default, if standard error is a terminal.
    """
    tol, smoothing, misfit = checks.tolerance(tol, problem.dtype), 0.0, 0.0
    if isinstance(W, Geodesic):
        W, smoothing = W.model, W.certificate.smoothing
    finite = isinstance(W, FiniteLeakyResNet)
    if isinstance(W, Network):
        W = weight_path(W)
    elif callable(W) and not isinstance(W, WeightPath):
        _matrices(W(0.0), problem, 2)
        W, misfit = _fitted(W, tol)
    if not isinstance(W, WeightPath):
        matrices = _matrices(W, problem, 3).reshape(-1, 1, problem.width, problem.columns)
        W = WeightPath(jnp.ones(len(matrices)), matrices)
    W = WeightPath(W.lengths.astype(problem.dtype), _matrices(W.coefficients, problem, 4))
    depth = 64 if is_traced(problem.depth) else float(problem.depth)
    capacity = 8 * -(-(len(W.lengths) + int(depth / _LONGEST_STEP)) // 8)
    values = [jnp.asarray(value, problem.dtype) for value in (tol, smoothing, misfit)]
    pieces = None
    if not (is_traced(problem, W) or tracing()):
        intervals = max(len(W.lengths), 0 if finite else depth / _LONGEST_STEP)
        pieces = Pieces.of(problem, intervals, finite, lambda done: display.show("checking", done))
    display = Display(progress if pieces else False)
    with display.bar:
        if finite:
            geodesic = _judged(problem, W, verify_layers(problem, W, None, values[1], values[0]))
        else:
            geodesic = _certified(problem, W, values, capacity, pieces)
        geodesic = with_fitted_momenta(geodesic, pieces=pieces)
    if misfit:  # the fitted momenta, too, were measured against the polynomials
        shifted = geodesic.certificate.shifted_stationarity + misfit
        geodesic = eqx.tree_at(lambda g: g.certificate.shifted_stationarity, geodesic, shifted)
    return geodesic if is_traced(geodesic) else trimmed(geodesic)


def _matrices(values: Any, problem: Problem, most_axes: int) -> Array:
    array = checked_array("W", values, problem.dtype)
    if array.ndim > most_axes or array.shape[-2:] != (problem.width, problem.columns):
        raise ValueError(
            f"W has shape {array.shape}, but this problem's matrices are "
            f"{(problem.width, problem.columns)}{', with the bias last' if problem.bias else ''}."
        )
    return array


class _Piece(NamedTuple):
    left: float
    length: float
    coefficients: np.ndarray
    misfit: float  # root mean square


def _fitted(W: Callable[[float], Any], tol: float) -> tuple[WeightPath, float]:
    """Polynomials on pieces that are halved until they fit, and their misfit relative to ‖W‖."""
    # A jump at the end of a piece is no misfit.
    nodes, others = gauss_rule(_DEGREE + 1)[0], lobatto_rule(_DEGREE + 2)[0].clip(1e-9, 1 - 1e-9)
    at_nodes, at_others = legendre_basis(nodes, _DEGREE), legendre_basis(others, _DEGREE)

    def fit(left: float, length: float) -> _Piece:
        values, wanted = (np.array([W(left + length * s) for s in x]) for x in (nodes, others))
        coefficients = np.tensordot(np.linalg.inv(at_nodes), values, axes=1)
        missed = np.tensordot(at_others, coefficients, axes=1) - wanted
        return _Piece(
            left, length, coefficients, float(np.linalg.norm(missed) / len(others) ** 0.5)
        )

    pieces = [fit(k / 8, 1 / 8) for k in range(8)]
    size = max(np.linalg.norm([piece.coefficients for piece in pieces]) / 8**0.5, 1)
    eps = float(jnp.finfo(jnp.result_type(jnp.asarray(W(0.5)), float)).eps)
    # The integral of the misfit moves A(1), which the certificate magnifies by 1/λ.
    goal = size * max(1e-5 * tol, 10 * eps)
    while len(pieces) < _MOST_PIECES:
        integrals = [piece.length * piece.misfit for piece in pieces]
        left, length, *_ = pieces[worst := int(np.argmax(integrals))]
        if not sum(integrals) > goal or length < 100 * eps:
            break
        pieces[worst : worst + 1] = fit(left, length / 2), fit(left + length / 2, length / 2)
    _, lengths, coefficients, misfits = map(np.array, zip(*pieces, strict=True))
    weights = WeightPath(jnp.asarray(lengths), jnp.asarray(coefficients))
    return weights, float(np.sqrt(lengths @ misfits**2) / size)


@kernel
def _shortened(weights: WeightPath, depth: Array, capacity: int) -> WeightPath:
    given = Path.from_weights(weights, depth)
    mesh = given.mesh.shortened(_LONGEST_STEP / depth, capacity)
    return given.onto(mesh, max(given.degree, 5)).weights(depth)


@partial(staged, optimise=for_certificate)
def _certified(
    problem: Problem, weights: WeightPath, values: list, capacity: int, pieces: Pieces | None
) -> Geodesic:
    tol, smoothing, misfit = values
    weights = _shortened(weights, problem.depth, capacity)
    gather = pieces.gathered if pieces else gathered

    def tighten(state: tuple[Array, Array, Verified]) -> tuple[Array, Array, Verified]:
        """Rough weights need no tight integration, which with ReLU would be slow."""
        verified = verify(problem, weights, None, smoothing, state[1], tol, gather)
        return state[1], jnp.maximum(verified.certificate.worst, tol) / 10, verified

    start = jnp.full_like(tol, jnp.inf), jnp.ones_like(tol), Verified.blank(problem, capacity)
    *_, verified = repeat(lambda state: state[1] < state[0] / 10, tighten, start)
    certificate = verified.certificate
    certificate = replace(certificate, stationarity=certificate.stationarity + misfit)
    return _judged(problem, weights, verified._replace(certificate=certificate))


@partial(kernel, optimise=for_data)
def reason_for(problem: Problem, verified: Verified, otherwise: ArrayLike) -> Array:
    """How weights with this certificate end, unless they are merely approximate."""
    return choose(
        (~problem.valid, Reason.INVALID),
        (~jnp.isfinite(verified.objective), Reason.NON_FINITE),
        (verified.certificate.passed, Reason.CERTIFIED),
        otherwise=otherwise,
    )


def _judged(problem: Problem, weights: WeightPath, verified: Verified) -> Geodesic:
    reason = on_host(reason_for(problem, verified, np.int32(Reason.NOT_STATIONARY)))
    return assemble(problem, weights, verified, reason, History.empty(problem.dtype, 0))
