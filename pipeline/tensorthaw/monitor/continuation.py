"""Carrying windows that were chosen earlier on to data that has grown since."""

from __future__ import annotations

import dataclasses

import numpy as np

from tensorthaw.granularity.fixed import fixed_candidates
from tensorthaw.granularity.levels import Boundary, Level
from tensorthaw.granularity.search import search_granularity
from tensorthaw.partition import Partition
from tensorthaw.preprocess.screening import Screen
from tensorthaw.tensor import Tensor

# The old time that is searched with the new, to learn components and a penalty from, ends at either limit.
_CONTEXT_WINDOWS, _CONTEXT_ENTRIES = 64, 200_000


def continued(x: Tensor, level: Level, shift: int, seed: int) -> Level:
    """`level`, whose slice 0 is slice `shift` of `x`, over all of `x`. No old boundary moves.

    New slices are cut at the same fixed width, or else where they change.
    """
    mode, size = level.mode, x.shape[level.mode]
    first, *inner, end = level.partition.edges + shift
    kept = np.array([edge for edge in inner if 0 < edge < size], np.int64)
    last = kept[-1] if len(kept) else 0
    boundaries = [
        dataclasses.replace(it, at=it.at + shift) if it.mode == mode else it for it in level.boundaries
    ]
    cuts = np.empty(0, np.int64)
    if level.method == "fixed" and len(level.partition) > 1:
        width = level.name.split(" x ")[-1].replace(",", "").split()[0]  # "3h", or "1,024 slices"
        cuts = fixed_candidates(x, mode=mode, widths=width)[0][1].edges
        cuts = cuts[(cuts <= first) | (cuts > last)]
    elif size > end:
        reach = max(int(size * _CONTEXT_ENTRIES / x.nnz), 4 * int(size - end))
        start = max(int(kept[-_CONTEXT_WINDOWS]) if len(kept) >= _CONTEXT_WINDOWS else 0, size - reach)
        # A change just after the last boundary would be that same one, placed a little differently.
        found = [it for it in _changes(x, mode, start, seed) if it.at > last + min((end - last) // 2, 8)]
        cuts = np.array([it.at for it in found], np.int64)
        boundaries += found
    partition = Partition(np.unique(np.concatenate([[0, size], kept, cuts])))
    inside = tuple(it for it in boundaries if it.mode != mode or 0 < it.at < size)
    return dataclasses.replace(level, partition=partition, boundaries=inside)


def _changes(x: Tensor, mode: int, start: int, seed: int) -> list[Boundary]:
    """The change points from slice `start` on. They name no components: theirs are not the old search's."""
    tail = Screen(span=(start, x.shape[mode])).apply(x).resident()
    if not tail.nnz:
        return []
    found = search_granularity(tail, method="changepoints", mode=mode, seed=seed).best.boundaries
    return [Boundary(mode, start + it.at, it.strength, (), ()) for it in found]
