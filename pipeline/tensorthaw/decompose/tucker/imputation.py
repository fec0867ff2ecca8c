"""Values for an array's missing entries that add little to the rank of any mode."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.decompose.tucker.hooi import Fit, expanded, filled, fit_observed, leading, sqnorm, unfolded
from tensorthaw.decompose.tucker.hosvd import dense_start, fibre_energies
from tensorthaw.decompose.tucker.survey import Survey
from tensorthaw.kernels.algebra.dense import mode_product
from tensorthaw.tensor import Tensor

_GROWTH = 1.4  # of the rank from one model to the next
_STEPS = 3.0, 1.0  # of its sweeps: a long one speeds what moves slowly, and a plain one undoes the overshoot


def imputed(data: np.ndarray, allowed: float, most_rank: int, first: np.ndarray | None = None) -> np.ndarray:
    """`data`, filled from Tucker models of rising rank, until one has a squared error within `allowed`.

    A model of high rank would fit whatever the gaps held at first, so the lower ones go before it.
    They start from the values in `first`, or from the mean.
    """
    if not (gaps := np.isnan(data)).any():
        return data.astype(float, copy=False)
    data, rank = np.where(gaps, np.nanmean(data, dtype=float) if first is None else first, data), 1.0
    factors = [np.full((size, 1), size**-0.5) for size in data.shape]
    while True:
        for step in _STEPS:
            change = expanded(_sweep(data, factors, int(rank)), factors)
            change -= data
            error = sqnorm(change)
            change *= gaps
            error -= sqnorm(change)
            change *= step
            data += change
        if error <= allowed or rank >= most_rank:
            return data
        rank = min(max(rank * _GROWTH, rank + 1), most_rank)


def fit_with_gaps(
    x: Tensor, survey: Survey, ranks: Sequence[int], generator: np.random.Generator, max_iter: int, tol: float
) -> Fit:
    """HOOI on the observed entries of a tensor in memory.

    Sweeps hardly move what fills a mask, so that must be good from the start. Scattered gaps move freely, and
    models of lower rank would only lead them astray.
    """
    whole = filled(x, survey.additive).load()
    whole = imputed(x.load(), 0.0, max(ranks), whole) if survey.masks else whole
    factors = dense_start(whole, fibre_energies(whole), ranks, generator)
    start = Fit(expanded(whole, [it.T for it in factors]), factors)
    return fit_observed(x, start, max_iter, tol)


def _sweep(data: np.ndarray, factors: list[np.ndarray], rank: int) -> np.ndarray:
    """Replace `factors` by ones of that rank, and give their core."""
    for mode, size in enumerate(data.shape):
        partial = data
        for k in sorted(range(data.ndim), key=lambda k: factors[k].shape[1] / len(factors[k])):
            partial = partial if k == mode else mode_product(partial, factors[k], k)
        factors[mode] = leading(unfolded(partial, mode), min(rank, size, math.prod(data.shape) // size))
    return mode_product(partial, factors[-1], data.ndim - 1)
