"""Hashing a file range by range, and finding where it can be cut into pieces that are read apart."""

from __future__ import annotations

import codecs
import hashlib
import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from tensorthaw.configuration import limits
from tensorthaw.filesystem.changes import RANGE
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.readers.columns import HEAD_ROWS
from tensorthaw.ingest.readers.opening import PARQUET, WORKBOOK, is_packed, opened, read_range, unpacked
from tensorthaw.ingest.staging.blobs import Receipt
from tensorthaw.store.events.manifest import checksum

CHECKSUM_LETTERS = 8
_SEARCHED = 2**20
_HEADS = [2**power for power in range(4, 17)]
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|iso8859")  # where a line feed's or a quote's byte is just that
_FEED, _RETURN, _QUOTE = b'\n\r"'


class Piece(NamedTuple):
    """The bytes of a text, row groups of a Parquet file or rows of a frame, and the lines or rows before."""

    start: int = 0
    stop: int | None = None
    line: int = 0


WHOLE = Piece()


class RangeSummary(Receipt):
    """What one range of a file's decompressed bytes shows."""

    digest: str
    size: int
    head: str = ""
    """In the first range, checksums of the first 16, 32, 64... bytes."""
    lines: int = 0
    quotes: int = 0
    last_line: tuple[int, int] | None = None
    """Where its last line feed ends, and how many quotes it has before that."""
    breaks: tuple[tuple[int, int] | None, ...] = (None, None)
    """Its first line end after an even number of its quotes, and after an odd one: the byte and the line."""
    groups: tuple[int, ...] = ()
    """In a Parquet file's first range, the rows of each row group."""


class RangeSummaries(Receipt):
    ranges: list[RangeSummary]
    packed: bool = False


