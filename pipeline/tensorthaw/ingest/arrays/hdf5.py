"""Datasets of HDF5 files, which is what NetCDF-4 and MATLAB 7.3 files are."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import read_with_retries
from tensorthaw.grid import Box
from tensorthaw.ingest.arrays.locations import open_file
from tensorthaw.store.dense.lazy import Sliced, contiguous_chunks
from tensorthaw.store.dense.values import Packing


@dataclass(frozen=True)
class _Dataset:
    """What finds a dataset again, and tells that it is still the same."""

    location: str
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    written: tuple[int, ...]


class Hdf5Source(Sliced):
    """A dataset, opened anew for each read: so it pickles, and holds no handle or lock in between.

    NetCDF pads a variable with its fill value to the `shape` of its unlimited dimensions. MATLAB stores
    arrays `transposed`.
    """

    def __init__(
        self,
        location: str,
        dataset: h5py.Dataset,
        name: str,
        *,
        shape: tuple[int, ...] | None = None,
        packed: Packing | None = None,
        transposed: bool = False,
    ) -> None:
        self.step = -1 if transposed else 1
        shape = (shape or dataset.shape)[:: self.step]
        chunks = dataset.chunks or contiguous_chunks(dataset.shape, dataset.dtype)
        array = _Dataset(location, dataset.name, shape, dataset.dtype, dataset.shape)
        super().__init__(array, name, chunks[:: self.step], packed)

    def _slices(self, boxes: Sequence[Box]) -> Iterable[np.ndarray]:
        file = read_with_retries(self.name, lambda: open_file(self.array.location))
        with file, read_with_retries(self.name, lambda: h5py.File(file, "r")) as root:
            dataset = read_with_retries(self.name, lambda: root.get(self.array.path))
            if not self._is_intact(dataset):
                raise DataError(f"{self.name} has changed since it was opened. Open it again.")
            _load_filters(dataset, self.name)
            for box in boxes:
                values = self._read(lambda at: _read_padded(dataset, at[:: self.step]), box)
                yield values if self.step == 1 else np.ascontiguousarray(values.T)

    def _is_intact(self, dataset: Any) -> bool:
        """It may have grown."""
        written = self.array.written
        return (
            isinstance(dataset, h5py.Dataset)
            and (dataset.dtype, dataset.ndim) == (self.array.dtype, len(written))
            and all(now >= then for now, then in zip(dataset.shape, written, strict=True))
        )


def _load_filters(dataset: h5py.Dataset, name: str) -> None:
    """h5py has deflate and szip. Zstandard, Blosc and bzip2, which NetCDF can also use, are plugins."""
    settings = dataset.id.get_create_plist()
    if all(h5py.h5z.filter_avail(settings.get_filter(k)[0]) for k in range(settings.get_nfilters())):
        return
    try:
        importlib.import_module("hdf5plugin")
    except ImportError:
        raise ConfigError(f"{name} is compressed with an HDF5 plugin. Install hdf5plugin.") from None


def _read_padded(dataset: h5py.Dataset, box: Box) -> np.ndarray:
    values = dataset[box]
    lacking = [(0, side.stop - side.start - size) for side, size in zip(box, values.shape, strict=True)]
    return np.pad(values, lacking, constant_values=dataset.fillvalue) if np.any(lacking) else values
