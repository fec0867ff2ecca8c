"""Choosing the method, the loss and the rank for a tensor, and going on from an earlier run's model."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tensorthaw.analysis.fields.anomalies import with_masked_grid
from tensorthaw.analysis.fields.patterns import Patterns, is_field
from tensorthaw.analysis.methods import Method, Plain, Replicated
from tensorthaw.analysis.options import ModelOptions
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import label_places
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.granularity.levels import Level, Search
from tensorthaw.monitor.nights import LastModel
from tensorthaw.preprocess.pooling import pools_of, without
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.preprocess.values import ValueScale, is_gridded, value_scale
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor

_BETTER = 0.005  # the share of the loss that a fresh fit must save to replace the continued one
_CLEARLY_BETTER = 0.05  # likewise of a log's model, whose rank a few more events can move


class AtLevel(Tensor):
    """The sums of `searched` over the best windows of `search`.

    `asked` says that the user chose how to cut it, so that the sums are what is wanted. `preprocessing` is
    what has been done to make `searched`. `auto_cycle` says that the cycles were left to the search.
    Nothing is summed until it is read.
    """

    def __init__(
        self,
        searched: Tensor,
        search: Search,
        asked: bool = False,
        preprocessing: tuple[Transform, ...] = (),
        auto_cycle: bool = True,
    ) -> None:
        cut = search.best.partitions
        self.axes = tuple(axis.coarsen(cut[k]) if k in cut else axis for k, axis in enumerate(searched.axes))
        self.searched, self.search, self.asked = searched, search, asked
        self.metadata, self.preprocessing, self.auto_cycle = searched.metadata, preprocessing, auto_cycle

    @cached_property
    def source(self) -> Source:  # type: ignore[override]
        return self.search.best.apply(self.searched).source

    @property
    def sparse(self) -> bool:
        return self.searched.sparse

    @cached_property
    def value_scale(self) -> ValueScale:
        return value_scale(self.searched)

    def method_for(self, options: ModelOptions) -> str:
        """What is fitted: "replicated" components, a field's "patterns", or CP of "slices" or "windows"."""
        level, x = self.search.best, self.searched
        if level.others or level.method == "icebreaker":
            return "windows"
        if not self.asked and is_field(x, self.value_scale, options):
            return "patterns"
        if not self.value_scale.poisson or x.summary.missing:
            # Windows mark regimes, and measurements vary within one in ways that their sums would hide.
            return "slices" if is_gridded(x) and not self.asked and options.rates is None else "windows"
        by_hand = options.pick("nonnegative", "rates", "restarts", "max_iter", "tol")
        suited = (
            options.loss in ("auto", "poisson") and options.transform == "auto" and options.rank != "autoten"
        )
        return "replicated" if suited and not by_hand else "windows"


@dataclass(frozen=True)
class Modelled:
    """An analysis, the method that made it, and the facts of its fit as plain values."""

    analysis: Analysis
    method: Method
    facts: dict[str, Any]


