"""Unlabelled arrays of every library as sources, and the checks that every array must pass."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from tensorthaw.blocks import DenseBlock, SparseBlock
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.formatting import describe
from tensorthaw.source import Memory, Source
from tensorthaw.store.dense.lazy import Computed, MappedFile
from tensorthaw.store.dense.values import decoded

_NOT_REAL = {
    "c": "complex numbers. Pass their real part, or their absolute values",
    "M": "dates. Use them as labels, or pass numbers",
    "m": "durations. Divide them by a unit of time",
    "O": "Python objects. Convert them to numbers, with NaN where one is missing",
    "V": "records. Pass one numeric field",
}


def check(shape: tuple[int, ...], dtype: Any, name: str) -> None:
    """Refuse an array that is not a tensor of real numbers."""
    if (kind := np.dtype(dtype).kind) not in "biuf":
        raise DataError(f"{name} holds {_NOT_REAL.get(kind, 'text. Convert it to numbers')}.")
    if not shape:
        raise DataError(f"{name} is a single number. A tensor has at least one mode.")
    if 0 in shape:
        raise DataError(f"{name} is empty: its shape is {describe(shape)}.")


def source_of(array: Any, name: str) -> Source:
    """Each library's array is known by what it offers, so that none has to be imported to ask."""
    if hasattr(array, "asformat"):
        return _sparse(array, name)
    if hasattr(array, "__dask_graph__") and hasattr(array, "chunksize"):
        return _dask(array, name)
    if (
        isinstance(array, np.memmap)
        and isinstance(array.base, mmap.mmap)
        and array.filename
        and array.mode != "c"
    ):
        check(array.shape, array.dtype, name)
        return MappedFile(array)
    if not hasattr(array, "__array__") and not isinstance(array, list | tuple | int | float | complex):
        raise ConfigError(
            f"A {type(array).__name__} can't be opened as a tensor. Give an array, or the path or URL of a "
            "Zarr store or of a NetCDF, .mat, .npy or .tns file."
        )
    return _in_memory(array, name)


def _dask(array: Any, name: str) -> Source:
    if np.isnan(array.shape).any():
        raise DataError(f"{name} has chunks of unknown size. Call its compute_chunk_sizes() first.")
    check(array.shape, array.dtype, name)
    # The size of a sparse array is unknown until it is computed.
    return _sparse(array.compute(), name) if hasattr(array._meta, "asformat") else Computed(array, name)


def _in_memory(values: Any, name: str) -> Memory:
    """An array, a masked array or nested lists."""
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise DataError(
            f"{name} is ragged. Give its rows one length, with NaN for what is missing."
        ) from None
    check(array.shape, array.dtype, name)
    return Memory(DenseBlock.of(decoded(array)))


def _sparse(array: Any, name: str) -> Memory:
    """An array of the `sparse` package or of `scipy.sparse`."""
    check(array.shape, array.dtype, name)
    if (fill := getattr(array, "fill_value", 0)) != 0:
        raise DataError(
            f"{name} has the fill value {fill}, but the cells that a sparse tensor leaves out are zeros. "
            "Set the fill value to 0, or pass a dense array, in which NaN means missing."
        )
    entries = array.asformat("coo")
    return Memory(SparseBlock.of(entries.coords, entries.data, entries.shape))
