"""Anomalies and detrending: each cell's series less its least-squares fit on some functions of time."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Axis, calendars
from tensorthaw.axes.calendars import DAY
from tensorthaw.dense_source import DenseSource
from tensorthaw.errors import ConfigError, DataError, one_of, whole_number
from tensorthaw.formatting import counted
from tensorthaw.grid import Box
from tensorthaw.preprocess.lazy.dates import clock_counts
from tensorthaw.preprocess.lazy.sources import Changed, dense_source, float_type
from tensorthaw.preprocess.lazy.statistics import accumulate
from tensorthaw.preprocess.lazy.tables import Lookup, Tabulated
from tensorthaw.preprocess.transforms import Cells, Transform
from tensorthaw.tensor import Tensor

CYCLES = ("day", "week", "year")
_HOUR = DAY // 24
_LENGTHS = {"day": DAY, "week": 7 * DAY}
_FINEST_PHASES = {"day": _HOUR // 12, "week": _HOUR}
_SHORTEST_MONTH = 27 * DAY
_HARMONICS = 6  # as fine as twelve months
_RANK_TOLERANCE = 1e-8  # of a Gram matrix, below which a combination of the functions was not observed
_SOLVES = 2**14  # at a time


@dataclass(frozen=True, eq=False)
class Regression(Tabulated):
    """The `table` has each cell's coefficients last, and NaN for those that no observation fixes.

    A `basis` is a matrix with a row a slice of `mode` and a column a function. For functions that each mark
    a phase, it is each slice's phase.
    """

    mode: str

    @abstractmethod
    def basis(self, axis: Axis) -> np.ndarray: ...

    def fitted(self, x: Tensor) -> Self:
        """The same functions, with the coefficients of `x`. The `table` so far only tells their number."""
        mode, source = self.find_mode(x, self.mode), dense_source(x)
        basis = self.basis(x.axes[mode])
        with engine.serial_blas:
            if basis.ndim == 1:
                table = _phase_means(source, mode, basis, self.table.shape[-1])
            else:
                table = _least_squares(source, mode, basis)
        table = np.moveaxis(table, 0, -1).astype(float_type(source.dtype) if basis.ndim == 1 else float)
        return replace(self, axes=(*x.axes[:mode], *x.axes[mode + 1 :]), table=table)

    def _changed(self, x: Tensor, undo: bool) -> Tensor:
        mode = self.find_mode(x, self.mode)
        change = partial(
            _add_fit, np.add if undo else np.subtract, self.lookup(x), mode, self.basis(x.axes[mode])
        )
        return x.derived(Changed(dense_source(x), change))

    def undo_cells(self, values: np.ndarray, cells: Cells) -> tuple[np.ndarray, Cells]:
        axis, slices = cells[self.mode]
        basis = self.basis(axis)[slices]
        coefficients = np.broadcast_to(self.at_cells(cells), (*values.shape, self.table.shape[-1]))
        if basis.ndim > slices.ndim:
            return values + np.vecdot(coefficients, basis), cells
        return values + np.take_along_axis(coefficients, basis[..., None], -1)[..., 0], cells

    def for_new(self, x: Tensor, mode: str) -> Transform:
        return self if mode == self.mode else self.fitted(x)


@dataclass(frozen=True, eq=False)
class Anomalies(Regression):
    """Subtracts each cell's mean `cycle`: one of `CYCLES`, or a number of slices.

    Its phases count from `origin` and are `width` long. The year's are months, or with a width days; or it
    is a sum of `harmonics`, which are unknown in the months that are `unseen`.
    """

    name = "anomalies"
    cycle: str | int
    origin: float = 0
    width: float = 0
    harmonics: int = 0
    unseen: tuple[int, ...] = ()

    @classmethod
    def plan(cls, axis: Axis, cycle: str | int, smooth: bool = True) -> Anomalies:
        """The transform before it is `fitted`. A series must cover its cycle twice."""
        times = _times(axis)
        step, origin, width, harmonics = typical_step(times), 0.0, 0.0, 0
        if not isinstance(cycle, str):
            count, origin, width = whole_number("cycle", cycle), float(times.min()), step
        elif not axis.has_dates and (one_of("cycle", cycle, CYCLES) == "year" or not axis.is_time):
            raise ConfigError(
                f'"{axis.name}" has no dates, so its {cycle} is unknown. Give it as a number of slices.'
            )
        elif one_of("cycle", cycle, CYCLES) != "year":
            width = min(max(round(step), _FINEST_PHASES[cycle]), DAY)
            count = -(-_LENGTHS[cycle] // width)
        elif step >= _SHORTEST_MONTH:
            count = 12
        elif smooth:
            count, harmonics = 2 * _HARMONICS + 1, _HARMONICS
        else:
            count, width = 12 * 31, DAY
        cycle = cycle if isinstance(cycle, str) else count
        planned = cls((), np.zeros(count), axis.name, cycle, origin, width, harmonics)
        periods, phases = planned._place(axis)
        seen = len(np.unique(periods * (phases.max() + 1) + phases)) / len(np.unique(phases))
        if seen < (1.99 if count > 365 else 2):  # a leap day may come only once
            name = f"a {cycle}" if isinstance(cycle, str) else counted(cycle, "slice")
            raise DataError(
                f'"{axis.name}" is too short for a cycle of {name}: its {counted(len(axis), "slice")} must '
                "cover the cycle twice, or the cycle would take up the data. Give a longer series, choose "
                "a shorter cycle, or remove only the mean with centre."
            )
        return (
            replace(planned, unseen=tuple(np.setdiff1d(range(12), phases).tolist())) if harmonics else planned
        )

    def _place(self, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
        """Each slice's period, and its phase in that."""
        if self.cycle == "year":
            months, offsets = calendars.to_months(*_dates(axis))
            years, phases = np.divmod(months, 12)
            return years, phases * 31 + offsets // DAY if self.width else phases
        if isinstance(self.cycle, str):
            periods, within = np.divmod(_times(axis).astype(np.int64), _LENGTHS[self.cycle])
            return periods, within // int(self.width)
        return np.divmod(np.rint((_times(axis) - self.origin) / self.width).astype(np.int64), self.cycle)

    def basis(self, axis: Axis) -> np.ndarray:
        periods, phases = self._place(axis)
        if not self.harmonics:
            return phases
        counts, calendar = _dates(axis)
        start, end = (calendars.month_starts(12 * (periods + later), calendar) for later in (0, 1))
        angles = np.outer(2 * np.pi * (counts - start) / (end - start), np.arange(1, self.harmonics + 1))
        return np.column_stack(
            [np.where(np.isin(phases, self.unseen), np.nan, 1), np.cos(angles), np.sin(angles)]
        )