def analyse(
    x: Tensor,
    options: ModelOptions,
    *,
    windowed: AtLevel | None = None,
    preprocessing: tuple[Transform, ...] = (),
    seed: int = 0,
    last: LastModel | None = None,
    last_analysis: Analysis | None = None,
    steady: bool = True,
) -> Modelled:
    """Model `x`, which may be `windowed` or a screened copy of it. The model records the `preprocessing`.

    With the `last` run's model, components keep their numbers. While its windows are `steady` and it still
    fits, it is only refitted, and keeps the replication scores and the tree of `last_analysis`. Orthogonal
    components are unique, so they are always found anew.
    """
    last = last or LastModel()
    scale = last.steady_scale(windowed.value_scale if windowed else value_scale(x))
    given = len((windowed.searched if windowed else x).preprocessing)  # the input's own steps came first
    method = _method(x, windowed, scale, options, seed)
    x, least = method.x, 0.0
    if last.model and last.model.dims != x.dims:
        last = LastModel()
    if isinstance(method, Replicated):
        # Its few long windows say nothing of growth, and their deviance is so small that chance moves it.
        x, least = method.searched, method.searched.sum() / method.searched.nnz
    elif windowed and isinstance(method, Patterns):
        x = windowed.searched  # whose summary is known, and whose modes the next run has too
    can_start, refitted = last.can_start(x, scale), None
    if last.model and can_start and steady and last.is_recent(x) and not last.model.constraint:
        refitted = method.refit(last.model, last.settings)
    old = refitted.model if refitted else None
    if not (continued := bool(old and last.still_fits(x, old, least))):
        (analysis, scores, fitted), settings = method.fit(), method.settings
        fresh, can_start, method = analysis.model, can_start and fitted.x is method.x, fitted
        # Another optimum, or a nearby rank, that is no better would look like news.
        if fresh and old and isinstance(method, Replicated):
            continued = old.objective <= (1 + _CLEARLY_BETTER) * fresh.objective
        elif fresh and last.model and can_start and isinstance(method, Plain):
            same = (last.model.rank, last.settings) == (fresh.rank, settings)
            refitted = (refitted or method.refit(last.model, settings)) if same else None
            if refitted and refitted.model and refitted.model.objective <= (1 + _BETTER) * fresh.objective:
                analysis = dataclasses.replace(refitted, reason=analysis.reason)
    if refitted and continued:
        analysis = dataclasses.replace(refitted, reason=last.facts["reason"])
        settings, scores = last.settings, last.facts["scores"]
    change, lineage = last.compare(x, analysis.model, continued)
    if analysis.model:
        # A fit of the windows' sums has taken over the screens that they list.
        own = [it for it in analysis.model.preprocessing if not any(it is known for known in preprocessing)]
        model = dataclasses.replace(
            analysis.model, preprocessing=(*own[:given], *preprocessing, *own[given:])
        )
        analysis = dataclasses.replace(analysis, model=model)
        analysis = analysis.reordered(list(change.order), change.numbers)
    if continued and last_analysis:
        analysis = _with_evidence(analysis, last_analysis)
    rank = analysis.model.rank if analysis.model else None
    facts = {"rank": rank, "reason": analysis.reason, "shape": method.x.shape, **settings, "scores": scores}
    return Modelled(analysis, method, facts | lineage | {"values": dataclasses.asdict(scale)})


def _method(
    x: Tensor, windowed: AtLevel | None, scale: ValueScale, options: ModelOptions, seed: int
) -> Method:
    pools = pools_of(x.axes, long=True)
    if windowed is None:
        if options.rank == "auto" and not options.nonnegative:
            x = with_masked_grid(x)
        return Plain(without(x, pools), None, scale, options, seed)
    level: Level = windowed.search.best
    match windowed.method_for(options):
        case "replicated":
            return Replicated(x, level, scale, options, seed, windowed.searched)
        case "patterns":
            return Patterns.of(windowed.searched, level, scale, options, seed, windowed.auto_cycle)
        case "slices":
            return Plain(windowed.searched, level, scale, options, seed, by_slice=True)
    return Plain(without(x, pools), level, scale, options, seed)


def _with_evidence(analysis: Analysis, old: Analysis) -> Analysis:
    """A refit measures neither replication nor other ranks, so those of when the rank was chosen stand."""
    if old.replication is None or not (analysis.model and old.model):
        return analysis
    scores = dict(zip(old.model.numbers, old.replication, strict=True))
    replication = np.array([scores.get(number, np.nan) for number in analysis.model.numbers])
    places = [label_places(was[:], now[:]) for was, now in zip(old.axes, analysis.axes, strict=True)]
    tree = tuple(
        dataclasses.replace(
            it, groups=tuple(np.where(at < 0, -1, own[at]) for own, at in zip(it.groups, places, strict=True))
        )
        for it in old.tree
    )
    diagnostics = Diagnostics(analysis.model.corcondia, replication)
    model = dataclasses.replace(analysis.model, stability=replication, diagnostics=diagnostics)
    return dataclasses.replace(analysis, model=model, replication=replication, tree=tree)
