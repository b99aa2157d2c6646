"""`geodesics report`: a page about a saved geodesic."""

from pathlib import Path

from geodesics._cli.output import check_destination, print_result, unused_name
from geodesics._report import write_report
from geodesics._storage import load


def report(run: Path, out: Path | None, gamma: float, as_json: bool, progress: bool) -> None:
    geodesic = load(run)
    out = out or unused_name(run.with_suffix(".html"))
    check_destination(out, run)
    write_report(geodesic, out, title=run.name, gamma=gamma, progress=progress and None)
    print_result(geodesic, as_json, {"out": str(out)}, {"report": str(out)})
