"""The widths of time at which a log is watched."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import cache

import numpy as np

from tensorthaw.axes import Axis, Calendar, Steps
from tensorthaw.resolution import wall_clock, zone

HOUR, DAY = 3600, 86_400
_FEWEST_DAYS = 3  # for a period of a day
_SHORT_PERIODS = (HOUR, 600, 60, 10, 1)
_FEWEST_SHORT_PERIODS = 12
_PERIOD_ENTRIES = 2**19  # a period is held in memory whole
_WINDOWS = (144, 24)  # in a period, so ten minutes and an hour in a day
_WEEKEND = (2, 3)  # days of the week, from the Thursday on which the epoch fell
# A zone for each common rule of daylight saving.
_ZONES = (
    "America/New_York America/Mexico_City America/Havana America/Santiago America/Sao_Paulo Europe/London "
    "Europe/Berlin Europe/Athens Europe/Moscow Asia/Jerusalem Asia/Beirut Asia/Tehran Africa/Cairo "
    "Australia/Sydney Pacific/Auckland"
)


@dataclass(frozen=True, eq=False)
class Grid:
    """Bins, periods and days, as numbers of the slices of `axis`, which last `seconds` each.

    Times on the grid are slices counted from the start of a day: slice 0 of `axis` is at `origin`. Totals
    are followed by the bin, which is an hour, and alerts are calibrated by the day. Bursts are compared by
    the period, which is the day unless that holds millions of entries, or the log has under three.
    Until a log is over a day long, its period stands in for the day. Nothing is shorter than a slice.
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
        short = (it for it in _SHORT_PERIODS if span >= _FEWEST_SHORT_PERIODS * it)
        length = DAY if span >= _FEWEST_DAYS * DAY else next(short, span / _FEWEST_SHORT_PERIODS)
        width, day = _bin_and_day(length, seconds)
        period = day
        while entries * period > _PERIOD_ENTRIES * len(axis) and period > 1:
            period //= next((k for k in (2, 3, 5, 7) if period % k == 0), period)
        grid = cls(axis, seconds, width, period, day)
        if grid.is_regular and 1.5 * seconds < DAY:
            grid = replace(grid, origin=round(grid._clock(np.array([0]))[0] % DAY / seconds))
        return grid.reaching(grid.origin + len(axis))

    def reaching(self, stop: int) -> Grid:
        """The grid for a log that goes on to that time."""
        width, day = _bin_and_day(DAY, self.seconds)
        return replace(self, bin=width, day=day) if self.day < day < stop - self.origin else self

    @property
    def lacks_day(self) -> bool:
        """Whether the log has dates, but is too short for a real day."""
        return self.axis.has_dates and self.day * self.seconds < 0.9 * DAY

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

    def bin_starts(self, days: np.ndarray) -> np.ndarray:
        """The time of each bin of those days."""
        return np.asarray(days[:, None] * self.day + np.arange(self.bins_a_day) * self.bin)

    @property
    def has_week(self) -> bool:
        return 0.9 < self.day * self.seconds / DAY < 1.1

    def hours_of_week(self, days: np.ndarray) -> np.ndarray | None:
        """Of each bin of those days, if the grid has real days."""
        if not self.has_week:
            return None
        hours = (self._middles(self.bin_starts(days)) // HOUR).astype(np.int64) % 168
        return hours if self.bins_a_day > 1 else hours - hours % 24

    def comparable_hours(self, observed: np.ndarray) -> np.ndarray:
        """For each hour of the week, whether those that were `observed` say anything of it.

        They must have its hour of the day, and its day of the week. With dates, working days are alike.
        """
        seen = np.bincount(observed, minlength=168).reshape(7, 24) > 0
        days, working = np.asarray(seen.any(axis=1)), ~np.isin(np.arange(7), _WEEKEND)
        if self.axis.has_dates and days[working].any():
            days |= working
        return np.outer(days, seen.any(axis=0)).ravel()

    def clock_changes(self, days: np.ndarray, observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The bins of those days whose totals are off because daylight saving skips or repeats their hour.

        Only times without a zone have any. They may be on any country's clock.
        """
        changes, axis = np.zeros(observed.shape, bool), self.axis
        if not isinstance(axis, Calendar) or axis.timezone or self.bin * self.seconds > 2 * HOUR:
            return changes
        times = self._middles(self.bin_starts(days)).astype(np.int64)
        suspect = ((times + HOUR) % DAY < 5 * HOUR) & (abs(observed - expected) > 0.4 * expected + 4)
        for at in zip(*np.nonzero(suspect & (expected > 0)), strict=True):
            changes[at] = _is_clock_change(times[at].astype("M8[s]").item())
        return changes

    def _middles(self, starts: np.ndarray) -> np.ndarray:
        return self._clock(starts.ravel() + self.bin // 2 - self.origin).reshape(starts.shape)

    def _clock(self, slices: np.ndarray) -> np.ndarray:
        """What the data's clock shows at the start of those slices, in seconds."""
        axis = self.axis
        if isinstance(axis, Calendar):
            return wall_clock(axis.take(slices), axis.timezone).astype("M8[ms]").view(np.int64) / 1e3
        return (slices + (axis.first if isinstance(axis, Steps) else 0)) * self.seconds


def _bin_and_day(length: float, seconds: float) -> tuple[int, int]:
    """In slices of `seconds`, for a day of that `length`."""
    width = max(round(length / (24 if length == DAY else 6) / seconds), 1)
    return width, width * max(round(length / seconds / width), 1)


def _is_clock_change(time: datetime | int) -> bool:
    """Such a time has two offsets from UTC (PEP 495). NumPy gives a number for a year past 9999."""
    return isinstance(time, datetime) and any(
        it.utcoffset(time) != it.utcoffset(time.replace(fold=1)) for it in _zones()
    )


@cache
def _zones() -> list[tzinfo]:
    return [zone(name) for name in _ZONES.split()]
