"""Hashing a file range by range, and finding where it can be cut into pieces that are read apart."""

from __future__ import annotations

import codecs
import hashlib
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from tensorthaw.ingest.columns import HEAD_ROWS
from tensorthaw.ingest.staging import Receipt
from tensorthaw.ingest.text import PARQUET, WORKBOOK, is_packed, opened, read_range
from tensorthaw.store.location import shown

RANGE = 2**25
PIECE_ROWS = 10**6
_SEARCHED = 2**20
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|iso8859")  # where a line feed's or a quote's byte is just that
_FEED, _RETURN, _QUOTE = b'\n\r"'


class Piece(NamedTuple):
    """The bytes of a text, row groups of a Parquet file or rows of a frame, and the lines or rows before."""

    start: int = 0
    stop: int | None = None
    line: int = 0


WHOLE = Piece()


class Stretch(Receipt):
    """What one range of a file's bytes shows."""

    digest: str
    lines: int = 0
    quotes: int = 0
    breaks: tuple[tuple[int, int] | None, ...] = (None, None)
    """Its first line end after an even number of its quotes, and after an odd one: the byte and the line."""
    groups: tuple[int, ...] = ()
    """In a Parquet file's first range, the rows of each row group."""


def range_count(size: int | None) -> int:
    return max(1, -(-(size or 0) // RANGE))


def stretch(job: tuple[str, int, int | None], encoding: str | None) -> Stretch:
    """Read the range that has that number, in the file that has that path and size."""
    path, number, size = job
    with opened(path) as file:
        magic = file.read(10)
        groups = _row_groups(file) if magic.startswith(PARQUET) and not number else ()
        if range_count(size) == 1:
            file.seek(0)
            return Stretch(digest=hashlib.sha256(file.read()).hexdigest(), groups=groups)
        codes = read_range(file, number * RANGE, RANGE + 1)  # one more, as a line may end in two bytes
    digest = hashlib.sha256(codes[:RANGE].data).hexdigest()
    binary = magic.startswith(PARQUET) or is_packed(magic) or WORKBOOK.search(shown(path))
    if binary or not _BYTEWISE.match(codecs.lookup(encoding or "utf-8").name):
        return Stretch(digest=digest, groups=groups)
    lines = quotes = 0
    breaks: list[tuple[int, int] | None] = [None, None]
    for start in range(0, min(len(codes), RANGE), _SEARCHED):
        some = codes[start : start + _SEARCHED + 1]
        own = some[: min(_SEARCHED, RANGE - start)]
        ends, marks = own == _FEED, own == _QUOTE
        if _RETURN in own:
            ends[: len(some) - 1] |= (some[:-1] == _RETURN) & (some[1:] != _FEED)
        if not start:
            near = np.flatnonzero(ends)
            odd = np.searchsorted(np.flatnonzero(marks), near) % 2
            firsts = (np.flatnonzero(odd == parity)[:1].tolist() for parity in (0, 1))
            breaks = [(int(near[at[0]]) + 1, at[0] + 1) if at else None for at in firsts]
        lines, quotes = lines + int(np.count_nonzero(ends)), quotes + int(np.count_nonzero(marks))
    return Stretch(digest=digest, lines=lines, quotes=quotes, breaks=tuple(breaks))


def _row_groups(file: IO[bytes]) -> tuple[int, ...]:
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(file)
    except pa.ArrowException:
        return ()  # the reader will say what is wrong
    return tuple(metadata.row_group(k).num_rows for k in range(metadata.num_row_groups))


def file_pieces(stretches: Sequence[Stretch], size: int | None) -> list[Piece]:
    """Text is cut where the count of quotes shows a line end to lie outside them.

    A stray quote can mislead that. A piece then ends inside quotes, which its reader notices.
    """
    if groups := stretches[0].groups:
        cuts, rows = [(0, 0)], 0
        for number, count in enumerate(groups):
            if rows - cuts[-1][1] >= PIECE_ROWS:
                cuts.append((number, rows))
            rows += count
        return _between(cuts, len(groups))
    cuts, lines, quotes = [(0, 0)], 0, 0
    for number, each in enumerate(stretches):
        found = each.breaks[quotes % 2] or each.breaks[1 - quotes % 2]
        if found and lines >= HEAD_ROWS and number * RANGE + found[0] != size:
            cuts.append((number * RANGE + found[0], lines + found[1]))
        lines, quotes = lines + each.lines, quotes + each.quotes
    return _between(cuts, size or 0)


def frame_pieces(rows: int) -> list[Piece]:
    return _between([(start, start) for start in range(0, rows, PIECE_ROWS)], rows)


def _between(cuts: list[tuple[int, int]], end: int) -> list[Piece]:
    if len(cuts) <= 1:
        return [WHOLE]
    return [Piece(start, stop, line) for (start, line), (stop, _) in pairwise([*cuts, (end, 0)])]
