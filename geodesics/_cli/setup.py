"""What every command does before and after its work."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterator

import typer


def _keep_compiled_programs() -> None:
    """Switch on JAX's compilation cache, unless the user has set it up."""
    import jax
    from platformdirs import user_cache_dir

    if jax.config.jax_compilation_cache_dir is None:  # pyright: ignore[reportAttributeAccessIssue]
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("geodesics"))
        jax.config.update("jax_compilation_cache_max_size", 10**9)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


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
    gc.set_threshold(100_000)  # importing and tracing make millions of objects that all stay
    import jax

    from geodesics._extras import MissingExtraError
    from geodesics._outcome import SolveError

    jax.config.update("jax_enable_x64", True)
    _keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # like the files, whatever the locale
    try:
        if distributed:
            _join_job()
        yield
    except (ValueError, OSError, MemoryError, SolveError, MissingExtraError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
