"""A fit's analysis and state after new events."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.encoding import SIGN
from tensorthaw.analysis.forecasting.grid import LASTING, WEEK, Grid
from tensorthaw.analysis.forecasting.history import FINE_PERIODS, TICK_PERIODS, Reader
from tensorthaw.analysis.forecasting.incidents import alerts_of, incidents_among
from tensorthaw.analysis.forecasting.state import LogState
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.analysis.updating.loadings import LabelCounts
from tensorthaw.analysis.updating.news import News
from tensorthaw.analysis.updating.poisson import Statistics
from tensorthaw.analysis.updating.projection import projected
from tensorthaw.analysis.updating.windows import WindowTable, fixed_cuts
from tensorthaw.axes import Axis
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.new_events import NewEvents
from tensorthaw.monitor.tracking import compare

_QUIET_EVENTS = 10  # a silence in which fewer were expected is no gap
_MOST_BIRTHS = 4  # in one update


@dataclass(frozen=True, eq=False)
class Updated:
    analysis: Analysis
    state: LogState
    news: News


def update(analysis: Analysis, state: LogState, new: NewEvents, baseline: Baseline | None) -> Updated:
    """Neither `analysis` nor `state` changes. The work follows the new events and the size of the model.

    The `baseline` has seen the new events. Its incidents shape no cycle and start no window.
    """
    x, rates, encoding = new.x, state.stand_in or analysis, state.history.encoding
    assert rates.course
    if not x.shape[-1]:
        return Updated(analysis, state, News.of(analysis, analysis))
    shift, axes = max(-new.offset, 0), x.axes[:-1]
    span = new.offset + shift, new.offset + shift + x.shape[-1]
    history = replace(state.history, grid=state.history.grid.shifted(shift)) if shift else state.history
    old, rate = history.grid, rates.course.activity[-1].sum() / encoding.unit
    grid = _observed(old, new, span, rate)
    time = rates.course.clock.extended(shift, grid.size)
    table = _windows(state, rates.course, time, shift)
    poisson_axes = (*axes, *[SIGN] * encoding.signed)
    labels = LabelCounts.of(rates, encoding.unit, state.damped, list(map(len, poisson_axes)))
    activity = np.zeros((len(table.counts), len(rates.sizes)))
    found = Statistics(history, labels, table, table.course(rates.course, time, activity))
    reader = Reader(grid, encoding, encoding.self_links(axes), offset=span[0])
    alerts = alerts_of(baseline, time)
    found, tally = found.with_events(x, reader, span, alerts)

    sample, fresh = state.sample and state.sample.plus(x, reader, tally.pieces[:, :-1].sum(), shift), None
    if sample and sample.is_due(total := found.sizes.sum(), grid):
        from tensorthaw.analysis.updating.search import search_again, shared_anew

        sample = replace(sample, total=total, periods=grid.periods)
        if fresh := search_again(found.analysis(rates, axes, time, ()), found, sample, state.max_rank):
            rates, found = fresh, shared_anew(found, fresh, sample)
    unplaced = False
    if axes and (analysis.model or not state.stand_in) and tally.pieces.any():
        most = 1 if state.stand_in or not rates.model else state.max_rank or np.inf
        found, unplaced = _with_births(found, reader, old, most)
    if state.width is None and grid.size > old.size:
        incidents = incidents_among(alerts, found.history, passing=LASTING - 1)
        found = found.with_change_points(old.periods - FINE_PERIODS, incidents)

    born = range(state.highest + 1, state.highest + 1 + len(found.sizes) - len(rates.sizes))
    poisson = found.analysis(rates, poisson_axes, time, born)
    assert poisson.course
    shown = projected(analysis, poisson.course, new, reader, shift) if state.stand_in else poisson
    state = replace(
        state,
        history=found.history.trimmed(),
        stand_in=poisson if state.stand_in else None,
        counts=found.windows.counts,
        exposure=found.windows.exposure,
        damped=found.labels.damped[0].sum(axis=0) if axes else found.sizes,
        sample=sample,
    )
    if fresh and shown.model:
        change = compare(shown.model, analysis.model, state.highest)
        shown, state = shown.reordered(list(change.order), change.numbers), state.reordered(change.order)
    state = replace(state, highest=max([state.highest, *(shown.model.numbers if shown.model else ())]))
    late = tally.net[tally.edges[:-1] < old.size].sum() * encoding.unit
    news = replace(News.of(analysis, shown, shift, float(late)), unplaced=unplaced, searched=bool(fresh))
    return Updated(shown, state, news)


def _with_births(found: Statistics, reader: Reader, old: Grid, most: float) -> tuple[Statistics, bool]:
    """With the components that the recent events show, up to the rank `most`; and whether one is left out."""
    periods = reader.grid.periods
    since = max(min(periods - WEEK, old.periods), periods - TICK_PERIODS, found.history.first)
    for _ in range(_MOST_BIRTHS):
        grown = found.with_new_component(since, reader.self_links)
        if grown is None or len(grown.sizes) > most:
            return found, grown is not None
        found = grown
    return found, False


def _observed(grid: Grid, new: NewEvents, span: tuple[int, int], rate: float) -> Grid:
    """With the new time, and with the part of an earlier gap for which events have come late.

    Unless the period's start is given, a short silence before the first event counts as observed.
    """
    (first, stop), gaps = span, grid.gaps.clip(*span)
    silence = first - grid.size
    if not new.given[0] and (silence <= grid.width * grid.ticks or silence * rate < _QUIET_EVENTS):
        first = min(first, grid.size)
    covered = grid.covering(max(first, grid.size), stop) if stop > grid.size else grid
    if len(gaps := gaps[gaps[:, 0] < gaps[:, 1]]):
        before = np.searchsorted(new.x.occupied[-1] + span[0], gaps)
        for gap in gaps[before[:, 0] < before[:, 1]].tolist():
            covered = covered.covering(*gap)
    return covered


def _windows(state: LogState, course: TimeCourse, time: Axis, shift: int) -> WindowTable:
    """The old windows on the longer axis of `time`, and the new ones of a fixed width, which are empty."""
    grid, edges = state.history.grid, course.windows.partition.edges + shift
    inner = np.concatenate([[0], edges[1:-1], [len(time)]])
    table = WindowTable(inner, state.counts, state.exposure, course.regimes, course.strengths)
    if shift > LASTING * grid.width * grid.ticks:
        table = table.with_first(shift)
    return table if state.width is None else table.cut(fixed_cuts(time, state.width, edges[-2], edges[-1]))
