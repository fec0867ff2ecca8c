"""An axis as plain values, to save it and to build it again."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Calendar, Cycle, Labels, Stacked, Steps, Times, Windows
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution

_RESOLUTIONS = ("resolution", "period", "phase")


def axis_to_record(axis: Axis) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Its fields as JSON values, and its arrays by name. Those of a stacked axis's part k begin with "k_"."""
    if isinstance(axis, Stacked):
        records = list(enumerate(map(axis_to_record, axis.parts)))
        fields, arrays = (
            {f"{k}_{key}": it for k, own in records for key, it in own[n].items()} for n in (0, 1)
        )
        return {"name": axis.name, "parts": len(records)} | fields, arrays
    if isinstance(axis, Windows):
        fields, arrays = axis_to_record(axis.base)
        return fields, arrays | {"edges": axis.partition.edges}
    fields = {field.name: getattr(axis, field.name) for field in dataclasses.fields(axis)}
    arrays = {"labels": fields.pop("values")} if "values" in fields else {}
    return {
        key: str(it) if key in _RESOLUTIONS else np.asarray(it).item() for key, it in fields.items()
    }, arrays


def axis_from_record(fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Axis:
    """The inverse of `axis_to_record`."""
    given: dict[str, Any] = {
        **fields,
        **{key: Resolution.parse(fields[key]) for key in _RESOLUTIONS if key in fields},
    }
    axis: Axis
    if "parts" in given:
        parts = (axis_from_record(_part(fields, k), _part(arrays, k)) for k in range(given["parts"]))
        axis = Stacked(given["name"], tuple(parts))
    elif "labels" in arrays:
        axis = (Times if "calendar" in given else Labels)(values=arrays["labels"], **given)
    else:
        axis = (Calendar if "resolution" in given else Cycle if "period" in given else Steps)(**given)
    return axis.coarsen(Partition(arrays["edges"])) if "edges" in arrays else axis


def _part(record: Mapping[str, Any], k: int) -> dict[str, Any]:
    return {key.removeprefix(f"{k}_"): it for key, it in record.items() if key.startswith(f"{k}_")}
