"""What printing a geodesic says."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from geodesics._model.activations import describe
from geodesics._model.chunks import subsample_size
from geodesics._model.collapse import awkward_scale, gain_of_direction, price_of_direction
from geodesics._result.certificate import RESOLVED_SHIFT, RESOLVED_STATIONARITY, Certificate

if TYPE_CHECKING:
    from geodesics._result.geodesic import Geodesic

UNCHECKED = (
    "There was no time to finish the certificate, so H, the stationarity and the error of J are "
    "not known. geodesics.certify(g.problem, g) checks all samples."
)


def collapse_reason(geodesic: "Geodesic") -> str:
    """That the network is constant, and why."""
    problem = geodesic.problem
    constant = "the mean" if problem.loss == "mse" else "the class frequencies"
    if not problem.bias and not problem.activation(0 * problem.depth):
        constant = "zero, which stands for the mean without a bias"
    price, gain = price_of_direction(problem), gain_of_direction(problem)
    measure = "the targets' largest variance" if problem.loss == "mse" else "the labels' entropy"
    cost = f"Carrying one direction through the depth costs about λD/2 = {price:.3g}"
    scale = awkward_scale(problem)
    awkward = f" Standardising the data may help too, since {scale}." if scale else ""
    if geodesic.outcome.reason in ("budget", "interrupted"):
        why = "The search ended early, and may not have reached a better path." + awkward
    elif np.all(problem.targets == problem.targets[0]):
        why = "The targets are constant."
    elif price >= gain:
        why = f"{cost}, more than {measure}, {gain:.3g}. Lower weight_decay or depth."
        why += awkward
    elif scale:
        why = (
            f"The data's scale is a likely cause: {scale}. No path was found whose weights make "
            "up for that at less than they gain. Standardise the inputs"
            f"{' and the targets' if problem.loss == 'mse' else ''}, or lower weight_decay."
        )
    else:
        why = (
            f"{cost}, and no path was found that gains that much from the inputs ({measure} is "
            f"{gain:.3g}). Lower weight_decay or depth, or raise width."
        )
    return f"The network only predicts {constant}. {why}"


def _hindering_scale(geodesic: "Geodesic") -> str | None:
    problem = geodesic.problem
    if problem.shards:  # one process may print alone, and its samples are not all there are
        return None
    return awkward_scale(problem) if geodesic.objective > problem.constant_cost() / 2 else None


def range_text(rank: float, ends: Sequence[float], tol: float) -> str:
    low, high = ends
    if np.isnan(low):
        return "not resolved"
    if low == high:
        return f"{rank:.{_digits(tol)}f}"
    digits = _digits(high - low) + 1
    return f"{rank:.{digits}f} (between {low:.{digits}f} and {high:.{digits}f})"


def _backward_error(certificate: Certificate) -> str:
    """How small a change of the targets makes the path nearly stationary."""
    near, shift = float(certificate.shifted_stationarity), float(certificate.shift)
    targets = f"targets that differ from yours by {_percent(shift)}" if shift else "your targets"
    if certificate.resolved:
        return f"The path is within {_percent(near)} of stationary for {targets}."
    return (
        f"The path is still {_percent(near)} from stationary for {targets}. To give H, it must be "
        f"within {RESOLVED_STATIONARITY:.0%}, for a change of at most {RESOLVED_SHIFT:.0%}."
    )


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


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
    rows = {}
    if certificate.complete:
        rank = float(-2 * geodesic.hamiltonian / problem.depth)
        rows["−2H/D"] = range_text(rank, geodesic.rank_range.tolist(), float(certificate.tol))
        if not certificate.passed:
            rows["evidence"] = _backward_error(certificate)
        rows["objective J"] = f"{geodesic.objective:.{9 if problem.dtype == np.float64 else 5}g}"
    elif not outcome.failed:
        rows["unchecked"] = UNCHECKED
        samples = subsample_size(problem)
        rows["objective J"] = f"about {geodesic.objective:.4g}, estimated from {samples} samples"
    rows |= {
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
    if certificate.complete:
        rows |= {
            "stationarity": f"{certificate.stationarity:.1e}",
            "drift": f"{certificate.drift:.1e}{' (only reported)' if geodesic.finite else ''}",
            "objective error": f"{certificate.objective_error:.1e}",
            "tolerance": f"{certificate.tol:.1e}",
        }
    if certificate.smoothing > 0:
        rows["smoothing"] = f"±{certificate.smoothing:.1e}, for all but J, which is true ReLU's"
    if geodesic.collapsed:
        rows["collapsed"] = collapse_reason(geodesic)
    elif scale := _hindering_scale(geodesic):
        rows["scale"] = (
            f"The fit is poor, and {scale}. Standardise the data, and a better path may be found."
        )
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
