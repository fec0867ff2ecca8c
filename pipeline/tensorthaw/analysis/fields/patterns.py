"""The patterns of a field's anomalies: orthogonal ones for a map or a matrix, and otherwise CP."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.fields.anomalies import (
    describe_kept,
    describe_removed,
    masked_modes,
    removed_cycles,
    removed_freedom,
    with_evident_cycles,
    with_stacked_cells,
    without_baseline,
)
from tensorthaw.analysis.fields.field import Field
from tensorthaw.analysis.methods import DEGENERATE, Fitted, Method, Plain, heaviest
from tensorthaw.analysis.options import MAX_RANK, ModelOptions
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.decompose.eof.fit import Orthogonal, fit_orthogonal
from tensorthaw.formatting import counted
from tensorthaw.granularity.levels import Level
from tensorthaw.model import CPModel
from tensorthaw.preprocess.lazy.geography import find_grid, unstacked
from tensorthaw.preprocess.values import ValueScale, is_gridded
from tensorthaw.tensor import Tensor

_SETTINGS = {"loss": "gaussian", "nonnegative": False, "transform": None, "value_unit": None, "rates": False}
_TWICE = 1.95
_COAST = 0.05  # of the cells
_ROUNDING = 1e-13  # of the data's norm: what its mean and cycle leave of data that is nothing else


def is_field(x: Tensor, scale: ValueScale, options: ModelOptions) -> bool:
    """Whether `x` is measurements, or values on a map, and the options leave least squares free."""
    free = (
        options.loss in ("auto", "gaussian")
        and options.transform in ("auto", "none", None)
        and not options.nonnegative
        and options.rates is None
        and options.rank != "autoten"
    )
    if not free or x.ndim == 1:
        return False
    if not x.sparse and find_grid(x):
        return scale.kind != "counts" or is_gridded(x)
    return is_gridded(x) and (not scale.poisson or bool(x.summary.missing))


def field_of(anomalies: Tensor, time: str, shares: np.ndarray, method: str) -> Field:
    others = unstacked([axis for axis in anomalies.axes if axis.name != time])
    unnamed = method == "orthogonal" and len(others) == 2 and all(axis.ordered for axis in others)
    grid = tuple(axis.name for axis in find_grid(anomalies) or others * unnamed)
    about = describe_removed(anomalies, time), method, grid, anomalies.metadata
    return Field(anomalies.axes, anomalies.mode(time), anomalies.preprocessing, shares, *about)


def orthogonal_patterns(
    anomalies: Tensor, time: str, rank: int | None, max_rank: int, seed: int, rounding: float = 0
) -> tuple[Orthogonal, Field]:
    """The EOFs of a centred tensor, over time and its other modes as one."""
    stacked = with_stacked_cells(anomalies, time)
    at, removed = stacked.mode(time), removed_freedom(anomalies, time)
    found = fit_orthogonal(
        anomalies,
        anomalies.mode(time),
        stacked.axes[1 - at],
        rank,
        max_rank,
        removed=removed,
        rounding=rounding,
        seed=seed,
    )
    if model := found.model:
        step = -1 if at else 1
        turned = {name: getattr(model, name)[::step] for name in ("axes", "occupied", "loadings")}
        model = dataclasses.replace(
            model, **turned, preprocessing=stacked.preprocessing, metadata=stacked.metadata
        )
        model = dataclasses.replace(model, masks=_masks(model))
    shares = found.shares[: model.rank if model else 0]
    return dataclasses.replace(found, model=model), field_of(stacked, time, shares, "orthogonal")


def _masks(model: CPModel) -> tuple[np.ndarray, ...]:
    """The rows and the columns that have no data."""
    rows, columns = (
        np.bincount(at, minlength=size) == 0 for at, size in zip(model.occupied, model.shape, strict=True)
    )
    return tuple(mask for mask in (rows[:, None], columns[None]) if mask.any())


@dataclass(frozen=True, eq=False)
class Patterns(Method):
    """`x` is the `anomalies` on the model's modes, of which `time` names one.

    If it `is_matrix`, the cells are one mode. Anomalies with a norm of no more than `rounding` are none.
    """

    anomalies: Tensor
    time: str
    is_matrix: bool
    rounding: float

    @classmethod
    def of(
        cls, x: Tensor, level: Level, scale: ValueScale, options: ModelOptions, seed: int, auto_cycle: bool
    ) -> Patterns:
        """Unless the cycles were left to the search (`auto_cycle`), one that is too long is an error."""
        time, cycles = x.dims[level.mode], list(level.cycles)
        if auto_cycle:
            cycles = with_evident_cycles(x, time, cycles, level.timeline(x).possible_cycles(_TWICE))
        anomalies = without_baseline(x.resident(), time, cycles, strict=not auto_cycle)
        if is_matrix := _is_matrix(x, time):
            shaped = with_stacked_cells(anomalies, time)
        else:
            shaped = anomalies = anomalies.resident()
        return cls(shaped, level, scale, options, seed, anomalies, time, is_matrix, _ROUNDING * x.norm())

    @property
    def settings(self) -> dict[str, Any]:
        return dict(_SETTINGS)

    def fit(self) -> Fitted:
        if self.is_matrix:
            return Fitted(self._orthogonal(), [], self)
        if self.x.small and self.x.norm() <= self.rounding:
            return Fitted(self._of_cp(None, "No structure: nothing varies."), [], self)
        if (found := self._plain.fit_model(may_give_up=True)) is None:
            stacked = dataclasses.replace(self, x=with_stacked_cells(self.x, self.time))
            analysis = stacked._orthogonal()
            return Fitted(
                dataclasses.replace(analysis, reason=f"{DEGENERATE}. {analysis.reason}"), [], stacked
            )
        model, reason, scores = found
        return Fitted(self._of_cp(model, reason), scores, self)

    def refit(self, old: CPModel, settings: dict[str, Any]) -> Analysis:
        return self._of_cp(self._plain.refit_model(old, self.settings), "")

    @cached_property
    def _plain(self) -> Plain:
        options = self.options.model_copy(update={"loss": "gaussian", "transform": "none"})
        return Plain(self.x, None, ValueScale("measurements", self.scale.unit), options, self.seed)

    def _orthogonal(self) -> Analysis:
        rank = self.options.rank if isinstance(self.options.rank, int) else None
        most = self.options.max_rank or MAX_RANK
        found, field = orthogonal_patterns(self.anomalies, self.time, rank, most, self.seed, self.rounding)
        if not (model := found.model):
            reason = f"No structure: without {field.removed}, no pattern stands out from the noise."
            return self._analysis(None, field, reason)
        reason = (
            f"Without {field.removed}, {counted(model.rank, 'orthogonal pattern')} (EOFs) "
            f"hold{'s' * (model.rank == 1)} {field.shares.sum():.1%} of the variance"
            f"{', weighted by area' * field.weighted}. "
        )
        if rank:
            reason += "That is the rank that the job asks for."
        elif model.rank == most:
            reason += "That is the largest rank allowed: raise max_rank to look for more."
        elif model.rank < found.significant:
            reason += "The next ones are too close in variance to be told apart (North's rule)."
        else:
            reason += "No further one stands out from the noise."
        if not model.converged:
            reason += (
                f" The fit had not converged after {model.n_iter} passes: the last patterns may be mixed."
            )
        if kept := describe_kept(self.anomalies, self.time):
            reason += f" {kept}"
        return self._analysis(model, field, reason)

    def _of_cp(self, model: CPModel | None, reason: str) -> Analysis:
        field = field_of(self.x, self.time, _shares(model) if model else np.zeros(0), "cp")
        return self._analysis(model, field, f"{reason} The model is of what is left without {field.removed}.")

    def _analysis(self, model: CPModel | None, field: Field, reason: str) -> Analysis:
        assert self.level
        x, modes = self.x, [k for k in range(self.x.ndim) if k != field.time]
        if model:
            rows = [model.rows(k, np.arange(size)) for k, size in enumerate(x.shape)]
            groups = [heaviest(model, k, np.arange(x.shape[k]), None) for k in modes]
            sizes, values = model.weights, rows[field.time] * model.weights
            values[~values.any(axis=1)] = np.nan  # nothing of such a slice is observed
        else:
            rows, groups = [np.zeros((size, 1)) for size in x.shape], [np.full(x.shape[k], -1) for k in modes]
            sizes, values = np.zeros(1), rows[field.time]
        windows = x.axes[field.time].coarsen(self.level.partition)
        cycles = {*removed_cycles(x, self.time), *self.level.cycles}
        course = dataclasses.replace(
            TimeCourse.decomposed(windows, self.level, (), values),
            cycles=tuple(it for it in ("day", "week", "year") if it in cycles),
        )
        axes, factors = tuple(x.axes[k] for k in modes), tuple(rows[k] for k in modes)
        return Analysis(model, reason, axes, factors, course, False, False, sizes, tuple(groups), field=field)


def _is_matrix(x: Tensor, time: str) -> bool:
    """Whether the cells are one mode: a map is no product of a row and a column, nor is its coast.

    A map that has neither names nor positions is known by its mask, over modes whose labels are numbers.
    """
    if find_grid(x) or sum(len(axis) > 1 for axis in x.axes if axis.name != time) < 2:
        return True
    masked = masked_modes(x) if x.summary.missing >= _COAST * x.size else ()
    return bool(masked) and all(it != time and x.axes[x.mode(it)].ordered for it in masked)


def _shares(model: CPModel) -> np.ndarray:
    """The variance that the model explains, divided in proportion to its components' own."""
    squares = (model.weights / model.weights.max()) ** 2
    return np.asarray((1 - (1 - model.fit) ** 2) * squares / squares.sum())
