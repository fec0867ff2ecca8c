"""How well components fit a log's sums over windows, from one pass that holds only some of those sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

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
        whole = x.small or x.ndim == 1 or math.prod(map(len, factors)) <= _CELLS_THAT_FIT * most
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
    """Of `most` draws, a combination of labels gets the product of their `shares` of the events.

    It gets at least the share of one of the `events`, and is sure to be drawn if all its labels are `heavy`.
    """

    shares: dict[int, np.ndarray]
    heavy: dict[int, np.ndarray]
    most: float
    events: float

    @classmethod
    def of(cls, factors: Sequence[np.ndarray], mode: int, most: int) -> _Design:
        sizes = np.prod([it.sum(axis=0) for it in factors], axis=0)
        count = max(int((most / 4 / len(factors[mode])) ** (1 / max(len(factors) - 1, 1))), 1)
        labels = (k for k in range(len(factors)) if k != mode)
        totals = {k: factors[k] @ (sizes / factors[k].sum(axis=0).clip(1e-300)) for k in labels}
        events = max(float(sizes.sum()), 1e-300)
        heavy = {k: heaviest(it, count) for k, it in totals.items()}
        return cls({k: it / events for k, it in totals.items()}, heavy, most / 2, events)

    def drawn(self, entries: SparseBlock) -> SparseBlock:
        labels = SparseBlock(entries.coords[list(self.shares)], entries.values, (0,) * len(self.shares))
        return entries.where(labels.uniforms(engine.generator(0, "cells")) < self.chances(entries))

    def in_core(self, entries: SparseBlock) -> np.ndarray:
        return reduce(np.logical_and, (flags[entries.coords[k]] for k, flags in self.heavy.items()))

    def chances(self, entries: SparseBlock) -> np.ndarray:
        shares = reduce(np.multiply, (own[entries.coords[k]] for k, own in self.shares.items()))
        return np.where(
            self.in_core(entries), 1, np.minimum(self.most * np.maximum(shares, 1 / self.events), 1)
        )


def _total(factors: Sequence[np.ndarray]) -> float:
    return float(np.prod([it.sum(axis=0) for it in factors], axis=0).sum())


def _sampled_sums(block: Block, windows: Partition, mode: int, design: _Design | None) -> _Sums:
    entries, seen = block.to_sparse(), []
    if design:
        seen = [np.zeros(len(windows) if k == mode else size, bool) for k, size in enumerate(entries.shape)]
        for k, index in enumerate(entries.coords):
            seen[k][windows.window_of(index) if k == mode else index] = True
        entries = design.drawn(entries)
    return entries.coarsen(windows, mode), seen


def _added(left: _Sums, right: _Sums) -> _Sums:
    return left[0].plus(right[0]), list(map(np.logical_or, left[1], right[1]))
