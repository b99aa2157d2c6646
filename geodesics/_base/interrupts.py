"""Ctrl-C and its kin, put off until the work is safe."""

import contextlib
import contextvars
import signal
import threading
from collections.abc import Iterator

# What a queue, `kill` or a closed terminal sends. Windows has no SIGHUP.
TERMINATIONS = tuple(s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP"))


class Interrupt:
    """True once a signal has come."""

    number: int | None = None

    def __bool__(self) -> bool:
        return self.number is not None

    @property
    def terminates(self) -> bool:
        return self.number in TERMINATIONS

    @property
    def exit_code(self) -> int:
        return 128 + (self.number or signal.SIGINT)


_enclosing: contextvars.ContextVar[Interrupt] = contextvars.ContextVar("interrupt")


def deferring() -> bool:
    """Whether a caller is looking out for interrupts."""
    return _enclosing.get(None) is not None


@contextlib.contextmanager
def deferred_interrupt(*terminations: int) -> Iterator[Interrupt]:
    """Note the first Ctrl-C, and any of `terminations`, unless the program handles them itself.

    A second Ctrl-C raises as usual, and a termination ends the program when the block is over.
    Inner blocks share the interrupt, so that one which comes late still reaches the caller.
    """
    if deferring():
        yield _enclosing.get()
        return
    interrupt = Interrupt()
    usual = {signal.SIGINT: signal.default_int_handler} | dict.fromkeys(
        terminations, signal.SIG_DFL
    )
    ours = [number for number in usual if signal.getsignal(number) is usual[number]]
    ours *= threading.current_thread() is threading.main_thread()

    def defer(number: int, _: object) -> None:
        if not interrupt.terminates:
            interrupt.number = number
        if number == signal.SIGINT:
            signal.signal(number, usual[number])

    token = _enclosing.set(interrupt)
    try:
        for number in ours:
            signal.signal(number, defer)
        yield interrupt
    finally:
        for number in ours:
            signal.signal(number, usual[number])
        _enclosing.reset(token)
    if interrupt.terminates:
        raise SystemExit(interrupt.exit_code)
