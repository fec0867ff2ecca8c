"""A sparse source's sums over the windows of one mode."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.formatting import describe
from tensorthaw.partition import Partition
from tensorthaw.source import Memory, Source

_LEAST_SHARE = 1 / 4
_LEAST_BLOCK = 2**20

_Extent = tuple[int, int, int]
"""A block's first slice of the last mode, the one after its last, and the bytes of its own window sums."""
_Sums = tuple[SparseBlock | None, list[_Extent]]
"""Some blocks' window sums, unless they grew too large to keep, and each block's extent."""


def coarsen(source: Source, windows: Partition, mode: int, room: int) -> Source:
    if len(source) == 1:
        return Memory(source.collect(SparseBlock.coarsen, windows, mode))
    kept = partial(_keep_if_small, room, len(source))
    sums, extents = source.fold(_sparse_sums, partial(_add_sparse, kept), kept, windows, mode)
    return _SparseSums(source, windows, mode, extents, room) if sums is None else Memory(sums)


def _keep_if_small(room: float, blocks: int, sums: SparseBlock, extents: list[_Extent]) -> _Sums:
    """Sums are dropped once they outgrow their blocks' share of the room, before they can fill a worker."""
    span = sums.box[-1]
    finished = sums.between(span.start + 1, span.stop - 1)  # other blocks may share the two outer slices
    if sums.nbytes > room or finished.nbytes > room * max(len(extents) / blocks, _LEAST_SHARE):
        return None, extents
    engine.check_memory(sums.nbytes, f"A sparse tensor of {describe(sums.shape)}")
    return sums, extents


def _sparse_sums(block: SparseBlock, kept: Callable[..., _Sums], windows: Partition, mode: int) -> _Sums:
    sums, span = block.coarsen(windows, mode), block.box[-1]
    return kept(sums, [(span.start, span.stop, sums.nbytes)])


def _add_sparse(kept: Callable[..., _Sums], left: _Sums, right: _Sums) -> _Sums:
    extents = left[1] + right[1]
    return (None, extents) if left[0] is None or right[0] is None else kept(left[0].plus(right[0]), extents)


class _SparseSums(Source):
    """The window sums of a sparse source, in blocks of whole windows.

    Windows whose sums are too large for one block are dealt to several, by a hash of the cell.
    """

    sparse = True

    def __init__(
        self, base: Source, windows: Partition, mode: int, extents: list[_Extent], room: int
    ) -> None:
        self._base, self._windows, self._mode = base, windows, mode
        self.shape = (*base.shape[:mode], len(windows), *base.shape[mode + 1 :])
        self._starts, self._stops, self._sizes = np.array(extents).T
        self.nbytes = int(self._sizes.sum())
        timely, filled = mode == len(self.shape) - 1, self._sizes > 0
        groups = np.cumsum(np.append(0, self._sizes[filled][:-1])) // max(room // 4, 1)
        starts = self._starts[filled][np.flatnonzero(np.diff(groups, prepend=-1))]
        spans = np.unique([0, *(windows.window_of(starts) if timely else starts), self.shape[-1]])
        most, cells = max(room // 2, _LEAST_BLOCK), math.prod(self.shape[:-1]) * 8 * (len(self.shape) + 1)
        self._blocks = []
        reaches = pairwise((windows.edges[spans] if timely else spans).tolist())
        for (start, stop), slices in zip(reaches, np.diff(spans).tolist(), strict=True):
            parts = -(-min(int(self._sizes[self._within(start, stop)].sum()), cells * slices) // most) or 1
            self._blocks += [(start, stop, part, parts) for part in range(parts)]
        self.spans = spans if len(self._blocks) < len(spans) else None

    def __len__(self) -> int:
        return len(self._blocks)

    def read(self, index: int) -> SparseBlock:
        start, stop, part, parts = self._blocks[index]

        def sums(k: int) -> SparseBlock:
            own = self._base.read(k).to_sparse().between(start, stop).coarsen(self._windows, self._mode)
            if parts == 1:
                return own
            return own.where((own.uniforms(engine.generator(0, "parts")) * parts).astype(int) == part)

        return reduce(SparseBlock.plus, map(sums, self._within(start, stop).tolist() or [0]))

    def _within(self, start: int, stop: int) -> np.ndarray:
        return np.flatnonzero((self._starts < stop) & (self._stops > start) & (self._sizes > 0))
