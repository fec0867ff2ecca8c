"""MATLAB's .mat files."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.arrays.file_tensor import FileTensor
from tensorthaw.ingest.arrays.sources import check, source_of
from tensorthaw.ingest.arrays.variables import select
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor

_NUMERIC = {"double", "single", "logical", "sparse"} | {
    f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)
}

_Listing = Mapping[str, tuple[tuple[int, ...], str]]
"""By name: a variable's shape and its MATLAB class."""


def open_mat(file: IO[bytes], location: str, wanted: str | None) -> FileTensor:
    """Before version 7.3 a variable is one compressed stream, so it is read whole."""
    from scipy.io import matlab

    name = shown(location)
    try:
        if matlab.matfile_version(file)[0] == 2:
            return _open_hdf5(file, location, wanted)
        key = _choose({key: (shape, kind) for key, shape, kind in matlab.whosmat(file)}, wanted, name)
        array = matlab.loadmat(file, variable_names=[key])[key]
    except (matlab.MatReadError, zlib.error, TypeError) as error:
        raise ValueError(error) from None
    return FileTensor(name, Tensor(source_of(array, name)), key)


def _open_hdf5(file: IO[bytes], location: str, wanted: str | None) -> FileTensor:
    import h5py
    from scipy.sparse import csc_array

    from tensorthaw.ingest.arrays.hdf5 import Hdf5Source

    name = shown(location)
    with h5py.File(file, "r") as root:
        key = _choose(
            {key: _describe(it) for key, it in root.items() if not key.startswith("#")}, wanted, name
        )
        node, (shape, _) = root[key], _describe(root[key])
        source: Source
        if isinstance(node, h5py.Group):
            values, rows = (node[part][()] if part in node else np.zeros(0, int) for part in ("data", "ir"))
            source = source_of(csc_array((values, rows, node["jc"][()]), shape), name)
        else:
            check(shape, complex if node.dtype.names else node.dtype, name)
            source = Hdf5Source(location, node, name, transposed=True)
    return FileTensor(name, Tensor(source), key)


def _describe(node: Any) -> tuple[tuple[int, ...], str]:
    kind = node.attrs.get("MATLAB_class", "double" if hasattr(node, "shape") else "struct")
    if "MATLAB_sparse" in node.attrs:
        return (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1), "sparse"
    shape = (0, 0) if node.attrs.get("MATLAB_empty") else getattr(node, "shape", ())[::-1]
    return shape, kind.decode() if isinstance(kind, bytes) else kind


def _choose(variables: _Listing, wanted: str | None, name: str) -> str:
    """MATLAB has no coordinates, so scalars and vectors beside a larger array are taken to describe it."""
    modes = {
        key: sum(size > 1 for size in shape) for key, (shape, kind) in variables.items() if kind in _NUMERIC
    }
    choices = [key for key in modes if modes[key] > 1]
    if max(modes.values(), default=0) < 3:  # Tensor Toolbox and others keep a tensor in a struct
        choices += [key for key, (_, kind) in variables.items() if kind not in (*_NUMERIC, "char", "cell")]
    key = select(choices or list(modes), list(variables), wanted, name)
    if key not in modes:
        raise DataError(f"{name}: {key!r} is a MATLAB {variables[key][1]}. Save it as an array of numbers.")
    return key
