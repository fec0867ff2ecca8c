"""Which modes are a map, where its cells lie, and their areas."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Labels, Stacked
from tensorthaw.errors import ConfigError
from tensorthaw.metadata import Metadata
from tensorthaw.tensor import Tensor

_NAMES = {
    "north": ("lat", "latitude", "lats", "nav_lat"),
    "east": ("lon", "longitude", "lons", "long", "nav_lon"),
}
_ROTATED = ("rlat", "grid_latitude")  # a cell's area follows their cosine just as well
# The rows and columns of projected grids, which may come without their cells' positions.
_OTHER_GRIDS = (
    ("rlat", "rlon"),
    ("grid_latitude", "grid_longitude"),
    ("y", "x"),
    ("yc", "xc"),
    ("nlat", "nlon"),
    ("south_north", "west_east"),
)
_LETTERS = {"north": "NS", "east": "EW"}


def direction(name: str, metadata: Metadata | None = None) -> str | None:
    """That of a latitude, "north", or of a longitude, "east": by its name or, as CF has it, by its unit."""
    units = str(metadata.coord_attrs.get(name, {}).get("units")) if metadata else ""
    for way, names in _NAMES.items():
        if name.casefold() in names or re.fullmatch(f"degrees?_?({way}|{way[0]})", units.casefold()):
            return way
    return None


def has_degrees(axis: Axis) -> bool:
    """Whether its labels could be degrees. Those of a mode that is only numbered are not."""
    return isinstance(axis, Labels) and axis.values.dtype.kind in "iuf" and np.ptp(axis.values) <= 360


def unstacked(axes: Sequence[Axis]) -> list[Axis]:
    """The axes, with each stacked one's parts in its place."""
    return [it for axis in axes for it in (unstacked(axis.parts) if isinstance(axis, Stacked) else [axis])]


def find_grid(x: Tensor) -> tuple[Axis, Axis] | None:
    """The rows and the columns of a map among the modes, or among the parts of stacked ones."""
    axes = unstacked(x.axes)
    facing = {direction(axis.name, x.metadata): axis for axis in reversed(axes)}
    if "north" in facing and "east" in facing:
        return facing["north"], facing["east"]
    if curved := curvilinear(axes, x.metadata):
        return curved[0]
    named = {axis.name.casefold(): axis for axis in axes}
    return next(((named[a], named[b]) for a, b in _OTHER_GRIDS if a in named and b in named), None)


def curvilinear(
    axes: Sequence[Axis], metadata: Metadata
) -> tuple[tuple[Axis, Axis], np.ndarray, np.ndarray] | None:
    """The two of `axes` over which there are tables of latitudes and of longitudes, and those tables."""
    named = {axis.name: axis for axis in axes}
    tables = {
        direction(name, metadata): (tuple(dims), values)
        for name, (dims, values) in reversed(list(metadata.auxiliary.items()))
        if len(dims) == 2 and values.dtype.kind in "iuf"
        if values.shape == tuple(len(named.get(dim, ())) for dim in dims)
    }
    if not {"north", "east"} <= tables.keys():
        return None
    (dims, latitudes), (others, longitudes) = tables["north"], tables["east"]
    if set(dims) != set(others):
        return None
    return (named[dims[0]], named[dims[1]]), latitudes, longitudes if dims == others else longitudes.T


def area_weights(x: Tensor) -> tuple[tuple[Axis, ...], np.ndarray]:
    """The modes over which the cells' areas vary, and the square roots of the relative areas."""
    axes, over = unstacked(x.axes), tuple[Axis, ...]()
    rows = (it for it in axes if direction(it.name, x.metadata) == "north" or it.name.casefold() in _ROTATED)
    if (row := next(rows, None)) is not None and has_degrees(row) and np.abs(row[:]).max() <= 90.001:
        # In double precision the cosine at a pole is tiny but not zero, so the weights can be undone there.
        over, areas = (row,), np.cos(np.radians(row[:].astype(float).clip(-90, 90)))
    elif (curved := curvilinear(axes, x.metadata)) and min(curved[1].shape) > 1:
        over, areas = curved[0], _cell_areas(*curved[1:])
    else:
        raise ConfigError(
            f'Weights by area need a mode of latitudes in degrees, such as "lat", or a map of latitudes and '
            f"one of longitudes, and {x} has neither. Give the square roots of the cells' areas as weights."
        )
    modes = tuple(axis for axis in x.axes if any(it in over for it in unstacked([axis])))
    parts = unstacked(modes)
    areas = areas.transpose([over.index(it) for it in parts if it in over])
    spread = np.broadcast_to(
        areas[*(slice(None) if it in over else None for it in parts)], list(map(len, parts))
    )
    return modes, np.sqrt(spread).reshape(list(map(len, modes)))


def _cell_areas(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Relative to the largest, of the parallelograms that the steps to each cell's neighbours span.

    Some models give no position to cells on land. A step is then taken from one side, or is a typical one.
    """
    north, east = (
        np.radians(np.where(np.abs(latitudes) <= 90.001, it, np.nan), dtype=float)
        for it in (latitudes, longitudes)
    )
    points = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)
    steps = []
    for k in range(2):
        between = np.diff(points, axis=k, prepend=np.nan, append=np.nan)
        sides = np.stack([np.delete(between, end, k) for end in (0, -1)])
        steps.append(np.ma.masked_invalid(sides).mean(axis=0).filled(np.nan))
    areas = np.abs(np.vecdot(np.cross(*steps), points))
    areas = np.nan_to_num(areas, nan=np.nanmedian(areas))
    return np.asarray(areas / areas.max()).clip(np.finfo(float).eps)


def to_degrees(label: Any, way: str) -> Any:
    """A label such as "170W" or "5°S" as a number, and any other as it is."""
    match = re.fullmatch(rf"\s*(\d+\.?\d*)\s*°?\s*([{_LETTERS[way]}])\s*", str(label).upper())
    return float(match[1]) * (1 if match[2] == _LETTERS[way][0] else -1) if match else label


def bearing(degrees: float, way: str) -> str:
    """A latitude or a longitude as on a map, such as "130°W"."""
    degrees = round(float(degrees) if way == "north" else (float(degrees) + 180) % 360 - 180, 2)
    return f"{abs(degrees):.4g}°{_LETTERS[way][degrees < 0]}"


def compass(axis: Axis, at: int, metadata: Metadata | None = None) -> str | None:
    """The `bearing` of a slice of latitudes or longitudes. Of another mode, None."""
    way = direction(axis.name, metadata)
    return bearing(axis[at], way) if way and has_degrees(axis) else None
