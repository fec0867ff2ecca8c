"""Labels: how a cell becomes one, and the order in which a mode has them."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.configuration import limits
from tensorthaw.errors import DataError
from tensorthaw.ingest.parsing.dictionaries import dictionary_encode
from tensorthaw.ingest.parsing.numbers import ColumnParser, PossibleReadings, factorize_text, floats
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.kernels.cells import entries

MISSING = "(missing)"
_WHOLE = r"-?(?:0|[1-9]\d*)"
_NUMERAL = r"[+-]?\d+(\.\d+)?"
_MANY, _SHORT = 1000, 40
_TRIED = 1024
MAX_COMPARED = 10_000  # among more, as among random ids, lookalikes are chance


class Ids(ColumnParser):
    """Labels that may be whole numbers. A data frame with a missing one writes 17 as 17.0.

    Its votes count the runs in which all numerals are `pointed` like that, some are `bare`, or neither. Under
    the reading "bare", pointed ones lose their point.
    """

    def read(self, column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
        words, codes = read_labels(column)
        if found := spelling(words):
            self.votes[found] += 1
        return (without_point(words) if found == "pointed" and self._chosen() == "bare" else words), codes

    @property
    def spelling(self) -> str | None:
        """That of all the runs."""
        return "bare" if self.votes["bare"] else "pointed" if set(+self.votes) == {"pointed"} else None

    def verdict(self) -> PossibleReadings:
        return PossibleReadings(("pointed",))


def spelling(labels: pa.Array) -> str | None:
    """Whether the numerals among the labels are all "pointed", or some are "bare", or they are "neither"."""
    if pa.types.is_integer(labels.type) or (len(labels) > _TRIED and spelling(labels[:_TRIED]) == "bare"):
        return "bare"
    if not pc.any(pc.ends_with(labels, ".0")).as_py():  # then a few tell
        labels = pa.concat_arrays([labels[:_TRIED], labels.filter(pc.ascii_is_decimal(labels))[:_TRIED]])
    bare, pointed, numerals = (
        pc.sum(pc.match_substring_regex(labels, f"^{pattern}$")).as_py()
        for pattern in (_WHOLE, rf"{_WHOLE}\.0", _NUMERAL)
    )
    return "bare" if bare else None if not numerals else "pointed" if pointed == numerals else "neither"


def read_labels(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Labels, and which of them each row has. Spaces around a label and how accents are coded don't count.

    The labels of a column of integers stay integers, which are much quicker to number.
    """
    if pa.types.is_dictionary(column.type) and pa.types.is_floating(column.type.value_type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = _whole(column)
    if pa.types.is_integer(column.type) and not column.null_count:
        least, most = (end.as_py() for end in pc.min_max(column).values())
        if max(-least, most) < 10**18:
            return _coded(column.cast(pa.int64()))
    words, codes = factorize_text(column)
    words = pc.utf8_trim_whitespace(words)
    if pc.any(accented := pc.invert(pc.string_is_ascii(words))).as_py():
        composed = [unicodedata.normalize("NFC", word) for word in words.filter(accented).to_pylist()]
        words = pc.replace_with_mask(words, accented, pa.array(composed, pa.string()))
    if pc.any(empty := pc.equal(words, "")).as_py():
        words = pc.if_else(empty, MISSING, words)
    return words.cast(pa.large_string()), codes


def _coded(labels: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Labels that differ, perhaps with some that no row has, and which of them each row has."""
    if labels.type == pa.int64():
        numerals = labels.to_numpy()
        least, most = int(numerals.min()), int(numerals.max())
        if most - least < 4 * len(numerals):
            return pa.array(np.arange(least, most + 1)), numerals - least
    words, codes = dictionary_encode(labels)
    return words, codes.to_numpy()


def used(words: pa.Array, codes: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Without the words that no row has."""
    found = entries.distinct(codes, len(words))
    return (
        (words, codes) if len(found) == len(words) else (words.take(found), entries.positions(codes, found))
    )


def _whole(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of ids turns into floats when one is missing, and must give the same labels."""
    column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:
        return column


def without_point(labels: pa.Array) -> pa.Array:
    """The labels, with "17" for "17.0"."""
    return pc.replace_substring_regex(labels, rf"^({_WHOLE})\.0$", r"\1")


def _joined(pieces: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Labels end to end: as integers if all are, and else as text."""
    dtype = pa.int64() if {piece.type for piece in pieces} == {pa.int64()} else pa.large_string()
    return pa.chunked_array([chunk for piece in pieces for chunk in piece.cast(dtype).chunks], dtype)


def differ(one: tuple[pa.Array, np.ndarray], other: tuple[pa.Array, np.ndarray]) -> np.ndarray:
    """The rows in which two columns, as `read_labels` gives them, have different labels."""
    words = _joined([pa.chunked_array([one[0]]), pa.chunked_array([other[0]])])
    firsts = pc.index_in(words, words).to_numpy()
    return firsts[one[1]] != firsts[len(one[0]) :][other[1]]


def among(column: pa.ChunkedArray, wanted: Sequence[str]) -> np.ndarray:
    """The rows whose label is one of those. 17 also stands for 17.0, if all numerals are written so."""
    words, codes = read_labels(column)
    labels, _ = read_labels(pa.chunked_array([wanted], pa.string()))
    found = pc.is_in(words.cast(pa.large_string()), labels)
    if spelling(words) == "pointed":
        found = pc.or_(found, pc.is_in(without_point(words), labels))
    return found.to_numpy(zero_copy_only=False)[codes]


def lookalikes(labels: pa.Array) -> list[str]:
    """Two labels that differ only in case, spacing, kind of quote or dash, or a final point."""
    if len(labels) > MAX_COMPARED:
        return []
    keys = pc.utf8_lower(pc.utf8_normalize(labels, "NFKC"))
    for pattern, plain in ((r"\s+", " "), ("[\u2018\u2019]", "'"), ("[\u2010-\u2014]", "-"), (r"\.$", "")):
        keys = pc.replace_substring_regex(keys, pattern, plain)
    firsts = pc.index_in(keys, keys).to_numpy()
    repeats = np.flatnonzero(firsts != np.arange(len(labels)))
    return labels.take([firsts[repeats[0]], repeats[0]]).to_pylist() if len(repeats) else []


def union(name: str, pieces: Sequence[pa.ChunkedArray]) -> tuple[pa.Array, np.ndarray]:
    """The different labels among several runs' of the mode `name`, and which of them each of theirs is."""
    words, codes = used(*_coded(_joined(pieces)))
    check_count(name, len(words))
    return words, codes


def order(name: str, labels: pa.Array, before: int) -> np.ndarray:
    """Of new labels, to follow so many old ones: numerals by their value, and then the rest by code point."""
    check_count(name, before + len(labels))
    numeric = pc.match_substring_regex(labels, f"^{_NUMERAL}$").to_numpy(zero_copy_only=False)
    numerals, others = labels.filter(numeric), labels.filter(~numeric)
    keys = pa.table({"value": floats(numerals), "text": numerals})
    by_value = pc.sort_indices(keys, [("value", "ascending"), ("text", "ascending")]).to_numpy()
    return np.append(np.flatnonzero(numeric)[by_value], np.flatnonzero(~numeric)[_text_order(others)])


def _text_order(labels: pa.Array) -> np.ndarray:
    """By code point. As numbers of four bytes each, many short labels sort four times as fast."""
    lengths = pc.binary_length(labels).to_numpy()
    width = 4 * (int(lengths.max(initial=0)) // 4 + 1)
    if len(labels) < _MANY or width > _SHORT:
        return pc.sort_indices(labels).to_numpy()
    padded = pc.ascii_rpad(labels, width, "\0").buffers()[2]
    words = np.frombuffer(padded, ">u4", len(labels) * width // 4).reshape(len(labels), -1).T
    columns = [column - column.min() for column in (*words, lengths)]
    return entries.sort_order(columns, [int(column.max()) + 1 for column in columns])[0]


def check_count(name: str, count: int) -> None:
    if count > limits().max_labels:
        raise DataError(
            f"{quoted(name)} has over {limits().max_labels:,} labels, which is the limit. A column that "
            "numbers the rows makes no mode: choose another."
        )
