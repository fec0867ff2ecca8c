"""The two ways to model a tensor: replicated components under cycles and windows, and plain CP."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.fields.anomalies import masked_modes, stacked
from tensorthaw.analysis.options import MAX_RANK, ModelOptions
from tensorthaw.analysis.outcome import Analysis, TreeRank
from tensorthaw.axes import Axis, Labels, Windows
from tensorthaw.decompose.cp.checks import cancels, core_consistency, diagnose, grows_in_gaps, orthogonalised
from tensorthaw.decompose.cp.fit import cp, suggest_options
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.losses import CountLoss, Gaussian, as_loss
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.formatting import counted
from tensorthaw.granularity.levels import Level
from tensorthaw.model import CPModel, Factored
from tensorthaw.monitor.tracking import aligned, carried, carried_rows
from tensorthaw.preprocess.pooling import pools_of, without
from tensorthaw.preprocess.values import ValueScale, is_gridded
from tensorthaw.selection.components.fit import Components, fit_components
from tensorthaw.selection.components.goodness import Goodness
from tensorthaw.selection.components.tree import TreeLevel
from tensorthaw.selection.cp_rank import select_rank
from tensorthaw.tensor import Tensor

Rows = list[dict[str, Any]]

_EVERY_LABEL = 2**22  # a longer mode keeps only the labels that have data
_FLOOR = 1e-9  # of a column's mean, below which no loading of a count falls
_TOP, _TOP_SHARE = 3, 0.25
_NEARLY = 0.9  # of the held-out score
DEGENERATE = "CP is degenerate at every rank that predicts well"
_REFIT = {"restarts": 1, "max_iter": 30, "tol": 1e-5}


class Fitted(NamedTuple):
    """An analysis, a row for each rank that was tried, and the method whose `x` the model is of."""

    analysis: Analysis
    scores: Rows
    method: Method


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """`x` is a tensor at `level`, or at none. `scale` is that of its values before any coarsening."""

    x: Tensor
    level: Level | None
    scale: ValueScale
    options: ModelOptions
    seed: int

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The `loss`, `nonnegative`, `transform`, `value_unit` and `rates` of a fresh fit."""

    @abstractmethod
    def fit(self) -> Fitted:
        """A fresh fit. Where CP is degenerate, it may be of `x` with some modes as one."""

    @abstractmethod
    def refit(self, old: CPModel, settings: dict[str, Any]) -> Analysis:
        """The analysis at the rank of `old`, started from it."""

    @property
    def label_modes(self) -> list[int]:
        return [k for k in range(self.x.ndim) if not self.level or k != self.level.mode]

    def _windows(self) -> Windows:
        assert self.level
        axis = self.x.axes[self.level.mode]
        return axis if isinstance(axis, Windows) else axis.coarsen(self.level.partition)

    def _known(self, mode: int) -> tuple[Axis, np.ndarray]:
        """The labels of a mode that results list, and their slices."""
        axis = self.x.axes[mode]
        slices = np.arange(len(axis)) if len(axis) <= _EVERY_LABEL else self.x.occupied[mode]
        whole = len(slices) == len(axis) and not isinstance(axis, Windows)
        return axis if whole else Labels(axis.name, axis.take(slices)), slices


