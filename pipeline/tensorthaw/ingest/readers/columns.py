"""Finding the wanted columns of a table, and the batches in which readers hand over their cells."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import DataError, suggestion
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.readers.text.lines import Block

HEAD_ROWS = 100
"""How far down a header is looked for."""


class MissingColumnError(DataError):
    """A table lacks a wanted column."""


@dataclass(frozen=True)
class Batch:
    """The wanted columns of some rows, under the names that the user gave them."""

    table: pa.Table
    lines: np.ndarray | range
    broken: list[tuple[int, str]] = field(default_factory=list)
    """The line of each further row that has no such cells, and the reason."""
    short: int = 0
    """How many of the rows end before the header does."""
    long: int = 0
    """How many had more cells than the header, which were taken for free text in its last column."""
    decimal: str | None = "."
    """The decimal mark that the kind of file implies."""
    stated: int | None = None
    """How many rows the whole file says that it has."""
    unended: bool = False
    """Whether its only row, whole or broken, is a file's last line and has no line end."""
    numbers: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For a column of text, the cells that the file holds as numbers, with NaN for the others."""

    def mark_unended(self, block: Block) -> Batch:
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
    times: Sequence[str] = ()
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


def _place(names: Sequence[str], name: str, source: str) -> int | None:
    key = _key(name)
    exact = [place for place, known in enumerate(names) if known == name]
    matches = exact or [place for place, known in enumerate(names) if _key(known) == key]
    if len(matches) > 1:
        raise DataError(f"{source} has {len(matches)} columns called {quoted(name)}. Rename one of them.")
    return matches[0] if matches else None


def _key(name: str) -> str:
    return re.sub(r"^#|[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def constant_column(cell: str, count: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), pa.array([cell], pa.string()))


def broken_batch(keys: Iterable[str], broken: list[tuple[int, str]]) -> Batch:
    """A batch of text with only broken rows."""
    return Batch(pa.table({key: pa.array([], pa.string()) for key in keys}), range(0), broken)


def check_count(name: str, rows: int, stated: int | None) -> None:
    if stated not in (None, rows):
        raise DataError(f"{name} has {rows:,} entries, but its header says {stated:,}. Is it cut short?")


def numbered_names(width: int) -> list[str]:
    """The names of columns without a header."""
    return [str(place) for place in range(width)]
