"""The rows of an input file, with its partition keys as columns."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.ingest.columns import Batch, places
from tensorthaw.ingest.lake.files import InputFile
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.pieces import WHOLE, Piece
from tensorthaw.ingest.tables import read_file


def read_input(
    file: InputFile,
    options: EventOptions,
    piece: Piece = WHOLE,
    constants: Mapping[str, str | None] | None = None,
) -> Generator[Batch, None, None]:
    """`read_file`, with the file's partition keys and the `constants` as further columns."""
    wanted = options.columns
    fixed = key_columns({**file.keys, **(constants or {})}, wanted)
    if not fixed:
        yield from read_file(str(file), options, piece)
        return
    stored = [name for name in wanted if name not in fixed]
    narrowed = options.model_copy(
        update={"time": [], "modes": stored, "where": {}, "ordered": {}, "value": None}
    )
    with closing(read_file(str(file), narrowed, piece)) as batches:
        for batch in batches:
            count = len(batch.lines)
            columns = {name: pa.repeat(value or "", count) for name, value in fixed.items()}
            table = pa.table({name: columns[name] if name in fixed else batch.table[name] for name in wanted})
            yield replace(batch, table=table)


def key_columns(keys: Mapping[str, str | None], wanted: list[str]) -> dict[str, str | None]:
    """The values of the wanted columns that are among the keys."""
    names, found = list(keys), {}
    for name in wanted if keys else ():
        try:
            found[name] = keys[names[places(names, [name], "")[name]]]
        except DataError:
            continue
    return found
