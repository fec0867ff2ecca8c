"""What the weeks before lead one to expect of the totals.

A total's mean is a level times a weekly profile, and its variance is that of a negative binomial count of
batches. The level is a median, and days that stand out are left out of the profile. So an incident teaches
nothing, while a change that lasts for over half of the level's days becomes the norm.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tensorthaw.monitor.detection.grid import Grid
from tensorthaw.monitor.detection.totals.table import TRAINING_DAYS, Totals

WIDTHS = (1, 3, 8, 24, 48)
"""The windows that are tested, in bins."""

LEVEL_DAYS = 15
_REFIT_DAYS = 28
_PSEUDO_COUNTS = (2.0, 10.0)  # for a day of the week or an hour of the day, and for an hour of the week
_STRANGE_WEIGHT = 0.02
_LEAST_LEVEL = 2.0  # a day
_MOST_SHAPE = 1000.0
_CLIP = 6.0  # variances, beyond which a squared residual counts no more


@dataclass(frozen=True, eq=False)
class Expectation:
    """`means` like the sums of some totals, which are 0 where nothing can be said.

    The variance of a window's sum is `sizes` times its mean, plus its squared mean over `shapes`. Both are by
    day, measure and series, and `shapes` has the widths after the days. `later` has the least and the
    greatest ratio of a level that hindsight allows to the level of `means`, likewise.
    """

    means: np.ndarray
    sizes: np.ndarray
    shapes: np.ndarray
    later: np.ndarray


def expect(grid: Grid, judged: Totals, past: Totals, hindsight: bool) -> Expectation:
    """The expectation of each day of `judged` from the days before it in `past`, which may include it.

    With `hindsight` the profile is that of the weeks around, and so is the level of the first days.
    """
    usable, count = past.usable(), len(judged.days)
    means = np.zeros_like(judged.sums)
    sizes = np.ones((count, *means.shape[2:]), np.float32)
    shapes = np.ones((count, len(WIDTHS), *means.shape[2:]), np.float32)
    later = np.ones((2, *sizes.shape), np.float32)
    before = np.searchsorted(past.days[usable], judged.days)
    for days, trained, known in _seasons(before, len(usable)) if hindsight else _refits(before):
        training, own = past.where(usable[trained]), judged.where(days)
        if not (len(own.days) and training.sums[..., 0].any()):
            continue
        profile = _Profile.fit(grid, training)
        levels = _Levels.fit(grid, past.where(usable[known]), profile)
        level = levels.before(own.days)
        is_busy = level.max(axis=1, keepdims=True) * grid.bins_a_day >= _LEAST_LEVEL
        means[days] = profile.at(grid, own) * (level * is_busy)[:, None]
        fitted = profile.at(grid, training) * levels.around(training.days)[:, None]
        sizes[days], shapes[days] = _dispersion(training.sums, fitted)
        if hindsight:
            ratios = np.array([level, levels.around(own.days), levels.after(own.days)]) / level.clip(1e-9)
            later[:, days] = ratios.min(axis=0), ratios.max(axis=0)
    if hindsight and (judged_days := means[..., 0].any(axis=(1, 2))).any():
        # One stormy season must not make its findings weaker than those of the others.
        shapes[:] = np.median(shapes[judged_days], axis=0)
    means[grid.clock_changes(judged.days, judged.sums[..., 1, 0], means[..., 1, 0])] = 0
    return Expectation(means, sizes, shapes, later)


def _seasons(before: np.ndarray, usable: int) -> Iterator[tuple[slice, slice, slice]]:
    """Stretches of the judged days, each with the usable days that give its profile, and its levels.

    `before` has the number of usable days before each judged one.
    """
    edges = np.linspace(0, usable, max(round(usable / TRAINING_DAYS), 1) + 1).astype(int).tolist()
    cuts = [0, *np.searchsorted(before, edges[1:-1]).tolist(), len(before)]
    for (start, stop), days in zip(pairwise(edges), pairwise(cuts), strict=True):
        yield slice(*days), slice(start, stop), slice(max(start - 2 * LEVEL_DAYS, 0), stop + 2 * LEVEL_DAYS)


def _refits(before: np.ndarray) -> Iterator[tuple[slice, slice, slice]]:
    """Likewise, from the past alone."""
    first = 0
    while first < len(before):
        days = slice(first, int(np.searchsorted(before, before[first] + _REFIT_DAYS)))
        stop = max(before[first], 1)
        start, first = max(stop - TRAINING_DAYS, 0), days.stop
        yield days, slice(start, stop), slice(start, max(stop, before[days][-1]))


@dataclass(frozen=True, eq=False)
class _Profile:
    """A `table` by hour of the week, measure and series, if the grid has those. It is 0 where unknown."""

    table: np.ndarray | None = None

    @classmethod
    def fit(cls, grid: Grid, totals: Totals) -> _Profile:
        if (hours := grid.hours_of_week(totals.days)) is None:
            return cls()
        observed, covered = totals.sums, totals.covered[:, :, None, None]
        known = grid.comparable_hours(hours[totals.covered > 0.25])[:, None, None]
        # The first round has no profile to take the levels by. No flood can rule a mean of square roots.
        typical = np.square(np.sqrt(observed).sum(axis=(0, 1)) / covered.sum())
        levels = _Levels.fit(grid, totals, cls()).around(totals.days)[:, None] + 0.01 * typical + 0.1
        busiest = levels * np.quantile(observed.max(axis=1) / levels[:, 0], 0.75, axis=0).clip(2)
        counts, weekly = np.minimum(observed, 2 * busiest + 1), len(totals.days) >= 14
        rough = cls(known * _backfit(hours, counts, covered * levels, weekly))
        levels = _Levels.fit(grid, totals, rough).around(totals.days)[:, None]
        means = rough.at(grid, totals) * levels
        # A day that stands out still tells of a day of the week that has no other. An outage tells nothing.
        weights = np.where(_stands_out(observed, means), np.float32(_STRANGE_WEIGHT), np.float32(1))
        weights = weights * (observed[..., 1:, :1] >= 0.05 * means[..., 1:, :1] - 1)
        counts = np.minimum(observed, 4 * means + (2 * busiest + 1)) * weights
        return cls(known * _backfit(hours, counts, covered * levels * weights))

    def at(self, grid: Grid, totals: Totals) -> np.ndarray:
        """The profile in the observed part of each bin of `totals`."""
        covered = totals.covered[:, :, None, None]
        if self.table is None:
            return np.broadcast_to(covered, totals.sums.shape)
        return np.asarray(covered * self.table[grid.hours_of_week(totals.days)])


def _stands_out(observed: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The days whose total, or whose course through the bins, is far further from the mean than most are."""
    totals = np.sqrt(observed.sum(axis=1) + 0.5) - np.sqrt(means.sum(axis=1) + 0.5)
    misses = np.abs([totals, np.abs(np.sqrt(observed) - np.sqrt(means)).mean(axis=1)])
    return np.asarray(np.any(misses > 5 * np.median(misses, axis=1, keepdims=True) + 1, axis=0))[:, None]


