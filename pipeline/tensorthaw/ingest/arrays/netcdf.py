"""NetCDF files: classic ones, and NetCDF-4 with its groups."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.arrays.classic import read_header
from tensorthaw.ingest.arrays.file_tensor import FileTensor, label_variable
from tensorthaw.ingest.arrays.sources import check
from tensorthaw.ingest.arrays.variables import Variable, choose
from tensorthaw.store.dense.lazy import Sliced
from tensorthaw.store.dense.values import Packing, packing


def open_classic(file: IO[bytes], location: str, wanted: str | None) -> FileTensor:
    name, header = shown(location), read_header(file, location)
    variables = {
        key: Variable(dims, array.shape, array.dtype, attributes, array.read, netcdf=True)
        for key, (dims, attributes, array) in header.items()
    }
    key = choose(variables, wanted, name)
    source = Sliced(header[key][2], name, None, _packing(variables[key], name))
    return label_variable(name, key, variables[key], source, variables.get)


def open_netcdf4(file: IO[bytes], location: str, wanted: str | None) -> FileTensor:
    import h5netcdf
    import h5py

    from tensorthaw.ingest.arrays.hdf5 import Hdf5Source

    name = shown(location)
    with h5py.File(file, "r") as stored, h5netcdf.File(stored, "r", phony_dims="sort") as root:
        variables = dict(_variables(root, ""))
        key = choose(variables, wanted, name)
        # A variable that has the name of a dimension, but doesn't label it, is stored under another.
        group, own = posixpath.split(key)
        dataset = stored.get(f"{group}/_nc4_non_coord_{own}") or stored[key]
        packed = _packing(variables[key], name)
        source = Hdf5Source(location, dataset, name, shape=variables[key].shape, packed=packed)
        return label_variable(name, key, variables[key], source, variables.get)


def _variables(group: Any, path: str) -> Iterator[tuple[str, Variable]]:
    for key, each in group.variables.items():
        dtype = np.dtype(object if each.dtype is str else each.dtype)
        attributes = {  # h5netcdf gives some text as bytes
            name: it.decode(errors="replace") if isinstance(it, bytes) else it
            for name, it in each.attrs.items()
        }
        read = partial(each.__getitem__, ...)
        yield path + key, Variable(each.dimensions, each.shape, dtype, attributes, read, netcdf=True)
    for key, inner in group.groups.items():
        yield from _variables(inner, f"{path}{key}/")


def _packing(variable: Variable, name: str) -> Packing | None:
    check(variable.shape, variable.dtype, name)
    return packing(variable.attributes, variable.dtype, name, netcdf=True)
