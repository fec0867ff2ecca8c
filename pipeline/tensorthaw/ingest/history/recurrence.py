"""Looking for the sampled rows of a stored content among the staged rows of a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.ingest.build.coding import Coder
from tensorthaw.ingest.history.format_1 import slice_seconds
from tensorthaw.ingest.history.samples import RowSample, row_hashes, seconds_of
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.staging import blobs
from tensorthaw.ingest.staging.runs import Run
from tensorthaw.store.events.manifest import Mode


@dataclass(frozen=True)
class StagedRows:
    """A file's kept rows. With `slices`, a store's mode of time, they compare with a sample of its cells."""

    store: str
    runs: Sequence[Run]
    options: EventOptions
    unit: str
    slices: Mode | None = None

    def sample(self) -> RowSample | None:
        sample = RowSample.joined([RowSample.decode(run.row_sample) for run in self.runs])
        if sample is None or self.slices is None:
            return sample
        second = 10**9 if self.unit == "ns" else 10**6
        first, last = self._times(np.array([sample.first, sample.last]) * second).tolist()
        return replace(sample, first=first, last=last, times=self._times(sample.times * second))

    def recurring(self, old: RowSample) -> np.ndarray:
        """Which of the sampled rows are among these.

        Rows of one time, or of none, are often alike by chance. They must also be as far from either end.
        """
        found, done = np.zeros(len(old.times), bool), 0
        added = sum(run.rows for run in self.runs) - old.rows
        for run in self.runs:
            ends = self._times(np.array(run.ends))
            if np.any(~found & (old.times >= ends.min()) & (old.times <= ends.max())):
                times, hashes = self._read(run)
                if old.first < old.last or self.slices:
                    rows = np.flatnonzero(np.isin(times, old.times))
                    found |= np.isin(_keys(old.times, old.hashes), _keys(times[rows], hashes(rows)))
                else:
                    for rows in (old.positions - done, old.positions + added - done):
                        here = (rows >= 0) & (rows < run.rows)
                        alike = hashes(rows[here]) == old.hashes[here]
                        found[here] |= alike & (times[rows[here]] == old.first)
            done += run.rows
        return found

    def _read(self, run: Run) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """A run's times, and a function that gives the hashes of some of its rows."""
        table, *tables = blobs.get_tables(self.store, [run.table, *run.labels.values()])
        labels = {name: each["label"] for name, each in zip(run.labels, tables, strict=True)}
        times, *cells = (column.to_numpy() for column in table)
        columns = [
            (labels.get(name), column)
            for name, column in zip(self.options.modes, cells, strict=False)
            if name in labels or not self.slices
        ]
        return (
            self._times(times.astype(np.int64) * run.scale + run.origin),
            lambda rows: row_hashes(len(rows), [(words, column[rows]) for words, column in columns]),
        )

    def _times(self, instants: np.ndarray) -> np.ndarray:
        if self.slices is None:
            return seconds_of(instants, self.unit)
        return Coder(self.options, self.unit, [self.slices], {}).ticks(instants) * slice_seconds(self.slices)


def _keys(times: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return (times << 32) | hashes
