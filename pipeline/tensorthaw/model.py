"""What fits and estimates return: plain values, with no I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.axes import Axis, Labels, mode_position
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.errors import ConfigError, whole_number
from tensorthaw.formatting import describe
from tensorthaw.metadata import Metadata
from tensorthaw.preprocess.transforms import Transform, ValueTransform, value_transform
from tensorthaw.viewable import Viewable, views

if TYPE_CHECKING:
    from tensorthaw.filesystem.location import Location
    from tensorthaw.tensor import Tensor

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
    preprocessing: tuple[Transform, ...] = field(default=(), kw_only=True)
    metadata: Metadata = field(default_factory=Metadata, kw_only=True)
    masks: tuple[np.ndarray, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", tuple(axis.loaded() for axis in self.axes))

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

    def values(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """The sub-tensor on an index array a mode, on the scale of the tensor that the fit was given."""
        raise NotImplementedError

    def to_tensor(self, *, undo: bool = True, masked: bool = True) -> Tensor:
        """What `reconstruct` gives, as a Tensor."""
        from tensorthaw.preprocess.chain import restore
        from tensorthaw.reconstruction import Evaluated
        from tensorthaw.tensor import Tensor

        source = Evaluated(self.shape, self.loadings[0].dtype, self.values, self.masks if masked else ())
        y = Tensor(source, self.axes, self.metadata, self.preprocessing)
        return restore(y, self.preprocessing) if undo else y

    def reconstruct(self, *, undo: bool = True, masked: bool = True) -> Any:
        """The tensor as the model has it. Only the entries that are read are computed.

        Parameters
        ----------
        undo : bool
            Whether to undo the `preprocessing`, so that values and modes are those of the original data.
        masked : bool
            Whether the cells that were always missing are NaN. Scattered gaps get the model's values anyway.

        Returns
        -------
        xarray.DataArray
            Over a Dask array, with the data's coordinates and attributes.

        Examples
        --------
        >>> model = tt.tucker(np.outer([1.0, 2.0], [3.0, 4.0]), 1)
        >>> model.reconstruct()[1].to_numpy().round(3)
        array([6., 8.])
        """
        from tensorthaw.lazy_array import lazy_array

        return lazy_array(self.to_tensor(undo=undo, masked=masked))

    def transform(self, new: Any, mode: int | str = 0) -> Any:
        """The loadings of new slices of one mode, with the other factors held as they are.

        Parameters
        ----------
        new : Tensor, array or path
            One slice or several, before the model's `preprocessing`. NaN is missing. The other modes are
            matched by name and label, or by position if they have none.
        mode : int or str
            The mode whose slices are new.

        Returns
        -------
        xarray.DataArray
            A row for each new slice and a column for each component, on the scale of that mode's factor.

        Examples
        --------
        >>> model = tt.tucker(np.outer([3.0, 4.0], [1.0, 2.0]), 1)
        >>> model.transform([[5.0, 10.0]], mode=0).to_numpy().round(3)
        array([[1.]])
        """
        return views().place(self, new, mode)

    def save(self, path: Location) -> None:
        """Write the model, for `tensorthaw.load`, and for `open_tensor` to read as the tensor.

        Parameters
        ----------
        path : path or URL
            A folder. A model that is there already is replaced.

        Examples
        --------
        >>> tt.tucker(np.ones((4, 5)), 1).save("model")
        >>> tt.open_tensor("model").shape
        (4, 5)
        """
        views().models.export_model(path, self)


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
    value_transform : str or None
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
    constraint : str or None
        "orthogonal" or "nonnegative", if the components were held to that.
    nonnegative : tuple of int
        The modes whose loadings were held to zero or more.
    diagnostics : Diagnostics
        Gives `corcondia` and `split_half`.
    preprocessing : tuple of Transform
        What was done to the data before the fit was given it, such as the changes of `screen`.
    metadata, masks
        The data's name and attributes, and the cells that were always missing.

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
    value_transform: str | None = None
    rates: bool = False
    stability: np.ndarray | None = None
    identities: tuple[int, ...] | None = None
    value_unit: float | None = None
    dispersion: float | None = None
    constraint: str | None = None
    nonnegative: tuple[int, ...] = ()
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    @property
    def corcondia(self) -> float | None:
        """The core consistency, up to 100."""
        return self.diagnostics.corcondia

    @property
    def split_half(self) -> np.ndarray | None:
        """Each component's congruence between fits of two halves of the data."""
        return self.diagnostics.split_half

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def numbers(self) -> tuple[int, ...]:
        """What tables and reports call the components."""
        return tuple(self.identities or range(1, self.rank + 1))

    @property
    def own_transform(self) -> ValueTransform | None:
        """What `value_transform` and `value_unit` stand for."""
        return value_transform(self.value_transform, self.value_unit)

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """All that lies between the data and the factors, in the order in which it was applied."""
        return (*self.preprocessing, own) if (own := self.own_transform) else self.preprocessing

    def typical_length(self, mode: int) -> float:
        """In a model of rates, the transform is of the value in a window of this many slices."""
        return float(np.median(self.axes[mode].lengths(self.occupied[mode]))) if self.rates else 1.0

    def _per_window(self, values: np.ndarray, slices: Sequence[np.ndarray]) -> np.ndarray:
        """From the sums of the components at some cells to the values that the fit was given."""
        typical = math.prod(map(self.typical_length, range(len(slices))))
        values = own.invert(values * typical) if (own := self.own_transform) else values * typical
        for axis, at in zip(self.axes, slices, strict=True) if self.rates else ():
            values = values * axis.lengths(at.ravel()).reshape(at.shape)
        return values / typical

    def values(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        from tensorthaw.reconstruction import cp_values

        first, *others = (self.rows(mode, index) for mode, index in enumerate(indices))
        return self._per_window(cp_values([first * self.weights, *others]), np.ix_(*indices))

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
        from tensorthaw.preprocess.chain import restore_cells

        slices = _check_cells(cells, self.axes)
        flat, rows, factors = [at.ravel() for at in slices], [], []
        for occupied, loadings, at in zip(self.occupied, self.loadings, flat, strict=True):
            found = np.searchsorted(occupied, at)
            rows.append(np.where(occupied.take(found, mode="clip") == at, found, len(occupied)))
            factors.append(np.vstack([loadings, np.zeros(self.rank)]))
        values = self._per_window(predict([factors[0] * self.weights, *factors[1:]], np.array(rows)), flat)
        return restore_cells(values, flat, self.axes, self.preprocessing).reshape(slices[0].shape)

    def reordered(self, order: Iterable[int], numbers: tuple[int, ...]) -> CPModel:
        """The same model with its components in that order, under those numbers."""
        at = list(order)
        return replace(
            self,
            loadings=tuple(loadings.take(at, axis=1) for loadings in self.loadings),
            weights=self.weights[at],
            stability=None if self.stability is None else self.stability[at],
            identities=numbers,
            diagnostics=self.diagnostics.reordered(at),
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
        quality = f"{self.loss} loss, fit {self.fit:.4f}{'' if self.converged else ', not converged'}"
        return f"CPModel(rank {self.rank} of {describe(self.shape)}, {quality})"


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
        statistics = [it for step in self.preprocessing for it in vars(step).values()]
        return sum(it.nbytes for it in (self.core, *self.loadings, *statistics) if isinstance(it, np.ndarray))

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
