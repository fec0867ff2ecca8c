"""Whatever a user passes, as a Tensor. A library is imported only for the input that needs it."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.arrays.sources import source_of
from tensorthaw.ingest.arrays.variables import refuse_choice
from tensorthaw.ingest.paths import expand
from tensorthaw.store.location import absolute, is_url, locate, shown
from tensorthaw.tensor import Tensor

_NETCDF = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")


def open_tensor(source: Any, *, variable: str | None = None) -> Tensor:
    """Open an array, a file or a store as a Tensor. Dense values are read only when they are needed.

    `source` is the path or URL of a Zarr store; the path of a .npy, NetCDF or .tns file; or an object of
    NumPy, sparse, scipy.sparse, xarray, Dask or zarr. `variable` chooses among several arrays in it.
    """
    if isinstance(source, str | os.PathLike):
        return _open_location(os.fspath(source), variable)
    if _is(source, "xarray", "DataArray", "Dataset"):
        from tensorthaw.ingest.arrays.labelled import open_xarray

        return open_xarray(source, variable, f"The {type(source).__name__}")
    if _is(source, "zarr", "Array", "Group") or _is(source, "zarr.abc.store", "Store"):
        from tensorthaw.ingest.arrays.stores import open_zarr

        return open_zarr(source, variable, shown(str(getattr(source, "store_path", source))))
    refuse_choice(variable, "The array")
    return source if isinstance(source, Tensor) else Tensor(source_of(source, "The array"))


def _is(value: Any, module: str, *classes: str) -> bool:
    """No object of a library exists before it is imported."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def _open_location(location: str, variable: str | None) -> Tensor:
    if location.startswith("package://"):
        location = expand(location)[0]
    location = absolute(location.removeprefix("file://"))
    name = shown(location)
    if not is_url(location) and not os.path.exists(location):
        raise DataError(f"{name}: there is no such file or store. Check the path.")
    ending = name.lower()
    if ending.endswith((".tns", ".tns.gz")):
        from tensorthaw.ingest.tns import read_tns

        refuse_choice(variable, name)
        return read_tns(location)
    if is_url(location) and ending.endswith((".npy", *_NETCDF)):
        raise ConfigError(f"{name} can't be read in parts from afar. Download it, or convert it to Zarr.")
    if os.path.isfile(location):
        return _open_file(location, variable)
    from tensorthaw.ingest.arrays.stores import open_zarr

    locate(location)  # explains a protocol that is unknown, or whose package is not installed
    return open_zarr(location, variable, name)


def _open_file(path: str, variable: str | None) -> Tensor:
    if path.lower().endswith(_NETCDF):
        from tensorthaw.ingest.arrays.labelled import open_netcdf

        return open_netcdf(path, variable)
    if not path.lower().endswith(".npy"):
        raise DataError(
            f"{path} is not a Zarr store, nor a .npy, .nc or .tns file. If it lists events, ingest it."
        )
    refuse_choice(variable, path)
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise DataError(f"{path} can't be read as an array of numbers: {error}.") from None
    return Tensor(source_of(mapped, path))
