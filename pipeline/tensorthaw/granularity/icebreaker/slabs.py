"""A tensor as ranges of one mode, each of which a task can read and hold, whatever its blocks are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorthaw.blocks import Block, DenseBlock, SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.kernels.scans.custom import WHOLE_MATRIX
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor

_MARKS_A_SLAB = 1024
_FULL, _FEWEST = 1 / 8, 128  # the share of non-zeros, and their number a slice, from which BLAS is quicker


class Entries(NamedTuple):
    """Some occupied slices, as `SparseBlock.slices` gives them."""

    numbers: np.ndarray
    starts: np.ndarray
    coords: np.ndarray
    values: np.ndarray

    def split(self, k: int) -> tuple[Entries, Entries]:
        numbers, starts, coords, values = self
        at = starts[k]
        first = Entries(numbers[:k], starts[: k + 1], coords[:, :at], values[:at])
        return first, Entries(numbers[k:], starts[k:] - at, coords[:, at:], values[at:])


class Matrices(NamedTuple):
    """Some slices in full, along the first axis of `data`."""

    numbers: np.ndarray
    data: np.ndarray

    def split(self, k: int) -> tuple[Matrices, Matrices]:
        return Matrices(self.numbers[:k], self.data[:k]), Matrices(self.numbers[k:], self.data[k:])


@dataclass(frozen=True, eq=False)
class Slabs:
    """Slab i has the slices of `mode` from `spans[i]` to `spans[i + 1]` - 1.

    Block b of the source lies within the slices from `reach[b, 0]` to `reach[b, 1]` - 1. The tensor is
    `full` if its slices are best read as matrices.
    """

    source: Source
    mode: int
    spans: np.ndarray
    reach: np.ndarray
    full: bool

    @classmethod
    def of(cls, x: Tensor, mode: int) -> Slabs:
        """The blocks themselves if they are ranges of `mode`. If not, a pass finds ranges of even size."""
        source, size = x.source, x.shape[mode]
        full = not x.sparse and x.nnz >= max(_FULL * x.size, _FEWEST * size) and x.size <= WHOLE_MATRIX * size
        if source.spans is not None and mode == x.ndim - 1:
            return cls(source, mode, source.spans, np.stack([source.spans[:-1], source.spans[1:]], 1), full)
        if x.nnz + x.summary.missing <= limits().scan_entries:
            return cls(source, mode, np.array([0, size]), np.tile([0, size], (len(source), 1)), full)
        stride = max(limits().scan_entries // _MARKS_A_SLAB, 1)
        reach, marks = zip(*x.fold(_surveyed, list.__add__, mode, stride), strict=True)
        starts = np.sort(np.concatenate(marks))[:: limits().scan_entries // stride]
        return cls(source, mode, np.unique([0, *starts[1:], size]), np.array(reach), full)

    def __len__(self) -> int:
        return len(self.spans) - 1

    def holding(self, number: int) -> int:
        return int(np.searchsorted(self.spans, number, side="right")) - 1

    def entries(self, index: int, start: int) -> Entries:
        """A slab's non-zeros from the slice `start` on. A missing entry adds nothing, so it is left out."""
        nothing = np.empty((len(self.source.shape), 0), np.int64), np.empty(0), self.source.shape
        parts = [part.to_sparse() for part in self._parts(index, start)]
        block = SparseBlock.join(parts or [SparseBlock(*nothing)])
        if not self.source.sparse and (missing := np.isnan(block.values)).any():
            block = block.where(~missing)
        return Entries(*block.slices(self.mode))

    def matrices(self, index: int, start: int) -> Matrices:
        """The same slices of a dense tensor, in full."""
        numbers, shape = np.arange(max(start, self.spans[index]), self.spans[index + 1]), self.source.shape
        shift = numbers[0] * (np.arange(len(shape)) == self.mode)
        shape = (*shape[: self.mode], len(numbers), *shape[self.mode + 1 :])
        parts = [DenseBlock(it.data, tuple(it.origin - shift), shape) for it in self._parts(index, start)]
        return Matrices(numbers, np.moveaxis(DenseBlock.join(parts).data, self.mode, 0))

    def _parts(self, index: int, start: int) -> Iterator[Any]:
        start, stop = max(start, self.spans[index]), self.spans[index + 1]
        within = np.flatnonzero((self.reach[:, 0] < stop) & (self.reach[:, 1] > start)).tolist()
        return (_part(self.source.read(k), self.mode, start, stop) for k in within)


def _surveyed(block: Block, mode: int, stride: int) -> list[tuple[tuple[int, int], np.ndarray]]:
    """The slices that a block reaches, and the slice of one in every `stride` of its entries."""
    if isinstance(block, DenseBlock):
        side, count = block.box[mode], -(-block.data.size // stride)
        return [((side.start, side.stop), np.linspace(side.start, side.stop, count, False).astype(np.int64))]
    slices = np.sort(block.coords[mode])
    return [((slices[0], slices[-1] + 1) if len(slices) else (0, 0), slices[::stride].copy())]


def _part(block: Block, mode: int, start: int, stop: int) -> Block:
    """A block's entries in those slices."""
    if isinstance(block, DenseBlock):
        origin, at = list(block.origin), block.origin[mode]
        origin[mode] = max(start, at)
        data = block.data[(*(slice(None),) * mode, slice(origin[mode] - at, max(stop - at, 0)))]
        return DenseBlock(data, tuple(origin), block.shape)
    if mode == len(block.shape) - 1:
        return block.between(start, stop)
    return block.where((block.coords[mode] >= start) & (block.coords[mode] < stop))
