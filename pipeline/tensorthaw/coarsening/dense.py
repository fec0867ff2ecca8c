"""A dense source's sums over the windows of one mode. A missing entry counts as the mean of its window."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock
from tensorthaw.dense_source import DenseSource
from tensorthaw.formatting import describe
from tensorthaw.grid import Box, Grid, edges, ranges, trailing
from tensorthaw.kernels.series.windows import needs_copy, window_sums
from tensorthaw.partition import Partition
from tensorthaw.source import Memory, Source

T = TypeVar("T")

_COPY_ENTRIES = 2**21

_Parts = dict[tuple[tuple[int, ...], tuple[int, ...]], np.ndarray]
"""By their origin and sides, boxes of `window_sums`: sums, and after them counts of any missing entries."""


def coarsen(source: Source, windows: Partition, mode: int, room: int) -> Source:
    shape = _replace_side(source.shape, mode, len(windows))
    if isinstance(source, DenseSource) and 8 * math.prod(shape) > room:
        return _DenseSums(source, windows, mode)
    engine.check_memory(8 * math.prod(shape), f"A dense tensor of {describe(shape)}")
    parts = source.fold(_of_block, _add_parts, windows, mode)
    total = parts.popitem()[1] if len(parts) == 1 else _assemble([parts], shape)
    return Memory(DenseBlock.of(_impute_missing(total, windows.lengths, mode)))


class _DenseSums(DenseSource):
    """Window sums that are made when they are read, from no more than one of the base's blocks at a time."""

    def __init__(self, base: DenseSource, windows: Partition, mode: int) -> None:
        self._base, self._windows, self._mode = base, windows, mode
        self.chunks = base.chunks and self._over(base.chunks)
        super().__init__(self._over(base.shape), np.dtype(float), self._over(base.tiles))

    def _over(self, sides: tuple[int, ...]) -> tuple[int, ...]:
        """A box that typically covers one of the base's with those sides."""
        return _replace_side(
            sides, self._mode, -(-sides[self._mode] * len(self._windows) // self._windows.size)
        )

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._base.cost(self._beneath(indices))

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self._sum_windows(indices, self._base.pick)

    def box(self, box: Box) -> np.ndarray:
        def read(runs: Sequence[np.ndarray]) -> np.ndarray:
            return self._base.box(tuple(slice(int(run[0]), int(run[-1]) + 1) for run in runs))

        return self._sum_windows(ranges(box), read)

    def _beneath(self, indices: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The base's indices, with every slice of the wanted windows."""
        starts, lengths = (it[indices[self._mode]] for it in (self._windows.edges, self._windows.lengths))
        slices = np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
        return _replace_side(indices, self._mode, slices)

    def _sum_windows(self, indices: Sequence[np.ndarray], read: Callable[..., np.ndarray]) -> np.ndarray:
        beneath, lengths = self._beneath(indices), self._windows.lengths[indices[self._mode]]
        shape, windows = tuple(map(len, beneath)), Partition(np.append(0, lengths.cumsum()))
        cuts = [edges(*mode).tolist() for mode in zip(beneath, self._base.grid.sides, strict=True)]

        def parts() -> Iterator[_Parts]:
            for piece in itertools.product(*map(itertools.pairwise, cuts)):
                values = read([index[a:b] for index, (a, b) in zip(beneath, piece, strict=True)])
                yield _of_block(DenseBlock(values, tuple(a for a, _ in piece), shape), windows, self._mode)

        return _impute_missing(_assemble(parts(), tuple(map(len, indices))), lengths, self._mode)


def _of_block(block: DenseBlock, windows: Partition, mode: int) -> _Parts:
    """A block that the kernel can't take as it lies goes in pieces, so that no copy is large."""
    shape = block.data.shape
    pieces = Grid(shape, trailing(shape, _COPY_ENTRIES) if needs_copy(block.data) else shape)
    summed = partial(_of_piece, block, windows, mode)
    return reduce(_add_parts, engine.map_threads(summed, [pieces.box(k) for k in range(len(pieces))]))


def _of_piece(block: DenseBlock, windows: Partition, mode: int, box: Box) -> _Parts:
    values, origin = block.data[box], [at + side.start for at, side in zip(block.origin, box, strict=True)]
    start, stop = origin[mode], origin[mode] + values.shape[mode]
    first, last = windows.window_of([start, stop - 1]).tolist()
    sums = window_sums(
        values, windows.edges[first : last + 2].clip(start, stop) - start, mode, engine.map_threads
    )
    return {(_replace_side(origin, mode, first), sums.shape[1:]): sums}


def _add_parts(left: _Parts, right: _Parts) -> _Parts:
    """A fold adds the parts of one long window as it goes, so that its memory follows the result."""
    return left | {key: _plus(left[key], part) if key in left else part for key, part in right.items()}


def _plus(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    fewer, more = sorted([one, other], key=len)
    return np.concatenate([more[: len(fewer)] + fewer, more[len(fewer) :]])


def _assemble(parts: Iterable[_Parts], shape: tuple[int, ...]) -> np.ndarray:
    total, depth = np.zeros((2, *shape)), 1  # zeros take no memory until they are touched
    for (origin, sides), part in itertools.chain.from_iterable(each.items() for each in parts):
        box = (slice(at, at + side) for at, side in zip(origin, sides, strict=True))
        total[: len(part), *box] += part
        depth = max(depth, len(part))
    return total[:depth]


def _impute_missing(total: np.ndarray, lengths: np.ndarray, mode: int) -> np.ndarray:
    """The sums, scaled up for their missing entries. A window with no entry at all stays missing."""
    sums, *counts = total
    for missing in counts:
        lengths = np.expand_dims(lengths.astype(float), tuple(k for k in range(sums.ndim) if k != mode))
        with np.errstate(divide="ignore", invalid="ignore"):
            sums *= np.divide(lengths, np.subtract(lengths, missing, out=missing), out=missing)
    return sums


def _replace_side(sides: Sequence[T], mode: int, side: T) -> tuple[T, ...]:
    return (*sides[:mode], side, *sides[mode + 1 :])
