"""Dates in the calendars of the CF conventions, most of which NumPy lacks.

A date is counted in microseconds from its own calendar's 1970-01-01. Years are numbered as in ISO 8601, where
the year before 1 is 0.
"""

from __future__ import annotations

import numpy as np

GREGORIAN = "proleptic_gregorian"
NAMES = {
    GREGORIAN: GREGORIAN,
    "julian": "julian",
    **dict.fromkeys(["standard", "gregorian", "utc", "tai"], "standard"),
    **dict.fromkeys(["noleap", "no_leap", "365_day", "365"], "noleap"),
    **dict.fromkeys(["all_leap", "366_day", "366"], "all_leap"),
    **dict.fromkeys(["360_day", "360"], "360_day"),
}
"""Each calendar's name here, by the names that files give it."""
DAY = 86_400 * 10**6
NO_DATE = np.iinfo(np.int64).min
"""The count of a missing date, as NumPy has it."""
REFORM = int(np.datetime64("1582-10-15", "us").view(np.int64))
"""The standard calendar is Gregorian from here on, and Julian before."""

_JULIAN_LAG = 13 * DAY  # in 1970
_COMMON_YEAR = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])
_NO_DATE_TEXT = "NaT"


def month_starts(months: np.ndarray, calendar: str) -> np.ndarray:
    """The count at the start of each month, where January 1970 is month 0."""
    months = np.asarray(months, np.int64)
    if calendar == "360_day":
        return months * 30 * DAY
    if calendar in (GREGORIAN, "standard"):
        starts = months.astype("M8[M]").astype("M8[us]").view(np.int64)
        julian = calendar == "standard" and starts < REFORM
        return np.where(julian, month_starts(months, "julian") + _JULIAN_LAG, starts)
    years, month = np.divmod(months, 12)
    februaries = years + (month >= 2)
    leap_days = {"noleap": 0, "all_leap": februaries, "julian": (februaries + 1) // 4}[calendar]
    return (365 * years + _COMMON_YEAR[month] + leap_days) * DAY


def to_counts(months: np.ndarray, offsets: np.ndarray, calendar: str) -> np.ndarray:
    """The dates that clocks show as `offsets` microseconds after the first of `months`."""
    counts = month_starts(months, calendar) + offsets
    if calendar != "standard":
        return counts
    gregorian = month_starts(months, GREGORIAN) + offsets
    return np.where(gregorian >= REFORM, gregorian, counts)


def to_months(counts: np.ndarray, calendar: str) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `to_counts`."""
    if calendar == "standard":
        late, early = to_months(counts, GREGORIAN), to_months(counts - _JULIAN_LAG, "julian")
        months, offsets = np.where(counts >= REFORM, late, early)
        return months, offsets
    mean_month = month_starts(np.array(4800), calendar) / 4800
    months = np.floor(counts / mean_month).astype(np.int64) + 1  # at most two too many
    for _ in range(2):
        months -= month_starts(months, calendar) > counts
    return months, counts - month_starts(months, calendar)


def to_labels(counts: np.ndarray, calendar: str) -> np.ndarray:
    """The dates as datetime64 that read the same; or as ISO 8601 text, if one is like 30 February."""
    known = counts != NO_DATE
    months, offsets = to_months(np.where(known, counts, 0), calendar)
    if np.all(offsets < _month_lengths(months)):
        return np.where(known, month_starts(months, GREGORIAN) + offsets, NO_DATE).view("M8[us]")
    # January has every day that another month has.
    days = np.datetime_as_string(offsets.view("M8[us]"), "us" if (offsets % 10**6).any() else "s")
    texts = [f"{month}{day[7:]}" for month, day in zip(months.astype("M8[M]"), days, strict=True)]
    return np.where(known, texts, _NO_DATE_TEXT).astype(object)


def from_labels(labels: np.ndarray, calendar: str) -> np.ndarray:
    """The inverse of `to_labels`."""
    known = is_date(labels)
    counts = np.full(len(labels), NO_DATE)
    counts[known] = to_counts(*_parse(labels[known]), calendar)
    return counts


def is_date(labels: np.ndarray) -> np.ndarray:
    """Which of those labels are not missing."""
    return ~np.isnat(labels) if labels.dtype.kind == "M" else labels != _NO_DATE_TEXT


def to_instants(labels: np.ndarray, calendar: str) -> np.ndarray:
    """Datetime64 in the same order and in the same months. A month that is too long is shrunk to fit."""
    if labels.dtype.kind == "M":
        return labels
    known = is_date(labels)
    months, offsets = _parse(labels[known])
    own = month_starts(months + 1, calendar) - month_starts(months, calendar)
    shrunk = (offsets * np.minimum(_month_lengths(months) / own, 1)).astype(np.int64)
    instants = np.full(len(labels), NO_DATE)
    instants[known] = month_starts(months, GREGORIAN) + shrunk
    return instants.view("M8[us]")


def _month_lengths(months: np.ndarray) -> np.ndarray:
    return month_starts(months + 1, GREGORIAN) - month_starts(months, GREGORIAN)


def _parse(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype.kind == "M":
        return to_months(labels.astype("M8[us]").view(np.int64), GREGORIAN)
    parts = [label.rpartition("-") for label in labels]
    months = np.array([month for month, _, _ in parts], "M8[M]")
    offsets = np.array([f"1970-01-{day}" for _, _, day in parts], "M8[us]")
    return months.view(np.int64), offsets.view(np.int64)
