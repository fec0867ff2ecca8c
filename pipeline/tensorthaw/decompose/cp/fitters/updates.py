"""How one factor's rows are updated, given the other factors. A rule is small, and goes to the blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks.unfoldings import pieces, times
from tensorthaw.decompose.operands.operand import LONG
from tensorthaw.kernels.algebra import simd, sparse, updates


@dataclass(frozen=True)
class LeastSquares:
    """Row i solves its normal equations, whose matrix is `grams[classes[i]]`."""

    grams: np.ndarray
    classes: np.ndarray
    rank: int
    nonnegative: bool

    def __call__(self, old: np.ndarray, target: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        if len(self.grams) > 1:
            members = sparse.group(self.classes[rows], len(self.grams))
            return updates.solve_classes(target, self.grams, *members, self.rank, old, self.nonnegative)
        if old.size >= LONG and not self.nonnegative:
            inverse = simd.table(*self.grams[0].shape)
            if updates.invert(self.grams[0], self.rank, 0.0, inverse):
                return times(target, inverse, self.rank)
        new = simd.table(*old.shape)
        solve = updates.nonnegative_least_squares if self.nonnegative else updates.least_squares
        if new.size < LONG:
            solve(target, self.grams[0], self.rank, old, new)
        else:
            parts = pieces(len(new), new.size * 2 // LONG)
            engine.map_threads(
                lambda at: solve(target[at], self.grams[0], self.rank, old[at], new[at]), parts
            )
        return new


@dataclass(frozen=True)
class Rates:
    """Row i is its expected counts over `exposures[classes[i]]`: see `updates.poisson_rates`."""

    exposures: np.ndarray
    classes: np.ndarray
    prior: np.ndarray
    floor: float

    def __call__(self, old: np.ndarray, ratios: np.ndarray | None, rows: slice = slice(None)) -> np.ndarray:
        return updates.poisson_rates(old, ratios, self.exposures, self.classes[rows], self.prior, self.floor)
