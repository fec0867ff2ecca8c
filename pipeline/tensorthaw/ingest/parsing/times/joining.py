"""The cells of two or three columns, joined into the text of one time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.ingest.parsing.labels import MISSING
from tensorthaw.ingest.parsing.numbers import factorised

Rules = list[tuple[str, str]]
# Typed dates come with a midnight, and a spreadsheet's times of day with its first day.
_DAY: Rules = [(r"[ T]00:00:00(\.0+)?Z?$", "")]
_CLOCK: Rules = [(r"^1899-12-3[01][ T]", "")]
_NUMBER: Rules = [(r"^(\d+)\.0$", r"\1"), (r"^$", MISSING)]
_PART_OF_A_DATE = r"(?i)^(\d{1,4}|[a-z]+\.?|\d{4}[-/]\d\d?)$"


def joined(columns: Sequence[pa.ChunkedArray], as_written: bool) -> pa.ChunkedArray:
    """With spaces between them. Unless `as_written`, bare numbers after a date are its hour and minute."""
    numbers = [] if as_written else _NUMBER
    (days, day), *rest = (
        (_rewritten(words, (_CLOCK if k else _DAY) + numbers), codes)
        for k, (words, codes) in enumerate(map(factorised, columns))
    )
    rows = np.bincount(day, minlength=len(days))
    partial = pc.match_substring_regex(days, _PART_OF_A_DATE).to_numpy(zero_copy_only=False)
    if as_written or 2 * rows[partial].sum() > len(day):
        later = [words.take(codes) for words, codes in rest]
    elif len(rest) == 1:
        later = [_rewritten(rest[0][0], [(r"^(\d\d?)$", r"\1:00")]).take(rest[0][1])]
    else:
        (hours, hour), (minutes, minute) = rest
        minutes = _rewritten(minutes, [(r"^(\d)$", r"0\1"), (r"^(.*)$", r" \1"), (r"^ (\d\d)$", r":\1")])
        hours = _rewritten(hours, [(r"^(\d)$", r"0\1")])
        later = [pc.binary_join_element_wise(hours.take(hour), minutes.take(minute), "")]
    return pa.chunked_array([pc.binary_join_element_wise(days.take(day), *later, " ")])


def _rewritten(words: pa.Array, rules: Rules) -> pa.Array:
    words = pc.utf8_trim_whitespace(words)
    for pattern, replacement in rules:
        words = pc.replace_substring_regex(words, pattern, replacement)
    return words
