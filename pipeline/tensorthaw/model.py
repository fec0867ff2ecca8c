"""What fits and estimates return: plain values, with no I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.axes import Axis, Labels, mode_position
from tensorthaw.errors import ConfigError, whole_number
from tensorthaw.formatting import describe
from tensorthaw.preprocess.transforms import Transform, value_transform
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
    """A CP model: the sum over components r of weights[r] times the outer product of the factors' columns r.

    Attributes
    ----------
    axes : tuple of Axis
        Each mode's name and labels.
    occupied, loadings : tuple of ndarray
        For each mode, the slices that hold data, and their rows of the factor. `factors` has every row.
        Columns have unit length.
    weights : ndarray
        A number for each component. They come heaviest first, unless they keep an earlier model's order.
    fit : float
        1 - |X - model| / |X| on the observed entries, after the transform.
    objective : float
        What the fit minimised: the squared error, or the deviance.
    n_iter : int
        The sweeps of all the data that the best start took.
    converged : bool
        Whether it reached `tol` within `max_iter`.
    loss : str
        The name of the loss.
    transform : str or None
        "log1p" or "binary", if the model is of such a function of the values.
    rates : bool
        Whether the model is of the values per original slice, not per window.
    stability : ndarray or None
        Each component's mean congruence with its best match in the other starts, if there were any.
    identities : tuple of int or None
        The components' numbers, in a job that continues an earlier one.
    value_unit : float or None
        "log1p" is of the values over this. None stands for 1.
    dispersion : float or None
        Of the negative binomial loss: the variance is 1 + `dispersion` times the mean.
    preprocessing : tuple of Transform
        What was done to the data before the fit was given it, such as the changes of `screen`.

    Examples
    --------
    >>> model = tt.cp(np.outer([1.0, 2.0], [3.0, 4.0]), 1)
    >>> model.predict([[0, 1], [1, 1]]).round(3)
    array([4., 8.])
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
    dispersion: float | None = None
    preprocessing: tuple[Transform, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def numbers(self) -> tuple[int, ...]:
        """What tables and reports call the components."""
        return tuple(self.identities or range(1, self.rank + 1))

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """All that lies between the data and the factors, in the order in which it was applied."""
        own = value_transform(self.transform, self.value_unit)
        return (*self.preprocessing, own) if own else self.preprocessing

    def predict(self, cells: Iterable[ArrayLike]) -> np.ndarray:
        """The values that the model expects at some cells, with its `transforms` undone.

        Parameters
        ----------
        cells : sequence of array_like of int
            An array of slices for each mode. They broadcast, as when they index a NumPy array.

        Returns
        -------
        ndarray
            The values, in the data's own unit. If the fit had an `exposure`, they are for an exposure of 1.
        """
        from tensorthaw.blocks.products import predict

        slices = _check_cells(cells, self.axes)
        rows, factors, weights, spans = [], [], self.weights, 1.0
        for axis, occupied, loadings, at in zip(self.axes, self.occupied, self.loadings, slices, strict=True):
            if self.rates:  # a transform is of the value in a window of the typical length
                typical = np.median(axis.lengths(occupied))
                weights, spans = weights * typical, spans * axis.lengths(at.ravel()) / typical
            found = np.searchsorted(occupied, at.ravel())
            rows.append(np.where(occupied.take(found, mode="clip") == at.ravel(), found, len(occupied)))
            factors.append(np.vstack([loadings, np.zeros(self.rank)]))
        values = predict([factors[0] * weights, *factors[1:]], np.array(rows))
        own = value_transform(self.transform, self.value_unit)
        values = (own.invert(values) if own else values) * spans
        for transform in reversed(self.preprocessing):
            values = transform.invert(values)
        return values.reshape(slices[0].shape)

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


def _check_cells(cells: Iterable[ArrayLike], axes: Sequence[Axis]) -> Sequence[np.ndarray]:
    """Slices of one shape for each mode, with negative ones counted from the end."""
    given = list(map(np.asarray, cells))
    if len(given) != len(axes) or any(at.size and at.dtype.kind not in "iu" for at in given):
        names = ", ".join(axis.name for axis in axes)
        raise ConfigError(f"The cells must be given as an array of whole numbers for each mode: {names}.")
    for at, axis in zip(given, axes, strict=True):
        if (outside := at[(at >= len(axis)) | (at < -len(axis))]).size:
            raise ConfigError(f'"{axis.name}" has {len(axis):,} slices, so it has no slice {outside[0]}.')
    try:
        return np.broadcast_arrays(
            *(at.astype(np.int64) % len(axis) for at, axis in zip(given, axes, strict=True))
        )
    except ValueError:
        raise ConfigError(f"Slices of the shapes {[at.shape for at in given]} don't broadcast.") from None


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

    Examples
    --------
    >>> tt.tucker(np.random.default_rng(0).random((5, 6, 7)), (2, 3, 4)).core.shape
    (2, 3, 4)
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
    """A value estimated from a sample, with its 95% interval and what it cost.

    Attributes
    ----------
    value : float
    interval : tuple of float
        The 95% interval's two ends.
    entries_read, bytes_read : int
    samples : tuple of int
        The number of indices drawn in each mode.
    method : str
    notes : tuple of str
        What the method had to change.

    Examples
    --------
    >>> estimate = tt.estimate_residual(np.random.default_rng(0).normal(size=(30, 30, 30)), (2, 2, 2))
    >>> round(float(estimate), 1)
    1.0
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
