"""Too much or too little in the totals of the whole, of a component, or of a busy label or cell."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.kernels import peaks as kernels
from tensorthaw.monitor.detection import usual
from tensorthaw.monitor.detection.batches import Batch
from tensorthaw.monitor.detection.expectation import WIDTHS, Expectation, Totals
from tensorthaw.monitor.detection.findings import (
    MOST_LABELS,
    SILENCE,
    TESTS,
    WHOLE_DEFICIT,
    Finding,
    best_run,
    strongest,
)
from tensorthaw.monitor.detection.grid import Grid
from tensorthaw.monitor.detection.usual import Usual

_MOST_SERIES, _MOST_BINS = 320, 2**22  # the second is of all series together
_LEAST_A_DAY = 4.0  # occasions or amount: the silence of less proves nothing
_REPORTED = 5.0
_MOST_RUNS = 100
_SILENT_BINS = 8


@dataclass(frozen=True, eq=False)
class Series:
    """The totals that are followed: the whole, then the components' `groups`, then the busiest `keys`.

    `groups` has, for each mode, the series of each label's component, or -1. `keys` has a table a family.
    """

    groups: tuple[np.ndarray, ...]
    keys: tuple[Usual, ...]

    @classmethod
    def choose(cls, tables: list[Usual], components: Sequence[np.ndarray], days: float, bins: int) -> Series:
        """The busiest of each kind. `tables` are of so many `days`, and `bins` will be counted."""
        room = max(min(_MOST_SERIES, _MOST_BINS // max(bins, 1)), 8)
        rates = [np.exp(it.sums[usual.PEAKS][-1] / it.sums[usual.SPELLS]) for it in tables]
        rates = [rate * it.sums[usual.SPELLS] / days for rate, it in zip(rates, tables, strict=True)]
        groups, count, singles = [], 1, slice(len(tables) - len(components), None)
        for own, table, rate in zip(components, tables[singles], rates[singles], strict=True):
            sums = np.bincount(own[table.labels[0]] + 1, rate, own.max(initial=0) + 2)[1:]
            sizes = np.bincount(own + 1, minlength=len(sums) + 1)[1:]
            busy = _busiest(sums * (sizes > 1) * (sums < 0.9 * rate.sum()), room // (2 * len(components)))
            numbers = np.full(len(sums) + 1, -1, np.int32)
            numbers[busy] = count + np.arange(len(busy))
            groups.append(numbers[own])
            count += len(busy)
        # A cell must be the busier to be chosen, since its labels show much of what it does.
        weighted = np.concatenate(
            [np.zeros(0), *(rate / 2 if k < singles.start else rate for k, rate in enumerate(rates))]
        )
        chosen = np.zeros(len(weighted), bool)
        chosen[_busiest(weighted, room - count)] = True
        flags = np.split(chosen, np.cumsum([len(rate) for rate in rates]))
        keys = (Usual(it.labels[:, own], np.zeros((0, 0))) for it, own in zip(tables, flags, strict=False))
        return cls(tuple(groups), tuple(keys))

    @property
    def _firsts(self) -> np.ndarray:
        """The first series of each table of keys, and the number of all series."""
        grouped = 1 + max([0, *(int(it.max(initial=0)) for it in self.groups)])
        return np.cumsum([grouped, *(it.labels.shape[1] for it in self.keys)])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def count(self, batch: Batch) -> list[tuple[int, np.ndarray]]:
        """The batch's first bin and its sums from there on, by bin, measure and series; none if empty."""
        if not len(batch.times):
            return []
        bins = batch.steps(batch.grid.bin)
        first, shape = int(bins[0]), (int(bins[-1] - bins[0]) + 1, len(self), 2)
        engine.check_memory(8 * math.prod(shape), "Following the totals over that period")
        sums, columns = np.zeros(shape), np.array(list(self._columns(batch)), np.int32)
        kernels.add_to_series(columns, bins - first, batch.times, batch.amounts, sums)
        return [(first, sums.swapaxes(1, 2).astype(np.float32))]

    def _columns(self, batch: Batch) -> Iterator[np.ndarray]:
        yield np.zeros(len(batch.times), np.int32)
        for row, groups in zip(batch.labels, self.groups, strict=True):
            yield np.append(groups, np.int32(-1)).take(row, mode="clip")
        for modes, table, first in zip(
            usual.families(len(self.groups)), self.keys, self._firsts, strict=False
        ):
            if table.labels.size:
                columns = np.append(first + np.arange(table.labels.shape[1]), -1).astype(np.int32)
                yield columns[table.find(batch.keys(modes))]

    def labels(self, series: int) -> tuple[tuple[int, ...], ...]:
        family = int(np.searchsorted(self._firsts, series, "right")) - 1
        if family < 0:
            return tuple(tuple(np.flatnonzero(it == series)[:MOST_LABELS].tolist()) for it in self.groups)
        labels = self.keys[family].labels[:, series - self._firsts[family]].tolist()
        named = dict(zip(usual.families(len(self.groups))[family], labels, strict=True))
        return tuple((named[k],) if k in named else () for k in range(len(self.groups)))

    def find(self, grid: Grid, totals: Totals, expectation: Expectation) -> tuple[list[Finding], np.ndarray]:
        """The strongest deviations, and the greatest evidence of each test on each day of `totals`."""
        observed, expected = (it.reshape(-1, 2, len(self)) for it in (totals.sums, expectation.means))
        evidence = _evidence(observed, expected, expectation)
        times = (totals.days[:, None] * grid.bins_a_day + np.arange(grid.bins_a_day)).ravel() * grid.bin
        maxima, found = np.zeros((len(totals.days), TESTS)), []
        for part, columns in enumerate((slice(0, 1), slice(1, None))):
            for excess in (0, 1):
                own, test = evidence[excess, :, columns], WHOLE_DEFICIT + 2 * part + excess
                maxima[:, test] = own.reshape(len(totals.days), -1).max(axis=1, initial=0)
                for series, bins, value in _runs(own):
                    series += part
                    counts, means = observed[bins, :, series], expected[bins, :, series]
                    run = _deviating_run(counts, means, excess)
                    start, last = times[bins][run][[0, -1]].tolist()
                    amounts = float(counts[run, 1].sum()), float(means[run, 1].sum())
                    if (amounts[0] > amounts[1]) == excess:
                        finding = Finding(start, last + grid.bin, self.labels(series), *amounts, test, value)
                        found.append(replace(finding, grouped=bool(0 < series < self._firsts[0])))
        sizes = np.repeat(expectation.sizes[..., 0], grid.bins_a_day, axis=0)
        silences = _silences(observed[:, 0, 0], expected[:, :, 0] / sizes)
        maxima[:, SILENCE] = silences.reshape(len(totals.days), -1).max(axis=1)
        runs = np.cumsum(silences == 0) * (silences > 0) - (silences == 0)
        for run in np.unique(runs[silences > _REPORTED]):
            bins = np.flatnonzero(runs == run)
            start, last = times[bins[[0, -1]]].tolist()
            figures = 0.0, float(expected[bins, 1, 0].sum()), SILENCE, float(silences[bins].max())
            found.append(Finding(start, last + grid.bin, self.labels(0), *figures))
        return strongest(found, _MOST_RUNS), maxima


