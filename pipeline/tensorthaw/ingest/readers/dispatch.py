"""Which reader a file needs. All yield the same batches."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers import json, tns, typed, workbooks
from tensorthaw.ingest.readers.columns import Batch, Wanted, broken_batch
from tensorthaw.ingest.readers.formats import Format, OpenFile
from tensorthaw.ingest.readers.opening import WORKBOOK, opened, unpacked
from tensorthaw.ingest.readers.text import delimited, directives, patterns, server_logs
from tensorthaw.ingest.readers.text.lines import Text
from tensorthaw.ingest.staging.pieces import WHOLE, Piece

FORMATS = (
    workbooks.FORMAT,
    typed.FORMAT,
    patterns.FORMAT,
    tns.FORMAT,
    directives.FORMAT,
    json.FORMAT,
    server_logs.ACCESS_FORMAT,
    server_logs.SYSLOG_FORMAT,
    delimited.FORMAT,
)
"""A file is read as the first of these that recognizes it. The last takes any."""
MAX_BROKEN = 30_000
"""How many broken rows a file may have where they are also over `_MOSTLY` of its rows, and `max_rejected`."""
_MOSTLY = 0.1


def read_file(
    path: str, options: EventOptions, piece: Piece = WHOLE, columns: Sequence[str] | None = None
) -> Generator[Batch, None, None]:
    """The rows of a file, or of a piece of it, with the options' columns or else with those given."""
    wanted = _wanted(options.columns if columns is None else columns, options)
    rows, broken, first = 0, 0, None
    with closing(_batches(path, wanted, options, piece)) as batches:
        for batch in batches:
            rows, broken = rows + len(batch.lines) + len(batch.broken), broken + len(batch.broken)
            first = first or next(iter(batch.broken), None)
            if first and broken > max(MAX_BROKEN, max(_MOSTLY, options.max_rejected or 0) * rows):
                raise DataError(
                    f"{shown(path)}, row {first[0]}: {first[1]} Already {broken:,} of {rows:,} rows can't be "
                    "read, far over the limit. To set them aside, raise max_rejected."
                )
            yield wanted.completed(batch)


def first_rows(path: str, count: int = 5000, **reading: Any) -> pa.Table:
    """All the columns of a file's first rows. `reading` are options such as `encoding` and `format`."""
    tables: list[pa.Table] = []
    seen, options = 0, EventOptions.model_construct(**reading)
    with closing(_batches(path, Wanted(everything=True), options, WHOLE)) as batches:
        for batch in batches:
            if len(batch.table) and (not tables or batch.table.schema == tables[0].schema):
                tables.append(batch.table)
            if (seen := seen + len(batch.table) + len(batch.broken)) >= count:
                break
    return pa.concat_tables(tables)[:count] if tables else pa.table({})


def column_names(path: str, encoding: str | None = None) -> list[str]:
    return first_rows(path, 1, encoding=encoding).column_names


def is_cuttable(path: str, options: EventOptions) -> bool:
    """Whether a piece of the file can be read without going through all that comes before it."""
    with _open(path, _wanted(options.columns, options), options, WHOLE) as file:
        return _format_of(file).is_cuttable(file)


def _wanted(names: Sequence[str], options: EventOptions | None) -> Wanted:
    if options is None:
        return Wanted(names)
    return Wanted(names, options.aliases, options.optional, options.quantities, options.time)


@contextmanager
def _open(path: str, wanted: Wanted, options: EventOptions, piece: Piece) -> Iterator[OpenFile]:
    name = shown(path)
    with (opened if WORKBOOK.search(name) else unpacked)(path) as content:
        magic = content.read(4)
        content.seek(0)
        text = Text(content, name, options.encoding, piece.start, piece.stop, piece.line)
        yield OpenFile(name, content, magic, text, piece, wanted, options)


def _format_of(file: OpenFile) -> Format:
    options = file.options
    given = None if options.pattern else options.format or (options.separator and "csv")
    return next(
        each
        for each in FORMATS
        if (given in each.names if given and not each.binary else each.recognizes(file))
    )


def _batches(path: str, wanted: Wanted, options: EventOptions, piece: Piece) -> Generator[Batch, None, None]:
    with _open(path, wanted, options, piece) as file:
        if not file.magic or (not (form := _format_of(file)).binary and file.text.is_blank()):
            return
        undecoded: list[tuple[int, str]] = []
        file.text.undecoded = undecoded if form.tolerant else None
        for batch in chain(form.read(file), [None]):
            if undecoded:
                yield broken_batch(wanted.names, undecoded.copy())
                undecoded.clear()
            if batch:
                yield batch


def is_frame(source: object) -> bool:
    """Whether `source` is a data frame: of pandas, Polars, Arrow or any library that exports to Arrow."""
    return hasattr(source, "__arrow_c_stream__") and (hasattr(source, "columns") or hasattr(source, "schema"))


def frame_columns(
    frame: Any, names: Sequence[str], source: str, options: EventOptions | None = None
) -> pa.Table:
    """Those columns of a data frame. The options give their aliases, and which are optional."""
    wanted = _wanted(names, options)
    table = typed.read_frame(frame, wanted, source)
    return wanted.completed(Batch(table, range(len(table)))).table


def read_table(table: pa.Table, piece: Piece) -> Generator[Batch, None, None]:
    rows = table[piece.start : piece.stop]
    yield Batch(rows, range(piece.line + 1, piece.line + 1 + len(rows)))
