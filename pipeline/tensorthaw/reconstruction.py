"""A model's values, computed for just the entries that are read."""

from __future__ import annotations

import functools
import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.dense_source import DenseSource
from tensorthaw.grid import grown
from tensorthaw.masks import Masks, masked_at
from tensorthaw.preprocess.lazy.sources import dense_source, outer_take
from tensorthaw.tensor import Tensor

_MAX_CHUNKS = 2**16  # Dask lists every chunk of an array


class Evaluated(DenseSource):
    """The entries that `values(indices)` computes for a sub-tensor, and NaN where they are masked."""

    def __init__(
        self, shape: Sequence[int], dtype: np.dtype, values: Callable[..., np.ndarray], masks: Masks = ()
    ) -> None:
        super().__init__(shape, dtype, (1,) * len(shape))
        self._values, self._masks = values, masks

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return math.prod(map(len, indices)) * self.dtype.itemsize

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        values = self._values(indices).astype(self.dtype, copy=False)
        if self._masks:
            np.copyto(values, np.nan, where=masked_at(self._masks, indices))
        return values


def tucker_values(core: np.ndarray, rows: Sequence[np.ndarray]) -> np.ndarray:
    """The core times some rows of each factor, in double precision, with the modes that shrink it first."""
    from tensorthaw.kernels.dense import mode_product

    for mode in sorted(
        range(core.ndim), key=lambda k: (1 / len(rows[k]) - 1 / core.shape[k], k), reverse=True
    ):
        core = mode_product(core, rows[mode].T.astype(np.float64, copy=False), mode)
    return core


def cp_values(rows: Sequence[np.ndarray]) -> np.ndarray:
    """The sum of the outer products of the matrices' columns, as one product of the squarest two sides."""
    shape = list(map(len, rows))
    split = min(range(len(shape) + 1), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))
    left, right = (khatri_rao(side, rows[0].shape[1]) for side in (rows[:split], rows[split:]))
    return (left @ right.T).reshape(shape)


def khatri_rao(rows: Sequence[np.ndarray], rank: int) -> np.ndarray:
    """For any rank and type, unlike the kernel of that name, and with nothing to compile."""
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, rank), rows, np.ones((1, rank)))


def lazy_array(x: Tensor) -> Any:
    """A dense tensor as a labelled Dask array. Dask hands a slice of it to the source as it is."""
    import dask.array as da

    array = _Indexed(dense_source(x))
    entries = max(limits().block_bytes // array.dtype.itemsize, x.size // _MAX_CHUNKS)
    chunks = tuple(map(min, grown((1,) * x.ndim, x.shape, entries), x.shape))
    name, empty = f"reconstruct-{uuid.uuid4().hex}", np.empty((0,) * x.ndim, array.dtype)
    values = da.from_array(array, chunks, name, fancy=False, meta=empty)
    return x.metadata.label(values, x.axes, cf_dates=True)


class _Indexed:
    """A source that takes NumPy's slices and integers."""

    def __init__(self, source: DenseSource) -> None:
        self._source, self.shape, self.dtype, self.ndim = (
            source,
            source.shape,
            source.dtype,
            len(source.shape),
        )

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        wanted = [np.asarray(range(size)[part], np.int64) for size, part in zip(self.shape, key, strict=True)]
        shape = [len(index) for index in wanted if index.ndim]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        sets, places = zip(*(np.unique(index.ravel(), return_inverse=True) for index in wanted), strict=True)
        return outer_take(self._source.pick(sets), places).reshape(shape)
