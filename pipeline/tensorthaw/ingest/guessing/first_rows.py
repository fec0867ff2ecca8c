"""The first rows of a log, as columns of text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.lake.input_file import InputFile
from tensorthaw.ingest.lake.rows import read_input
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers.dispatch import first_rows

_ROWS, _FILES = 5000, 10
_BLANKS = {"", "-", "na", "n/a", "nan", "null", "none", "(empty)"}
_NUMBER = re.compile(r"[+-]?(\d*[.,])?\d+([eE][+-]?\d+)?")


@dataclass(frozen=True)
class SampledColumn:
    name: str
    cells: list[str]

    @property
    def nameless(self) -> bool:
        """Whether it is known by its place, in a file with no header."""
        return self.name.isdecimal()

    @cached_property
    def words(self) -> list[str]:
        """Those of its name, in lower case: "userId" has "user" and "id"."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", self.name)
        return re.findall(r"[^\W\d_]+", spaced.lower())

    def is_named(self, pattern: str) -> bool:
        """Whether a word of its name matches the regular expression."""
        return any(re.fullmatch(pattern, word) for word in self.words)

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip("*").lower() not in _BLANKS]

    @property
    def blank_share(self) -> float:
        return 1 - len(self.filled) / len(self.cells)

    @cached_property
    def distinct(self) -> int:
        return len(set(self.cells))

    @property
    def likely_labels(self) -> int:
        """In the whole log, erring high: for long tails, Chao's bound on those unseen is far too low."""
        seen = Counter(Counter(self.cells).values())
        return self.distinct + 4 * seen[1] * (seen[1] - 1) // (2 * (seen[2] + 1))

    def is_mostly(self, pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.fullmatch(cell)) for cell in self.filled) > 0.9 * len(self.filled)

    @cached_property
    def numeric(self) -> bool:
        return self.is_mostly(_NUMBER)

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.array([float(cell.replace(",", ".")) for cell in self.filled if _NUMBER.fullmatch(cell)])

    @property
    def fractional(self) -> bool:
        return self.numeric and bool(np.any(self.numbers % 1))


def sample(files: Sequence[InputFile], **reading: Any) -> list[SampledColumn]:
    """From a few files that are spread over the input: the columns that all of those have, with the keys."""
    chosen = [files[at] for at in np.unique(np.linspace(0, len(files) - 1, _FILES).round().astype(int))]
    heads = [head for file in chosen if (head := _head(file, _ROWS // len(chosen), reading))]
    if not heads:
        raise DataError(f"{shown(files[0])} has no rows.")
    names = [name for name in heads[0] if name.strip() and all(name in head for head in heads)]
    return [SampledColumn(name, [cell for head in heads for cell in head[name]]) for name in names]


def _head(file: InputFile, count: int, reading: dict[str, Any]) -> dict[str, list[str]]:
    if file.delta:
        options = EventOptions.model_construct(modes=list(file.delta.columns))
        with closing(read_input(file, options)) as batches:
            table = next((batch.table[:count] for batch in batches if len(batch.table)), pa.table({}))
    else:
        table = first_rows(str(file), count, **reading)
    if not len(table):
        return {}
    columns = {
        name: ["" if cell is None else str(cell).strip() for cell in column.to_pylist()]
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not pa.types.is_nested(column.type) and table.column_names.count(name) == 1
    }
    return columns | {
        key: [value or ""] * len(table) for key, value in file.keys.items() if key not in columns
    }
