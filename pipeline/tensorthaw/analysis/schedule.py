"""Which period a scheduled run is about. An empty or cut-off file doesn't say how long it should be."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.monitor.new_events import FAR_SECONDS
from tensorthaw.resolution import from_wall_clock, wall_clock

_HOUR, _DAY = 3600.0, 86_400.0
_USUAL = (0, 60, 300, 900, 1800, *(_HOUR * n for n in (1, 2, 3, 4, 6, 12)), _DAY, 7 * _DAY)
_SLACK = 1.25  # a quiet evening ends a day's file early
_REMEMBERED, _IN_A_ROW = 9, 3
_GAP, _FEW = 7, 0.05  # nights without events, after which so small a share of them has mistyped dates
_OVERLAP = 0.1
_NEVER = 2**62


@dataclass(frozen=True)
class Schedule:
    """What past runs show of how often data comes.

    `advances` are the seconds by which each of the last runs moved the latest event, and `silence` the slices
    from that event to the end of the last night. `spacing` is the seconds between the first run's files.
    """

    advances: Sequence[float] = ()
    silence: int = 0
    spacing: float | None = None

    def length(self, history: float, empty: bool) -> float:
        """The seconds of a usual night, rounded down to a usual schedule. At first it is a day at most."""
        prior = min(_DAY, history / 7)
        if self.spacing and not (self.advances or empty):
            prior = min(prior, self.spacing)
        typical = statistics.median_low([prior, *self.advances])
        if typical > _DAY:  # a few runs that catch up don't make a job weekly
            typical = max(_DAY, min(self.advances[-_IN_A_ROW:])) if self.advances[_IN_A_ROW - 1 :] else _DAY
        return max(it for it in _USUAL if it <= _SLACK * typical)

    def is_unfinished(self, clock: Clock, stop: int, every: float | None) -> bool:
        """Whether more events may come in the slice before `stop`: it is under way, or outlasts a night."""
        length = every or self.length(len(clock.axis) * clock.slice_seconds, empty=True)
        return _present(clock) == stop - 1 or 0 < _SLACK * length < clock.slice_seconds

    def night(
        self, clock: Clock, slices: np.ndarray, cells: np.ndarray, every: float | None
    ) -> tuple[int, int, Schedule]:
        """The first slice and the one after the last of a night, and the schedule after it.

        The clock's axis ends where the last night did. New events have so many `cells` in those sorted
        `slices`. The night covers them, but for stray dates, and lasts `every` seconds at least, or its usual
        length.
        """
        end, second = len(clock.axis), 1 / clock.slice_seconds
        length = every or self.length(end / second, empty=not len(slices))
        usual = int(second * length + 1e-9)
        near = _without_strays(
            slices, cells, end, max(usual, int(_DAY * second), 1), max(FAR_SECONDS * second, end)
        )
        slices, cells = slices[near], cells[near]
        latest = max([end - self.silence, *(slices[-1:] + 1).tolist()])
        stop = max(latest, end)
        # Events in the silence that ended the last night mean that this one was taken for too long.
        overlap = cells[(slices >= end - self.silence) & (slices < end)].sum()
        if not len(slices) or (latest > end and overlap <= _OVERLAP * cells.sum()):
            stop = max(stop, min(end + usual, _by_the_wall_clock(clock, length), _present(clock)))
        advance = (latest - end + self.silence) / second
        advances = [*self.advances, advance][-_REMEMBERED:] if latest - 1 in slices else self.advances
        return min([end, *slices[:1].tolist()]), stop, Schedule(advances, stop - latest, self.spacing)


def _without_strays(slices: np.ndarray, cells: np.ndarray, end: int, night: int, far: float) -> np.ndarray:
    """Which slices are neither years from the rest, nor among a few that come long after the others."""
    gaps = np.diff(np.maximum(slices, end), prepend=end)
    left = np.cumsum(cells[::-1])[::-1]
    breaks = (gaps > far) | ((gaps > _GAP * night) & (left <= _FEW * cells.sum()))
    return (slices >= -far) & (np.cumsum(breaks) == 0)


def _by_the_wall_clock(clock: Clock, seconds: float) -> int:
    """The slice that so many seconds after the axis's end fall in, on a day whose clocks may go forward."""
    if not (clock.timezone and seconds >= _DAY):
        return _NEVER
    end = wall_clock(clock.starts(np.array([len(clock.axis)])), clock.timezone)
    return int(clock.positions(from_wall_clock(end + np.timedelta64(int(seconds), "s"), clock.timezone))[0])


def _present(clock: Clock) -> int:
    """The slice that is now under way. Times without a zone may be in UTC or on this machine's clock."""
    if not clock.axis.has_dates:
        return _NEVER
    now = datetime.now(UTC)
    known = clock.zoned or clock.timezone
    moments = [it.replace(tzinfo=None) for it in (now, now if known else now.astimezone())]
    return int(clock.positions(np.array([min(moments)], "M8[us]"))[0])
