"""How soon `geodesics solve` ends after its deadline or a signal, and what it leaves on disk."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import geodesics as geo
from geodesics_bench.harness import Row
from geodesics_bench.problems import teacher


def _ended(folder: Path, options: list[str], stop: tuple[str, str] | None) -> float:
    """The seconds from the start, or from a signal that follows some words of the progress."""
    command = [sys.executable, "-m", "geodesics", "solve", "data.npz", "--out", "run.nc", *options]
    environment = {"XDG_CACHE_HOME": str(folder)} | dict(os.environ)
    (folder / "run.nc").unlink(missing_ok=True)
    began = time.perf_counter()
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stderr
        if stop:
            name, words = stop
            if not any(words in line for line in process.stderr):
                raise RuntimeError(f"The solve ended before it was {words}.")
            time.sleep(1)  # into the next step
            began = time.perf_counter()
            process.send_signal(signal.Signals[name])
        process.communicate()
    return time.perf_counter() - began


def run(
    samples: int, seconds: int | None, stop: tuple[str, str] | None = None, layers: int = 0
) -> Row:
    """Twice, so that the second run finds its compiled programs."""
    # A shell's background job ignores Ctrl-C, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = ["--test-fraction", "0.1"]
    options += ["--max-seconds", str(seconds)] if seconds else ["--effort", "0.2"]
    options += ["--layers", str(layers)] if layers else []
    with tempfile.TemporaryDirectory() as name:
        folder, (inputs, targets, *_) = Path(name), teacher(20, 3, samples=samples * 10 // 9)
        np.savez(folder / "data.npz", inputs=inputs, targets=targets)
        first, second = (_ended(folder, options, stop) for _ in range(2))
        saved = geo.load(folder / "run.nc")
    return {
        "samples": samples,
        "network": f"{layers} layers" if layers else "continuous",
        "stopped by": "{} while {}".format(*stop) if stop else f"--max-seconds {seconds}",
        "promised, s": 10 if stop else 1.2 * (seconds or np.inf),
        "with compiling, s": first,
        "compiled, s": second,
        "checked": bool(saved.certificate.complete),
        "J over a constant's": float(saved.objective / saved.problem.constant_cost()),
    }
