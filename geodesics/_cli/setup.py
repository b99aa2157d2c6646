"""What every command does before and after its work."""

import contextlib
import contextvars
import errno
import gc
import io
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO, cast

import typer

_began: contextvars.ContextVar[float] = contextvars.ContextVar("began")


def seconds_so_far() -> float:
    """Since the command began."""
    return time.monotonic() - _began.get()


class _Unheeded:
    """A stream whose reader may go away while the work goes on, as `head` or a terminal can."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            if error.errno != errno.EPIPE and not (error.errno == errno.EIO and self._is_device()):
                raise
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)

    def _is_device(self) -> bool:
        return stat.S_ISCHR(os.fstat(self._stream.fileno()).st_mode)


def _repair(cache: Path) -> None:
    """Remove what a run left that was killed between writing an entry and its time of use.

    The entry may be cut short, and while it has no time, JAX can add no other.
    """
    for entry in cache.glob("*-cache"):
        used = entry.with_name(entry.name.removesuffix("cache") + "atime")
        if not used.exists() or not used.stat().st_size:
            entry.unlink()


def _keep_compiled_programs() -> None:
    """Switch on JAX's compilation cache, unless the user has set it up."""
    import jax
    from filelock import FileLock
    from platformdirs import user_cache_path

    if jax.config.jax_compilation_cache_dir is not None:  # pyright: ignore[reportAttributeAccessIssue]
        return
    cache = user_cache_path("geodesics")
    try:
        with FileLock(cache / ".lockfile", timeout=5):  # JAX's own
            _repair(cache)
    except OSError as error:
        typer.echo(f"Compiled programs will not be kept in {cache}: {error}", err=True)
        return
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_compilation_cache_max_size", 10**9)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


def _join_job() -> None:
    import jax

    # The libraries that connect the processes print to standard output, which is for the result.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise ValueError(
            f"--distributed needs a job that JAX recognises, such as SLURM's srun: {error}"
        ) from None


@contextlib.contextmanager
def command(distributed: bool = False) -> Iterator[None]:
    """Allow float64, and turn what a user can put right into a message and an exit code."""
    _began.set(time.monotonic())
    gc.set_threshold(100_000)  # importing and tracing make millions of objects that all stay
    import jax

    from geodesics._base.extras import MissingExtraError
    from geodesics._base.outcome import SolveError

    jax.config.update("jax_enable_x64", True)
    _keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # like the files, whatever the locale
    try:
        if distributed:
            _join_job()
        with (
            contextlib.redirect_stdout(cast(TextIO, _Unheeded(sys.stdout))),
            contextlib.redirect_stderr(cast(TextIO, _Unheeded(sys.stderr))),
        ):
            yield
    except (ValueError, OSError, MemoryError, SolveError, MissingExtraError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
