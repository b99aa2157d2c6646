"""`estimate_rank`: prepare the data, run the search, and put its verdict into words."""

import math
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax.typing import DTypeLike
from jaxtyping import PRNGKeyArray

from geodesics._base.progress import Display
from geodesics._rank import search
from geodesics._rank.data import Task, prepare, regression_errors
from geodesics._rank.fit import Fitter
from geodesics._rank.result import DESCRIPTIONS, RankEstimate
from geodesics._rank.search import Verdict

_LEAST_WIDTH = 32


def estimate_rank(
    inputs: Any,
    targets: Any,
    *,
    groups: Any = None,
    standardize: bool | None = None,
    effort: float = 1.0,
    max_samples: int = 2000,
    dtype: DTypeLike = np.float32,
    key: PRNGKeyArray | None = None,
    progress: bool | None = None,
) -> RankEstimate:
    """The fewest dimensions through which the inputs can predict the targets.

    It deepens a ReLU network until its bottleneck is plain, and checks on held-out samples that
    one direction fewer does not do. Ctrl-C returns the evidence so far.

    Args:
        inputs, targets: (N, d_in) and (N, d_out) numbers, or (N,) for one column. A fifth of the
            rows is held out, and rows with the same inputs stay on one side.
        groups: N values of any kind. Rows that share one, such as a subject's, stay on one side.
        standardize: whether to give each column a variance of 1. By default that is done to the
            inputs or the targets if their columns' units plainly differ, and the result says so.
        effort: scales the training of each network.
        max_samples: the most to fit, and the most to hold out. They are drawn at random.
        dtype: of the networks. An integer needs no more than float32, which is twice as fast.
        key: for the split and the first weights. The default is fixed.
        progress: whether to show a bar on standard error; by default, if that is a terminal.
    """
    if not 0 < effort < math.inf:
        raise ValueError(f"effort must be positive and finite, not {effort}.")
    split_key, start_key = jax.random.split(jax.random.key(0) if key is None else key)
    task = prepare(inputs, targets, max_samples, split_key, groups, standardize)
    if task.most == 0:
        side = "inputs" if task.targets.shape[1] else "targets"
        return _estimate(task, [], 0, True, f"The {side} are constant.")

    display, verdicts = Display(progress), []

    def announce(depth: float, decay: float) -> None:
        seen = f", rank {verdicts[-1].low} to {verdicts[-1].high}" if verdicts else ""
        done = search.DEPTHS.index(depth) / len(search.DEPTHS)
        display.show(f"D = {depth:g}, λ = {decay:.3g}{seen}", done)

    width = max(task.inputs.shape[1], task.targets.shape[1], _LEAST_WIDTH)
    fitter = Fitter(task, width, effort, dtype, start_key, announce)
    with display.bar:
        first, predicts = search.shallow_fits(fitter)
        if not predicts:
            message = (
                "No network predicts the held-out targets clearly better than their mean. They "
                "are noise, or there are too few samples to learn them from."
            )
            return _estimate(task, [Verdict(first, None, 0, task.most, False)], 0, False, message)
        try:
            verdicts.extend(search.deepening(fitter, first))
        except KeyboardInterrupt:
            if not verdicts:
                raise

    last = verdicts[-1]
    rank = min(last.fit.count, task.most)
    confident = last.loss is not None and last.low == last.high
    return _estimate(task, verdicts, rank, confident, _message(last, confident))


def _message(verdict: Verdict, confident: bool) -> str:
    fit, loss = verdict.fit, verdict.loss
    narrower = "No network with a direction fewer could be compared."
    if loss is not None:
        narrower = f"A direction fewer adds {loss.mean:.2%} ± {loss.error:.2%} to the test error."
    if confident and not verdict.unanimous:
        return f"The evidence varies, but the data's dimensions leave one answer. {narrower}"
    if confident:
        return f"The evidence agrees at D = {fit.depth:g}. {narrower}"
    state = "disagrees" if verdict.low < verdict.high else "is incomplete"
    return f"The evidence {state} at D = {fit.depth:g}. {narrower} More samples or effort may help."


def _evidence(verdicts: list[Verdict]) -> xr.Dataset:
    def row(verdict: Verdict) -> xr.Dataset:
        loss, error = verdict.loss or (np.nan, np.nan)
        values = verdict.fit.evidence | {"narrower_loss": loss, "narrower_loss_error": error}
        variables = {
            name: (("index",)[: np.ndim(values[name])], values[name], {"long_name": description})
            for name, description in DESCRIPTIONS.items()
        }
        index = np.arange(1, verdict.fit.geodesic.problem.width + 1)
        return xr.Dataset(variables, {"depth": verdict.fit.depth, "index": index})

    if not verdicts:
        return xr.Dataset({name: ("depth", []) for name in DESCRIPTIONS}, {"depth": []})
    return xr.concat(list(map(row, verdicts)), "depth")


def _estimate(
    task: Task, verdicts: list[Verdict], rank: int, confident: bool, message: str
) -> RankEstimate:
    last = verdicts[-1] if verdicts else None
    threshold = last.fit.threshold if last else 0.0
    left = np.pad(np.cumsum(task.target_shares[::-1])[::-1], (0, 1))
    errors = np.pad(regression_errors(task), (0, len(left) - task.most - 1), mode="edge")
    ranks = np.arange(len(left))
    return RankEstimate(
        rank=rank,
        low=last.low if last else 0,
        high=last.high if last else 0,
        confident=confident,
        message=message,
        threshold=threshold * task.target_variance,
        target_variance=task.target_variance,
        standardized=task.standardized,
        evidence=_evidence(verdicts),
        baselines=xr.Dataset(
            {"pca_error": ("rank", left), "regression_error": ("rank", errors)}, {"rank": ranks}
        ),
        pca_rank=int(np.argmin(left + threshold * ranks)),
        regression_rank=int(np.argmin(errors + threshold * ranks)),
        samples=len(task.inputs),
        test_samples=len(task.test_inputs),
        test_groups=len(task.constant_errors),
        geodesic=last.fit.geodesic if last else None,
    )
