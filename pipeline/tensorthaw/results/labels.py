"""Labels in the type that they came in. A store holds them as text."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.ingest.parsing.labels import MISSING
from tensorthaw.results.intake import manifest_of
from tensorthaw.store.events.read import OTHER
from tensorthaw.tensor import Tensor

_INTEGER = r"^(0|-?[1-9]\d*)$"


def origin_of(x: Tensor, types: dict[str, str] | None = None) -> dict[str, Any]:
    """The fields of a `Thaw` that say how its input had labels and times. `types` are a data frame's."""
    _, manifest = manifest_of(x)
    if manifest is None:
        return {"label_types": dict.fromkeys(x.dims, "text"), "dense": not x.sparse}
    zoned = any(part.readings.get("clock") == "zoned" for part in manifest.parts.values())
    return {"label_types": types or _parquet_types(list(manifest.inputs), x.dims), "zoned": zoned}


def _parquet_types(files: Sequence[str], modes: Sequence[str]) -> dict[str, str]:
    """Those of the last file's columns, if it is a local Parquet file. Text files have no types."""
    if not (files and files[-1].lower().endswith(".parquet") and os.path.isfile(files[-1])):
        return {}
    import pyarrow.parquet as pq

    return {it.name: label_type(it.type) for it in pq.read_schema(files[-1]) if it.name in modes}


def label_type(kind: pa.DataType) -> str:
    """The name of a column's type, as `typed_index` takes it."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_timestamp(kind):
        return f"timestamp {kind.unit} {kind.tz or ''}".strip()
    tests = {"integer": pa.types.is_integer, "float": pa.types.is_floating, "boolean": pa.types.is_boolean}
    return next((name for name, test in (tests | {"date": pa.types.is_date}).items() if test(kind)), "text")


def typed_index(labels: np.ndarray, kind: str | None, name: str) -> Any:
    """Text `labels` as a pandas index of that kind. With none, they are integers if all are written so.

    Among labels that are not text, the missing one is pandas' own, and that of the pooled labels stays text.
    """
    import pandas as pd

    if labels.dtype.kind not in "OU" or kind == "text":
        return pd.Index(labels, name=name)
    texts = pa.array(labels.tolist(), pa.string())
    proper = pc.if_else(pc.is_in(texts, pa.array([MISSING, OTHER])), None, texts)
    if kind is None and not pc.all(pc.match_substring_regex(proper, _INTEGER)).as_py():
        return pd.Index(labels, name=name)
    for target in _arrow_types(kind or "integer"):
        try:
            values = proper.cast(target)
        except pa.ArrowInvalid:  # too large, or the ids have been given names
            continue
        if OTHER in labels:
            mixed = [
                text if text == OTHER else it for text, it in zip(labels, values.to_pylist(), strict=True)
            ]
            return pd.Index(mixed, object, name=name)
        nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()} if values.null_count else {}
        return pd.Index(values.to_pandas(types_mapper=nullable.get), name=name)
    return pd.Index(labels, name=name)


def _arrow_types(kind: str) -> Sequence[pa.DataType]:
    if kind.startswith("timestamp"):
        return [pa.timestamp(*kind.split()[1:])]
    others = {"float": [pa.float64()], "boolean": [pa.bool_()], "date": [pa.date32()]}
    return others.get(kind, [pa.int64(), pa.uint64()])
