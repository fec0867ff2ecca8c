"""CSV and its kin. Every cell is read as text, since a reader that guesses types turns 007 into 7.

Arrow parses the lines that are plainly one full row each. The others go through the csv module, which copes
with ragged rows and quoted line breaks.
"""

import csv
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tensorthaw.errors import DataError
from tensorthaw.ingest.readers.columns import (
    HEAD_ROWS,
    Batch,
    MissingColumnError,
    Wanted,
    broken_batch,
    numbered_names,
)
from tensorthaw.ingest.readers.formats import Format
from tensorthaw.ingest.readers.headers import Record, TableLayout, find_layout, is_blank
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.readers.text.dialect import Dialect
from tensorthaw.ingest.readers.text.lines import BLANK, MAX_LINE, Block, Text, parse_ahead
from tensorthaw.ingest.readers.text.patterns import read_words

_FREE_TEXT = re.compile(r"message|msg|text|comment|desc|note|remark|detail|body|query|title", re.IGNORECASE)
_LIMIT_LOCK = threading.RLock()
_former_limits: list[int] = []


class OpenQuoteError(DataError):
    """A quoted cell doesn't end, or the text was cut inside one."""


@contextmanager
def _long_cells() -> Iterator[None]:
    """The csv module has one limit for the whole process. It is raised for as long as any file is read."""
    with _LIMIT_LOCK:
        _former_limits.append(csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE)))
    try:
        yield
    finally:
        with _LIMIT_LOCK:
            csv.field_size_limit(_former_limits.pop())


def read_delimited(text: Text, wanted: Wanted, separator: str | None = None) -> Iterator[Batch]:
    with _long_cells():
        yield from _read(text, wanted, separator)


def _read(text: Text, wanted: Wanted, separator: str | None) -> Iterator[Batch]:
    lines = text.first_lines(HEAD_ROWS + 1)
    if text.head[-1].unended and text.head[-1].line == len(lines) - 1 > 1:
        lines.pop()  # it may be cut anywhere
    lines = lines[:HEAD_ROWS]
    if not lines:
        return iter([_cut_header(text, wanted)])
    dialect = Dialect(separator) if separator else Dialect.of(lines, wanted)
    if spaced := dialect.separator == " ":
        # In free text a quote need not be closed, so each line is looked at by itself.
        records = [(at, dialect.cells_of([line])[0]) for at, line in enumerate(lines, 1)]
    else:
        records = dialect.records(lines)
    head = [cells for _, cells in records]
    if spaced and wanted.positional and _is_ragged(head):
        first = next((at for at, line in enumerate(lines) if not re.match(r"[#%]|\s*$", line)), 0)
        places = wanted.places(numbered_names(max(map(len, head))), text.name)
        return read_words(text, places, max(places.values()) + 2, first, rest_needed=False)
    try:
        table = find_layout(head, wanted, text.name, dialect.separator == "\t" or lines[0].startswith('"'))
    except MissingColumnError:
        if text.head[0].unended:
            return iter([_cut_header(text, wanted)])
        raise
    done = records[table.skipped - 1][0] if table.skipped else 0
    free = _ends_in_free_text(table, head[table.skipped :])
    if free and spaced:
        return read_words(text, table.places, table.width, done, rest_needed=True)
    return RowReader(dialect, table, free).batches(text.blocks(done))


def _cut_header(text: Text, wanted: Wanted) -> Batch:
    """A file of one line that is still being written."""
    line = quoted(text.head[0].data.decode().strip())
    return _cut_short(wanted.names, 1, f"{line} is cut short, or lacks a column.")


def _cut_short(keys: Iterable[str], line: int, reason: str) -> Batch:
    return replace(broken_batch(keys, [(line, reason)]), unended=True)


def _is_ragged(head: Sequence[Sequence[str]]) -> bool:
    """Whether rows of words differ in length as sentences do, and not as a few damaged rows would."""
    widths = [len(cells) for cells in head if cells and not cells[0].startswith(("#", "%"))]
    return bool(widths) and max(map(widths.count, widths)) <= 0.9 * len(widths)


def _ends_in_free_text(table: TableLayout, rows: Sequence[Sequence[str]]) -> bool:
    """Whether the last column is named as prose is, and many rows have separators in it."""
    longer = sum(not is_blank(cells[table.width :]) for cells in rows)
    return bool(table.header and _FREE_TEXT.search(table.header[-1])) and longer > 0.1 * len(rows)


