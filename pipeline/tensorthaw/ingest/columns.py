"""Finding the wanted columns of a table, and the batches in which readers hand over their cells."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import DataError, suggestion
from tensorthaw.ingest.lines import Block
from tensorthaw.ingest.text import quoted

HEAD_ROWS = 100
"""How far down a header is looked for."""
_BATCH_ROWS = 2**14
_BLANK = re.compile(r"[\s,;|\x1a]*")
_NUMBER_OR_TIME = re.compile(r"\s*[-+\[]?\d[\d\s:/.,TZ+-]*|.*\d:\d\d.*")

Record = tuple[int, Sequence[str]]
"""A row's line in its file, and its cells."""


class MissingColumnError(DataError):
    """A table lacks a wanted column."""


class Numeral(str):
    """The text of a cell that its file holds as a number."""


@dataclass(frozen=True)
class Batch:
    """The wanted columns of some rows, under the names that the user gave them."""

    table: pa.Table
    lines: np.ndarray | range
    broken: list[tuple[int, str]] = field(default_factory=list)
    """The line of each further row that has no such cells, and the reason."""
    short: int = 0
    """How many of the rows end before the header does."""
    decimal: str | None = "."
    """The decimal mark that the kind of file implies."""
    stated: int | None = None
    """How many rows the whole file says that it has."""
    unended: bool = False
    """Whether its only row, whole or broken, is a file's last line and has no line end."""
    numbers: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For a column of text, the cells that the file holds as numbers, with NaN for the others."""

    def of_block(self, block: Block) -> Batch:
        """Marked as `unended` if the block that it was read from is. Such a line must be whole to count."""
        if not block.unended or not (len(self.lines) or self.broken):
            return self
        if len(self.lines) and (block.cut or self.short):
            broken = [(int(self.lines[0]), f"{quoted(block.data.decode().strip())} is cut short.")]
            return Batch(self.table[:0], range(0), broken, decimal=self.decimal, unended=True)
        return replace(self, unended=True)


@dataclass(frozen=True)
class Wanted:
    """The columns to read. With `everything`, those that the file has."""

    names: Sequence[str] = ()
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    optional: Collection[str] = ()
    numeric: Collection[str] = ()
    everything: bool = False

    @property
    def required(self) -> list[str]:
        return [name for name in self.names if name not in self.optional]

    @property
    def positional(self) -> bool:
        """Whether these are the names that columns have in a table without a header."""
        return bool(self.names) and all(re.fullmatch(r"0|[1-9]\d{0,2}", name) for name in self.names)

    def spellings(self, name: str) -> list[str]:
        return list(dict.fromkeys([name, *self.aliases.get(name, ())]))

    def count_in(self, names: Iterable[str]) -> int:
        """How many of the required columns are among those."""
        keys = set(map(_key, names))
        return sum(not keys.isdisjoint(map(_key, self.spellings(name))) for name in self.required)

    def places(self, names: Sequence[str], source: str) -> dict[str, int]:
        """Where the wanted columns are among `names`, under keys that `completed` takes.

        Case, spaces and dashes only tell two columns apart. At least one is read, so that rows are counted.
        """
        if self.everything:
            return {name: names.index(name) for name in names if name.strip()} or {"": 0}
        found: dict[str, int] = {}
        for name in self.names:
            matches = [_place(names, spelling, source) for spelling in self.spellings(name)]
            distinct = list(dict.fromkeys(place for place in matches if place is not None))
            if not distinct and name not in self.optional:
                listed = ", ".join(map(quoted, names[:60])) + (", ..." if len(names) > 60 else "")
                hint = suggestion(name, [known for known in names if known.isprintable()])
                raise MissingColumnError(
                    f"{source} has no column {quoted(name)}. Its columns are {listed}.{hint} If only some "
                    "files have it, set aliases or optional."
                )
            found |= {name + "\0" * k: place for k, place in enumerate(distinct)}
        return found or {"\0": 0}

    def is_numeric(self, key: str) -> bool:
        return key.rstrip("\0") in self.numeric

    def completed(self, batch: Batch) -> Batch:
        """With one column for each name: a row's first filled cell under any of its spellings."""
        if self.everything or batch.table.column_names == list(self.names):
            return batch
        table, numbers = batch.table.select([]), dict(batch.numbers)
        nan = np.full(len(table), np.nan)
        for name in self.names:
            keys = [key for key in batch.table.column_names if key.rstrip("\0") == name]
            column = batch.table[name] if keys else pa.nulls(len(table), pa.string())
            for key in keys[1:]:
                column, empty = _filled_in(column, batch.table[key])
                if numbers and name in self.numeric:
                    numbers[name] = np.where(empty, numbers.pop(key, nan), numbers.get(name, nan))
            table = table.append_column(name, column)
        return replace(batch, table=table, numbers=numbers)


