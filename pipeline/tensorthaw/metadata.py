"""What a file says of a variable beside its values and labels: its name, attributes and other coordinates."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Calendar, Stacked, Times, calendars

Attributes = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Metadata:
    """Attributes are JSON values."""

    name: str | None = None
    attrs: Attributes = field(default_factory=dict)
    coord_attrs: Mapping[str, Attributes] = field(default_factory=dict)
    """Those of each coordinate, by its name."""
    auxiliary: Mapping[str, tuple[Sequence[str], np.ndarray]] = field(default_factory=dict)
    """The modes and values of each coordinate that labels no mode, such as a map of latitudes."""

    def take(self, slices: Mapping[str, Any]) -> Metadata:
        """For the sub-tensor on those slices of some modes."""
        auxiliary = {}
        for name, (dims, values) in self.auxiliary.items():
            for k, dim in enumerate(dims):
                values = values.take(np.asarray(slices[dim]), k) if dim in slices else values
            auxiliary[name] = dims, values
        return replace(self, auxiliary=auxiliary)

    def label(self, values: Any, axes: Sequence[Axis], cf_dates: bool = False) -> Any:
        """`values` as an `xarray.DataArray`, without the coordinates that no longer fit `axes`.

        With `cf_dates`, other calendars' dates are cftime's, as xarray reads them, if cftime is installed.
        """
        import xarray as xr

        sizes = {axis.name: len(axis) for axis in axes}
        coords: dict[str, Any] = {
            name: (list(dims), data, self.coord_attrs.get(name))
            for name, (dims, data) in self.auxiliary.items()
            if tuple(map(sizes.get, dims)) == data.shape
        }
        for axis in axes:
            if not isinstance(axis, Stacked):
                labels = _cf_labels(axis) if cf_dates else axis[:]
                coords[axis.name] = [axis.name], labels, self.coord_attrs.get(axis.name)
        zones = [axis.timezone for axis in axes if isinstance(axis, Calendar) and axis.timezone]
        attrs = {**self.attrs, **({"timezone": zones[0]} if zones else {})}
        array = xr.DataArray(values, coords, list(sizes), attrs=attrs)
        array.name = self.name  # given None, the constructor would take a Dask array's name
        for axis in axes:
            if isinstance(axis, Stacked):
                array = array.assign_coords(xr.Coordinates.from_pandas_multiindex(axis.index(), axis.name))
        return array

    def to_record(self) -> tuple[Any, ...]:
        """As text and arrays, in tuples."""
        auxiliary = tuple((name, tuple(dims), values) for name, (dims, values) in self.auxiliary.items())
        return json.dumps([self.name, self.attrs, self.coord_attrs]), auxiliary

    @classmethod
    def from_record(cls, text: str, auxiliary: Sequence[Any]) -> Metadata:
        name, attrs, coord_attrs = json.loads(text)
        return cls(name, attrs, coord_attrs, {key: (dims, values) for key, dims, values in auxiliary})


def _cf_labels(axis: Axis) -> np.ndarray:
    if not isinstance(axis, Times) or axis.calendar in ("none", calendars.GREGORIAN):
        return axis[:]
    try:
        import cftime
    except ImportError:
        return axis[:]
    if len(axis.known) < len(axis):
        return axis[:]
    counts = calendars.from_labels(axis[:], axis.calendar)
    return cftime.num2date(counts, "microseconds since 1970-01-01", axis.calendar)
