"""A CP model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.axes import Axis, mode_position
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.errors import ConfigError, whole_number
from tensorthaw.formatting import describe
from tensorthaw.model.factored import Factored
from tensorthaw.preprocess.transforms import Transform, ValueTransform, value_transform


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
