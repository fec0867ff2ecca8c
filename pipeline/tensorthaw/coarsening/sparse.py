"""A sparse source's sums over the windows of one mode."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.formatting import describe
from tensorthaw.partition import Partition
from tensorthaw.source import Memory, Source

_LEAST_SHARE = 1 / 4

_Sums = tuple[SparseBlock | None, list[int]]
"""Some blocks' window sums, unless they grew too large to keep, and the bytes of each block's own."""


def coarsen(source: Source, windows: Partition, mode: int, room: int) -> Source:
    if len(source) == 1:
        return Memory(source.collect(SparseBlock.coarsen, windows, mode))
    kept = partial(_keep_if_small, math.inf if source.spans is None else room, len(source))
    sums, sizes = source.fold(_sparse_sums, partial(_add_sparse, kept), kept, windows, mode)
    return _SparseSums(source, windows, mode, sizes, room) if sums is None else Memory(sums)


def _keep_if_small(room: float, blocks: int, sums: SparseBlock, sizes: list[int]) -> _Sums:
    """Sums are dropped once they outgrow their blocks' share of the room, before they can fill a worker."""
    span = sums.box[-1]
    finished = sums.between(span.start + 1, span.stop - 1)  # other blocks may share the two outer slices
    if sums.nbytes > room or finished.nbytes > room * max(len(sizes) / blocks, _LEAST_SHARE):
        return None, sizes
    engine.check_memory(sums.nbytes, f"A sparse tensor of {describe(sums.shape)}")
    return sums, sizes


def _sparse_sums(block: SparseBlock, kept: Callable[..., _Sums], windows: Partition, mode: int) -> _Sums:
    sums = block.coarsen(windows, mode)
    return kept(sums, [sums.nbytes])


def _add_sparse(kept: Callable[..., _Sums], left: _Sums, right: _Sums) -> _Sums:
    sizes = left[1] + right[1]
    return (None, sizes) if left[0] is None or right[0] is None else kept(left[0].plus(right[0]), sizes)


class _SparseSums(Source):
    """The window sums of a sparse source that has `spans`, in blocks of whole windows."""

    sparse = True
    spans: np.ndarray

    def __init__(self, base: Source, windows: Partition, mode: int, sizes: list[int], room: int) -> None:
        self._base, self._windows, self._mode = base, windows, mode
        self.shape = (*base.shape[:mode], len(windows), *base.shape[mode + 1 :])
        self.nbytes = sum(sizes)
        self._base_spans = np.asarray(base.spans)
        groups = np.cumsum([0, *sizes[:-1]]) // max(room // 4, 1)
        starts = self._base_spans[np.flatnonzero(np.diff(groups, prepend=-1))]
        timely = mode == len(self.shape) - 1
        self.spans = np.unique([*(windows.window_of(starts) if timely else starts), self.shape[-1]])
        self._reach = windows.edges[self.spans] if timely else self.spans

    def __len__(self) -> int:
        return len(self.spans) - 1

    def read(self, index: int) -> SparseBlock:
        start, stop = self._reach[index : index + 2]
        within = np.flatnonzero((self._base_spans[:-1] < stop) & (self._base_spans[1:] > start))
        parts = (self._base.read(k).to_sparse().between(start, stop) for k in within.tolist())
        return reduce(SparseBlock.plus, (part.coarsen(self._windows, self._mode) for part in parts))
