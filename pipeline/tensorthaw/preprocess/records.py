"""Transforms as JSON values, in which they are saved with a model."""

from __future__ import annotations

from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.preprocess.screening import Screen
from tensorthaw.preprocess.transforms import Binary, Log1p, Transform
from tensorthaw.preprocess.values import ValueScale

_TRANSFORMS: dict[str, type[Transform]] = {kind.name: kind for kind in (Screen, ValueScale, Log1p, Binary)}


def transform_to_record(transform: Transform) -> dict[str, Any]:
    return {"name": transform.name, **vars(transform)}


def transform_from_record(record: dict[str, Any]) -> Transform:
    fields = {key: tuple(it) if isinstance(it, list) else it for key, it in record.items()}
    if (name := fields.pop("name")) not in _TRANSFORMS:
        raise DataError(f'The model was saved with the unknown transform "{name}". Upgrade tensorthaw.')
    return _TRANSFORMS[name](**fields)
