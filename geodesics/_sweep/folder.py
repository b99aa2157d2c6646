"""A folder that keeps each job's result as it comes, so that a sweep can resume."""

import contextlib
import json
import tempfile
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from geodesics._base.files import (
    check_format,
    exclusive,
    header_of,
    read_arrays,
    write_arrays,
    write_atomically,
)
from geodesics._io.storage import fields_of, unfitted
from geodesics._model.weights import WeightPath
from geodesics._search.settings import Settings, require_same
from geodesics._sweep.grid import Job
from geodesics._sweep.measures import Record, from_momenta

FORMAT, FORMAT_VERSION = "representation-geodesic-sweep-folder", 2


class Folder:
    """It holds the values in memory, and reads weights back when they are wanted."""

    def __init__(self, path: Path) -> None:
        self.path, self.partial = path, path / ".partial"
        self.records: dict[Job, Record] = {}

    def _file(self, job: Job) -> Path:
        return self.path / "D{!r}_decay{!r}_width{}_seed{}_{}.npz".format(*job.point, job.start)

    def _read(self, job: Job) -> Record:
        values, arrays = read_arrays(self._file(job), "a point of a sweep")
        if "objective" in values and "shift" not in values:  # of format version 1
            values |= unfitted(values)
            values |= from_momenta(values, job.point.depth, values["finite"])
        return Record(values, WeightPath(**arrays) if arrays else None)  # pyright: ignore

    def has(self, job: Job) -> bool:
        if job not in self.records and self._file(job).exists():
            try:
                self.records[job] = self._read(job)._replace(weights=None)
            except ValueError as error:
                warnings.warn(f"{error}. It will be solved again.", stacklevel=1)
                self._file(job).unlink()
        return job in self.records

    def weights(self, job: Job) -> WeightPath | None:
        return self._read(job).weights if self.records[job].has_path else None

    def keep(self, job: Job, record: Record) -> None:
        arrays = fields_of(record.weights) if record.weights else {}
        try:
            write_arrays(self._file(job), record.values, arrays, self.partial)
        except OSError as error:
            raise OSError(f"{error}. The other points are whole: make room, and resume.") from error
        self.records[job] = record._replace(weights=None)

    def claim(self, settings: Settings) -> None:
        """Check the settings against those of any points. A folder with none is free for any."""
        manifest, what = self.path / "sweep.json", "the settings of a sweep"
        begun = any(self.path.glob("D*_seed*.npz"))
        if begun or manifest.exists():
            try:
                header = dict(json.loads(manifest.read_bytes()))
            except (FileNotFoundError, ValueError, TypeError) as error:
                raise ValueError(f"{manifest} is not {what}, or is damaged: {error}") from None
            check_format(header, manifest, FORMAT, FORMAT_VERSION, what)
            if begun:
                require_same(settings, header["settings"], self.path)
            if begun and header.get("format_version") == FORMAT_VERSION:
                return
        header = header_of(FORMAT, FORMAT_VERSION) | {"settings": settings}
        write_atomically(manifest, json.dumps(header).encode(), self.partial)


@contextlib.contextmanager
def opened(path: str | PathLike[str] | None, settings: Settings) -> Iterator[Folder]:
    """For this run alone. Without a path it is temporary."""
    with contextlib.ExitStack() as stack:
        place = stack.enter_context(tempfile.TemporaryDirectory()) if path is None else path
        folder = Folder(Path(place).expanduser())
        if folder.path.is_file():
            raise OSError(f"{place} is a file. Give the name of a folder for the points.")
        folder.path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(exclusive(folder.path / ".lock", folder.path))
        folder.claim(settings)
        yield folder