def _busiest(rates: np.ndarray, count: int) -> np.ndarray:
    best = np.argsort(-rates, kind="stable")[: max(count, 0)]
    return np.sort(best[rates[best] >= _LEAST_A_DAY])


def _evidence(observed: np.ndarray, expected: np.ndarray, expectation: Expectation) -> np.ndarray:
    """By direction, bin and series: the greatest evidence of a window that ends there, in either measure.

    A part is not blamed for what the rest of the whole does too.
    """
    count, bins_a_day = len(observed), expectation.means.shape[1]
    evidence = np.zeros((2, count, observed.shape[2]), np.float32)
    sums = [np.cumsum(it, axis=0, dtype=np.float64) for it in (observed * (expected > 0), expected)]
    for k, width in enumerate(WIDTHS):
        n, mean = (np.concatenate([it[:width], it[width:] - it[:-width]]).astype(np.float32) for it in sums)
        at, measure, series = np.nonzero(np.square(n - mean) > 4 * mean + 1)
        own, usual_own = n[at, measure, series], mean[at, measure, series].clip(0.05)
        rest = (n[at, measure, 0] - own + 1).clip(1) / (mean[at, measure, 0] - usual_own + 1).clip(1)
        excess = own > usual_own
        usual_own *= np.where(excess, np.maximum(rest, 1), np.minimum(rest, 1))
        day = at // bins_a_day
        size, shape = expectation.sizes[day, measure, series], expectation.shapes[day, k, measure, series]
        values = usual.deviance(own.astype(float) / size, usual_own / size, shape)
        np.maximum.at(evidence, (excess.astype(int), at, series), values * ((own > usual_own) == excess))
    return evidence


def _silences(observed: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """For each bin, the batches of events that were expected since the last event, by the better measure.

    Those of a long silence count for less, since an error in the level is the same all through it.
    """
    totals = np.cumsum(batches, axis=0, dtype=np.float64)
    missed = np.max(totals - np.maximum.accumulate(totals * (observed > 0)[:, None]), axis=1)
    bins = np.arange(len(observed))
    length = bins - np.maximum.accumulate(np.where(observed > 0, bins, -1))
    return missed / np.sqrt(np.maximum(length / _SILENT_BINS, 1))


def _runs(evidence: np.ndarray) -> Iterator[tuple[int, slice, float]]:
    """The strongest runs of evidence: each one's series, the bins that its windows cover, and its peak."""
    flags = np.pad(evidence.T > _REPORTED, ((0, 0), (1, 1)))
    series, edges = np.nonzero(flags[:, 1:] != flags[:, :-1])
    series, starts, stops = series[::2], edges[::2], edges[1::2]
    if not len(series):
        return
    peaks = np.maximum.reduceat(evidence.T.ravel(), series * len(evidence) + starts)
    for k in np.argsort(-peaks, kind="stable")[:_MOST_RUNS]:
        previous = stops[k - 1] if k and series[k - 1] == series[k] else 0
        yield int(series[k]), slice(max(starts[k] - WIDTHS[-1], previous), stops[k]), float(peaks[k])


def _deviating_run(observed: np.ndarray, expected: np.ndarray, excess: int) -> slice:
    """The bins in which the rate is likeliest to have been another, by the measure that shows it better."""
    best, gain = slice(0, len(observed)), 0.0
    for n, mean in zip(observed.T.astype(float) * (expected.T > 0), expected.T.astype(float), strict=True):
        ratio, run = 2.0 if excess else 0.5, best
        for _ in range(3):
            run = best_run(n * np.log(ratio) - mean * (ratio - 1))
            ratio = (n[run].sum() + 0.5) / (mean[run].sum() + 0.5)
            ratio = max(ratio, 1.01) if excess else min(max(ratio, 0.01), 0.99)
        if (own := abs(np.log(ratio)) * abs(n[run].sum() - mean[run].sum()) / (mean.sum() + 1)) > gain:
            best, gain = run, own
    return best