@dataclass(frozen=True, eq=False)
class Replicated(Method):
    """Poisson components of the counts or amounts in `searched`, under the level's cycles and windows."""

    searched: Tensor

    @property
    def settings(self) -> dict[str, Any]:
        plain = {"loss": "poisson", "nonnegative": True, "transform": None}
        return plain | {"value_unit": self.scale.unit, "rates": True}

    def fit(self) -> Fitted:
        rank = self.options.rank if isinstance(self.options.rank, int) else None
        found = self._components(rank=rank, max_rank=self.options.max_rank)
        return Fitted(self._analysis(found), list(map(dataclasses.asdict, found.choice.scores)), self)

    def refit(self, old: CPModel, settings: dict[str, Any]) -> Analysis:
        init = [carried_rows(old, k, self.x.axes[k][:]) for k in self.label_modes]
        return self._analysis(self._components(rank=old.rank, init=init))

    def _components(self, **arguments: Any) -> Components:
        assert self.level
        return fit_components(self.searched, self.level, seed=self.seed, scale=self.scale, **arguments)

    def _analysis(self, found: Components) -> Analysis:
        assert self.level
        rates, modes = found.rates, self.label_modes
        axes, slices = zip(*map(self._known, modes), strict=True) if modes else ((), ())
        slices += tuple(np.arange(size) for size in rates.shape[len(modes) :])
        rows = [_positive(rates.rows(k, at)) for k, at in enumerate(slices)]
        factors, profiles = rows[: len(modes)], rows[len(modes) : -1]
        scales = [it.sum(axis=0) for it in factors] + [it.mean(axis=0) for it in profiles]
        course = dataclasses.replace(
            TimeCourse.of(self._windows(), self.level, rows[-1] * rates.weights * np.prod(scales, axis=0)),
            cycles=self.level.cycles,
            phases=tuple(each.axis for each in self.level.timeline(self.searched).phases),
            profiles=tuple(it / it.mean(axis=0) for it in profiles),
        )
        return Analysis(
            self._model(found, course) if found.choice.rank else None,
            found.choice.reason,
            axes,
            tuple(it / it.sum(axis=0) for it in factors),
            course,
            additive=True,
            positive=True,
            sizes=found.shares * self.searched.sum(),
            groups=tuple(found.groups(k)[slices[k]] for k in range(len(modes))),
            replication=found.replication,
            tree=tuple(_tree_rank(level, slices[: len(modes)]) for level in found.tree),
        )

    def _model(self, found: Components, course: TimeCourse) -> CPModel:
        """The components over the labels and the windows, with each window's mean rate a slice.

        It leaves out the pools of labels that are to be folded in, which would outweigh all other rows.
        """
        assert self.level
        x, mode, partition = self.x, self.level.mode, course.windows.partition
        columns = [found.model.rows(k, np.arange(x.shape[own])) for k, own in enumerate(self.label_modes)]
        columns = [it / it.sum(axis=0).clip(1e-300) for it in columns]
        columns.insert(mode, course.sums(partition.edges.astype(float)) / self.scale.unit)
        for k, pool in (pools := pools_of(x.axes, long=True)).items():
            columns[k][pool] = 0
        counts = self.scale.apply(without(self.searched, pools))
        goodness = Goodness.of(counts, partition, mode, columns)
        columns[mode] /= partition.lengths[:, None]
        columns = [it[slices] for it, slices in zip(columns, goodness.occupied, strict=True)]
        lengths = [np.linalg.norm(it, axis=0).clip(1e-300) for it in columns]
        model = CPModel(
            x.axes,
            goodness.occupied,
            tuple(it / length for it, length in zip(columns, lengths, strict=True)),
            weights=np.prod(lengths, axis=0) * self.scale.unit,
            fit=goodness.fit,
            objective=goodness.deviance * self.scale.unit,
            n_iter=found.model.n_iter,
            converged=found.model.converged,
            loss="poisson",
            rates=True,
            stability=found.replication,
        )
        sums = Tensor.of(goodness.sums.apply(lambda values, _: values * self.scale.unit), x.axes)
        corcondia = partial(
            core_consistency, model, partial(Problem.of, sums, "poisson", rates=True), self.seed
        )
        return dataclasses.replace(
            model, diagnostics=Diagnostics(corcondia if sums.nnz else None, found.replication)
        )


