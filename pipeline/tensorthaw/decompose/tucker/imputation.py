"""Values for an array's missing entries that add little to the rank of any mode."""

from __future__ import annotations

import math

import numpy as np

from tensorthaw.decompose.tucker.hooi import expanded, leading, sqnorm, unfolded
from tensorthaw.kernels.dense import mode_product

_GROWTH, _SWEEPS = 1.4, 2  # of the rank from one model to the next, and the sweeps of each
_RELAXATION = 1.9  # any step under twice the plain one lowers the error


def imputed(data: np.ndarray, allowed: float, most_rank: int) -> np.ndarray:
    """`data`, filled from Tucker models of rising rank, until one has a squared error within `allowed`.

    A model of high rank would fit whatever the gaps held at first, so the lower ones go before it.
    """
    if not (gaps := np.isnan(data)).any():
        return data
    data, rank = np.where(gaps, np.nanmean(data), data), 1.0
    factors = [np.full((size, 1), size**-0.5) for size in data.shape]
    while True:
        for _ in range(_SWEEPS):
            change = expanded(_sweep(data, factors, int(rank)), factors)
            change -= data
            error = sqnorm(change)
            change *= gaps
            error -= sqnorm(change)
            change *= _RELAXATION
            data += change
        if error <= allowed or rank >= most_rank:
            return data
        rank = min(max(rank * _GROWTH, rank + 1), most_rank)


def _sweep(data: np.ndarray, factors: list[np.ndarray], rank: int) -> np.ndarray:
    """Replace `factors` by ones of that rank, and give their core."""
    for mode, size in enumerate(data.shape):
        partial = data
        for k in sorted(range(data.ndim), key=lambda k: factors[k].shape[1] / len(factors[k])):
            partial = partial if k == mode else mode_product(partial, factors[k], k)
        factors[mode] = leading(unfolded(partial, mode), min(rank, size, math.prod(data.shape) // size))
    return mode_product(partial, factors[-1], data.ndim - 1)
