"""A time column, or a date column and a time-of-day column, as instants."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import ConfigError
from tensorthaw.ingest import dates, epochs
from tensorthaw.ingest.epochs import NAT
from tensorthaw.ingest.numbers import (
    Evidence,
    Parser,
    Verdict,
    as_text,
    cast_most,
    factorised,
    floats,
    is_numeric,
)
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.spelling import Written
from tensorthaw.ingest.text import quoted
from tensorthaw.resolution import NANOSECONDS, Resolution, from_wall_clock, wall_clock

ZONE_YEARS = ("1700", "2250")
"""The times that pandas puts on a zone's clock correctly in every version and unit."""
# Typed dates come with a midnight, and a spreadsheet's times of day with its first day.
_DAY_RULES = [(r"[ T]00:00:00(\.0+)?Z?$", "")]
_CLOCK_RULES = [(r"^1899-12-3[01][ T]", "")]
_HOUR_RULES = [(r"^(\d\d?)(\.0)?$", r"\1:00"), (r"^$", "(missing)")]


def time_unit(resolution: str | None) -> str:
    """The unit of instants. Nanoseconds reach only from 1678 to 2261, so few steps use them."""
    fine = resolution and not resolution.isdecimal() and Resolution.parse(resolution).nanoseconds % 1000
    return "ns" if fine else "us"