@dataclass(frozen=True, eq=False)
class Plain(Method):
    """CP of `x` as it is. With `by_slice`, `x` has not been summed over the level's windows."""

    by_slice: bool = False

    @cached_property
    def settings(self) -> dict[str, Any]:
        """A loss that is given comes plain: what suits the data is a loss and its options together."""
        loss, transform = self.options.loss, self.options.transform
        loss_object = as_loss(Gaussian.name if loss == "auto" else loss)
        plain: dict[str, Any] = {
            "loss": loss_object.name,
            "nonnegative": loss_object.nonnegative,
            "transform": None,
        }
        plain["value_unit"] = self.scale.unit if isinstance(loss_object, CountLoss) else None
        settings = suggest_options(self.x, self.scale) if loss == "auto" and self.x.ndim > 1 else plain
        if transform != "auto":
            settings["transform"] = None if transform == "none" else transform
        if transform == "log1p":  # asked for by name, it is of the values as they are
            settings["value_unit"] = None
        rates = bool(self.level and self.level.rates)
        return settings | {"rates": rates} | self.options.pick("nonnegative", "rates")

    def fit(self) -> Fitted:
        masked = () if self.level or self.options.nonnegative else masked_modes(self.x)
        if (found := self.fit_model(may_give_up=bool(masked))) is None:
            analysis, scores, method = dataclasses.replace(self, x=stacked(self.x, masked)).fit()
            reason = (
                f"{DEGENERATE}, so the modes {' and '.join(masked)}, which have a mask, are taken as one."
            )
            return Fitted(dataclasses.replace(analysis, reason=f"{reason} {analysis.reason}"), scores, method)
        model, reason, scores = found
        return Fitted(self._analysis(model, reason, self.settings), scores, self)

    def refit(self, old: CPModel, settings: dict[str, Any]) -> Analysis:
        return self._analysis(self.refit_model(old, settings), "", settings)

    def fit_model(self, may_give_up: bool) -> tuple[CPModel | None, str, Rows] | None:
        """The model, the reason for its rank, and the scores. Only a given rank may be degenerate.

        If it `may_give_up`, it is None where no sound model predicts nearly as well as the rank chosen.
        """
        rank, reason, scores = self._choose_rank()
        if not rank:
            return None, reason, scores
        fitting = self.settings | self.options.pick("restarts", "max_iter", "tol")
        held_out = {row["rank"]: row["score"] for row in scores if "score" in row and may_give_up}
        for lower in range(rank, 0, -1):
            if held_out and held_out[lower] < _NEARLY * held_out[rank]:
                return None
            model = self._rotated(cp(self.x, lower, seed=self.seed, **fitting), fitting)
            if not (degenerate := self._is_degenerate(model)) or isinstance(self.options.rank, int):
                break
        if model.rank < rank:
            reason = (
                f"Rank {model.rank} is the largest whose model is not degenerate: at higher ones, components "
                f"cancel each other or grow in the gaps. By the scores alone: {reason}"
            )
        elif degenerate:
            reason += " The model is degenerate: components cancel, or grow in the gaps. Lower the rank."
        if model.constraint == "orthogonal":
            reason += " Any rotation of a matrix's components fits as well, so these are the orthogonal ones."
        if not model.converged:
            reason += f" The fit had not converged after {counted(model.n_iter, 'sweep')}: raise max_iter."
        return model, reason, scores

    def refit_model(self, old: CPModel, settings: dict[str, Any]) -> CPModel:
        fitting: dict[str, Any] = settings | self.options.pick("max_iter", "tol")
        return self._rotated(cp(self.x, old.rank, init=carried(old, self.x), **fitting), fitting)

    def _is_degenerate(self, model: CPModel) -> bool:
        x, plain = self.x, model.loss == Gaussian.name and not (model.value_transform or model.rates)
        missing = x.summary.missing / x.size
        return model.rank > 1 and (cancels(model) or (plain and grows_in_gaps(model, x.norm(), missing)))

    def _rotated(self, model: CPModel, fitting: dict[str, Any]) -> CPModel:
        """A matrix's free components are not unique, so they are given as its singular vectors."""
        sizes = sorted(map(len, model.occupied))
        free = not (fitting["nonnegative"] or as_loss(model.loss).nonnegative)
        if not free or sum(size > 1 for size in sizes) != 2 or not 1 < model.rank <= sizes[-2]:
            return model
        loadings, weights = orthogonalised([model.loadings[0] * model.weights, *model.loadings[1:]])
        model = dataclasses.replace(
            model, loadings=tuple(loadings), weights=weights, stability=None, constraint="orthogonal"
        )
        problem = partial(
            Problem.of, self.x, model.loss, False, model.value_transform, model.rates, model.value_unit
        )
        return dataclasses.replace(model, diagnostics=diagnose(model, problem, self.seed))

    def _choose_rank(self) -> tuple[int | None, str, Rows]:
        x, rank, most = self.x, self.options.rank, self.options.max_rank or MAX_RANK
        if isinstance(rank, int):
            return rank, f"Rank {rank}, as the job asks.", []
        if x.ndim == 1:
            return None, f'No structure: components need two modes, and there is only "{x.dims[0]}".', []
        if rank == "autoten":
            from tensorthaw.selection.autoten import autoten

            found = autoten(x, most, seed=self.seed)
            reason = (
                f"Rank {found.rank} is the largest up to {most} at which AutoTen finds a high "
                f"CORCONDIA: {found.corcondia:.1f}, under the {found.loss} loss."
            )
            rows = [{"rank": k, "loss": loss, "corcondia": it} for (loss, k), it in found.scores.items()]
            return found.rank, reason, rows
        uncapped = self.scale.poisson and x.time_mode is None and not self.options.max_rank
        choice = select_rank(x, most, seed=self.seed, **self.settings)
        while uncapped and choice.rank == most < sorted(x.shape)[-2]:
            most *= 2
            choice = select_rank(x, most, seed=self.seed, **self.settings)
        return choice.rank, choice.reason, list(map(dataclasses.asdict, choice.scores))

    def _analysis(self, model: CPModel | None, reason: str, settings: dict[str, Any]) -> Analysis:
        x, modes, positive = self.x, self.label_modes, as_loss(settings["loss"]).nonnegative
        axes, slices = zip(*map(self._known, modes), strict=True) if modes else ((), ())
        rates = self._in_own_units(model, settings)
        rows = [rates.rows(k, at) for k, at in zip(modes, slices, strict=True)]
        if self.level:
            windows, own = self._windows(), np.arange(x.shape[self.level.mode])
            rows.append(rates.rows(self.level.mode, own))
            if not (rates.rates or self.by_slice):
                rows[-1] = rows[-1] / windows.partition.lengths[:, None]
        rows = list(map(_positive, rows)) if positive else rows
        additive = self.scale.poisson or not is_gridded(x)
        # The course is that of the total over the labels, or where signs would cancel that of the weight.
        scales = [it.sum(axis=0) if positive else np.ones(rates.rank) for it in rows[: len(modes)]]
        factors = [it / scale for it, scale in zip(rows, scales, strict=False)]
        weights, course = rates.weights * np.prod(scales, axis=0), None
        sizes = weights if positive else rates.weights
        if not self.level:
            factors[0] = factors[0] * weights
        elif self.by_slice:
            phases = [each.axis for each in self.level.timeline(x).phases]
            values = rows[-1] * weights
            if x.summary.missing:  # a fit leaves a slice at zero if none of it is observed
                values[~values.any(axis=1)] = np.nan
            course = TimeCourse.decomposed(windows, self.level, phases, values)
            if model is None:  # what is left is noise
                course = dataclasses.replace(course, residuals=np.zeros_like(values))
        else:
            course = TimeCourse.of(windows, self.level, rows[-1] * weights)
            sizes = windows.partition.lengths @ course.activity if positive else sizes
        shown = model or rates
        groups = tuple(
            heaviest(shown, k, at, sizes if positive else None) for k, at in zip(modes, slices, strict=True)
        )
        return Analysis(model, reason, axes, tuple(factors), course, additive, positive, sizes, groups)

    def _in_own_units(self, model: CPModel | None, settings: dict[str, Any]) -> CPModel:
        """`model`, unless it is of transformed values, or is none: then a short fit stands in."""
        if model and not model.value_transform:
            return model
        if self.x.ndim == 1:
            values = self.x.gather(self.x.occupied).astype(float)
            loadings = np.nan_to_num(values)[:, None]
            return CPModel(self.x.axes, self.x.occupied, (loadings,), np.ones(1), 1.0, 0.0, 0, True)
        fitting: dict[str, Any] = settings | _REFIT | {"transform": None}
        if model is None:
            return cp(self.x, 1, seed=self.seed, **fitting)
        return aligned(cp(self.x, model.rank, init=model, **fitting), model)


