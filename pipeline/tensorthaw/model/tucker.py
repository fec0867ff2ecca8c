"""A Tucker model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.formatting import describe
from tensorthaw.model.factored import Factored
from tensorthaw.preprocess.transforms import Transform


@dataclass(frozen=True, eq=False, repr=False)
class TuckerModel(Factored):
    """A Tucker model: a core, multiplied in each mode by a factor with orthonormal columns.

    Attributes
    ----------
    axes : tuple of Axis
        Each mode's name and labels.
    occupied, loadings : tuple of ndarray
        For each mode, the slices that hold data, and their rows of the factor. `factors` has every row.
    core : ndarray
        Its shape is `ranks`.
    residual : float
        The mean squared error of an observed entry.
    fit : float
        1 - |X - model| / |X|.
    n_iter : int
        The sweeps that the fit took.
    converged : bool
        Whether they stopped gaining before their limit.
    passes : int or None
        How often the fit read all of the data.
    data_bytes : int or None
        The size of the data, uncompressed.
    target_error : float or None
        As it was given.
    preprocessing, metadata, masks
        What was done to the data before the fit, its name and attributes, and the cells always missing.

    Examples
    --------
    >>> tt.tucker(np.random.default_rng(0).random((5, 6, 7)), (2, 3, 4)).core.shape
    (2, 3, 4)
    """

    core: np.ndarray
    residual: float
    fit: float
    n_iter: int
    converged: bool = True
    passes: int | None = None
    data_bytes: int | None = None
    target_error: float | None = None

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.core.shape

    @property
    def relative_error(self) -> float:
        """|X - model| / |X| on the observed entries, after the preprocessing."""
        return 1 - self.fit

    @property
    def nbytes(self) -> int:
        """The size of the core, the factors and the statistics of the preprocessing."""
        return sum(it.nbytes for it in (self.core, *self.loadings)) + statistics_bytes(self.preprocessing)

    @property
    def compression(self) -> float:
        """The data's size over the model's."""
        return (self.data_bytes or math.prod(self.shape) * self.core.itemsize) / self.nbytes

    def values(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        from tensorthaw.reconstruction import tucker_values

        return tucker_values(self.core, [self.rows(mode, index) for mode, index in enumerate(indices)])

    def to_tensorly(self) -> Any:
        from tensorly.tucker_tensor import TuckerTensor

        return TuckerTensor((self.core, list(self.factors)))

    def __repr__(self) -> str:
        quality = f"relative error {self.relative_error:.4g}, compression {self.compression:,.1f}"
        return f"TuckerModel(ranks {self.ranks} of {describe(self.shape)}, {quality})"


def statistics_bytes(preprocessing: Sequence[Transform]) -> int:
    """What a model must keep in order to undo those steps."""
    values = [it for step in preprocessing for it in vars(step).values()]
    return sum(it.nbytes for it in values if isinstance(it, np.ndarray))
