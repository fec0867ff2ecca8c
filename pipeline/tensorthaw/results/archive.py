"""A fit as one NumPy archive of plain arrays and JSON, so that loading it runs no code."""

from __future__ import annotations

import dataclasses
import io
import json
import zipfile
from typing import Any

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis, TreeRank
from tensorthaw.axes import Axis
from tensorthaw.axes.records import axis_from_record, axis_to_record
from tensorthaw.errors import DataError
from tensorthaw.model import CPModel
from tensorthaw.preprocess.records import transform_from_record, transform_to_record
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.results.intake import Intake
from tensorthaw.results.models import CP_FIELDS

FILE, FORMAT = "fit.npz", 1
_KINDS: dict[str, Any] = {"analysis": Analysis, "course": TimeCourse, "tree rank": TreeRank, "cp": CPModel}
_KINDS["intake"] = Intake


def encode(values: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OT":
                return {
                    "kind": "labels",
                    "of": [it if isinstance(it, int | float) else str(it) for it in value],
                }
            name = next((name for name, it in arrays.items() if it is value), f"array_{len(arrays)}")
            arrays[name] = value
            return {"kind": "array", "of": name}
        if isinstance(value, Axis):
            return {"kind": "axis", "of": [list(it.items()) for it in axis_to_record(value)]}
        if isinstance(value, Transform):
            return {"kind": "transform", "of": transform_to_record(value)}
        kind = next(name for name, it in _KINDS.items() if isinstance(value, it))
        names = [field.name for field in dataclasses.fields(value)]
        if kind == "cp":
            names = ["axes", "occupied", "loadings", "identities", "preprocessing", *CP_FIELDS]
        return {"kind": kind, "of": [(name, getattr(value, name)) for name in names]}

    text = json.dumps([FORMAT, list(values.items())], default=plain)
    np.savez(
        content := io.BytesIO(), allow_pickle=False, json=np.frombuffer(text.encode(), np.uint8), **arrays
    )
    return content.getvalue()


def decode(content: bytes, name: str) -> dict[str, Any]:
    """The inverse of `encode`, with tuples for lists. `name` is the file's, for errors."""

    def built(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(built, value))
        if not isinstance(value, dict):
            return value
        if value["kind"] == "array":
            return arrays[value["of"]]
        if value["kind"] == "labels":
            return np.array(value["of"], object)
        if value["kind"] == "transform":
            return transform_from_record({key: built(it) for key, it in value["of"].items()})
        if value["kind"] == "axis":
            return axis_from_record(*map(dict, built(value["of"])))
        return _KINDS[value["kind"]](**dict(built(value["of"])))

    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            version, values = json.loads(arrays["json"].tobytes())
            if version == FORMAT:
                return dict(built(values))
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, EOFError, OSError):
        raise DataError(f"{name} is damaged, or is not a saved fit. Save it again.") from None
    raise DataError(f"{name} has format {version}, and this version reads {FORMAT}. Upgrade tensorthaw.")
