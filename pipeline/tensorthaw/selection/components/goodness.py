"""How well components fit a log's sums over windows, from one pass that holds only some of those sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock, products
from tensorthaw.configuration import limits
from tensorthaw.partition import Partition
from tensorthaw.preprocess.pooling import heaviest
from tensorthaw.tensor import Tensor

_Sums = tuple[SparseBlock, list[np.ndarray]]
"""Some of the sums and, unless they are all, a flag for each slice that holds data."""

_BYTES_A_CELL, _LEAST_CELLS = 128, 2**16  # the first with the copies that sorting makes
_CELLS_THAT_FIT = 8  # times the sample: so many possible cells are seldom all filled


@dataclass(frozen=True, eq=False)
class Goodness:
    """The `fit`, 1 - |X - model| / |X|, the Poisson `deviance`, and the `occupied` slices of the sums X.

    If X may be too large to hold, the first two are Horvitz-Thompson estimates from a sample of the
    combinations of labels, and `sums` has only those among the heaviest labels.
    """

    fit: float
    deviance: float
    occupied: tuple[np.ndarray, ...]
    sums: SparseBlock

    @classmethod
    def of(cls, x: Tensor, windows: Partition, mode: int, factors: Sequence[np.ndarray]) -> Goodness:
        """Of `factors`, for the sums of `x` over the `windows` of `mode`."""
        most = max(limits().task_bytes // _BYTES_A_CELL, _LEAST_CELLS)
        whole = x.small or math.prod(map(len, factors)) <= _CELLS_THAT_FIT * most
        design = None if whole else _Design.of(factors, mode, most)
        sums, seen = x.fold(_sampled_sums, _added, windows, mode, design, label="Measuring the fit")
        values, means = sums.values, products.predict(factors, sums.coords).clip(1e-300)
        weights = values / design.chances(sums) if design else values
        sqnorm = max(float(weights @ values), 1e-300)
        squares = sqnorm - 2 * weights @ means + np.prod([it.T @ it for it in factors], axis=0).sum()
        deviance = 2 * float(weights @ (np.log(values / means) - 1) + _total(factors))
        return cls(
            1 - math.sqrt(max(squares, 0) / sqnorm),
            max(deviance, 0.0),
            tuple(map(np.flatnonzero, seen) if design else sums.occupied()),
            sums.where(design.in_core(sums)) if design else sums,
        )


@dataclass(frozen=True, eq=False)
class _Design:
    """A combination of labels is drawn in proportion to its expected events, or surely if all are `heavy`."""

    mode: int
    expected: list[np.ndarray]
    heavy: dict[int, np.ndarray]
    rate: float

    @classmethod
    def of(cls, factors: Sequence[np.ndarray], mode: int, most: int) -> _Design:
        sizes = np.prod([it.sum(axis=0) for it in factors], axis=0)
        count = max(int((most / 4 / len(factors[mode])) ** (1 / max(len(factors) - 1, 1))), 1)
        heavy = {k: heaviest(it @ sizes, count) for k, it in enumerate(factors) if k != mode}
        expected = [it.sum(axis=0, keepdims=True) if k == mode else it for k, it in enumerate(factors)]
        return cls(mode, expected, heavy, most / 2 / max(_total(factors), 1e-300))

    def timeless(self, entries: SparseBlock) -> SparseBlock:
        coords = entries.coords.copy()
        coords[self.mode] = 0
        return SparseBlock(coords, entries.values, entries.shape)

    def in_core(self, entries: SparseBlock) -> np.ndarray:
        return np.all([flags[entries.coords[k]] for k, flags in self.heavy.items()], axis=0)

    def chances(self, entries: SparseBlock) -> np.ndarray:
        """A combination that the model hardly expects is drawn as if it had one event."""
        expected = np.maximum(products.predict(self.expected, self.timeless(entries).coords), 1)
        return np.where(self.in_core(entries), 1, np.minimum(self.rate * expected, 1))


def _total(factors: Sequence[np.ndarray]) -> float:
    return float(np.prod([it.sum(axis=0) for it in factors], axis=0).sum())


def _sampled_sums(block: Block, windows: Partition, mode: int, design: _Design | None) -> _Sums:
    entries, seen = block.to_sparse(), []
    if design:
        seen = [np.zeros(len(windows) if k == mode else size, bool) for k, size in enumerate(entries.shape)]
        for k, slices in enumerate(entries.occupied()):
            seen[k][windows.window_of(slices) if k == mode else slices] = True
        draws = design.timeless(entries).uniforms(engine.generator(0, "cells"))
        entries = entries.where(draws < design.chances(entries))
    return entries.coarsen(windows, mode), seen


def _added(left: _Sums, right: _Sums) -> _Sums:
    return left[0].plus(right[0]), list(map(np.logical_or, left[1], right[1]))
