"""Transforms by a table over some modes, whose entries find their slices by label."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorthaw.axes import Axis, Stacked, label_places
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.formatting import short
from tensorthaw.preprocess.lazy.sources import Changed, dense_source, outer_take
from tensorthaw.preprocess.transforms import Cells, Transform
from tensorthaw.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Tabulated(Transform):
    """`table` has a dimension for each of `axes`, and may have more after them."""

    axes: tuple[Axis, ...]
    table: np.ndarray

    def apply(self, x: Tensor) -> Tensor:
        return self._changed(x, undo=False)

    def undo(self, y: Tensor) -> Tensor:
        return self._changed(y, undo=True)

    @abstractmethod
    def _changed(self, x: Tensor, undo: bool) -> Tensor: ...

    def lookup(self, x: Tensor) -> Lookup:
        """The table, in the order of the modes and labels of `x`."""
        modes = [self.find_mode(x, axis.name) for axis in self.axes]
        places = [self._places(axis, x.axes[k]) for axis, k in zip(self.axes, modes, strict=True)]
        order = np.argsort(modes).tolist()
        table = np.moveaxis(self.table, order, range(len(order)))
        return Lookup(table, sorted(modes), [places[k] for k in order])

    def at_cells(self, cells: Cells) -> np.ndarray:
        """The table's entries for those cells."""
        own = (cells[axis.name] for axis in self.axes)
        return self.table[
            tuple(self._places(known, axis)[at] for known, (axis, at) in zip(self.axes, own, strict=True))
        ]

    def find_mode(self, x: Tensor, name: str) -> int:
        if name not in x.dims:
            raise DataError(f'"{self.name}" was fitted on data with the mode "{name}", which {x} lacks.')
        return x.dims.index(name)

    def _places(self, known: Axis, axis: Axis) -> np.ndarray:
        if isinstance(known, Stacked) and isinstance(axis, Stacked) and len(known.parts) == len(axis.parts):
            parts = np.ix_(*map(self._places, known.parts, axis.parts))
            return np.ravel_multi_index(parts, known.shape).ravel()
        if axis is known or (len(axis) == len(known) and np.array_equal(axis[:], known[:])):
            return np.arange(len(axis))
        places = label_places(known[:], axis[:])
        if (unknown := np.flatnonzero(places < 0)).size:
            raise DataError(
                f'"{axis.name}" has the label {short(axis[unknown[0]])}, which "{self.name}" was not fitted '
                "on. Select the labels of the fitted data first."
            )
        return places


@dataclass(frozen=True, eq=False)
class Lookup:
    """A table over those `modes` of a tensor. `places` has each of their slices' place in it."""

    table: np.ndarray
    modes: Sequence[int]
    places: Sequence[np.ndarray]

    def part(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """The table for a sub-tensor."""
        return outer_take(self.table, [at[indices[k]] for at, k in zip(self.places, self.modes, strict=True)])


@dataclass(frozen=True, eq=False)
class Elementwise(Tabulated):
    """Combines each entry with one number of the table."""

    @abstractmethod
    def operation(self, undo: bool) -> np.ufunc: ...

    def _changed(self, x: Tensor, undo: bool) -> Tensor:
        operation, lookup = self.operation(undo), self.lookup(x)
        if x.sparse and operation in (np.multiply, np.divide):
            return x.apply(partial(_combine_entries, operation, lookup))
        return x.derived(Changed(dense_source(x), partial(_combine, operation, lookup)))

    def undo_cells(self, values: np.ndarray, cells: Cells) -> tuple[np.ndarray, Cells]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return _finite(self.operation(undo=True)(values, self.at_cells(cells))), cells


def _combine(
    operation: np.ufunc, lookup: Lookup, values: np.ndarray, indices: Sequence[np.ndarray]
) -> np.ndarray:
    shape = [size if k in lookup.modes else 1 for k, size in enumerate(values.shape)]
    numbers = np.asarray(lookup.part(indices), values.dtype).reshape(shape)
    if operation is np.divide:
        numbers = np.where(numbers == 0, np.nan, numbers)  # a weight of zero can't be undone
    return operation(values, numbers)


def _combine_entries(
    operation: np.ufunc, lookup: Lookup, values: np.ndarray, indices: Sequence[np.ndarray]
) -> np.ndarray:
    places = (at[indices[k]] for at, k in zip(lookup.places, lookup.modes, strict=True))
    return operation(values, lookup.table[tuple(places)])


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def mode_positions(x: Tensor, modes: int | str | Sequence[int | str]) -> list[int]:
    """The positions of one mode or several, in the order given."""
    listed = [modes] if isinstance(modes, str | int | np.integer) else list(modes)
    positions = list(map(x.mode, listed))
    if len(set(positions)) < len(positions):
        raise ConfigError(f"{modes!r} names a mode twice.")
    return positions
