"""From a log and its windows to its components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Axis, mode_position
from tensorthaw.decompose.cp.fit import checked_rank
from tensorthaw.decompose.cp.solver import Solution
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.preprocess.values import ValueScale, value_scale
from tensorthaw.selection.components.final import FinalFit
from tensorthaw.selection.components.focus import focused
from tensorthaw.selection.components.groups import assign_groups
from tensorthaw.selection.components.halves import Halves
from tensorthaw.selection.components.rank import HalfFits
from tensorthaw.selection.components.rows import RowBudget
from tensorthaw.selection.components.sample import Sample, Timeline
from tensorthaw.selection.components.search import best_path
from tensorthaw.selection.components.tree import TreeLevel, build_tree
from tensorthaw.selection.cp_rank import RankChoice
from tensorthaw.selection.merging import Counts, pool, reordered
from tensorthaw.tensor import Tensor


class Windowing(Protocol):
    """What is needed of a `granularity.Level`."""

    @property
    def partition(self) -> Partition: ...

    def timeline(self, x: Tensor) -> Timeline: ...


@dataclass(frozen=True, eq=False)
class Components:
    """The components of a log, heaviest first.

    Both models are of the folded tensor, whose modes are the labels, then the cycles, then the windows.

    Attributes
    ----------
    model : CPModel
        With bursts damped, in events: the one whose loadings to read.
    rates : CPModel
        The same components undamped, in the data's own unit and per original slice, so that totals match.
        Of a log that was thinned, both models' `fit` and `objective` are those of the damped sample.
    shares : ndarray
        Each component's share of the data's total.
    replication : ndarray or None
        Each component's congruence between independent halves of the events. None after a warm start.
    choice : RankChoice
        The rank, which is None for "no structure", its reason, and the held-out score of each rank.
    tree : tuple of TreeLevel
        The ranks from 1 to about one and a half times this one.
    label_groups : tuple of ndarray
        What `groups` returns, for each label mode.
    """

    model: CPModel
    rates: CPModel
    shares: np.ndarray
    replication: np.ndarray | None
    choice: RankChoice
    tree: tuple[TreeLevel, ...]
    label_groups: tuple[np.ndarray, ...]

    def groups(self, mode: int | str) -> np.ndarray:
        """For each label of `mode`, the component, from 0, that has most of its events; -1 if it has none."""
        return self.label_groups[mode_position(mode, self.model.dims[: len(self.label_groups)])]


def fit_components(
    x: Tensor,
    level: Windowing,
    rank: int | None = None,
    max_rank: int | None = None,
    seed: int = 0,
    init: Sequence[np.ndarray] | None = None,
    scale: ValueScale | None = None,
) -> Components:
    """Find the components of a log that replicate, and fit them on a level's cycles and windows.

    This is Poisson CP with damped bursts, by split-and-merge EM, at a rank from split-half validation.

    Parameters
    ----------
    x : Tensor
        Counts or amounts, in any unit, before their time is cut into windows.
    level : Level
        The windows, cycles and gaps, from `search_granularity`.
    rank : int, optional
        The number of components. By default the data decides.
    max_rank : int, optional
        A limit on that choice. By default there is none.
    seed : int
        The same seed gives the same bits on any scheduler, and another should give the same components.
    init : sequence of ndarray, optional
        Non-negative loadings to go on from, a matrix for each mode but time. There is then no search, and the
        components keep their order.
    scale : ValueScale, optional
        That of `x`, if the caller has it already, which saves a pass.

    Returns
    -------
    Components

    References
    ----------
    Ueda, Nakano, Ghahramani and Hinton, "SMEM algorithm for mixture models", Neural Computation 12, 2000.

    Examples
    --------
    >>> x, _ = tt.synthetic.planted_cycles((20, 30), windows=3, rank=3)
    >>> fit_components(x, tt.search_granularity(x).best).choice.rank
    3
    """
    for name, value in (("rank", rank), ("max_rank", max_rank)):
        if value is not None:
            checked_rank(name, value)
    x = x.resident()
    if x.summary.minimum < 0:
        raise DataError(
            f"Components of a log need counts or amounts, but it has the value {x.summary.minimum:g}."
        )
    scale, line = scale or value_scale(x), level.timeline(x)
    events = scale.apply(x.apply(lambda values, _: np.nan_to_num(values)) if x.summary.missing else x)
    sample = Sample.of(events, line, seed)
    axes = [axis for k, axis in enumerate(x.axes) if k != line.mode]
    with engine.serial_blas:
        found = None
        if init is None and axes:
            changing = len(level.partition) > 1 or bool(line.cycles)
            budget = RowBudget.of(sample.labels, sample.damped.values, [it.pool for it in axes], sample.share)
            searched = focused(events, sample, budget.rows, seed)
            found = _Found.of(searched.halves(budget.rows, seed), rank, max_rank, changing, seed)
            found = replace(found, choice=replace(found.choice, reason=found.choice.reason + budget.caveat))
        start = found.label_counts(axes) if found else _given(init or [], sample)
        if found and searched is not sample:
            start = _at_totals(start, sample)
        fitted = FinalFit.of(events, sample, level.partition, start)
        order = np.argsort(-fitted.masses, kind="stable") if found else np.arange(len(fitted.masses))
        model, rates = fitted.models(order)
        tree = found.tree(order, axes) if found else ()
    replication = tree[len(order) - 1].replication if tree else None
    unsearched = "that of the earlier model" if axes else "the data is a single series"
    return Components(
        model=replace(model, stability=replication),
        rates=replace(rates, weights=rates.weights * scale.unit, stability=replication),
        shares=fitted.masses[order] / fitted.masses.sum(),
        replication=replication,
        choice=found.choice if found else RankChoice(len(order), f"Rank {len(order)}: {unsearched}.", ()),
        tree=tree,
        label_groups=assign_groups(reordered(fitted.damped[: len(axes)], order), axes),
    )


@dataclass(frozen=True, eq=False)
class _Found:
    """The search's outcome: the expected counts of all events at each rank from 1, and the one chosen."""

    half_fits: HalfFits
    choice: RankChoice
    levels: list[Counts]

    @classmethod
    def of(cls, halves: Halves, rank: int | None, max_rank: int | None, changing: bool, seed: int) -> _Found:
        half_fits = HalfFits.of(halves, rank, max_rank)
        choice = half_fits.choose(rank, max_rank, changing)
        rank = choice.rank or 1
        finer = max(rank * 3 // 2, rank + 1)
        start = pool(*(path[min(finer, half_fits.top)].counts for path in half_fits.paths))
        [fits] = engine.map(
            best_path, [halves.whole], start, rank, finer, seed, label=f"CP at rank {rank}", keep=[Solution]
        )
        return cls(half_fits, choice, [fit.counts for fit in fits])

    def label_counts(self, axes: Sequence[Axis]) -> list[np.ndarray]:
        modes = self.half_fits.halves.by_mode(self.levels[(self.choice.rank or 1) - 1])
        return [rows.expand(counts, len(axis)) for (rows, counts), axis in zip(modes, axes, strict=True)]

    def tree(self, order: np.ndarray, axes: Sequence[Axis]) -> tuple[TreeLevel, ...]:
        """With the chosen rank's components in that `order`, and the others' heaviest first."""
        orders = [np.argsort(-counts[-1].sum(axis=0), kind="stable") for counts in self.levels]
        orders[len(order) - 1] = order
        return build_tree(list(map(reordered, self.levels, orders)), self.half_fits, axes)


def _at_totals(counts: Sequence[np.ndarray], sample: Sample) -> list[np.ndarray]:
    """Another sample's expected counts, at this one's totals. A label that it lacks gets the mean mixture."""
    rescaled = []
    for own, index in zip(counts, sample.labels, strict=True):
        mixtures = own + 1e-6 * own.mean(axis=0)
        totals = np.bincount(index, sample.damped.values, len(own))
        rescaled.append(mixtures * (totals / mixtures.sum(axis=1))[:, None])
    return rescaled


def _given(init: Sequence[np.ndarray], sample: Sample) -> list[np.ndarray]:
    """Loadings as expected counts, with the events shared equally among the components."""
    factors, sizes = [np.asarray(factor, float) for factor in init], sample.sizes
    rank = factors[0].shape[-1] if factors else 1
    shapes = [factor.shape for factor in factors]
    if shapes != [(size, rank) for size in sizes]:
        raise ConfigError(
            f"init has loadings of shapes {shapes}, which don't fit label modes of sizes {sizes}."
        )
    if not all(np.isfinite(factor).all() and factor.min() >= 0 for factor in factors):
        raise ConfigError("init has negative, NaN or infinite values.")
    return [
        factor / factor.sum(axis=0).clip(1e-300) * (sample.damped.values.sum() / rank) for factor in factors
    ]
