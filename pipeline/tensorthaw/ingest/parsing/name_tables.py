"""Reading the tables that give ids their names."""

from __future__ import annotations

import hashlib
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.options import EventOptions, NameTable
from tensorthaw.ingest.parsing.labels import MISSING, read_labels
from tensorthaw.ingest.readers.dispatch import column_names, read_file
from tensorthaw.ingest.readers.opening import quoted


class NameColumns(NamedTuple):
    """Different ids, as labels, and the name of each."""

    ids: np.ndarray
    names: np.ndarray

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.ids.tolist(), self.names.tolist()]).encode()).hexdigest()[:32]


def read_names(options: EventOptions) -> dict[str, NameColumns]:
    """The tables of `options.names`, each under the name of the set of labels that it is for."""
    return {
        options.shared[0] if mode in options.shared else mode: _read(table, options.encoding)
        for mode, table in options.names.items()
    }


def _read(given: NameTable, encoding: str | None) -> NameColumns:
    source, chosen = shown(given.table), (given.id, given.name)
    others = (name for name in column_names(given.table, encoding) if name and name not in chosen)
    columns = [name or next(others, "") for name in chosen]
    if "" in columns or columns[0] == columns[1]:
        raise DataError(f"{source} must have a header, a column of ids and a column of names.")
    pairs: dict[str, str] = {}
    for batch in read_file(given.table, EventOptions.model_construct(encoding=encoding), columns=columns):
        for line, reason in batch.broken:
            raise DataError(f"{source}, row {line}: {reason}")
        if not len(batch.table):
            continue
        ids, names = (_labels(batch.table[column]) for column in columns)
        for line, id_, name in zip(batch.lines, ids, names, strict=True):
            if MISSING not in (id_, name) and pairs.setdefault(id_, name) != name:
                raise DataError(
                    f"{source}, row {line}: {quoted(id_)} is named {quoted(name)}, but "
                    f"{quoted(pairs[id_])} further up. Keep one of them."
                )
    if not pairs:
        raise DataError(f"{source} has no id with a name.")
    return NameColumns(np.array(list(pairs), object), np.array(list(pairs.values()), object))


def _labels(column: pa.ChunkedArray) -> list[str]:
    words, codes = read_labels(column)
    return words.cast(pa.large_string()).take(codes).to_pylist()
