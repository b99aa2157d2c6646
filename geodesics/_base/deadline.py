"""How much time a solve has left, by `max_seconds` and by any interrupt."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

import jax

from geodesics._base.interrupts import Interrupt, deferred_interrupt

# The grace in which a solve ends: a share of `max_seconds`, or some seconds after an interrupt.
# Twice that is still short of what the manual promises, which leaves time for saving.
_GRACE_SHARE, _LEAST_GRACE, _INTERRUPT_GRACE = 0.05, 0.75, 3.0
_OVERRUN = 2.0  # times the grace, after which a command no longer waits
_SURE_SECONDS = 10.0  # of work, which no amount of tracing takes from a deadline that allows them


class OutOfTimeError(Exception):
    """The next piece of work would not end within the grace."""


class _Stopwatch:
    """The time since it was made, without that in JAX's events of one kind. Those can nest."""

    def __init__(self, event: str, but: str | None) -> None:
        self.event, self.but, self.lock = event, but, threading.Lock()
        self.began, self.paused, self.depth = time.monotonic(), 0.0, 0

    def pause(self, event: str, *_: object, **__: object) -> None:
        with self.lock:
            if event.startswith(self.event):
                self.paused, self.depth = self._now(), self.depth + 1

    def resume(self, event: str, duration_secs: float, **_: object) -> None:
        with self.lock:
            if event == self.but:
                self.paused += duration_secs
            elif event.startswith(self.event) and self.depth:
                self.began, self.depth = time.monotonic() - self.paused, self.depth - 1

    def _now(self) -> float:
        return self.paused if self.depth else time.monotonic() - self.began

    def __call__(self) -> float:
        with self.lock:
            return self._now()


@contextlib.contextmanager
def _stopwatch(event: str, but: str | None = None) -> Iterator[_Stopwatch]:
    watch = _Stopwatch(event, but)
    jax.monitoring.register_scalar_listener(watch.pause)
    jax.monitoring.register_event_duration_secs_listener(watch.resume)
    try:
        yield watch
    finally:
        jax.monitoring.unregister_scalar_listener(watch.pause)
        jax.monitoring.unregister_event_duration_listener(watch.resume)


class Deadline:
    """It does not count XLA's compilation, so a solve gets as far with any state of the cache.

    It does count tracing, and loading from the cache, which every new process pays for. `worked`
    is the time without those too.
    """

    def __init__(
        self,
        seconds: float,
        spent: float,
        interrupt: Interrupt,
        elapsed: _Stopwatch,
        worked: _Stopwatch,
    ) -> None:
        self.seconds, self.interrupt, self.worked = seconds, interrupt, worked
        self._given, self._elapsed, self._interrupted = max(seconds - spent, 0), elapsed, math.inf

    @property
    def left(self) -> float:
        return self._given - self._elapsed()

    @property
    def tracing(self) -> float:
        """The seconds that it has taken so far."""
        return self._elapsed() - self.worked()

    @property
    def grace(self) -> float:
        return max(_GRACE_SHARE * self.seconds, _LEAST_GRACE)

    def spare(self, graces: float = 1.0) -> float:
        """The seconds in which everything must be over."""
        worked = self.worked()
        if self.interrupt:
            self._interrupted = min(self._interrupted, worked)
        spare = max(self.left, min(self._given, _SURE_SECONDS) - worked) + graces * self.grace
        return min(spare, self._interrupted + graces * _INTERRUPT_GRACE - worked)

    @property
    def overrun(self) -> bool:
        return self.spare(_OVERRUN) < 0


@contextlib.contextmanager
def deadline_in(seconds: float | None, *terminations: int, spent: float = 0) -> Iterator[Deadline]:
    """Of the `seconds`, some may be `spent` already. `terminations` count as interrupts."""
    if seconds is not None and not seconds > 0:
        raise ValueError(f"max_seconds must be positive, not {seconds}.")
    loading = "/jax/compilation_cache/cache_retrieval_time_sec"
    with (
        deferred_interrupt(*terminations) as interrupt,
        _stopwatch("/jax/core/compile/backend_compile", but=loading) as elapsed,
        _stopwatch("/jax/core/compile/") as worked,
    ):
        yield Deadline(float(seconds or math.inf), spent, interrupt, elapsed, worked)