def _filled_in(column: pa.ChunkedArray, other: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """With the other's cells for its empty ones, and which those were."""
    text = column.cast(pa.string()).fill_null("")
    empty = pc.equal(text, "")
    if column.type != other.type or pa.types.is_dictionary(column.type):
        column, other = text, other.cast(pa.string())
    return pc.if_else(empty, other, column), empty.to_numpy()


def places(names: Sequence[str], wanted: Sequence[str], source: str) -> dict[str, int]:
    """Where each wanted column is among `names`."""
    return Wanted(wanted).places(names, source)


def _place(names: Sequence[str], name: str, source: str) -> int | None:
    key = _key(name)
    exact = [place for place, known in enumerate(names) if known == name]
    matches = exact or [place for place, known in enumerate(names) if _key(known) == key]
    if len(matches) > 1:
        raise DataError(f"{source} has {len(matches)} columns called {quoted(name)}. Rename one of them.")
    return matches[0] if matches else None


def _key(name: str) -> str:
    return re.sub(r"^#|[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Layout:
    """Where the wanted columns stand in rows of `width` cells, which follow `skipped` other records."""

    source: str
    places: dict[str, int]
    width: int
    named: int
    """The width without the nameless cells that a trailing separator makes."""
    skipped: int = 0
    header: Sequence[str] = ()
    exact: bool = False
    """Whether a row that ends early is broken even if it has the wanted cells."""

    def batches(
        self, records: Iterable[Record], decimal: str | None = ".", typed: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """The rows among `records`, which may be ragged or blank. Columns in `typed` may hold `Numeral`s."""
        records = iter(records)
        keys, places = list(self.places), list(self.places.values())
        needed = self.width if self.exact else max(places) + 1
        names = {name for name in self.header if name}
        while True:
            lines, kept, broken, short, line = [], list[str](), [], 0, None
            for line, cells in islice(records, _BATCH_ROWS):
                if is_blank(cells) or (not names.isdisjoint(cells[:2]) and self._is_header(line, cells)):
                    continue
                if len(cells) < needed or (len(cells) > self.width and not is_blank(cells[self.width :])):
                    reason = f"the row has {len(cells)} fields, not {self.width}: {quoted(' | '.join(cells))}"
                    broken.append((line, f"{reason}. Correct the row."))
                    continue
                short += len(cells) < self.named
                lines.append(line)
                kept.extend(map(cells.__getitem__, places))
            if line is None:
                return
            # The cells lie end to end, since a list for each row would keep the garbage collector busy.
            columns = {key: kept[k :: len(keys)] for k, key in enumerate(keys)}
            table = pa.table({key: pa.array(column, pa.string()) for key, column in columns.items()})
            numbers = {
                key: np.array([float(cell) if isinstance(cell, Numeral) else np.nan for cell in columns[key]])
                for key in typed
            }
            yield Batch(table, np.array(lines, np.int64), broken, short, decimal, numbers=numbers)

    def _is_header(self, line: int, cells: Sequence[str]) -> bool:
        """Files that were joined end to end repeat theirs."""
        if sorted(cells) != sorted(self.header):
            return False
        if list(cells) != list(self.header):
            raise DataError(
                f"{self.source}, row {line} is the header again, in another order. Split the file there."
            )
        return True


def rejected(keys: Iterable[str], broken: list[tuple[int, str]]) -> Batch:
    """A batch of text with only broken rows."""
    return Batch(pa.table({key: pa.array([], pa.string()) for key in keys}), range(0), broken)


def check_count(name: str, rows: int, stated: int | None) -> None:
    if stated not in (None, rows):
        raise DataError(f"{name} has {rows:,} entries, but its header says {stated:,}. Is it cut short?")


def is_blank(cells: Sequence[str]) -> bool:
    return all(map(_BLANK.fullmatch, cells))


def numbered(width: int) -> list[str]:
    """The names of columns without a header."""
    return [str(place) for place in range(width)]


def header(head: Sequence[Sequence[str]], wanted: Wanted) -> int | None:
    """Which of a table's first rows is its header, if one is."""
    # pandas writes the header 0,1,2. It is data only if the next row is numbers near zero too.
    first, second = [*head, [], []][:2]
    counts = any(first) and [cell for cell in first if cell] == numbered(sum(map(bool, first)))
    counts = counts and not all(re.fullmatch(r"-?\d{1,7}([.,]\d+)?", cell.strip()) for cell in second)
    if wanted.positional:
        return 0 if counts and set(wanted.names) <= set(first) else None
    if count := len(wanted.required):
        return next((at for at, cells in enumerate(head) if wanted.count_in(cells) == count), None)
    return 0 if counts else _likely_header(head)


def _likely_header(head: Sequence[Sequence[str]]) -> int | None:
    """Where no name is known: the first row that is about as full as most, if it has no number or time."""
    sizes = [sum(not is_blank([cell]) for cell in cells) for cells in head]
    usual = mode(reversed([size for size in sizes if size] or [0]))
    for at, (cells, size) in enumerate(zip(head, sizes, strict=True)):
        if size > usual / 2 and not (cells[0] in ("#", "%") and len(cells) != usual + 1):
            return None if any(map(_NUMBER_OR_TIME.fullmatch, cells)) else at
    return None


def layout(head: Sequence[Sequence[str]], wanted: Wanted, source: str, row_names: bool = False) -> Layout:
    """The layout of a table that starts with the rows `head`, which may hold titles and a header.

    With `row_names`, rows may start with a name of their own that the header has no cell for, as R's do.
    """
    filled = [cells for cells in head if not is_blank(cells)]
    if not filled:
        raise DataError(f"{source} is empty: it has no rows among its first {HEAD_ROWS} lines.")
    width = mode(reversed([len(cells) for cells in filled]))
    at = header(head, wanted)
    if at is not None:
        names, rows = head[at], [cells for cells in head[at + 1 :] if not is_blank(cells)]
        if names[0] in ("#", "%") and len(names) == len([*rows, names][0]) + 1:
            names = names[1:]  # "# from to time"
        elif _have_row_names(rows, len(names), row_names):
            names = ["", *names]
        named = max(place for place, name in enumerate(names, 1) if not is_blank([name]) or place == 1)
        # In a table of one column, a label may well equal the name.
        repeatable = head[at] if len(names) > 1 else ()
        return Layout(source, wanted.places(names, source), len(names), named, at + 1, repeatable)
    if wanted.positional or not wanted.required:
        skipped = sum(1 for _ in takewhile(lambda cells: _is_preamble(cells, width), head))
        return Layout(source, wanted.places(numbered(width), source), width, width, skipped)
    # The row that is most like the header, to list its names.
    names = max(filled, key=lambda cells: (wanted.count_in(cells), min(width, sum(map(bool, cells)))))
    try:
        return Layout(source, wanted.places(names, source), width, width)
    except MissingColumnError as error:
        if wanted.count_in(names):
            raise
        raise MissingColumnError(
            f'{error} If it has no header, call its columns "0", "1", ..., or set pattern.'
        ) from None


def _have_row_names(rows: Sequence[Sequence[str]], named: int, any_name: bool) -> bool:
    """Whether each row has one cell more than the header, and starts with a name or number of its own."""
    firsts = {cells[0] for cells in rows}
    return (
        all(len(cells) == named + 1 for cells in rows)
        and not is_blank([cells[-1] for cells in rows])
        and len(firsts) == len(rows)
        and (any_name or firsts == set(numbered(len(rows) + 1)[1:]))
    )


def _is_preamble(cells: Sequence[str], width: int) -> bool:
    """Whether a row above headerless data is blank or a comment. "#topic" in a full row is a label."""
    return is_blank(cells) or bool(re.match(r"[#%]( |$)" if len(cells) == width else r"[#%]", cells[0]))
