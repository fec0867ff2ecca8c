"""CSV tables that a spreadsheet opens without running anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tensorthaw.report.spans import utc_offset
from tensorthaw.resolution import wall_clock

_FORMULA = r"^([\t\r]|[\s\pZ\v\x1c-\x1f\x85]*[=+@-])"  # after any white space
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_table(path: Path, columns: Mapping[str, Any], timezone: str | None = None) -> None:
    """Write columns. Times are ISO 8601, with their offset if there is a `timezone`."""
    names = _inert(pa.array(list(columns), pa.string())).to_pylist()
    table = pa.table([_inert(_column(values, timezone)) for values in columns.values()], names)
    pyarrow.csv.write_csv(table, str(path))


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write at least one row, each with the same keys."""
    write_table(path, {key: [row[key] for row in rows] for key in rows[0]})


def _column(values: Any, timezone: str | None) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return pa.array(list(values), from_pandas=True)
    if values.dtype.kind == "M":
        return _times(values, timezone)
    if values.dtype.kind in "biuf":
        return pa.array(values, from_pandas=True)
    return pa.array(list(map(str, values)), pa.string())


def _inert(column: pa.Array) -> pa.Array:
    """A spreadsheet takes a cell that starts with =, +, - or @ for a formula, unless a ' comes first."""
    if not pa.types.is_string(column.type):
        return column
    formulas = pc.and_not(*(pc.match_substring_regex(column, it) for it in (_FORMULA, _NUMBER)))
    return pc.if_else(formulas, pc.binary_join_element_wise("'", column, ""), column)


def _times(instants: np.ndarray, timezone: str | None) -> pa.Array:
    clock = wall_clock(instants, timezone)
    whole = np.all(clock == clock.astype("M8[s]"))
    texts = pa.array(np.datetime_as_string(clock.astype("M8[s]") if whole else clock))
    if not timezone:
        return texts
    offsets, which = np.unique((clock - instants) // np.timedelta64(1, "m"), return_inverse=True)
    zones = pa.array(map(utc_offset, offsets))
    return pc.binary_join_element_wise(texts, zones.take(which), "")
