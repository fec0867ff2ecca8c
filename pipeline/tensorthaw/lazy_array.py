"""A dense tensor as a labelled Dask array, of which a slice reads only its own entries."""

from __future__ import annotations

import math
import numbers
import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.dense_source import DenseSource
from tensorthaw.grid import grown
from tensorthaw.preprocess.lazy.sources import dense_source, outer_take
from tensorthaw.tensor import Tensor

_MAX_CHUNKS = 2**16  # Dask lists every chunk of an array


def lazy_array(x: Tensor) -> Any:
    view = _View(dense_source(x), [np.arange(size) for size in x.shape])
    return x.metadata.label(_Sliceable.of(view), x.axes, cf_dates=True)


class _View:
    """Some slices of each mode of a source, read when it is indexed. A scalar index drops its mode."""

    def __init__(self, source: DenseSource, indices: Sequence[np.ndarray]) -> None:
        self._source, self._indices, self.dtype = source, indices, source.dtype
        self.shape = tuple(len(index) for index in indices if index.ndim)
        self.ndim = len(self.shape)

    def narrowed(self, key: tuple[Any, ...]) -> _View:
        parts = iter(key)
        indices = [np.asarray(it[next(parts, slice(None))]) if it.ndim else it for it in self._indices]
        return _View(self._source, indices)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        view = self.narrowed(key)
        if 0 in view.shape:
            return np.empty(view.shape, self.dtype)
        sets, places = zip(*(np.unique(it.ravel(), return_inverse=True) for it in view._indices), strict=True)
        return outer_take(self._source.pick(sets), places).reshape(view.shape)


class _Sliceable(da.Array):
    """Dask computes all of each chunk that a slice touches. Here a slice is a new array of its entries."""

    _view: _View
    _view_name: str

    @classmethod
    def of(cls, view: _View) -> _Sliceable:
        entries = max(limits().block_bytes // view.dtype.itemsize, math.prod(view.shape) // _MAX_CHUNKS)
        chunks = tuple(map(min, grown((1,) * view.ndim, view.shape, entries), view.shape))
        name, empty = f"reconstruct-{uuid.uuid4().hex}", np.empty((0,) * view.ndim, view.dtype)
        plain = da.from_array(view, chunks, name, fancy=False, meta=empty)
        array = cls(plain.dask, plain.name, plain.chunks, meta=empty)
        array._view, array._view_name = view, plain.name
        return array

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        parts = parts[:-1] if parts and parts[-1] is Ellipsis else parts
        lists = [it for it in parts if not isinstance(it, slice | numbers.Integral)]
        plain = all(isinstance(it, np.ndarray) and it.ndim == 1 and it.dtype.kind in "iu" for it in lists)
        # An assignment changes the name.
        if not plain or len(lists) > 1 or len(parts) > self.ndim or self.name != self._view_name:
            return super().__getitem__(key)
        return _Sliceable.of(self._view.narrowed(parts))
