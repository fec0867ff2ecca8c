"""From a test's evidence to the time between findings as strong in ordinary data.

Real logs are burstier than any model, so evidence is not read as a p-value. Each test's daily maxima get a
Pareto tail instead, which puts the tests on one scale. A second tail, of each day's strongest finding on that
scale, gives the rate. Both go through quantiles that a few true incidents don't move.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw.monitor.detection import findings
from tensorthaw.monitor.detection.findings import Finding
from tensorthaw.monitor.detection.grid import Grid

KEPT_DAYS = 730
MONTH = 30.436875  # days
_OFFSET = 10.0  # added to evidence before its logarithm
# For each test: its weight in sharing the false alarms; evidence that is nothing much in any log, however
# regular; and the least and the most slope of its tail.
_TESTS = {
    findings.OCCASIONS: (0.2, 30.0, 0.33, 0.33),
    findings.AMOUNTS: (0.003, 30.0, 0.35, 0.7),
    findings.REPEATS: (0.5, 15.0, 0.22, 0.22),
    findings.WHOLE_DEFICIT: (0.5, 15.0, 0.4, 0.7),
    findings.WHOLE_EXCESS: (0.02, 14.0, 0.35, 0.7),
    findings.PART_DEFICIT: (0.1, 14.0, 0.35, 0.7),
    findings.PART_EXCESS: (0.02, 14.0, 0.35, 0.7),
    findings.HOLE: (3.0, 6.0, 0.22, 0.5),
}
_CHANCE = 9.0  # evidence that chance reaches in a month's windows
_FINE_SECONDS = 60  # slices this long make few occasions of a burst, so amounts get as large a share
_OVERALL_KNEE, _OVERALL_SLOPES = 1.2, (0.7, 1.0, 2.0)
_PRIOR_DAYS = 10
_CLUSTER = 2  # days to either side
_HIGH = 3.0  # times the median evidence
_LOWER, _UPPER = 0.3, 0.05  # the shares of the days above the two quantiles
_INCIDENTS = 6  # so many days may be true incidents, however short the history
_A_BAD_DAY = 2.0  # its alerts, and those of losses that come on top
_LOSS = 2.6  # the evidence at which a loss of nearly everything is an alert at one a month
_LASTING = 0.8  # the bound of a lasting change's score: it is listed, but is no alert even at one a week


@dataclass(frozen=True)
class _Tail:
    """An exponential tail: the share `share` of the days is above `knee`, and e times fewer a `slope` on."""

    knee: float
    slope: float
    share: float

    @classmethod
    def through(
        cls, values: np.ndarray, shares: tuple[float, float], least_knee: float, slopes: tuple[float, ...]
    ) -> _Tail:
        """The quantiles with those `shares` above. A tail heavier than `slopes` allow is of incidents."""
        (least, prior, most), count, lower = slopes, len(values), shares[0]
        upper = min(max(shares[1], 2 / max(count, 1)), lower / 2)
        low, high = np.quantile(values, [1 - lower, 1 - upper], method="lower") if count else (-np.inf,) * 2
        low, steps = max(low, least_knee - 1), np.log(lower / upper)
        slope = np.clip((high - low) / steps, least, most)
        slope = (count * slope + _PRIOR_DAYS * max(prior, slope)) / (count + _PRIOR_DAYS)
        return cls(max(min(high, low + most * steps), least_knee), slope, upper)

    @classmethod
    def trimmed(cls, values: np.ndarray, least_knee: float, slopes: tuple[float, ...]) -> _Tail:
        """Without the values that a rough tail puts far beyond the length of the history."""
        rough = cls.through(values, (0.5, 0.15), least_knee, slopes)
        ordinary = values[rough.rarity(values) < np.log(100 * len(values) + 1)]
        return cls.through(ordinary, (_LOWER, _UPPER), least_knee, slopes)

    def rarity(self, values: np.ndarray | float) -> np.ndarray:
        """The logarithm of the days between values as high."""
        return np.asarray((values - self.knee) / self.slope - np.log(self.share))


@dataclass(frozen=True, eq=False)
class Calibration:
    """A tail for each test, and one for a day's strongest finding. `losses` has that test's daily maxima."""

    tests: dict[int, _Tail]
    overall: _Tail
    log_shares: dict[int, float]
    losses: np.ndarray
    calendar_days: float

    @classmethod
    def of(cls, maxima: np.ndarray, grid: Grid) -> Calibration:
        """`maxima` has a row for each day of the `grid`, and a column a test."""
        maxima = _declustered(maxima.astype(float))
        logs, tests, shares = np.log(_OFFSET + maxima).T, {}, {}
        for k, (share, knee, least, most) in _TESTS.items():
            tests[k] = _Tail.trimmed(logs[k], math.log(_OFFSET + knee), (least, least, most))
            shares[k] = math.log(share)
        if grid.seconds >= _FINE_SECONDS:
            shares[findings.AMOUNTS] = shares[findings.OCCASIONS]
        strongest = np.max([_rarity(k, tests[k], maxima[:, k]) + shares[k] for k in _TESTS], axis=0)
        if len(strongest) * _LOWER / 2 < _INCIDENTS:
            overall = _Tail.trimmed(strongest, _OVERALL_KNEE, _OVERALL_SLOPES)
        else:
            upper = max(1 / MONTH, _INCIDENTS / len(strongest))
            overall = _Tail.through(strongest, (_LOWER, upper), _OVERALL_KNEE, _OVERALL_SLOPES)
        return cls(tests, overall, shares, maxima[:, findings.LOSS], grid.calendar_days)

    def score(self, finding: Finding) -> float:
        """The base-10 logarithm of the days between findings as strong."""
        test, evidence = finding.test, finding.evidence
        if test == findings.LOSS:
            # Missing a dead feed costs most, so only this test's own alarms can raise its bar.
            days = 2 * (len(self.losses) + MONTH) / (np.count_nonzero(self.losses > evidence) + 0.5)
            rarity = math.log(min(MONTH * (evidence / _LOSS) ** 0.3, days))
        else:
            own = _rarity(test, self.tests[test], evidence) + self.log_shares[test]
            rarity = float(self.overall.rarity(own)) - math.log(_A_BAD_DAY)
        score = (rarity + math.log(self.calendar_days)) / math.log(10)
        return min(score, _LASTING - 1 / (1 + abs(score))) if finding.lasting else score


def _rarity(test: int, tail: _Tail, evidence: np.ndarray | float) -> np.ndarray:
    """Evidence that chance explains falls off as a log-likelihood does, whatever the tail."""
    return tail.rarity(np.log(_OFFSET + evidence)) - np.maximum(min(_TESTS[test][1], _CHANCE) - evidence, 0)


def _declustered(maxima: np.ndarray) -> np.ndarray:
    """An incident that spans days counts once. Its other days get the test's median.

    Those are the days near the peak of a deviation of totals, and the later of days in a row with bursts.
    """
    if not len(maxima):
        return maxima
    padded, median = np.pad(maxima, ((_CLUSTER, _CLUSTER), (0, 0))), np.median(maxima, axis=0)
    near = np.lib.stride_tricks.sliding_window_view(padded, 2 * _CLUSTER + 1, axis=0).max(axis=-1)
    is_total = np.arange(maxima.shape[1]) >= findings.BURST_TESTS
    high = padded > _HIGH * (median + _OFFSET)
    follows = high[_CLUSTER:-_CLUSTER] & high[_CLUSTER - 1 : -_CLUSTER - 1]
    return np.where(np.where(is_total, maxima < near, follows), np.minimum(maxima, median), maxima)
