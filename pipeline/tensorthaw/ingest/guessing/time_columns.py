"""Which columns of a log hold the time of its events."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tensorthaw.ingest.guessing.first_rows import SampledColumn
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.instants import TimeParser

_TIME_WORD = r"t|ts|dt|at|when|day|epoch|created|sent|.*(time|date|stamp)|timestamps?"
_OFFSET_NAME = r"t|ts|time|timestamp|when|tick|step|second|seconds|day|week|year"
_START_WORD = r"start.*|beg[ia]n|created|pickup|sent|occurred"
_LATER_WORD = r"updated?|modified|end(ed|time)?|stop.*|dropoff|closed|expir.*|birth.*|dob|ingest.*|load(ed)?"
_ID_WORD = r"id|uid|key|no|num|number|line|row|seq|size|bytes|length"
_CLOCK = re.compile(r"(1899-12-3\d[ T])?\d\d?(:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?|\.\d\d\.\d\d)")
_DAY = 86_400
_ROUND, _MANY = {"1d": _DAY, "1h": 3600, "1min": 60}, 0.15
# An unnamed number is taken for a time only within these years.
_PLAUSIBLE = np.array(["1990", "2045"], "M8[s]").astype(np.int64)


@dataclass(frozen=True)
class TimeGuess:
    columns: Sequence[SampledColumn]
    seconds: np.ndarray
    """The times that could be read."""
    reading: str
    doubt: str | None

    @property
    def is_calendar(self) -> bool:
        return self.reading != "offset"

    @property
    def is_spelled(self) -> bool:
        """Whether it is written as a date, which no id or size is by chance."""
        return self.reading == "compact" or len(self.columns) > 1 or not self.columns[0].numeric

    @property
    def has_clock(self) -> bool:
        return len(np.unique(self.seconds % _DAY)) > 1

    @property
    def is_regular(self) -> bool:
        """Whether there is one row at each step, as in a table of readings."""
        steps = np.diff(self.seconds)
        return len(steps) > 10 and bool(np.median(steps) and np.mean(steps == np.median(steps)) > 0.9)

    @property
    def rounded(self) -> str | None:
        """A resolution to which many of the times, but not all, seem to have been rounded.

        Finer slices would show how people round times, which a search for windows takes for structure.
        """
        step = np.gcd.reduce(np.append(self.seconds, _DAY))
        for resolution, length in _ROUND.items() if self.is_spelled and len(self.seconds) > 20 else ():
            if np.mean(self.seconds % length == 0) > max(_MANY, 3 * step / length):
                return resolution
        return None


def time_guesses(columns: Sequence[SampledColumn], time_format: str | None = None) -> list[TimeGuess]:
    """The columns, and sets of them, that may be the time: the likeliest first."""
    parsed = (_try_as_time([column], time_format) for column in columns)
    singles = [guess for guess in parsed if guess and _is_time(guess, columns)]
    guesses = [_with_clock(guess, columns) for guess in singles] + list(_by_parts(columns))

    def likelihood(guess: TimeGuess) -> tuple[bool, ...]:
        first = guess.columns[0]
        return (
            guess.is_calendar,
            guess.is_spelled or first.is_named(_TIME_WORD),
            not first.is_named(_LATER_WORD),
            first.blank_share < 0.01,
            guess.has_clock,
            len(guess.columns) > 1 and not guess.has_clock,
            first.is_named(_START_WORD),
            first.is_named(_TIME_WORD),
        )

    return sorted(guesses, key=likelihood, reverse=True)


def is_clock(column: SampledColumn) -> bool:
    return column.is_mostly(_CLOCK)


def _try_as_time(columns: Sequence[SampledColumn], time_format: str | None = None) -> TimeGuess | None:
    """By the ingest's own parser, if most cells are times to it."""
    names = [f"part {at}" for at in range(len(columns))]
    parser = TimeParser(EventOptions.of(modes=["mode"], time=names, time_format=time_format), "us")
    times = parser.read(pa.table([column.cells for column in columns], names))
    if np.mean(times != NAT) < 0.9:
        return None
    return TimeGuess(columns, times[times != NAT] // 10**6, str(parser.reading), parser.verdict().doubt)


def _is_time(guess: TimeGuess, columns: Sequence[SampledColumn]) -> bool:
    """Any number can be read as a time, so a number needs its name or its values to speak for it."""
    (column,) = guess.columns
    if not column.numeric:
        return guess.is_calendar and not is_clock(column)
    if column.is_named(_ID_WORD):
        return False
    if re.fullmatch(_OFFSET_NAME, column.name.lower()):
        return True
    plausible = np.mean((guess.seconds >= _PLAUSIBLE[0]) & (guess.seconds < _PLAUSIBLE[1])) > 0.98
    if guess.reading == "compact":
        return column.is_named(_TIME_WORD) or bool(plausible and len(column.filled[0]) >= len("20200131"))
    if column.is_named(_TIME_WORD):
        return guess.is_calendar
    numbers = column.numbers
    steps = np.diff(numbers)
    if len(steps) and not column.fractional and np.mean(np.isin(np.abs(steps), (1, 2, 3))) > 0.9:
        return False  # it counts the rows
    if guess.reading.startswith("epoch"):
        return bool(plausible and (column.nameless or column.fractional or column.is_named(_START_WORD)))
    # The usual list of links: source, target, and last the seconds since the first.
    is_last = column.nameless and column is columns[-1] and len(columns) > 2
    return bool(is_last and column.distinct > 10 and np.mean(steps >= 0) > 0.9)


def _with_clock(guess: TimeGuess, columns: Sequence[SampledColumn]) -> TimeGuess:
    """A date, with the nearest column that has its time of day."""
    if not guess.is_spelled or guess.has_clock:
        return guess
    (day,) = guess.columns
    clocks = [at for at, column in enumerate(columns) if is_clock(column) or column.words == ["hour"]]
    if not clocks:
        return guess
    place = columns.index(day)
    return _try_as_time([day, columns[min(clocks, key=lambda at: abs(at - place - 0.5))]]) or guess


def _by_parts(columns: Sequence[SampledColumn]) -> Iterator[TimeGuess]:
    """Columns that are called year, month and day, as a lake's partitions often are."""
    named = {column.name.lower(): column for column in columns}
    parts = [named[name] for name in ("year", "month", "day") if name in named]
    if {"year", "month"} <= named.keys() and (guess := _try_as_time(parts)):
        yield guess
