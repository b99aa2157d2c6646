"""`geodesics demo` in a new process, with and without programs from an earlier one."""

import json
import os
import subprocess
import sys
import tempfile

from geodesics_bench.harness import Row
from geodesics_bench.races.timing import spread, timed


def _demo(folder: str) -> bool:
    """Whether it is certified. Its cache is wherever the command itself puts it in `folder`."""
    kept = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    environment = kept | {"XDG_CACHE_HOME": folder, "MPLCONFIGDIR": _matplotlib_cache()}
    command = [sys.executable, "-m", "geodesics", "demo", "--json", "--out", f"{folder}/demo.png"]
    printed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    return json.loads(printed)["certified"]


def _matplotlib_cache() -> str:
    import matplotlib.font_manager  # lists the fonts, once for each installation

    return matplotlib.get_cachedir()


def run(repeats: int = 3) -> list[Row]:
    runs = {"empty": [], "filled": []}
    _matplotlib_cache()
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            for each in runs.values():
                each.append(timed(lambda folder=folder: _demo(folder)))
    rows = []
    for cache, each in runs.items():
        times, certified = zip(*each, strict=True)
        rows.append({"cache": cache} | spread(times) | {"certified": all(certified)})
    return rows
