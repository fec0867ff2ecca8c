"""Transforms as records of JSON values, arrays and axes, in which they are saved with a model."""

from __future__ import annotations

from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.preprocess.lazy.scaling import Centre, Scale, Weights
from tensorthaw.preprocess.lazy.selection import Select
from tensorthaw.preprocess.lazy.stacking import Stack
from tensorthaw.preprocess.lazy.temporal import Anomalies, Detrend
from tensorthaw.preprocess.screening import Screen
from tensorthaw.preprocess.transforms import Binary, Log1p, Transform
from tensorthaw.preprocess.values import ValueScale

_TRANSFORMS: dict[str, type[Transform]] = {
    kind.name: kind
    for kind in (Screen, ValueScale, Log1p, Binary, Select, Anomalies, Detrend, Centre, Scale, Weights, Stack)
}


def transform_to_record(transform: Transform) -> dict[str, Any]:
    return {"name": transform.name, **vars(transform)}


def transform_from_record(record: dict[str, Any]) -> Transform:
    fields = {key: _with_tuples(it) for key, it in record.items()}
    if (name := fields.pop("name")) not in _TRANSFORMS:
        raise DataError(f'The model was saved with the unknown transform "{name}". Upgrade tensorthaw.')
    return _TRANSFORMS[name](**fields)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value
