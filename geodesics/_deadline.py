"""How much time a solve has left, by `max_seconds` and by any interrupt."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

import jax

from geodesics._interrupts import Interrupt, deferred_interrupt

# The grace in which a solve ends: a share of `max_seconds` but no less than a second, or some
# seconds after an interrupt. It is under half of what the manual promises, which leaves the rest
# for a step that overruns and for saving.
_GRACE_SHARE, _LEAST_GRACE, _INTERRUPT_GRACE = 0.1, 1.0, 4.0
_OVERRUN = 1.5  # times the grace, after which a command no longer waits


class OutOfTimeError(Exception):
    """The next piece of work would not end within the grace."""


class _Stopwatch:
    """The time since it was made, without that in JAX's events of one kind. Those can nest."""

    def __init__(self, event: str) -> None:
        self.event, self.lock = event, threading.Lock()
        self.began, self.paused, self.depth = time.monotonic(), 0.0, 0

    def pause(self, event: str, *_: object, **__: object) -> None:
        with self.lock:
            if event.startswith(self.event):
                self.paused, self.depth = self._now(), self.depth + 1

    def resume(self, event: str, *_: object, **__: object) -> None:
        with self.lock:
            if event.startswith(self.event) and self.depth:
                self.began, self.depth = time.monotonic() - self.paused, self.depth - 1

    def _now(self) -> float:
        return self.paused if self.depth else time.monotonic() - self.began

    def __call__(self) -> float:
        with self.lock:
            return self._now()


@contextlib.contextmanager
def _stopwatch(event: str) -> Iterator[_Stopwatch]:
    watch = _Stopwatch(event)
    jax.monitoring.register_scalar_listener(watch.pause)
    jax.monitoring.register_event_duration_secs_listener(watch.resume)
    try:
        yield watch
    finally:
        jax.monitoring.unregister_scalar_listener(watch.pause)
        jax.monitoring.unregister_event_duration_listener(watch.resume)


class Deadline:
    """It does not count XLA's compilation, so a solve gets as far with any state of the cache.

    Tracing counts against the search, since every new process pays for it, but not against the
    grace, since ending early would not save it.
    """

    def __init__(
        self, seconds: float, interrupt: Interrupt, elapsed: _Stopwatch, worked: _Stopwatch
    ) -> None:
        self.seconds, self.interrupt = seconds, interrupt
        self._elapsed, self.worked, self._interrupted = elapsed, worked, math.inf

    @property
    def left(self) -> float:
        """The seconds for which the search may go on."""
        return self.seconds - self._elapsed()

    @property
    def grace(self) -> float:
        return max(_GRACE_SHARE * self.seconds, _LEAST_GRACE)

    def spare(self, graces: float = 1.0) -> float:
        """The seconds in which everything must be over."""
        if self.interrupt:
            self._interrupted = min(self._interrupted, self.worked())
        end = min(self.seconds + graces * self.grace, self._interrupted + graces * _INTERRUPT_GRACE)
        return end - self.worked()

    @property
    def overrun(self) -> bool:
        return self.spare(_OVERRUN) < 0


@contextlib.contextmanager
def deadline_in(seconds: float | None, *terminations: int, spent: float = 0) -> Iterator[Deadline]:
    """Of the `seconds`, some may be `spent` already. `terminations` count as interrupts."""
    if seconds is not None and not seconds > 0:
        raise ValueError(f"max_seconds must be positive, not {seconds}.")
    with (
        deferred_interrupt(*terminations) as interrupt,
        _stopwatch("/jax/core/compile/backend_compile") as elapsed,
        _stopwatch("/jax/core/compile/") as worked,
    ):
        left = math.inf if seconds is None else max(float(seconds) - spent, 0)
        yield Deadline(left, interrupt, elapsed, worked)
