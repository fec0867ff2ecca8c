"""What is usual for each cell and each label: how often it is active, and its peaks when it is.

A *key* is a cell or a label, and a *spell* is what one key does in one period. A spell is measured in
*occasions*, which are the distinct slices that hold its events, and in its amount. A message to a hundred
people is one occasion; a hundred messages are a hundred. Each is taken at its peak over several widths.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorthaw.kernels.series import peaks as kernels
from tensorthaw.monitor.detection.batches import Batch

WIDTHS = 3
_HALF_LIFE = 84  # days, of the recent spells: long enough for weekly ones to add up
_FEWEST_KEYS, _MOST_KEYS = 2**15, 2**18
_KEYS_A_SPELL = 0.4
_PRIOR_SPELLS = 2.0  # of a single event, which a key that is seldom active starts with
_ACCEPTED = 5.5, 7.5  # the recent high spells between which their level becomes the usual one
_SHAPE = 2.0  # of the negative binomial distribution of a peak
_LEAST_MEAN = 0.2  # of the events in a peak beyond its first

# The rows of `Usual.sums`. The first of them fade with time.
RECENT, HIGH, HIGH_PEAKS = 0, 1, slice(2, 2 + 2 * WIDTHS)
_FADING = HIGH_PEAKS.stop
SPELLS, AMOUNT, NOVELTY, PEAKS = _FADING, _FADING + 1, _FADING + 2, slice(_FADING + 3, 2 * _FADING + 1)


def families(modes: int) -> list[tuple[int, ...]]:
    """The modes that make each kind of key: the cell, and then each mode by itself."""
    singles: list[tuple[int, ...]] = [(k,) for k in range(modes)]
    return [tuple(range(modes)), *singles] if modes > 1 else singles


def fading(days: Any) -> Any:
    """What is left of a spell's weight among the recent ones after so many days."""
    return 0.5 ** (days / _HALF_LIFE)


def deviance(observed: np.ndarray, mean: np.ndarray, shape: np.ndarray | float) -> np.ndarray:
    """The log-likelihood ratio against a negative binomial distribution of that mean and shape."""
    own = observed * np.log(np.maximum(observed, 1e-30) / mean)
    return own - (observed + shape) * np.log((observed + shape) / (mean + shape))


