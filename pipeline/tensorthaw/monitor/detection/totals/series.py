"""The totals that are followed over time: of the whole, the components, and the busiest labels and cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from tensorthaw import engine
from tensorthaw.kernels.series import peaks as kernels
from tensorthaw.monitor.detection.batches import Batch
from tensorthaw.monitor.detection.findings import MOST_LABELS
from tensorthaw.monitor.detection.keys import usual
from tensorthaw.monitor.detection.keys.usual import Usual

_MOST_SERIES, _MOST_BINS = 320, 2**20  # the second is of all series together
_MOST_NEWCOMERS = 32  # of a mode
_LEAST_A_DAY = 4.0  # occasions or amount: the silence of less proves nothing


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

    def with_newcomers(
        self, tables: list[Usual], days: float, peaks: np.ndarray
    ) -> tuple[Series, np.ndarray]:
        """With the busiest labels that have come since the fit; and each series' present number, or -1.

        `tables` are of the last so many `days`. `peaks` has each present series' busiest recent day.
        """
        keys, numbers = list(self.keys), [np.arange(*it) for it in pairwise([0, *self._firsts])]
        for groups, k in zip(self.groups, range(len(keys) - len(self.groups), len(tables)), strict=False):
            labels, (sums, seen) = keys[k].labels[0], (tables[k].sums, tables[k].labels[0])
            # A busy newcomer's spells are too strange to be among the ordinary ones.
            high = sums[usual.HIGH] * np.exp(sums[usual.HIGH_PEAKS][-1] / sums[usual.HIGH].clip(1e-9))
            others = ~np.isin(seen, labels)
            labels = np.append(labels, seen[others])
            rates = np.append(peaks[numbers[k + 1]], np.maximum(sums[usual.AMOUNT], high)[others] / days)
            kept = labels < len(groups)
            kept[len(numbers[k + 1]) :] = False
            kept[_busiest(rates * (labels >= len(groups)), _MOST_NEWCOMERS)] = True
            keys[k] = replace(keys[k], labels=labels[None, kept])
            numbers[k + 1] = np.append(numbers[k + 1], np.full(others.sum(), -1))[kept]
        return replace(self, keys=tuple(keys)), np.concatenate(numbers)

    @cached_property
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
        width, modes = batch.grid.bin, len(self.groups)
        first, last = (batch.times[[0, -1]] // width).tolist()
        shape = (last + 1 - first, 2, len(self))
        engine.check_memory(8 * math.prod(shape), "Following the totals over that period")
        sums, latest = np.zeros(shape), np.full(len(self), batch.times[0] - 1)
        parts = [(it, it.labels[0]) for it in batch.marginals] or [(batch, np.zeros_like(batch.times))]
        if modes > 1 and self.keys[0].labels.size:
            parts.append((batch, self.keys[0].find(batch.keys(usual.families(modes)[0]))))
        for (it, labels), series in zip(parts, self._of_labels, strict=False):
            edges = np.searchsorted(it.times, np.arange(first, last + 2) * width)
            labels = np.ascontiguousarray(labels, np.int64)
            kernels.add_to_series(labels, series, it.times, it.amounts, edges, latest, sums)
        return [(first, sums.astype(np.float32))]

    @cached_property
    def _of_labels(self) -> list[np.ndarray]:
        """For each mode and then for the chosen cells: a row of series for each label, and one for others."""
        modes, tables = len(self.groups), []
        singles = zip(self.keys[modes > 1 :], self._firsts[modes > 1 :], strict=False)
        for groups, (keys, first) in zip(self.groups, singles, strict=True):
            tables.append(own := np.full((max(len(groups), keys.labels.max(initial=0) + 1) + 1, 2), -1))
            own[: len(groups), 0], own[keys.labels[0], 1] = groups, first + np.arange(keys.labels.shape[1])
        tables[:1] = [np.pad(tables[0], ((0, 0), (0, 1))) if modes else np.zeros((1, 1))]  # with the whole
        if modes > 1:
            tables.append(np.append(np.arange(*self._firsts[:2]), -1)[:, None])
        return [it.astype(np.int16) for it in tables]

    def labels(self, series: int) -> tuple[tuple[int, ...], ...]:
        family = int(np.searchsorted(self._firsts, series, "right")) - 1
        if family < 0:
            return tuple(tuple(np.flatnonzero(it == series)[:MOST_LABELS].tolist()) for it in self.groups)
        labels = self.keys[family].labels[:, series - self._firsts[family]].tolist()
        named = dict(zip(usual.families(len(self.groups))[family], labels, strict=True))
        return tuple((named[k],) if k in named else () for k in range(len(self.groups)))

    def is_group(self, series: int) -> bool:
        return bool(0 < series < self._firsts[0])


def _busiest(rates: np.ndarray, count: int) -> np.ndarray:
    best = np.argsort(-rates, kind="stable")[: max(count, 0)]
    return np.sort(best[rates[best] >= _LEAST_A_DAY])
