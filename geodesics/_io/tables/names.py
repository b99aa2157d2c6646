"""The names of columns, as users type them."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence


def name_key(name: str) -> str:
    """A name without the letter case and spacing that people vary, or NumPy's mark of a header."""
    plain = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
    return plain.removeprefix("# ")


def split_names(option: str | None) -> list[str]:
    return [name.strip() for name in (option or "").split(",") if name.strip()]


def listing(names: Sequence[str], most: int = 40) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def alphabetical(name: str) -> list:
    """With x2 before x10."""
    parts = re.split(r"([0-9]+)", name_key(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """Only * and ? are special, since brackets are part of many names."""
    literal = name_key(pattern).replace("[", "[[]")
    return sorted((n for n in names if fnmatch.fnmatchcase(name_key(n), literal)), key=alphabetical)


def among(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The positions of the names that are wanted, outright or by a pattern."""
    keys = {name_key(name) for name in wanted}
    keys |= {name_key(n) for name in wanted if is_pattern(name) for n in matching(name, names)}
    return [position for position, name in enumerate(names) if name and name_key(name) in keys]
