"""The rows of an input file: with its partition keys as columns, and as its table's log presents them."""

import zlib
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.lake.input_file import DeltaEntry, InputFile, Keys
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.numbers import factorize_text
from tensorthaw.ingest.readers.columns import Batch, Wanted, constant_column
from tensorthaw.ingest.readers.dispatch import read_file
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.staging.pieces import WHOLE, Piece


class KeyConflictError(DataError):
    """A file has a column of a partition key's name, with other values."""


def read_input(file: InputFile, options: EventOptions, piece: Piece = WHOLE) -> Generator[Batch, None, None]:
    """`read_file`, for a file that may be a part of a table."""
    if file.delta:
        return _delta_rows(file, file.delta, options, piece)
    if keys := key_columns(file.keys, options):
        return _hive_rows(file, keys, options, piece)
    return read_file(str(file), options, piece)


def key_columns(keys: Keys, options: EventOptions) -> dict[str, str]:
    """The cells of the wanted columns that are among the keys."""
    return {name: keys[key] or "" for name, key in _found(list(keys), options).items()}


def _found(names: Sequence[str], options: EventOptions) -> dict[str, str]:
    """The wanted columns that are among `names`, each with its spelling there."""
    found: dict[str, str] = {}
    for name in options.columns if names else ():
        for spelling in (name, *options.aliases.get(name, ())):
            with suppress(DataError):
                found.setdefault(name, names[Wanted([spelling]).places(names, "")[spelling]])
    return found


def _hive_rows(
    file: InputFile, keys: dict[str, str], options: EventOptions, piece: Piece
) -> Generator[Batch, None, None]:
    """Some writers keep the partition columns in the files too, and a folder may be named so by chance."""
    others = [name for name in options.columns if name not in keys]
    headerless = bool(others) and all(map(str.isdecimal, others))
    lenient = options.model_copy(update={"optional": [*options.optional, *keys]})
    pruned_by = {*options.where, *(options.time if options.start or options.end else ())}
    with closing(read_file(str(file), lenient, piece, others if headerless else options.columns)) as batches:
        for batch in batches:
            columns = dict(zip(batch.table.column_names, batch.table.columns, strict=True))
            for name, key in keys.items():
                if name not in columns or (other := _other_cell(columns[name], key)) is None:
                    columns[name] = constant_column(key, len(batch.lines))
                elif name in pruned_by:
                    raise KeyConflictError(
                        f"{shown(file)}: {quoted(name)} is {quoted(key)} in its folder's name, by which "
                        f"files are chosen, but {quoted(other)} in the file. Rename one of the two."
                    )
                else:
                    words, codes = factorize_text(columns[name])
                    columns[name] = pa.DictionaryArray.from_arrays(np.asarray(codes, np.int32), words)
            yield replace(batch, table=pa.table({name: columns[name] for name in options.columns}))


def _other_cell(column: pa.ChunkedArray, key: str) -> str | None:
    """A cell that is neither empty nor the key's value, if there is one."""
    if column.null_count == len(column):
        return None
    cells = pa.array(pc.unique(column).drop_null().to_pylist())
    alike = {"", key}
    with suppress(pa.ArrowException):  # month=03 is the number 3
        alike.add(pa.scalar(key).cast(cells.type).cast(pa.string()).as_py())
    return next((cell for cell in cells.cast(pa.string()).to_pylist() if cell not in alike), None)


def _delta_rows(
    file: InputFile, entry: DeltaEntry, options: EventOptions, piece: Piece
) -> Generator[Batch, None, None]:
    found = _found(list(entry.columns), options)
    for name in options.columns:
        if name not in found and name not in options.optional:
            Wanted([name]).places(list(entry.columns), shown(entry.table))  # which says what is wrong
    stored = {name: entry.columns[column] for name, column in found.items() if column not in file.keys}
    read = list(dict.fromkeys(stored.values()))
    # A column that was added to the table after the file was written is null in its rows.
    lenient = options.model_copy(update={"optional": read, "aliases": {}})
    deleted = np.frombuffer(zlib.decompress(entry.deleted), np.uint8) if entry.deleted else None
    with closing(read_file(str(file), lenient, piece, read)) as batches:
        for batch in batches:
            columns = {
                name: batch.table[stored[name]]
                if name in stored
                else constant_column(file.keys.get(found.get(name, "")) or "", len(batch.lines))
                for name in options.columns
            }
            rows = replace(batch, table=pa.table(columns))
            yield rows if deleted is None else _without(rows, deleted)


def _without(batch: Batch, deleted: np.ndarray) -> Batch:
    """The rows whose bit is not set. The bits may end before the file does."""
    lines = np.asarray(batch.lines, np.int64)
    byte, bit = np.divmod(lines - 1, 8)
    kept = (np.append(deleted, 0).take(byte, mode="clip") >> (7 - bit)) & 1 == 0
    return replace(batch, table=batch.table.filter(kept), lines=lines[kept])
