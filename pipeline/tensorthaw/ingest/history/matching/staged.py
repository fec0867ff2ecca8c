"""The staged rows of a file: searching them for the rows of a sample, and leaving some of them out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tensorthaw.ingest.build.coding import Coder
from tensorthaw.ingest.history.format_1 import slice_seconds
from tensorthaw.ingest.history.matching.samples import (
    PROBES,
    Column,
    Recurrence,
    RowSample,
    row_hashes,
    row_keys,
    seconds_of,
)
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.staging import blobs
from tensorthaw.ingest.staging.runs import Run, stage
from tensorthaw.store.events.manifest import Mode
from tensorthaw.store.events.writer import Writer

_TABLE = 2**16


@dataclass(frozen=True)
class StagedRows:
    """A file's kept rows. With `slices`, a store's mode of time, they compare with a sample of its cells."""

    store: str
    runs: Sequence[Run]
    options: EventOptions
    unit: str
    slices: Mode | None = None

    @cached_property
    def sample(self) -> RowSample | None:
        sample = RowSample.joined([RowSample.decode(run.row_sample) for run in self.runs])
        if sample is None or self.slices is None:
            return sample
        second = 10**9 if self.unit == "ns" else 10**6
        first, last = self._seconds(np.array([sample.first, sample.last]) * second).tolist()
        return replace(sample, first=first, last=last, times=self._seconds(sample.times * second))

    def recurrence(self, old: RowSample) -> Recurrence:
        """Which of the sampled rows are among these.

        Rows of one time, or of none, are often alike by chance. They must also be as far from either end.
        """
        found = np.zeros((PROBES, len(old.times)), bool)
        if not (self.sample and self.sample.spans(old.times).any()):
            return Recurrence.of(found)
        times, keys = old.probes
        if old.first < old.last or self.slices:
            return Recurrence.of(np.isin(keys, self.search(np.unique(times), np.unique(keys))))
        done = 0
        for run in self.runs:
            instants, columns = self._read(run)
            for rows in (old.positions - done, old.positions + self.sample.rows - old.rows - done):
                here = (rows >= 0) & (rows < run.rows)
                found[0, here] |= self._keys(instants, columns, rows[here]) == keys[0, here]
            done += run.rows
        return Recurrence.of(found)

    def search(self, times: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Those of some sorted row keys that these rows have. `times` are the keys' times, sorted too."""
        found = [keys[:0]]
        for run in self.runs:
            ends = self._seconds(np.array(run.ends))
            if len(near := times[slice(*np.searchsorted(times, [ends.min(), ends.max() + 1]))]):
                instants, columns = self._read(run)
                own = self._keys(instants, columns, _at_times(self._seconds(instants), near))
                found.append(own[keys.take(np.searchsorted(keys, own), mode="clip") == own])
        return np.unique(np.concatenate(found))

    def count(self, second: int) -> int:
        """How many of the rows have that time."""
        ends = ((run, self._seconds(np.array(run.ends))) for run in self.runs)
        runs = (run for run, own in ends if own.min() <= second <= own.max())
        return sum(int(np.count_nonzero(self._seconds(self._read(run)[0]) == second)) for run in runs)

    def filtered(
        self, wanted: Callable[[np.ndarray], np.ndarray], writer: Writer, timezone: str | None
    ) -> list[Run]:
        """The runs, staged again with only the rows whose instants are `wanted`."""
        runs, options = [], self.options
        for run in self.runs:
            instants, columns = self._read(run)
            if (keep := wanted(instants)).all():
                runs.append(run)
            elif keep.any():
                named = list(zip([*options.modes, options.value or ""], columns, strict=False))
                numbers = {name: cells[keep] for name, (words, cells) in named if words is None}
                coded = {name: (words, cells[keep]) for name, (words, cells) in named if words is not None}
                runs.append(stage(writer, options, self.unit, instants[keep], numbers, coded, timezone))
        return runs

    def _read(self, run: Run) -> tuple[np.ndarray, list[Column]]:
        """A run's instants, and its columns: each mode, and then perhaps the value."""
        table, *tables = blobs.get_tables(self.store, [run.table, *run.labels.values()])
        labels = {name: each["label"].combine_chunks() for name, each in zip(run.labels, tables, strict=True)}
        times, *cells = (column.to_numpy() for column in table)
        words = [*map(labels.get, self.options.modes), None]
        return times.astype(np.int64) * run.scale + run.origin, list(zip(words, cells, strict=False))

    def _keys(self, instants: np.ndarray, columns: list[Column], rows: np.ndarray) -> np.ndarray:
        modes = columns[: len(self.options.modes)]
        cells = [(words, column[rows]) for words, column in modes if words is not None or not self.slices]
        return row_keys(self._seconds(instants[rows]), row_hashes(len(rows), cells))

    def _seconds(self, instants: np.ndarray) -> np.ndarray:
        if self.slices is None:
            return seconds_of(instants, self.unit)
        return Coder(self.options, self.unit, [self.slices], {}).ticks(instants) * slice_seconds(self.slices)


def _at_times(seconds: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The rows whose second is among the sorted `wanted` ones. A table of their low bits rules out most."""
    table = np.zeros(_TABLE, bool)
    table[wanted & (_TABLE - 1)] = True
    rows = np.flatnonzero(table[seconds & (_TABLE - 1)])
    return rows[wanted.take(np.searchsorted(wanted, seconds[rows]), mode="clip") == seconds[rows]]
