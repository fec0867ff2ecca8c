"""Which files their partition keys rule out."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tensorthaw.ingest.labels import among
from tensorthaw.ingest.lake.files import InputFile
from tensorthaw.ingest.lake.rows import key_columns
from tensorthaw.ingest.options import EventOptions


def ruled_out(files: Sequence[InputFile], options: EventOptions) -> set[str]:
    """The files of which `where`, `start` and `end` would keep no row. None is read to tell."""
    keyed = [(file, key_columns(file.keys, options.columns)) for file in files if file.keys]
    out: set[str] = set()
    for name, condition in options.where.items():
        if some := [(file, keys[name] or "") for file, keys in keyed if name in keys]:
            cells = pa.chunked_array([[value for _, value in some]], pa.string())
            keep = np.ones(len(some), bool) if condition.only is None else among(cells, condition.only)
            if condition.without:
                keep &= ~among(cells, condition.without)
            out.update(file for (file, _), kept in zip(some, keep, strict=True) if not kept)
    return out
