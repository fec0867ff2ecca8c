"""Which missing entries are masked, such as land in a map of the sea, and which are scattered gaps.

Masked are the slices with no observed entry, and the cells that are missing at every time. Without a time
mode, the mode along which most cells are always missing stands for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorthaw.blocks import DenseBlock
from tensorthaw.tensor import Tensor

Masks = tuple[np.ndarray, ...]
"""Arrays that broadcast over a tensor. A cell is masked if any of them is true there."""

_MAX_FIBRES = 2**24  # of a mode other than the longest, for it to be searched for a mask
_DEVIATIONS = 5  # by which the empty fibres of a mask outnumber those that scattered gaps would leave


class Pieces(dict[tuple[int, ...], np.ndarray]):
    """An array as boxes by their first corner. It is zero elsewhere, and boxes that overlap add up."""

    def __add__(self, other: Pieces) -> Pieces:
        return Pieces(self | {at: self[at] + it if at in self else it for at, it in other.items()})

    def assemble(self, shape: Sequence[int], dtype: type = float) -> np.ndarray:
        return self.add_to(np.zeros(shape, dtype))

    def add_to(self, whole: np.ndarray) -> np.ndarray:
        for origin, values in self.items():
            whole[DenseBlock(values, origin, whole.shape).box] += values
        return whole


@dataclass(frozen=True)
class Gaps:
    """Where some blocks miss entries: how many in each slice, and which fibres are empty within a block."""

    count: int = 0
    slices: dict[int, Pieces] = field(default_factory=dict)
    fibres: dict[int, Pieces] = field(default_factory=dict)

    @classmethod
    def of(cls, block: DenseBlock, time_mode: int | None) -> Gaps:
        missing, shape = np.isnan(block.data), block.shape
        if not (count := int(np.count_nonzero(missing))):
            return cls()
        modes, slices, fibres = range(missing.ndim), {}, {}
        for k in modes:
            slices[k] = Pieces({(block.origin[k],): missing.sum(tuple(j for j in modes if j != k))})
            affordable = shape[k] == max(shape) or math.prod(shape) // shape[k] <= _MAX_FIBRES
            if (k == time_mode or (time_mode is None and affordable)) and (
                empty := missing.all(k, keepdims=True)
            ).any():
                origin = tuple(at * (j != k) for j, at in enumerate(block.origin))
                fibres[k] = Pieces({origin: empty * np.uint32(missing.shape[k])})
        return cls(count, slices, fibres)

    def __add__(self, other: Gaps) -> Gaps:
        slices, fibres = (
            {k: left.get(k, Pieces()) + right.get(k, Pieces()) for k in sorted({*left, *right})}
            for left, right in ((self.slices, other.slices), (self.fibres, other.fibres))
        )
        return Gaps(self.count + other.count, slices, fibres)

    def masks(self, shape: Sequence[int]) -> tuple[Masks, int]:
        """The masks of a tensor with these gaps, and the number of missing entries outside them."""
        if not self.count:
            return (), 0
        size = math.prod(shape)
        empty = [self.slices[k].assemble([n], np.int64) == size // n for k, n in enumerate(shape)]
        kept = [np.flatnonzero(~it) for it in empty]
        cells = math.prod(map(len, kept))
        missing, best, masked = self.count - (size - cells), [], 0
        for k, pieces in self.fibres.items() if missing else ():
            mask = pieces.assemble([*shape[:k], 1, *shape[k + 1 :]], np.uint32) == shape[k]
            length = len(kept[k])
            found = int(mask[np.ix_(*kept[:k], np.zeros(1, int), *kept[k + 1 :])].sum())
            by_chance = cells / length * ((missing - found * length) / (cells - found * length)) ** length
            if found > by_chance + _DEVIATIONS * math.sqrt(by_chance) and found * length > masked:
                best, masked = [mask], found * length
        slices = [
            it.reshape([-1 if j == k else 1 for j in range(len(shape))])
            for k, it in enumerate(empty)
            if it.any()
        ]
        return (*best, *slices), missing - masked


def find_masks(x: Tensor) -> Masks:
    """The cells of `x` that are always missing, from one pass."""
    return () if x.sparse else x.fold(Gaps.of, Gaps.__add__, x.time_mode).masks(x.shape)[0]


def masked_at(masks: Masks, indices: Sequence[np.ndarray]) -> np.ndarray:
    """Which cells of the sub-tensor on `indices` are masked, as an array that broadcasts over it."""
    hidden = np.zeros((1,) * len(indices), bool)
    for mask in masks:
        own = (index if size > 1 else [0] for index, size in zip(indices, mask.shape, strict=True))
        hidden = hidden | mask[np.ix_(*own)]
    return hidden
