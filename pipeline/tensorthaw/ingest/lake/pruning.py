"""Which files their partition keys rule out."""

import re
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.ingest.lake.input_file import InputFile
from tensorthaw.ingest.lake.rows import KeyConflictError, key_columns, read_input
from tensorthaw.ingest.options import Condition, EventOptions
from tensorthaw.ingest.parsing.conditions import meets
from tensorthaw.ingest.parsing.numbers import NumberParser
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.instants import TimeParser, parse_bound

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_HOUR = 3600 * 10**6
# A time of day in the file may bring its own offset from UTC, of -12 to +14 hours.
_DAY_REACH = (-14 * _HOUR, 36 * _HOUR)


def ruled_out(files: Sequence[InputFile], options: EventOptions) -> set[str]:
    """The files of which `where`, `start` and `end` would keep no row.

    Only keys that those options test count: a key `day` says nothing certain of a time column `sent`.
    """
    if not (options.where or options.start or options.end):
        return set()
    partitions: dict[tuple[tuple[str, str | None], ...], list[InputFile]] = {}
    for file in files:
        partitions.setdefault(tuple(file.keys.items()), []).append(file)
    cells = [key_columns(dict(keys), options) for keys in partitions]
    out = np.zeros(len(cells), bool)
    for name, condition in options.where.items():
        if some := [at for at, row in enumerate(cells) if name in row]:
            fails = _fails(name, [cells[at][name] for at in some], condition, options)
            out[some] |= fails
            if fails.all() and not (first := list(partitions.values())[some[0]][0]).delta:
                _check_keys(first, options)
    if options.start or options.end:
        for names in {tuple(options.time), tuple(options.time[:1])}:
            if some := [at for at, row in enumerate(cells) if set(options.time) & set(row) == set(names)]:
                keys = {name: [cells[at][name] for at in some] for name in names}
                out[some] |= _outside_period(keys, options)
    return {
        file for group, skipped in zip(partitions.values(), out, strict=True) if skipped for file in group
    }


def _fails(name: str, cells: list[str], condition: Condition, options: EventOptions) -> np.ndarray:
    # 3 stands for month=03, unless there is a month=3.
    padded = {str(int(cell)): cell for cell in cells if cell.isdecimal()} | {cell: cell for cell in cells}
    lists = {"only": condition.only, "without": condition.without}
    condition = condition.model_copy(
        update={key: [padded.get(it, it) for it in some] for key, some in lists.items() if some}
    )
    column = pa.chunked_array([cells], pa.string())
    if condition.bound_type is not float:
        return ~meets(name, column, condition, None, options)
    # Where the decimal mark is open, the number must be out of bounds with either.
    readings = (NumberParser(name, mark).read(column) for mark in options.decimal or ".,")
    return ~np.any([meets(name, column, condition, numbers, options) for numbers in readings], axis=0)


def _check_keys(file: InputFile, options: EventOptions) -> None:
    """Reading a file shows if it has a key's column itself. If none with that key is read, one is tried."""
    try:
        with closing(read_input(file, options)) as batches:
            next(batches, None)
    except DataError as error:
        if isinstance(error, KeyConflictError):
            raise


def _outside_period(keys: dict[str, list[str]], options: EventOptions) -> np.ndarray | bool:
    """`keys` are all of the time's columns, or its date, whose time of day is in the files."""
    before, after = 0, 0
    parsing = options
    if len(keys) < len(options.time):
        if options.time_format or not all(
            _ISO_DAY.fullmatch(day) or not day for day in keys[options.time[0]]
        ):
            return False
        (before, after) = _DAY_REACH
        parsing = options.model_copy(update={"time": list(keys), "timezone": None})
    parser = TimeParser(parsing, "us")
    times = parser.read(pa.table(keys))
    verdict = parser.verdict()
    if verdict.doubt or parser.years.days or set(parser.evidence().used) - set(verdict.possible[:1]):
        return False
    start, end = (
        parse_bound(option, options, "us", parser.reading == "offset") for option in ("start", "end")
    )
    early = start is not None and times + after < start
    late = end is not None and times + before >= end
    return (times != NAT) & (early | late)
