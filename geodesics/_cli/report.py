"""`geodesics report`: a page about a saved geodesic or sweep."""

from pathlib import Path

from geodesics._cli.destination import check_destination, unused_name
from geodesics._cli.output import print_result
from geodesics._cli.results import REPORT
from geodesics._cli.sweep import print_sweep
from geodesics._figures.report import write_report
from geodesics._io import netcdf
from geodesics._io.storage import geodesic_in
from geodesics._result.geodesic import Geodesic
from geodesics._sweep.dataset import is_sweep, sweep_in


def report(run: Path, out: Path | None, gamma: float | None, as_json: bool, progress: bool) -> None:
    stored = netcdf.read(run, "a saved geodesic or sweep")
    source = sweep_in(stored, run) if is_sweep(stored) else geodesic_in(stored, run)
    out = out or unused_name(run.with_suffix(".html"))
    check_destination(out, REPORT, run)
    write_report(source, out, title=run.name, gamma=gamma, progress=progress and None)
    where = {"out": str(out)}, {"report": str(out)}
    if isinstance(source, Geodesic):
        print_result(source, as_json, *where)
    else:
        print_sweep(source, as_json, *where)
