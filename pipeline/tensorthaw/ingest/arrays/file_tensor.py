"""The tensor of one file, with what it takes to join it to others."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.ingest.arrays.coordinates import MAX_AUXILIARY, axes_of, axis_of, metadata_of
from tensorthaw.ingest.arrays.variables import Variable, in_scope
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class FileTensor:
    """`scalars` are the variable's scalar coordinates, such as the time of a file that holds one map."""

    name: str
    tensor: Tensor
    variable: str | None = None
    units: str | None = None
    scalars: dict[str, Axis] = field(default_factory=dict)
    auxiliary: dict[str, tuple[tuple[str, ...], int]] = field(default_factory=dict)
    """The dimensions of each of its other coordinates, such as a map of latitudes, and a checksum."""


def label_variable(
    name: str, key: str, variable: Variable, source: Source, find: Callable[[str], Variable | None]
) -> FileTensor:
    """The variable at the path `key`, with the coordinates that `find` gives by their paths."""

    def nearest(other: str, shape: tuple[int, ...]) -> Variable | None:
        for found in filter(None, map(find, in_scope(key, other))):
            characters = found.netcdf and found.dtype == "S1" and len(found.shape) == 2
            if found.shape[: len(found.shape) - characters] == shape:
                return found
        return None

    others = str(variable.attributes.get("coordinates", "")).split()
    scalars = {other: axis_of(other, found, name) for other in others if (found := nearest(other, ()))}
    sizes = zip(variable.dims, variable.shape, strict=True)
    coords = {dim: found for dim, size in sizes if dim and (found := nearest(dim, (size,)))}
    units = variable.attributes.get("units")
    listed = {other: next(filter(None, map(find, in_scope(key, other))), None) for other in others}
    auxiliary = {other: it for other, it in listed.items() if it and it.dims and other not in coords}
    checksums = {
        other: (it.dims, zlib.crc32(np.ascontiguousarray(it.read(), np.float32).data))
        for other, it in auxiliary.items()
        if it.dtype.kind in "iuf" and math.prod(it.shape) <= MAX_AUXILIARY
    }
    coords = with_auxiliary_time(coords, auxiliary)
    axes, known = axes_of(variable, coords, name), {other: it for other, it in listed.items() if it}
    tensor = Tensor(source, axes, metadata_of(key, variable, axes, known | coords, name))
    return FileTensor(name, tensor, key, None if units is None else str(units), scalars, checksums)


def with_auxiliary_time(
    coords: Mapping[Any, Variable], others: Mapping[Any, Variable]
) -> dict[Any, Variable]:
    """The dimensions' coordinates. If none has dates, a time such as `time(obs)` labels its dimension."""

    def has_dates(it: Variable) -> bool:
        return it.dtype.kind == "M" or " since " in str(it.attributes.get("units"))

    times = {
        it.dims[0]: it
        for key, it in others.items()
        if len(it.dims) == 1 and has_dates(it)
        if str(it.attributes.get("standard_name", key)).lower() in ("time", "xtime", "valid_time")
    }
    return dict(coords) if any(map(has_dates, coords.values())) else {**times, **coords}
