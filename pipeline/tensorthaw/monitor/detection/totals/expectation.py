"""Totals by the bin, and what the weeks before lead one to expect of them.

A total's mean is a level times a weekly profile, and its variance is that of a negative binomial count of
batches. The level is a median, and days that stand out are left out of the profile. So an incident teaches
nothing, while a change that lasts for over half of the level's days becomes the norm.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.monitor.detection.grid import Grid

WIDTHS = (1, 3, 8, 24, 48)
"""The windows that are tested, in bins."""

_TRAINING_DAYS, _REFIT_DAYS, _LEVEL_DAYS = 84, 28, 15
_SILENT_DAYS = 4  # in a row: a gap in the data, not the quiet end of a week
_PSEUDO_COUNTS = (2.0, 2.0, 10.0)  # for the day of the week, the hour of the day, and the hour of the week
_LEAST_LEVEL = 2.0  # a day
_MOST_SHAPE = 1000.0
_CLIP = 6.0  # variances, beyond which a squared residual counts no more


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
        starts = self.days[:, None] * grid.day + np.arange(grid.bins_a_day) * grid.bin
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
        # An index would put the series outermost in memory, and leave NumPy with inner loops of two.
        return Totals(self.days, self.sums.take(series, axis=-1), self.covered)

    def plus(self, other: Totals) -> Totals:
        days = np.union1d(self.days, other.days)
        sums, covered = (np.zeros((len(days), *it.shape[1:]), np.float32) for it in (self.sums, self.covered))
        for it in (self, other):
            sums[np.searchsorted(days, it.days)] += it.sums
            covered[np.searchsorted(days, it.days)] += it.covered
        return Totals(days, sums, covered.clip(max=1))

    def usable(self) -> np.ndarray:
        """The positions of the days to learn from: those observed, but for long silences."""
        observed = np.flatnonzero(self.covered.any(axis=1))
        busy = self.sums[observed, :, 0, 0].any(axis=1)
        runs = np.cumsum(busy)
        return observed[busy | (np.bincount(runs, ~busy)[runs] < _SILENT_DAYS)]

    def recent(self) -> Totals:
        """As many of the last days as the next expectation needs."""
        first = self.usable()[-_TRAINING_DAYS - 1 :]
        return self.where(np.union1d(first, np.arange(len(self.days))[-_SILENT_DAYS:]))


@dataclass(frozen=True, eq=False)
class Expectation:
    """`means` like the sums of some totals, which are 0 where nothing can be said.

    The variance of a window's sum is `sizes` times its mean, plus its squared mean over `shapes`. Both are by
    day, measure and series, and `shapes` has the widths after the days. So is `daily`, the mean sum of a day.
    """

    means: np.ndarray
    sizes: np.ndarray
    shapes: np.ndarray
    daily: np.ndarray


def expect(grid: Grid, judged: Totals, past: Totals, hindsight: bool) -> Expectation:
    """The expectation of each day of `judged` from the days before it in `past`, which may include it.

    With `hindsight`, the first days, which have too few before them, go by those that follow.
    """
    usable, count = past.usable(), len(judged.days)
    means = np.zeros_like(judged.sums)
    sizes = np.ones((count, *means.shape[2:]), np.float32)
    shapes = np.ones((count, len(WIDTHS), *means.shape[2:]), np.float32)
    daily = np.zeros_like(sizes)
    before = np.searchsorted(past.days[usable], judged.days)
    first = 0
    while first < count:
        stop = max(before[first], _TRAINING_DAYS if hindsight else 1)
        days = slice(first, int(np.searchsorted(before, max(before[first] + _REFIT_DAYS, stop * hindsight))))
        start, first = max(stop - _TRAINING_DAYS, 0), days.stop
        training = past.where(usable[start:stop])
        if not training.sums.any():
            continue
        profile = _Profile.fit(grid, training)
        known = past.where(usable[start : max(stop, before[days][-1])])
        shares = profile.at(grid, known)
        levels = _levels(known, shares)
        own = levels[np.searchsorted(known.days, judged.days[days])]
        daily[days] = own * grid.bins_a_day
        own = own * (daily[days].max(axis=1, keepdims=True) >= _LEAST_LEVEL)
        means[days] = profile.at(grid, judged.where(days)) * own[:, None]
        fitted = shares[: len(training.days)] * levels[: len(training.days), None]
        sizes[days], shapes[days] = _dispersion(training.sums, fitted)
    return Expectation(means, sizes, shapes, daily)


@dataclass(frozen=True, eq=False)
class _Profile:
    """The product of a factor for each of the grid's phases. It is 0 on a day of the week never observed."""

    factors: list[np.ndarray]

    @classmethod
    def fit(cls, grid: Grid, totals: Totals) -> _Profile:
        keys, shape = [it.ravel() for it in grid.phases(totals.days)], totals.sums.shape
        profile = cls([])
        if not keys:
            return profile
        observed, covered = totals.sums, totals.covered[:, :, None, None]
        # The first round sees each day's share of the square roots, which no flood can rule.
        levels = np.square(np.sqrt(observed).sum(axis=(0, 1)) / covered.sum()) + 0.5
        busiest = np.quantile(observed.max(axis=1), 0.75, axis=0)
        counts, exposure = np.minimum(observed, 2 * busiest + 1), covered * levels
        for last in (False, True):
            factors = _backfit(keys, counts.reshape(-1, *shape[2:]), exposure.reshape(-1, *shape[2:]))
            factors[0] *= (
                np.bincount(keys[0], totals.covered.ravel(), 168)[:, None, None] >= grid.bins_a_day / 4
            )
            profile = cls(factors)
            if last:
                break
            shares = profile.at(grid, totals)
            levels = _levels(totals, shares)[:-1, None]
            means = shares * levels
            daily, usual = observed.sum(axis=1, keepdims=True), means.sum(axis=1, keepdims=True)
            misses = np.abs(np.sqrt(daily + 0.5) - np.sqrt(usual + 0.5))
            ordinary = misses <= 5 * np.median(misses, axis=0) + 1
            counts = np.minimum(observed, 4 * means + 2 * busiest + 1) * ordinary
            exposure = covered * levels * ordinary
        return profile

    def at(self, grid: Grid, totals: Totals) -> np.ndarray:
        """The profile in the observed part of each bin of `totals`."""
        covered, keys = totals.covered[:, :, None, None], grid.phases(totals.days)
        if not keys:
            return np.broadcast_to(covered, totals.sums.shape)
        # The last key tells the others.
        hours = np.arange(168)
        rows = [hours // 24, hours % 24, hours] if len(keys) > 1 else [hours]
        table = math.prod(factor[at] for factor, at in zip(self.factors, rows, strict=True))
        return covered * table[keys[-1]]  # type: ignore[index]


def _backfit(keys: list[np.ndarray], counts: np.ndarray, exposure: np.ndarray) -> list[np.ndarray]:
    """A factor for each key. The parts' start from the whole's, to which few events leave them close."""
    from scipy.sparse import csr_array

    hours = keys[2] if len(keys) > 1 else keys[0] * 24
    summing = csr_array((np.ones(len(hours), np.float32), (hours, np.arange(len(hours)))), (168, len(hours)))
    n, mean = ((summing @ it.reshape(len(it), -1)).reshape(7, 24, *it.shape[1:]) for it in (counts, exposure))
    mean = mean * n.sum(axis=(0, 1)) / mean.sum(axis=(0, 1)).clip(1e-9)
    factors = []
    for over, prior in zip([(1,), (0,), ()], _PSEUDO_COUNTS, strict=True):
        observed, expected = n.sum(axis=over, keepdims=True), mean.sum(axis=over, keepdims=True)
        whole = (observed[..., :1] + prior) / (expected[..., :1] + prior)
        factor = whole * (observed + prior) / (expected * whole + prior)
        mean = mean * factor
        factors.append(np.resize(factor.astype(np.float32), (168, *counts.shape[1:])))
    return factors[: len(keys)]


def _levels(totals: Totals, shares: np.ndarray) -> np.ndarray:
    """Before each day and after the last: the median of the last full days' sums over their `shares`."""
    daily, weights = totals.sums.sum(axis=1), shares.sum(axis=1)
    whole = weights[:, 0, 0]
    full = np.flatnonzero((whole >= 0.4 * np.quantile(whole, 0.75)) & (whole > 0) & (daily[:, 0, 0] > 0))
    if not len(full):
        return np.zeros((len(daily) + 1, *daily.shape[1:]), np.float32)
    ratios, width = daily[full] / weights[full].clip(1e-9), min(_LEVEL_DAYS, len(full))
    windows = np.sort(np.lib.stride_tricks.sliding_window_view(ratios, width, axis=0), axis=-1)
    medians = windows[..., (width - 1) // 2 : width // 2 + 1].mean(axis=-1)
    return medians[(np.searchsorted(full, np.arange(len(daily) + 1)) - width).clip(0)]


def _window_sums(values: np.ndarray, width: int) -> np.ndarray:
    """Over each `width` rows, and then over the rest."""
    if width == 1:
        return values
    whole, rest = np.split(values, [len(values) - len(values) % width])
    sums = whole.reshape(-1, width, *values.shape[1:]).sum(axis=1)
    return np.concatenate([sums, rest.sum(axis=0, keepdims=True)]) if len(rest) else sums


def _dispersion(observed: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `sizes` and `shapes` of an `Expectation`, by moments of residuals that are clipped."""
    observed, means = (it.reshape(-1, *it.shape[2:]) for it in (observed, means))
    observed = observed * (means > 0)
    squares, sizes = np.square(observed - means), np.ones(means.shape[1:], np.float32)
    # Batches show where the mean is small. Where it is large, so does noise in the rate.
    weights = 1 / (1 + means)
    expected = np.sum(means * weights, axis=0) + 1
    for _ in range(3):
        clipped = np.minimum(squares, _CLIP * sizes * (means + sizes))
        sizes = np.maximum(np.einsum("b...,b...->...", clipped, weights) / expected, 1)
    shapes = []
    for width in WIDTHS:
        n, mean = _window_sums(observed, width), _window_sums(means, width)
        squares, counting, noise = np.square(n - mean), sizes * mean, np.float32(0.01)
        rates = np.square(mean)
        usual, scale = counting.sum(axis=0, dtype=float), rates.sum(axis=0).clip(1e-9)
        for _ in range(3):
            clipped = np.minimum(squares, _CLIP * (counting + noise * rates))
            noise = ((clipped.sum(axis=0, dtype=float) - usual) / scale).clip(0).astype(np.float32)
            noise += 1 / _MOST_SHAPE
        # Few windows can't show that the rate is steady.
        shapes.append(1 / (noise + 0.1 / len(n) ** 2))
    return sizes, np.array(shapes)
