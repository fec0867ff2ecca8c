"""A block's non-zeros as events: their labels numbered as the pilot's rows, and their bursts damped."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.regimes.changepoints import BURST_BINS, burst_scale
from tensorthaw.granularity.timeline import DAY, Timeline, runs
from tensorthaw.kernels.cells.entries import positions
from tensorthaw.kernels.cells.repeats import LONGEST_REACH, limit_rates, mix_in
from tensorthaw.preprocess.values import ValueScale

_REACHES = 256  # in the whole log: a cell's events that lie closer together than one are a burst
_CELL_SLOTS, _ENTRIES_A_KNOT = 2**18, 256
_NEAR_BINS = range(BURST_BINS, BURST_BINS + 4)


@dataclass(frozen=True, eq=False)
class Entries:
    """Events with a row of each label mode's factor, a slice of each searched mode, and a weight."""

    rows: list[np.ndarray]
    slices: list[np.ndarray]
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, which: np.ndarray | slice) -> Entries:
        return Entries(
            [it[which] for it in self.rows], [it[which] for it in self.slices], self.weights[which]
        )

    def sorted_by(self, k: int) -> Entries:
        """In order along the k-th searched mode."""
        slices = self.slices[k]
        return self if np.all(slices[:-1] <= slices[1:]) else self.take(np.argsort(slices, kind="stable"))

    def cells(self) -> np.ndarray:
        """A hash of each entry's place in all modes but the last one searched."""
        keys = np.zeros(len(self), np.uint64)
        for index in (*self.rows, *self.slices[:-1]):
            mix_in(keys, index)
        return keys.view(np.int64)


class CellRates(NamedTuple):
    """Each cell's `usual` sum, by its hash, and a clock that runs with the events: busy hours are long.

    Those `shares` of the entries lie before the slices `knots`. A burst lasts up to `reach` on that clock.
    """

    usual: np.ndarray
    knots: np.ndarray
    shares: np.ndarray
    reach: float

    @classmethod
    def of(cls, sample: Entries, share: float) -> CellRates:
        """From a `sample` of that `share` of the entries, in order of time."""
        usual = np.bincount(sample.cells() & (_CELL_SLOTS - 1), sample.weights, _CELL_SLOTS) / share
        slices = sample.slices[-1]
        knots = np.unique(slices[:: 1 + int(_ENTRIES_A_KNOT * (1 - share))])
        knots = np.unique(np.concatenate([knots, knots + (share == 1), slices[-1:] + 1]))
        reach = min(1 / _REACHES, LONGEST_REACH * share / len(sample))
        return cls(usual, knots, np.searchsorted(slices, knots) / len(sample), reach)


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns blocks into entries. It is small, and goes to the workers.

    `labels` has the sample's slices of each mode that isn't searched, in the order of the factor's rows, and
    one more row stands for all others. If values are `signed`, the sign is one more label.
    Without `rates` nothing is damped.
    """

    searched: tuple[int, ...]
    labels: dict[int, np.ndarray]
    scale: ValueScale
    signed: bool
    rates: CellRates | None = None

    @property
    def sizes(self) -> list[int]:
        """The number of rows of each label mode. A single series has its sign for a label."""
        return [len(each) + 1 for each in self.labels.values()] + [2] * (self.signed or not self.labels)

    def read(self, block: SparseBlock) -> Entries:
        rows = []
        for mode, labels in self.labels.items():
            order = np.argsort(labels)
            rows.append(np.append(order, len(order))[positions(block.coords[mode], labels[order])])
        if len(rows) < len(self.sizes):
            rows.append((block.values < 0).astype(np.int64))
        weights = np.abs(block.values if self.scale.unit == 1 else self.scale.in_units(block.values))
        return Entries(rows, [np.ascontiguousarray(block.coords[mode]) for mode in self.searched], weights)

    def damp(self, entries: Entries, share: float = 1.0) -> Entries:
        """The entries, which are that `share` of those in their cells and slices, with repeats damped."""
        entries = entries.sorted_by(-1)
        if self.rates is None or not len(entries):
            return entries
        usual, knots, shares, reach = self.rates
        firsts = runs(entries.slices[-1]).edges
        times = np.interp(entries.slices[-1][firsts[:-1]] + np.array([[0], [1]]), knots, shares)
        usual = usual * share if share < 1 else usual
        return replace(
            entries, weights=limit_rates(entries.cells(), entries.weights, firsts, times, usual, reach)
        )


def damp_spikes(sums: np.ndarray, line: Timeline) -> np.ndarray:
    """Counts by bin and component, with bursts across many cells damped, such as one message to all.

    A count weighs in full up to about twice what is usual a few bins or whole days away, and then by its
    logarithm.
    """
    sums = _damp_bins(sums, line.exposure, line.bin_seconds)
    if (scale := burst_scale(line)) == 1:
        return sums
    starts = np.arange(0, len(sums), scale)
    merged = np.add.reduceat(sums, starts)
    damped = _damp_bins(merged, np.add.reduceat(line.exposure, starts), scale * line.bin_seconds)
    kept = np.divide(damped, merged, out=np.ones_like(merged), where=merged > 0)
    return sums * kept[np.arange(len(sums)) // scale]


def _damp_bins(sums: np.ndarray, exposure: np.ndarray, seconds: float) -> np.ndarray:
    if len(sums) <= 2 * max(_NEAR_BINS):
        return sums
    day = round(DAY / seconds) if seconds < DAY else 0
    rates = sums / np.maximum(exposure, 1)[:, None]
    highest, second = np.zeros((2, *sums.shape))
    for shift in {*_NEAR_BINS, day, 2 * day, 7 * day} - {0}:
        for here, there in ((slice(shift, None), slice(-shift)), (slice(-shift), slice(shift, None))):
            np.maximum(second[here], np.minimum(highest[here], rates[there]), out=second[here])
            np.maximum(highest[here], rates[there], out=highest[here])
    usual = second * exposure[:, None]
    limit = 2 * usual + 3 * np.sqrt(usual) + 3
    return np.minimum(sums, limit) + np.log1p(np.maximum(sums - limit, 0))
