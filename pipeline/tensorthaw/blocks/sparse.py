"""Some of the non-zeros of a sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw import engine
from tensorthaw.blocks.summary import Summary
from tensorthaw.kernels.cells import entries
from tensorthaw.kernels.cells.hashing import hash_cells, multipliers
from tensorthaw.partition import Partition

_PART = 2**17


@dataclass(frozen=True, eq=False)
class SparseBlock:
    """Entries at `coords` (int64, modes by entries) in a tensor of `shape`, which may pass 2^63 cells.

    They are sorted by the last mode and then by the others in order, no cell occurs twice, and no value
    (float64) is zero. `of` brings any entries into that form.
    """

    coords: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of(cls, coords: ArrayLike, values: ArrayLike, shape: Sequence[int]) -> SparseBlock:
        shape = tuple(int(size) for size in shape)
        cells, amounts = np.asarray(coords, np.int64), np.asarray(values, np.float64)

        def summed(part: slice) -> SparseBlock:
            return cls(*entries.summed(cells[:, part], amounts[part], shape), shape)

        if len(amounts) < 2 * _PART or (cells[-1, 1:] < cells[-1, :-1]).any():
            return summed(slice(None))
        # In the order of time, as a log's are, they are sorted in parts that fit the cache.
        edges = [*np.unique(np.searchsorted(cells[-1], cells[-1, ::_PART])).tolist(), len(amounts)]
        return _chained(*engine.map_threads(summed, list(map(slice, edges, edges[1:]))))

    @classmethod
    def join(cls, blocks: Sequence[SparseBlock]) -> SparseBlock:
        """The sum of blocks of one tensor."""
        if len(blocks) == 1:
            return blocks[0]
        chained = _chained(*blocks)
        spans = [block.box[-1] for block in blocks if len(block.values)]
        if all(before.stop <= after.start for before, after in pairwise(spans)):
            return chained
        return cls.of(chained.coords, chained.values, chained.shape)

    @property
    def nbytes(self) -> int:
        return self.coords.nbytes + self.values.nbytes

    def summary(self) -> Summary:
        return Summary.of(self.values)

    def to_sparse(self) -> SparseBlock:
        return self

    @property
    def box(self) -> tuple[slice, ...]:
        """A box around the entries, which is tight in the last mode."""
        first, last = self.coords[-1, [0, -1]].tolist() if len(self.values) else (0, 0)
        return (*(slice(0, size) for size in self.shape[:-1]), slice(first, last + 1))

    def alone(self) -> SparseBlock:
        """The block as a whole tensor of its `box`."""
        return self.cropped(self.box[-1].start, self.box[-1].stop)

    def cropped(self, start: int, stop: int) -> SparseBlock:
        """Those slices of the last mode as a tensor of their own."""
        part = self.between(start, stop)
        coords = part.coords.copy()
        coords[-1] -= start
        return SparseBlock(coords, part.values, (*self.shape[:-1], stop - start))

    def where(self, keep: np.ndarray) -> SparseBlock:
        """The entries for which `keep` is true."""
        return SparseBlock(np.compress(keep, self.coords, axis=1), self.values[keep], self.shape)

    def uniforms(self, generator: np.random.Generator) -> np.ndarray:
        """A random number in [0, 1) for each entry: a hash of its cell, whichever block holds it."""
        return hash_cells(np.ascontiguousarray(self.coords), multipliers(generator, len(self.shape)))

    def apply(self, function: Callable[[np.ndarray, Sequence[np.ndarray]], np.ndarray]) -> SparseBlock:
        """With `function(values, indices)` for values. It must take zero to zero."""
        changed = SparseBlock(self.coords, function(self.values, list(self.coords)), self.shape)
        return changed if changed.values.all() else changed.where(changed.values != 0)

    def occupied(self) -> list[np.ndarray]:
        """For each mode, the slices that hold an entry."""
        return [entries.distinct(*mode) for mode in zip(self.coords, self.shape, strict=True)]

    def select(self, indices: Sequence[np.ndarray]) -> SparseBlock:
        """The sub-tensor on a sorted set of indices a mode, renumbered from 0."""
        coords = np.stack([entries.positions(*mode) for mode in zip(self.coords, indices, strict=True)])
        selected = SparseBlock(coords, self.values, tuple(len(index) for index in indices))
        inside = np.all(coords >= 0, axis=0)
        return selected if inside.all() else selected.where(inside)

    def between(self, start: int, stop: int) -> SparseBlock:
        """The entries in those slices of the last mode, without a copy."""
        part = slice(*np.searchsorted(self.coords[-1], [start, stop]))
        return SparseBlock(self.coords[:, part], self.values[part], self.shape)

    def coarsen(self, partition: Partition, mode: int) -> SparseBlock:
        columns, shape = list(self.coords), list(self.shape)
        if mode == len(shape) - 1:
            first, last = partition.window_of([self.box[-1].start, self.box[-1].stop - 1])
            counts = np.diff(np.searchsorted(columns[mode], partition.edges[first : last + 2]))
            columns[mode] = np.repeat(np.arange(first, last + 1), counts)
        else:
            columns[mode] = partition.window_of(columns[mode])
        shape[mode] = len(partition)
        return _summed(columns, self.values, tuple(shape))

    def plus(self, other: SparseBlock) -> SparseBlock:
        """The sum with a later block. Only the slices of the last mode that both reach are added up anew."""
        if not len(other.values):
            return self
        start, stop = other.box[-1].start, self.box[-1].stop
        both = _chained(self.between(start, stop), other.between(start, stop))
        shared = _summed(list(both.coords), both.values, self.shape)
        return _chained(self.between(0, start), shared, other.between(stop, self.shape[-1]))

    def slices(self, mode: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The entries slice by slice along `mode`.

        Returns the occupied slices, where each one's entries start (and the last one's end), the entries'
        coordinates in the other modes, and their values.
        """
        coords, values = self.coords, self.values
        if mode != len(self.shape) - 1:
            order, _ = entries.sort_order([coords[mode]], [self.shape[mode]])
            coords, values = np.take(coords, order, axis=1), values[order]
        starts = np.flatnonzero(np.diff(coords[mode], prepend=-1))
        return coords[mode][starts], np.append(starts, len(values)), np.delete(coords, mode, axis=0), values

    def to_dense(self) -> np.ndarray:
        dense = np.zeros(self.shape)
        dense[tuple(self.coords)] = self.values
        return dense


def _chained(*blocks: SparseBlock) -> SparseBlock:
    coords = np.concatenate([block.coords for block in blocks], axis=1)
    return SparseBlock(coords, np.concatenate([block.values for block in blocks]), blocks[0].shape)


def _summed(columns: list[np.ndarray], values: np.ndarray, shape: tuple[int, ...]) -> SparseBlock:
    """Like `SparseBlock.of`, but with a table in place of the sort where the entries span few cells."""
    first, last = (int(columns[-1].min()), int(columns[-1].max())) if len(values) else (0, 0)
    box = (last + 1 - first, *shape[:-1])
    if math.prod(box) > 4 * len(values):
        return SparseBlock.of(np.stack(columns), values, shape)
    keys = columns[-1] - first
    for column, size in zip(columns, shape[:-1], strict=False):
        keys *= size
        keys += column
    sums = np.bincount(keys, values)
    used = np.flatnonzero(sums != 0)
    slices, *others = np.unravel_index(used, box)
    return SparseBlock(np.stack([*others, slices + first]), sums[used], shape)
