"""The tests of totals: which windows have too much or too little, and how surely."""

from __future__ import annotations

import numpy as np

from tensorthaw.monitor.detection.grid import Grid
from tensorthaw.monitor.detection.keys.usual import deviance
from tensorthaw.monitor.detection.totals.expectation import WIDTHS, Expectation
from tensorthaw.monitor.detection.totals.table import Totals
from tensorthaw.monitor.detection.totals.windows import Cumulative, Windows

_LEAST = 2.0  # evidence
_LAGS = np.array([*range(1, 15), 21])  # days
_DAY = 24  # bins
# Of the evidence at each of the widths. Narrow windows are many, and their noise has heavier tails.
_WEIGHTS = 0.7, 0.7, 0.7, 1.3, 1.3
_STEPS = 1, 1, 2, 3, 6  # between the windows
_OUTAGE_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48)
_OUTAGE = 0.25  # the most that is left of the expected
_FEWEST_MISSING = 12.0  # fewer are missing by chance
_LOOSE_SHAPE = 3.0  # of a level that may well be half or twice the usual, as on a quiet day
_HOLE_SHAPE = 12.0  # of the rate in a window, given that of its day


class Tests:
    """Of the `judged` totals, whose first series is the whole. They are among the `past` ones."""

    def __init__(self, grid: Grid, judged: Totals, past: Totals, expectation: Expectation) -> None:
        self._expectation, self._bins_a_day = expectation, grid.bins_a_day
        self._observed = Cumulative(judged.sums * (expectation.means > 0))
        self._expected, self._past = Cumulative(expectation.means), Cumulative(past.sums)
        self._slack = int(grid.has_week and grid.bins_a_day >= _DAY)
        earlier, usable = judged.days[:, None] - _LAGS, past.usable()
        self._earlier = np.searchsorted(past.days, earlier).clip(max=len(past.days) - 1)
        self._known = np.isin(earlier, past.days[usable[past.covered[usable].mean(axis=1) > 0.5]])

    def deviations(self) -> Windows:
        """Too much or too little in any series, by the negative binomial likelihood ratio."""
        return Windows.joined([self._deviations(k, width) for k, width in enumerate(WIDTHS)])

    def losses(self) -> Windows:
        """Where next to nothing is left of the whole.

        A quiet day's total varies far more than a busy one's, but even so is seldom a tenth of the usual.
        """
        return Windows.joined([self._outages(width, given_day=False) for width in _OUTAGE_WIDTHS])

    def holes(self) -> Windows:
        """Likewise, given the rest of the day around. A holiday is low all through, and so is no hole."""
        return Windows.joined([self._outages(it, given_day=True) for it in _OUTAGE_WIDTHS if it < _DAY])

    def _deviations(self, k: int, width: int) -> Windows:
        """A part is not blamed for what the rest of the whole does too."""
        step, sizes, shapes = _STEPS[k], self._expectation.sizes, self._expectation.shapes[:, k]
        stops = np.arange(step, self._observed.bins + step, step).clip(max=self._observed.bins)
        days = (stops - 1) // self._bins_a_day
        n, mean = (it.before(stops, width).astype(np.float32) for it in (self._observed, self._expected))
        # This bounds the evidence from above.
        least = np.minimum(n, mean)
        variances = (sizes[days] + least / shapes[days]) * np.maximum(least, mean / 2)
        at, measure, series = np.nonzero(np.square(n - mean) > 4 * _LEAST * variances + 1)
        own, usual = n[at, measure, series].astype(float), mean[at, measure, series].clip(0.05)
        rest = (n[at, measure, 0] - own + 1).clip(1) / (mean[at, measure, 0] - usual + 1).clip(1)
        factors = np.where(own > usual, np.maximum(rest, 1), np.minimum(rest, 1))
        shape, weight = shapes[days[at], measure, series], _WEIGHTS[k]
        return self._judged(stops[at], width, measure, series, factors, shape, weight)

    def _outages(self, width: int, given_day: bool) -> Windows:
        every = np.arange(1, self._observed.bins + 1)[:, None], width, np.arange(2), 0
        n, mean = self._observed.before(*every), self._expected.before(*every)
        at, measure = np.nonzero((n < _OUTAGE * mean) & (mean - 2 * n > _FEWEST_MISSING))
        stops, series = at + 1, np.zeros_like(at)
        factors, shapes, weight = np.ones(len(at)), np.full(len(at), _LOOSE_SHAPE), 1.0
        if given_day:
            day = stops + (_DAY - width) // 2, _DAY, measure, series
            size = self._expectation.sizes[at // self._bins_a_day, measure, 0]
            around = (self._observed.before(*day) - n[at, measure]) / size + 1
            factors = np.minimum(around / ((self._expected.before(*day) - mean[at, measure]) / size + 1), 1)
            shapes = 1 / (1 / around + 1 / _HOLE_SHAPE)
        elif width < _DAY:
            weight = _WEIGHTS[0]
        return self._judged(stops, width, measure, series, factors, shapes, weight)

    def _judged(
        self,
        stops: np.ndarray,
        width: int,
        measure: np.ndarray,
        series: np.ndarray,
        factors: np.ndarray,
        shapes: np.ndarray,
        weight: float,
    ) -> Windows:
        """Those of the windows that deviate from `factors` times their means.

        None is blamed for what keeps recurring, nor for a cycle that is an hour early or late, as one in UTC
        is after the clocks have changed.
        """
        starts, columns = (stops - width).clip(0), (measure, series)
        first, last = starts // self._bins_a_day, (stops - 1) // self._bins_a_day
        n, size = self._observed.before(stops, width, *columns), self._expectation.sizes[last, *columns]
        shifts = np.arange(-self._slack, self._slack + 1)[:, None]
        means = self._expected.before(stops + shifts, width, *columns).clip(0.05)
        excess = n > means[self._slack]

        def nearer(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return np.where(excess, high, low)

        def evidence(mean: np.ndarray) -> np.ndarray:
            return np.asarray(weight * deviance(n / size, mean / size, shapes) * ((n > mean) == excess))

        norm = factors * nearer(means.min(axis=0), means.max(axis=0))
        high = np.flatnonzero(evidence(norm) > _LEAST)
        least, most = self._recurring(stops[high], width, measure[high], series[high])
        norm[high] = np.where(
            excess[high], np.maximum(norm[high], least), np.minimum(norm[high], most + 0.05)
        )
        later = self._expectation.later[:, np.array([first, last]), *columns]
        values, left = evidence(norm), evidence(norm * nearer(later[0].min(0), later[1].max(0)) + 0.01)
        left = np.where(left > values / 2, values, left)  # those levels differ by chance too
        return Windows(starts, stops, *columns, n / means[self._slack], values, left).where(values > _LEAST)

    def _recurring(
        self, stops: np.ndarray, width: int, measure: np.ndarray, series: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sum that those windows keep reaching, and one that they keep under.

        That is on most days of the last fortnight, or on that day of each of the last three weeks. A profile
        is slower to learn a new nightly or weekly job, or the end of one.
        """
        day, phase = np.divmod(stops - 1, self._bins_a_day)
        earlier = self._earlier[day] * self._bins_a_day + phase[:, None] + 1
        sums = self._past.before(
            earlier, np.minimum(width, stops)[:, None], measure[:, None], series[:, None]
        )
        low, high = (np.where(self._known[day], sums, unknown) for unknown in (0, np.inf))
        weekly = _LAGS % 7 == 0
        least = np.maximum(np.sort(low[:, :-1])[:, 6], low[:, weekly].min(axis=1))
        return least, np.minimum(np.sort(high[:, :-1])[:, 10], high[:, weekly].max(axis=1))
