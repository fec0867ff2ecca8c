"""Dates of any calendar as months and the microseconds into them, on the data's own clock."""

from __future__ import annotations

import datetime
import re
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Times, Windows, calendars
from tensorthaw.axes.calendars import DAY
from tensorthaw.errors import ConfigError
from tensorthaw.resolution import wall_clock

_MONTH = 32 * DAY  # longer than any, so that month * _MONTH + offset sorts the dates of every calendar
_ISO = re.compile(
    r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.(\d{1,6})0*)?)?)?)?)?)?"
)
_SPANS = (12 * _MONTH, _MONTH, DAY, 3600 * 10**6, 60 * 10**6, 10**6, 1)
_RANGES = (range(10_000), range(1, 13), range(1, 32), range(24), range(60), range(60), range(10**6))


def clock_counts(axis: Axis, slices: np.ndarray) -> tuple[np.ndarray, str]:
    """The counts of `calendars` that a clock shows at those slices, and their calendar."""
    if isinstance(axis, Windows):
        return clock_counts(axis.base, axis.partition.edges[slices])
    if isinstance(axis, Times) and len(axis.known) == len(axis):
        return calendars.from_labels(axis.take(slices), axis.calendar), axis.calendar
    clock = wall_clock(axis.instants(slices), getattr(axis, "timezone", None))
    return clock.astype("M8[us]").view(np.int64), calendars.GREGORIAN


def date_keys(axis: Axis, slices: np.ndarray) -> np.ndarray:
    """Numbers that sort as the dates do, and compare with those of `date_span`."""
    months, offsets = calendars.to_months(*clock_counts(axis, slices))
    return months * _MONTH + offsets


def date_span(date: Any, axis: Axis) -> tuple[int, int]:
    """The first key of what a user's date covers, and the one after its last: "2015" is all of that year."""
    text = date_text(date)
    if not (match := _ISO.fullmatch(text)):
        match = _ISO.fullmatch(_on_clock(text, axis))
    given = [it for it in match.groups() if it is not None] if match else []
    numbers = [int(it.ljust(6, "0") if k == 6 else it) for k, it in enumerate(given)]
    if not numbers or any(it not in allowed for it, allowed in zip(numbers, _RANGES, strict=False)):
        raise ConfigError(
            f'"{axis.name}" has dates, and {date!r} is not one. Write it as 2015, 2015-06 or 2015-06-30.'
        )
    origin = (1970, 1, 1, 0, 0, 0, 0)
    first = sum((it - zero) * span for it, zero, span in zip(numbers, origin, _SPANS, strict=False))
    return first, first + _SPANS[len(numbers) - 1]


def date_text(date: Any) -> str:
    """A date of NumPy, pandas, datetime or cftime as ISO 8601 text."""
    return date.isoformat() if hasattr(date, "isoformat") else str(date).strip()


def _on_clock(text: str, axis: Axis) -> str:
    """A time with an offset from UTC, as the axis's clock shows it. Anything else is left as it is."""
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return text
    if moment.tzinfo is None:
        return moment.isoformat()
    instant = np.array([moment.astimezone(datetime.UTC).replace(tzinfo=None)], "M8[us]")
    return str(wall_clock(instant, getattr(getattr(axis, "base", axis), "timezone", None))[0])
