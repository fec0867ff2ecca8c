"""Centring across modes, scaling within them, and weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Stacked
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.formatting import counted, describe, short
from tensorthaw.preprocess.lazy.geography import area_weights
from tensorthaw.preprocess.lazy.sources import dense_source, float_type
from tensorthaw.preprocess.lazy.statistics import means, moments
from tensorthaw.preprocess.lazy.tables import Elementwise
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.tensor import Tensor

_ROUNDING = 4  # units in the last place
_RESIDUE = 1e-13  # of the largest deviation: what rounding leaves of a constant that was subtracted


@dataclass(frozen=True, eq=False)
class Centre(Elementwise):
    """Subtracts the mean across the modes `across`, for each cell of the others."""

    name = "centre"
    across: tuple[str, ...]

    @classmethod
    def fit(cls, x: Tensor, across: Sequence[str]) -> Centre:
        kept = [k for k, name in enumerate(x.dims) if name not in across]
        return cls(tuple(x.axes[k] for k in kept), means(dense_source(x), kept), tuple(across))

    def operation(self, undo: bool) -> np.ufunc:
        return np.add if undo else np.subtract

    def for_new(self, x: Tensor, mode: str) -> Transform:
        return self if mode in self.across else self.fit(x, self.across)


@dataclass(frozen=True, eq=False)
class Scale(Elementwise):
    """Divides each slice of the modes `axes` by its standard deviation."""

    name = "scale"
    keep_constant: bool = False

    @classmethod
    def fit(cls, x: Tensor, within: Sequence[str], keep_constant: bool = False) -> Scale:
        kept, source = [k for k, name in enumerate(x.dims) if name in within], dense_source(x)
        axes, (mean, deviation) = tuple(x.axes[k] for k in kept), moments(source, kept)
        noise = _ROUNDING * np.finfo(float_type(source.dtype)).eps * np.abs(mean)
        if x.preprocessing:
            noise = np.maximum(noise, _RESIDUE * np.nan_to_num(deviation).max())
        if (constant := deviation <= noise).any() and not keep_constant:
            first = zip(axes, np.argwhere(np.atleast_1d(constant))[0], strict=False)
            where = ", ".join(f'"{axis.name}" is {short(axis[at])}' for axis, at in first)
            others = f", as do {counted(int(constant.sum()) - 1, 'other')}" * bool(constant.sum() > 1)
            raise DataError(
                f"{f'The slice where {where}' if axes else 'The tensor'} has constant values{others}, so it "
                "can't be scaled to a standard deviation of 1. Leave such slices out with sel, or leave them "
                "unscaled with keep_constant."
            )
        return cls(axes, np.where(constant | np.isnan(deviation), 1.0, deviation), keep_constant)

    def operation(self, undo: bool) -> np.ufunc:
        return np.multiply if undo else np.divide

    def for_new(self, x: Tensor, mode: str) -> Transform:
        within = [axis.name for axis in self.axes]
        return self.fit(x, within, self.keep_constant) if mode in within else self


@dataclass(frozen=True, eq=False)
class Weights(Elementwise):
    """Multiplies by a table. With `area`, that is the square root of each cell's relative area."""

    name = "weights"
    area: bool = False

    @classmethod
    def by_area(cls, x: Tensor) -> Weights:
        return cls(*area_weights(x), area=True)

    @classmethod
    def of_mode(cls, axis: Axis, weights: Any) -> Weights:
        """From a number for each slice: in their order, or by label in a mapping, Series or DataArray."""
        if hasattr(weights, "dims") and hasattr(weights, "to_series"):
            weights = weights.to_series() if weights.indexes else weights.to_numpy()
        if hasattr(weights, "items"):
            from tensorthaw.preprocess.lazy.selection import find_labels

            labels, numbers = zip(*weights.items(), strict=True) if len(weights) else ((), ())
            weights = np.full(len(axis), np.nan)
            weights[find_labels(axis, labels)] = _numbers(numbers)
            if (lacking := np.flatnonzero(np.isnan(weights))).size:
                raise ConfigError(f'The weights of "{axis.name}" lack the label {short(axis[lacking[0]])}.')
        return cls._checked((axis,), _numbers(weights))

    @classmethod
    def of_array(cls, x: Tensor, weights: Any) -> Weights:
        """From a DataArray over some of the modes, with their labels or more."""
        from tensorthaw.preprocess.lazy.selection import find_labels, labelled_axis

        table, axes = _numbers(weights.to_numpy()), tuple(x.axes[x.mode(dim)] for dim in weights.dims)
        for k, axis in enumerate(axes):
            if axis.name in weights.indexes and not isinstance(axis, Stacked):
                own = labelled_axis(axis, weights.indexes[axis.name].to_numpy())
                table = table.take(find_labels(own, axis[:]), k)
        return cls._checked(axes, table)

    @classmethod
    def _checked(cls, axes: tuple[Axis, ...], table: np.ndarray) -> Weights:
        names, shape = " and ".join(f'"{axis.name}"' for axis in axes), tuple(map(len, axes))
        if table.shape != shape:
            given = describe(table.shape) or "one"
            raise ConfigError(f"The weights of {names} must be {describe(shape)} numbers, not {given}.")
        if np.any(table < 0) or np.isinf(table).any() or not np.any(table > 0):
            raise ConfigError(f"The weights of {names} must be finite, not negative, and not all zero.")
        return cls(axes, table)

    def operation(self, undo: bool) -> np.ufunc:
        return np.divide if undo else np.multiply

    def for_new(self, x: Tensor, mode: str) -> Transform | None:
        """New slices have no weight of their own, but for their area."""
        if mode not in (axis.name for axis in self.axes):
            return self
        return self.by_area(x) if self.area else self if self.axes[1:] else None


def _numbers(weights: Any) -> np.ndarray:
    try:
        return np.array(weights, float)
    except (TypeError, ValueError):
        raise ConfigError(f"The weights must be numbers, not {short(weights)}.") from None
