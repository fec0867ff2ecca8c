"""Some slices of a tensor, with their cells, rows and columns numbered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.kernels.cells.entries import distinct, positions, sort_order


@dataclass(frozen=True, eq=False)
class Slices:
    """The occupied slices of a tensor, each as a matrix: its first mode by all the others.

    Slice `numbers[k]` adds `values[e]` to the cell `ids[e]`, for e from `starts[k]` to `starts[k + 1]`.
    Only cells, rows and columns that hold an entry somewhere have a number, and numbers keep their order.
    `coords` has each cell's place in a slice of `shape`.
    """

    numbers: np.ndarray
    starts: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    coords: np.ndarray
    shape: tuple[int, ...]
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(
        cls,
        numbers: np.ndarray,
        starts: np.ndarray,
        coords: np.ndarray,
        values: np.ndarray,
        shape: Sequence[int],
    ) -> Slices:
        """From what `SparseBlock.slices` returns, and the sizes of the other modes."""
        if lacking := max(2 - len(shape), 0):
            coords = np.vstack([coords, np.zeros((lacking, len(values)), np.int64)])
        shape = (*shape, *(1,) * lacking)
        ids, coords = _numbered(coords, shape)
        rows, labels = _numbered(coords[:1], shape[:1])
        columns = _numbered(coords[1:], shape[1:])[0] + labels.size
        # A read-only array is another type to Numba, which would compile every scan again.
        return cls(numbers, starts, ids, np.require(values, None, ["C", "W"]), coords, shape, rows, columns)

    @property
    def nodes(self) -> int:
        return int(self.columns.max(initial=0)) + 1


def _numbered(coords: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's place among the distinct coordinates, and those coordinates."""
    if math.prod(shape) <= 8 * coords.shape[1]:  # a table of all cells saves the sort
        keys = coords[0]
        for indices, size in zip(coords[1:], shape[1:], strict=True):
            keys = keys * size + indices
        used = distinct(keys, math.prod(shape))
        return positions(keys, used), np.array(np.unravel_index(used, shape))
    order, firsts = sort_order(list(coords), shape)
    ids = np.empty(len(order), np.int64)
    ids[order] = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(order)))
    return ids, np.take(coords, order[firsts], axis=1)
