"""A run's snapshot in a file, from which it goes on."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from geodesics import __version__
from geodesics._base.files import (
    check_format,
    check_writable,
    exclusive,
    header_of,
    read_arrays,
    write_arrays,
)
from geodesics._base.shards import Shards
from geodesics._search.method import Run
from geodesics._search.migration import from_version_1
from geodesics._search.record import Phase
from geodesics._search.settings import Settings, require_same
from geodesics._search.snapshot import Snapshot

FORMAT, FORMAT_VERSION = "representation-geodesic-checkpoint", 2

_WHAT = "a checkpoint of a solve"
_LEAST_SECONDS = 30.0  # between writes
_WRITING_SHARE = 0.05  # of the time, at most


class Checkpoint:
    """It is written when a phase ends, when the search is stopped, and twice a minute."""

    def __init__(self, path: str | PathLike[str], settings: Settings, shards: Shards | None):
        self.path, self.settings, self.shards = check_writable(path), settings, shards
        self.writes = shards is None or shards.leads
        self.phase, self.due = Phase.EXPLORE, 0.0

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{suffix}")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with (
            exclusive(self._beside("lock"), self.path) if self.writes else contextlib.nullcontext()
        ):
            yield

    def resumed(self, run: Run) -> Run:
        """The stored run or, if there is none yet, the given one."""
        found = self.path.exists()
        run = self._read(run) if found else run
        status = run.status()
        if self.shards:
            self.shards.require_same("the checkpoint that they see", status.evaluations)
        self.phase, self.due = status.phase, time.monotonic() + _LEAST_SECONDS
        if not found:
            self._write(run)  # a place that cannot hold it shows before any work is done
        return run

    def offer(self, run: Run, urgent: bool = False) -> None:
        phase = run.status().phase
        if phase > Phase.CERTIFY:  # the certificate has arrays of samples, and is made again
            return
        if urgent or phase != self.phase or time.monotonic() > self.due:
            start = time.monotonic()
            try:
                self._write(run)
            except OSError as error:
                warnings.warn(
                    f"{error}. The solve goes on, and the older checkpoint stays.", stacklevel=1
                )
            pause = max(_LEAST_SECONDS, (time.monotonic() - start) / _WRITING_SHARE)
            self.phase, self.due = phase, time.monotonic() + pause

    def _write(self, run: Run) -> None:
        if self.writes:
            stage, arrays = run.snapshot()
            header = header_of(FORMAT, FORMAT_VERSION) | {"settings": self.settings, "stage": stage}
            write_arrays(self.path, header, arrays, self._beside("partial"))

    def _read(self, run: Run) -> Run:
        header, arrays = read_arrays(self.path, _WHAT)
        check_format(header, self.path, FORMAT, FORMAT_VERSION, _WHAT)
        try:
            if header["format_version"] == 1:
                header, arrays = from_version_1(header, arrays, self.settings, self.path)
            require_same(self.settings, header["settings"], self.path)
            if header["geodesics_version"] != __version__:  # its policy's record may mean otherwise
                arrays = {name: x for name, x in arrays.items() if not name.startswith("record.")}
            return run.resumed(Snapshot(header["stage"], arrays))
        except KeyError as error:
            raise ValueError(f"{self.path} is damaged: it has no {error}.") from None
