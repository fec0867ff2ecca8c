"""The first pass over a tensor with missing entries: where they are, and what the others are like."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorthaw.blocks import DenseBlock
from tensorthaw.decompose.tucker.hooi import (
    Fit,
    combination,
    sqnorm,
    values_at,
)
from tensorthaw.decompose.tucker.projection import check_sqnorm
from tensorthaw.errors import DataError
from tensorthaw.grid import ranges
from tensorthaw.masks import Gaps, Masks, Pieces, masked_at
from tensorthaw.reconstruction import Evaluated
from tensorthaw.tensor import Tensor

Indices = Sequence[np.ndarray]
"""A sub-tensor, as a sorted index array a mode."""


@dataclass(frozen=True)
class Survey:
    """What one pass tells of a tensor with missing entries."""

    total: float
    """The sum of squares of the `observed` entries, and `spread` that about their mean."""
    spread: float
    observed: int
    masks: Masks
    scattered: int
    additive: Fit
    """The mean plus an effect of each slice: a smooth first filling."""
    indices: Sequence[Indices]
    samples: list[np.ndarray]
    """The sub-tensors on those `indices`. One that lies wholly in the gaps has the `additive` values."""

    @property
    def steady_mode(self) -> int | None:
        """The longest mode along which no mask varies, but for its empty slices. None without a mask."""
        shape = [len(it) for it in self.additive.factors]
        steady = [k for k in range(len(shape)) if all(it.shape[k] in (1, it.size) for it in self.masks)]
        return max(steady, key=shape.__getitem__, default=None) if self.masks else None

    def masked_fibres(self, mode: int) -> np.ndarray:
        """Which fibres along the `steady_mode` are masked, as an array that broadcasts over the tensor."""
        steady = [mask for mask in self.masks if mask.shape[mode] == 1]
        return masked_at(tuple(steady), [np.arange(len(it)) for it in self.additive.factors])

    @classmethod
    def of(cls, x: Tensor, wanted: Sequence[Indices] = ()) -> Survey:
        gaps, total, *pieces = x.fold(_survey_block, _added, x.time_mode, wanted)
        samples = [it.assemble(list(map(len, at))) for it, at in zip(pieces[x.ndim :], wanted, strict=True)]
        if not (observed := x.size - gaps.count):
            raise DataError("Every entry is missing, so there is nothing to fit.")
        if total or x.nnz:
            check_sqnorm(total)
        sums = [it.assemble([size]) for it, size in zip(pieces, x.shape, strict=False)]
        mean, factors = sums[0].sum() / observed, []
        core = np.zeros((2,) * x.ndim)
        core.flat[0] = mean
        for k, size in enumerate(x.shape):
            counts = x.size // size - gaps.slices.get(k, Pieces()).assemble([size])
            factors.append(np.stack([np.ones(size), (sums[k] - counts * mean) / np.maximum(counts, 1)], 1))
            core[tuple(int(j == k) for j in range(x.ndim))] = 1
        spread = max(total - observed * mean**2, 0.0)
        masks, scattered = gaps.masks(x.shape)
        additive = Fit(core, factors)
        samples = [
            values_at(additive, at) if np.isnan(it).all() else it
            for it, at in zip(samples, wanted, strict=True)
        ]
        return cls(total, spread, observed, masks, scattered, additive, wanted, samples)


def _added(first: list[Any], second: list[Any]) -> list[Any]:
    return list(map(operator.add, first, second))


def _survey_block(block: DenseBlock, time_mode: int | None, wanted: Sequence[Indices]) -> list[object]:
    values, modes = np.where(np.isnan(block.data), np.float64(0), block.data), range(block.data.ndim)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = [Pieces({(block.origin[k],): values.sum(tuple(j for j in modes if j != k))}) for k in modes]
        return [Gaps.of(block, time_mode), sqnorm(values), *sums, *(_picked(block, it) for it in wanted)]


def _picked(block: DenseBlock, indices: Indices) -> Pieces:
    ends = [np.searchsorted(it, [side.start, side.stop]) for it, side in zip(indices, block.box, strict=True)]
    own = [it[a:b] - at for it, (a, b), at in zip(indices, ends, block.origin, strict=True)]
    values = block.data[np.ix_(*own)]
    return Pieces({tuple(int(a) for a, _ in ends): values} if values.size else {})


def masked_difference(first: Fit, second: Fit, masks: Masks) -> float:
    """The sum of squares of two models' difference over the masked cells."""
    both = combination(first, replace(second, core=-second.core), 0.5)
    # Along a mode in which no mask varies, only the factor's Gram matrix counts.
    factors = [
        np.asarray(np.linalg.qr(factor, "r")) if all(mask.shape[k] == 1 for mask in masks) else factor
        for k, factor in enumerate(both.factors)
    ]
    values = partial(values_at, Fit(2 * both.core, factors))
    source = Evaluated(list(map(len, factors)), np.dtype(float), values)
    return source.fold(_masked_sqnorm, operator.add, masks)


def _masked_sqnorm(block: DenseBlock, masks: Masks) -> float:
    return sqnorm(block.data * masked_at(masks, ranges(block.box)))
