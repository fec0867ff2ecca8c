"""Which reader a file needs. All yield the same batches."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers import json_records, tns
from tensorthaw.ingest.readers.columns import HEAD_ROWS, Batch, Wanted, rejected
from tensorthaw.ingest.readers.opening import PARQUET, WORKBOOK, opened, unpacked
from tensorthaw.ingest.readers.text import directives, server_logs
from tensorthaw.ingest.readers.text.delimited import read_delimited
from tensorthaw.ingest.readers.text.lines import Text
from tensorthaw.ingest.readers.text.patterns import own_format, read_lines
from tensorthaw.ingest.readers.typed import read_frame, read_parquet
from tensorthaw.ingest.readers.workbooks import read_workbook
from tensorthaw.ingest.staging.pieces import WHOLE, Piece

MAX_BROKEN = 30_000
"""How many broken rows a file may have where they are also over `_MOSTLY` of its rows, and `max_rejected`."""
_MOSTLY = 0.1
_SEARCHED = 2**16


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
    with unpacked(path) as file:
        text = Text(file, shown(path), options.encoding)
        kind = _format(text, options)
        if kind == "json":
            return json_records.document_key(text.opening, _wanted(options.columns, options)) is None
        return kind not in ("zeek", "iis")


def _wanted(names: Sequence[str], options: EventOptions | None) -> Wanted:
    if options is None:
        return Wanted(names)
    return Wanted(names, options.aliases, options.optional, options.quantities)


def _batches(path: str, wanted: Wanted, options: EventOptions, piece: Piece) -> Generator[Batch, None, None]:
    """Workbooks and .tns files are known by their name, and the other kinds by their content."""
    name = shown(path)
    workbook = WORKBOOK.search(name)
    with (opened if workbook else unpacked)(path) as file:
        magic = file.read(4)
        file.seek(0)
        if not magic:
            return
        if workbook:
            yield from read_workbook(file, wanted, options.sheet, name)
        elif magic == PARQUET:
            labels = [each for each in wanted.names if each not in options.time]
            yield from read_parquet(file, wanted, name, slice(piece.start, piece.stop), piece.line, labels)
        elif not (text := Text(file, name, options.encoding, piece.start, piece.stop, piece.line)).is_blank():
            yield from _read_text(text, wanted, options)


def _format(text: Text, options: EventOptions) -> str | None:
    """The format that the options give, or that the file's first characters leave no doubt about."""
    if options.pattern:
        return "pattern"
    if options.format or options.separator:
        return options.format or "csv"
    if tns.NAME.search(text.name):
        return "tns"
    opening = text.opening[:_SEARCHED]
    if directives.OPENING.match(opening):
        return "zeek"
    return "json" if ("{" in opening or "[" in opening) and json_records.OPENING.search(opening) else None


def _read_text(text: Text, wanted: Wanted, options: EventOptions) -> Iterator[Batch]:
    kind = _format(text, options)
    if kind == "tns":
        return tns.read_entries(text, wanted)
    if kind == "json":
        return json_records.read_json(text, wanted)
    if kind in ("zeek", "iis"):
        mark_utc = bool(options.timezone and not options.time_format)
        return _tolerantly(text, wanted, directives.read_with_fields(text, wanted, mark_utc))
    lines = [line for line in text.opening.lstrip("\0")[:_SEARCHED].splitlines()[:HEAD_ROWS] if line.strip()]
    form = own_format(options.pattern) if options.pattern else server_logs.line_format(kind, lines, wanted)
    if form:
        return _tolerantly(text, wanted, read_lines(text, form, wanted))
    return read_delimited(text, wanted, options.separator)


def _tolerantly(text: Text, wanted: Wanted, batches: Iterator[Batch]) -> Iterator[Batch]:
    """A server's log holds whatever its clients sent, so a line that isn't UTF-8 is only a broken row."""
    undecoded: list[tuple[int, str]] = []
    text.undecoded = undecoded
    for batch in chain(batches, [None]):
        if undecoded:
            yield rejected(wanted.names, undecoded.copy())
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
    table = read_frame(frame, wanted, source)
    return wanted.completed(Batch(table, range(len(table)))).table


def read_table(table: pa.Table, piece: Piece) -> Generator[Batch, None, None]:
    rows = table[piece.start : piece.stop]
    yield Batch(rows, range(piece.line + 1, piece.line + 1 + len(rows)))
