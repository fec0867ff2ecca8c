"""From a test's evidence to the time between findings as strong in ordinary data.

Real logs are burstier than any model, so evidence is not read as a p-value. Each test's daily maxima get a
Pareto tail instead, fitted to quantiles that a few true incidents don't move.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.monitor.detection import findings
from tensorthaw.monitor.detection.grid import Grid

KEPT_DAYS = 730
MONTH = 30.436875  # days
_OFFSET = 10.0  # added to evidence before its logarithm
# For each test: its weight in sharing the false alarms; evidence that is nothing much in any log, however
# regular; and the least and the most slope of its tail.
_TESTS = {
    findings.OCCASIONS: (0.2, 30.0, 0.33, 0.33),
    findings.AMOUNTS: (0.003, 30.0, 0.35, 0.7),
    findings.REPEATS: (0.14, 20.0, 0.22, 0.22),
    findings.WHOLE_DEFICIT: (0.5, 15.0, 0.4, 0.7),
    findings.WHOLE_EXCESS: (0.02, 14.0, 0.35, 0.7),
    findings.PART_DEFICIT: (0.04, 14.0, 0.35, 0.7),
    findings.PART_EXCESS: (0.02, 14.0, 0.35, 0.7),
    findings.SILENCE: (0.5, 5.0, 0.25, 0.5),
}
_FINE_SECONDS = 60  # slices this long make few occasions of a burst, so amounts get as large a share
_OVERALL_KNEE, _OVERALL_SLOPES = 1.0, (0.5, 1.0, 1.3)
_PRIOR_DAYS = 10
_CLUSTER = 2  # days to either side
_LOWER, _UPPER = 0.3, 0.05  # the shares of the days above the two quantiles


@dataclass(frozen=True)
class _Tail:
    """An exponential tail: the share `share` of the days is above `knee`, and e times fewer a `slope` on."""

    knee: float
    slope: float
    share: float

    @classmethod
    def fit(cls, values: np.ndarray, least_knee: float, slopes: tuple[float, float, float]) -> _Tail:
        """A tail heavier than the `slopes` allow is taken for incidents, however many they are."""
        least, prior, most = slopes

        def through(values: np.ndarray, lower: float, upper: float) -> _Tail:
            count, upper = len(values), min(max(upper, 2 / max(len(values), 1)), lower / 2)
            low, high = np.quantile(values, [1 - lower, 1 - upper]) if count else (least_knee, least_knee)
            low, steps = max(low, least_knee - 1), np.log(lower / upper)
            slope = np.clip((high - low) / steps, least, most)
            slope = (count * slope + _PRIOR_DAYS * max(prior, slope)) / (count + _PRIOR_DAYS)
            return cls(max(min(high, low + most * steps), least_knee), slope, upper)

        rough = through(values, 0.5, 0.15)
        return through(values[rough.rarity(values) < np.log(100 * len(values) + 1)], _LOWER, _UPPER)

    def rarity(self, values: np.ndarray | float) -> np.ndarray:
        """The logarithm of the days between values as high."""
        return np.asarray((values - self.knee) / self.slope - np.log(self.share))


@dataclass(frozen=True)
class Calibration:
    """A tail for each test, and one for a day's strongest finding, since the tests aren't independent."""

    tests: tuple[_Tail, ...]
    overall: _Tail
    log_shares: np.ndarray
    calendar_days: float

    @classmethod
    def of(cls, maxima: np.ndarray, grid: Grid) -> Calibration:
        """`maxima` has a row for each day of the `grid`, and a column a test."""
        logs = np.log(_OFFSET + _declustered(maxima.astype(float))).T
        tests = tuple(
            _Tail.fit(logs[k], np.log(_OFFSET + knee), (least, least, most))
            for k, (_, knee, least, most) in _TESTS.items()
        )
        shares = np.log([share for share, *_ in _TESTS.values()])
        if grid.seconds >= _FINE_SECONDS:
            shares[findings.AMOUNTS] = shares[findings.OCCASIONS]
        strongest = np.max([tests[k].rarity(logs[k]) + shares[k] for k in _TESTS], axis=0)
        return cls(tests, _Tail.fit(strongest, _OVERALL_KNEE, _OVERALL_SLOPES), shares, grid.calendar_days)

    def score(self, test: int, evidence: float) -> float:
        """The base-10 logarithm of the days between findings as strong."""
        rarity = self.tests[test].rarity(np.log(_OFFSET + evidence)) + self.log_shares[test]
        return float((self.overall.rarity(rarity) + np.log(self.calendar_days)) / np.log(10))


def _declustered(maxima: np.ndarray) -> np.ndarray:
    """A deviation of totals that spans days is one finding, so only its peak counts.

    Its other days get the test's median.
    """
    if not len(maxima):
        return maxima
    padded = np.pad(maxima, ((_CLUSTER, _CLUSTER), (0, 0)))
    near = np.lib.stride_tricks.sliding_window_view(padded, 2 * _CLUSTER + 1, axis=0).max(axis=-1)
    shadowed = (maxima < near) & (np.arange(maxima.shape[1]) >= findings.BURST_TESTS)
    return np.where(shadowed, np.minimum(maxima, np.median(maxima, axis=0)), maxima)
