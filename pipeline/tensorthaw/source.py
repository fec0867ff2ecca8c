"""Where a tensor's entries come from."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, DenseBlock, SparseBlock, Summary
from tensorthaw.kernels.cells.entries import distinct

T = TypeVar("T")


class Source(ABC):
    """Disjoint blocks that make up a tensor. A source is pickled to workers, which read for themselves.

    A subclass sets the attributes, gives `__len__` and `read`, and overrides what it can do faster.
    """

    shape: tuple[int, ...]
    sparse: bool
    nbytes: int
    """The size of all blocks once in memory, known without reading them."""
    chunks: tuple[int, ...] | None = None
    """For a dense source, the box that has to be read whole to get at any entry in it, if there is one."""

    spans: np.ndarray | None = None
    """If blocks hold whole slices of the last mode: block i has those from spans[i] to spans[i + 1] - 1."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of blocks: at least one."""

    @abstractmethod
    def read(self, index: int) -> Block: ...

    def fold(
        self, function: Callable[..., T], combine: Callable[[T, T], T], *shared: Any, label: str | None = None
    ) -> T:
        """Combine `function(block, *shared)` over the blocks, in their order."""
        if len(self) == 1:
            with engine.serial_blas:
                return function(self.read(0), *shared)
        return engine.fold(_on_block, combine, range(len(self)), self, function, shared, label=label)

    def collect(self, function: Callable[..., Block], *shared: Any) -> Block:
        """One block from `function(block, *shared)` of every block."""
        if len(self) == 1:
            with engine.serial_blas:
                return function(self.read(0), *shared)
        parts = engine.collect(_on_block, range(len(self)), self, function, shared)
        return type(parts[0]).join(parts)

    def whole(self) -> Block:
        """All blocks as one."""
        return self.collect(lambda block: block)

    def summary(self) -> Summary:
        return self.fold(lambda block: block.summary(), Summary.__add__)

    def occupied(self) -> list[np.ndarray]:
        """For each mode of a sparse source, the slices that hold data."""
        return self.fold(SparseBlock.occupied, partial(_united, self.shape))

    def take(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """The sub-tensor on a sorted set of indices a mode, as a dense array."""
        return self.collect(lambda block, wanted: block.select(wanted), indices).to_dense()

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        """The bytes that `take` would read, from metadata alone."""
        return self.nbytes


def _on_block(index: int, source: Source, function: Callable[..., T], shared: tuple[Any, ...]) -> T:
    return function(source.read(index), *shared)


def _united(shape: tuple[int, ...], left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    return [distinct(np.concatenate(pair), size) for *pair, size in zip(left, right, shape, strict=True)]


class Memory(Source):
    """Blocks that are in memory already."""

    def __init__(self, *blocks: Block) -> None:
        self.blocks = blocks
        self.shape = blocks[0].shape
        self.sparse = isinstance(blocks[0], SparseBlock)
        self.nbytes = sum(block.nbytes for block in blocks)

    def __len__(self) -> int:
        return len(self.blocks)

    def read(self, index: int) -> Block:
        return self.blocks[index]

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        first = self.blocks[0]
        if isinstance(first, DenseBlock):
            return math.prod(len(index) for index in indices) * first.data.itemsize
        return self.nbytes


class Mapped(Source):
    """Another source's blocks, each passed through `function` as it is read.

    They must stay disjoint, and no entry may move along the last mode.
    """

    def __init__(
        self, base: Source, function: Callable[[Any], Block], shape: tuple[int, ...] | None = None
    ) -> None:
        self.base, self.function = base, function
        self.shape, self.sparse, self.nbytes = shape or base.shape, base.sparse, base.nbytes
        self.spans = base.spans

    def __len__(self) -> int:
        return len(self.base)

    def read(self, index: int) -> Block:
        return self.function(self.base.read(index))


class Selected(Mapped):
    """The sub-tensor on a sorted set of indices a mode, renumbered from 0. Blocks may be left empty."""

    def __init__(self, base: Source, indices: Sequence[np.ndarray]) -> None:
        super().__init__(base, lambda block: block.select(indices), tuple(map(len, indices)))
        if base.spans is not None:
            self.spans = np.searchsorted(indices[-1], base.spans)


class Cropped(Mapped):
    """The slices `start` to `stop` - 1 of a sparse source's last mode. Blocks outside them are never read."""

    def __init__(self, base: Source, start: int, stop: int) -> None:
        crop = partial(SparseBlock.cropped, start=start, stop=stop)
        super().__init__(base, crop, (*base.shape[:-1], stop - start))
        self._blocks = list(range(len(base)))
        if base.spans is not None:
            spans = np.clip(base.spans, start, stop) - start
            self._blocks, self.spans = np.flatnonzero(np.diff(spans)).tolist(), np.unique(spans)

    def __len__(self) -> int:
        return len(self._blocks)

    def read(self, index: int) -> Block:
        return super().read(self._blocks[index])
