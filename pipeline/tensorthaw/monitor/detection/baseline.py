"""What a fit knows of the usual, and its use on events: to score them, to find incidents, and to learn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tensorthaw.monitor.detection import findings, passes
from tensorthaw.monitor.detection.batches import Log
from tensorthaw.monitor.detection.calibration import KEPT_DAYS, MONTH, Calibration
from tensorthaw.monitor.detection.findings import Finding
from tensorthaw.monitor.detection.grid import DAY, Grid
from tensorthaw.monitor.detection.keys import scores, usual
from tensorthaw.monitor.detection.keys.bursts import Reference
from tensorthaw.monitor.detection.keys.usual import Usual
from tensorthaw.monitor.detection.passes import Gathered, Sample
from tensorthaw.monitor.detection.totals import deviations
from tensorthaw.monitor.detection.totals.expectation import LEVEL_DAYS
from tensorthaw.monitor.detection.totals.series import Series
from tensorthaw.monitor.detection.totals.table import TRAINING_DAYS, Totals
from tensorthaw.monitor.new_events import NewEvents
from tensorthaw.tensor import Tensor

Gaps = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Baseline:
    """The usual behaviour of a log up to the time `reference.seen`, and what was found in it.

    Its size doesn't follow the history. `totals` are the last weeks of the `series`, and `maxima` has the
    greatest evidence of each test on the last `days`. Amounts are in `unit`, and times are the `grid`'s.
    """

    grid: Grid
    unit: float
    reference: Reference
    series: Series
    totals: Totals
    days: np.ndarray
    maxima: np.ndarray
    findings: tuple[Finding, ...] = ()

    @classmethod
    def fit(
        cls, x: Tensor, seconds: float, unit: float, components: Sequence[np.ndarray], gaps: Gaps = ()
    ) -> Baseline:
        """The baseline of a sparse log with time last, in slices of `seconds`, in two passes.

        The first learns from everything. The second compares each spell with what the first learnt from the
        others, and learns again from those that aren't strange. `components` has each label's, by mode.
        """
        grid = Grid.of(x.axes[-1], seconds, x.nnz)
        log = Log(x.source, grid, grid.origin, unit)
        sample, period = Sample.of(log, x.nnz), (log.start, log.stop)
        first = log.fold(
            passes.learn_all, Gathered.joined, sample, ranges=sample.ranges(log), label="learning"
        )
        days, bins = first.periods * grid.period / grid.day, x.shape[-1] // grid.bin
        series = Series.choose(first.tables, components, days, bins)
        reference = Reference.unscreened(first.tables, first.periods, log.stop)
        found = log.fold(passes.review, Gathered.joined, reference, series, period, sample, label="anomalies")
        totals = Totals.of(grid, *period, found.pieces, len(series))
        totals = totals.covering(
            grid, *period, [(start + log.start, stop + log.start) for start, stop in gaps]
        )
        tables = tuple(Usual.joined([it], lasting=True) for it in found.tables)
        reference = replace(reference, tables=tables, periods=found.periods, screened=True)
        empty = np.zeros(0, np.int64), np.zeros((0, findings.TESTS), np.float32)
        baseline = cls(grid, unit, reference, series, totals.recent(), *empty)
        candidates, maxima = baseline._candidates(found, totals, totals, hindsight=True)
        baseline = baseline._with_maxima(totals, maxima)
        return replace(baseline, findings=tuple(baseline._ranked(candidates, log.start, log.stop)))

    def score(self, new: NewEvents) -> np.ndarray:
        """How strange each entry of `new.x` is, in its order."""
        log, tables = self._log(new), self.reference.tables
        affinities = scores.Affinities.of(tables[0], self.series.groups) if tables else None
        shared = self.reference, scores.mode_weights(tables), scores.ceiling(self.reference), affinities
        return np.concatenate(log.fold(scores.score_entries, passes.chained, *shared, label="scoring"))

    def review(self, new: NewEvents) -> list[Finding]:
        """The findings in new events, strongest first. No events and no period stand for an empty day.

        Late events are a small part of their time, so their totals say nothing. But a log that lies mostly
        before the end of the earlier data is that time again, unless it is said to be `additional`.
        """
        if (grown := self._grown(new)) is not self:
            return grown.review(new)
        found, totals = self._read(new, learning=False)
        if not len(totals.days):
            return []
        occasions = totals.sums[..., 0, 0].ravel()
        late = occasions[
            : max((self.reference.seen - totals.days[0] * self.grid.day) // self.grid.bin, 0)
        ].sum()
        mostly_past = self._period(new)[1] <= self.reference.seen or late > 2 / 3 * occasions.sum()
        if mostly_past and not new.additional:
            others = self.totals.where(~np.isin(self.totals.days, totals.days))
            candidates, _ = self._candidates(found, totals, others.plus(totals), hindsight=True)
        else:
            candidates, _ = self._candidates(found, *self._fresh(new, totals))
        return self._ranked(candidates, *self._period(new))

    def advance(self, new: NewEvents) -> Baseline:
        """The baseline after it has reviewed new events, and learnt from them."""
        if not new.x.shape[-1]:
            return self
        if (grown := self._grown(new)) is not self:
            return grown.advance(new)
        found, totals = self._read(new, learning=True)
        peaks = self.totals.sums[-LEVEL_DAYS:, :, 1].sum(axis=1).max(axis=0, initial=0)
        series, numbers = self.series.with_newcomers(found.tables, max(len(totals.days), 1), peaks)
        following = replace(self, series=series, totals=self.totals.of_series(numbers))
        if (numbers >= 0).all():
            return following._learnt(new, found, totals.of_series(numbers))
        pieces = self._log(new).fold(series.count, passes.chained)
        return following._learnt(new, found, Totals.of(self.grid, *self._period(new), pieces, len(series)))

    def _learnt(self, new: NewEvents, found: Gathered, totals: Totals) -> Baseline:
        old, grid = self.reference, self.grid
        fresh, past = self._fresh(new, totals)
        candidates, maxima = self._candidates(found, fresh, past)
        seen = max(old.seen, self._log(new).stop)
        faded = [it.faded(usual.fading((seen - old.seen) / grid.day)) for it in old.tables]
        tables = [Usual.joined([it, *found.tables[k : k + 1]], lasting=True) for k, it in enumerate(faded)]
        listed = [*self.findings, *self._ranked(candidates, *self._period(new))]
        # Recent alerts stay, however many older findings are stronger.
        recent = seen - TRAINING_DAYS * grid.day
        listed.sort(key=lambda it: (it.stop < recent or it.score < math.log10(MONTH), -it.score, it.start))
        return replace(
            self._with_maxima(fresh, maxima),
            reference=replace(old, tables=tuple(tables), periods=old.periods + found.periods, seen=seen),
            totals=past.recent(),
            findings=tuple(findings.by_score(listed[: findings.MOST_FINDINGS])),
        )

    def _grown(self, new: NewEvents) -> Baseline:
        """On a grid of real days, if the new events make the log long enough for them."""
        if (grid := self.grid.reaching(self._period(new)[1])) is self.grid:
            return self
        days, maxima = _by_day(self.days * self.grid.day // grid.day, self.maxima)
        return replace(
            self, grid=grid, totals=self.totals.regridded(self.grid, grid), days=days, maxima=maxima
        )

    def _log(self, new: NewEvents) -> Log:
        return Log(new.x.source, self.grid, self.grid.start_of(new.x.axes[-1], new.offset), self.unit)

    def _period(self, new: NewEvents) -> tuple[int, int]:
        """The time that was observed. Events that come within a day of the last ones follow on from them."""
        log, seen = self._log(new), self.reference.seen
        if log.start == log.stop and not new.given[1]:
            grid = self.grid
            return log.start, log.start + (round(DAY / grid.seconds) if grid.lacks_day else grid.day)
        follows = not new.given[0] and 0 < log.start - seen < self.grid.day
        return seen if follows else log.start, log.stop

    def _read(self, new: NewEvents, learning: bool) -> tuple[Gathered, Totals]:
        start, stop = self._period(new)
        # Events that come late to an update are in no table yet.
        reference = replace(self.reference, seen=start) if learning else self.reference
        fresh = (max(start, self.reference.seen), max(stop, self.reference.seen)) if learning else None
        shared = reference, self.series, fresh, Sample()
        found = self._log(new).fold(passes.review, Gathered.joined, *shared, label="anomalies")
        return found, Totals.of(self.grid, start, stop, found.pieces, len(self.series))

    def _fresh(self, new: NewEvents, totals: Totals) -> tuple[Totals, Totals]:
        """The totals from the end of the earlier data on; and all that are kept, with any late events."""
        start, stop = self._period(new)
        totals = totals.covering(self.grid, max(start, self.reference.seen), stop)
        observed = np.asarray(totals.covered.any(axis=1))
        past = self.totals.plus(totals.where(observed | np.isin(totals.days, self.totals.days)))
        return totals.where(observed), past

    def _candidates(
        self, found: Gathered, totals: Totals, past: Totals, hindsight: bool = False
    ) -> tuple[list[Finding], np.ndarray]:
        """What each test finds, and its greatest evidence on each day of `totals`, which are in `past`."""
        candidates, maxima = deviations.find(self.grid, self.series, totals, past, hindsight)
        for days, evidence in found.maxima:
            judged = np.isin(days, totals.days)
            places = np.searchsorted(totals.days, days[judged])
            np.maximum.at(maxima[:, : findings.BURST_TESTS], places, evidence[judged])
        return candidates + found.bursts, maxima

    def _with_maxima(self, totals: Totals, maxima: np.ndarray) -> Baseline:
        """Days that had no events, or were not observed, say nothing of false alarms."""
        usable = totals.sums[..., 0, 0].any(axis=1) & totals.covered.any(axis=1)
        days, joined = _by_day(
            np.append(self.days, totals.days[usable]), np.vstack([self.maxima, maxima[usable]])
        )
        return replace(self, days=days[-KEPT_DAYS:], maxima=joined[-KEPT_DAYS:])

    def _ranked(self, candidates: list[Finding], start: int, stop: int) -> list[Finding]:
        """The findings that the candidates make, with their scores, cut to the observed period."""
        calibration = Calibration.of(self.maxima, self.grid)
        scored = [replace(it, score=calibration.score(it)) for it in candidates]
        scored = [replace(it, start=max(it.start, start), stop=min(it.stop, stop)) for it in scored]
        passing = self._merged([it for it in scored if not it.lasting])
        lasting = self._merged([it for it in scored if it.lasting])
        return findings.by_score(passing + [it for it in lasting if not any(map(it.repeats, passing))])

    def _merged(self, scored: list[Finding]) -> list[Finding]:
        scored = sorted(scored, key=lambda it: -it.score)[: 2 * findings.MOST_FINDINGS]
        found = findings.joined(scored, self.grid.period)
        found = [replace(it, expected=self._expected(it)) if it.is_burst else it for it in found]
        return findings.merged([it for it in found if it.excess > 0 or not it.is_burst])

    def _expected(self, burst: Finding) -> float:
        """The ordinary amount in the burst's cells over its span. Unseen cells have a little too.

        A busy label's partners are named because they had events, so their cells alone would understate it.
        """
        grid, bins = self.grid, len(self._hours)
        days, phases = np.divmod([burst.start, burst.stop], grid.day)
        shares = days + np.interp(
            phases / grid.bin, np.arange(bins + 1), np.append(0, np.cumsum(self._hours))
        )
        share = float(grid.day / grid.period / max(self.reference.periods, 1) * np.diff(shares)[0])
        cells, *modes = self.reference.tables
        if burst.kind == "label" and modes:
            pairs = zip(modes, burst.labels, strict=True)
            amount = min(table.amount([labels]) for table, labels in pairs if len(labels) == 1)
            if (expected := share * (amount + 0.5)) < burst.observed / 1.5:
                return expected
        return share * (cells.amount(burst.labels) + 0.5)

    @cached_property
    def _hours(self) -> np.ndarray:
        """Each bin's share of a typical day's amount."""
        amounts = np.quantile(self.totals.sums[..., 1, 0], 0.75, axis=0) if len(self.totals.days) else 0
        amounts = amounts + np.full(self.grid.bins_a_day, 0.01 * np.mean(amounts) + 0.1)
        return np.asarray(amounts / amounts.sum())


def _by_day(days: np.ndarray, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct days, each with the greatest of its rows of evidence."""
    days, places = np.unique(days, return_inverse=True)
    maxima = np.zeros((len(days), findings.TESTS), np.float32)
    np.maximum.at(maxima, places, evidence)
    return days, maxima


SAVED_KINDS = {
    f"baseline {it.__name__}": it for it in (Baseline, Grid, Reference, Usual, Series, Totals, Finding)
}
"""The classes that make up a baseline, by their names in a saved fit."""