def typed_rows(
    data: bytes, separator: str, width: int, types: Mapping[int, pa.DataType], quoting: bool = True
) -> pa.Table | None:
    """The columns at some places, named by those, if all rows have that width and cells of those types."""
    kept = {str(place): dtype for place, dtype in types.items()}
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=numbered_names(width)
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=quoting and b'"' in data and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=kept, include_columns=list(kept), null_values=[]
            ),
        )
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class RowReader:
    """The reader of the lines below a header. With `free`, the last column takes the rest of its line."""

    dialect: Dialect
    table: TableLayout
    free: bool = False

    @property
    def _decimal(self) -> str | None:
        return None if self.dialect.separator == ";" else "."

    def batches(self, blocks: Iterator[Block]) -> Iterator[Batch]:
        pairs = parse_ahead(blocks, self._parse_with_arrow)
        for block, batches in pairs:
            yield from batches or self._parse_with_csv(block, (later for later, _ in pairs))

    def _parse_with_arrow(self, block: Block) -> Iterable[Batch] | None:
        """The block's rows, if no quote in it may reach from one line to another."""
        data = None if block.unended else self.dialect.standard(block.data)
        if data is None:
            return None
        # Arrow takes long over a block of empty lines.
        if len(data) > 1.5 * block.size and (rows := self._full_rows(data, block.size, self._has_blanks)):
            return [Batch(rows, block.line_numbers, decimal=self._decimal)]
        lines, numbers = block._replace(data=data).filled(BLANK + '"' + self.dialect.delimiter)
        if self.table.header:  # it may recur
            join = self.dialect.delimiter.join
            spellings = [join(form.format(name) for name in self.table.header) for form in ("{}", '"{}"')]
            again = pc.is_in(lines, pa.array([each + "\n" for each in spellings]))
            lines, numbers = lines.filter(pc.invert(again)), numbers[~again.to_numpy(zero_copy_only=False)]
        full = self._widths(lines) == self.table.width
        others = lines.filter(~full)
        if self.dialect.quoting and (pc.count_substring(others, '"').to_numpy() % 2).any():
            return None
        batches = []
        if full.any():
            rows = self._full_rows(_line_bytes(lines.filter(full)), int(full.sum()), self._is_doubtful)
            if rows is None:
                return None
            batches.append(Batch(rows, numbers[full], decimal=self._decimal))
        reader = replace(self.dialect, separator=self.dialect.delimiter).reader
        pairs = zip(numbers[~full], others, strict=True)
        records = ((int(at), next(reader([line.as_py()]))) for at, line in pairs)
        return chain(batches, self._batches_of(records))

    def _widths(self, lines: pa.Array) -> np.ndarray:
        if self.dialect.quoting:
            lines = pc.replace_substring_regex(lines, '"[^"]*"', "") if b'"' in _line_bytes(lines) else lines
        return pc.count_substring(lines, self.dialect.delimiter).to_numpy() + 1

    def _full_rows(self, data: bytes, count: int, is_odd: Callable[[pa.Table], bool]) -> pa.Table | None:
        """The wanted columns, if each of so many lines is one full row."""
        table, dialect = self.table, self.dialect
        # A quote that is still open at the end swallows a last, empty row, and the count shows it.
        extra = dialect.quoting and b'"' in data
        types = dict.fromkeys(table.places.values(), pa.string())
        rows = typed_rows(data + b"\n" * extra, dialect.delimiter, table.width, types, dialect.quoting)
        if rows is None or len(rows) != count + extra or is_odd(rows := rows[:count]):
            return None
        return pa.table({key: rows[str(place)] for key, place in table.places.items()})

    def _has_blanks(self, rows: pa.Table) -> bool:
        return _has_blank_cell(rows[0]) or self._is_doubtful(rows)

    def _is_doubtful(self, rows: pa.Table) -> bool:
        """Whether a row may be the header again, or spaces around one may have passed for cells."""
        place = int(rows.column_names[0]) - (self.table.width > len(self.table.header))
        if self.table.header and pc.any(pc.equal(rows[0], self.table.header[place])).as_py():
            return True
        return self.dialect == Dialect(" ") and any(map(_has_blank_cell, rows.columns))

    def _parse_with_csv(self, block: Block, later: Iterator[Block]) -> Iterator[Batch]:
        records = _LineRecords(block, later, self.dialect, self.table)
        yield from self._batches_of(records)
        if records.last and records.open:
            yield _cut_short(self.table.places, records.last[0], "the row stops inside quotes.")
        elif records.last:
            yield from (batch.mark_unended(records.block) for batch in self._batches_of([records.last]))

    def _batches_of(self, records: Iterable[Record]) -> Iterator[Batch]:
        last, join, long = self.table.width - 1, self.dialect.separator.join, 0

        def with_free_text(record: Record) -> Record:
            nonlocal long
            line, row = record
            long += not is_blank(row[last + 1 :])
            return line, [*row[:last], join(row[last:])] if row[last:] else row

        for batch in self.table.batches(
            map(with_free_text, records) if self.free else records, self._decimal
        ):
            yield replace(batch, long=long)
            long = 0


