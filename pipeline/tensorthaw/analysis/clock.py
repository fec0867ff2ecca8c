"""Between the slices of an ordered mode and the times that users give and read."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Axis, Calendar, Labels, Steps
from tensorthaw.errors import ConfigError
from tensorthaw.resolution import Resolution, from_wall_clock, wall_clock

HOUR, DAY = Resolution(1, "h"), Resolution(1, "d")
_SECOND = np.timedelta64(1, "s")
_MONTH_DAYS = 30.44


@dataclass(frozen=True, eq=False)
class Clock:
    """An axis of original slices, carried on past both of its ends.

    A *moment* is a datetime64 in UTC if the axis has dates, and otherwise a number, which for durations is
    in seconds. `zoned` says that times came with an offset from UTC, though the axis may name no zone.
    """

    axis: Axis
    zoned: bool = False

    @property
    def timezone(self) -> str | None:
        return getattr(self.axis, "timezone", None)

    @property
    def regular(self) -> bool:
        return isinstance(self.axis, Calendar | Steps)

    @property
    def timed(self) -> bool:
        """Whether there are dates, or so many plain numbers that they are taken for seconds."""
        return self.axis.has_dates or len(self.axis) > 86_400

    @property
    def slice_seconds(self) -> float:
        """The length of a typical slice. Plain numbers count as seconds."""
        if isinstance(self.axis, Calendar):
            return self.axis.resolution.nanoseconds / 1e9
        if isinstance(self.axis, Steps):
            return self.axis.step
        steps = np.diff(self._listed(np.arange(len(self.axis))))
        return float(np.median(steps / _SECOND if self.axis.has_dates else steps)) if len(steps) else 1.0

    def _listed(self, slices: np.ndarray) -> np.ndarray:
        if self.axis.has_dates:
            return self.axis.instants(slices).astype("M8[us]")
        labels = self.axis.take(slices)
        return labels / _SECOND if labels.dtype.kind == "m" else labels

    def starts(self, slices: np.ndarray) -> np.ndarray:
        """The moment at which each slice starts. A list of labels goes on at its typical step."""
        if self.regular:
            return self.axis.take(slices)
        inside = np.clip(slices, 0, len(self.axis) - 1)
        moments, beyond, step = self._listed(inside), slices - inside, self.slice_seconds
        if not self.axis.has_dates:
            return moments + beyond * (int(step) if step.is_integer() else step)
        months = round(step / 86_400 / _MONTH_DAYS)
        if months and abs(step / 86_400 / _MONTH_DAYS - months) < 0.1:
            return _add_months(moments, months * beyond)
        return moments + (beyond * step * 1e6).astype("m8[us]")

    def extended(self, earlier: int, size: int) -> Axis:
        """The axis carried on to `size` slices, from so many `earlier` than its start."""
        axis = self.axis
        if isinstance(axis, Calendar | Steps):
            return replace(axis, first=axis.first - earlier, size=size)
        return Labels(axis.name, self.starts(np.arange(size) - earlier))

    def positions(self, moments: np.ndarray) -> np.ndarray:
        """Sorted moments in slices from the axis's start: 2.5 is the middle of slice 2.

        A listed label may stand anywhere in its slice, so steps that each hold a label take whole slices.
        """
        axis = self.axis
        if isinstance(axis, Steps):
            return moments / axis.step - axis.first
        if isinstance(axis, Calendar):
            slices = axis.resolution.ticks(moments, axis.timezone) - axis.first
        else:
            if (step := self.slice_seconds) <= 0:
                raise ConfigError(f'"{axis.name}" runs backwards. Sort the data by it first.')
            beyond = moments[[0, -1]] - self.starts(np.array([0, len(axis)]))
            early, late = (beyond / _SECOND if axis.has_dates else beyond) * 1.2 / step
            known = np.arange(min(int(early), 0) - 2, len(axis) + max(int(late), 0) + 2)
            whole = known[np.searchsorted(self.starts(known), moments)]
            if np.all(np.diff(whole) > 0):
                return whole.astype(float)
            slices = known[np.searchsorted(self.starts(known), moments, "right") - 1]
        first, after = self.starts(slices), self.starts(slices + 1)
        return slices + (moments - first) / (after - first)

    def instants(self, slices: np.ndarray) -> np.ndarray:
        """`starts` as datetime64, from which a cycle's phases are read."""
        starts = self.starts(slices)
        return starts if self.axis.has_dates else np.floor(starts).astype(np.int64).view("M8[s]")

    def phase_starts(self, first: int, stop: int) -> np.ndarray:
        """The slices of that range at which a phase of a cycle may start. No phase is under an hour."""
        if not self.regular or self.slice_seconds >= 3600:
            return np.arange(first, stop)
        earliest, latest = HOUR.ticks(self.instants(np.array([first, stop])), self.timezone)
        hours = HOUR.starts(np.arange(earliest + 1, latest + 1), self.timezone)
        return np.ceil(self.positions(hours if self.axis.has_dates else hours.astype("M8[s]").view(np.int64)))

    def read(self, name: str, time: Any) -> Any:
        """The moment that a user means. A date without a zone is on the data's own clock."""
        import pandas as pd

        try:
            if not self.axis.has_dates:
                return time if isinstance(time, numbers.Real) and time == time else _seconds(time)
            if isinstance(time, numbers.Real) or pd.isna(stamp := pd.Timestamp(time)):
                raise ValueError
        except (ValueError, TypeError):
            like = 'a date such as "2024-03-01 09:00"' if self.axis.has_dates else "a number"
            raise ConfigError(f'{name} is {time!r}, but must be {like}, as "{self.axis.name}" has.') from None
        moment = np.array([stamp.to_datetime64()])
        moment = moment if stamp.nanosecond else moment.astype("M8[us]")
        return (moment if stamp.tz else from_wall_clock(moment, self.timezone))[0]

    def midnight_from(self, moment: Any) -> Any:
        """The first midnight at or after that moment. Plain numbers are seconds from a midnight."""
        if not self.axis.has_dates:
            return -(-moment // 86_400) * 86_400
        before = DAY.ticks(np.array([moment - np.timedelta64(1, "us")]), self.timezone)
        return DAY.starts(before + 1, self.timezone)[0]

    def steps(self, start: Any, end: Any, every: Any) -> np.ndarray:
        """The moments that cut [start, end) into steps, by default slices. Days follow the wall clock."""
        if not start < end:
            raise ConfigError("end must come after start.")
        if every is None:
            first, last = self.positions(np.array([start, end]))
            engine.check_memory(int(64 * (last - first)), "A step a slice over that period")
            edges = self.starts(np.arange(int(first) - 1, int(last) + 3))
            inside = np.flatnonzero((start <= edges) & (edges < end))
            if len(inside) and not self.regular:  # a listed label may stand anywhere in its slice
                return edges[inside[0] : inside[-1] + 2]
            return np.concatenate([[start], edges[(start < edges) & (edges < end)], [end]])
        width = _width(every, self.axis.has_dates)
        seconds = width.nanoseconds / 1e9 if isinstance(width, Resolution) else width
        count = ((end - start) / _SECOND if self.axis.has_dates else end - start) / seconds
        engine.check_memory(int(64 * count), f"A step every {every} over that period")
        counts = np.arange(int(count * 1.01) + 3)
        if not isinstance(width, Resolution) or not self.axis.has_dates:
            edges = start + counts * (int(seconds) if float(seconds).is_integer() else seconds)
            return np.append(edges[edges < end - 1e-9 * seconds], end)
        zone = self.timezone if seconds > 3600 else None
        first = wall_clock(np.array([start]), zone)
        if width.in_months:
            edges = _add_months(first, counts * round(seconds / 86_400 / _MONTH_DAYS))
        else:
            edges = first + counts * np.diff(width.starts(np.arange(2)))
        edges = np.unique(from_wall_clock(edges, zone))
        return np.append(edges[edges < end], end)

    def shown(self, moments: np.ndarray) -> Any:
        """Moments as a pandas index on the clock that the times came in."""
        import pandas as pd

        if not self.axis.has_dates:
            durations = self.axis[:1].dtype.kind == "m"
            return pd.to_timedelta(moments, "s") if durations else pd.Index(moments)
        index = pd.DatetimeIndex(moments)
        zone = self.timezone or ("UTC" if self.zoned else None)
        return index.tz_localize("UTC").tz_convert(zone) if zone else index


def _add_months(moments: np.ndarray, months: np.ndarray) -> np.ndarray:
    """The same day and time so many months on, or the last day of a month that is too short."""
    days, month = moments.astype("M8[D]"), moments.astype("M8[M]")
    first, after = ((month + (months + more).astype("m8[M]")).astype("M8[D]") for more in (0, 1))
    last = after - np.timedelta64(1, "D")
    return np.minimum(first + (days - month.astype("M8[D]")), last) + (moments - days)


def _seconds(duration: Any) -> float:
    import pandas as pd

    if pd.isna(seconds := pd.Timedelta(duration).total_seconds()):
        raise ValueError
    return seconds


def _width(every: Any, dated: bool) -> Resolution | float:
    if isinstance(every, timedelta | np.timedelta64) and (seconds := _seconds(every)) > 0:
        return Resolution.of_nanoseconds(round(seconds * 1e9))
    if isinstance(every, str):
        return Resolution.parse(every)
    if dated or not isinstance(every, numbers.Real) or not 0 < float(every) < np.inf:
        like = "" if dated else "a positive number, or "
        raise ConfigError(f'every is {every!r}, but must be {like}a width such as "1h" or "1d".')
    return float(every)
