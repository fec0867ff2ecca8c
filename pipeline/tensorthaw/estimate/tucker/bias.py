"""Bias correction: from one sample's Tucker fit to the whole tensor's residual.

A model fits its sample better than the best model fits the whole. A correction for its degrees of freedom
removes the part of that bias which noise causes. The rest falls as 1 / indices in each mode, so halving a
mode doubles it: a half-sample jackknife estimates it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.decompose.tucker.fit import solve
from tensorthaw.decompose.tucker.hooi import Fit, expanded, fit_complete, fit_observed, sqnorm
from tensorthaw.errors import DataError
from tensorthaw.estimate.costs import INDICES_PER_RANK
from tensorthaw.estimate.tucker.design import ModeSample, Stage
from tensorthaw.estimate.tucker.diagnostics import SampleStatistics, slabs_needed
from tensorthaw.estimate.tucker.variance import marginal, relative_variance, squares
from tensorthaw.formatting import describe
from tensorthaw.kernels.algebra.dense import mode_product
from tensorthaw.tensor import Tensor

EXACT = 1e-22
"""A share of the mean square below which a residual is only rounding."""
_HALF_SWEEPS, _HALF_MASKED_SWEEPS, _HALF_TOL = 4, 25, 5e-4


@dataclass(frozen=True)
class SampleFit:
    """One sample's estimate of the residual: `plain`, and bias-corrected. The rest are relative to it."""

    plain: float
    value: float
    corrections: tuple[float, ...]
    """The logarithm of the overfit that each stage of the sampling caused."""
    variance: float
    dof: float
    imbalance: float
    """The variance that shows only in the fit: one half gains more than the other from a model of its own."""
    spike: float
    """The largest entry's share of the squared error."""
    outlier: float
    """By how much that exceeds the next largest."""
    seen: SampleStatistics
    slabs_needed: tuple[int, ...]


def useful_ranks(ranks: Sequence[Any]) -> list[Any]:
    """A rank above the product of the others adds nothing. Ranks may be arrays that broadcast together."""
    return [np.minimum(rank, math.prod(ranks) // rank) for rank in ranks]


def parameters(shape: Sequence[float], ranks: Sequence[Any]) -> Any:
    """The degrees of freedom of a Tucker model."""
    useful = useful_ranks(ranks)
    return math.prod(useful) + sum(rank * (size - rank) for size, rank in zip(shape, useful, strict=True))


def free_entries(seen: np.ndarray, ranks: Sequence[Any]) -> Any:
    """The entries that are `seen`, less the model's degrees of freedom: the residual degrees of freedom."""
    count, shape = np.count_nonzero(seen), seen.shape
    if count < seen.size:
        shape = tuple(max(1, np.count_nonzero(marginal(seen, [k]))) for k in range(seen.ndim))
    return np.maximum(count - parameters(shape, list(map(np.minimum, ranks, shape))), 1)


def unfitted_share(shape: Sequence[int], ranks: Sequence[Any], seen: np.ndarray) -> Any:
    """The share of noise that a model leaves in a tensor of `shape` that is as incomplete as the sample."""
    sizes = [float(size) for size in shape]
    observed = math.prod(sizes) * np.count_nonzero(seen) / seen.size
    return np.maximum(1 - parameters(sizes, ranks) / observed, 0)


def check_enough(seen: np.ndarray, ranks: Sequence[int]) -> None:
    observed = np.count_nonzero(seen)
    if observed < min(INDICES_PER_RANK * parameters(seen.shape, ranks), 0.9 * seen.size):
        raise DataError(
            f"Only {observed:,} of the sample's {seen.size:,} entries are not missing: too few for the ranks "
            f"{describe(tuple(ranks))}. Raise samples, lower the ranks, or fit the whole tensor with tucker."
        )


def fit_sample(
    data: np.ndarray,
    draws: Sequence[ModeSample],
    shape: Sequence[int],
    ranks: Sequence[int],
    generator: np.random.Generator,
) -> SampleFit:
    """Fit `data`, the float64 sample that `draws` took from a tensor of `shape`."""
    present = ~np.isnan(data)
    check_enough(present, ranks)
    seen, fit = SampleStatistics.of(data, draws), solve(Tensor.of(data), ranks, generator)[0]
    errors = squares(expanded(fit.core, fit.factors) - data)
    floor = EXACT * seen.mean_square / 100 + 1e-300  # keeps the logarithms finite
    error = errors.sum() + floor
    noise, corrections, imbalance = error / free_entries(present, ranks), [], 0.0
    for mode, draw in enumerate(draws):
        by_slice = marginal(errors, [mode]).ravel()
        for stage in draw.stages:
            before, after, free = np.full((3, 2), floor)
            for k, (kept, start) in enumerate(halves(fit, mode, stage)):
                own_error, free[k] = _refit(np.compress(kept, data, mode), start)
                before[k] += by_slice[kept].sum()
                after[k] += own_error
            corrections.append(stage.weight * math.log(noise * free.sum() / after.sum()))
            imbalance += stage.weight * (np.subtract(*np.log(before / after)) / 2) ** 2
    second, largest = np.partition(errors.ravel(), -2)[-2:] / error
    return SampleFit(
        float(error / seen.count),
        float(noise * unfitted_share(shape, ranks, present) * math.exp(max(sum(corrections), 0))),
        tuple(corrections),
        *relative_variance(errors, present, draws),
        imbalance=float(imbalance),
        spike=float(largest),
        outlier=float(largest - second) * (1 - data.size / math.prod(shape)),
        seen=seen,
        slabs_needed=slabs_needed(fit, draws),
    )


def halves(fit: Fit, mode: int, stage: Stage) -> Iterator[tuple[np.ndarray, Fit]]:
    """Masks of the even and of the odd groups, which each stay stratified, with the model on that half."""
    for kept in (stage.groups % 2 == 0, stage.groups % 2 == 1):
        factors = list(fit.factors)
        factors[mode], turn = np.linalg.qr(fit.factors[mode][kept])
        yield kept, Fit(mode_product(fit.core, turn.T, mode), factors)


def _refit(half: np.ndarray, start: Fit) -> tuple[float, float]:
    """The squared error of the half's own model, and the entries that it adds up over."""
    if math.isnan(total := sqnorm(half)):
        fit = fit_observed(Tensor.of(half), start, _HALF_MASKED_SWEEPS, _HALF_TOL)
    else:
        fit = fit_complete(Tensor.of(half), total, start.factors, _HALF_SWEEPS, _HALF_TOL)
    return fit.error, free_entries(~np.isnan(half), fit.core.shape)
