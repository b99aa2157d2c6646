"""A sweep over depth, weight decay and seed, on a teacher of known rank."""

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.harness import Findings

RANK = 2


def run(depths: tuple, decays: tuple, seeds: int, effort: float) -> Findings:
    data = problems.teacher(6, RANK, samples=200).single_precision()
    found = geo.sweep(
        geo.Problem(data.inputs, data.targets, width=16),
        depth=depths,
        weight_decay=decays,
        seed=range(seeds),
        held_out=(data.test_inputs, data.test_targets),
        method=geo.Layers(48, effort=effort),
        progress=True,
    )
    figure, (left, right) = geo.panels(2)
    geo.plot_rank(found.sel(weight_decay=decays[0]), left, rank=RANK)
    geo.plot_collapse(found, right)
    table = found[["objective", "test_error", "spectral_rank", "start", "seconds"]].to_dataframe()
    rows = [dict(row) for _, row in table.reset_index().astype(object).iterrows()]
    return Findings(rows, figures={"sweep": figure}, datasets={"sweep": found})
