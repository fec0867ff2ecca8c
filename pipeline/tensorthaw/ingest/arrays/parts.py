"""The tensor of one file, with what it takes to join it to others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tensorthaw.axes import Axis
from tensorthaw.ingest.arrays.labels import axes_of, axis_of
from tensorthaw.ingest.arrays.variables import Variable, in_scope
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class Part:
    """`scalars` are the variable's scalar coordinates, such as the time of a file that holds one map."""

    name: str
    tensor: Tensor
    variable: str | None = None
    units: str | None = None
    scalars: dict[str, Axis] = field(default_factory=dict)


def labelled_part(
    name: str, key: str, variable: Variable, source: Source, find: Callable[[str], Variable | None]
) -> Part:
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
    tensor = Tensor(source, axes_of(variable, coords, name))
    return Part(name, tensor, key, None if units is None else str(units), scalars)
