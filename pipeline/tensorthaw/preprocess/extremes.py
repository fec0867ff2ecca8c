"""The few cells of a tensor that score highest, in one pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.tensor import Tensor

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]
_BATCH = 2**15


@dataclass(frozen=True)
class Cells:
    """Cells at `coords` (modes by cells), highest score first."""

    coords: np.ndarray
    values: np.ndarray
    scores: np.ndarray

    def top(self, count: int) -> Cells:
        floor = np.partition(self.scores, -count)[-count] if len(self.scores) > count else -np.inf
        near = np.flatnonzero(self.scores >= floor)
        kept = near[np.argsort(-self.scores[near], kind="stable")[:count]]
        return Cells(self.coords[:, kept], self.values[kept], self.scores[kept])


def highest(x: Tensor, count: int, score: Score) -> Cells:
    """By `score(coords, values)`, among a sparse tensor's non-zeros or a dense one's observed entries."""
    return x.fold(_of_block, partial(_merged, count), count, score)


def _of_block(block: Block, count: int, score: Score) -> Cells:
    tops = (Cells(coords, values, score(coords, values)).top(count) for coords, values in _batches(block))
    none = Cells(np.empty((len(block.shape), 0), np.int64), np.empty(0), np.empty(0))
    return reduce(partial(_merged, count), tops, none)


def _batches(block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if isinstance(block, SparseBlock):
        for start in range(0, len(block.values), _BATCH):
            yield block.coords[:, start : start + _BATCH], block.values[start : start + _BATCH]
        return
    flat = block.data.reshape(-1)
    for start in range(0, len(flat), _BATCH):
        seen = start + np.flatnonzero(~np.isnan(flat[start : start + _BATCH]))
        coords = np.array(np.unravel_index(seen, block.data.shape)) + np.array(block.origin)[:, None]
        yield coords, flat[seen].astype(np.float64)


def _merged(count: int, left: Cells, right: Cells) -> Cells:
    parts = zip(vars(left).values(), vars(right).values(), strict=True)
    return Cells(*(np.concatenate(pair, axis=-1) for pair in parts)).top(count)
