"""Tables whose columns have types: Parquet files and data frames. A field of a struct has a dotted name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import DataError
from tensorthaw.ingest.readers.columns import Batch, Wanted
from tensorthaw.ingest.readers.formats import Format, OpenFile
from tensorthaw.ingest.readers.opening import PARQUET, quoted

_BATCH_ROWS, _BATCH_BYTES = 2**20, 2**26
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")

Path = tuple[str, ...]
"""A column, and the fields that lead down from it."""


def read_parquet(
    file: IO[bytes], wanted: Wanted, name: str, groups: slice, done: int, labels: Sequence[str]
) -> Iterator[Batch]:
    """Those row groups, which follow `done` rows. The columns in `labels` are read as dictionaries."""
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(file)
        paths = list(_leaves(metadata.schema.to_arrow_schema()))
        found = {
            key: paths[at] for key, at in wanted.places([".".join(path) for path in paths], name).items()
        }
        stored = {".".join(path): key for key, path in found.items()}
        leaves = {leaf.path: leaf for leaf in map(metadata.schema.column, range(metadata.num_columns))}
        # INT96 is an instant in UTC, whose years reach further than nanoseconds do.
        instants = {path for path, leaf in leaves.items() if leaf.physical_type == "INT96"}
        chosen = range(metadata.num_row_groups)[groups]
        coded = [
            path
            for path, key in stored.items()
            if key in labels and path in leaves and leaves[path].logical_type.type != "JSON"
            if _is_coded(metadata, list(leaves).index(path), chosen)
        ]
        reader = parquet.ParquetFile(
            file,
            metadata=metadata,
            read_dictionary=coded,
            buffer_size=2**20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )
        # Each batch has its own dictionary of labels, and to join those costs as much as to read them.
        held = sum(metadata.row_group(k).total_byte_size for k in chosen) or 1
        size = min(
            _BATCH_ROWS, 1 + _BATCH_BYTES * sum(metadata.row_group(k).num_rows for k in chosen) // held
        )
        size = min(size, 2**13) if wanted.everything else size
        for rows in (
            reader.iter_batches(size, chosen, columns=list(stored), use_threads=False) if chosen else ()
        ):
            columns = {key: _plain(_field(rows.column(path[0]), path[1:])) for key, path in found.items()}
            for key, path in found.items():
                if ".".join(path) in instants and not getattr(columns[key].type, "tz", True):
                    columns[key] = columns[key].cast(pa.timestamp("us", "UTC"))
            yield Batch(pa.table(columns), range(done + 1, done + 1 + len(rows)))
            done += len(rows)
    except pa.ArrowException as error:
        raise DataError(f"{name} can't be read as Parquet: {error}") from None


def _is_coded(metadata: Any, column: int, groups: range) -> bool:
    """Whether the column is mostly indices. A writer gives up a dictionary that has grown too large."""
    stored = [metadata.row_group(k).column(column) for k in groups]
    return sum(each.total_uncompressed_size for each in stored) <= 4 * sum(each.num_values for each in stored)


def read_frame(frame: Any, wanted: Wanted, name: str) -> pa.Table:
    """The wanted columns of a data frame. A named pandas index counts as a column."""
    if not hasattr(frame, "iloc"):
        table = pa.table(frame)
        paths = [(at, path) for at, field in enumerate(table.schema) for path in _leaves([field])]
        found = wanted.places([".".join(path) for _, path in paths], name)
        return pa.table(
            {key: _plain(_field(table[paths[k][0]], paths[k][1][1:])) for key, k in found.items()}
        )
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names, columns = [], []
    asked = [spelling.casefold() for each in wanted.names for spelling in wanted.spellings(each)]
    for at, label in enumerate(map(str, frame.columns)):
        nested = any(each.startswith(label.casefold() + ".") for each in asked)
        for dotted, column in _parts(frame.iloc[:, at], label, name) if nested else [(label, at)]:
            names.append(dotted)
            columns.append(column)
    cells = {}
    for key, k in wanted.places(names, name).items():
        column = columns[k]
        flat = isinstance(column, int)
        cells[key] = _plain(_from_pandas(frame.iloc[:, column], wanted.is_numeric(key)) if flat else column)
    return pa.table(cells)


def _parts(series: Any, label: str, source: str) -> Iterator[tuple[str, Any]]:
    """The fields of a pandas column of dictionaries, or else the column itself."""
    first = next(iter(series.dropna()), None)
    try:
        column = (
            pa.array(series, from_pandas=True) if isinstance(first, dict) else _from_pandas(series, False)
        )
    except pa.ArrowException as error:
        raise DataError(
            f"{source}, column {quoted(label)}: {error}. Flatten it with json_normalize."
        ) from None
    for path in _leaves([pa.field(label, column.type)]):
        yield ".".join(path), _field(column, path[1:])


def _from_pandas(series: Any, numeric: bool) -> pa.Array:
    from pandas.api.types import infer_dtype

    if series.dtype.kind == "O" and series.dtype.name != "category":
        kind = infer_dtype(series)
        if numeric and kind in _NUMBERS:
            series = series.astype(float)
        elif kind != "bytes":
            # Such a column may mix types, which Arrow refuses, or UTC offsets, or be periods.
            series = series.astype(str).where(series.notna())
    return pa.array(series, from_pandas=True)


def _leaves(fields: Iterable[pa.Field], above: Path = ()) -> Iterator[Path]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*above, field.name))
        else:
            yield (*above, field.name)


def _field(column: Any, path: Path) -> Any:
    for name in path:
        column = pc.struct_field(column, [column.type.get_field_index(name)])
    return column


def _plain(column: Any) -> Any:
    """With plain text for UUIDs, JSON, bytes and the views of Polars, for which Arrow has few kernels."""
    dtype = column.type
    if dtype == pa.string_view():
        return column.cast(pa.large_string())
    if isinstance(dtype, pa.BaseExtensionType) and dtype.extension_name in ("arrow.uuid", "arrow.json"):
        convert = _uuids if dtype.extension_name == "arrow.uuid" else lambda array: array.storage
    elif re.match(
        "[a-z_]*binary|string_view", str(dtype.value_type if pa.types.is_dictionary(dtype) else dtype)
    ):
        convert = _decode_bytes
    else:
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([convert(chunk).cast(pa.string()) for chunk in column.chunks], pa.string())
    return convert(column)


def _uuids(array: pa.Array) -> pa.Array:
    encoded = array.storage.dictionary_encode()
    count = len(encoded.dictionary)
    digits = encoded.dictionary.buffers()[1][: 16 * count].hex().lower()
    text = np.insert(np.frombuffer(digits, np.uint8).reshape(count, 32), [8, 12, 16, 20], ord("-"), axis=1)
    words = pa.Array.from_buffers(pa.binary(36), count, [None, pa.py_buffer(np.ascontiguousarray(text))])
    return pa.DictionaryArray.from_arrays(encoded.indices, words.cast(pa.string()))


def _decode_bytes(array: pa.Array) -> pa.Array:
    """Each value as the text that it is in UTF-8, or else in hexadecimal."""
    encoded = (
        array if pa.types.is_dictionary(array.type) else array.cast(pa.large_binary()).dictionary_encode()
    )
    try:
        words = encoded.dictionary.cast(pa.string())
    except pa.ArrowInvalid:
        words = pa.array(map(_text_of, encoded.dictionary.to_pylist()), pa.string())
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), words)


def _text_of(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def _read(file: OpenFile) -> Iterator[Batch]:
    piece, labels = file.piece, [name for name in file.wanted.names if name not in file.wanted.times]
    return read_parquet(
        file.content, file.wanted, file.name, slice(piece.start, piece.stop), piece.line, labels
    )


FORMAT = Format(lambda file: file.magic == PARQUET, _read, binary=True)
