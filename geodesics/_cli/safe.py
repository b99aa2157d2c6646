"""Have the best path of a solve on disk whenever the command may end."""

import dataclasses
import threading
import uuid
from pathlib import Path

import jax

from geodesics._base.interrupts import Interrupt
from geodesics._base.outcome import Reason
from geodesics._cli.destination import claimed_name
from geodesics._io import netcdf
from geodesics._io.storage import dataset_of
from geodesics._io.tables.encoding import Encoding
from geodesics._model.problem import Problem
from geodesics._result.certificate import Trajectory
from geodesics._result.geodesic import Geodesic, trimmed
from geodesics._result.unchecked import Best, unchecked
from solvekit import replace

DEFAULT = Path("run.nc")


@dataclasses.dataclass
class Safe:
    """The solve's thread shows it each best path, and either thread may have that written.

    Such a file has no A and B, which are many times the data. `problem` is not sharded, so that
    nothing here waits for another process.
    """

    out: Path | None
    problem: Problem
    encoding: Encoding
    tol: float
    interrupt: Interrupt
    saved: Geodesic | None = None
    _unsaved: Best | Geodesic | None = None
    _partial: Path | None = None
    _closed: bool = False
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def keep(self, best: Best | Geodesic, urgent: bool) -> None:
        if isinstance(best, Geodesic):
            best = replace(best, problem=None, trajectory=Trajectory.none(self.problem.dtype))
        with self._lock:
            self._unsaved = best
        if urgent:
            self.secure()

    def secure(self) -> None:
        """Write the best path, unless that has been done."""
        with self._lock:
            if self._unsaved is None:
                return
            best = jax.device_put(jax.device_get(self._unsaved))
            if isinstance(best, Best):
                reason = Reason.INTERRUPTED if self.interrupt else Reason.BUDGET
                best = unchecked(self.problem, best, self.tol, reason)
            if not best.outcome.failed:
                self._write(trimmed(replace(best, problem=self.problem)))
            self._unsaved = None

    def finish(self, geodesic: Geodesic) -> Geodesic:
        """Write the result. That can take long, and `close` does not wait for it."""
        with self._lock:
            self._unsaved = None
        return self._write(geodesic)

    def close(self) -> None:
        """If the solve is left behind, it writes no more, and nothing half written stays."""
        self.secure()
        self._closed = True
        if self._partial:
            self._partial.unlink(missing_ok=True)

    def _write(self, geodesic: Geodesic) -> Geodesic:
        geodesic = dataclasses.replace(geodesic, encoding=self.encoding)
        if jax.process_index() == 0 and not self._closed:
            self.out = self.out or claimed_name(DEFAULT)
            self._partial = (
                self.out.expanduser().resolve().with_name(f".{uuid.uuid4().hex}.partial")
            )
            netcdf.write(dataset_of(geodesic), self.out, self._partial)
        self.saved = geodesic
        return geodesic