def _backfit(hours: np.ndarray, counts: np.ndarray, exposure: np.ndarray, weekly: bool = True) -> np.ndarray:
    """The product of factors for the day of the week, the hour of the day and, if `weekly`, of the week.

    The parts' start from the whole's, to which few events leave them close.
    """
    from scipy.sparse import csr_array

    size, shape = hours.size, counts.shape[2:]
    summing = csr_array((np.ones(size, np.float32), (hours.ravel(), np.arange(size))), (168, size))
    n, mean = ((summing @ it.reshape(size, -1)).reshape(7, 24, *shape) for it in (counts, exposure))
    mean = mean * n.sum(axis=(0, 1)) / mean.sum(axis=(0, 1)).clip(1e-9)
    factors = []
    for over in [(1,), (0,), *[()] * weekly, (1,)]:
        prior = _PSEUDO_COUNTS[not over]
        observed, expected = n.sum(axis=over, keepdims=True), mean.sum(axis=over, keepdims=True)
        weak = prior / 8 if over else prior  # the whole may well be idle at night
        whole = (observed[..., :1] + weak) / (expected[..., :1] + weak)
        factors.append(whole * (observed + prior) / (expected * whole + prior))
        mean = mean * factors[-1]
    return np.asarray(math.prod(factors), np.float32).reshape(168, *shape)


@dataclass(frozen=True, eq=False)
class _Levels:
    """Running `medians` of the sums over the profile, each of `width` of the full `days`."""

    days: np.ndarray
    medians: np.ndarray
    width: int

    @classmethod
    def fit(cls, grid: Grid, totals: Totals, profile: _Profile) -> _Levels:
        daily, weights = totals.sums.sum(axis=1), profile.at(grid, totals).sum(axis=1)
        whole = weights[:, 0, 0]
        full = np.flatnonzero((whole >= 0.4 * np.quantile(whole, 0.75)) & (whole > 0) & (daily[:, 0, 0] > 0))
        if not len(full):
            return cls(full, np.zeros_like(daily[:1]), 0)
        ratios, width = daily[full] / weights[full].clip(1e-9), min(LEVEL_DAYS, len(full))
        windows = np.sort(np.lib.stride_tricks.sliding_window_view(ratios, width, axis=0), axis=-1)
        return cls(totals.days[full], windows[..., (width - 1) // 2 : width // 2 + 1].mean(axis=-1), width)

    def before(self, days: np.ndarray) -> np.ndarray:
        return self.after(days, self.width)

    def around(self, days: np.ndarray) -> np.ndarray:
        return self.after(days, self.width // 2)

    def after(self, days: np.ndarray, earlier: int = 0) -> np.ndarray:
        """The level from each of those days on, or from so many full days `earlier`."""
        return self.medians.take(np.searchsorted(self.days, days) - earlier, axis=0, mode="clip")


def _window_sums(values: np.ndarray, width: int) -> np.ndarray:
    """Over each `width` rows, and then over the rest."""
    if width == 1:
        return values
    whole, rest = np.split(values, [len(values) - len(values) % width])
    sums = whole.reshape(-1, width, *values.shape[1:]).sum(axis=1)
    return np.concatenate([sums, rest.sum(axis=0, keepdims=True)]) if len(rest) else sums


def _dispersion(observed: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `sizes` and `shapes` of an `Expectation`, by moments of residuals that are clipped."""
    days = len(observed)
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
        # Few days can't show that the rate is steady.
        shapes.append(1 / (noise + 0.3 / days**2))
    return sizes, np.array(shapes)
