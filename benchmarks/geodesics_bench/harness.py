"""What a benchmark is, how a case is measured, and what a run records."""

import dataclasses
import os
import platform
import re
import resource
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

Row = dict[str, Any]

_PACKAGES = "representation-geodesics", "jax", "jaxlib", "equinox", "diffrax", "optax", "numpy"


@dataclasses.dataclass(frozen=True)
class Findings:
    rows: list[Row] = dataclasses.field(default_factory=list)
    summary: Row = dataclasses.field(default_factory=dict)
    figures: "dict[str, Figure]" = dataclasses.field(default_factory=dict)
    datasets: "dict[str, Dataset]" = dataclasses.field(default_factory=dict)

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.rows + other.rows,
            self.summary | other.summary,
            self.figures | other.figures,
            self.datasets | other.datasets,
        )


Case = Callable[[], Row | list[Row] | Findings]


class Benchmark(NamedTuple):
    description: str
    cases: list[Case]
    quick: list[Case] | None = None  # by default, the first case
    conclude: Callable[[Findings], Findings] | None = None  # what follows from all cases together


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measured(case: Case) -> Findings:
    """A case's findings; one row gets its time and the peak memory. Call it in a new process."""
    start = time.perf_counter()
    import jax

    jax.config.update("jax_enable_x64", True)
    found = case()
    if not isinstance(found, dict):
        return found if isinstance(found, Findings) else Findings(found)
    return Findings([found | {"seconds": time.perf_counter() - start, "GB": peak_bytes() / 1e9}])


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def hardware() -> Row:
    import jax

    linux = sys.platform == "linux"
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if linux else []
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if linux else os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "devices": [device.device_kind for device in jax.devices()],
        "system": platform.system(),
    }
