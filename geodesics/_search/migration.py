"""Checkpoints of format version 1, which held every array of release 0.1's search by name."""

import warnings
from pathlib import Path

import numpy as np

from geodesics._base.files import Header, plain
from geodesics._search.settings import Settings
from geodesics._search.snapshot import Arrays

_PHASES = "explore", "settle", "polish", "polish", "certify"


def from_version_1(
    header: Header, arrays: Arrays, ours: Settings, path: Path
) -> tuple[Header, Arrays]:
    settings = header["settings"]
    if "matrices" not in arrays:
        stage, arrays = _of_search(arrays)
        return header | {"stage": plain(stage)}, arrays
    if "layerwise" in ours:  # its probe is of another rule, which cannot be compared
        settings = settings | {name: ours[name] for name in ("layerwise", "optimizers")}
        warnings.warn(
            f"In {path}, the optimiser saw all layers as one array. Training goes on from its "
            "weights, with a matrix for each layer.",
            stacklevel=1,
        )
    roots = np.sqrt(np.diff(arrays["mesh.nodes"]))[:, None, None, None]
    layers = _under("mesh.", arrays, "mesh.") | {"variables": roots * arrays["matrices"][:, None]}
    stage = {"phase": "train", "evaluations": int(arrays["updates"])}
    paths = _under("", layers, "path.") | _under("", layers, "best.")
    return header | {"settings": settings, "stage": stage}, arrays | paths


def _under(prefix: str, arrays: Arrays, new: str = "") -> Arrays:
    return {new + name[len(prefix) :]: x for name, x in arrays.items() if name.startswith(prefix)}


def _of_search(arrays: Arrays) -> tuple[dict, Arrays]:
    draft = bool(arrays.get("drafting", False))
    if "drafting" in arrays:
        arrays = _under("draft." if draft else "search.", arrays)
    phase, best = int(arrays["phase"]), _under("best.path.", arrays)
    running = _under("fine." if phase == 3 else "coarse.", arrays)
    path = _under("mesh.", running, "mesh.") | {"variables": running["descent.point.x"]}
    setting = _under("setting.", running)
    if phase in (2, 4):  # between the levels, and after them, only the best path counts
        path, setting["smoothing"] = best, arrays["best.smoothing"]
    stage = setting | {
        "phase": _PHASES[phase],
        "draft": draft,
        "attempt": arrays["attempt.number"],
        "starts": arrays["agenda.fresh"],
        "evaluations": arrays["evaluations"],
        "work": arrays["work"],
        "best_smoothing": arrays["best.smoothing"],
        "best_gradient": arrays["best.error"],
    }
    paths = _under("", path, "path.") | _under("", best, "best.")
    return stage, paths | _under("history.", arrays, "history.")
