"""Which modes are latitude and longitude, and the areas of their cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw.axes import Axis, Stacked
from tensorthaw.errors import ConfigError
from tensorthaw.tensor import Tensor

_LATITUDES, _LONGITUDES = ("lat", "latitude", "lats"), ("lon", "longitude", "lons", "long")
_ROTATED = ("rlat", "grid_latitude")  # a cell's area follows their cosine just as well
# The rows and columns of projected and curvilinear grids.
_OTHER_GRIDS = (
    ("rlat", "rlon"),
    ("grid_latitude", "grid_longitude"),
    ("y", "x"),
    ("yc", "xc"),
    ("nlat", "nlon"),
    ("south_north", "west_east"),
)


def _find(x: Tensor, axes: Sequence[Axis], names: Sequence[str], direction: str) -> Axis | None:
    """The axis with one of those names, or whose unit is degrees in that direction, as CF has it."""
    units = {f"degree{plural}{end}" for plural in ("", "s") for end in (f"_{direction}", f"_{direction[0]}")}
    found = (
        axis
        for axis in axes
        if axis.name.casefold() in names
        or str(x.metadata.coord_attrs.get(axis.name, {}).get("units")).casefold() in units
    )
    return next(found, None)


def unstacked(axes: Sequence[Axis]) -> list[Axis]:
    """The axes, with each stacked one's parts in its place."""
    return [it for axis in axes for it in (unstacked(axis.parts) if isinstance(axis, Stacked) else [axis])]


def find_grid(x: Tensor) -> tuple[Axis, Axis] | None:
    """The rows and the columns of a map among the modes, or among the parts of stacked ones."""
    axes = unstacked(x.axes)
    rows, columns = _find(x, axes, _LATITUDES, "north"), _find(x, axes, _LONGITUDES, "east")
    if rows is not None and columns is not None:
        return rows, columns
    named = {axis.name.casefold(): axis for axis in axes}
    return next(((named[a], named[b]) for a, b in _OTHER_GRIDS if a in named and b in named), None)


def area_weights(x: Tensor) -> tuple[tuple[Axis, ...], np.ndarray]:
    """The mode that holds latitude, and for each of its slices the square root of the latitude's cosine."""
    latitude = _find(x, unstacked(x.axes), _LATITUDES + _ROTATED, "north")
    degrees = np.zeros(0, object) if latitude is None else latitude[:]
    if degrees.dtype.kind not in "iuf" or not np.all(np.abs(degrees) <= 90.001):
        raise ConfigError(
            f'Weights by area need a mode of latitudes in degrees, such as "lat", which {x} lacks. Give the '
            "square roots of the cells' areas as weights."
        )
    # In double precision the cosine at a pole is tiny but not zero, so the weights can be undone there.
    weights = np.sqrt(np.cos(np.radians(degrees.astype(float).clip(-90, 90))))
    mode = next(axis for axis in x.axes if latitude in unstacked([axis]))
    parts = unstacked([mode])
    along = weights.reshape([len(it) if it is latitude else 1 for it in parts])
    return (mode,), np.broadcast_to(along, list(map(len, parts))).flatten()


def compass(axis: Axis, at: int) -> str | None:
    """A latitude or a longitude as on a map, such as "130°W". Of another mode, None."""
    name, label = axis.name.casefold(), axis[at]
    if not isinstance(label, np.integer | np.floating):
        return None
    if name in _LATITUDES:
        return f"{abs(label):.4g}°{'NS'[int(label < 0)]}"
    east = (label + 180) % 360 - 180
    return f"{abs(east):.4g}°{'EW'[int(east < 0)]}" if name in _LONGITUDES else None
