"""Sums of a tensor over all modes but one."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor


def window_totals(x: Tensor, mode: int, *partitions: Partition) -> list[np.ndarray]:
    """For each partition of `mode`, the sum of the observed entries in each window, all from one pass."""
    pieces = Partition(np.unique(np.concatenate([each.edges for each in partitions])))
    sums = x.fold(_block_totals, operator.add, mode, pieces)
    return [np.bincount(each.window_of(pieces.edges[:-1]), sums) for each in partitions]


def margins(x: Tensor) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each mode, the slices that hold data and the sum of each."""
    sums = x.fold(_block_margins, operator.add, x.occupied)
    return list(x.occupied), np.split(sums, np.cumsum(list(map(len, x.occupied)))[:-1])


def _block_margins(block: Block, occupied: Sequence[np.ndarray]) -> np.ndarray:
    modes = ((rows, *_amounts(block, mode)) for mode, rows in enumerate(occupied))
    return np.concatenate([np.bincount(rows.searchsorted(at), sums, len(rows)) for rows, at, sums in modes])


def _block_totals(block: Block, mode: int, partition: Partition) -> np.ndarray:
    slices, sums = _amounts(block, mode)
    return np.bincount(partition.window_of(slices), sums, len(partition))


def _amounts(block: Block, mode: int) -> tuple[np.ndarray, np.ndarray]:
    """Slices of `mode`, which may repeat, and what the block adds to each."""
    if isinstance(block, SparseBlock):
        return block.coords[mode], block.values
    others = tuple(k for k in range(block.data.ndim) if k != mode)
    sums = np.asarray(np.nansum(block.data, others, np.float64))
    return block.origin[mode] + np.arange(len(sums)), sums
