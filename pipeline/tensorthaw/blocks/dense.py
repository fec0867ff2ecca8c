"""A box of a dense tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.blocks.sparse import SparseBlock
from tensorthaw.blocks.summary import Summary


@dataclass(frozen=True, eq=False)
class DenseBlock:
    """The entries from `origin` on in a tensor of `shape`: real numbers of any type, NaN where missing."""

    data: np.ndarray
    origin: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, data: np.ndarray) -> DenseBlock:
        """A whole tensor as one block."""
        return cls(data, (0,) * data.ndim, data.shape)

    @classmethod
    def join(cls, blocks: Sequence[DenseBlock]) -> DenseBlock:
        """The whole tensor, from blocks that cover it."""
        if len(blocks) == 1:
            return blocks[0]
        data = np.empty(blocks[0].shape, np.result_type(*{block.data.dtype for block in blocks}))
        for block in blocks:
            data[block.box] = block.data
        return cls.of(data)

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + size) for at, size in zip(self.origin, self.data.shape, strict=True))

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def summary(self) -> Summary:
        return Summary.of(self.data)

    def alone(self) -> DenseBlock:
        """The block as a whole tensor of its `box`."""
        return DenseBlock.of(self.data)

    def to_sparse(self) -> SparseBlock:
        """The non-zeros, with missing entries among them as NaN."""
        last, *others = where = np.nonzero(by_last := np.moveaxis(self.data, -1, 0))
        coords = np.stack([*others, last]) + np.array(self.origin)[:, None]
        return SparseBlock(coords, by_last[where].astype(np.float64), self.shape)

    def apply(self, function: Callable[[np.ndarray, Sequence[np.ndarray]], np.ndarray]) -> DenseBlock:
        """With `function(values, indices)` for values; the indices broadcast against the values."""
        values = function(self.data.astype(np.float64, copy=False), list(np.ogrid[self.box]))
        return DenseBlock(values, self.origin, self.shape)

    def select(self, indices: Sequence[np.ndarray]) -> DenseBlock:
        """This block's part of the sub-tensor on a sorted set of indices a mode, renumbered from 0."""
        origin, local = [], []
        for index, side in zip(indices, self.box, strict=True):
            first, last = np.searchsorted(index, [side.start, side.stop])
            origin.append(int(first))
            local.append(index[first:last] - side.start)
        return DenseBlock(self.data[np.ix_(*local)], tuple(origin), tuple(len(index) for index in indices))

    def to_dense(self) -> np.ndarray:
        return self.data
