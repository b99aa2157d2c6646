"""A rank, with its evidence."""

import dataclasses

import xarray as xr

from geodesics._analysis.diagnostics import DESCRIPTIONS as ALONG
from geodesics._result.geodesic import Geodesic
from geodesics._result.summary import format_rows

DESCRIPTIONS = {
    "directions": "directions worth more than the threshold",
    "hamiltonian_rank": "−2H_γ/D at the narrowest layer",
    "narrowest_cost_of_identity": "‖A‖²_γ at the narrowest layer, with γ = 1e-5 ‖K‖",
    **{n: ALONG[n] for n in ("min_cost_of_identity", "spectral_rank", "spectral_gap")},
    "test_error": "held-out squared error",
    "train_error": "squared error",
    "threshold": "λD/2",
    "narrower_loss": "held-out error that one direction fewer adds",
    "narrower_loss_error": "its standard error",
    "weight_spectrum": "singular values of W / D at p = 1/2",
    "worth": "error that holding each direction at its mean would add",
}
_COLUMNS = {
    "depth": ("D", "g"),
    "directions": ("directions", "d"),
    "hamiltonian_rank": ("−2H_γ/D", ".2f"),
    "narrowest_cost_of_identity": ("narrowest COI", ".2f"),
    "spectral_rank": ("gap after", "d"),
    "spectral_gap": ("gap ×", ".1f"),
    "test_error": ("test error", ".2%"),
}


@dataclasses.dataclass(frozen=True)
class RankEstimate:
    """How many dimensions a task needs. Print it for a summary.

    Attributes:
        rank: the best single answer.
        low, high: the range that the evidence spans.
        confident: whether that is one number, and a network with a direction fewer did worse.
        message: the verdict, in words.
        threshold: a direction that explains less of the targets' variance than this is not counted.
        target_variance: the targets' total variance. Like the threshold, it is in their own units
            unless they were standardised.
        standardized: "inputs", "targets", "inputs and targets", or "" if neither were.
        evidence: by depth. Errors, thresholds and worths are shares of `target_variance`.
        baselines: by rank, the share of the targets' variance that PCA leaves, and the held-out
            error of reduced-rank regression.
        pca_rank, regression_rank: what those give at the same threshold.
        samples, test_samples: how many were fitted and held out.
        test_groups: how many independent groups the held-out samples are.
        geodesic: the last network, from the inputs' scaled principal components to the targets'.
            It is None if either is constant.
    """

    rank: int
    low: int
    high: int
    confident: bool
    message: str
    threshold: float
    target_variance: float
    standardized: str
    evidence: xr.Dataset
    baselines: xr.Dataset
    pca_rank: int
    regression_rank: int
    samples: int
    test_samples: int
    test_groups: int
    geodesic: Geodesic | None

    def __repr__(self) -> str:
        doubt = f" (between {self.low} and {self.high})" if self.low < self.high else " (unsure)"
        title = f"Rank {self.rank}{'' if self.confident else doubt}"
        if self.geodesic is None:
            return f"{title}\n{format_rows({'verdict': self.message})}"
        problem = self.geodesic.problem
        share = self.threshold / self.target_variance
        error = float(self.baselines.regression_error.sel(rank=self.regression_rank))
        grouped = f" in {self.test_groups} groups" if self.test_groups < self.test_samples else ""
        units = f"each column of the {self.standardized} was standardised"
        rows = {
            "verdict": self.message,
            **({"units": units} if self.standardized else {}),
            "threshold": f"{self.threshold:.3g}, which is {share:.2%} of the targets' variance",
            "network": f"width {problem.width}, λ = {problem.weight_decay:.3g}, {problem.dtype}",
            "samples": f"{self.samples} fitted, {self.test_samples} held out{grouped}",
            "PCA of targets": f"rank {self.pca_rank}",
            "linear fit": f"rank {self.regression_rank}, with a test error of {error:.2%}",
        }
        columns = [
            [heading, *(format(value, style) for value in self.evidence[name].values)]
            for name, (heading, style) in _COLUMNS.items()
        ]
        columns = [[cell.rjust(max(map(len, cells)) + 2) for cell in cells] for cells in columns]
        table = "\n".join(map("".join, zip(*columns, strict=True)))
        return f"{title}\n{format_rows(rows)}\n\n{table}"
