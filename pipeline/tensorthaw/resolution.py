"""Steps of time, and the absolute ticks that number them."""

from __future__ import annotations

import bisect
import functools
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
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
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# In seconds. No zone changes before 1800. From 2100 all follow rules, which repeat with the calendar.
_BEFORE_ZONES, _REGULAR = np.array(["1800", "2100"], "M8[s]").view(np.int64).tolist()
_CYCLE = 146_097 * 86_400
_STRETCH = 128 * 86_400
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
    seconds, changes, offsets = _zone_table(instants, timezone)
    return instants + offsets.take(np.searchsorted(changes, seconds, "right")).astype("m8[s]")


def from_wall_clock(clock: np.ndarray, timezone: str | None) -> np.ndarray:
    """The first instant at which clocks in `timezone` show each time, or have jumped past it."""
    if not timezone:
        return clock
    seconds, changes, offsets = _zone_table(clock, timezone)
    passed = np.searchsorted(changes + offsets[:-1], seconds, "right")
    instants = clock - offsets.take(passed).astype("m8[s]")
    # A skipped time is earlier than the first that the clocks show after the last change.
    early = np.append(_BEFORE_ZONES, changes + offsets[1:]).take(passed) - seconds
    if np.any(skipped := early > 0):
        return np.where(skipped, instants.astype("M8[s]") + early.astype("m8[s]"), instants)
    return instants


def is_repeated(clock: np.ndarray, timezone: str) -> np.ndarray:
    """Whether clocks in `timezone` show each time twice, as they are set back."""
    seconds, changes, offsets = _zone_table(clock, timezone)
    first, last = (np.searchsorted(changes + each, seconds, "right") for each in (offsets[:-1], offsets[1:]))
    return last > first


def _zone_table(times: np.ndarray, timezone: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times as seconds, the instants among them at which the zone's offset changes, and its offsets.

    Times before any zone changed, and those whose rules repeat an earlier century's, stand for nearer ones.
    """
    seconds, known = np.asarray(times).astype("M8[s]").view(np.int64), ~np.isnat(times)
    last = int(seconds.max(initial=_BEFORE_ZONES))
    if last >= _REGULAR + _CYCLE:
        seconds = np.where(seconds < _REGULAR, seconds, _REGULAR + (seconds - _REGULAR) % _CYCLE)
        last = int(seconds.max())
    first = max(int(seconds.min(where=known, initial=last)), _BEFORE_ZONES)
    stretches = range((first - 2 * 86_400) // _STRETCH, (last + 2 * 86_400) // _STRETCH + 1)
    changes = [change for number in stretches for change in _changes(timezone, number)]
    offsets = [_offset(timezone, instant) for instant in (stretches[0] * _STRETCH, *changes)]
    return np.maximum(seconds, first), np.array(changes, np.int64), np.array(offsets, np.int64)


@functools.cache
def _changes(timezone: str, stretch: int) -> list[int]:
    """The seconds at which the zone takes another offset. None does so twice within a day."""
    days = range(stretch * _STRETCH, (stretch + 1) * _STRETCH + 1, 86_400)
    offsets = [_offset(timezone, day) for day in days]
    return [
        day + bisect.bisect(range(day, day + 86_400), False, key=lambda at: _offset(timezone, at) != before)
        for day, before, after in zip(days, offsets, offsets[1:], strict=False)
        if before != after
    ]


def _offset(timezone: str, second: int) -> int:
    moment = (_EPOCH + timedelta(seconds=second)).astimezone(zone(timezone))
    return int((moment.utcoffset() or timedelta()).total_seconds())
