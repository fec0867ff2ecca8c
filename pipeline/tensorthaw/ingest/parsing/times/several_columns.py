"""The cells of two or three columns, joined into the text of one time."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.parsing.labels import MISSING
from tensorthaw.ingest.parsing.numbers import factorize_text

Rules = list[tuple[str, str]]
# Typed dates come with a midnight, and a spreadsheet's times of day with its first day.
_DAY: Rules = [(r"[ T]00:00:00(\.0+)?Z?$", "")]
_CLOCK: Rules = [(r"^1899-12-3[01][ T]", "")]
_NUMBER: Rules = [(r"^(\d+)\.0$", r"\1"), (r"^$", MISSING)]
_PART_OF_A_DATE = r"(?i)^(\d{1,4}|[a-z]+\.?|\d{4}[-/]\d\d?)$"
# What a column's name may say that it holds, in the order in which a time is written.
_UNITS = {
    "date": "date|dt",
    "year": "year|yr|yyyy|yy",
    "quarter": "quarter|qtr|q",
    "week": "week|wk|woy|week_?(of_?year|num(ber)?|no)|(iso|epi)week",
    "day of the year": "doy|yday|jday|day_?of_?year|julian(_?day)?",
    "month": "month|mon|mo",
    "day": "day|dd|dom|day_?of_?month",
    "hour": "hour|hr|hh",
    "minute": "minute|min",
}
_SPELLINGS: dict[str | None, Rules] = {
    "year": [(r"^(69|[7-9]\d)$", r"19\1"), (r"^(\d\d)$", r"20\1"), (r"^(\d)$", r"200\1")],
    "quarter": [(r"^(\d+)$", r"Q\1")],
}


def join_columns(table: pa.Table, names: Sequence[str], as_written: bool) -> pa.ChunkedArray:
    """The columns with those names, with spaces between them.

    Unless `as_written`, names such as "month" give their order, and bare numbers after a date are its hour
    and minute.
    """
    units = dict.fromkeys(names) if as_written else _units(names)
    numbers = [] if as_written else _NUMBER
    columns = []
    for k, (name, unit) in enumerate(units.items()):
        words, codes = factorize_text(table[name])
        columns.append(
            (_apply_rules(words, (_CLOCK if k else _DAY) + numbers + _SPELLINGS.get(unit, [])), codes)
        )
    (days, day), *rest = columns
    rows = np.bincount(day, minlength=len(days))
    partial = pc.match_substring_regex(days, _PART_OF_A_DATE).to_numpy(zero_copy_only=False)
    if as_written or 2 * rows[partial].sum() > len(day):
        later = [words.take(codes) for words, codes in rest]
    elif len(rest) == 1:
        later = [_apply_rules(rest[0][0], [(r"^(\d\d?)$", r"\1:00")]).take(rest[0][1])]
    else:
        (hours, hour), (minutes, minute) = rest
        minutes = _apply_rules(minutes, [(r"^(\d)$", r"0\1"), (r"^(.*)$", r" \1"), (r"^ (\d\d)$", r":\1")])
        hours = _apply_rules(hours, [(r"^(\d)$", r"0\1")])
        later = [pc.binary_join_element_wise(hours.take(hour), minutes.take(minute), "")]
    return pa.chunked_array([pc.binary_join_element_wise(days.take(day), *later, " ")])


def _units(names: Sequence[str]) -> dict[str, str | None]:
    """What each name says, as "order_year" does. If all of them tell, the largest unit comes first."""
    units = {name: _unit(name) for name in names}
    found = list(units.values())
    if "year" in found and "week" in found:
        raise ConfigError(f"time is {names}, but weeks are numbered in several ways. Add a column of dates.")
    if "year" in found and ("day of the year" in found or found in (["year", "day"], ["day", "year"])):
        raise ConfigError(
            f'time is {names}, which has no month. For a day of the year, set time_format, as in "%Y %j".'
        )
    if None in found:
        return units
    return {name: unit for unit in _UNITS for name in names if units[name] == unit}


def _unit(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
    fitting = [
        (found.start(), unit)
        for unit, each in _UNITS.items()
        if (found := re.search(f"(^|_)({each})$", words))
    ]
    return min(fitting)[1] if fitting else None


def _apply_rules(words: pa.Array, rules: Rules) -> pa.Array:
    words = pc.utf8_trim_whitespace(words)
    for pattern, replacement in rules:
        words = pc.replace_substring_regex(words, pattern, replacement)
    return words
