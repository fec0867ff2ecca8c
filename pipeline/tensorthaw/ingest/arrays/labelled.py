"""xarray's objects, and the NetCDF files that it reads."""

from __future__ import annotations

from typing import Any

import xarray as xr
from xarray.core.indexing import ExplicitlyIndexed

from tensorthaw.errors import DataError
from tensorthaw.ingest.arrays.labels import axes_of
from tensorthaw.ingest.arrays.sources import check, source_of
from tensorthaw.ingest.arrays.variables import Variable, choose, refuse_choice
from tensorthaw.store.dense.lazy import Sliced
from tensorthaw.store.dense.values import packing
from tensorthaw.tensor import Tensor


def open_netcdf(path: str, variable: str | None) -> Tensor:
    try:
        dataset = xr.open_dataset(
            path, cache=False, mask_and_scale=False, decode_times=False, decode_timedelta=False
        )
    except (OSError, ValueError, IndexError) as error:
        reason = str(error).partition(". ")[0]
        raise DataError(f"{path} can't be read as NetCDF ({reason}). Check that the file is whole.") from None
    return open_xarray(dataset, variable, path)


def open_xarray(data: Any, variable: str | None, name: str) -> Tensor:
    """A DataArray, or a variable of a Dataset."""
    if isinstance(data, xr.Dataset):
        variables = {
            key: Variable(each.dims, each.dtype, each.encoding | each.attrs)
            for key, each in data.variables.items()
        }
        data = data[choose(variables, variable, name, " ".join(map(str, data.coords)))]
    elif variable != data.name:
        refuse_choice(variable, name)
    check(data.shape, data.dtype, name)
    axes = axes_of(
        data.dims,
        data.shape,
        {dim: data[dim].variable for dim in data.dims if dim in data.coords},
        data.attrs,
    )
    values = data.variable
    if packed := packing(values.attrs):  # still as it was stored
        values = values.copy(deep=False)
        values.attrs, values.encoding = packed, {}
        values = xr.conventions.decode_cf_variable(name, values)
    # xarray has no public way to ask whether taking the data would read it.
    if isinstance(values._data, ExplicitlyIndexed) and not values._in_memory:
        sides = data.encoding.get("preferred_chunks") or {}
        known = all(isinstance(sides.get(dim), int) for dim in data.dims)
        return Tensor(Sliced(values, name, [sides[dim] for dim in data.dims] if known else None), axes)
    return Tensor(source_of(values.data, name), axes)
