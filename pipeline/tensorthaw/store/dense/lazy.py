"""Dense arrays that another library reads: mapped files, NetCDF variables, Dask arrays."""

from __future__ import annotations

import itertools
import math
import mmap
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorthaw.blocks import DenseBlock
from tensorthaw.configuration import limits
from tensorthaw.dense_source import DenseSource
from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import read_with_retries
from tensorthaw.grid import Box, edges, strides, touched, trailing
from tensorthaw.store.dense.values import Packing, decoded, decoded_type

_CONTIGUOUS_READ = 2**16  # bytes that cost about as much to read as a call into the library does


def contiguous_chunks(shape: Sequence[int], dtype: np.dtype) -> tuple[int, ...]:
    """The boxes in which to read a row-major array that has no chunks of its own."""
    return trailing(shape, _CONTIGUOUS_READ // dtype.itemsize)


class Sliced(DenseSource):
    """Any array that is read when it is sliced. Without `chunks` it is taken to lie in row-major order."""

    chunks: tuple[int, ...]

    def __init__(
        self, array: Any, name: str, chunks: Sequence[int] | None, packed: Packing | None = None
    ) -> None:
        self.array, self.name, self.packed = array, name, packed
        self.chunks = tuple(chunks or contiguous_chunks(array.shape, array.dtype))
        super().__init__(array.shape, decoded_type(array.dtype, packed), self.chunks)

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return touched(indices, self.chunks) * math.prod(self.chunks) * self.array.dtype.itemsize

    def box(self, box: Box) -> np.ndarray:
        [values] = self._slices([box])
        return decoded(values, self.packed)

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        runs = [self._runs(index, mode) for mode, index in enumerate(indices)]
        parts = list(itertools.product(*runs))
        wanted = [[index[run] for index, run in zip(indices, part, strict=True)] for part in parts]
        boxes = [tuple(slice(int(index[0]), int(index[-1]) + 1) for index in each) for each in wanted]
        picked = np.empty([len(index) for index in indices], self.dtype)
        for part, each, values in zip(parts, wanted, self._slices(boxes), strict=True):
            picked[part] = decoded(values[np.ix_(*(index - index[0] for index in each))], self.packed)
        return picked

    def _runs(self, index: np.ndarray, mode: int) -> list[slice]:
        """A sorted index, cut where it skips a chunk or leaves a block."""
        skips = np.flatnonzero(np.diff(index // self.chunks[mode]) > 1) + 1
        cuts = np.union1d(skips, edges(index, self.grid.sides[mode]))
        return [slice(*ends) for ends in itertools.pairwise(cuts)]

    def _slices(self, boxes: Sequence[Box]) -> Iterable[np.ndarray]:
        return (self._read(self.array.__getitem__, box) for box in boxes)

    def _read(self, read: Callable[[Box], Any], box: Box) -> np.ndarray:
        place = f"{self.name}[{', '.join(f'{side.start}:{side.stop}' for side in box)}]"
        try:
            return read_with_retries(place, lambda: np.asarray(read(box)))
        except DataError:
            raise
        except (RuntimeError, ValueError) as error:
            raise DataError(f"{place} is damaged ({error}). Restore it, or write it again.") from None


class Computed(Sliced):
    """A Dask array. Each task computes the chunks that it needs, and no others."""

    def __init__(self, array: Any, name: str, packed: Packing | None = None) -> None:
        distributed = sys.modules.get("distributed")
        self.persisted = distributed is not None and bool(distributed.futures_of(array))
        if np.ma.isMaskedArray(array._meta):
            array = array.astype(np.result_type(array.dtype, np.float32))  # NaN needs a place
        super().__init__(array, name, array.chunksize, packed)
        self.ends = [np.cumsum(sides) for sides in array.chunks]

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        entries = 1
        for index, ends in zip(indices, self.ends, strict=True):
            entries *= int(np.diff(ends, prepend=0)[np.unique(np.searchsorted(ends, index, "right"))].sum())
        return entries * self.array.dtype.itemsize

    def _runs(self, index: np.ndarray, mode: int) -> list[slice]:
        chunk = np.searchsorted(self.ends[mode], index, "right")
        skips = np.flatnonzero(np.diff(chunk) > 1) + 1
        cuts = np.union1d(skips, edges(chunk, self.grid.sides[mode] // self.chunks[mode]))
        return [slice(*ends) for ends in itertools.pairwise(cuts)]

    def _slices(self, boxes: Sequence[Box]) -> Iterable[np.ndarray]:
        import dask

        scheduler: Any = "synchronous"
        if self.persisted:
            from distributed import get_client

            scheduler = get_client()  # only the cluster can resolve its futures
        largest = max(math.prod(side.stop - side.start for side in box) for box in boxes)
        step = max(1, limits().block_bytes // (largest * self.dtype.itemsize))
        for start in range(0, len(boxes), step):
            yield from dask.compute(
                *(self.array[box] for box in boxes[start : start + step]), scheduler=scheduler
            )


class MappedFile(DenseSource):
    """A raw array in a file, as in .npy. Each read maps it anew, so that no pages stay resident."""

    def __init__(self, array: np.memmap) -> None:
        self.path, self.offset, self.stored = str(array.filename), array.offset, array.dtype
        self.order: Any = "C" if array.flags.c_contiguous else "F"
        self.step = 1 if self.order == "C" else -1
        tiles = contiguous_chunks(array.shape[:: self.step], array.dtype)[:: self.step]
        super().__init__(array.shape, decoded_type(array.dtype), tiles)

    def _map(self) -> np.ndarray:
        try:
            return np.memmap(self.path, self.stored, "r", self.offset, self.shape, self.order)
        except (OSError, ValueError) as error:
            raise DataError(f"{self.path} has changed since it was opened: {error}. Open it again.") from None

    def whole(self) -> DenseBlock:
        size = self._map().size  # mapping it also checks that the file is still whole
        flat = np.fromfile(self.path, self.stored, size, offset=self.offset)
        return DenseBlock.of(decoded(np.ascontiguousarray(flat.reshape(self.shape, order=self.order))))

    def box(self, box: Box) -> np.ndarray:
        return decoded(np.array(self._map()[box], order="C"))

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return decoded(self._map()[np.ix_(*indices)])

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        """The pages touched: at most, for any mode, those of its wanted slices below each wanted prefix."""
        prefixes, least = 1, math.prod(self.shape) * self.stored.itemsize
        for index, stride in zip(indices[:: self.step], strides(self.shape[:: self.step]), strict=True):
            size = stride * self.stored.itemsize
            side = max(1, mmap.PAGESIZE // size)
            runs = np.count_nonzero(np.diff(np.unique(index // side)) > 1) + 1
            spanned = touched([index], [side]) * side * size + 2 * int(runs) * mmap.PAGESIZE
            least = min(least, prefixes * spanned)
            prefixes *= len(index)
        return least
