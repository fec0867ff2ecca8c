"""Times as the CF conventions store them: numbers, with units such as "days since 1850-01-01"."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tensorthaw.axes import calendars
from tensorthaw.axes.calendars import DAY, NO_DATE

_SECOND = 10**6
_HOUR = 3600 * _SECOND
_FURTHEST = 2.0**62  # microseconds, or 146,000 years
# By their spellings in UDUNITS: NumPy's unit, or "M" for months, and how many of it.
_UNITS = {
    spelling: unit
    for words, unit in {
        "ns nanosecond nanosec": ("ns", 1),
        "us microsecond microsec": ("us", 1),
        "ms millisecond millisec msec": ("us", 1000),
        "s second sec": ("us", _SECOND),
        "minute min": ("us", 60 * _SECOND),
        "h hour hr": ("us", _HOUR),
        "d day": ("us", DAY),
        "week": ("us", 7 * DAY),
        "common_year": ("us", 365 * DAY),
        "month mon": ("M", 1),
        "year yr": ("M", 12),
    }.items()
    for word in words.split()
    for spelling in (word, f"{word}s")
}
_SINCE = re.compile(
    r"""(?P<unit>\w+)\s+since\s+
    (?P<year>[+-]?\d{1,5})(?:-(?P<month>\d\d?)(?:-(?P<day>\d\d?))?)?
    (?:[t\s]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?)?)?
    \s*(?:z|utc|gmt)?\s*(?:(?P<sign>[+-])?(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?)?""",
    re.VERBOSE,
)


def decode_dates(numbers: np.ndarray, missing: np.ndarray, units: str, calendar: str) -> np.ndarray | None:
    """The counts of `calendars` that `numbers` stand for, or None if they and their `units` give no dates.

    Nanoseconds come as datetime64, which can hold them.
    """
    match = _SINCE.fullmatch(units.strip().lower())
    if match is None or match["unit"] not in _UNITS:
        return None
    fields = {
        key: int(text) for key, text in match.groupdict().items() if text and key not in ("unit", "sign")
    }
    if fields.get("month", 1) not in range(1, 13) or fields.get("day", 1) not in range(1, 32):
        return None
    year = fields["year"] + (
        fields["year"] < 0 and calendar in ("standard", "julian")
    )  # these have no year 0
    month = np.array(12 * (year - 1970) + fields.get("month", 1) - 1)
    seconds = 3600 * fields.get("hour", 0) + 60 * fields.get("minute", 0) + fields.get("second", 0)
    zone = 3600 * fields.get("zone_hours", 0) + 60 * fields.get("zone_minutes", 0)
    micro, nano = divmod(int((match["fraction"] or "").ljust(9, "0")[:9]), 1000)
    day, clock = (
        fields.get("day", 1) - 1,
        (seconds + (zone if match["sign"] == "-" else -zone)) * _SECOND + micro,
    )
    start = calendars.to_counts(month, np.array(day * DAY), calendar) + clock

    unit, size = _UNITS[match["unit"]]
    numbers = np.where(missing, 0, numbers)
    if np.abs(numbers.astype(float)).max() * size * {"ns": 1e-3, "us": 1, "M": 31 * DAY}[unit] > _FURTHEST:
        return None
    if unit == "M":
        counts = _after_months(numbers.astype(float) * size, month, day, calendar) + clock
    elif unit == "us":
        counts = start + _microseconds(numbers, size)
    elif calendar in ("standard", calendars.GREGORIAN) and abs(start) < 2**63 // 1000:
        return np.where(missing, NO_DATE, 1000 * start + nano + numbers.astype(np.int64)).view("M8[ns]")
    else:
        counts = start + numbers.astype(np.int64) // 1000
    return np.where(missing, NO_DATE, counts)


def decode_durations(numbers: np.ndarray, missing: np.ndarray, units: str) -> np.ndarray | None:
    unit, size = _UNITS.get(units.strip().lower(), ("M", 1))
    if unit == "M":
        return None
    return np.where(missing, NO_DATE, _microseconds(np.where(missing, 0, numbers), size)).view(f"m8[{unit}]")


def count_dates(dates: np.ndarray) -> tuple[np.ndarray, str] | None:
    """The counts and the calendar of `cftime` objects, or None if they are something else."""
    known = np.array([hasattr(it, "calendar") and hasattr(it, "microsecond") for it in dates])
    if not known.any() or (calendar := calendars.NAMES.get(dates[known][0].calendar)) is None:
        return None
    counts = np.full(len(dates), NO_DATE)
    months, offsets = np.array([_month_and_offset(it) for it in dates[known]]).T
    counts[known] = calendars.to_counts(months, offsets, calendar)
    return counts, calendar


def _month_and_offset(date: Any) -> tuple[int, int]:
    year = date.year + (date.year < 0 and not date.has_year_zero)
    seconds = 3600 * date.hour + 60 * date.minute + date.second
    return 12 * (year - 1970) + date.month - 1, (date.day - 1) * DAY + seconds * _SECOND + date.microsecond


def _microseconds(numbers: np.ndarray, size: int) -> np.ndarray:
    """A float that is as near to a whole second as its type allows is that second: no float is 1/24 day."""
    if numbers.dtype.kind != "f":
        return numbers.astype(np.int64) * size
    fraction, whole = np.modf(numbers.astype(float))
    counts = whole.astype(np.int64) * size + np.rint(fraction * size).astype(np.int64)
    seconds = (counts + _SECOND // 2) // _SECOND * _SECOND
    return np.where(np.abs(counts - seconds) <= np.spacing(np.abs(numbers)) * float(size), seconds, counts)


def _after_months(months: np.ndarray, first: np.ndarray, day: int, calendar: str) -> np.ndarray:
    """That many calendar months after a day of the month `first`. A fraction is of the month it is in."""
    whole = np.floor(np.round(months, 6)).astype(np.int64)

    def same_day(month: np.ndarray) -> np.ndarray:
        last = calendars.month_starts(month + 1, calendar) - DAY
        return np.minimum(calendars.to_counts(month, np.array(day * DAY), calendar), last)

    start, end = same_day(first + whole), same_day(first + whole + 1)
    return start + np.rint(np.round(months - whole, 6) * (end - start) / _SECOND).astype(np.int64) * _SECOND
