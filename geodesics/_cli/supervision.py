"""Keep a command's promise to end in time, even while a compiled step is still running.

Such a step cannot be stopped, and on enough samples it takes any time. So the work has a thread of
its own, and the main thread, which alone hears signals, can leave it behind.
"""

import contextvars
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import typer

_WORKER = "geodesics work"
_GLANCE_SECONDS = 0.05


def supervised[Result](work: Callable[[], Result], overdue: Callable[[], bool]) -> Result | None:
    """The result of `work`, or None as soon as it is `overdue`."""
    result: Future[Result] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    context = contextvars.copy_context()
    worker = threading.Thread(target=context.run, args=(run,), name=_WORKER, daemon=True)
    worker.start()
    while not wait([result], _GLANCE_SECONDS).done:
        if overdue():
            return None
    worker.join()
    return result.result()


class Commands(typer.Typer):
    """They end the process at once if work was left behind, under which Python could crash."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except BaseException as end:
            if not any(thread.name == _WORKER for thread in threading.enumerate()):
                raise
            if not isinstance(code := getattr(end, "code", None), int):
                traceback.print_exc()
                code = 1
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
