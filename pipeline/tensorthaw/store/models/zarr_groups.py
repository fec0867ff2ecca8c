"""Labelled arrays in a Zarr group that xarray opens.

`to_zarr` doesn't write them: to import xarray, and the dask.array and sparse that it loads for its first
array, would add about 0.7 s to every job.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tensorthaw.filesystem.location import Location

Variables = Mapping[str, tuple[Sequence[str], Any]]
"""By name: an array's dimensions, and its values."""

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_SINCE = " since 1970-01-01"


@dataclass(frozen=True)
class Group:
    """What an `xarray.Dataset` holds. An attribute of None is left out."""

    variables: Variables
    coords: Variables = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in self.attrs.items() if value is not None}

    def to_xarray(self) -> Any:
        import xarray as xr

        return xr.Dataset(self.variables, self.coords, self._attributes)

    def write(self, path: Path) -> None:
        import zarr

        beside = " ".join(name for name, (dims, _) in self.coords.items() if name not in dims)
        attributes = self._attributes | ({"coordinates": beside} if beside else {})
        group = zarr.create_group(path, zarr_format=3, attributes=attributes)
        for name, (dims, values) in {**self.variables, **self.coords}.items():
            data, encoding = _encoded(np.asarray(values))
            group.create_array(name, data=data, dimension_names=list(dims), attributes=encoding)
        with warnings.catch_warnings():
            # Zarr warns of consolidated metadata when it is written, and xarray when it is absent.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(path)


class Saved:
    """A group that was written. Its arrays are read one by one, by name."""

    def __init__(self, path: Location) -> None:
        import zarr

        from tensorthaw.store.dense.fetch import store_at

        self._group: Any = zarr.open_group(store_at(str(path)), mode="r")
        self.attrs: dict[str, Any] = dict(self._group.attrs)

    def __contains__(self, name: str) -> bool:
        return name in self._group

    def __getitem__(self, name: str) -> np.ndarray:
        array = self._group[name]
        return _decoded(np.asarray(array[...]), array.attrs.get("units"))


def _encoded(values: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """Labels as text, and times as the CF conventions have them, with the attributes that say so."""
    kind = values.dtype.kind
    if kind in "OUS":
        return values.astype(np.dtypes.StringDType()), {}
    if kind not in "Mm":
        return values, {}
    unit = np.datetime_data(values.dtype)[0]
    unit = unit if unit in _UNITS else "s"
    ticks = values.astype(f"{kind}8[{unit}]").view(np.int64)
    if kind == "m":
        return ticks, {"units": _UNITS[unit], "dtype": f"timedelta64[{unit}]"}
    return ticks, {"units": _UNITS[unit] + _SINCE, "calendar": "proleptic_gregorian"}


def _decoded(data: np.ndarray, units: str | None) -> np.ndarray:
    if units is None:
        return data.astype(object) if data.dtype.kind == "T" else data
    unit = next(unit for unit, word in _UNITS.items() if units.startswith(word))
    return data.view(f"{'M' if units.endswith(_SINCE) else 'm'}8[{unit}]")
