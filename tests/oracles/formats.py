"""What the readers make of a file, as plain lists."""

from typing import NamedTuple

from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers.dispatch import read_file
from tensorthaw.ingest.staging.pieces import WHOLE


class Read(NamedTuple):
    rows: list
    lines: list
    broken: list
    unended: list


def read(path, columns, content=None, piece=WHOLE, **options):
    """The rows in the order of their lines, and the lines that are broken and that have no line end."""
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows, broken, unended = {}, [], []
    for batch in read_file(str(path), EventOptions.model_construct(time=[], **options), piece, columns):
        assert batch.table.column_names == list(columns)
        assert len(batch.table) == len(batch.lines)
        cells = [tuple(row.values()) for row in batch.table.to_pylist()]
        rows |= zip(map(int, batch.lines), cells, strict=True)
        broken += [line for line, _ in batch.broken]
        if batch.unended:
            unended += [*batch.lines, *(line for line, _ in batch.broken)]
    return Read([rows[line] for line in sorted(rows)], sorted(rows), sorted(broken), unended)
