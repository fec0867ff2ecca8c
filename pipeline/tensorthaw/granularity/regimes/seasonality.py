"""Which cycles the components follow, and their activity without them.

A cycle's profile is the ratio, or the difference, to a moving average: classical seasonal decomposition.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorthaw.granularity.regimes.activity import TINY, Activity, group_sums, running
from tensorthaw.granularity.timeline import Phases, Timeline, runs
from tensorthaw.partition import Partition
from tensorthaw.selection.splits import mean_and_error

REPEATS = 2.9
"""A cycle is tried if the data spans it that often. Two periods would only say that they are alike."""
_CLEAR = 3.0  # standard errors


Steady = dict[str, Partition]
"""For each period, windows of bins that are at least as long: no moving average crosses their edges."""


class CycleTest(NamedTuple):
    """The loss that a cycle saves on periods that its profile was not learnt from, and its standard error."""

    period: str
    gain: float
    error: float
    found: bool


def try_cycles(activity: Activity, line: Timeline, periods: Sequence[str], steady: Steady) -> list[CycleTest]:
    """Leave-one-period-out cross-validation of each cycle, given the shorter ones that were found."""
    tests = []
    for period in periods:
        [phases], numbers = line.phases_of([period]), line.periods(period)
        of_bin = _bin_phases(phases, line)
        steps = runs(numbers * phases.count + of_bin)
        table, phase = activity.merge(steps), of_bin[steps.edges[:-1]]
        spans = _period_spans(steps, phase, steady.get(period))
        rates = _rates_over(table, *spans)
        whole = runs(numbers[steps.edges[:-1]])
        sizes = table.merge(whole).information.sum(axis=1)
        # No period counts for more than the median one, so that no attack or rush passes for a profile.
        weights = np.minimum(np.median(sizes[sizes > 0]) / (sizes + TINY), 1) if sizes.any() else sizes
        scale = np.repeat(weights, whole.lengths)[:, None]
        own = table.sums * scale, rates * table.exposure * scale, table.exposure * scale
        sums = [group_sums(each, phase, phases.count) for each in own]
        others = (total[phase] - part for total, part in zip(sums, own, strict=True))
        adjusted = table.adjust(table.effect(*others))
        savings = table.losses(rates) - adjusted.losses(_rates_over(adjusted, *spans))
        gains = np.add.reduceat(savings.sum(axis=1), whole.edges[:-1])
        found = _is_clear((gains * weights)[sizes > 0] / (np.max(sizes * weights) + TINY))
        tests.append(CycleTest(period, float(gains.sum()), math.sqrt(len(gains) * gains.var()), found))
        if found:
            activity = activity.adjust(table.effect(*sums)[of_bin])
    return tests


def deseasonalise(activity: Activity, line: Timeline, steady: Steady) -> Activity:
    """The activity, adjusted for the timeline's cycles."""
    for phases in line.phases:
        of_bin = _bin_phases(phases, line)
        steps = runs(of_bin)
        table, phase = activity.merge(steps), of_bin[steps.edges[:-1]]
        spans = _period_spans(steps, phase, steady.get(phases.name.split("_")[-1]))
        own = table.sums, _rates_over(table, *spans) * table.exposure, table.exposure
        effects = table.effect(*(group_sums(each, phase, phases.count) for each in own))
        activity = activity.adjust(effects[of_bin])
    return activity


def _bin_phases(phases: Phases, line: Timeline) -> np.ndarray:
    """Each bin's phase. A year's weeks count from its first day here, as calendar weeks drift by days."""
    if phases.name != "week_of_year" or line.clock is None:
        return phases.of_bin
    days = line.clock.view("M8[s]").astype("M8[D]")
    return np.minimum((days - days.astype("M8[Y]")).astype(np.int64) // 7, 51)


def _period_spans(
    steps: Partition, phase: np.ndarray, windows: Partition | None
) -> tuple[np.ndarray, np.ndarray]:
    """The first and the end of one period's steps around each step, moved where need be into its window."""
    rows, width = np.arange(len(steps)), np.count_nonzero(np.bincount(phase))
    edges = np.unique(np.searchsorted(steps.edges, windows.edges if windows else [0, steps.size]))
    own = np.searchsorted(edges, rows, side="right") - 1
    first = np.minimum(np.maximum(rows - width // 2, edges[own]), edges[own + 1] - width).clip(0)
    return first, first + width


def _rates_over(table: Activity, first: np.ndarray, end: np.ndarray) -> np.ndarray:
    sums, exposure = (each[end] - each[first] for each in map(running, (table.sums, table.exposure)))
    return sums / np.maximum(exposure, 1e-9)


def _is_clear(gains: np.ndarray) -> bool:
    """By a t-test of the periods' gains, winsorised so that a few wild ones neither make nor hide a cycle."""
    if len(gains) < 3:
        return False
    limit = 2 * np.median(np.abs(gains))
    mean, error = mean_and_error(np.clip(gains, -limit, limit))
    return bool(mean > 1e-12 + _CLEAR * error)
