"""One reader for each kind of table, all yielding the same batches."""

import json
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest import tns
from tensorthaw.ingest.columns import HEAD_ROWS, Batch, header, layout, places, text_table
from tensorthaw.ingest.delimited import read_delimited
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.pieces import WHOLE, Piece
from tensorthaw.ingest.text import PARQUET, WORKBOOK, blocks, opened, quoted, read_range, unpacked
from tensorthaw.store.location import shown

_BATCH_ROWS, _BATCH_BYTES = 2**20, 2**26
_JSON_LINE = re.compile(r'\A\s*\{\s*"|^\{ ?"[^"\t\n]+" ?:[^\t\n]*\}$', re.MULTILINE)
_ENCODING = 'Set encoding: spreadsheets often save "cp1252", and "Unicode text" is "utf-16".'


def read_file(path: str, options: EventOptions, piece: Piece = WHOLE) -> Generator[Batch, None, None]:
    """The rows of a file, or of a piece of it.

    Workbooks and .tns files are known by their name, and the other kinds by their content.
    """
    name, wanted = shown(path), options.columns
    if WORKBOOK.search(name):
        with opened(path) as file:
            yield from _workbook(file, wanted, options.sheet, name)
        return
    with unpacked(path) as file:
        parquet = file.read(4) == PARQUET
        file.seek(0)
        if parquet:
            yield from _parquet(file, wanted, name, piece)
            return
        whole = blocks(file, name, options.encoding, _ENCODING)
        own = blocks(_bytes_of(file, piece), name, options.encoding, _ENCODING) if piece.stop else whole
        file.seek(0)
        first = next(whole if piece.start else own, "")
        yield from _text_reader(first, name)(chain([first], own), wanted, name, piece.line)


def _bytes_of(file: IO[bytes], piece: Piece) -> IO[bytes]:
    return pa.BufferReader(pa.py_buffer(read_range(file, piece.start, (piece.stop or 0) - piece.start)))


def _text_reader(
    first: str, name: str
) -> Callable[[Iterator[str], Sequence[str], str, int], Iterator[Batch]]:
    if tns.NAME.search(name):
        return tns.read_entries
    if re.match(r"\s*(\[\s*\{|\{\s*\n)", first):
        raise DataError(f"{name} is one JSON document. Save it as JSON Lines: one object a line.")
    return _json_lines if "{" in first and _JSON_LINE.search(first, 0, 2**16) else read_delimited


def is_frame(source: object) -> bool:
    """Whether `source` is a data frame: of pandas, Polars, Arrow or any library that exports to Arrow."""
    return hasattr(source, "__arrow_c_stream__") and (hasattr(source, "columns") or hasattr(source, "schema"))


def frame_columns(frame: Any, wanted: Sequence[str], name: str) -> pa.Table:
    """The wanted columns of a data frame. A named pandas index counts as a column."""
    if not hasattr(frame, "iloc"):
        table = pa.table(frame)
        return pa.table(
            {key: table.column(at) for key, at in places(table.column_names, wanted, name).items()}
        )
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    found = places([str(column) for column in frame.columns], wanted, name)
    return pa.table({key: _from_pandas(frame.iloc[:, at]) for key, at in found.items()})


def _from_pandas(series: Any) -> pa.Array:
    if series.dtype.kind == "O" and series.dtype.name != "category":
        # Such a column may mix types, which Arrow refuses, or UTC offsets, or be periods.
        series = series.astype(str).where(series.notna())
    return pa.array(series, from_pandas=True)


def read_table(table: pa.Table, piece: Piece) -> Generator[Batch, None, None]:
    rows = table[piece.start : piece.stop]
    yield Batch(rows, range(piece.line + 1, piece.line + 1 + len(rows)))