class Times(Parser):
    """Its readings are the orders of day, month and year, the kinds of number, or the user's pattern.

    Its votes also count the times that were `zoned` with an offset, `unzoned`, and `repeated` by the clocks.
    """

    def __init__(self, options: EventOptions, unit: str, reading: str | None = None) -> None:
        given = options.time_format
        if given and "%" not in given and given not in (*dates.ORDERS, *epochs.KINDS):
            raise ConfigError(
                f'time_format is {quoted(given)}. Give a pattern such as "%d/%m/%Y %H:%M", or one of '
                f"{', '.join((*dates.ORDERS, *epochs.KINDS))}."
            )
        super().__init__(" and ".join(options.time), given or reading)
        self._names, self._given, self._timezone = options.time, given, options.timezone
        self._unit, self._size = unit, NANOSECONDS[unit]
        first, last = np.array(ZONE_YEARS, f"M8[{unit}]").view(np.int64)
        self.reach = first, last
        self._days: Counter[str] = Counter()

    def read(self, table: pa.Table) -> np.ndarray:
        """Each row's instant in UTC as a count of the unit, or NAT."""
        column = self.cells(table)
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"))
        if pa.types.is_timestamp(column.type):
            return self._stamped(column)
        if pa.types.is_duration(column.type):
            self.reading = "offset"
            self.votes["durations"] += len(column)
            self._chosen()
            return epochs.instants_of(_integers(column), NANOSECONDS[column.type.unit], self._size)
        if self._given and "%" in self._given:
            return self._patterned(self._given, *factorised(column))
        if is_numeric(column):
            return self._numbers(column)
        return self._text(
            as_text(column), pa.int64(), pa.float64(), *(pa.timestamp(self._unit, tz) for tz in (None, "UTC"))
        )

    def _text(self, text: pa.ChunkedArray, *dtypes: pa.DataType) -> np.ndarray:
        """Arrow reads the stretches that are in the standard form of one of the types. The rest is slow."""
        if not dtypes:
            return self._written(text)
        typed, done = cast_most(text, dtypes[0])
        if not len(typed):
            return self._text(text, *dtypes[1:])
        found = self._numbers(typed) if is_numeric(typed) else self._stamped(typed)
        if len(found) == len(text):
            return found
        times = np.empty(len(text), np.int64)
        times[done], times[~done] = found, self._text(text.filter(~done), *dtypes[1:])
        return times

    def cells(self, table: pa.Table) -> pa.ChunkedArray:
        """The one column, or the two as one text."""
        if len(self._names) == 1:
            return table[self._names[0]]
        day, clock = (table[name] for name in self._names)
        rules = _CLOCK_RULES if "%" in (self._given or "") else _CLOCK_RULES + _HOUR_RULES
        return pc.binary_join_element_wise(_rewritten(day, _DAY_RULES), _rewritten(clock, rules), " ")

    def evidence(self) -> Evidence:
        return replace(super().evidence(), days=dict(self._days))

    def learn(self, evidence: Evidence) -> None:
        super().learn(evidence)
        self._days.update(evidence.days)

    def verdict(self) -> Verdict:
        if self.votes["durations"]:
            return Verdict(("offset",))
        if self._given:
            return Verdict((self._given,))
        if self.votes["numbers"] > self.votes["zoned"] + self.votes["unzoned"] + self._days.total():
            return epochs.kind_of(self.votes)
        return dates.order_of(self._days)

    def _stamped(self, column: pa.ChunkedArray) -> np.ndarray:
        times = epochs.instants_of(_integers(column), NANOSECONDS[column.type.unit], self._size)
        return self._in_utc(times, column.type.tz is not None)

    def _numbers(self, column: pa.ChunkedArray) -> np.ndarray:
        exact = pa.types.is_integer(column.type) and not column.null_count
        numbers = _integers(column) if exact else floats(column)
        self.votes.update(epochs.count(numbers if exact else numbers[np.isfinite(numbers)]))
        return self._of_kind(numbers)

    def _of_kind(self, numbers: np.ndarray) -> np.ndarray:
        kind = self._chosen()
        if kind not in epochs.KINDS:
            return np.full(len(numbers), NAT)
        times = epochs.instants(numbers, kind, self._size, guessed=not self._given)
        return self._localised(times) if kind in ("excel", "compact") else times

    def _written(self, text: pa.ChunkedArray) -> np.ndarray:
        written = Written.of(text)
        numerals = floats(
            pc.replace_substring(pc.utf8_trim_whitespace(text.filter(written.numeral)), ",", ".")
        )
        self.votes.update(epochs.count(numerals[np.isfinite(numerals)]))
        counts = np.bincount(written.day[~written.numeral], minlength=len(written.days)).tolist()
        self._days.update(
            {day: n for day, n in zip(written.days, counts, strict=True) if dates.readings(day)}
        )
        if self._chosen() in epochs.KINDS:
            numbers = np.full(len(text), np.nan)
            numbers[written.numeral] = numerals
            return self._of_kind(numbers)
        days = dates.day_numbers(written.days, self.reading)
        midnights = epochs.instants_of(days, NANOSECONDS["d"], self._size).take(written.day)
        times = midnights + written.nanoseconds // self._size
        times[~written.valid | (midnights == NAT)] = NAT
        return self._in_utc(times, written.zoned)

    def _patterned(self, pattern: str, words: pa.Array, codes: np.ndarray) -> np.ndarray:
        import pandas as pd

        # Whatever the pattern, pandas takes "now" and "today" for times.
        words = pc.if_else(pc.match_substring_regex(words, r"\d"), pc.utf8_trim_whitespace(words), "")
        try:
            parsed = pd.to_datetime(words.to_pylist(), format=pattern, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise ConfigError(f"time_format is {quoted(pattern)}, which is no pattern: {error}") from None
        times = epochs.instants_of(parsed.asi8, NANOSECONDS[parsed.unit], self._size)
        return self._in_utc(times[codes], bool(re.search("%[zZ]|Z$", pattern)))

    def _in_utc(self, times: np.ndarray, zoned: np.ndarray | bool) -> np.ndarray:
        valid = times != NAT
        with_offset = int(np.count_nonzero(zoned & valid))
        self.votes["zoned"] += with_offset
        self.votes["unzoned"] += int(np.count_nonzero(valid)) - with_offset
        if not with_offset:
            return self._localised(times)
        return (
            np.where(zoned, times, self._localised(np.where(zoned, NAT, times))) if self._timezone else times
        )

    def _localised(self, times: np.ndarray) -> np.ndarray:
        if not self._timezone:
            return times
        # A time beyond those years takes the nearest one's offset, so that start and end can drop it.
        near = np.where(times == NAT, NAT, times.clip(*self.reach))
        clock = near.view(f"M8[{self._unit}]")
        instants = from_wall_clock(clock, self._timezone)
        an_hour_later = wall_clock(instants + np.timedelta64(1, "h"), self._timezone)
        self.votes["repeated"] += int(np.count_nonzero(an_hour_later == clock))
        return instants.astype(clock.dtype).view(np.int64) + (times - near)


def _rewritten(column: pa.ChunkedArray, rules: list[tuple[str, str]]) -> pa.ChunkedArray:
    words, codes = factorised(column)
    words = pc.utf8_trim_whitespace(words)
    for pattern, replacement in rules:
        words = pc.replace_substring_regex(words, pattern, replacement)
    return pa.chunked_array([words.take(codes)])


def _integers(column: pa.ChunkedArray) -> np.ndarray:
    return pc.cast(column, pa.int64(), safe=False).fill_null(NAT).to_numpy()


def bound(option: str, options: EventOptions, unit: str, offsets: bool) -> int | None:
    """The instant of `start` or `end`, which is written as a time in the data may be."""
    text = getattr(options, option)
    if text is None:
        return None
    given = "offset" if offsets else None
    parser = Times(options.model_copy(update={"time": [option], "time_format": given}), unit)
    instant = int(parser.read(pa.table({option: [text]}))[0])
    if instant == NAT or parser.verdict().doubt or (parser.reading == "offset") != offsets:
        kind = (
            "a number, as the times are" if offsets else 'a time such as "2020-01-31" or "2020-01-31 12:00"'
        )
        raise ConfigError(f"{option} is {quoted(text)}, but must be {kind}.")
    return instant
