"""Progress, on standard error."""

import math
import time
from collections.abc import Iterable

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, track

_LOG_SECONDS = 10.0  # between lines of progress, where there is no terminal to redraw


def tracked[Item](items: Iterable[Item], title: str, wanted: bool | None = None) -> Iterable[Item]:
    """By default the bar shows only on a terminal."""
    console = Console(stderr=True)
    hidden = wanted is False or not (wanted or console.is_terminal)
    return track(items, title, console=console, transient=True, disable=hidden)


class Display:
    """A bar on a terminal, and an occasional line anywhere else."""

    def __init__(self, wanted: bool | None) -> None:
        console = Console(stderr=True)
        self.logging = bool(wanted) and not console.is_terminal
        self.logged = -math.inf
        self.bar = Progress(
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=wanted is False or not console.is_terminal,
        )
        self.task = self.bar.add_task("", total=1)

    def show(self, text: str, fraction: float) -> None:
        self.bar.update(self.task, description=text, completed=fraction)
        if self.logging and time.monotonic() - self.logged > _LOG_SECONDS:
            self.logged = time.monotonic()
            self.bar.console.print(f"{fraction:4.0%} {text}", markup=False, highlight=False)
