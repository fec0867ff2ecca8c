"""Which cycles the components follow, and their activity without them.

A cycle's profile is the ratio, or the difference, to a moving average: classical seasonal decomposition.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorthaw.granularity.regimes.activity import Activity, group_sums, running
from tensorthaw.granularity.timeline import Phases, Timeline, runs

REPEATS = 2.9
"""A cycle is tried if the data spans it that often. Two periods would only say that they are alike."""
_CLEAR = 3.0  # standard errors


class CycleTest(NamedTuple):
    """The loss that a cycle saves on periods that its profile was not learnt from, and its standard error."""

    period: str
    gain: float
    error: float
    found: bool


def try_cycles(activity: Activity, line: Timeline, periods: Sequence[str]) -> list[CycleTest]:
    """Leave-one-period-out cross-validation of each cycle, given the shorter ones that were found."""
    tests = []
    for period in periods:
        [phases], numbers = line.phases_of([period]), line.periods(period)
        of_bin = _pooled(phases)
        steps = runs(numbers * phases.count + of_bin)
        table, phase = activity.merge(steps), of_bin[steps.edges[:-1]]
        rates = _moving_average(table, phase)
        own = table.sums, rates * table.exposure, table.exposure
        sums = [group_sums(each, phase, phases.count) for each in own]
        others = (whole[phase] - part for whole, part in zip(sums, own, strict=True))
        adjusted = table.adjust(table.effect(*others))
        savings = table.losses(rates) - adjusted.losses(_moving_average(adjusted, phase))
        starts = runs(numbers[steps.edges[:-1]]).edges[:-1]
        gains, sizes = (np.add.reduceat(each.sum(axis=1), starts) for each in (savings, table.information))
        gains, sizes = gains[sizes > 0], sizes[sizes > 0]
        found = len(gains) >= 3 and _is_clear(
            gains / np.maximum(sizes, np.median(sizes))
        )  # none decides alone
        tests.append(CycleTest(period, float(gains.sum()), math.sqrt(len(gains) * gains.var()), found))
        if found:
            activity = activity.adjust(table.effect(*sums)[of_bin])
    return tests


def deseasonalise(activity: Activity, line: Timeline) -> Activity:
    """The activity, adjusted for the timeline's cycles."""
    for phases in line.phases:
        of_bin = _pooled(phases)
        steps = runs(of_bin)
        table, phase = activity.merge(steps), of_bin[steps.edges[:-1]]
        own = table.sums, _moving_average(table, phase) * table.exposure, table.exposure
        effects = table.effect(*(group_sums(each, phase, phases.count) for each in own))
        activity = activity.adjust(effects[of_bin])
    return activity


def _pooled(phases: Phases) -> np.ndarray:
    """Each bin's phase, with the last days of a year, which few years have, in its 52nd week."""
    return np.minimum(phases.of_bin, 51) if phases.name == "week_of_year" else phases.of_bin


def _moving_average(table: Activity, phase: np.ndarray) -> np.ndarray:
    """The rates over one period around each row, or at either end over the nearest whole period."""
    width = np.count_nonzero(np.bincount(phase))
    first = np.clip(np.arange(len(table)) - width // 2, 0, len(table) - width)
    sums, exposure = (
        each[first + width] - each[first] for each in map(running, (table.sums, table.exposure))
    )
    return sums / np.maximum(exposure, 1e-9)


def _is_clear(gains: np.ndarray) -> bool:
    return bool(gains.mean() > 1e-12 + _CLEAR * gains.std(ddof=1) / math.sqrt(len(gains)))
