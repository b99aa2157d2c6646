"""Columns of numbers that measure nothing: identifiers and dates.

Name and values must agree, since ID can be an inner diameter, and a time can be a duration.
"""

import re

import numpy as np
import pandas as pd

from geodesics._io.tables.table import Table

_IDENTIFIERS = {"id", "ids", "uid", "uuid", "guid", "pid", "identifier"}
_COUNTERS = {"index", "idx", "row", "rownames", "rownum", "no", "nr", "num", "#", "key", "serial"}
_COUNTED = {"sample", "record", "case", "obs", "observation", "subject", "patient", "participant"}
_UNNAMED = r"X|X\.\d|\.\.\.1|level_0"  # as R and pandas call the row numbers
_DATES = {"date", "datetime", "timestamp", "datum", "fecha", "dob"}
_TIMES = {"time", "ts", "dt", "epoch", "unix", "unixtime", "utc", "created", "updated", "at", "day"}
_SERIAL_DAYS = 10_000, 80_000  # as spreadsheets count them, from 1927 to 2119
_UNIX_SECONDS = 3e8, 4.2e9  # from 1979 to 2103
_RECENT_SECONDS = 9e8, 2.2e9  # from 1998 to 2039, under a name that could mean a duration
_SAMPLE = 2000


def is_identifier(table: Table, name: str, alone: bool) -> bool:
    """`alone` says that the table has no other input, so that X must be one."""
    if re.fullmatch(r"Unnamed: 0(\.\d+)?", name):
        return True
    words = _words(name) or [""]
    surely = bool({words[0], words[-1]} & _IDENTIFIERS)
    counter = words[-1] in _COUNTERS or set(words) <= _COUNTERS | _COUNTED | {"number"}
    unnamed = re.fullmatch(_UNNAMED, name) or name == table.names[0] == "1"  # with --no-header
    # The values must tell userid from humid and acid.
    perhaps = ((unnamed and not alone) or words[-1].endswith("id")) and len(table.cells) >= 5
    if not (surely or counter or perhaps):
        return False
    values = _present(table.values(name))
    if not len(values) or np.any(values % 1):
        return False
    distinct = pd.unique(values)
    if surely:  # those of subjects repeat, but has_id is a flag
        return len(distinct) == len(values) or not set(distinct[:3]) <= {0, 1}
    if len(words) > 1 and words[-1] == "index":  # such as uv_index
        return counts_rows(values)
    dense = len(distinct) == len(values) and np.ptp(values) < 2 * len(values)
    return bool(dense or (counter and np.all(np.diff(values) > 0)))


def counts_rows(values: np.ndarray) -> bool:
    return all(np.all(np.diff(part) == 1) for part in (values[:9], values))


def is_date(table: Table, name: str) -> bool:
    """Saved as a number: 20240131, seconds since 1970, or a spreadsheet's days since 1900."""
    values = _present(table.values(name, _SAMPLE))
    if not len(values):
        return False
    words, low, high = set(_words(name)), values.min(), values.max()
    dated = bool(words & _DATES) or any(word.endswith(("datum", "timestamp")) for word in words)
    timed = dated or bool(words & _TIMES)

    def spelled(form: str, digits: int) -> bool:
        if not 19 * 10 ** (digits - 2) <= low <= high < 21 * 10 ** (digits - 2) or any(values % 1):
            return False
        texts = values.astype(np.int64).astype(str)
        return not pd.to_datetime(texts, format=form, errors="coerce").hasnans

    if spelled("%Y%m%d", 8) or spelled("%Y%m%d%H%M", 12) or spelled("%Y%m%d%H%M%S", 14):
        return timed or len(np.unique(values)) >= 10
    first, last = _UNIX_SECONDS if dated else _RECENT_SECONDS
    unix = any(first <= low / unit and high / unit <= last for unit in (1, 1e3, 1e6, 1e9))
    serial = _SERIAL_DAYS[0] <= low and high <= _SERIAL_DAYS[1]
    return (timed and unix) or (dated and (serial or spelled("%Y%m", 6)))


def _words(name: str) -> list[str]:
    """Those of PassengerId, sample_id and "Sample No." alike."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _present(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]
