"""What printing a geodesic says."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from geodesics._activations import describe
from geodesics._certificate import Certificate
from geodesics._collapse import gain_of_direction, price_of_direction

if TYPE_CHECKING:
    from geodesics._geodesic import Geodesic

_WIDEST_RANGE = 0.5  # a drift beyond which H says nothing


def collapse_reason(geodesic: "Geodesic") -> str:
    """That the network is constant, and why."""
    problem = geodesic.problem
    constant = "the mean" if problem.loss == "mse" else "the class frequencies"
    if not problem.bias and not problem.activation(0 * problem.depth):
        constant = "zero, which stands for the mean without a bias"
    price, gain = price_of_direction(problem), gain_of_direction(problem)
    measure = "the targets' largest variance" if problem.loss == "mse" else "the labels' entropy"
    cost = f"Carrying one direction through the depth costs about λD/2 = {price:.3g}"
    if geodesic.outcome.reason in ("budget", "interrupted"):
        why = "The search ended early, and may not have reached a better path."
    elif np.all(problem.targets == problem.targets[0]):
        why = "The targets are constant."
    elif price >= gain:
        why = f"{cost}, more than {measure}, {gain:.3g}. Lower weight_decay or depth."
    else:
        why = (
            f"{cost}, and no path was found that gains that much from the inputs ({measure} is "
            f"{gain:.3g}). Lower weight_decay or depth, or raise width."
        )
    return f"The network only predicts {constant}. {why}"


def rank_range(certificate: Certificate, hamiltonian: float, depth: float) -> tuple[float, float]:
    """What the certificate can say of −2H/D: one value twice, a range, or NaN."""
    scale = -2 / float(depth)
    mean = scale * float(hamiltonian)
    if certificate.worst <= certificate.tol:
        return mean, mean
    if not certificate.worst <= _WIDEST_RANGE:
        return np.nan, np.nan
    # H is constant on a geodesic, so a path's own H is no better than its spread or its residual.
    margin = float(certificate.stationarity) * max(abs(mean), 1)
    ends = [mean - margin, mean + margin]
    if not certificate.finite:
        ends += list(scale * np.asarray(certificate.hamiltonian_range, float))
    return min(ends), max(ends)


def range_text(low: float, high: float, tol: float) -> str:
    if np.isnan(low):
        return "not resolved"
    if low == high:
        return f"{low:.{_digits(tol)}f}"
    digits = _digits(high - low) + 1
    return f"between {low:.{digits}f} and {high:.{digits}f}"


def _digits(error: object) -> int:
    return int(
        np.clip(np.ceil(-np.log10(np.maximum(np.asarray(error, float), 1e-12)) - 1e-3), 1, 12)
    )


def summary(geodesic: "Geodesic") -> str:
    if geodesic.objective.ndim:
        names, counts = np.unique(geodesic.outcome.name, return_counts=True)
        tally = ", ".join(f"{count} {name}" for name, count in zip(names, counts, strict=True))
        return f"Geodesics, a batch of shape {geodesic.objective.shape}: {tally}"
    return f"Geodesic: {geodesic.outcome}\n{format_rows(summary_rows(geodesic))}"


def summary_rows(geodesic: "Geodesic") -> dict[str, str]:
    problem, certificate, outcome = geodesic.problem, geodesic.certificate, geodesic.outcome
    rows = {
        "problem": (
            f"{problem.samples} samples, {problem.inputs.shape[1]} → {problem.targets.shape[1]}"
            f", width {problem.width}, {describe(problem.activation)}, {problem.dtype}"
        ),
        "depth, decay": f"D = {problem.depth:.6g}, λ = {problem.weight_decay:.6g}",
    }
    if geodesic.finite:
        steps = float(problem.depth) * np.asarray(geodesic.weights.lengths)
        steps /= float(np.sum(geodesic.weights.lengths))
        rows["layers"] = f"{len(steps)}, with ρD from {steps.min():.3g} to {steps.max():.3g}"
    if not outcome.failed:
        rank = rank_range(certificate, float(geodesic.hamiltonian), float(problem.depth))
        rows |= {
            "objective J": f"{geodesic.objective:.{9 if problem.dtype == np.float64 else 5}g}",
            "−2H/D": range_text(*rank, float(certificate.tol)),
            "stationarity": f"{certificate.stationarity:.1e}",
            "drift": f"{certificate.drift:.1e}{' (only reported)' if geodesic.finite else ''}",
            "objective error": f"{certificate.objective_error:.1e}",
            "tolerance": f"{certificate.tol:.1e}",
        }
    if certificate.smoothing > 0:
        rows["smoothing"] = f"±{certificate.smoothing:.1e}, for all but J, which is true ReLU's"
    if geodesic.collapsed:
        rows["collapsed"] = collapse_reason(geodesic)
    if not outcome.certified:
        rows["reason"] = str(outcome.advice)
    return rows


def format_rows(rows: dict[str, str]) -> str:
    return "\n".join(
        textwrap.fill(
            text,
            88,
            initial_indent=f"  {name:<17}",
            subsequent_indent=" " * 19,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, text in rows.items()
    )
