"""Sums of a tensor over all modes but one."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.partition import Partition
from tensorthaw.preprocess.relabelling import Relabelled
from tensorthaw.tensor import Tensor

slice_totals: WeakKeyDictionary[Tensor, dict[int, np.ndarray]] = WeakKeyDictionary()
"""By tensor and mode, each slice's sum, where a pass for another purpose has found it."""


def window_totals(x: Tensor, mode: int, *partitions: Partition) -> list[np.ndarray]:
    """For each partition of `mode`, the sum of the observed entries in each window, all from one pass.

    It takes none if the sums of the mode's slices are in `slice_totals`.
    """
    pieces = Partition(np.unique(np.concatenate([each.edges for each in partitions])))
    if (by_slice := slice_totals.get(x, {}).get(mode)) is not None:
        sums = np.add.reduceat(by_slice, pieces.edges[:-1])
    else:
        source = (
            x.source.base if isinstance(x.source, Relabelled) and mode not in x.source.moves else x.source
        )
        sums = source.fold(block_totals, operator.add, mode, pieces)
    return [np.bincount(each.window_of(pieces.edges[:-1]), sums) for each in partitions]


def margins(x: Tensor) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each mode, the slices that hold data and the sum of each."""
    sums = x.fold(_block_margins, operator.add, x.occupied)
    return list(x.occupied), np.split(sums, np.cumsum(list(map(len, x.occupied)))[:-1])


def _block_margins(block: Block, occupied: Sequence[np.ndarray]) -> np.ndarray:
    modes = ((rows, *_amounts(block, mode)) for mode, rows in enumerate(occupied))
    return np.concatenate([np.bincount(rows.searchsorted(at), sums, len(rows)) for rows, at, sums in modes])


def block_totals(block: Block, mode: int, partition: Partition) -> np.ndarray:
    """One block's part of `window_totals`."""
    slices, sums = _amounts(block, mode)
    return np.bincount(partition.window_of(slices), sums, len(partition))


def _amounts(block: Block, mode: int) -> tuple[np.ndarray, np.ndarray]:
    """Slices of `mode`, which may repeat, and what the block adds to each."""
    if isinstance(block, SparseBlock):
        return block.coords[mode], block.values
    others = tuple(k for k in range(block.data.ndim) if k != mode)
    sums = np.asarray(np.sum(block.data, others, np.float64, where=~np.isnan(block.data)))
    return block.origin[mode] + np.arange(len(sums)), sums
