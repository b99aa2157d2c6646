"""What the commands print."""

import json
import math
from typing import Any

import typer

from geodesics._result.certificate import SCALARS
from geodesics._result.geodesic import Geodesic
from geodesics._result.summary import collapse_reason, format_rows


def note(text: str) -> None:
    typer.echo(text, err=True)


def json_number(value: Any) -> float | None:
    """JSON has no infinity."""
    return float(value) if math.isfinite(value) else None


def plain(value: Any) -> Any:
    """Lists and dicts of Python's values, as JSON can hold them."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return json_number(value) if isinstance(value, float) else value


def print_result(
    geodesic: Geodesic, as_json: bool, fields: dict[str, Any], rows: dict[str, str]
) -> None:
    """The result, with a command's own `fields` in JSON or its own `rows` in text."""
    if not as_json:
        typer.echo(f"{geodesic}\n{format_rows(rows)}")
        return
    problem, certificate = geodesic.problem, geodesic.certificate
    common = {
        "objective": json_number(geodesic.objective),
        "certified": bool(geodesic.certified),
        "resolved": bool(geodesic.resolved),
        "checked": bool(certificate.complete),
        "outcome": geodesic.outcome.name,
        "reason": geodesic.outcome.reason,
        "collapsed": bool(geodesic.collapsed),
        "message": collapse_reason(geodesic) if geodesic.collapsed else geodesic.outcome.advice,
        "hamiltonian": json_number(geodesic.hamiltonian),
        "rank_range": [json_number(end) for end in geodesic.rank_range],
        "hamiltonian_range": [json_number(end) for end in certificate.hamiltonian_range],
        "certificate": {name: json_number(getattr(certificate, name)) for name in SCALARS},
        "samples": problem.samples,
        "depth": float(problem.depth),
        "weight_decay": float(problem.weight_decay),
        "width": problem.width,
        "loss": problem.loss,
        "dtype": problem.dtype.name,
    }
    typer.echo(json.dumps(common | fields))
