"""Taking written times apart, into the text of a day and a time of that day.

A text's shape is the text with 0 for every digit. A column has few shapes, however many times it has, so the
patterns see only those, and each row's digits are then picked from where its shape has them.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.ingest.parsing.numbers import factorize_text
from tensorthaw.kernels.text.written_times import DAY_BYTES, read_layout

_LONGEST = 100
_ZERO = ord("0")
_MANY = 2**14
# Of the fields that `read_layout` takes: the nanoseconds in a unit, and whether they belong to the offset.
_UNITS = {
    "hour": (3600 * 10**9, 0),
    "minute": (60 * 10**9, 0),
    "second": (10**9, 0),
    "hours": (3600 * 10**9, 1),
    "minutes": (60 * 10**9, 1),
}
_NUMERAL = rb"[+-]?0+([.,]0+)?([eE][+-]?0+)?"
_FRACTION = rb"(?:[.,](?P<fraction>0{1,9}+)0*+)?"
_HALF = rb"(?:(?P<am>a)|(?P<pm>p))\.?\s*+m\.?"
_TAIL = (
    rb"\s*+(?:" + _HALF + rb")?\s*+(?P<utc>z|utc|gmt)?"
    rb"\s*+(?:(?:(?P<east>\+)|(?P<west>-))(?P<hours>00?):?(?P<minutes>00)?\s*+)?"
    # After an offset, the zone's name adds nothing.
    rb"(?(hours)(?:[a-z]{3,5}|\(.*\)|\[.*\])?|(?(utc)(?:\[.*\])?|(?P<zone>[a-z]{3,5})?))"
    rb"\s*+(?:(?<=\s)(?P<year>0000))?"
)
_FORMS = (
    rb"(?P<day>.+?)(?:t|\s*+[-@]\s*+(?=00?:)|[\s,_:]++)(?P<hour>00?)[:.h](?P<minute>00)"
    rb"(?:[:.](?P<second>00)%b)?%b" % (_FRACTION, _TAIL),
    rb"(?P<day>0++[-/.]0++[-/.]0++|0{8})[t _-](?P<hour>00)[-_](?P<minute>00)(?:[-_](?P<second>00)%b)?%b"
    # An offset from UTC has two digits or four.
    % (_FRACTION.replace(b"[.,]", rb"(?:[.,_]|-(?=(?:000)++(?!0)))"), _TAIL),
    rb"(?P<day>0{8})[t _-](?P<hour>00)(?P<minute>00)(?P<second>00)" + _FRACTION + _TAIL,
    rb"(?P<day>.+?)[\s,_:]*\s(?P<hour>00?)\s*+" + _HALF,
    rb"(?P<day>0000-00-00)[t ](?P<hour>00)",
    rb"(?P<day>.+)",
)


@dataclass(frozen=True)
class WrittenTimes:
    """Texts taken apart. Each has one of `days`, which can't be read until their order is known.

    A fact that is the same for all the texts may be one value.
    """

    days: list[str]
    day: np.ndarray
    nanoseconds: Any
    """Since that day's midnight, less the offset from UTC."""
    zoned: Any
    valid: Any
    numeral: Any
    """Which texts are plain numbers."""
    timed: Any
    """Which have a time of day."""
    abbreviations: list[str]
    abbreviation: Any
    """Which of them stands for each text's zone. The first is empty."""

    @classmethod
    def stretches(cls, column: pa.ChunkedArray) -> Iterator[tuple[np.ndarray | slice, WrittenTimes]]:
        """The texts in groups, each with its rows. Those laid out as the middle one is are read quickest."""
        found = cls._of_one_layout(column) if len(column) >= _MANY else None
        if found is None:
            yield slice(None), cls.of(column)
            return
        rows, written = found
        if rows.all():
            yield slice(None), written
            return
        yield rows, written
        yield ~rows, cls.of(column.filter(~rows))

    @classmethod
    def _of_one_layout(cls, column: pa.ChunkedArray) -> tuple[np.ndarray, WrittenTimes] | None:
        shape = _shape(column[len(column) // 2].as_py())
        spans = _spans(shape)
        if "minute" not in spans or spans.keys() & {"am", "pm", "zone", "year"}:
            return None
        if (width := spans["day"][1]) > DAY_BYTES or spans["day"][0]:
            return None
        codes = np.frombuffer(shape, np.uint8).astype(np.int64)
        ranges, weights = (
            np.stack([codes, codes + 9 * (codes == _ZERO)], 1),
            np.zeros((len(shape), 2), np.int64),
        )
        for name, (start, stop) in spans.items():
            powers = 10 ** np.arange(min(stop - start, 9))
            if name == "fraction":
                weights[start:stop, 0] = 10**8 // powers
            elif name in _UNITS:
                unit, offset = _UNITS[name]
                weights[start:stop, offset] = (-unit if offset and "west" in spans else unit) * powers[::-1]
                ranges[start, 1] -= 4 * (not name.startswith("hour"))  # below 60
        texts = pa.concat_arrays(column.chunks)
        _, offsets, data = texts.buffers()
        day, nanoseconds = np.empty(len(texts), np.int32), np.empty(len(texts), np.int64)
        buffers = np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int32, len(texts) + 1)
        firsts = read_layout(*buffers, ranges[width:], weights[width:], width, day, nanoseconds)
        days = [text[:width] for text in texts.take(firsts).to_pylist()]
        alike = [_spans(_shape(text) + shape[width:]) == spans for text in days]
        if not any(alike):
            return None
        if not (rows := np.array([*alike, False]).take(day)).all():
            day, nanoseconds = day[rows], nanoseconds[rows]
        zoned = not spans.keys().isdisjoint(("utc", "east", "west"))
        return rows, cls(days, day, nanoseconds, zoned, True, False, True, [""], 0)

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> WrittenTimes:
        fields = _Fields(column)
        hour, minute, second, hours, minutes = map(
            fields.number, ("hour", "minute", "second", "hours", "minutes")
        )
        valid = (minute < 60) & (second <= 60) & (hours < 24) & (minutes < 60)
        if np.any(halved := fields.has("am", "pm")):
            valid = valid & ~(halved & (hour > 12))
            hour = hour - np.int32(12) * (halved & (hour == 12)) + np.int32(12) * fields.has("pm")
        seconds = 3600 * hour + 60 * minute + np.minimum(second, 59)  # a leap second stays in its minute
        valid = valid & (seconds <= 86_400)
        seconds = seconds - np.where(fields.has("west"), -60, 60) * (60 * hours + minutes)
        nanoseconds = seconds * 10**9 + fields.number("fraction", places=9)
        texts = fields.text("day")
        if np.any(fields.has("year")):
            texts = pc.binary_join_element_wise(texts, fields.text("year"), " ")
        days, day = factorize_text(texts)
        zoned, timed = fields.has("utc", "east", "west", "zone"), fields.has("hour")
        return cls(
            days.to_pylist(), day, nanoseconds, zoned, valid, fields.numeral, timed, *fields.words("zone")
        )


class _Fields:
    """The named parts of each text. What is the same in all rows comes as one value."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        if not pc.all(pc.string_is_ascii(column)).as_py():
            column = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, "[\u00a0\u202f]", " "))
        texts = pa.concat_arrays(column.chunks)  # a copy, whose buffers hold these rows alone
        _, offsets, data = texts.buffers()
        self._starts = np.frombuffer(offsets, np.int32, len(texts))
        self._data = np.frombuffer(data, np.uint8)
        digits = self._data - _ZERO
        digits *= digits < 10
        blanked = pa.py_buffer(np.subtract(self._data, digits, out=digits))
        encoded = pa.Array.from_buffers(pa.binary(), len(texts), [None, offsets, blanked]).dictionary_encode()
        shapes, self._shape = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        self._shapes = shapes
        self._spans = list(map(_spans, shapes))
        self.numeral = self._by_row([bool(re.fullmatch(_NUMERAL, shape.strip())) for shape in shapes])

    def _by_row(self, by_shape: Any) -> Any:
        values = np.asarray(by_shape)
        return values[0] if np.all(values == values[0]) else values.take(self._shape)

    def _ends(self, name: str) -> np.ndarray:
        return np.array([spans.get(name, (0, 0)) for spans in self._spans], np.int32).T

    def has(self, *names: str) -> Any:
        return self._by_row([not spans.keys().isdisjoint(names) for spans in self._spans])

    def number(self, name: str, places: int = 0) -> Any:
        """A field's digits as a number, or with `places` as that many decimals. An absent field is 0."""
        starts, stops = self._ends(name)
        total = np.int32(0)
        for k in range(max(stops - starts)):
            powers = (places or stops - starts) - 1 - k
            weights = np.where(starts + k < stops, 10 ** np.maximum(powers, 0), 0).astype(np.int32)
            digits = self._data.take(self._starts + self._by_row(starts + k), mode="clip") - _ZERO
            total = total + digits * self._by_row(weights)
        return total

    def words(self, name: str) -> tuple[list[str], Any]:
        """The different texts of a field of letters, after an empty one, and which each row has."""
        places = {"": 0}
        texts = (
            shape[a:b].decode().upper() for shape, a, b in zip(self._shapes, *self._ends(name), strict=True)
        )
        codes = [places.setdefault(text, len(places)) for text in texts]
        return list(places), self._by_row(codes)

    def text(self, name: str) -> pa.Array:
        # The fields and the gaps between them, in turn, are an array of texts on the same bytes.
        offsets = np.stack([self._starts + self._by_row(ends) for ends in self._ends(name)], axis=1)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._data)]
        both = pa.Array.from_buffers(pa.string(), offsets.size - 1, buffers)
        return both.take(np.arange(0, offsets.size, 2))


def _shape(text: str) -> bytes:
    return re.sub(rb"\d", b"0", text.encode())


@functools.lru_cache(2**10)
def _spans(shape: bytes) -> dict[str, tuple[int, int]]:
    """Where each field of the first form that fits starts and stops."""
    start, stop = len(shape) - len(shape.lstrip()), len(shape.rstrip())
    if shape[start : start + 1] + shape[stop - 1 : stop] == b"[]":
        start, stop = start + 1, stop - 1
    for form in _FORMS if b"0" in shape and stop - start <= _LONGEST else ():
        if found := re.compile(form, re.IGNORECASE).fullmatch(shape, start, stop):
            return {name: found.span(name) for name, text in found.groupdict().items() if text}
    return {}
