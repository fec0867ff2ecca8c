"""CSV and its kin. Every cell is read as text, since a reader that guesses types turns 007 into 7.

Arrow parses a block of lines that is plainly one row a line. Any other block goes through the csv module,
which knows each row's line and copes with ragged and blank rows.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tensorthaw.errors import DataError
from tensorthaw.ingest.columns import HEAD_ROWS, Batch, Layout, Record, are_places, header, layout
from tensorthaw.ingest.text import MAX_LINE, parsed, quoted

# A comma or a space may also stand inside a number or a time, so they come last.
_SEPARATORS = "\t;|, "


class OpenQuoteError(DataError):
    """A quoted cell doesn't end, or the text was cut inside one."""


def read_delimited(blocks: Iterator[str], wanted: Sequence[str], name: str, line: int = 0) -> Iterator[Batch]:
    """The rows in blocks of text. The first wanted column is one that no proper row leaves empty.

    With `line`, the first block only shows the layout, and the others go on after that line of the file.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    first = next(blocks, "")
    *lines, rest = first.split("\n", HEAD_ROWS)
    if "\0" in first[:4]:
        raise DataError(f'{name} is not text in this encoding. If it is UTF-16, set encoding to "utf-16-le".')
    separator = _separator(lines, wanted)
    head = _cells(lines, separator)
    table = layout([cells for _, cells in head], wanted, name)
    done = line or (head[table.skipped - 1][0] if table.skipped else 0)
    decimal = None if separator == ";" else "."

    if not line:
        blocks = chain(["\n".join([*lines[done:], rest])], blocks)
    pairs = parsed(blocks, partial(_plain, separator=separator, table=table))
    for block, plain in pairs:
        if plain is not None:
            yield Batch(plain, range(done + 1, done + 1 + len(plain)), decimal=decimal)
            done += len(plain)
        else:
            records = _Records(block, (later for later, _ in pairs), separator, done, name)
            yield from table.batches(records, decimal)
            done = records.done


def _separator(lines: list[str], wanted: Sequence[str]) -> str:
    """The separator under which a row names the wanted columns, or else the one that the sniffer finds."""
    if not are_places(wanted):
        for separator in _SEPARATORS:
            likely = len(wanted) == 1 or any(separator in line for line in lines)
            if likely and header([cells for _, cells in _cells(lines, separator)], wanted) is not None:
                return separator
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    # Titles, comments, quoted text and runs of spaces mislead the sniffer, so it sees none of them.
    rows = [re.sub(r'"[^"]*"|\'', "x", re.sub(" +", " ", line[:10_000]).strip(" ")) for line in lines]
    rows = [row for row in rows if row.strip() and not re.match(r"[#%] ", row)]
    try:
        return sniffer.sniff("\n".join(rows[-20:]), _SEPARATORS).delimiter
    except csv.Error:
        return max(_SEPARATORS, key=lambda separator: sum(separator in row for row in rows))


def _reader(lines: Iterator[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").rstrip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(lines: list[str], separator: str) -> list[Record]:
    """The records in a few lines, each with the number of its last line."""
    count = 0

    def counted() -> Iterator[str]:
        nonlocal count
        for line in lines:
            count += 1
            yield line + "\n"

    return [(count, cells) for cells in _reader(counted(), separator)]


def typed_rows(data: bytes, separator: str, width: int, types: Mapping[int, pa.DataType]) -> pa.Table | None:
    """The columns at some places, named by those, if all rows have that width and cells of those types."""
    names = [str(place) for place in range(width)]
    kept = {str(place): dtype for place, dtype in types.items()}
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=kept, include_columns=list(kept), null_values=[]
            ),
        )
    except pa.ArrowInvalid:
        return None


def _plain(block: str, separator: str, table: Layout) -> pa.Table | None:
    """The wanted columns, if each of the block's lines is one full row."""
    # A quote that is still open at the block's end swallows this last, empty row, and the count shows it.
    data = block.encode() + b"\n"
    if '"' in block and _holds(data, b' "') and separator + ' "' in block:
        return None
    if separator == " " and ("\t" in block or _holds(data, b"  ")):
        return None
    rows = typed_rows(data, separator, table.width, dict.fromkeys(table.places.values(), pa.string()))
    if rows is None or len(rows) != np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")):
        return None
    rows = rows[:-1]
    for column in rows.columns if separator == " " else rows.columns[:1]:
        if pc.min(pc.binary_length(column)).as_py() == 0 or pc.any(pc.ascii_is_space(column)).as_py():
            return None
    return pa.table({name: rows[str(place)] for name, place in table.places.items()})


def _holds(data: bytes, pair: bytes) -> bool:
    """`pair in data`, which is ten times slower for bytes as common as a space."""
    pairs = (np.frombuffer(data, np.uint16, (len(data) - start) // 2, start) for start in (0, 1))
    return any(np.frombuffer(pair, np.uint16) in some for some in pairs)


class _Records:
    """The records of a block, and of the blocks after it for as long as one ends inside quotes."""

    def __init__(self, block: str, later: Iterator[str], separator: str, done: int, name: str) -> None:
        self.done = done
        """The number of the last line read."""
        self._waiting = deque(block.split("\n")[:-1])
        self._later, self._separator, self._name = later, separator, name
        self._record: list[str] = []

    def __iter__(self) -> Iterator[Record]:
        for cells in _reader(self._lines(), self._separator):
            if len(self._record) > 1:
                # Two stray quotes would swallow the rows between them, but seldom in proper form.
                try:
                    next(_reader(iter(self._record), self._separator, strict=True))
                except csv.Error:
                    raise self._unclosed() from None
            first, self.done = self.done + 1, self.done + len(self._record)
            self._record.clear()
            yield first, cells

    def _lines(self) -> Iterator[str]:
        size = 0
        while self._waiting or self._record:
            if not self._waiting:
                self._waiting.extend(next(self._later, "").split("\n")[:-1])
            size = size + len(self._record[-1]) if self._record else 0
            if not self._waiting or size > MAX_LINE:
                raise self._unclosed()
            self._record.append(self._waiting.popleft() + "\n")
            yield self._record[-1]

    def _unclosed(self) -> DataError:
        return OpenQuoteError(
            f"{self._name}, row {self.done + 1}: a quote in {quoted(self._record[0].strip())} is never "
            "closed properly. Close it, or remove it."
        )
