"""Whatever a user passes, as a Tensor. A library is imported only for the input that needs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any, Literal

import numpy as np

from tensorthaw.errors import ConfigError, DataError, one_of
from tensorthaw.filesystem.location import is_url, locate, read_with_retries, shown
from tensorthaw.ingest.arrays.file_tensor import FileTensor
from tensorthaw.ingest.arrays.joining import join
from tensorthaw.ingest.arrays.locations import TENSOR_FILES, find_models, find_tensors, has_ending, open_file
from tensorthaw.ingest.arrays.matlab import open_mat
from tensorthaw.ingest.arrays.naming import named
from tensorthaw.ingest.arrays.netcdf import open_classic, open_netcdf4
from tensorthaw.ingest.arrays.sources import source_of
from tensorthaw.ingest.arrays.variables import refuse_choice, select
from tensorthaw.ingest.options import SPARSE_FILES
from tensorthaw.tensor import Tensor


def open_tensor(
    source: Any,
    *,
    variable: str | None = None,
    zeros: Literal["data", "missing"] | None = None,
    allow_gaps: bool | None = None,
    dims: str | Sequence[str] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Tensor:
    """Open an array, a file or a store as a Tensor. Dense values are read only when they are needed.

    Parameters
    ----------
    source : path, list of paths or array
        The path or URL of a Zarr store, an event store, or a NetCDF, .mat, .npy or .tns file; or an object
        of NumPy, sparse, scipy.sparse, xarray, Dask or zarr. A glob, a folder or a list of NetCDF files or
        Zarr stores is one tensor, joined by their coordinates. A saved model, or the output of a job with
        one, is the tensor that the model reconstructs.
    variable : str, optional
        Which array, as "name" or "group/name", if there are several.
    zeros : {"data", "missing"}, optional
        What zeros are in a Zarr 2 array whose fill value is 0, since that can mean either.
    allow_gaps : bool, optional
        Join files whose coordinates leave gaps between them.
    dims : sequence of str, optional
        A name for each mode, in place of those that the source has or lacks.
    coords : mapping, optional
        Labels for some modes, by those names: a label a slice, or a range of evenly spaced numbers or dates,
        such as "250..450" or "2001-01..2010-12".

    Returns
    -------
    Tensor
        With the dimensions and coordinates of the source. Missing entries are NaN.

    Examples
    --------
    >>> np.save("ones.npy", np.ones((2, 3, 4)))
    >>> tt.open_tensor("ones.npy").shape
    (2, 3, 4)
    >>> tt.open_tensor("ones.npy", dims=["sample", "nm", "time"], coords={"nm": "250..260"}).coords["nm"]
    array([250, 255, 260])
    """
    return named(_open(source, variable, zeros, allow_gaps), dims, coords)


def _open(source: Any, variable: str | None, zeros: str | None, allow_gaps: bool | None) -> Tensor:
    if zeros is not None:
        one_of("zeros", zeros, ("data", "missing"))
    paths = source if isinstance(source, list | tuple) else [source]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        parts = [_open_location(location, variable, zeros) for location in find_tensors(paths)]
        return parts[0].tensor if len(parts) == 1 else join(parts, bool(allow_gaps))
    if _is(source, "xarray", "DataArray", "Dataset"):
        from tensorthaw.ingest.arrays.labelled import open_xarray

        return open_xarray(source, variable, f"The {type(source).__name__}")
    if _is(source, "zarr", "Array", "Group") or _is(source, "zarr.abc.store", "Store"):
        from tensorthaw.ingest.arrays.zarr_nodes import open_zarr

        return open_zarr(source, variable, shown(str(getattr(source, "store_path", source))), zeros).tensor
    refuse_choice(variable, "The array")
    return source if isinstance(source, Tensor) else Tensor(source_of(source, "The array"))


def _is(value: Any, module: str, *classes: str) -> bool:
    """No object of a library exists before it is imported."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def _open_location(location: str, variable: str | None, zeros: str | None) -> FileTensor:
    name = shown(location)
    if has_ending(location, SPARSE_FILES):
        from tensorthaw.ingest.readers.tns import read_tns

        refuse_choice(variable, name)
        return FileTensor(name, read_tns(location))
    if has_ending(location, (".npy",)):
        refuse_choice(variable, name)
        return FileTensor(name, _open_npy(location))
    if has_ending(location, TENSOR_FILES) if is_url(location) else os.path.isfile(location):
        return read_with_retries(location, lambda: _open_file(location, variable))
    from tensorthaw.ingest.arrays.zarr_nodes import open_zarr

    locate(location)  # explains a protocol that is unknown, or whose package is not installed
    if not (variable and has_ending(location, ("/model.zarr",))) and (models := find_models(location)):
        return FileTensor(name, _open_model(models, variable, name))
    return open_zarr(location, variable, name, zeros)


def _open_model(folders: dict[str, str], variable: str | None, name: str) -> Tensor:
    """`variable` names the step, if a job saved several models, or else the variable that was fitted."""
    from tensorthaw.store.models.layout import read_model

    step = select(list(folders), list(folders), variable if len(folders) > 1 else None, name)
    x = read_model(folders[step]).to_tensor()
    if variable not in (step, x.metadata.name):
        refuse_choice(variable, name)
    return x


def _open_file(location: str, variable: str | None) -> FileTensor:
    try:
        with open_file(location) as file:
            return _open_by_signature(file, location, variable)
    except (ConfigError, DataError):
        raise
    except (ValueError, LookupError, RuntimeError) as error:
        raise DataError(f"{shown(location)} can't be read ({error}). Check that the file is whole.") from None


def _open_by_signature(file: IO[bytes], location: str, variable: str | None) -> FileTensor:
    signature = file.read(8)
    file.seek(0)
    if signature.startswith(b"CDF"):
        return open_classic(file, location, variable)
    if signature == b"\x89HDF\r\n\x1a\n":
        return open_netcdf4(file, location, variable)
    if has_ending(location, (".mat",)):
        return open_mat(file, location, variable)
    raise DataError(
        f"{shown(location)} is not a Zarr store, nor a NetCDF, .mat, .npy or .tns file. If it lists events, "
        "ingest it."
    )


def _open_npy(path: str) -> Tensor:
    if is_url(path):
        raise ConfigError(
            f"{shown(path)} can't be read in parts from afar. Download it, or convert it to Zarr."
        )
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise DataError(f"{path} can't be read as an array of numbers: {error}.") from None
    return Tensor(source_of(mapped, path))
