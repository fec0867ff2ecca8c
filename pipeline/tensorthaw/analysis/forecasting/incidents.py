"""The alerts that a forecast must not learn from: those of an incident, and not of a lasting change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw.analysis.forecasting.grid import LASTING, WEEK
from tensorthaw.analysis.forecasting.history import FINE_PERIODS, History, bin_edges
from tensorthaw.axes import Axis
from tensorthaw.blocks import SparseBlock
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.detection.calibration import MONTH
from tensorthaw.monitor.detection.findings import Finding

# The most periods between two alerts of an episode: a silence pauses for a night, and a burst may be daily.
_PAUSE_IN_DEFICIT, _PAUSE_IN_EXCESS = 0.8, 1.5
_LEAST_CHANGE, _CAUTION = 0.15, 0.1  # a relative difference, and a share of an episode's own deviation


def alerts_of(baseline: Baseline | None, time: Axis) -> list[Finding]:
    """At the default rate of false alarms, earliest first, in slices of the log's axis of `time`."""
    if baseline is None:
        return []
    origin, alerts = (
        baseline.grid.start_of(time, 0),
        (it for it in baseline.findings if it.score >= math.log10(MONTH)),
    )
    return sorted(
        (replace(it, start=it.start - origin, stop=it.stop - origin) for it in alerts),
        key=lambda it: it.start,
    )


def incidents_among(alerts: Sequence[Finding], history: History, passing: int = WEEK) -> list[Finding]:
    """Those that are no lasting change.

    Alerts of one direction and the same labels that follow on from each other make an episode. One that
    reaches into a third period is a change for as long as it may be going on, and for good if it has lasted
    over `passing` periods.
    """
    grid, period = history.grid, history.grid.width * history.grid.ticks
    episodes: list[list[Finding]] = []
    for alert in alerts:
        if own := next((it for it in reversed(episodes) if _follows(alert, it, period)), None):
            own.append(alert)
        else:
            episodes.append([alert])

    def is_incident(episode: list[Finding]) -> bool:
        stop = max(it.stop for it in episode)
        longest = passing if grid.size - stop >= LASTING * period else LASTING - 1
        return stop - episode[0].start <= longest * period and not _persists(episode, history)

    return [alert for episode in filter(is_incident, episodes) for alert in episode]


def _follows(alert: Finding, episode: Sequence[Finding], period: float) -> bool:
    pause = period * (_PAUSE_IN_EXCESS if alert.excess > 0 else _PAUSE_IN_DEFICIT)
    return any(
        alert.start - it.stop < pause and alert.excess * it.excess > 0 and alert.shares_labels(it)
        for it in episode
    )


def _persists(episode: Sequence[Finding], history: History) -> bool:
    """Whether its cells are still half as far from the week before, in the periods after its last alert.

    Alerts may end only because the baseline has accepted the change.
    """
    grid, alert = history.grid, max(episode, key=lambda it: abs(it.excess))
    ends = np.array([episode[0].start, max(it.stop for it in episode) - 1, grid.size])
    first, last, now = (grid.tick_of(ends) // grid.ticks).tolist()
    periods = np.arange(first, min(last + 1 + LASTING, now))
    if len(periods) < LASTING or first - WEEK < max(grid.periods - FINE_PERIODS, 0):
        return False
    cells = history.cells.between(first - WEEK, periods[-1] + 1)
    cells, edges = (
        cells.where(_inside(cells, alert)),
        grid.edges(first - WEEK, periods[-1] + 1)[:: grid.ticks],
    )
    totals = np.bincount(cells.coords[-1] - (first - WEEK), cells.values, len(edges) - 1)
    observed = grid.observed(edges) == np.diff(edges)
    own, before = periods - first + WEEK, (periods - first) % WEEK
    compared = observed[own] & observed[before]
    changes, sums = ((totals[own] + sign * totals[before]) * compared for sign in (-1, 1))
    caution = _CAUTION * abs(changes[periods <= last].sum()) + 1
    during, after = (
        changes[it].sum() / (sums[it].sum() + caution) for it in (periods <= last, periods > last)
    )
    return bool(after * np.sign(alert.excess) > max(abs(during) / 2, _LEAST_CHANGE))


def touched(edges: np.ndarray, incidents: Sequence[Finding]) -> np.ndarray:
    """Whether there is an incident between each two `edges`."""
    flags = np.zeros(len(edges) - 1, bool)
    for it in incidents:
        flags |= (edges[:-1] < it.stop) & (edges[1:] > it.start)
    return flags


def strange_ticks(history: History, incidents: Sequence[Finding]) -> np.ndarray:
    """For each tick of the history's series, whether an incident touches it, if that leaves enough."""
    strange = touched(edges := history.edges, incidents)
    left = history.grid.observed(edges)[~strange].sum() / (history.grid.width * history.grid.ticks)
    return strange & (left >= LASTING)


def without_excess(history: History, incidents: Sequence[Finding]) -> History:
    """With the cells of each incident of too much scaled down to what was expected of them."""
    grid, bins = history.grid, bin_edges(history.grid.periods)
    if not (bursts := [it for it in incidents if it.excess > 0]):
        return history
    cells, by_tick = (replace(it, values=it.values.copy()) for it in (history.cells, history.by_tick))
    for it in bursts:
        first, last = grid.tick_of(np.array([it.start, it.stop - 1])).tolist()
        start = bins[np.searchsorted(bins, max(first // grid.ticks, 0), "right") - 1]
        _scale_down(cells.between(start, max(last // grid.ticks, 0) + 1), it)
        _scale_down(by_tick.between(first, last + 1), it)
    return replace(history, cells=cells, by_tick=by_tick)


def _inside(cells: SparseBlock, finding: Finding) -> np.ndarray:
    inside = np.ones(len(cells.values), bool)
    for index, labels in zip(cells.coords, finding.labels, strict=False):
        inside &= np.isin(index, labels) if labels else True
    return inside


def _scale_down(cells: SparseBlock, burst: Finding) -> None:
    """In place. The cells may cover more time than the burst, and what that holds stays."""
    inside = _inside(cells, burst)
    if (total := cells.values[inside].sum()) > burst.expected > 0:
        cells.values[inside] *= max(total - burst.excess, burst.expected) / total
