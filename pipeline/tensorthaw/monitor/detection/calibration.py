"""From a test's evidence to the time between findings as strong in ordinary data.

Real logs are burstier than any model, so evidence is not read as a p-value. Each test's daily maxima get a
Pareto tail instead, fitted to quantiles that a few true incidents don't move.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

KEPT_DAYS = 730
MONTH = 30.436875  # days
# The share of the false alarms that each test may raise, in the order of the tests' numbers.
_SHARES = np.array([0.35, 0.02, 0.25, 0.1, 0.02, 0.04, 0.02, 0.2])
_OFFSET = 10.0  # added to evidence before its logarithm
# Evidence that is nothing much in any log, however regular.
_LEAST_KNEES = np.log(_OFFSET + np.array([30.0, 30.0, 15.0, 10.0, 10.0, 10.0, 10.0, 5.0]))
_TEST_SLOPES, _OVERALL_SLOPES = (0.35, 0.35, 0.7), (0.5, 1.0, 1.3)  # the least, the prior, the most
_PRIOR_DAYS = 10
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
    calendar_days: float

    @classmethod
    def of(cls, maxima: np.ndarray, calendar_days: float) -> Calibration:
        """`maxima` has a row a day, each of `calendar_days` real days, and a column a test."""
        logs = np.log(_OFFSET + maxima.astype(float)).T
        tests = tuple(
            _Tail.fit(own, knee, _TEST_SLOPES) for own, knee in zip(logs, _LEAST_KNEES, strict=True)
        )
        rarities = np.array([tail.rarity(own) for tail, own in zip(tests, logs, strict=True)])
        strongest = (rarities + np.log(_SHARES)[:, None]).max(axis=0)
        return cls(tests, _Tail.fit(strongest, 1.0, _OVERALL_SLOPES), calendar_days)

    def score(self, test: int, evidence: float) -> float:
        """The base-10 logarithm of the days between findings as strong."""
        rarity = self.tests[test].rarity(np.log(_OFFSET + evidence)) + np.log(_SHARES[test])
        return float((self.overall.rarity(rarity) + np.log(self.calendar_days)) / np.log(10))
