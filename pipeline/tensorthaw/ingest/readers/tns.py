"""Sparse tensors as text, an entry a line: FROSTT's .tns and its dialects."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from tensorthaw.blocks import SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.engine.machine import machine_memory
from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import Location, details, shown
from tensorthaw.ingest.options import SPARSE_FILES
from tensorthaw.ingest.readers.columns import Batch, Wanted, check_count, numbered_names
from tensorthaw.ingest.readers.formats import Format
from tensorthaw.ingest.readers.opening import quoted, unpacked
from tensorthaw.ingest.readers.text.delimited import typed_rows
from tensorthaw.ingest.readers.text.lines import Block, Text, parse_ahead
from tensorthaw.tensor import Tensor

_COMMENT = re.compile(r"[#%].*|\x1a")
_NUMBER = re.compile(r"\d+(\.\d*)?([eE]\+?\d+)?", re.ASCII)
_MAX_INDEX = 2**53  # indices may be written as floats, as numpy.savetxt does
_TOO_LARGE = f"an index or a size must be below the limit of {_MAX_INDEX:,}. Number the slices from 1."
_BYTES_A_NUMBER = 24  # three copies, while the entries are sorted
_TASKS_AT_ONCE = 32
_PACKING = 2  # the least that gzip makes of such text


def read_tns(path: Location) -> Tensor:
    """The tensor in a file of lines "i j k value". Indices count from 1, or from 0 if any of them is 0.

    A large file is sorted into a temporary store, and is read from that block by block.
    """
    name = shown(path)
    with unpacked(path) as file:
        text = Text(file, name, way_out="Save it with the encoding UTF-8.")
        form, first = _TnsHeader.of(text), text.head[0]
        size = ((details(path) or {}).get("size") or 0) * (1 if name.lower().endswith(".tns") else _PACKING)
        fits = form.fits(min(form.count or size, size * first.size // len(first.data)))
        tables, count = [], 0
        for batch in form.batches(text) if fits else ():
            for line, reason in batch.broken:
                raise DataError(f"{name}, line {line}: {reason}")
            tables.append(batch.table)
            if not (fits := form.fits(count := count + len(batch.table))):
                break
    if not fits:
        from tensorthaw.ingest.tns_store import open_stored

        tables.clear()
        return open_stored(path, form.width - 1, form.checked_shape)
    check_count(name, count, form.count)
    coords, values = np.empty((form.width - 1, count), np.int64), np.empty(count)
    while tables:
        table = tables.pop()
        for row, column in zip([*coords, values], table.columns, strict=True):
            row[count - len(table) : count] = column.to_numpy()
        count -= len(table)
    base = int(coords.min(initial=1))
    shape = form.checked_shape(coords.max(axis=1, initial=base - 1).tolist(), base)
    coords -= base
    return Tensor.of(SparseBlock.of(coords, values, shape))


def read_entries(text: Text, wanted: Wanted) -> Iterator[Batch]:
    """The entries as rows to ingest, in the columns "0", "1", ..."""
    form = _TnsHeader.of(text)
    found = wanted.places(numbered_names(form.width), text.name)
    for batch in form.batches(text):
        yield replace(batch, table=pa.table({key: batch.table.column(at) for key, at in found.items()}))


@dataclass(frozen=True)
class _TnsHeader:
    """How many numbers an entry has, how many lines the header takes, and what that says."""

    name: str
    width: int
    skipped: int = 0
    shape: list[int] | None = None
    count: int | None = None

    @classmethod
    def of(cls, text: Text) -> _TnsHeader:
        name, head = text.name, b"".join(block.data for block in text.head).decode()
        lines = (_COMMENT.sub("", line[0]).split() for line in re.finditer(".*\n", head))
        filled = list(islice(((at, row) for at, row in enumerate(lines, 1) if row), 4))
        rows = [row for _, row in filled]
        if not rows:
            raise DataError(f"{name} is empty: it has no entries, or none near its start.")
        if rows[0][0].lower() == "sptensor":  # then the order, the shape and the count
            size, words = 4, [*chain(*rows[1:2], *rows[3:4])]
        elif len(rows) > 1 and (len(rows[0]) == 1 or (len(rows[0]) == 2 and len(rows[-1]) > 2)):
            size, words = 2, rows[0]  # the order, perhaps with the count, and then the shape
        else:
            return cls(name, max(len(rows[0]), 2))
        sizes = rows[size // 2] if len(rows) >= size else []
        whole = all(re.fullmatch(r"[0-9]{1,40}", word) for word in (*words, *sizes))
        if not (whole and sizes and len(words) <= 2 and int(words[0]) == len(sizes) and all(map(int, sizes))):
            raise DataError(
                f"{name}, line {filled[0][0]}: {quoted(' '.join(rows[0]))} starts neither an entry (indices "
                "and a value, between spaces) nor a header (the number of modes, and then their sizes)."
            )
        if max(map(int, sizes)) >= _MAX_INDEX:
            raise DataError(f"{name}, line {filled[size // 2][0]}: {_TOO_LARGE}")
        count = int(words[1]) if words[1:] else None
        return cls(name, len(sizes) + 1, filled[size - 1][0], list(map(int, sizes)), count)

    def fits(self, entries: int) -> bool:
        """Whether to hold so many in one block. Where there is a place for a store, one task must hold it."""
        numbers, task = self.width * entries, limits().task_bytes
        if limits().scratch and 8 * numbers > max(task, limits().local_input_bytes):
            return False
        return _BYTES_A_NUMBER * numbers <= min(
            machine_memory() // 2, _TASKS_AT_ONCE * max(task, limits().local_input_bytes)
        )

    def checked_shape(self, most: list[int], base: int) -> list[int]:
        """The shape, given each mode's highest index and the number that indices count from."""
        reach = [index + 1 - base for index in most]
        for mode, (stated, needed) in enumerate(zip(self.shape or reach, reach, strict=True), 1):
            if needed > stated:
                raise DataError(
                    f"{self.name} counts from {base} and has the index {needed - 1 + base} in mode {mode}, "
                    f"but its header gives that mode {stated} slices. Correct the header or the entry."
                )
        return self.shape or reach

    def batches(self, text: Text) -> Iterator[Batch]:
        for block, table in parse_ahead(text.blocks(self.skipped), self._entries):
            if table is not None:
                yield Batch(table, block.line_numbers[: len(table)], stated=self.count).mark_unended(block)
                continue
            at, written = self._first_fault(block.data.decode().split("\n"))
            reason = (
                f"{quoted(written.strip())} is not {self.width - 1} whole indices from 0 up and a finite "
                "number, between spaces. Correct the line."
            )
            indices = written.split()[: self.width - 1]
            if any(_NUMBER.fullmatch(word) and float(word) >= _MAX_INDEX for word in indices):
                reason = f"in {quoted(written.strip())}, {_TOO_LARGE}"
            if not block.unended:
                raise DataError(f"{self.name}, line {block.line + at + 1}: {reason}")
            yield Batch(
                self._loose([]), range(0), [(block.line + 1, reason)], stated=self.count, unended=True
            )

    def _entries(self, block: Block) -> pa.Table | None:
        """If every line is one, or is blank."""
        types = dict(enumerate([pa.int64()] * (self.width - 1) + [pa.float64()]))
        table = typed_rows(block.data, "\t" if b"\t" in block.data else " ", self.width, types)
        if table is not None and _are_entries([column.to_numpy() for column in table.columns]):
            return table
        return self._loose(block.filled(" \t\n")[0].to_pylist())

    def _loose(self, lines: list[str]) -> pa.Table | None:
        """NumPy's reader is slower than Arrow's, but takes comments, any spacing, and floats for indices."""
        lines = _COMMENT.sub("", "\n".join(lines)).split("\n")
        try:
            filled = any(map(str.strip, lines))
            *coords, values = (
                np.loadtxt(lines, ndmin=2, comments=None).T if filled else np.empty((self.width, 0))
            )
        except ValueError:
            return None
        whole = all(np.array_equal(column, np.floor(column)) for column in coords)
        if len(coords) + 1 != self.width or not whole or not _are_entries([*coords, values]):
            return None
        return pa.table([*(column.astype(np.int64) for column in coords), values], numbered_names(self.width))

    def _first_fault(self, lines: list[str]) -> tuple[int, str]:
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._loose(lines[low:middle]) is None else (middle, high)
        return low, lines[low]


def _are_entries(columns: list[np.ndarray]) -> bool:
    *coords, values = columns
    inside = all(column.min(initial=0) >= 0 and column.max(initial=0) < _MAX_INDEX for column in coords)
    return inside and bool(np.isfinite(values).all())


FORMAT = Format(
    lambda file: file.name.lower().endswith(SPARSE_FILES),
    lambda file: read_entries(file.text, file.wanted),
    is_cuttable=lambda _: True,
)
