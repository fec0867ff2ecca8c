"""The widths of time at which a log is watched."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.axes import Axis, Calendar, Steps
from tensorthaw.resolution import wall_clock

HOUR, DAY = 3600, 86_400
_FEWEST_DAYS = 3
_SHORT_DAYS = (HOUR, 600, 60, 10, 1)  # stand in for the day in a log too short for one
_FEWEST_SHORT_DAYS = 12
_PERIOD_ENTRIES = 2**20  # a period is held in memory whole
_WINDOWS = (144, 24)  # in a period, so ten minutes and an hour in a day


@dataclass(frozen=True, eq=False)
class Grid:
    """Bins, periods and days, as numbers of the slices of `axis`, which last `seconds` each.

    Times on the grid are slices counted from the start of a day: slice 0 of `axis` is at `origin`. Totals
    are followed by the bin, which is an hour, and alerts are calibrated by the day. Bursts are compared by
    the period, which is the day unless that holds millions of entries. A log of under three days has a
    shorter "day", and a day is never shorter than a slice.
    """

    axis: Axis
    seconds: float
    bin: int
    period: int
    day: int
    origin: int = 0

    @classmethod
    def of(cls, axis: Axis, seconds: float, entries: int) -> Grid:
        span = len(axis) * seconds
        short = (it for it in _SHORT_DAYS if span >= _FEWEST_SHORT_DAYS * it)
        length = DAY if span >= _FEWEST_DAYS * DAY else next(short, span / _FEWEST_SHORT_DAYS)
        width = max(round(length / (24 if length == DAY else 6) / seconds), 1)
        day = period = width * max(round(length / seconds / width), 1)
        while entries * period > _PERIOD_ENTRIES * len(axis) and period > 1:
            period //= next((k for k in (2, 3, 5, 7) if period % k == 0), period)
        grid = cls(axis, seconds, width, period, day)
        if day == 1 or not grid.is_regular:
            return grid
        return replace(grid, origin=round(grid._clock(np.array([0]))[0] % length / seconds))

    @property
    def is_regular(self) -> bool:
        """Whether the axis goes on past its ends, as one that lists its labels doesn't."""
        return isinstance(self.axis, Calendar | Steps)

    @property
    def reaches(self) -> np.ndarray:
        """Half of each width at which bursts are measured, but for the whole period."""
        return np.array([self.period // (2 * count) for count in _WINDOWS])

    @property
    def bins_a_day(self) -> int:
        return self.day // self.bin

    @property
    def calendar_days(self) -> float:
        """The real days in a day of the grid. Where slices are only numbered, that day counts as one."""
        days = self.day * self.seconds / DAY
        return days if self.axis.has_dates else max(days, 1.0)

    def start_of(self, axis: Axis, offset: int) -> int:
        """The time of slice 0 of another axis. Only one that lists its labels needs to give its `offset`."""
        if isinstance(axis, Calendar | Steps) and isinstance(self.axis, Calendar | Steps):
            offset = axis.first - self.axis.first
        return offset + self.origin

    def phases(self, days: np.ndarray) -> list[np.ndarray]:
        """For each bin of those days: its day of the week, its hour of the day, and its hour of the week.

        The list has only what the grid can tell apart.
        """
        if not 0.9 < self.day * self.seconds / DAY < 1.1:
            return []
        times = (days[:, None] * self.bins_a_day + np.arange(self.bins_a_day)) * self.bin + self.bin // 2
        hours = (self._clock(times.ravel() - self.origin) // HOUR).astype(np.int64).reshape(times.shape)
        return [hours // 24 % 7, hours % 24, hours % 168][: 3 if self.bins_a_day > 1 else 1]

    def _clock(self, slices: np.ndarray) -> np.ndarray:
        """What the data's clock shows at the start of those slices, in seconds."""
        axis = self.axis
        if isinstance(axis, Calendar):
            return wall_clock(axis.take(slices), axis.timezone).astype("M8[ms]").view(np.int64) / 1e3
        return (slices + (axis.first if isinstance(axis, Steps) else 0)) * self.seconds
