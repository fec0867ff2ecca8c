"""xarray's objects."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from tensorthaw.ingest.arrays.coordinates import axes_of, metadata_of
from tensorthaw.ingest.arrays.file_tensor import with_auxiliary_time
from tensorthaw.ingest.arrays.sources import check, source_of
from tensorthaw.ingest.arrays.variables import Variable, choose, refuse_choice
from tensorthaw.source import Source
from tensorthaw.store.dense.lazy import Computed, Sliced
from tensorthaw.store.dense.values import LIMITS, Packing, decoded, packing
from tensorthaw.tensor import Tensor


def open_xarray(data: Any, variable: str | None, name: str) -> Tensor:
    """A DataArray, or a variable of a Dataset."""
    if isinstance(data, xr.Dataset):
        variables = {
            key: _as_variable(each, each.encoding | each.attrs) for key, each in data.variables.items()
        }
        data = data[choose(variables, variable, name, " ".join(map(str, data.coords)))]
    elif variable != data.name:
        refuse_choice(variable, name)
    check(data.shape, data.dtype, name)
    others = {key: _as_variable(each.variable, each.attrs) for key, each in data.coords.items()}
    coords = with_auxiliary_time({dim: others[dim] for dim in data.dims if dim in others}, others)
    own = _as_variable(data.variable, data.attrs)
    axes = axes_of(own, coords, name)
    return Tensor(
        _source(data.variable, name), axes, metadata_of(data.name, own, axes, others | coords, name)
    )


def _source(values: xr.Variable, name: str) -> Source:
    packed = _packing(values, name)
    if values.chunks is not None:
        return Computed(values.data, name, packed) if packed else source_of(values.data, name)
    # Only what came from a file can still be unread. xarray's own arithmetic drops the encoding.
    if values.encoding and isinstance(values[(slice(0),) * values.ndim].data, np.ndarray):
        sides = values.encoding.get("preferred_chunks") or {}
        known = all(isinstance(sides.get(dim), int) for dim in values.dims)
        return Sliced(values, name, [sides[dim] for dim in values.dims] if known else None, packed)
    return source_of(decoded(values.to_numpy(), packed) if packed else values.data, name)


def _as_variable(variable: xr.Variable, attributes: Any) -> Variable:
    return Variable(variable.dims, variable.shape, variable.dtype, attributes, partial(_labels, variable))


def _labels(coordinate: xr.Variable) -> np.ndarray:
    if getattr(coordinate.dtype, "tz", None):
        return coordinate.to_index().tz_convert(None).to_numpy()
    return coordinate.to_numpy()


def _packing(values: xr.Variable, name: str) -> Packing | None:
    """What xarray has not applied: it leaves valid ranges and default fill values to its users.

    Those describe the values in a file, so they don't hold for the result of a computation.
    """
    encoding = values.encoding
    if "dtype" not in encoding:
        return packing({key: it for key, it in values.attrs.items() if key not in LIMITS}, values.dtype, name)
    netcdf = "source" in encoding and "chunks" not in encoding  # only Zarr's are called so
    applied = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"} & set(encoding)
    if not applied:
        return packing(values.attrs, values.dtype, name, netcdf=netcdf)
    stored = packing(encoding | values.attrs, encoding["dtype"], name, netcdf=netcdf)
    return stored and packing(_unpacked_attributes(stored), values.dtype, name)


def _unpacked_attributes(packed: Packing) -> dict[str, Any]:
    """Attributes that mark the same entries as missing among the unpacked values."""
    marks = Packing(packed.stored, scale=packed.scale, offset=packed.offset).unpack(np.array(packed.marks))
    scale, offset = float(packed.scale or 1), float(packed.offset or 0)
    room = 0.5 * (packed.stored.kind != "f")  # half a step, since xarray may round its products otherwise
    ends = [
        None if limit is None else (float(limit) + side) * scale + offset
        for limit, side in ((packed.low, -room), (packed.high, room))
    ]
    low, high = ends if scale > 0 else ends[::-1]
    return {"missing_value": marks, "valid_min": low, "valid_max": high}
