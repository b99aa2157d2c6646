"""A sweep in words and rows, for the terminal and for its page."""

import collections

import xarray as xr

from geodesics._result.summary import range_text
from geodesics._sweep.dataset import along_axes
from geodesics._sweep.grid import AXES


def points_of(sweep: xr.Dataset) -> list[dict]:
    """Each point's labels and values, as plain Python."""
    table = along_axes(sweep, *AXES).stack(point=AXES).transpose("point", ...)
    columns = {str(name): table[name].values.tolist() for name in (*AXES, *table.data_vars)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def summary_rows(sweep: xr.Dataset) -> dict[str, str]:
    outcomes, attributes = collections.Counter(sweep.outcome.values.ravel().tolist()), sweep.attrs
    layers = f", {attributes['layers']} layers" if "layers" in attributes else ""
    axes = {name: sweep[name].values.ravel().tolist() for name in AXES}
    return {
        "problem": "{samples} samples, {activation_name}, {dtype}".format(**attributes) + layers,
        **{n.replace("_", " "): ", ".join(f"{v:.10g}" for v in vs) for n, vs in axes.items()},
        "points": ", ".join(f"{count} {name}" for name, count in outcomes.most_common()),
        "collapsed": str(int(sweep.collapsed.sum())),
        "warm starts": f"better at {int((sweep.start != 'alone').sum())} points",
    }


def point_rows(sweep: xr.Dataset) -> list[dict[str, str]]:
    varied = [name for name in AXES if sweep[name].size > 1]
    tested = sweep.test_error.notnull().any()

    def row(point: dict) -> dict[str, str]:
        rank = -2 * point["hamiltonian"] / point["depth"]
        values = {"J": f"{point['objective']:.6g}"}
        values |= {"test error": f"{point['test_error']:.4g}"} if tested else {}
        values |= {
            "−2H/D": range_text(rank, point["rank_range"], max(point["tol"], 1e-3)),
            "min COI": f"{point['min_cost_of_identity']:.2f}",
            "above D/2": f"{point['spectral_rank']:.0f}",
        }
        outcome = point["outcome"] + ("" if point["certified"] else f" ({point['reason']})")
        return (
            {name.replace("_", " "): f"{point[name]:.10g}" for name in varied}
            | (dict.fromkeys(values, "") if point["outcome"] in ("failed", "missing") else values)
            | {"outcome": outcome + (", collapsed" if point["collapsed"] else "")}
        )

    return list(map(row, points_of(sweep)))
