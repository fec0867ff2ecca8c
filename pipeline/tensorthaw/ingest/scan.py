"""The first pass, over a piece of a log: every row is kept, rejected or filtered, and the kept are staged."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorthaw import engine
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest import faults, runs
from tensorthaw.ingest.columns import Batch
from tensorthaw.ingest.epochs import NAT
from tensorthaw.ingest.inputs import Log
from tensorthaw.ingest.labels import among, differ, read_labels
from tensorthaw.ingest.numbers import Evidence, Numbers, Parser, as_text
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.pieces import Piece
from tensorthaw.ingest.runs import Run
from tensorthaw.ingest.staging import Blob, Receipt
from tensorthaw.ingest.steps import Grain
from tensorthaw.ingest.text import quoted
from tensorthaw.ingest.times import ZONE_YEARS, Times, bound
from tensorthaw.store.manifest import Rows
from tensorthaw.store.writer import Writer

RUN_ROWS = 2**20
_RUN_BYTES = 2**27


class Scanned(Receipt):
    """What a piece held."""

    rows: Rows
    short: int
    stated: int | None
    runs: list[Run]
    faults: list[Blob]
    evidence: dict[str, Evidence]
    grain: Grain | None

    @property
    def blobs(self) -> list[Blob]:
        return [*(run.table for run in self.runs), *self.faults]


class Task(NamedTuple):
    """A piece, to be read under `readings` where they are given, and as its first rows suggest where not."""

    log: Log
    piece: Piece
    readings: dict[str, str]


class Parsers:
    """Of the columns that may be read in several ways."""

    def __init__(self, options: EventOptions, unit: str, readings: dict[str, str]) -> None:
        self.times = Times(options, unit, readings.get("time"))
        bounded = [name for name, condition in options.where.items() if condition.bounded]
        self.numbers = {
            name: Numbers(name, options.decimal or readings.get(f"decimal {name}"))
            for name in (*options.numeric, *bounded)
        }
        self.open: dict[str, Parser] = {"time": self.times}
        """Those that no option settles, by the name of their reading."""
        if options.decimal is None:
            self.open |= {f"decimal {name}": parser for name, parser in self.numbers.items()}


def scan(task: Task, options: EventOptions, unit: str, own_step: bool, writer: Writer) -> Scanned:
    reader = _Reader(task, options, unit, own_step, writer)
    with closing(task.log.batches(task.piece, options)) as batches:
        for group in iter(partial(_group, batches), []):
            reader.take(group)
            del group  # or two would be held while the next is read
    evidence = {key: parser.evidence() for key, parser in reader.parsers.open.items()}
    return Scanned(
        rows=reader.rows,
        short=reader.short,
        stated=reader.stated,
        runs=reader.runs,
        faults=reader.faults,
        evidence=evidence,
        grain=reader.grain,
    )


class _Reader:
    def __init__(self, task: Task, options: EventOptions, unit: str, own_step: bool, writer: Writer) -> None:
        self._name, self._options, self._unit, self._writer = task.log.name, options, unit, writer
        self.parsers = Parsers(options, unit, task.readings)
        self.rows, self.short, self.grain = Rows(), 0, Grain() if own_step else None
        self.stated: int | None = None
        self.runs: list[Run] = []
        self.faults: list[Blob] = []

    def take(self, group: list[Batch]) -> None:
        table = pa.concat_tables([batch.table for batch in group])
        broken = [fault for batch in group for fault in batch.broken]
        self.short += sum(batch.short for batch in group)
        self.stated = group[0].stated
        self.rows += Rows(rejected=len(broken))
        for field in table.schema:
            if pa.types.is_nested(field.type):
                raise DataError(
                    f"{self._name}, column {quoted(field.name)} holds lists or records. Flatten it."
                )
        unread: faults.Unread = {}
        if len(table):
            for parser in self.parsers.numbers.values():
                parser.usual = group[0].decimal
            try:
                unread = self._sort_out(table)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(f"{self._name} has a column that can't be read: {error}") from None
        if broken or unread:
            lines = np.concatenate([np.asarray(batch.lines, np.int64) for batch in group])
            cells = {key: (lines[rows], texts) for key, (rows, texts) in unread.items()}
            self.faults.append(faults.stage(self._writer, broken, cells))

    def _sort_out(self, table: pa.Table) -> faults.Unread:
        """Stage the kept rows, and return the rejected ones."""
        options, clock = self._options, self.parsers.times
        named = [name for name in options.modes if name not in options.steps]
        calls = [partial(clock.read, table), *(partial(read_labels, table[name]) for name in named)]
        times, *labels = engine.spread(operator.call, calls)
        coded = dict(zip(named, labels, strict=True))
        numbers = {name: parser.read(table[name]) for name, parser in self.parsers.numbers.items()}

        keep = self._chosen(table, numbers)
        timeless = keep & (times == NAT)
        keep &= ~timeless
        if keep.any():
            keep &= self._in_period(times)
        if not options.self_loops:
            keep &= differ(*(coded[name] for name in options.ends))
        unread = {}
        if timeless.any():
            how = f" as {clock.reading}" if clock.reading else ""
            reason = f"is not a date or time{how}. Set time_format, or correct the row."
            unread[clock.column, reason] = timeless, as_text(clock.cells(table.filter(timeless)))
        for name in options.numeric:
            if (bad := keep & ~np.isfinite(numbers[name])).any():
                unread[name, "is not a finite number. Correct the row."] = (
                    bad,
                    as_text(table[name].filter(bad)),
                )
                keep &= ~bad
        timezone = None if clock.reading == "offset" else options.timezone
        if timezone:
            self._check_reach(table, keep & (times != times.clip(*clock.reach)))

        kept, rejected = int(np.count_nonzero(keep)), sum(len(cells) for _, cells in unread.values())
        self.rows += Rows(kept=kept, rejected=rejected, filtered=len(table) - kept - rejected)
        if kept:
            rows = slice(None) if kept == len(table) else keep
            times, numbers = times[rows], {name: numbers[name][rows] for name in options.numeric}
            coded = {name: (words, codes[rows]) for name, (words, codes) in coded.items()}
            self.runs.append(runs.stage(self._writer, options, self._unit, times, numbers, coded, timezone))
            if self.grain:
                self.grain += Grain.of(times, timezone)
        return unread

    def _chosen(self, table: pa.Table, numbers: dict[str, np.ndarray]) -> np.ndarray:
        """The rows that meet every condition of `where`."""
        keep = np.ones(len(table), bool)
        for name, condition in self._options.where.items():
            if condition.only is not None:
                keep &= among(table[name], condition.only)
            if condition.without:
                keep &= ~among(table[name], condition.without)
            if condition.min is not None:
                keep &= numbers[name] >= condition.min
            if condition.max is not None:
                keep &= numbers[name] <= condition.max
        return keep

    def _check_reach(self, table: pa.Table, beyond: np.ndarray) -> None:
        if beyond.any():
            cell = self.parsers.times.cells(table.filter(beyond))[0]
            raise DataError(
                f"{self._name}: {quoted(cell)} is outside the years "
                f"{ZONE_YEARS[0]} to {ZONE_YEARS[1]} that timezone covers. Leave it out with start or end."
            )

    def _in_period(self, times: np.ndarray) -> np.ndarray | bool:
        offsets = self.parsers.times.reading == "offset"
        start, end = (bound(option, self._options, self._unit, offsets) for option in ("start", "end"))
        if start is not None and end is not None and start >= end:
            raise ConfigError(
                f'start is "{self._options.start}", which is not before end, "{self._options.end}".'
            )
        return (start is None or times >= start) & (end is None or times < end)


def _group(batches: Iterator[Batch]) -> list[Batch]:
    """The next batches that make a run."""
    group, rows, size = [], 0, 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + len(batch.lines) + len(batch.broken), size + batch.table.nbytes
        if rows >= RUN_ROWS or size >= _RUN_BYTES:
            break
    return group