def default_cycles(axis: Axis) -> list[str]:
    """The year; and for slices under a day the day, which alone serves a series that is under two years."""
    if not axis.has_dates:
        raise ConfigError(
            f'"{axis.name}" has no dates, so its cycle is unknown. Give the cycle as a number of slices, or '
            "remove only the mean with centre."
        )
    times = _times(axis)
    if len(times) == 1 or (step := typical_step(times)) >= DAY:
        return ["year"]
    return ["day", "year"] if np.ptp(times) + step >= 720 * DAY else ["day"]


@dataclass(frozen=True, eq=False)
class Detrend(Regression):
    """Subtracts each cell's polynomial in time, which runs from -1 to 1 between `first` and `last`."""

    name = "detrend"
    first: float
    last: float

    @classmethod
    def plan(cls, axis: Axis, degree: int) -> Detrend:
        """The transform before it is `fitted`."""
        times = _times(axis)
        if len(np.unique(times)) < whole_number("degree", degree, 1, 8) + 2:
            raise DataError(
                f'"{axis.name}" is too short for a trend of degree {degree}, which would take up all of its '
                f"{counted(len(axis), 'slice')}. Give a longer series, or remove only the mean with centre."
            )
        return cls((), np.zeros(degree + 1), axis.name, float(times.min()), float(times.max()))

    def basis(self, axis: Axis) -> np.ndarray:
        scaled = 2 * (_times(axis) - self.first) / (self.last - self.first) - 1
        return np.polynomial.legendre.legvander(scaled, self.table.shape[-1] - 1)


