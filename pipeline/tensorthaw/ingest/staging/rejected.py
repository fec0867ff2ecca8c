"""Rejected rows: as a staged table, in a message, and in the store's CSV file."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tensorthaw.ingest.readers.columns import constant_column
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.staging import blobs as staging
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.store.events.manifest import File
from tensorthaw.store.events.writer import Writer

Unread = Mapping[tuple[str, str], tuple[np.ndarray, pa.ChunkedArray]]
"""By column and what is wrong with it, the lines and the cells."""
_WORDS = pa.dictionary(pa.int32(), pa.string())
_SCHEMA = pa.schema({"line": pa.int64(), "column": _WORDS, "cell": pa.string(), "reason": _WORDS})


def stage(writer: Writer, broken: Sequence[tuple[int, str]], unread: Unread) -> Blob:
    """Stage the lines that are no rows, each with its reason, and the rows with a cell that can't be read."""
    rows = [{"line": line, "reason": reason} for line, reason in broken]
    tables = [pa.Table.from_pylist(rows, _SCHEMA)]
    for (column, reason), (lines, cells) in unread.items():
        same = [constant_column(text, len(lines)) for text in (column, reason)]
        tables.append(pa.table([lines, same[0], cells, same[1]], schema=_SCHEMA))
    return staging.put_tables(writer, [pa.concat_tables(tables).sort_by("line")], lasting=True)[0]


def faults(store: str, blobs: Sequence[Blob]) -> Iterator[tuple[int, str | None, str]]:
    """The line of each rejected row, the column at fault if it is one, and the reason."""
    for blob in blobs:
        for batch in staging.get_tables(store, [blob])[0].to_batches(2**12):
            for line, column, cell, reason in zip(*batch.to_pydict().values(), strict=True):
                yield line, column, reason if column is None else f"{quoted(cell)} {reason}"


def write_rejected(log: tuple[str, Sequence[Blob]], writer: Writer) -> File:
    """No cell starts with the user's text, which a spreadsheet might take for a formula."""
    name, blobs = log
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["file", "line", "reason"])
    for line, column, reason in faults(writer.store, blobs):
        table.writerow([name, line, f"column {quoted(column)}: {reason}" if column else reason])
    return writer.add_rejected(text.getvalue().encode(errors="backslashreplace"))
