"""CSV tables that a spreadsheet opens without running anything."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tensorthaw.report.spans import utc_offset
from tensorthaw.resolution import wall_clock

_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_table(path: Path, columns: Mapping[str, Any], timezone: str | None = None) -> None:
    """Write columns. Times are ISO 8601, with their offset if there is a `timezone`."""
    table = pa.table([_column(values, timezone) for values in columns.values()], list(map(_inert, columns)))
    pyarrow.csv.write_csv(table, str(path))


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write at least one row, each with the same keys."""
    write_table(path, {key: [row[key] for row in rows] for key in rows[0]})


def _column(values: Any, timezone: str | None) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return pa.array([_inert(it) if isinstance(it, str) else it for it in values], from_pandas=True)
    if values.dtype.kind == "M":
        return _times(values, timezone)
    if values.dtype.kind in "biuf":
        return pa.array(values, from_pandas=True)
    return pa.array([_inert(str(value)) for value in values], pa.string())


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that starts with =, +, - or @ for a formula, unless a ' comes first."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _times(instants: np.ndarray, timezone: str | None) -> pa.Array:
    clock = wall_clock(instants, timezone)
    whole = np.all(clock == clock.astype("M8[s]"))
    texts = pa.array(np.datetime_as_string(clock.astype("M8[s]") if whole else clock))
    if not timezone:
        return texts
    offsets, which = np.unique((clock - instants) // np.timedelta64(1, "m"), return_inverse=True)
    zones = pa.array(map(utc_offset, offsets))
    return pc.binary_join_element_wise(texts, zones.take(which), "")
