"""The alerts that a forecast must not learn from: those of an incident, and not of a lasting change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw.analysis.forecasting.grid import LASTING, WEEK, Grid
from tensorthaw.analysis.forecasting.history import History, bin_edges
from tensorthaw.blocks import SparseBlock
from tensorthaw.monitor.detection.calibration import MONTH
from tensorthaw.monitor.detection.findings import Finding


def incidents_among(findings: Sequence[Finding], origin: int, grid: Grid) -> list[Finding]:
    """The alerts that are no lasting change, in slices. The log's first slice is at their time `origin`.

    Alerts of one direction and the same labels that follow on from each other make an episode. One that
    reaches into a third period is a change for as long as it may be going on, and for good after a week.
    """
    period, episodes = grid.width * grid.ticks, []
    for alert in sorted((it for it in findings if it.score >= math.log10(MONTH)), key=lambda it: it.start):
        alert = replace(alert, start=alert.start - origin, stop=alert.stop - origin)
        own = next((it for it in reversed(episodes) if _follows(alert, it, period)), None)
        if own is None:
            episodes.append(own := [])
        own.append(alert)

    def is_incident(episode: list[Finding]) -> bool:
        stop = max(it.stop for it in episode)
        over = grid.size - stop >= LASTING * period
        return stop - episode[0].start <= (WEEK if over else LASTING - 1) * period

    return [alert for episode in filter(is_incident, episodes) for alert in episode]


def _follows(alert: Finding, episode: Sequence[Finding], period: float) -> bool:
    return any(
        alert.start - it.stop < 1.5 * period and alert.excess * it.excess > 0 and alert.shares_labels(it)
        for it in episode
    )


def strange_ticks(history: History, incidents: Sequence[Finding]) -> np.ndarray:
    """For each tick of the history's series, whether an incident touches it, if that leaves enough."""
    edges, strange = history.edges, np.zeros(len(history.net), bool)
    for it in incidents:
        strange |= (edges[:-1] < it.stop) & (edges[1:] > it.start)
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


def _scale_down(cells: SparseBlock, burst: Finding) -> None:
    """In place. The cells may cover more time than the burst, and what that holds stays."""
    inside = np.ones(len(cells.values), bool)
    for index, labels in zip(cells.coords, burst.labels, strict=False):
        inside &= np.isin(index, labels) if labels else True
    if (total := cells.values[inside].sum()) > burst.expected > 0:
        cells.values[inside] *= max(total - burst.excess, burst.expected) / total
