"""`geodesics demo` in a new process, with and without programs from an earlier one."""

import os
import subprocess
import sys
import tempfile
import time

from geodesics_bench.harness import Row
from geodesics_bench.races.timing import spread


def _demo(folder: str) -> tuple[float, float]:
    """Seconds to the answer, and to the figure. The command sets up its cache in `folder`."""
    kept = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    environment = kept | {"XDG_CACHE_HOME": folder, "MPLCONFIGDIR": _matplotlib_cache()}
    command = [sys.executable, "-m", "geodesics", "demo", "--out", f"{folder}/demo.png"]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        answer, seconds = process.stdout.readline(), time.perf_counter() - start
        process.communicate()
    if process.returncode or answer.strip() != b"Geodesic: certified":
        raise RuntimeError(f"The demo ended with {answer!r} and code {process.returncode}.")
    return seconds, time.perf_counter() - start


def _matplotlib_cache() -> str:
    import matplotlib.font_manager  # lists the fonts, once for each installation

    return matplotlib.get_cachedir()


def run(repeats: int = 3) -> list[Row]:
    runs = {"empty": [], "filled": []}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            for each in runs.values():
                each.append(_demo(folder))
    return [
        {"cache": cache, "until": until} | spread(times)
        for cache, each in runs.items()
        for until, times in zip(("answer", "figure"), zip(*each, strict=True), strict=True)
    ]
