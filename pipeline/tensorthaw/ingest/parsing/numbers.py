"""Columns whose spelling has to be settled from all the data, and the first of them: numbers."""

from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.ingest.parsing.dictionaries import dictionary_encode
from tensorthaw.ingest.readers.opening import quoted

_PROBE = 256
_TRIED = 16
_SLICE = 2**13
_MARKS = {".": ",", ",": "."}
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class PossibleReadings:
    """The readings that a column's cells allow."""

    possible: tuple[str, ...] = ()
    doubt: str | None = None
    """What to tell the user if nothing else decides. Without a doubt, the first reading is the usual one."""


@dataclass(frozen=True)
class Evidence:
    """What the cells that one parser has seen say, and the readings that it used for them."""

    votes: dict[str, int]
    used: list[str | None]
    days: dict[str, int] = field(default_factory=dict)
    example: str = ""
    usual: str | None = "."


class ColumnParser(ABC):
    """Reads a column run by run, and keeps count of what its cells say about how they should be read.

    Unless `reading` is given, the first run chooses it. A parser that has learnt the evidence of all pieces
    then gives the verdict, and in the rare case that a piece was read otherwise, it is read again.
    """

    def __init__(self, column: str, reading: str | None) -> None:
        self.column, self.reading = column, reading
        self.votes: Counter[str] = Counter()
        self._used: dict[str | None, None] = {}

    @abstractmethod
    def verdict(self) -> PossibleReadings: ...

    def evidence(self) -> Evidence:
        return Evidence(dict(self.votes), list(self._used))

    def learn(self, evidence: Evidence) -> None:
        self.votes.update(evidence.votes)

    def _chosen(self) -> str | None:
        if self.reading is None:
            self.reading = next(iter(self.verdict().possible), None)
        self._used[self.reading] = None
        return self.reading


class NumberParser(ColumnParser):
    """Its readings are the decimal marks. The other mark may group thousands."""

    usual: str | None = "."
    """The mark that the kind of file implies."""
    _example = ""

    def read(self, column: pa.ChunkedArray, typed: np.ndarray | None = None) -> np.ndarray:
        """The numbers, with NaN for a cell that is none. Where `typed` has a number, the file held that."""
        if typed is not None:
            numbers, written = typed.copy(), np.isnan(typed)
            if written.any():
                numbers[written] = self.read(column.filter(written))
            return numbers
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type == pa.float32() or pa.types.is_decimal(column.type):  # 0.1 is meant as 0.1
            return floats(column.cast(pa.string()))
        if is_numeric(column):
            return floats(column)
        text = as_text(column)
        if (whole := cast(text, pa.int64())) is not None:
            return floats(whole)
        probe = text[:_PROBE]
        decisive = pc.and_not(pc.match_substring(probe, "."), pc.match_substring_regex(probe, _EITHER_WAY))
        if (
            self.reading != ","
            and pc.any(decisive).as_py()
            and (plain := cast(text, pa.float64())) is not None
        ):
            self.votes["."] += len(text)
            self._chosen()
            return floats(plain)
        return self._read_words(*factorize_text(text))

    def _read_words(self, words: pa.Array, codes: np.ndarray) -> np.ndarray:
        words = pc.replace_substring(pc.utf8_trim_whitespace(words), "\u2212", "-")
        readings = {mark: _with_mark(words, mark) for mark in _MARKS}
        valid = {mark: ~np.isnan(numbers) for mark, numbers in readings.items()}
        counts = np.bincount(codes, minlength=len(words))
        for mark, other in _MARKS.items():
            self.votes[mark] += int(counts[valid[mark] & ~valid[other]].sum())
        for at in np.flatnonzero(valid["."] & valid[","] & (readings["."] != readings[","])):
            if "," not in self._example:
                self._example = words[at].as_py()
        return readings[self._chosen() or "."][codes]

    def evidence(self) -> Evidence:
        return replace(super().evidence(), example=self._example, usual=self.usual)

    def learn(self, evidence: Evidence) -> None:
        super().learn(evidence)
        if evidence.example and "," not in self._example:
            self._example, self.usual = evidence.example, evidence.usual

    def verdict(self) -> PossibleReadings:
        if +self.votes:
            return PossibleReadings((max(_MARKS, key=self.votes.__getitem__),))
        if not self._example:
            return PossibleReadings()
        if self.usual == "." and "." in self._example:
            return PossibleReadings((".", ","))
        doubt = f"the mark in {quoted(self._example)} may set off decimals or thousands"
        return PossibleReadings((".", ","), f'{doubt}. Set decimal to "." or ",".')


def _with_mark(words: pa.Array, mark: str) -> np.ndarray:
    group = f"[{_MARKS[mark]} '\u2019\u00a0\u202f]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"
    valid = pc.match_substring_regex(words, rf"^[+-]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$")
    plain = pc.replace_substring(pc.replace_substring_regex(words, group, ""), mark, ".")
    return floats(pc.if_else(valid, plain, None))


def is_numeric(column: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()


def as_text(column: Any) -> Any:
    """The cells as text, with an empty one for a null."""
    return pc.cast(column, pa.string()).fill_null("")


def floats(column: Any) -> np.ndarray:
    return pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def cast(text: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray | None:
    """The column in that type, if every cell is written in its standard way."""
    try:
        pc.cast(text[:_TRIED], dtype)  # Arrow takes long to fail on every cell of a long column
        return pc.cast(text, dtype)
    except pa.ArrowInvalid:
        return None


def cast_most(text: pa.ChunkedArray, dtype: pa.DataType) -> tuple[pa.ChunkedArray, np.ndarray]:
    """The stretches of the column that can be `cast`, and their rows. An odd cell spoils only its own."""
    done, typed = np.zeros(len(text), bool), []
    if any(cast(text.slice(at, _TRIED), dtype) is not None for at in {0, len(text) // 2}):
        for at in range(0, len(text), _SLICE):
            with suppress(pa.ArrowInvalid):
                typed += pc.cast(text.slice(at, _SLICE), dtype).chunks
                done[at : at + _SLICE] = True
    return pa.chunked_array(typed, dtype), done


def factorize_text(column: Any) -> tuple[pa.Array, np.ndarray]:
    """The column's different cells as text, and which of them each row has."""
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    cells, codes = dictionary_encode(column)
    words = as_text(cells)
    if codes.null_count:
        words, codes = pa.concat_arrays([words, pa.array([""])]), codes.fill_null(len(words))
    return words, codes.to_numpy()