def evidence(peaks: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio of `peaks` above the `usual` logarithms, given that the key is active."""
    ratios, several = np.zeros_like(peaks), np.flatnonzero(np.maximum(peaks[WIDTHS - 1], peaks[-1]) > 1)
    mean = np.exp(usual.take(several, axis=1)) - np.float32(1 - _LEAST_MEAN)
    ratios[:, several] = deviance(np.maximum(peaks.take(several, axis=1) - 1, mean), mean, _SHAPE)
    return ratios


@dataclass(frozen=True, eq=False)
class Spells:
    """A batch's entries grouped by period and key. `firsts` has an entry of each spell."""

    batch: Batch
    modes: tuple[int, ...]
    keys: np.ndarray
    of_entry: np.ndarray
    firsts: np.ndarray

    @classmethod
    def of(cls, batch: Batch, modes: tuple[int, ...]) -> Spells:
        keys = batch.keys(modes)
        of_entry, firsts, _ = kernels.number_keys(batch.by_period(keys))
        return cls(batch, modes, keys[firsts], of_entry, firsts)

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def runs(self) -> kernels.Runs:
        return kernels.Runs(self.of_entry, len(self), self.batch.times, self.batch.amounts)

    @cached_property
    def windows(self) -> tuple[np.ndarray, np.ndarray]:
        """The peaks, of at least 1, and the time at the centre of each, with a row a measure and width."""
        peaks, centres = (
            it.reshape(2 * WIDTHS, len(self)) for it in self.runs.peaks(self.batch.grid.reaches)
        )
        return np.maximum(peaks, 1), centres

    @property
    def peaks(self) -> np.ndarray:
        return self.windows[0]

    @cached_property
    def logs(self) -> np.ndarray:
        return np.log(self.peaks)

    @cached_property
    def amounts(self) -> np.ndarray:
        return np.bincount(self.of_entry, self.batch.amounts, len(self))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of a value of each entry, weighted by the amounts."""
        return np.bincount(self.of_entry, values * self.batch.amounts, len(self)) / self.amounts

    def sums(self, ordinary: np.ndarray | float = 1.0, novelty: np.ndarray | float = 0.0) -> np.ndarray:
        """What each spell adds to the lasting rows of `Usual.sums`, with the weight `ordinary`."""
        sums = np.zeros((PEAKS.stop, len(self)), np.float32)
        sums[SPELLS], sums[AMOUNT], sums[NOVELTY], sums[PEAKS] = 1, self.amounts, novelty, self.logs
        sums[_FADING:] *= np.asarray(ordinary, np.float32)
        return sums

    def table(self, sums: np.ndarray) -> Usual:
        """With a column for each spell, which `Usual.joined` adds up."""
        return Usual(self.batch.labels[self.modes[0] : self.modes[-1] + 1, self.firsts], sums)


@dataclass(frozen=True, eq=False)
class Usual:
    """Sums over the spells of some keys. Both arrays have a column a key.

    `SPELLS` counts the ordinary spells, with their `AMOUNT`, the mean `NOVELTY` of their cells, and the
    logarithms of their `PEAKS`. `RECENT` counts all spells, and `HIGH` those well above the ordinary ones,
    with the logarithms of their `HIGH_PEAKS`. Sums add up, so a pass can make them in any order.
    """

    labels: np.ndarray
    sums: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Usual], lasting: bool = False) -> Usual:
        """Their sum. Of too many keys, those stay that have been active most, and most recently.

        A `lasting` table has fewer keys than recent spells, so that its size doesn't follow the history.
        """
        recent = int(sum(it.sums[RECENT].sum() for it in parts) * _KEYS_A_SPELL)
        most = min(max(recent, _FEWEST_KEYS), _MOST_KEYS) if lasting else _MOST_KEYS
        labels = np.concatenate([it.labels for it in parts], axis=1, dtype=np.int32)
        numbers, firsts, _ = kernels.number_keys(kernels.keys_of(labels))
        if len(firsts) > most:
            weights = [
                it.sums[RECENT] + it.sums[SPELLS] / 10 + np.log1p(it.sums[AMOUNT]) / 100 for it in parts
            ]
            kept = np.sort(np.argpartition(-np.bincount(numbers, np.concatenate(weights)), most)[:most])
            places = np.full(len(firsts), -1, np.int32)
            places[kept] = np.arange(len(kept))
            numbers, firsts = places[numbers], firsts[kept]
        sums, edges = (
            np.zeros((PEAKS.stop, len(firsts)), np.float32),
            np.cumsum([it.sums.shape[1] for it in parts]),
        )
        for it, own in zip(parts, np.split(numbers, edges[:-1]), strict=True):
            kernels.add_columns(sums, own, np.ascontiguousarray(it.sums))
        return cls(labels[:, firsts], sums)

    def faded(self, factor: float) -> Usual:
        sums = self.sums.copy()
        sums[:_FADING] *= factor
        return replace(self, sums=sums)

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        keys = kernels.keys_of(self.labels)
        return keys, kernels.number_keys(keys)[2]

    @cached_property
    def _column_of_label(self) -> np.ndarray:
        columns = np.full(self.labels.max(initial=0) + 2, -1, np.int32)
        columns[self.labels[0]] = np.arange(self.labels.shape[1])
        return columns

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The column of each key, or -1."""
        if len(self.labels) == 1:
            return self._column_of_label.take(keys.view(np.int64), mode="clip")
        return kernels.find_keys(*self._index, keys)

    def amount(self, labels: Sequence[Sequence[int]]) -> float:
        """The ordinary amount of the keys that have one of those labels in each mode."""
        if math.prod(map(len, labels)) < self.labels.shape[1] / 8:
            columns = self.find(kernels.keys_of(np.array(np.meshgrid(*labels)).reshape(len(labels), -1)))
            return float(self.sums[AMOUNT, columns[columns >= 0]].sum())
        named = [np.isin(row, own) for row, own in zip(self.labels, labels, strict=True)]
        return float(self.sums[AMOUNT, np.all(named, axis=0)].sum())

    def take(self, columns: np.ndarray) -> np.ndarray:
        """Those columns of the sums, with zeros for -1."""
        if not self.sums.size:
            return np.zeros((PEAKS.stop, len(columns)), np.float32)
        sums = self.sums.take(columns, axis=1)
        sums *= columns >= 0
        return sums


def ordinary_peaks(sums: np.ndarray, periods: float) -> np.ndarray:
    """The logarithms of the typical peaks of the ordinary spells, which were seen in that many periods."""
    spells = sums[SPELLS]
    idle = np.clip(1 - spells / np.float32(max(periods, 1)), 0.01, 1)
    return sums[PEAKS] / (spells + _PRIOR_SPELLS * idle)


def usual_peaks(sums: np.ndarray, periods: float, periods_a_day: float) -> np.ndarray:
    """Likewise, but raised to the level of the high spells where those have gone on for long enough."""
    logs, (least, most) = ordinary_peaks(sums, periods), _ACCEPTED
    lasting = np.flatnonzero(sums[HIGH] > least * periods_a_day)
    high = sums[:, lasting]
    accepted = np.minimum((high[HIGH] / periods_a_day - least) / (most - least), 1)
    logs[:, lasting] += accepted * np.maximum(high[HIGH_PEAKS] / high[HIGH] - logs[:, lasting], 0)
    return logs