def _has_blank_cell(column: pa.ChunkedArray) -> bool:
    return pc.min(pc.binary_length(column)).as_py() == 0 or pc.any(pc.ascii_is_space(column)).as_py()


def _line_bytes(lines: pa.Array) -> bytes:
    if not len(lines):
        return b""
    _, offsets, data = lines.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[lines.offset, lines.offset + len(lines)]]
    return data[start:stop].to_pybytes()


class _LineRecords:
    """The records of a block, and of the blocks after it for as long as one ends inside quotes."""

    def __init__(self, block: Block, later: Iterator[Block], dialect: Dialect, table: TableLayout) -> None:
        self.last: Record | None = None
        """The record that the file ends in without a line end, which is not among the others."""
        self.open = False
        """Whether that stops inside quotes."""
        self._later, self._dialect, self._table = later, dialect, table
        self._done = block.line
        self._record: list[str] = []
        self._take(block)

    def _take(self, block: Block) -> None:
        self.block, self._waiting = block, deque(block.data.decode().split("\n")[:-1])

    def __iter__(self) -> Iterator[Record]:
        for cells in self._dialect.reader(self._lines()):
            if len(self._record) > 1 and not self.open:
                # Two stray quotes would swallow the rows between them, but seldom in proper form.
                try:
                    next(self._dialect.reader(self._record, strict=True))
                except csv.Error:
                    raise self._open_quote_error() from None
            first, self._done = self._done + 1, self._done + len(self._record)
            self._record.clear()
            if self.block.unended:
                self.last = first, cells
            else:
                yield first, cells

    def _lines(self) -> Iterator[str]:
        size = 0
        ahead = None
        while self._waiting or self._record or ahead:
            if not self._waiting and (block := ahead or next(self._later, None)):
                self._take(block)
                ahead = None
            if not self._waiting and self._is_being_written():
                self.open = True
                return
            size = size + len(self._record[-1]) if self._record else 0
            if not self._waiting or size > MAX_LINE:
                raise self._open_quote_error()
            line = self._waiting.popleft()
            if not self._record:
                if not line:
                    self._done += 1
                    continue
                if not self.block.unended or line.count('"') % 2 == 0 or not self._is_quoted(line):
                    following = next(iter(self._waiting), None)
                    if following is None and line.count('"') % 2 and (ahead := next(self._later, None)):
                        following = ahead.data.partition(b"\n")[0].decode()
                    line = self._dialect.requoted(line, following, self._table.width)
            else:
                line = self._dialect.requoted_part(line, inside=True)
            self._record.append(line + "\n")
            yield self._record[-1]

    def _is_quoted(self, line: str) -> bool:
        """Whether the last cell of a line starts with a quote."""
        return line.rpartition(self._dialect.separator)[2].startswith('"')

    def _is_being_written(self) -> bool:
        """Whether the open quote belongs to the file's last row, rather than swallowing the rows after it."""
        separators = max(self._table.width - 1, 1)
        rows = (line.count(self._dialect.separator) >= separators for line in self._record[1:])
        return self.block.unended and not any(rows)

    def _open_quote_error(self) -> DataError:
        return OpenQuoteError(
            f"{self._table.source}, row {self._done + 1}: a quote in {quoted(self._record[0].strip())} is "
            "never closed properly. Close it, or remove it."
        )


FORMAT = Format(
    lambda _: True,
    lambda file: read_delimited(file.text, file.wanted, file.options.separator),
    ("csv",),
    is_cuttable=lambda _: True,
)
