"""The axes of a labelled array."""

from __future__ import annotations

import functools
import json
import math
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Calendar, Cycle, Labels, Steps, Times, calendars
from tensorthaw.errors import DataError
from tensorthaw.ingest.arrays.times import count_dates, decode_dates, decode_durations
from tensorthaw.ingest.arrays.variables import Variable, base_name
from tensorthaw.metadata import Metadata
from tensorthaw.resolution import Resolution
from tensorthaw.store.dense.values import LIMITS, packing

MAX_AUXILIARY = 2**22
"""The entries of a coordinate that labels no mode, up to which it is read."""
# They say how a file stores the values, or which other variables it has, and no longer hold once it is read.
_ENCODING = {
    *("scale_factor", "add_offset", "missing_value", *LIMITS, "dtype", "calendar", "timezone"),
    *("coordinates", "bounds", "climatology", "cycle_period", "cycle_phase"),
}


def axes_of(variable: Variable, coords: Mapping[Any, Variable], name: str) -> list[Axis]:
    """An axis for each dimension of `variable`, labelled by its variable in `coords` if it has one."""
    names = [f"mode_{k}" if dim is None else str(dim) for k, dim in enumerate(variable.dims)]
    if len(set(names)) < len(names):
        raise DataError(f"{name}: the dimensions {', '.join(names)} repeat a name. Give each its own.")
    timezone = variable.attributes.get("timezone")
    timezone = timezone if isinstance(timezone, str) and timezone in _zones() else None
    return [
        axis_of(mode, coords[dim], name, timezone) if dim in coords else Steps(mode, size)
        for mode, dim, size in zip(names, variable.dims, variable.shape, strict=True)
    ]


def metadata_of(
    key: Any, variable: Variable, axes: Sequence[Axis], coords: Mapping[Any, Variable], name: str
) -> Metadata:
    """Of the variable `key`. `coords` are all its coordinates: those of its `axes`, and the others."""
    labels, auxiliary = {axis.name: axis for axis in axes}, {}
    for other, it in coords.items():
        if other not in labels and set(it.dims) <= set(labels) and math.prod(it.shape) <= MAX_AUXILIARY:
            flat = replace(it, shape=(math.prod(it.shape),), read=lambda it=it: np.ravel(it.read()))  # type: ignore[misc]
            labels[str(other)] = axis = axis_of(str(other), flat, name)
            if len(axis) == flat.shape[0]:
                auxiliary[axis.name] = it.dims, axis[:].reshape(it.shape)
    described = {other: _described(it.attributes) for other, it in coords.items() if other in labels}
    for other, attributes in described.items():
        if labels[other][:1].dtype.kind == "m" or " since " in str(attributes.get("units")):
            attributes.pop("units", None)
    return Metadata(base_name(key) if key else None, _described(variable.attributes), described, auxiliary)


def _described(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that describe the values as they are read, as JSON values."""
    kept = {str(key): it for key, it in attributes.items() if key not in _ENCODING and str(key)[:1] != "_"}
    return json.loads(json.dumps(kept, default=_plain, skipkeys=True))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufSUO":
        return value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


_zones = functools.cache(zoneinfo.available_timezones)


def axis_of(mode: str, coordinate: Variable, name: str, timezone: str | None = None) -> Axis:
    """The axis that a coordinate labels. A scalar labels one slice."""
    values = np.atleast_1d(coordinate.read())
    if values.dtype.kind in "iuf":
        return _numeric_axis(mode, values, coordinate, f"{name}, {mode}", timezone)
    if values.dtype.kind == "M":
        return date_axis(mode, values, timezone=timezone)
    if values.dtype.kind == "O" and (counted := count_dates(values)):
        return date_axis(mode, calendars.to_labels(*counted), counted[1])
    if values.dtype == "S1" and coordinate.netcdf:  # classic NetCDF has rows of characters for text
        values = np.ascontiguousarray(values).view(f"S{values.shape[-1] if len(coordinate.shape) > 1 else 1}")
    if values.dtype.kind in "ST" or (values.dtype.kind == "O" and isinstance(values[0], bytes)):
        texts = [it.decode(errors="replace") if isinstance(it, bytes) else it for it in values.ravel()]
        values = np.array(texts, object)
    return Labels(mode, values)


def _numeric_axis(
    mode: str, values: np.ndarray, coordinate: Variable, name: str, timezone: str | None
) -> Axis:
    # Labels outside their valid range, such as longitudes that were shifted, still name their slices.
    attributes = {key: value for key, value in coordinate.attributes.items() if key not in LIMITS}
    values = values.astype(values.dtype.newbyteorder("="))
    if packed := packing(attributes, values.dtype, name, netcdf=coordinate.netcdf):
        values = values.astype(packed.stored)
        if packed.scale is not None or packed.offset is not None or packed.is_missing(values).any():
            values = packed.unpack(values)
    if "cycle_period" in attributes and len(values) and np.all(np.diff(values) == 1):  # as `convert` notes it
        period, phase = (Resolution.parse(attributes[f"cycle_{key}"]) for key in ("period", "phase"))
        zone = attributes.get("timezone") or None
        return Cycle(mode, len(values), int(values[0]), period=period, phase=phase, timezone=zone)
    missing = ~np.isfinite(values) | (values == calendars.NO_DATE)
    units, original = str(attributes.get("units", "")), str(attributes.get("dtype", ""))
    calendar = calendars.NAMES.get(str(attributes.get("calendar") or "standard").strip().lower())
    if calendar and (dates := decode_dates(values, missing, units, calendar)) is not None:
        labels = dates if dates.dtype.kind == "M" else calendars.to_labels(dates, calendar)
        return date_axis(mode, labels, calendar, timezone)
    # xarray notes the types that the format lacks.
    if original.startswith("timedelta") and (spans := decode_durations(values, missing, units)) is not None:
        return Labels(mode, spans)
    if " since " in units or attributes.get("axis") == "T" or attributes.get("standard_name") == "time":
        return Times(mode, values, "none")
    return Labels(mode, values.astype(bool) if original == "bool" else values)


def date_axis(
    mode: str, labels: np.ndarray, calendar: str = calendars.GREGORIAN, timezone: str | None = None
) -> Axis:
    """The simplest axis with those dates."""
    known = calendars.is_date(labels)
    if calendar == "standard" and np.all(calendars.from_labels(labels[known], calendar) >= calendars.REFORM):
        calendar = calendars.GREGORIAN
    if calendar != calendars.GREGORIAN or not known.all():
        return Times(mode, labels, calendar)
    if len(labels) > 1 and labels[0] < labels[1]:
        gap = labels[1] - labels[0]
        step = int(gap.view(np.int64)) * int(np.ones(1, gap.dtype).astype("m8[ns]").view(np.int64)[0])
        for resolution in (
            *map(Resolution.parse, ("1d", "1w", "1mo", "1q", "1y")),
            Resolution.of_nanoseconds(step),
        ):
            axis = Calendar(
                mode, len(labels), int(resolution.ticks(labels[:1], timezone)[0]), resolution, timezone
            )
            if np.array_equal(axis[:2], labels[:2]) and np.array_equal(axis[:], labels):
                return axis
    # A time that repeats, as when clocks are set back, leaves the slices in order.
    return Times(mode, labels) if (labels[1:] == labels[:-1]).any() else Labels(mode, labels)
