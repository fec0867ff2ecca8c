"""Which files their partition keys rule out."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tensorthaw.ingest.lake.files import InputFile
from tensorthaw.ingest.lake.rows import key_columns
from tensorthaw.ingest.options import Condition, EventOptions
from tensorthaw.ingest.parsing.labels import among
from tensorthaw.ingest.parsing.numbers import Numbers
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.instants import Times, bound

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_HOUR = 3600 * 10**6
# A time of day in the file may bring its own offset from UTC, of -12 to +14 hours.
_DAY_REACH = (-14 * _HOUR, 36 * _HOUR)


def ruled_out(files: Sequence[InputFile], options: EventOptions) -> set[str]:
    """The files of which `where`, `start` and `end` would keep no row. None is read to tell.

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
            out[some] |= _fails(name, [cells[at][name] for at in some], condition, options)
    if options.start or options.end:
        for names in {tuple(options.time), tuple(options.time[:1])}:
            if some := [at for at, row in enumerate(cells) if set(options.time) & set(row) == set(names)]:
                keys = {name: [cells[at][name] for at in some] for name in names}
                out[some] |= _outside_period(keys, options)
    return {
        file for group, skipped in zip(partitions.values(), out, strict=True) if skipped for file in group
    }


def _fails(name: str, cells: list[str], condition: Condition, options: EventOptions) -> np.ndarray:
    column = pa.chunked_array([cells], pa.string())
    fails = among(column, condition.without)
    if condition.only is not None:
        fails |= ~among(column, condition.only)
    if condition.bounded:
        # Where the decimal mark is open, the number must be out of bounds with either.
        numbers = np.array([Numbers(name, mark).read(column) for mark in options.decimal or ".,"])
        low = -np.inf if condition.min is None else condition.min
        high = np.inf if condition.max is None else condition.max
        fails |= ~((numbers >= low) & (numbers <= high)).any(axis=0)
    return fails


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
    parser = Times(parsing, "us")
    times = parser.read(pa.table(keys))
    verdict = parser.verdict()
    if verdict.doubt or parser.years.days or set(parser.evidence().used) - set(verdict.possible[:1]):
        return False
    start, end = (bound(option, options, "us", parser.reading == "offset") for option in ("start", "end"))
    early = start is not None and times + after < start
    late = end is not None and times + before >= end
    return (times != NAT) & (early | late)