def _positive(factor: np.ndarray) -> np.ndarray:
    return np.maximum(factor, np.maximum(_FLOOR * factor.mean(axis=0), 1e-30))


def heaviest(model: Factored, mode: int, slices: np.ndarray, totals: np.ndarray | None) -> np.ndarray:
    """For each slice, the component with most of its events, or without `totals` its largest loading."""
    rows = np.abs(model.rows(mode, slices))
    if totals is not None:
        rows *= totals / model.loadings[mode].sum(axis=0).clip(1e-300)
    return np.where(rows.any(axis=1), rows.argmax(axis=1), -1)


def _tree_rank(level: TreeLevel, slices: tuple[np.ndarray, ...]) -> TreeRank:
    def top(mode: int, component: int) -> tuple[str, ...]:
        column = level.loadings[mode][:, component]
        best = np.argsort(-column, kind="stable")[:_TOP]
        best = best[column[best] >= _TOP_SHARE * column[best[0]]]
        return tuple(map(str, level.axes[mode].take(level.occupied[mode][best])))

    labels = tuple(tuple(top(k, it) for k in range(len(slices))) for it in range(level.rank))
    groups = tuple(heaviest(level, k, at, level.shares).astype(np.int16) for k, at in enumerate(slices))
    return TreeRank(level.shares, level.replication, level.parents, labels, groups)
