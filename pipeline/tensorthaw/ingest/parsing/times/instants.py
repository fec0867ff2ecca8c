"""A time column, or up to three that spell a time together, as instants."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.numbers import (
    ColumnParser,
    Evidence,
    PossibleReadings,
    as_text,
    cast_most,
    factorize_text,
    floats,
    is_numeric,
)
from tensorthaw.ingest.parsing.times import abbreviations, dates, epochs, several_columns
from tensorthaw.ingest.parsing.times.epochs import NAT
from tensorthaw.ingest.parsing.times.spelling import WrittenTimes
from tensorthaw.ingest.parsing.times.years import LEAP_YEAR, YearParser
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.resolution import NANOSECONDS, Resolution, from_wall_clock, is_repeated, zone

_DAY = NANOSECONDS["d"]
_SHORTEST_ZONED = len("2020-01-31T12:00Z")


def time_unit(resolution: str | None) -> str:
    """The unit of instants. Nanoseconds reach only from 1678 to 2261, so few steps use them."""
    fine = resolution and not resolution.isdecimal() and Resolution.parse(resolution).nanoseconds % 1000
    return "ns" if fine else "us"


class ZoneParser(ColumnParser):
    """Its readings are the zones that typed columns are in, and "UTC". The option `timezone` comes first."""

    def __init__(self, column: str, reading: str | None, given: str | None) -> None:
        super().__init__(column, reading)
        self._given = given

    def see(self, name: str | None) -> None:
        """Take in the zone of a column's type, which may be an offset such as "+02:00"."""
        if name and (hours := re.fullmatch(r"([+-]\d\d):?00", name)):
            name = f"Etc/GMT{-int(hours[1]):+}"
        if name and not re.match(r"[+-]|(Etc/)?(UTC|GMT([+-]0)?)$", name):
            self.votes[zone(name).key] += 1

    @property
    def name(self) -> str | None:
        """The zone of days and of times without an offset, unless it is UTC."""
        if self._given:
            return self._given
        return None if self._chosen() == "UTC" else self.reading

    def verdict(self) -> PossibleReadings:
        return PossibleReadings(tuple(sorted(self.votes)) or ("UTC",))


