"""What the passes over a log do with each batch, and gather."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, count
from typing import TypeVar

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.monitor.detection.batches import Batch, Log
from tensorthaw.monitor.detection.findings import Finding, strongest
from tensorthaw.monitor.detection.keys import bursts, usual
from tensorthaw.monitor.detection.keys.bursts import Reference
from tensorthaw.monitor.detection.keys.usual import Spells, Usual
from tensorthaw.monitor.detection.totals.series import Series

T = TypeVar("T")
_FEWEST_PERIODS = 12  # in a sample
_MOST_SCREENED = 4  # bursts of each test in a period outside it


@dataclass(frozen=True)
class Sample:
    """The periods to learn from: every `stride`th, and all from `recent` on."""

    stride: int = 1
    recent: int = 0

    @classmethod
    def of(cls, log: Log, entries: int) -> Sample:
        """All periods of a log of up to `baseline_entries`. A third of a larger one's are its last."""
        periods = (log.stop - log.start) / log.grid.period
        share = max(limits().baseline_entries / entries, _FEWEST_PERIODS / periods)
        if share >= 1:
            return cls()
        week = 7 * log.grid.day // log.grid.period
        stride = next(k for k in count(math.ceil(1.5 / share)) if math.gcd(k, week) == 1)
        return cls(stride, log.stop // log.grid.period - math.ceil(periods * share / 3))

    def holds(self, periods: np.ndarray) -> np.ndarray:
        return (periods % self.stride == 0) | (periods >= self.recent)

    def ranges(self, log: Log) -> list[tuple[int, int]]:
        """The log's ranges of time that have some of the sample."""
        period, ranges = log.grid.period, log.ranges()
        touched = (np.arange(start // period, -(-stop // period)) for start, stop in ranges)
        return [times for times, own in zip(ranges, touched, strict=True) if self.holds(own).any()]

    def split(self, batch: Batch) -> tuple[Batch, Batch]:
        """The entries in the sample, and the others."""
        periods, counts = batch.period_counts()
        if (held := self.holds(periods)).all():
            return batch, batch.where(slice(0))
        if not held.any():
            return batch.where(slice(0)), batch
        inside = np.repeat(held, counts)
        return batch.where(np.flatnonzero(inside)), batch.where(np.flatnonzero(~inside))


@dataclass(frozen=True, eq=False)
class Gathered:
    """The `tables` learnt from so many `periods`, and what was found.

    `maxima` has days with the greatest evidence of each test of bursts, and `pieces` are sums of the series.
    """

    tables: list[Usual] = field(default_factory=list)
    periods: float = 0.0
    bursts: list[Finding] = field(default_factory=list)
    maxima: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    pieces: list[tuple[int, np.ndarray]] = field(default_factory=list)

    @staticmethod
    def joined(parts: list[Gathered]) -> Gathered:
        tables = zip(*(it.tables for it in parts if it.tables), strict=True)
        return Gathered(
            [Usual.joined(own) for own in tables],
            sum(it.periods for it in parts),
            strongest(chained(it.bursts for it in parts), bursts.MOST_BURSTS),
            chained(it.maxima for it in parts),
            chained(it.pieces for it in parts),
        )


def chained(parts: Iterable[list[T]]) -> list[T]:
    return list(chain.from_iterable(parts))


def learn_all(batch: Batch, sample: Sample) -> Gathered:
    """The tables of all spells of the sample, strange or not."""
    batch, _ = sample.split(batch)
    spells = (Spells.of(batch, modes) for modes in usual.families(len(batch.labels)))
    return Gathered([Usual.joined([it.table(it.sums())]) for it in spells], len(batch.period_counts()[0]))


def review(
    batch: Batch, reference: Reference, series: Series, fresh: tuple[int, int] | None, sample: Sample
) -> Gathered:
    """The bursts and the series' sums. Given the `fresh` time, which no table holds yet, it also learns.

    Outside the sample it only looks at the keys whose amount in a period stands out, which is far quicker.
    """
    parts, (inside, outside) = [Gathered(pieces=series.count(batch))], sample.split(batch)
    if len(inside.times):
        comparisons = bursts.compare(inside, reference)
        parts += [_found(comparisons)] if comparisons else []
        parts += [_learnt(inside, comparisons, fresh)] if fresh else []
    if len(outside.times) and reference.tables:
        suspects = outside.where(bursts.stands_out(outside, reference))
        parts += (
            [_found(bursts.compare(suspects, reference, unseen=True), _MOST_SCREENED)]
            if len(suspects.times)
            else []
        )
    return Gathered.joined(parts)


def _found(comparisons: list[bursts.Comparison], most: int = bursts.MOST_BURSTS) -> Gathered:
    found, times, evidence = bursts.find(comparisons, most)
    days, places = np.unique(times // comparisons[0].spells.batch.grid.day, return_inverse=True)
    maxima = np.zeros((len(days), len(evidence)))
    np.maximum.at(maxima, places, evidence.T)
    return Gathered(bursts=found, maxima=[(days, maxima)])


def _learnt(batch: Batch, comparisons: list[bursts.Comparison], fresh: tuple[int, int]) -> Gathered:
    """A period counts by its share of the `fresh` time. Late events are spells of their own."""
    grid = batch.grid
    periods, counts = batch.period_counts()
    starts = periods * grid.period
    shares = (np.clip(starts + grid.period, *fresh) - np.clip(starts, *fresh)) / grid.period
    fading = usual.fading((fresh[1] - starts - grid.period).clip(0) / grid.day)
    weights = np.where(shares > 0, shares, 1)
    tables = bursts.learn(comparisons, weights.repeat(counts), fading.repeat(counts)) if comparisons else []
    return Gathered(tables, float(shares.sum()))
