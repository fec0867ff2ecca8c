"""The ticks and periods in which a log's history is kept: as a rule, hours and days."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.granularity.timeline import DAY, HOUR
from tensorthaw.resolution import wall_clock

WEEK = 7
"""In periods: the horizon that forecasts are tuned for."""
LASTING = 3
"""The periods for which a change must have held. Anything shorter is an incident."""
HOURS = DAY // HOUR
_LEAST_SPAN = 20 * HOUR  # of a log that is kept by the day
_PERIODS = 32  # of any other
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Grid:
    """Ticks of `width` slices from the slice `origin`, of which `ticks` make a period.

    The log has `size` slices, and nothing was collected in its `gaps`: rows of a first slice and a stop.
    """

    origin: float
    width: float
    ticks: int
    size: int
    gaps: np.ndarray

    @classmethod
    def of(cls, course: TimeCourse, gaps: np.ndarray) -> Grid:
        """Hours and days from midnight. A log that is short, or on no clock, has plain runs of slices."""
        clock, size = course.clock, course.windows.partition.size
        seconds = clock.slice_seconds if clock.timed or course.cycles else 0
        if seconds >= DAY:
            return cls(0.0, 1.0, 1, size, gaps)
        if size * seconds < _LEAST_SPAN:
            return cls(0.0, float(max(size // _PERIODS, 1)), 1, size, gaps)
        first = wall_clock(clock.instants(np.zeros(1, np.int64)), clock.timezone)[0]
        since_midnight = (first - first.astype("M8[D]")) / np.timedelta64(1, "s")
        ticks = round(DAY / max(seconds, HOUR))
        return cls(-float(since_midnight) / seconds, DAY / ticks / seconds, ticks, size, gaps)

    @property
    def periods(self) -> int:
        """The number of the period after the last, which may be incomplete."""
        return int(self.tick_of(self.size - 1)) // self.ticks + 1

    def tick_of(self, slices: np.ndarray | int) -> np.ndarray:
        return np.floor((np.asarray(slices) - self.origin + _ROUNDING) / self.width).astype(np.int64)

    def starts(self, ticks: np.ndarray | int) -> np.ndarray:
        """The first slice of each tick."""
        return np.ceil(self.origin + np.asarray(ticks) * self.width - _ROUNDING).astype(np.int64)

    def edges(self, first: int, stop: int) -> np.ndarray:
        """The edges, in slices, of the ticks of those periods."""
        return self.starts(np.arange(first * self.ticks, stop * self.ticks + 1))

    def observed(self, edges: np.ndarray) -> np.ndarray:
        """The number of slices between each two `edges` in which events were collected."""
        inside = np.clip(edges, 0, self.size)
        near = self.gaps[(self.gaps[:, 1] > inside[0]) & (self.gaps[:, 0] < inside[-1])]
        return np.diff(inside - sum(np.clip(inside, *gap) for gap in near)).astype(float)

    def by_period(self, rows: np.ndarray) -> np.ndarray:
        """The sums of rows of ticks, which cover whole periods."""
        return rows.reshape(-1, self.ticks, *rows.shape[1:]).sum(axis=1)

    def shifted(self, slices: int) -> Grid:
        """The same grid on an axis that starts so many unobserved slices earlier."""
        gaps = np.vstack([[0, slices], self.gaps + slices])
        return replace(self, origin=self.origin + slices, size=self.size + slices, gaps=gaps)

    def covering(self, first: int, stop: int) -> Grid:
        """With that range of slices observed. Time between the log's end and `first` becomes a gap."""
        gaps = np.vstack([self.gaps, [self.size, max(self.size, stop)]])
        sides = np.stack([np.minimum(gaps, first), np.maximum(gaps, stop)], axis=1).reshape(-1, 2)
        return replace(self, size=max(self.size, stop), gaps=sides[sides[:, 0] < sides[:, 1]])