class TimeParser(ColumnParser):
    """Its readings are the orders of day, month and year, the kinds of number, or the user's pattern.

    Its votes also count the times that were `zoned` with an offset, `unzoned`, and `repeated` by the clocks.
    """

    def __init__(self, options: EventOptions, unit: str, readings: Mapping[str, str] | None = None) -> None:
        given, readings = options.time_format, readings or {}
        if given and "%" not in given and given not in (*dates.ORDERS, *epochs.KINDS):
            raise ConfigError(
                f'time_format is {quoted(given)}. Give a pattern such as "%d/%m/%Y %H:%M", or one of '
                f"{', '.join((*dates.ORDERS, *epochs.KINDS))}."
            )
        super().__init__(" and ".join(options.time), given or readings.get("time"))
        self.years = YearParser(self.column, readings.get("year"), options.year)
        self.zone = ZoneParser(self.column, readings.get("zone"), options.timezone)
        self.unclear = ""
        """What to tell the user if a zone's abbreviation has several meanings."""
        self._names, self._given, self._timezone = options.time, given, options.timezone
        self._unit, self._size = unit, NANOSECONDS[unit]
        self._days: Counter[str] = Counter()

    def read(self, table: pa.Table) -> np.ndarray:
        """Each row's instant in UTC as a count of the unit, or NAT."""
        if not self._names:
            return np.zeros(len(table), np.int64)
        column = self.cells(table)
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"))
        if pa.types.is_timestamp(column.type):
            self.zone.see(column.type.tz)
            return self._read_timestamps(column)
        if pa.types.is_duration(column.type):
            self.reading = "offset"
            self.votes["durations"] += len(column)
            self._chosen()
            return epochs.instants_of(_integers(column), NANOSECONDS[column.type.unit], self._size)
        if self._given and "%" in self._given:
            return self._read_by_pattern(self._given, *factorize_text(column))
        if is_numeric(column):
            return self._read_numbers(column)
        return self._read_text(
            as_text(column), pa.int64(), pa.float64(), *(pa.timestamp(self._unit, tz) for tz in (None, "UTC"))
        )

    def _read_text(self, text: pa.ChunkedArray, *dtypes: pa.DataType) -> np.ndarray:
        """Arrow reads the stretches that are in the standard form of one of the types. The rest is slow."""
        if not dtypes:
            return self._read_written(text)
        typed, done = cast_most(text, dtypes[0])
        # Arrow takes 16-10 for the hour 16, ten hours behind UTC.
        if len(typed) and getattr(dtypes[0], "tz", None) and _shortest(text, done) < _SHORTEST_ZONED:
            return self._read_written(text)
        if not len(typed):
            return self._read_text(text, *dtypes[1:])
        found = self._read_numbers(typed) if is_numeric(typed) else self._read_timestamps(typed)
        if len(found) == len(text):
            return found
        times = np.empty(len(text), np.int64)
        times[done], times[~done] = found, self._read_text(text.filter(~done), *dtypes[1:])
        return times

    def cells(self, table: pa.Table) -> pa.ChunkedArray:
        """The one column, or all as one text."""
        if len(self._names) == 1:
            return table[self._names[0]]
        return several_columns.join_columns(table, self._names, "%" in (self._given or ""))

    @property
    def is_undated(self) -> bool:
        """Whether most of the times lack their year."""
        without = sum(self.years.votes[str(day)] for day in self.years.days)
        return without > self.votes["zoned"] + self.votes["unzoned"] - self.years.votes["dated"]

    def evidence(self) -> Evidence:
        return replace(super().evidence(), days=dict(self._days), example=self.unclear)

    def learn(self, evidence: Evidence) -> None:
        super().learn(evidence)
        self._days.update(evidence.days)
        self.unclear = self.unclear or evidence.example

    def verdict(self) -> PossibleReadings:
        if self.votes["durations"]:
            return PossibleReadings(("offset",))
        if self._given:
            return PossibleReadings((self._given,))
        if self.votes["numbers"] > self.votes["zoned"] + self.votes["unzoned"] + self._days.total():
            return epochs.kind_of(self.votes)
        return dates.order_of(self._days)

    def _read_timestamps(self, column: pa.ChunkedArray) -> np.ndarray:
        times = epochs.instants_of(_integers(column), NANOSECONDS[column.type.unit], self._size)
        return self._in_utc(times, column.type.tz is not None)

    def _read_numbers(self, column: pa.ChunkedArray) -> np.ndarray:
        exact = pa.types.is_integer(column.type) and not column.null_count
        numbers = _integers(column) if exact else floats(column)
        self.votes.update(epochs.count(numbers if exact else numbers[np.isfinite(numbers)]))
        return self._of_kind(numbers)

    def _of_kind(self, numbers: np.ndarray) -> np.ndarray:
        kind = self._chosen()
        if kind not in epochs.KINDS:
            return np.full(len(numbers), NAT)
        times = epochs.instants(numbers, kind, self._size, guessed=not self._given)
        return self._from_local_clock(times) if kind in ("excel", "compact") else times

    def _read_written(self, text: pa.ChunkedArray) -> np.ndarray:
        stretches, numbers = list(WrittenTimes.stretches(text)), None
        for rows, written in stretches:
            counts = np.bincount(written.day, minlength=len(written.days))
            if np.any(written.numeral):
                numeral = np.zeros(len(text), bool)
                numeral[rows] = written.numeral
                numbers = np.full(len(text), np.nan)
                numerals = pc.replace_substring(pc.utf8_trim_whitespace(text.filter(numeral)), ",", ".")
                numbers[numeral] = floats(numerals)
                self.votes.update(epochs.count(numbers[np.isfinite(numbers)]))
                counts -= np.bincount(written.day[numeral[rows]], minlength=len(counts))
            for day, count in zip(written.days, counts.tolist(), strict=True):
                if count and dates.readings(day):
                    self._days[day] += count
        if self._chosen() in epochs.KINDS:
            return np.full(len(text), NAT) if numbers is None else self._of_kind(numbers)
        times = np.empty(len(text), np.int64)
        for rows, written in stretches:
            times[rows] = self._instants(written)
        return times

    def _instants(self, written: WrittenTimes) -> np.ndarray:
        days = dates.day_numbers(written.days, self.reading)
        midnights = epochs.instants_of(days, _DAY, self._size).take(written.day)
        leap = epochs.instants_of(dates.leap_day_numbers(written.days, self.reading), _DAY, self._size)
        if np.any(leap != NAT):
            # Without a time of day, "Mar 24" may as well be a month of 2024.
            undated = np.where(written.timed & written.valid, leap.take(written.day), NAT)
            midnights = np.where(midnights == NAT, self.years.dated(undated, _DAY // self._size), midnights)
        times = midnights + written.nanoseconds // self._size
        times[np.logical_not(written.valid) | (midnights == NAT)] = NAT
        for code, abbreviation in enumerate(written.abbreviations):
            if abbreviation:
                rows = (written.abbreviation == code) & (times != NAT)
                times[rows] = self._from_abbreviated(times[rows], abbreviation)
        return self._in_utc(times, written.zoned)

    def _from_abbreviated(self, times: np.ndarray, abbreviation: str) -> np.ndarray:
        """Times on the clock with that abbreviation, in UTC."""
        years = (times.view(f"M8[{self._unit}]").astype("M8[Y]").view(np.int64) + 1970).clip(1970, 2037)
        offsets = np.full(years.max(initial=0) + 1, NAT)
        for year in np.flatnonzero(np.bincount(years)).tolist():
            found = abbreviations.meanings(abbreviation, year, self._timezone)
            if len(found) == 1:
                offsets[year] = next(iter(found)) * 10**9 // self._size
            elif found:
                zones = " or ".join(f'"{name}" (UTC{offset / 3600:+g})' for offset, name in found.items())
                self.unclear = f'"{abbreviation}" stands for several zones. Set timezone, such as to {zones}.'
        return np.where(offsets[years] == NAT, NAT, times - offsets[years])

    def _read_by_pattern(self, pattern: str, words: pa.Array, codes: np.ndarray) -> np.ndarray:
        import pandas as pd

        # Whatever the pattern, pandas takes "now" and "today" for times.
        words = pc.if_else(pc.match_substring_regex(words, r"\d"), pc.utf8_trim_whitespace(words), "")
        undated = bool(re.search("%[mbB]", pattern)) and not re.search("%[YyG]", pattern)
        if undated:
            words = pc.binary_join_element_wise(str(LEAP_YEAR), words, " ")
        try:
            full = "%Y " * undated + pattern
            parsed = pd.to_datetime(words.to_pylist(), format=full, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise ConfigError(f"time_format is {quoted(pattern)}, which is no pattern: {error}") from None
        times = epochs.instants_of(parsed.asi8, NANOSECONDS[parsed.unit], self._size)[codes]
        if undated:
            times = self.years.dated(times, _DAY // self._size)
        return self._in_utc(times, bool(re.search("%[zZ]|Z$", pattern)))

    def _in_utc(self, times: np.ndarray, zoned: np.ndarray | bool) -> np.ndarray:
        valid = times != NAT
        with_offset = int(np.count_nonzero(zoned & valid))
        self.votes["zoned"] += with_offset
        self.votes["unzoned"] += int(np.count_nonzero(valid)) - with_offset
        if not with_offset:
            return self._from_local_clock(times)
        if self._timezone and not np.all(zoned):
            return np.where(zoned, times, self._from_local_clock(np.where(zoned, NAT, times)))
        return times

    def _from_local_clock(self, times: np.ndarray) -> np.ndarray:
        if not self._timezone:
            return times
        clock = times.view(f"M8[{self._unit}]")
        self.votes["repeated"] += int(np.count_nonzero(is_repeated(clock, self._timezone) & (times != NAT)))
        return from_wall_clock(clock, self._timezone).view(np.int64)


def _shortest(text: pa.ChunkedArray, rows: np.ndarray) -> int:
    return int(pc.binary_length(text).to_numpy().min(where=rows, initial=_SHORTEST_ZONED))


def _integers(column: pa.ChunkedArray) -> np.ndarray:
    return pc.cast(column, pa.int64(), safe=False).fill_null(NAT).to_numpy()


def parse_bound(
    option: str, options: EventOptions, unit: str, offsets: bool, text: str | None = None
) -> int | None:
    """The instant of `start` or `end`, or of another option's `text`, written as the data's times may be."""
    text = getattr(options, option) if text is None else text
    if text is None:
        return None
    given = "offset" if offsets else None
    parser = TimeParser(options.model_copy(update={"time": [option], "time_format": given}), unit)
    instant = int(parser.read(pa.table({option: [text]}))[0])
    if (
        instant == NAT
        or parser.verdict().doubt
        or parser.years.days
        or (parser.reading == "offset") != offsets
    ):
        kind = (
            "a number, as the times are" if offsets else 'a time such as "2020-01-31" or "2020-01-31 12:00"'
        )
        raise ConfigError(f"{option} is {quoted(text)}, but must be {kind}.")
    return instant
