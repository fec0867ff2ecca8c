"""What fits and estimates return: plain values, with no I/O."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Labels, mode_position
from tensorthaw.errors import whole_number
from tensorthaw.formatting import describe
from tensorthaw.viewable import Viewable

# A factor with more rows than this, some of them empty, is handed out as a sparse array.
_DENSE_ROWS = 2**23


@dataclass(frozen=True, eq=False, repr=False)
class Factored(Viewable):
    """A model with a factor a mode. Only slices that hold data have rows; the others' are zero.

    `loadings[k][i]` is the row of slice `occupied[k][i]` of mode k.
    """

    axes: tuple[Axis, ...]
    occupied: tuple[np.ndarray, ...]
    loadings: tuple[np.ndarray, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @cached_property
    def factors(self) -> list[Any]:
        """A matrix a mode, with a row for every slice: NumPy's, or SciPy's COO for a vast, sparse mode."""
        return [_spread(*mode) for mode in zip(self.loadings, self.occupied, self.shape, strict=True)]

    def listed(self, mode: int) -> np.ndarray:
        """The slices that a table of this factor lists: all but the names that have no data.

        Modes with one list of names keep those that have data in either, so that their tables line up.
        """
        axis = self.axes[mode]
        if not isinstance(axis, Labels) or axis.values.dtype.kind not in "OU":
            return np.arange(len(axis))
        twins = [
            slices
            for other, slices in zip(self.axes, self.occupied, strict=True)
            if isinstance(other, Labels) and np.array_equal(other.values, axis.values)
        ]
        return np.unique(np.concatenate(twins))

    def rows(self, mode: int | str, slices: np.ndarray) -> np.ndarray:
        """The rows of one factor for those slices."""
        mode = mode_position(mode, self.dims)
        occupied = self.occupied[mode]
        at = np.minimum(np.searchsorted(occupied, slices), len(occupied) - 1)
        return self.loadings[mode][at] * (occupied[at] == slices)[:, None]


def _spread(loadings: np.ndarray, occupied: np.ndarray, size: int) -> Any:
    if len(occupied) == size:
        return loadings
    rank = loadings.shape[1]
    if size > _DENSE_ROWS:
        from scipy.sparse import coo_array

        where = np.repeat(occupied, rank), np.tile(np.arange(rank), len(occupied))
        return coo_array((loadings.ravel(), where), shape=(size, rank))
    factor = np.zeros((size, rank))
    factor[occupied] = loadings
    return factor


@dataclass(frozen=True, eq=False, repr=False)
class CPModel(Factored):
    """The sum over components r of weights[r] times the outer product of the factors' r-th columns.

    Columns have unit length, and components come heaviest first. `fit` is 1 - |X - model| / |X| on the
    observed entries, after the transform. With `rates`, the model is of X per original slice, not per
    window. `objective` is what the loss minimised: the squared error, or the Poisson deviance.
    `stability` is each component's mean congruence with its match in the other starts, if there were any.
    The transform "log1p" is of the values over `value_unit`, if that is set.
    In a job that continues an earlier one, components keep their old order and, in `identities`, numbers.
    """

    weights: np.ndarray
    fit: float
    objective: float
    n_iter: int
    converged: bool
    loss: str = "gaussian"
    transform: str | None = None
    rates: bool = False
    stability: np.ndarray | None = None
    identities: tuple[int, ...] | None = None
    value_unit: float | None = None

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def numbers(self) -> tuple[int, ...]:
        """What tables and reports call the components."""
        return tuple(self.identities or range(1, self.rank + 1))

    def reordered(self, order: Iterable[int], numbers: tuple[int, ...]) -> CPModel:
        """The same model with its components in that order, under those numbers."""
        at = list(order)
        return replace(
            self,
            loadings=tuple(loadings.take(at, axis=1) for loadings in self.loadings),
            weights=self.weights[at],
            stability=None if self.stability is None else self.stability[at],
            identities=numbers,
        )

    def top(self, mode: int | str, component: int, count: int = 5) -> list[tuple[Any, float]]:
        """The labels of a mode that weigh most in one component, each with its loading."""
        mode = mode_position(mode, self.dims)
        column = self.loadings[mode][:, whole_number("component", component, -self.rank, self.rank - 1)]
        best = np.argsort(-np.abs(column), kind="stable")[: whole_number("count", count, 0)]
        return list(zip(self.axes[mode].take(self.occupied[mode][best]), column[best].tolist(), strict=True))

    def to_tensorly(self) -> Any:
        from tensorly.cp_tensor import CPTensor

        return CPTensor((self.weights, list(self.factors)))

    def __repr__(self) -> str:
        return f"CPModel(rank {self.rank} of {describe(self.shape)}, {self.loss} loss, fit {self.fit:.4f})"


@dataclass(frozen=True, eq=False, repr=False)
class TuckerModel(Factored):
    """A core multiplied in each mode by a factor with orthonormal columns.

    `residual` is the mean squared error of an observed entry, and `fit` is 1 - |X - model| / |X|.
    """

    core: np.ndarray
    residual: float
    fit: float
    n_iter: int

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.core.shape

    def to_tensorly(self) -> Any:
        from tensorly.tucker_tensor import TuckerTensor

        return TuckerTensor((self.core, list(self.factors)))

    def __repr__(self) -> str:
        return f"TuckerModel(ranks {self.ranks} of {describe(self.shape)}, residual {self.residual:.4g})"


@dataclass(frozen=True)
class Estimate(Viewable):
    """A value with its 95% interval, and what it cost.

    `samples` is the number of indices drawn a mode, and `notes` say what the method had to change.
    """

    value: float
    interval: tuple[float, float]
    entries_read: int
    bytes_read: int
    samples: tuple[int, ...]
    method: str
    notes: tuple[str, ...] = ()

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        interval = "95% interval {:.5g} to {:.5g}".format(*self.interval)
        return f"{type(self).__name__}({self.value:.5g}, {interval}, from {self.entries_read:,} entries)"
