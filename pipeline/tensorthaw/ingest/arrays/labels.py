"""The axes of a labelled array."""

from __future__ import annotations

import contextlib
import functools
import zoneinfo
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Calendar, Labels, Steps
from tensorthaw.errors import DataError
from tensorthaw.resolution import Resolution


def axes_of(
    dims: Sequence[Any], shape: Sequence[int], coords: Mapping[Any, Any], attributes: Mapping[Any, Any]
) -> list[Axis]:
    """An axis for each of `dims`, labelled by its `xarray.Variable` in `coords` if it has one."""
    names = [f"mode_{k}" if dim is None else str(dim) for k, dim in enumerate(dims)]
    if len(set(names)) < len(names):
        raise DataError(f"The dimensions {', '.join(names)} repeat a name. Give each its own.")
    timezone = attributes.get("timezone")
    timezone = timezone if isinstance(timezone, str) and timezone in _zones() else None
    return [
        _labelled(name, _labels(coords[dim]), timezone) if dim in coords else Steps(name, size)
        for name, dim, size in zip(names, dims, shape, strict=True)
    ]


_zones = functools.cache(zoneinfo.available_timezones)


def _labels(coordinate: Any) -> np.ndarray:
    import xarray as xr

    if getattr(coordinate.dtype, "tz", None):
        return coordinate.to_index().tz_convert(None).to_numpy()
    # Dates of a calendar that NumPy lacks, such as one without leap years, stay numbers.
    with contextlib.suppress(ValueError, OverflowError, ImportError):
        return xr.conventions.decode_cf_variable("labels", coordinate, decode_timedelta=None).to_numpy()
    return coordinate.to_numpy()


def _labelled(name: str, labels: np.ndarray, timezone: str | None) -> Axis:
    if labels.dtype.kind == "M" and len(labels) > 1 and not np.isnat(labels).any() and labels[0] < labels[1]:
        step = int((labels[1] - labels[0]).astype("m8[ns]").view(np.int64))
        steps = [Resolution.of_nanoseconds(step)] if step > 0 else []
        for resolution in (*map(Resolution.parse, ("1d", "1w", "1mo", "1q", "1y")), *steps):
            calendar = Calendar(
                name, len(labels), int(resolution.ticks(labels[:1], timezone)[0]), resolution, timezone
            )
            if np.array_equal(calendar[:2], labels[:2]) and np.array_equal(calendar[:], labels):
                return calendar
    return Labels(name, labels)
