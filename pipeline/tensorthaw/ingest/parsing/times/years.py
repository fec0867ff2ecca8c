"""Times that lack their year, as syslog's do.

They are first read as times of a leap year. A log's reading is then a date, such as "2023-12-31": each time
falls in the twelve months that start there. Here a day is counted from 1 January of a leap year, and a moment
is a year with a fraction.
"""

from __future__ import annotations

import calendar
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorthaw.errors import DataError
from tensorthaw.ingest.parsing.numbers import ColumnParser, Evidence, PossibleReadings
from tensorthaw.ingest.parsing.times.epochs import NAT

LEAP_YEAR = 2000
DAMAGED = "damaged"
"""The reading of a log whose times have their year, but for a few. Those are no times."""
_FIRST = date(LEAP_YEAR, 1, 1)
_DAYS = 366
_MONTH, _LEAP_DAY = 31, 59
_AHEAD = 2 / _DAYS  # a log's clock may be ahead of UTC


class Span(NamedTuple):
    """The first day of a log and its last, which is past 365 if New Year comes between."""

    first: int
    last: int

    def year_before(self, moment: float) -> int:
        """The latest year of the first day with which the log is over at that moment."""
        return math.floor(moment + _AHEAD - self.last / _DAYS)

    def year_near(self, moment: float) -> int:
        return round(moment - (self.first + self.last) / 2 / _DAYS)

    def reading(self, year: int) -> str:
        return f"{year}-{_FIRST + timedelta(self.first if self.last >= _DAYS else 0):%m-%d}"


class YearParser(ColumnParser):
    """Its votes count the times on each day, those `dated`, and the days by which the rows go `forward`."""

    def __init__(self, column: str, reading: str | None, year: int | None) -> None:
        super().__init__(column, reading)
        self._year, self._opening = year, ""

    @property
    def days(self) -> list[int]:
        return sorted(int(day) for day in self.votes if day.isdecimal())

    @property
    def span(self) -> Span:
        """The shortest that holds the days. If they leave out less than a month, it opens as the log does."""
        span = _shortest(self.days)
        if span.last - span.first < _DAYS - _MONTH:
            return span
        start = int(self._opening) + (self.votes["forward"] < 0)
        ordered = sorted(day + _DAYS * (day < start) for day in self.days)
        turn = _DAYS * (ordered[0] >= _DAYS)
        return Span(ordered[0] - turn, ordered[-1] - turn)

    def dated(self, times: np.ndarray, day_length: int) -> np.ndarray:
        """Times of the leap year, in their own years. 29 February of another year is NAT."""
        epoch = (_FIRST - date(1970, 1, 1)).days
        known = times != NAT
        days = (times // day_length - epoch).clip(0, _DAYS - 1)
        if not len(seen := days[known]):
            return times
        self.votes.update({str(day): n for day, n in enumerate(np.bincount(seen).tolist()) if n})
        steps = np.diff(seen)
        self.votes["forward"] += int(((steps[steps != 0] + _DAYS // 2) % _DAYS - _DAYS // 2).sum())
        self._opening = self._opening or str(seen[0])
        if (reading := self._chosen() or DAMAGED) == DAMAGED:
            return np.full(len(times), NAT)
        dates = _dates(reading)
        known &= (dates != NAT).take(days)
        self.votes["dated"] += int(np.count_nonzero(known))
        return np.where(known, times + ((dates - epoch - np.arange(_DAYS)) * day_length).take(days), NAT)

    def verdict(self) -> PossibleReadings:
        """A first guess, which `settle` corrects."""
        if not self.days:
            return PossibleReadings()
        return PossibleReadings(
            (self.span.reading(self._year or self.span.year_before(moment(datetime.now(UTC)))),)
        )

    def evidence(self) -> Evidence:
        return replace(super().evidence(), example=self._opening)

    def learn(self, evidence: Evidence) -> None:
        super().learn(evidence)
        self._opening = self._opening or evidence.example

    def ends(self, reading: str) -> tuple[date, date]:
        """The dates of the first time and the last."""
        known = [day for day in _dates(reading)[self.days].tolist() if day != NAT] or [0]
        first, last = (date(1970, 1, 1) + timedelta(end(known)) for end in (min, max))
        return first, last


class Undated(NamedTuple):
    """A log whose times lack their year, and the moment at which it was last written, if that is known."""

    name: str
    years: YearParser
    written: float | None


def moment(day: date) -> float:
    return day.year + (date(LEAP_YEAR, day.month, day.day) - _FIRST).days / _DAYS


def settle(logs: Sequence[Undated], year: int | None, stored: Sequence[date]) -> list[str]:
    """The reading of each log. `year` is the first event's, and `stored` are dates of earlier such logs.

    If each log was last written soon after its last time, that dates it. Otherwise they are taken together:
    next to the stored dates, or from `year` on, or else up to when the last of them was written.
    """
    for name, years, _ in logs:
        if abs(years.votes["forward"]) >= _DAYS:
            raise DataError(f"{name}: the times lack their year, and run for over a year. Split the file.")
    spans = [log.years.span for log in logs]
    own = [
        span.year_before(log.written)
        for log, span in zip(logs, spans, strict=True)
        if log.written and (log.written + _AHEAD - span.last / _DAYS) % 1 < _MONTH / _DAYS
    ]
    if (
        len(own) == len(logs)
        and all(map(_can_start_in, logs, own))
        and year in (None, min([*own, *(day.year for day in stored)]))
    ):
        return list(map(Span.reading, spans, own))

    span = _shortest({day for log in logs for day in log.years.days}) if logs[1:] else spans[0]
    if logs[1:] and span.last - span.first >= _DAYS - _MONTH:
        raise DataError(
            f"The times of {logs[0].name} and {len(logs) - 1:,} other files lack their year and fill all its "
            "months, so nothing shows which came first. Append the files in their order, and set year."
        )
    if stored:
        year = span.year_near(moment(max(stored)))
    elif year is None:
        if not (written := [log.written for log in logs if log.written]):
            raise DataError(
                f"{logs[0].name}: the times lack their year. Set year to that of the first event."
            )
        year = span.year_before(max(written))
        fitting = (
            first
            for first in range(year, year - 8, -1)
            if all(_can_start_in(log, first + (log.years.span.first < span.first)) for log in logs)
        )
        year = next(fitting, year)
    return [each.reading(year + (each.first < span.first)) for each in spans]


def _can_start_in(log: Undated, year: int) -> bool:
    """Whether its 29 February, if it has one, then falls in a leap year."""
    return _LEAP_DAY not in log.years.days or calendar.isleap(year + (log.years.span.first > _LEAP_DAY))


def _shortest(days: Iterable[int]) -> Span:
    ordered = sorted(days)
    spans = [Span(first, last + _DAYS) for last, first in pairwise(ordered)]
    return min([Span(ordered[0], ordered[-1]), *spans], key=lambda span: span.last - span.first)


def _dates(reading: str) -> np.ndarray:
    """For each day of the leap year, its day since 1970 under that reading, or NAT."""
    days = np.datetime64(_FIRST) + np.arange(_DAYS)
    months = days.astype("M8[M]")
    later = days < np.datetime64(f"{LEAP_YEAR}{reading[4:]}")
    moved = months + 12 * (int(reading[:4]) - LEAP_YEAR + later)
    dates = moved + (days - months)
    return np.where(dates.astype("M8[M]") == moved, dates.view(np.int64), NAT)
