"""Nested values as JSON text and plain arrays, so that loading them runs no code."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.axes.records import axis_from_record, axis_to_record
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.metadata import Metadata
from tensorthaw.preprocess.records import transform_from_record, transform_to_record
from tensorthaw.preprocess.transforms import Transform


class Arrays(Protocol):
    def __getitem__(self, name: str) -> np.ndarray: ...


def flatten(value: Any, kinds: Mapping[str, type] | None = None) -> tuple[str, dict[str, np.ndarray]]:
    """JSON text, and the arrays that it names. `kinds` are the dataclasses that may occur, by name."""
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            labels = [it if isinstance(it, int | float) else str(it) for it in value.flat]
            return {"kind": "labels", "of": labels, "shape": value.shape}
        if isinstance(value, np.ndarray):
            name = next((name for name, it in arrays.items() if it is value), f"array_{len(arrays)}")
            arrays[name] = value
            return {"kind": "array", "of": name}
        if isinstance(value, Axis):
            return {"kind": "axis", "of": [list(it.items()) for it in axis_to_record(value)]}
        if isinstance(value, Transform):
            return {"kind": "transform", "of": transform_to_record(value)}
        if isinstance(value, Metadata):
            return {"kind": "metadata", "of": value.to_record()}
        if isinstance(value, Diagnostics):
            return {"kind": "diagnostics", "of": [value.corcondia, value.split_half]}
        kind = next(name for name, it in (kinds or {}).items() if isinstance(value, it))
        return {"kind": kind, "of": [(it.name, getattr(value, it.name)) for it in dataclasses.fields(value)]}

    return json.dumps(value, default=plain), arrays


def rebuild(value: Any, arrays: Arrays, kinds: Mapping[str, type] | None = None) -> Any:
    """The inverse of `flatten`, from the parsed text, with tuples for lists."""
    if isinstance(value, list):
        return tuple(rebuild(it, arrays, kinds) for it in value)
    if not isinstance(value, dict):
        return value
    kind, parts = value["kind"], value["of"]
    if kind == "array":
        return arrays[parts]
    if kind == "labels":
        return np.array(parts, object).reshape(value["shape"])
    if kind == "transform":
        return transform_from_record({key: rebuild(it, arrays, kinds) for key, it in parts.items()})
    parts = rebuild(parts, arrays, kinds)
    if kind == "axis":
        return axis_from_record(*map(dict, parts))
    if kind == "metadata":
        return Metadata.from_record(*parts)
    return Diagnostics(*parts) if kind == "diagnostics" else (kinds or {})[kind](**dict(parts))
