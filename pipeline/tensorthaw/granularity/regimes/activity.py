"""Each component's activity in each bin of time: the small table on which cycles and windows are found."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tensorthaw.partition import Partition

TINY = 1e-100
_PROFILE_PRIOR = 4.0  # events a phase, toward the overall cycle


@dataclass(frozen=True, eq=False)
class Activity(ABC):
    """`sums[b, r]` is component r's total in bin b, and is expected to be `exposure[b, r]` times its rate."""

    sums: np.ndarray
    exposure: np.ndarray

    def __len__(self) -> int:
        return len(self.sums)

    def merge(self, partition: Partition) -> Self:
        """The table with a row for each window of `partition`."""
        if len(partition) == len(self):
            return self
        sums, exposure = (np.add.reduceat(each, partition.edges[:-1]) for each in (self.sums, self.exposure))
        return replace(self, sums=sums, exposure=exposure)

    def only(self, kept: np.ndarray) -> Self:
        """The table with the rows that aren't `kept` unobserved."""
        return replace(self, sums=self.sums * kept[:, None], exposure=self.exposure * kept[:, None])

    def others(self, groups: np.ndarray, folds: np.ndarray) -> Self:
        """For each row, the totals of the rows that are in its group but not in its fold."""
        parts, part = np.unique(groups * (folds.max() + 1) + folds, return_inverse=True)
        sums, exposure = (
            group_sums(each, groups, groups.max() + 1)[groups] - group_sums(each, part, len(parts))[part]
            for each in (self.sums, self.exposure)
        )
        return replace(self, sums=sums, exposure=exposure.clip(0))

    @property
    def rates(self) -> np.ndarray:
        return self.sums / (self.exposure + TINY)

    @property
    def mean(self) -> np.ndarray:
        """Each component's rate over the whole table."""
        return self.sums.sum(axis=0) / (self.exposure.sum(axis=0) + TINY)

    def contrasts(self, width: int, windows: Partition) -> tuple[np.ndarray, np.ndarray]:
        """How runs of `width` rows differ from the next run in their window, and the model's variance."""
        starts = np.arange(0, len(self) - 2 * width + 1, max(width // 4, 1))
        starts = starts[windows.window_of(starts) == windows.window_of(starts + 2 * width - 1)]
        sums, exposure = running(self.sums), running(self.exposure)
        both, whole = (each[starts + 2 * width] - each[starts] for each in (sums, exposure))
        share = (exposure[starts + width] - exposure[starts]) / (whole + TINY)
        variances = replace(self, sums=both, exposure=whole).information * share * (1 - share)
        return sums[starts + width] - sums[starts] - both * share, variances

    @property
    @abstractmethod
    def information(self) -> np.ndarray:
        """The variance of each sum under the plain model, which is also how much data it stands for."""

    @abstractmethod
    def effect(self, sums: np.ndarray, expected: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        """The effect of each phase whose bins have those totals, where `expected` is without the effect."""

    @abstractmethod
    def adjust(self, effects: np.ndarray) -> Self:
        """The table whose rates are free of those effects, one a row: the seasonal adjustment."""

    @abstractmethod
    def losses(self, rates: np.ndarray) -> np.ndarray:
        """Each sum's deviance at those rates, up to a term that depends on the data alone."""

    @abstractmethod
    def estimate(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        """The rates, drawn toward `mean` where a row has little data."""


@dataclass(frozen=True, eq=False)
class Counts(Activity):
    """Events, shared among the components. A cycle multiplies the exposure.

    `sharpening` is by how much the shares of overlapping components vary less than true counts would.
    """

    sharpening: float = 1.0

    @property
    def information(self) -> np.ndarray:
        return self.sums

    def effect(self, sums: np.ndarray, expected: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        overall = (sums.sum(axis=1, keepdims=True) + 0.5) / (expected.sum(axis=1, keepdims=True) + 0.5)
        return (sums + _PROFILE_PRIOR) / (expected + _PROFILE_PRIOR / overall)

    def adjust(self, effects: np.ndarray) -> Self:
        return replace(self, exposure=self.exposure * effects)

    def losses(self, rates: np.ndarray) -> np.ndarray:
        expected = rates * self.exposure
        return 2 * (expected - self.sums * np.log(expected + TINY))

    def estimate(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        prior = dispersion / 2
        return (self.sums + prior) / (self.exposure + prior / (mean + TINY))


@dataclass(frozen=True, eq=False)
class Means(Activity):
    """Measurements less their cells' means, on orthonormal patterns. A cycle adds to them.

    A variance below `rounding` is an error of arithmetic.
    """

    rounding: float = TINY

    @property
    def information(self) -> np.ndarray:
        return self.exposure

    def effect(self, sums: np.ndarray, expected: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        return (sums - expected) / np.maximum(exposure, 1)

    def adjust(self, effects: np.ndarray) -> Self:
        return replace(self, sums=self.sums - self.exposure * effects)

    def losses(self, rates: np.ndarray) -> np.ndarray:
        return (self.sums - rates * self.exposure) ** 2 / (self.exposure + TINY)

    def estimate(self, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        return np.where(self.exposure > 1e-6, self.rates, mean)


def running(rows: np.ndarray) -> np.ndarray:
    """The sums of the first 0, 1, 2, ... of the rows."""
    sums = np.zeros((len(rows) + 1, *rows.shape[1:]))
    np.cumsum(rows, axis=0, out=sums[1:])
    return sums


def running_at(rows: np.ndarray, partition: Partition, slices: np.ndarray) -> np.ndarray:
    """The sum up to each of `slices`, where each row is spread evenly over its window of `partition`."""
    windows = np.minimum(partition.window_of(slices), len(partition) - 1)
    parts = (slices - partition.edges[windows]) / partition.lengths[windows]
    return running(rows)[windows] + (rows[windows].T * parts).T


def group_sums(rows: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The sum of the rows in each of `count` groups."""
    places = groups[:, None] * rows.shape[1] + np.arange(rows.shape[1])
    return np.bincount(places.ravel(), rows.ravel(), count * rows.shape[1]).reshape(count, -1)
