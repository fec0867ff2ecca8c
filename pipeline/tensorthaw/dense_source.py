"""What all stored dense tensors share: blocks for a pass, and a gather's division into tasks."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, DenseBlock, Summary
from tensorthaw.configuration import limits
from tensorthaw.engine.cluster import current_client
from tensorthaw.grid import Box, Grid, edges, grown, ranges
from tensorthaw.source import Source

_MAX_TASKS = 512


class DenseSource(Source):
    """A dense tensor stored in `tiles`: boxes, such as files, that are best read by one task."""

    sparse = False
    statistics: Summary | None = None
    """Of the whole tensor, if its store recorded them."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype, tiles: Sequence[int]) -> None:
        self.shape, self.dtype, self.tiles = tuple(map(int, shape)), dtype, tuple(map(int, tiles))
        self.nbytes = math.prod(self.shape) * dtype.itemsize
        self.grid = Grid(self.shape, grown(self.tiles, self.shape, limits().block_bytes // dtype.itemsize))

    @abstractmethod
    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """What `take` returns, read by the calling thread alone."""

    def box(self, box: Box) -> np.ndarray:
        return self.pick(ranges(box))

    def __len__(self) -> int:
        return len(self.grid)

    def read(self, index: int) -> DenseBlock:
        box = self.grid.box(index)
        return DenseBlock(self.box(box), tuple(side.start for side in box), self.shape)

    def whole(self) -> Block:
        """On a cluster the workers read it, since a block may be the sum of far more data."""
        return super().whole() if len(self) == 1 or current_client() else self.read_on_threads()

    def read_on_threads(self) -> DenseBlock:
        """`whole`, filled in place, so that its blocks are never all held beside it."""
        data = np.empty(self.shape, self.dtype)
        boxes = list(map(self.grid.box, range(len(self))))
        with engine.serial_blas:
            engine.map_threads(lambda box: np.copyto(data[box], self.box(box)), boxes)
        return DenseBlock.of(data)

    def summary(self) -> Summary:
        return self.statistics or super().summary()

    def take(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        parts = self._parts(indices)
        if len(parts) == 1:
            return self.pick(indices)
        taken = np.empty([len(index) for index in indices], self.dtype)
        for part, values in zip(parts, engine.map(_pick_part, parts, self, indices), strict=True):
            taken[part] = values
        return taken

    def _parts(self, indices: Sequence[np.ndarray]) -> list[Box]:
        """Boxes of the result, a task each. No two need the same tile."""
        cuts = [edges(index, side) for index, side in zip(indices, self.tiles, strict=True)]
        counts = tuple(len(cut) - 1 for cut in cuts)
        cost = self.cost(indices)
        # Enough tasks for this machine's threads if they are worth starting, and more if they are long.
        tasks = max(
            1,
            min(cost // limits().gather_task_bytes, 4 * engine.thread_count()),
            cost // (2 * limits().block_bytes),
        )
        grid = Grid(counts, grown((1,) * len(counts), counts, math.prod(counts) / min(tasks, _MAX_TASKS)))
        return [
            tuple(slice(cut[side.start], cut[side.stop]) for cut, side in zip(cuts, box, strict=True))
            for box in map(grid.box, range(len(grid)))
        ]


class Applied(DenseSource):
    """Another's entries as `function(values, indices)` gives them, which can be gathered just as well."""

    def __init__(self, base: DenseSource, function: Callable[..., np.ndarray]) -> None:
        super().__init__(base.shape, np.dtype(float), base.tiles)
        self._base, self._function, self.chunks, self.grid = base, function, base.chunks, base.grid

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._base.cost(indices)

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self._apply(self._base.pick(indices), indices)

    def box(self, box: Box) -> np.ndarray:
        return self._apply(self._base.box(box), ranges(box))

    def _apply(self, values: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(self._function(values.astype(float, copy=False), np.ix_(*indices)), float)


def _pick_part(part: Box, source: DenseSource, indices: Sequence[np.ndarray]) -> np.ndarray:
    return source.pick([index[side] for index, side in zip(indices, part, strict=True)])
