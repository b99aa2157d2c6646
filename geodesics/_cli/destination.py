"""Where the commands may write: to a new file, or over an earlier result of the same kind."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from geodesics._base.files import check_writable

_UNSIGNED = {"jpg", "jpeg", "tif", "tiff", "webp", "avif", "gif", "raw", "rgba", "svgz"}


class Kind(NamedTuple):
    name: str
    holds: Callable[[Path], bool]  # it may raise for a file of another kind


def check_destination(out: Path, kind: Kind, *sources: Path) -> None:
    target = check_writable(out)
    if not target.exists():
        return
    if any(source.exists() and target.samefile(source) for source in sources):
        raise ValueError(
            f"Writing {out} would overwrite a file that is being read. Choose another."
        )
    try:
        replaceable = target.stat().st_size == 0 or kind.holds(target)
    except OSError, ValueError, KeyError:
        replaceable = False
    if not replaceable:
        raise ValueError(
            f"{out} exists and is not {kind.name}, so it is left as it is. Choose another name, or "
            "remove it first."
        )


def figure_kind(out: Path, *sources: Path) -> str:
    """The format that a figure's name asks for, once it is clear that it can be written."""
    from matplotlib.backend_bases import FigureCanvasBase  # slow, and most commands draw nothing

    def drawn(path: Path) -> bool:
        return kind in _UNSIGNED or b"matplotlib" in path.read_bytes().lower()

    kind = out.suffix[1:].lower()
    check_destination(out, Kind("an earlier figure", drawn), *sources)
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw a figure as {out}. End its name in .png, .pdf or .svg.")
    return kind


def unused_name(path: Path) -> Path:
    """`path` or, if that is taken, the first of name-2, name-3 and so on that is not."""
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))


def claimed_name(path: Path) -> Path:
    """The same, as an empty file, so that a run beside this one takes another."""
    while True:
        try:
            (name := unused_name(path)).open("x").close()
        except FileExistsError:
            continue
        return name
