"""A model's values, computed for just the entries that are read."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorthaw.dense_source import DenseSource
from tensorthaw.masks import Masks, masked_at


class Evaluated(DenseSource):
    """The entries that `values(indices)` computes for a sub-tensor, and NaN where they are masked."""

    def __init__(
        self, shape: Sequence[int], dtype: np.dtype, values: Callable[..., np.ndarray], masks: Masks = ()
    ) -> None:
        super().__init__(shape, dtype, (1,) * len(shape))
        self._values, self._masks = values, masks

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return math.prod(map(len, indices)) * self.dtype.itemsize

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        values = self._values(indices).astype(self.dtype, copy=False)
        if self._masks:
            np.copyto(values, np.nan, where=masked_at(self._masks, indices))
        return values


def tucker_values(core: np.ndarray, rows: Sequence[np.ndarray]) -> np.ndarray:
    """The core times some rows of each factor, in double precision, with the modes that shrink it first."""
    from tensorthaw.kernels.algebra.dense import mode_product

    for mode in sorted(
        range(core.ndim), key=lambda k: (1 / len(rows[k]) - 1 / core.shape[k], k), reverse=True
    ):
        core = mode_product(core, rows[mode].T.astype(np.float64, copy=False), mode)
    return core


def cp_values(rows: Sequence[np.ndarray]) -> np.ndarray:
    """The sum of the outer products of the matrices' columns, as one product of the squarest two sides."""
    shape = list(map(len, rows))
    split = min(range(len(shape) + 1), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))
    left, right = (khatri_rao(side, rows[0].shape[1]) for side in (rows[:split], rows[split:]))
    return (left @ right.T).reshape(shape)


def khatri_rao(rows: Sequence[np.ndarray], rank: int) -> np.ndarray:
    """For any rank and type, unlike the kernel of that name, and with nothing to compile."""
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, rank), rows, np.ones((1, rank)))
