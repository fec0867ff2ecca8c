"""The sums of the series, by day and bin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.monitor.detection.grid import Grid

TRAINING_DAYS = 84
_SILENT_DAYS = 4  # in a row: a gap in the data, not the quiet end of a week


@dataclass(frozen=True, eq=False)
class Totals:
    """`sums` by day, bin, measure and series, on the sorted `days`. A share `covered` of a bin was seen."""

    days: np.ndarray
    sums: np.ndarray
    covered: np.ndarray

    @classmethod
    def of(
        cls, grid: Grid, start: int, stop: int, pieces: list[tuple[int, np.ndarray]], count: int
    ) -> Totals:
        """The `count` series of a period, from `pieces`: each a first bin, and the sums from there on."""
        days = np.arange(start // grid.day, -(-stop // grid.day))
        edges = start // grid.day * grid.day + np.arange(len(days) * grid.bins_a_day + 1) * grid.bin
        engine.check_memory(120 * len(edges) * count, "Following the totals over that period")
        sums = np.zeros((len(edges) - 1, 2, count), np.float32)
        for first, piece in pieces:
            sums[first - edges[0] // grid.bin :][: len(piece)] += piece
        shape = len(days), grid.bins_a_day
        return cls(days, sums.reshape(*shape, 2, count), np.zeros(shape, np.float32)).covering(
            grid, start, stop
        )

    def covering(self, grid: Grid, start: int, stop: int, gaps: Sequence[tuple[int, int]] = ()) -> Totals:
        """The same sums, as observed from `start` to `stop` but for the `gaps`."""
        starts = grid.bin_starts(self.days)
        shares = [
            np.clip(b - starts, 0, grid.bin) - np.clip(a - starts, 0, grid.bin)
            for a, b in [(start, stop), *gaps]
        ]
        return Totals(
            self.days, self.sums, ((shares[0] - sum(shares[1:])) / grid.bin).clip(0).astype(np.float32)
        )

    def where(self, days: np.ndarray | slice) -> Totals:
        return Totals(self.days[days], self.sums[days], self.covered[days])

    def of_series(self, series: np.ndarray) -> Totals:
        """Those series, with zeros for -1."""
        # An index would put the series outermost in memory, and leave NumPy with inner loops of two.
        sums = self.sums.take(series, axis=-1)
        sums[..., series < 0] = 0
        return Totals(self.days, sums, self.covered)

    def plus(self, other: Totals) -> Totals:
        days = np.union1d(self.days, other.days)
        sums, covered = (np.zeros((len(days), *it.shape[1:]), np.float32) for it in (self.sums, self.covered))
        for it in (self, other):
            sums[np.searchsorted(days, it.days)] += it.sums
            covered[np.searchsorted(days, it.days)] += it.covered
        return Totals(days, sums, covered.clip(max=1))

    def regridded(self, old: Grid, new: Grid) -> Totals:
        """In the longer bins and days of the `new` grid."""
        bins = old.bin_starts(self.days).ravel() // new.bin
        days, places = np.unique(bins // new.bins_a_day, return_inverse=True)
        sums = np.zeros((len(days), new.bins_a_day, *self.sums.shape[2:]), np.float32)
        covered, at = np.zeros(sums.shape[:2], np.float32), (places, bins % new.bins_a_day)
        np.add.at(sums, at, self.sums.reshape(-1, *sums.shape[2:]))
        np.add.at(covered, at, self.covered.ravel() * old.bin / new.bin)
        return Totals(days, sums, covered.clip(max=1))

    def usable(self) -> np.ndarray:
        """The positions of the days to learn from: those observed, but for long silences."""
        observed = np.flatnonzero(self.covered.any(axis=1))
        busy = self.sums[observed, :, 0, 0].any(axis=1)
        runs = np.cumsum(busy)
        return observed[busy | (np.bincount(runs, ~busy)[runs] < _SILENT_DAYS)]

    def recent(self) -> Totals:
        """As many of the last days as the next expectation needs."""
        first = self.usable()[-TRAINING_DAYS - 1 :]
        return self.where(np.union1d(first, np.arange(len(self.days))[-_SILENT_DAYS:]))
