"""Where batches run: in this process, or on the workers of a Dask cluster."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Protocol

import equinox as eqx
import jax
import numpy as np

from geodesics._base.extras import required
from geodesics._sweep.batch import Batch, Study, room, solved
from geodesics._sweep.grid import Point
from geodesics._sweep.measures import Record

type Results[Label] = Iterator[tuple[Label, list[Record] | Exception]]

# What a batch can die of by no fault of the sweep. Anything else is the caller's to see.
_ACCIDENTS = jax.errors.JaxRuntimeError, MemoryError
_POLL_SECONDS = 0.5
_DEVICES = threading.Lock()  # a batch uses all of a process's devices and most of their memory


class Workers(Protocol):
    def count(self) -> int: ...

    def room(self, point: Point) -> tuple[int, int]: ...

    def solved[Label](self, batches: Iterable[tuple[Label, Batch]]) -> Results[Label]:
        """In the order in which they end."""
        ...


class ThisProcess:
    def __init__(self, study: Study, look: Callable[[], None]) -> None:
        self.study, self.look = study, look

    def count(self) -> int:
        return 1

    def room(self, point: Point) -> tuple[int, int]:
        return room(self.study, point)

    def solved[Label](self, batches: Iterable[tuple[Label, Batch]]) -> Results[Label]:
        for label, batch in batches:
            try:
                yield label, solved(self.study, batch, self.look)
            except _ACCIDENTS as error:
                yield label, error


def _on_worker(function: Callable, double: bool, *arguments: Any) -> Any:
    """With the caller's precision, whatever the worker was started with."""
    with _DEVICES, jax.enable_x64(double):
        return function(*arguments)


def _unwatched(study: Study, batch: Batch) -> list[Record] | Exception:
    return next(ThisProcess(study, lambda: None).solved([(None, batch)]))[1]


def client_of(scheduler: str) -> Any:
    """A Dask client, with the TLS credentials that Dask's own configuration names."""
    distributed = required("distributed", "dask")
    security = distributed.Security()
    if scheduler.startswith("tls://") and not (security.tls_ca_file and security.tls_client_cert):
        raise ValueError(
            f"{scheduler} needs the cluster's certificate. Name its files in the variables "
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY."
        )
    if security.require_encryption and not scheduler.startswith("tls://"):
        raise ValueError(f"Dask is set to require encryption, so {scheduler} must be tls://.")
    # As the default client, it would have xarray lock our files on the cluster.
    return distributed.Client(scheduler, security=security, set_as_default=False)


class Cluster:
    """Results come back to this process, so the workers need no access to the folder."""

    def __init__(self, study: Study, look: Callable[[], None], client: Any) -> None:
        self.client, self.look = client, look
        self.double = bool(jax.config.jax_enable_x64)  # pyright: ignore[reportAttributeAccessIssue]
        # A JAX array would be narrowed on arrival, before the worker has switched float64 on.
        study = jax.tree.map(lambda leaf: np.asarray(leaf) if eqx.is_array(leaf) else leaf, study)
        # As a task, the scheduler can make it again if its worker dies. Scattered data is lost.
        self.study = client.submit(partial(lambda same: same, study), pure=False)

    def _submit(self, function: Callable, given: Any) -> Any:
        task = partial(_on_worker, function, self.double)
        return self.client.submit(task, self.study, given, pure=False)

    def _ended(self, futures: list) -> list:
        from distributed import wait

        self.look()
        with self.client.as_current(), contextlib.suppress(TimeoutError):
            wait(futures, _POLL_SECONDS, return_when="FIRST_COMPLETED")
        return [future for future in futures if future.done()]

    def count(self) -> int:
        return max(len(self.client.nthreads()), 1)

    def room(self, point: Point) -> tuple[int, int]:
        future = self._submit(room, point)
        while not self._ended([future]):
            pass
        return future.result()

    def solved[Label](self, batches: Iterable[tuple[Label, Batch]]) -> Results[Label]:
        from distributed import KilledWorker

        waiting, running = iter(batches), {}
        try:
            while True:
                # A few at a time, since each may carry the weights of many paths.
                while len(running) < 2 * self.count() and (following := next(waiting, None)):
                    running[self._submit(_unwatched, following[1])] = following[0]
                if not running:
                    return
                for future in self._ended(list(running)):
                    error = future.exception()
                    result = error if isinstance(error, KilledWorker) else future.result()
                    yield running.pop(future), result
        finally:
            self.client.cancel(list(running))
