"""The first pass, over a piece of a log: every row is kept, rejected or filtered, and the kept are staged."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.inputs import Log
from tensorthaw.ingest.lake.rows import key_columns
from tensorthaw.ingest.options import SERIES, EventOptions
from tensorthaw.ingest.parsing.conditions import meets
from tensorthaw.ingest.parsing.labels import differ
from tensorthaw.ingest.parsing.numbers import Evidence, as_text, factorize_text
from tensorthaw.ingest.parsing.parsers import Parsers
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.instants import parse_bound
from tensorthaw.ingest.parsing.times.unended import time_forms
from tensorthaw.ingest.readers.columns import Batch, constant_column
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.staging import rejected as faults
from tensorthaw.ingest.staging import runs
from tensorthaw.ingest.staging.blobs import Blob, Receipt
from tensorthaw.ingest.staging.pieces import Piece
from tensorthaw.ingest.staging.runs import Run
from tensorthaw.ingest.staging.time_steps import Grain
from tensorthaw.store.events.manifest import Rows
from tensorthaw.store.events.writer import Writer

_RUN_BYTES, _FIRST_RUN_ROWS = 2**27, 2**18
USUAL_SHARE = 0.0005
"""Of a large file's rows, those that may be unreadable by default."""
_VERY_LARGE, _HOPELESS, _LEAST_HOPELESS = 2**28, 0.5, 2**16
_SAMPLED = 64
_EMPTY = {
    "vacant": r"^(\D*|\s*-?(\d{1,5}|9+)(\.0*)?\s*)$",  # no digit, or a stand-in such as -999
    "missing": r"(?i)^\s*(-|#?n/?a|nan|null|none)?\s*$",  # of those, the cells that say so
}


class Scanned(Receipt):
    """What a piece held."""

    rows: Rows
    oddities: dict[str, int]
    """How many rows are "short" or "long", and how many rejected cells are "vacant" or "missing"."""
    abandoned: bool
    """Whether so many were rejected that the rest may not have been read."""
    stated: int | None
    runs: list[Run]
    faults: list[Blob]
    evidence: dict[str, Evidence]
    forms: dict[str, int]
    """Those of some of its written times."""
    last_line: Literal["counts", "waits"] | None
    """What became of a last line with no line end."""
    lone_form: str
    """The form of that line's time, if there was no other row to compare it with."""
    grain: Grain | None

    @property
    def blobs(self) -> list[Blob]:
        return [*(run.table for run in self.runs), *self.faults]


class Task(NamedTuple):
    """A piece, to be read under `readings` where they are given, and as its first rows suggest where not."""

    log: Log
    piece: Piece
    readings: dict[str, str]


def scan(task: Task, options: EventOptions, unit: str, own_step: bool, writer: Writer) -> Scanned:
    reader = _PieceScanner(task, options, unit, own_step, writer)
    with closing(task.log.batches(task.piece, options)) as batches:
        # A file's first run is short, so that a hopeless one is soon refused.
        rows = limits().run_rows if task.piece.start else min(limits().run_rows, _FIRST_RUN_ROWS)
        while group := _group(batches, rows):
            rows = limits().run_rows
            reader.take(group)
            del group  # or two would be held while the next is read
            if reader.is_hopeless():
                break
    evidence = {key: parser.evidence() for key, parser in reader.parsers.open.items()}
    return Scanned(
        rows=reader.rows,
        oddities=reader.oddities,
        abandoned=reader.is_hopeless(),
        stated=reader.stated,
        runs=reader.runs,
        faults=reader.faults,
        evidence=evidence,
        forms=reader.forms,
        last_line=reader.last_line,
        lone_form=reader.lone_form,
        grain=reader.grain,
    )


