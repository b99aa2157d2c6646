"""The host's driver: the same search, with a progress bar, a clock, Ctrl-C and a checkpoint."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array

from bvpax.control import replace
from geodesics._geodesic import Geodesic
from geodesics._method import Method, State
from geodesics._momenta import with_fitted_momenta
from geodesics._outcome import Reason
from geodesics._progress import Display
from geodesics._shards import Shards

if TYPE_CHECKING:
    from geodesics._checkpoint import Checkpoint

_ROUND_SECONDS = 0.5  # of compiled work between looks at the clock and the keyboard
# The time for fitting the momenta: a share of `max_seconds`, and seconds after Ctrl-C.
_FITTING_SHARE, _FITTING_SECONDS = 0.1, 2.0


@contextlib.contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event, unless the program handles the signal itself."""
    event = threading.Event()
    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def defer(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    if ours:
        signal.signal(signal.SIGINT, defer)
    try:
        yield event
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def drive(
    method: Method[State],
    begin: Callable[[], State],
    max_seconds: float | None,
    progress: bool | None,
    refine: Callable[[Geodesic], Geodesic] | None = None,
    checkpoint: "Checkpoint | None" = None,
    shards: Shards | None = None,
) -> Geodesic:
    """Run the search that `begin` makes, and then `refine` its result if there is still time."""
    deadline = time.monotonic() + (max_seconds or math.inf)
    display = Display(progress)
    with deferred_interrupt() as interrupt, display.bar:
        display.show("compiling", 0)
        search = checkpoint.resumed(method, begin()) if checkpoint else begin()
        speed, stopping = 1.0, False  # the speed is the nominal seconds of work in a real one
        while not method.done(search):
            seen = deadline - time.monotonic(), not interrupt.is_set(), speed
            left, wanted, speed = shards.least(*seen) if shards else seen
            if (not wanted or left <= 0) and not stopping:
                if checkpoint:  # what follows is only a quick way to an answer
                    checkpoint.offer(method, search, urgent=True)
                reason = Reason.BUDGET if wanted else Reason.INTERRUPTED
                search, stopping, checkpoint = method.stopped(search, reason), True, None
            elif math.isfinite(left) and not checkpoint:  # a later run may have the time
                search = method.paced(search, speed * left)
            search, speed = _round(method, search, speed, min(max(left, 0.01), _ROUND_SECONDS))
            if not stopping and method.cramped(search):
                search = method.enlarged(search)
                if checkpoint:
                    checkpoint.enlargements += 1
            if checkpoint:
                checkpoint.offer(method, search)
            display.show(*method.status(search))
        geodesic = method.finish(search)
        if refine and not (
            interrupt.is_set() or time.monotonic() > deadline or geodesic.outcome.failed
        ):
            display.show("solving for A and B", 0.9)
            geodesic = refine(geodesic)
        display.show("fitting the momenta", 0.95)
        seconds = _FITTING_SHARE * (max_seconds or math.inf)
        work = speed * (min(seconds, _FITTING_SECONDS) if interrupt.is_set() else seconds)
        return trimmed(with_fitted_momenta(geodesic, shards.least(work)[0] if shards else work))


def _round(
    method: Method[State], search: State, speed: float, seconds: float
) -> tuple[State, float]:
    """Advance for a moment, and update the estimate of this machine's speed."""
    cost, before = method.evaluation_work(search), time.monotonic()
    spent = method.evaluations(search)
    search = method.advance(search, math.ceil(min(seconds * speed / cost, 5000)))
    measured = (method.evaluations(search) - spent) * cost / (time.monotonic() - before)
    # A round that compiled says little, so one round can move the estimate only so far.
    return search, speed * min(max(measured / speed, 0.5), 2) ** 0.2


def trimmed(geodesic: Geodesic) -> Geodesic:
    """Without the padding that fixed shapes needed."""

    def first(tree: Any, used: Array) -> Any:
        rows = np.count_nonzero(used)
        if geodesic.problem.shards:
            return jax.tree.map(lambda leaf: leaf[:rows], tree)
        # On a processor this neither copies nor compiles.
        return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf)[:rows]), tree)

    weights, history, trajectory = geodesic.weights, geodesic.history, geodesic.trajectory
    nodes = first(trajectory._replace(final=None), weights.lengths)  # pyright: ignore
    return replace(
        geodesic,
        weights=first(weights, weights.lengths),
        history=first(history, history.intervals),
        trajectory=nodes._replace(final=trajectory.final),
    )
