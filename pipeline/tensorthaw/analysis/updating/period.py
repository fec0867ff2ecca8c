"""Which of the events that an update is given it takes in."""

from __future__ import annotations

import logging

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.grid import WEEK
from tensorthaw.analysis.forecasting.state import LogState
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.partition import Partition
from tensorthaw.preprocess.totals import window_totals
from tensorthaw.tensor import Tensor

_log = logging.getLogger(__name__)

_SEEN_BEFORE = 0.5  # of the fit's total in their time, from which earlier events are those that it has
_STRAY_PERIODS, _STRAY_SHARE = 4 * WEEK, 0.02


def taken_period(
    analysis: Analysis,
    state: LogState,
    x: Tensor,
    mode: int,
    offset: int,
    period: tuple[int, int],
    ended: bool,
) -> tuple[int, int]:
    """The `period`, in the fit's slices, with late events before it and without mistyped dates after it.

    The events `x` have slice 0 of their time `mode` at `offset`. `ended` says that an end was given.
    """
    (first, stop), grid = period, state.history.grid
    day = grid.width * grid.ticks
    far = _STRAY_PERIODS * day
    may_be_late, may_stray = offset < first <= grid.size, not ended and stop - max(first, grid.size) > far
    if not (may_be_late or may_stray):
        return period
    slices = x.occupied[mode] + offset

    def total(start: int, end: int) -> float:
        ends = np.clip([start - offset, end - offset], 0, x.shape[mode])
        cut = Partition(np.union1d(ends, [0, x.shape[mode]]))
        sums = window_totals(x.apply(_magnitudes), mode, cut)[0] / state.history.encoding.unit
        return float(sums[cut.window_of(ends[:1])[0]])

    course = state.course(analysis)
    if may_be_late and len(late := slices[(slices >= -far) & (slices < first)]):
        seen = course.sums(np.array([min(late[0], first - day), first], float)).sum()
        if total(late[0], first) < _SEEN_BEFORE * seen:
            first = int(late[0])
        else:
            _log.warning(
                "The events from %s to start are about as many as the fit has of that time, and were left "
                "out. If they are new, give no start.",
                _time(course, late[0]),
            )
    if may_stray and len(ahead := slices[(slices >= max(first, grid.size)) & (slices < stop)]):
        for last in np.flatnonzero(np.diff(ahead) > far).tolist():
            if total(ahead[last + 1], stop) <= _STRAY_SHARE * total(first, ahead[last] + 1):
                _log.warning(
                    "A few dates, such as %s, lie weeks after all others, and were left out. If they are "
                    "right, give end.",
                    _time(course, ahead[last + 1]),
                )
                return first, int(ahead[last]) + 1
    return first, stop


def _magnitudes(values: np.ndarray, _: object) -> np.ndarray:
    return np.abs(values)


def _time(course: TimeCourse, at: int) -> object:
    return course.clock.shown(course.clock.starts(np.array([at])))[0]