def _parquet(file: IO[bytes], wanted: Sequence[str], name: str, piece: Piece) -> Iterator[Batch]:
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(file)
        names = metadata.schema.to_arrow_schema().names
        found = {key: names[at] for key, at in places(names, wanted, name).items()}
        stored = list(dict.fromkeys(found.values()))
        labels = [column for key, column in found.items() if key != wanted[0]]
        reader = parquet.ParquetFile(
            file, metadata=metadata, read_dictionary=labels, buffer_size=2**20, pre_buffer=False
        )
        done, groups = piece.line, range(metadata.num_row_groups)[piece.start : piece.stop]
        # Each batch has its own dictionary of labels, and to join those costs as much as to read them.
        held = sum(metadata.row_group(k).total_byte_size for k in groups) or 1
        size = min(
            _BATCH_ROWS, 1 + _BATCH_BYTES * sum(metadata.row_group(k).num_rows for k in groups) // held
        )
        for rows in reader.iter_batches(size, groups, columns=stored, use_threads=False) if groups else ():
            table = pa.table({key: rows.column(column) for key, column in found.items()})
            yield Batch(table, range(done + 1, done + 1 + len(table)))
            done += len(table)
    except pa.ArrowException as error:
        raise DataError(f"{name} can't be read as Parquet: {error}") from None


def _json_lines(texts: Iterator[str], wanted: Sequence[str], name: str, line: int) -> Iterator[Batch]:
    """With `line`, the first block only shows the keys, and the others go on after that line of the file."""
    # Numbers stay as they are written, like the cells of a CSV file.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    keys: list[str] = []
    done = 0
    for text in texts:
        objects, broken = {}, []
        lines = text.split("\n")[:-1]
        for number, written in enumerate(lines, done + 1):
            try:
                decoded = decode(written)
            except (ValueError, RecursionError):
                decoded = None
            if isinstance(decoded, dict):
                objects[number] = decoded
            elif written.strip():
                broken.append((number, f"{quoted(written)} is not a JSON object. Correct the row."))
        done += len(lines)
        if objects and not keys:
            names = list(dict.fromkeys(chain.from_iterable(objects.values())))
            keys = [names[at] for at in places(names, wanted, name).values()]
        if line:
            done, line = line, 0
            continue
        cells = [_cell(each.get(key)) for each in objects.values() for key in keys]
        yield Batch(text_table(wanted, cells), np.array(list(objects), np.int64), broken)


def _workbook(file: IO[bytes], wanted: Sequence[str], sheet: str | None, name: str) -> Iterator[Batch]:
    from python_calamine import CalamineError, CalamineWorkbook

    def rows(title: str, count: int | None = None) -> Iterator[list[str]]:
        typed = sheets[title].to_python(skip_empty_area=False, nrows=count)
        return ([cell if isinstance(cell, str) else _cell(cell) for cell in row] for row in typed)

    try:
        book = CalamineWorkbook.from_filelike(file)
        listed = ", ".join(map(quoted, book.sheet_names))
        if sheet is not None and sheet not in book.sheet_names:
            raise ConfigError(f"{name} has no sheet {quoted(sheet)}. Its sheets are {listed}.")
        titles = [sheet] if sheet else book.sheet_names
        sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
        heads = {title: list(rows(title, HEAD_ROWS)) for title in titles}
        filled = [title for title, head in heads.items() if head] or list(heads)[:1]
        fitting = [title for title in filled if header(heads[title], wanted) is not None] or filled
        if len(fitting) > 1:
            raise DataError(f"{name} has the sheets {listed}. Set sheet to the one with the events.")
        table = layout(heads[fitting[0]], wanted, name)
        yield from table.batches(islice(enumerate(rows(fitting[0]), 1), table.skipped, None))
    except CalamineError as error:
        raise DataError(f"{name} can't be read as a workbook: {error}") from None


def _cell(value: object) -> str:
    """A typed cell as a CSV file would have it. A spreadsheet keeps even whole numbers as floats."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).encode(errors="backslashreplace").decode()  # JSON may hold half a surrogate pair
