"""Write a file whole or not at all, and keep two processes from writing in one place."""

import contextlib
import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from geodesics import __version__

Header = dict[str, Any]


def check_writable(path: str | PathLike[str]) -> Path:
    """The file that `path` names, once it is clear that it can be written."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another.")
    # Replacing a file asks only the folder, and the superuser may write any file.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(f"Cannot write {path}: it is write-protected. Choose another name.")
    return target


def write_atomically(
    path: str | PathLike[str], content: bytes | memoryview, partial: Path | None = None
) -> None:
    """A writer that is alone can name its own `partial` file, so that a killed run's is reused."""
    target = check_writable(path)
    partial = partial or target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():  # a private file stays private
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def exclusive(lock: Path, place: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens.

    Where it has no locks, as on some clusters, the lock is the file, which a killed run leaves.
    """
    try:
        held = filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        raise OSError(
            f"Another run is using {place}. Wait for it to end, or choose another place. If that "
            f"run was killed, remove {lock}."
        ) from None
    with held:
        yield


def write_arrays(path: Path, header: Header, arrays: dict[str, Any], partial: Path) -> None:
    """An NPZ file, which is quick to write and has checksums, with a header in JSON."""
    content = io.BytesIO()
    np.savez(content, header=json.dumps(header), **arrays)
    write_atomically(path, content.getvalue(), partial)


def read_arrays(path: Path, what: str) -> tuple[Header, dict[str, np.ndarray]]:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            arrays = dict(file)
        return dict(json.loads(str(arrays.pop("header")))), arrays
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not {what}, or is damaged: {error}") from None


def plain(values: Header) -> Header:
    """With Python's numbers for NumPy's and JAX's, so that JSON takes them."""
    return {name: x.tolist() if hasattr(x, "tolist") else x for name, x in values.items()}


def header_of(name: str, version: int) -> Header:
    return {"format": name, "format_version": version, "geodesics_version": __version__}


def check_format(
    header: Header, path: str | PathLike[str], name: str, version: int, what: str
) -> None:
    if header.get("format") != name:
        raise ValueError(f"{path} is not {what}.")
    if (found := header.get("format_version", 0)) > version:
        raise ValueError(
            f"{path} has format version {found}, and this release reads up to {version}. "
            "Upgrade geodesics."
        )
