"""Steps of time, and the absolute ticks that number them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from tensorthaw.errors import ConfigError

_SECOND = 10**9
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR
NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": _SECOND,
    "min": 60 * _SECOND,
    "h": _HOUR,
    "d": _DAY,
    "w": 7 * _DAY,
}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_SPELLINGS = {
    "ns": "nanosecond",
    "us": "microsecond µs",
    "ms": "millisecond",
    "s": "second sec",
    "min": "minute",
    "h": "hour hr hourly",
    "d": "day daily",
    "w": "week wk weekly",
    "mo": "month mon monthly",
    "q": "quarter quarterly",
    "y": "year yr yearly",
}
_UNITS = {
    spelling: unit
    for unit, words in _SPELLINGS.items()
    for spelling in (unit, *words.split(), *(f"{word}s" for word in words.split()))
}


@dataclass(frozen=True)
class Resolution:
    """The length of a slice of time: `count` units of ns, us, ms, s, min, h, d, w, mo, q or y.

    Tick 0 starts at 1970-01-01 (for weeks, on the Monday before), so a tick's number never depends on
    the data. Steps of up to an hour are all equally long; longer ones follow the zone's wall clock.
    """

    count: int
    unit: str

    @classmethod
    def parse(cls, text: str) -> Resolution:
        """Read "1h", "15 min", "day" or "3 months"."""
        match = re.fullmatch(r"\s*(\d{0,9})\s*([^\d\s]+)\s*", str(text))
        count, word = match.groups() if match else ("", "")
        if word == "m" or word == "MS":
            raise ConfigError(f'The resolution "{text}" is ambiguous. Use "ms", "min" or "mo".')
        unit = "mo" if word == "M" else _UNITS.get(word.lower())
        if unit is None or int(count or 1) == 0:
            raise ConfigError(
                f'"{text}" is not a resolution. Give a whole number and a unit, such as "15min" or "1d". '
                f"The units are {', '.join(_SPELLINGS)}."
            )
        return cls(int(count or 1), unit)

    @classmethod
    def of_nanoseconds(cls, nanoseconds: int) -> Resolution:
        """That step, in the largest unit of up to a day that divides it."""
        unit = [name for name, size in NANOSECONDS.items() if size <= _DAY and nanoseconds % size == 0][-1]
        return cls(nanoseconds // NANOSECONDS[unit], unit)

    def __str__(self) -> str:
        return f"{self.count}{self.unit}"

    @property
    def in_months(self) -> bool:
        return self.unit in _MONTHS

    @property
    def nanoseconds(self) -> int:
        """The step's length; for months, quarters and years, its mean length."""
        if self.in_months:
            return self.count * _MONTHS[self.unit] * 2_629_746 * _SECOND
        return self.count * NANOSECONDS[self.unit]

    def ticks(self, instants: np.ndarray, timezone: str | None = None) -> np.ndarray:
        """The tick that holds each of `instants`, which are datetime64 in UTC."""
        clock = wall_clock(instants, timezone) if self.nanoseconds > _HOUR else instants
        if self.in_months:
            return clock.astype("M8[M]").view(np.int64) // (self.count * _MONTHS[self.unit])
        dtype, step, phase = self._grid(timezone)
        return (clock.astype(dtype, copy=False).view(np.int64) + phase) // step

    def starts(self, ticks: np.ndarray, timezone: str | None = None) -> np.ndarray:
        """The instant, in UTC, at which each tick starts."""
        ticks = np.asarray(ticks, np.int64)
        if self.in_months:
            clock = (ticks * (self.count * _MONTHS[self.unit])).astype("M8[M]").astype("M8[us]")
        else:
            dtype, step, phase = self._grid(timezone)
            clock = (ticks * step - phase).astype(dtype)
        return from_wall_clock(clock, timezone) if self.nanoseconds > _HOUR else clock

    def _grid(self, timezone: str | None) -> tuple[str, int, int]:
        """The datetime type that counts these steps, and the step and its phase in that type's unit."""
        phase = 3 * _DAY if self.unit == "w" else 0
        if timezone and self.nanoseconds <= _HOUR:
            # India's hours start at half past UTC's.
            offset = datetime(2020, 1, 1, tzinfo=zone(timezone)).utcoffset() or timedelta()
            phase = int(offset.total_seconds()) * _SECOND % self.nanoseconds
        if self.nanoseconds % 1000:
            return "M8[ns]", self.nanoseconds, phase
        return "M8[us]", self.nanoseconds // 1000, phase // 1000


def zone(timezone: str) -> ZoneInfo:
    """The time zone of that name."""
    try:
        return ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f'"{timezone}" is not a time zone. Use a name such as "America/Chicago".') from None


def wall_clock(instants: np.ndarray, timezone: str | None) -> np.ndarray:
    """What clocks in `timezone` show at each instant."""
    if not timezone:
        return instants
    return _shifted(
        instants, lambda index: index.tz_localize("UTC").tz_convert(zone(timezone)).tz_localize(None)
    )


def from_wall_clock(clock: np.ndarray, timezone: str | None) -> np.ndarray:
    """The first instant at which clocks in `timezone` show each time, or have jumped past it."""
    if not timezone:
        return clock

    def convert(index: Any) -> Any:
        earlier = np.ones(len(index), bool)
        return index.tz_localize(zone(timezone), earlier, nonexistent="shift_forward").tz_convert(None)

    return _shifted(clock, convert)


def _shifted(times: np.ndarray, convert: Callable[[Any], Any]) -> np.ndarray:
    """Times as `convert` moves an index of pandas, between UTC and a zone.

    No zone changes its offset and back within a day, so the midnights tell for all but a few days.
    """
    import pandas as pd

    def exact(some: np.ndarray) -> np.ndarray:
        return convert(pd.DatetimeIndex(some)).to_numpy()

    flat = np.ravel(times)
    day = np.timedelta64(1, "D").astype(f"m8[{np.datetime_data(flat.dtype)[0]}]").view(np.int64)
    days, known = flat.view(np.int64) // day, ~np.isnat(flat)
    first, last = (days.min(where=known, initial=days.max()), days.max()) if known.any() else (0, 0)
    if 8 * (last + 2 - first) > len(flat):
        return exact(flat).reshape(np.shape(times))
    midnights = np.arange(first, last + 2).astype("M8[D]").astype(flat.dtype)
    shifts = exact(midnights) - midnights
    days -= first
    moved = flat + shifts.take(days, mode="clip")
    changing = np.flatnonzero((shifts[1:] != shifts[:-1]).take(days, mode="clip"))
    moved[changing] = exact(flat[changing])
    return moved.reshape(np.shape(times))