def range_count(size: int | None) -> int:
    return max(1, -(-(size or 0) // RANGE))


def is_compressed(path: str, magic: bytes) -> bool:
    return is_packed(magic) and not WORKBOOK.search(shown(path))


def summarize_ranges(job: tuple[str, int, int | None], encoding: str | None) -> RangeSummaries:
    """Read the range that has that number, in the file that has that path and size.

    A compressed file can only be read from its start, so its first job reads all ranges and the others none.
    """
    path, number, size = job
    with opened(path) as file:
        magic = file.read(10)
        packed = is_compressed(path, magic)
        if size is not None and not packed:
            groups = _row_groups(file) if magic.startswith(PARQUET) and not number else ()
            # One more byte, as a line may end in two.
            codes = read_range(file, number * RANGE, min(RANGE + 1, size - number * RANGE))
            known = getattr(path, "digests", {}).get((number * RANGE, min(len(codes), RANGE)))
            return RangeSummaries(
                ranges=[_summarize(codes, number, _is_text(path, magic, encoding), groups, known)]
            )
    ranges: list[RangeSummary] = []
    if not number:
        with unpacked(path) if packed else opened(path) as file:
            for data in iter(partial(file.read, RANGE), b""):
                magic = magic if ranges else data[:10]
                text = _is_text(path, magic, encoding)
                ranges.append(_summarize(np.frombuffer(data, np.uint8), len(ranges), text))
    return RangeSummaries(ranges=ranges, packed=True)


def _is_text(path: str, magic: bytes, encoding: str | None) -> bool:
    """Whether the file is text whose lines can be told by their bytes."""
    binary = magic.startswith((PARQUET, codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)) or b"\0" in magic
    bytewise = _BYTEWISE.match(codecs.lookup(encoding or "utf-8").name)
    return bool(bytewise and not binary and not WORKBOOK.search(shown(path)))


def _summarize(
    codes: np.ndarray, number: int, text: bool, groups: tuple[int, ...] = (), digest: str | None = None
) -> RangeSummary:
    size = min(len(codes), RANGE)
    digest = digest or hashlib.sha256(codes[:size].data).hexdigest()
    head = "" if number else "".join(checksum(codes[:length].data) for length in _HEADS if length <= size)
    if not text:
        return RangeSummary(digest=digest, size=size, head=head, groups=groups)
    lines = quotes = 0
    last_line = None
    breaks: list[tuple[int, int] | None] = [None, None]
    for start in range(0, size, _SEARCHED):
        some = codes[start : start + _SEARCHED + 1]
        own = some[: min(_SEARCHED, RANGE - start)]
        ends, marks = own == _FEED, own == _QUOTE
        if end := _past_last(ends):
            last_line = start + end, quotes + int(np.count_nonzero(marks[:end]))
        if _RETURN in own:
            ends[: len(some) - 1] |= (some[:-1] == _RETURN) & (some[1:] != _FEED)
        if number and not start:
            near = np.flatnonzero(ends)
            odd = np.searchsorted(np.flatnonzero(marks), near) % 2
            firsts = (np.flatnonzero(odd == parity)[:1].tolist() for parity in (0, 1))
            breaks = [(int(near[at[0]]) + 1, at[0] + 1) if at else None for at in firsts]
        lines, quotes = lines + int(np.count_nonzero(ends)), quotes + int(np.count_nonzero(marks))
    return RangeSummary(
        digest=digest,
        size=size,
        head=head,
        lines=lines,
        quotes=quotes,
        last_line=last_line,
        breaks=tuple(breaks),
    )


def _past_last(flags: np.ndarray) -> int:
    """The place after the last true flag, or 0. It is usually near the end."""
    for start in (max(len(flags) - 2**12, 0), 0):
        if len(found := np.flatnonzero(flags[start:])):
            return start + int(found[-1]) + 1
    return 0


def resume_point(ranges: Sequence[RangeSummary]) -> tuple[int, int] | None:
    """The bytes and the lines up to the end of the last whole line, unless that may lie inside quotes."""
    size, ending = (
        sum(each.size for each in ranges),
        [k for k, each in enumerate(ranges) if each.last_line],
    )
    if not ending:
        return None
    end, quotes = ranges[ending[-1]].last_line or (0, 0)
    end, quotes = end + ending[-1] * RANGE, quotes + sum(each.quotes for each in ranges[: ending[-1]])
    return (end, sum(each.lines for each in ranges)) if end == size or not quotes % 2 else None


def prefix_digests(job: tuple[str, Sequence[str], Sequence[int]]) -> list[list[str]]:
    """The range digests of some prefixes, given a file's path, its own digests and ascending sizes."""
    path, digests, sizes = job
    with opened(path) as file:
        packed = is_compressed(path, file.read(10))
    found, at, content = [], -1, hashlib.sha256()
    with unpacked(path) if packed else opened(path) as file:
        for size in sizes:
            number = (size - 1) // RANGE
            if at <= number * RANGE:
                at, content = file.seek(number * RANGE), hashlib.sha256()
            content.update(file.read(size - at))
            at = size
            found.append([*digests[:number], content.hexdigest()])
    return found


def pieces_after(pieces: Sequence[Piece], start: int, line: int) -> list[Piece]:
    """What a text's pieces hold from a byte on, which follows so many lines."""
    first, *rest = (piece for piece in pieces if piece.stop is None or piece.stop > start)
    return [Piece(start, first.stop, line), *rest]


def begin_alike(head: str, other: str) -> bool:
    """Whether two files with these heads share more bytes at their start than a header and a few rows."""
    length = CHECKSUM_LETTERS * (_HEADS.index(2**12) + 1)
    return len(head) >= length and head[:length] == other[:length]


def _row_groups(file: IO[bytes]) -> tuple[int, ...]:
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(file)
    except pa.ArrowException:
        return ()  # the reader will say what is wrong
    return tuple(metadata.row_group(k).num_rows for k in range(metadata.num_row_groups))


def file_pieces(ranges: Sequence[RangeSummary], size: int | None) -> list[Piece]:
    """Text is cut where the count of quotes shows a line end to lie outside them.

    A stray quote can mislead that. A piece then ends inside quotes, which its reader notices.
    """
    if ranges and (groups := ranges[0].groups):
        cuts, rows = [(0, 0)], 0
        for number, count in enumerate(groups):
            if rows - cuts[-1][1] >= limits().piece_rows:
                cuts.append((number, rows))
            rows += count
        return _between(cuts, len(groups))
    cuts, lines, quotes = [(0, 0)], 0, 0
    for number, each in enumerate(ranges):
        found = each.breaks[quotes % 2] or each.breaks[1 - quotes % 2]
        if found and lines >= HEAD_ROWS and number * RANGE + found[0] != size:
            cuts.append((number * RANGE + found[0], lines + found[1]))
        lines, quotes = lines + each.lines, quotes + each.quotes
    return _between(cuts, size or 0)


def frame_pieces(rows: int) -> list[Piece]:
    return _between([(start, start) for start in range(0, rows, limits().piece_rows)], rows)


def _between(cuts: list[tuple[int, int]], end: int) -> list[Piece]:
    if len(cuts) <= 1:
        return [WHOLE]
    return [Piece(start, stop, line) for (start, line), (stop, _) in pairwise([*cuts, (end, 0)])]