class _PieceScanner:
    def __init__(self, task: Task, options: EventOptions, unit: str, own_step: bool, writer: Writer) -> None:
        self._name, self._options, self._unit, self._writer = task.log.name, options, unit, writer
        self._readings = task.readings
        self._keys = key_columns(task.log.source.keys, options) if task.log.is_file else {}
        """Its partition keys. It wouldn't be read if `only` or `without` ruled them out."""
        self.parsers = Parsers(options, unit, task.readings)
        self.rows, self.oddities, self.grain = Rows(), Counter[str](), Grain() if own_step else None
        self.stated: int | None = None
        self.runs: list[Run] = []
        self.faults: list[Blob] = []
        self.forms: Counter[str] = Counter()
        self.last_line: Literal["counts", "waits"] | None = None
        self.lone_form = ""

    def is_hopeless(self) -> bool:
        """Whether most rows so far are rejected, and more than even a very large file may have."""
        share = USUAL_SHARE if self._options.max_rejected is None else self._options.max_rejected
        return self.rows.rejected > max(share * _VERY_LARGE, _HOPELESS * self.rows.read, _LEAST_HOPELESS)

    def take(self, group: list[Batch]) -> None:
        self.stated = group[0].stated
        unended = group.pop() if group[-1].unended else None
        for batch in group:
            for field in batch.table.schema:
                if pa.types.is_nested(field.type):
                    raise DataError(
                        f"{self._name}, column {quoted(field.name)} holds lists or records. Name one of "
                        "their fields, or flatten it."
                    )
        try:
            for batch in group if unended else group[:1]:
                self._see_times(batch.table)
            if unended:
                self.last_line = "counts" if self._is_whole(unended) else "waits"
                group += [unended] * (self.last_line == "counts")
            for _, alike in groupby(group, lambda batch: batch.table.schema):
                self._take_alike(list(alike))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"{self._name} has a column that can't be read: {error}") from None

    def _see_times(self, table: pa.Table) -> None:
        """Note the forms of a few of the written times."""
        if self._options.time and len(table):
            rows = np.arange(len(table) - 1, -1, -(len(table) // _SAMPLED + 1))
            cells = self.parsers.times.cells(self._add_constant_columns(table.take(rows)))
            self.forms += time_forms(cells, self._options)

    def _is_whole(self, line: Batch) -> bool:
        """Whether a line with no line end has every field, and a time in the form of the other rows'."""
        if line.broken or line.short:
            return False
        trial, table = Parsers(self._options, self._unit, {}), self._add_constant_columns(line.table)
        for name in self._options.numeric:
            if not np.isfinite(trial.numbers[name].read(table[name], line.numbers.get(name))[0]):
                return False
        if not self._options.time:
            return True
        # Read alone, a time may be open to doubt, or be a 29 February in want of its year.
        if trial.times.read(table)[0] == NAT and not (trial.times.verdict().doubt or trial.times.years.days):
            return False
        forms = time_forms(trial.times.cells(table), self._options)
        if self.forms:
            return forms.keys() <= self.forms.keys()
        self.lone_form = "".join(forms)
        return "last line" not in self._readings

    def _add_constant_columns(self, table: pa.Table) -> pa.Table:
        """With the columns that are in no file."""
        options = self._options
        for name, label in (
            (SERIES if SERIES in options.modes else None, options.value or "events"),
            (options.file_column, options.file_label(self._name)),
        ):
            if name is not None and label is not None:
                table = table.append_column(name, constant_column(label, len(table)))
        return table

    def _take_alike(self, group: list[Batch]) -> None:
        table = self._add_constant_columns(pa.concat_tables([batch.table for batch in group]))
        broken = [fault for batch in group for fault in batch.broken]
        self.oddities.update(short=sum(it.short for it in group), long=sum(it.long for it in group))
        self.rows += Rows(rejected=len(broken))
        unread: faults.Unread = {}
        if len(table):
            for parser in self.parsers.numbers.values():
                parser.usual = group[0].decimal
            unread = self._stage_rows(
                table, {name: _typed_numbers(group, name) for name in self.parsers.numbers}
            )
        if broken or unread:
            lines = np.concatenate([np.asarray(batch.lines, np.int64) for batch in group])
            cells = {key: (lines[rows], texts) for key, (rows, texts) in unread.items()}
            self.faults.append(faults.stage(self._writer, broken, cells))
            for _, texts in unread.values():
                words, codes = factorize_text(texts)
                for kind, pattern in _EMPTY.items():
                    self.oddities[kind] += pc.sum(
                        pc.match_substring_regex(words, pattern).take(codes)
                    ).as_py()

    def _stage_rows(self, table: pa.Table, typed: dict[str, np.ndarray | None]) -> faults.Unread:
        """Stage the kept rows, and return the rejected ones."""
        options, clock = self._options, self.parsers.times
        named = self.parsers.ids
        calls = [partial(clock.read, table), *(partial(ids.read, table[name]) for name, ids in named.items())]
        times, *labels = engine.map_threads(operator.call, calls)
        coded = dict(zip(named, labels, strict=True))
        numbers = {name: each.read(table[name], typed[name]) for name, each in self.parsers.numbers.items()}

        keep = self._meets_where(table, numbers)
        timeless = keep & (times == NAT)
        keep &= ~timeless
        if keep.any():
            keep &= self._in_period(times)
        if not options.self_loops:
            keep &= differ(*(coded[name] for name in options.ends))
        unread = {}
        if timeless.any():
            how = f" as {clock.reading}" if clock.reading else ""
            option = "year" if clock.is_undated else "time_format"
            how += f" in the twelve months from {clock.years.reading}" if clock.is_undated else ""
            reason = f"is not a date or time{how}. Set {option}, or correct the row."
            unread[clock.column, reason] = timeless, as_text(clock.cells(table.filter(timeless)))
        for name in options.numeric:
            if (bad := keep & ~np.isfinite(numbers[name])).any():
                unread[name, "is not a finite number. Correct the row."] = (
                    bad,
                    as_text(table[name].filter(bad)),
                )
                keep &= ~bad
        timezone = None if clock.reading == "offset" else clock.zone.name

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

    def _meets_where(self, table: pa.Table, numbers: dict[str, np.ndarray]) -> np.ndarray:
        """The rows that meet every condition of `where`."""
        keep = np.ones(len(table), bool)
        for name, condition in self._options.where.items():
            if name in self._keys:
                condition = condition.model_copy(update={"only": None, "without": []})
            keep &= meets(name, table[name], condition, numbers.get(name), self._options)
        return keep

    def _in_period(self, times: np.ndarray) -> np.ndarray | bool:
        offsets = self.parsers.times.reading == "offset"
        options = self._options.model_copy(update={"timezone": self.parsers.times.zone.name})
        start, end = (parse_bound(option, options, self._unit, offsets) for option in ("start", "end"))
        if start is not None and end is not None and start >= end:
            raise ConfigError(
                f'start is "{self._options.start}", which is not before end, "{self._options.end}".'
            )
        return (start is None or times >= start) & (end is None or times < end)


def _typed_numbers(group: list[Batch], name: str) -> np.ndarray | None:
    """The cells of a column that the file holds as numbers, if it has any."""
    if not any(name in batch.numbers for batch in group):
        return None
    return np.concatenate([batch.numbers.get(name, np.full(len(batch.table), np.nan)) for batch in group])


def _group(batches: Iterator[Batch], enough: int) -> list[Batch]:
    """The next batches that make a run."""
    group, rows, size = [], 0, 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + len(batch.lines) + len(batch.broken), size + batch.table.nbytes
        if rows >= enough or size >= _RUN_BYTES or batch.unended:
            break
    return group
