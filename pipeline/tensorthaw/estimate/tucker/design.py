"""Which indices an estimate reads: a few a mode, evenly spread, and on chunked stores in slabs.

Nothing here takes time or memory that follows a mode's size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Stage:
    """One level of a mode's sampling: the group of each drawn index, counted from 0 along the mode.

    Bias and variance fall as 1 / groups, and count by `weight`, which is 0 if no group was left undrawn.
    """

    groups: np.ndarray
    weight: float

    @property
    def count(self) -> int:
        return int(self.groups[-1]) + 1

    def sums(self, values: np.ndarray, mode: int) -> np.ndarray:
        """The sums over each group along `mode`."""
        if self.count == values.shape[mode]:
            return values
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.groups, prepend=-1)), mode)


@dataclass(frozen=True)
class ModeSample:
    """The indices drawn from one mode, and how: as slabs if it was by slabs, and then within them."""

    indices: np.ndarray
    stages: tuple[Stage, ...]

    @property
    def slabs(self) -> Stage | None:
        return self.stages[0] if len(self.stages) > 1 else None


@dataclass(frozen=True)
class Design:
    """For each mode, how many indices to draw, from how many slabs, of which side (1 for no slabs)."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]
    slabs: tuple[int, ...]
    sides: tuple[int, ...]

    @classmethod
    def of(
        cls, shape: Sequence[int], sizes: Sequence[int], chunks: Sequence[int], slabs: Sequence[int]
    ) -> Design:
        """With that many slabs of chunks a mode, or as many as the indices need, if it spares reading."""
        modes = []
        for size, wanted, side, count in zip(shape, sizes, chunks, slabs, strict=True):
            needed = max(count, -(-(wanted - 1) // side) + 1)  # the last slab may be one slice thin
            spares = needed < min(wanted, -(-size // side))
            modes.append((wanted, needed, side) if spares else (wanted, wanted, 1))
        return cls(tuple(shape), *zip(*modes, strict=True))

    @property
    def whole(self) -> bool:
        return self.sizes == self.shape

    @property
    def by_slabs(self) -> bool:
        return max(self.sides) > 1

    @property
    def name(self) -> str:
        return "slabs" if self.by_slabs else "stratified"

    def draw(self, generator: np.random.Generator) -> list[ModeSample]:
        draws = []
        for size, count, slabs, side in zip(self.shape, self.sizes, self.slabs, self.sides, strict=True):
            available, unseen = -(-size // side), 1 - count / size
            starts = stratified_indices(available, slabs, generator) * side
            if side == 1:
                draws.append(ModeSample(starts, (Stage(np.arange(count), unseen),) if unseen else ()))
                continue
            slab, offset = np.divmod(
                stratified_indices(int(np.minimum(side, size - starts).sum()), count, generator), side
            )
            outer = Stage(np.unique(slab, return_inverse=True)[1], 1 - slabs / available)
            inner = Stage(np.arange(count), max(unseen - outer.weight, 0.0))
            draws.append(ModeSample(starts[slab] + offset, (outer, inner)))
        return draws

    def draw_independently(self, generator: np.random.Generator) -> list[ModeSample]:
        """As Hayashi and Yoshida do: uniformly, with replacement. A short mode is still taken whole."""
        return [
            ModeSample(generator.integers(size, size=count), (Stage(np.arange(count), 1.0),))
            if count < size
            else ModeSample(np.arange(size), ())
            for size, count in zip(self.shape, self.sizes, strict=True)
        ]


def stratified_indices(size: int, count: int, generator: np.random.Generator) -> np.ndarray:
    """One index from each of `count` equal strata, all distinct, and every index equally likely.

    An index that lies across two strata, if the first passed it over, gets a better chance in the second.
    """
    chosen, width = [-1], size / count
    for stratum, (first, second) in enumerate(generator.random((count, 2)).tolist()):
        shared, spent = divmod(stratum * size, count)
        left = 1 - spent / count
        if chosen[-1] != shared and first * (width - 1 + left) <= left:
            chosen.append(shared)
        else:
            chosen.append(min(shared + 1 + int(second * (width - left)), ((stratum + 1) * size - 1) // count))
    return np.array(chosen[1:], np.int64)