def _dates(axis: Axis) -> tuple[np.ndarray, str]:
    if not axis.has_dates:
        raise DataError(f'The cycle follows dates, but "{axis.name}" has none.')
    return clock_counts(axis, np.arange(len(axis)))


def _times(axis: Axis) -> np.ndarray:
    """Dates and durations in microseconds, numbers as they are, and for other labels their positions."""
    if axis.has_dates:
        return _dates(axis)[0]
    labels = axis[:]
    if labels.dtype.kind == "m":
        return labels.astype("m8[us]").view(np.int64)
    numeric = labels.dtype.kind in "iuf" and np.isfinite(labels).all()
    return labels.astype(float) if numeric else np.arange(len(axis), dtype=float)


def typical_step(times: np.ndarray) -> float:
    """The mean step, leaving out gaps."""
    steps = np.diff(np.unique(times))
    return float(steps[steps < 1.5 * np.median(steps)].mean()) if len(steps) else 1.0


def _add_fit(
    operation: np.ufunc,
    lookup: Lookup,
    mode: int,
    basis: np.ndarray,
    values: np.ndarray,
    indices: Sequence[np.ndarray],
) -> np.ndarray:
    coefficients, rows = np.moveaxis(lookup.part(indices), -1, 0), basis[indices[mode]]
    fit = coefficients[rows] if basis.ndim == 1 else np.tensordot(rows, coefficients, 1)
    return operation(values, np.moveaxis(fit, 0, mode), out=np.empty(values.shape, values.dtype))


def _other_modes(source: DenseSource, mode: int) -> list[int]:
    return [k for k in range(len(source.shape)) if k != mode]


def _phase_means(source: DenseSource, mode: int, phases: np.ndarray, count: int) -> np.ndarray:
    add = partial(_add_phases, mode, phases)
    table = accumulate(source, _other_modes(source, mode), 2 * count, add, label="Averaging the cycle")
    return table[:count] / np.where(table[count:] > 0, table[count:], np.nan)


def _add_phases(mode: int, phases: np.ndarray, table: np.ndarray, values: np.ndarray, box: Box) -> None:
    values, phases = np.moveaxis(values, mode, 0), phases[box[mode]]
    for phase in np.unique(phases):
        own = values[phases == phase]
        missing = own != own
        own[missing] = 0
        table[phase] += own.sum(0, np.float64)
        table[len(table) // 2 + phase] += len(own) - missing.sum(0, np.int32)


def _least_squares(source: DenseSource, mode: int, basis: np.ndarray) -> np.ndarray:
    """Cells with gaps have normal equations of their own, which take one more pass."""
    kept, count = _other_modes(source, mode), basis.shape[1]
    table = accumulate(source, kept, count + 1, partial(_add_products, mode, basis), label="Fitting in time")
    shape, table = table.shape[1:], table.reshape(count + 1, -1)
    products, seen = table[:-1], table[-1]
    coefficients = np.linalg.pinv(basis.T @ basis, _RANK_TOLERANCE, hermitian=True) @ products
    coefficients[:, seen == 0] = np.nan
    if (gappy := np.flatnonzero((seen > 0) & (seen < len(basis)))).size:
        left, right = np.triu_indices(count)
        add = partial(_add_grams, mode, basis[:, left] * basis[:, right])
        entries = accumulate(source, kept, len(left), add, label="Fitting around gaps").reshape(len(left), -1)
        for cells in np.array_split(gappy, math.ceil(len(gappy) / _SOLVES)):
            grams = np.empty((len(cells), count, count))
            grams[:, left, right] = grams[:, right, left] = entries[:, cells].T
            inverses = np.linalg.pinv(grams, _RANK_TOLERANCE, hermitian=True)
            coefficients[:, cells] = np.einsum("cij,jc->ic", inverses, products[:, cells])
    return coefficients.reshape(count, *shape)


def _add_products(mode: int, basis: np.ndarray, table: np.ndarray, values: np.ndarray, box: Box) -> None:
    seen = values == values
    table[:-1] += np.tensordot(basis[box[mode]], np.where(seen, values, 0), (0, mode))
    table[-1] += seen.sum(mode)


def _add_grams(mode: int, products: Any, table: np.ndarray, values: np.ndarray, box: Box) -> None:
    table += np.tensordot(products[box[mode]], values == values, (0, mode))
