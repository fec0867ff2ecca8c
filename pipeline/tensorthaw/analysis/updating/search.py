"""Searching for the components again, on the sample that a fit keeps. EM alone never splits or merges one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw.analysis.forecasting.state import exposures
from tensorthaw.analysis.methods import Replicated
from tensorthaw.analysis.options import ModelOptions
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.analysis.updating.loadings import LabelCounts
from tensorthaw.analysis.updating.poisson import Statistics
from tensorthaw.analysis.updating.sample import EventSample
from tensorthaw.blocks import SparseBlock, products
from tensorthaw.granularity.levels import Level
from tensorthaw.granularity.regimes.activity import TINY, group_sums
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.tensor import Tensor

_PSEUDO_EVENTS = 3.0  # of the old model, in each label, window and tick of a thinned sample
_RAKINGS = 5
_BETTER = 0.005  # of the deviance


def search_again(
    current: Analysis, statistics: Statistics, sample: EventSample, max_rank: int | None
) -> Analysis | None:
    """A fit of the sample on the `current` windows, if it has another rank or is better."""
    assert current.course
    windows, history = current.course.windows, statistics.history
    gaps = tuple(map(tuple, history.grid.gaps.tolist()))
    level = Level(
        "", "changepoints", windows.partition, len(current.axes), 1, cycles=current.course.cycles, gaps=gaps
    )
    x = Tensor.of(sample.events, [*current.axes, windows.base])
    options = ModelOptions.model_validate({"rank": sample.rank} if sample.rank else {"max_rank": max_rank})
    scale = ValueScale("counts" if history.encoding.whole else "amounts", 1.0)
    method = Replicated(level.apply(x), level, scale, options, sample.seed, x)
    found = method.fit()[0]
    if not (found.model and (old := current.model)):
        return found if found.model else None
    if found.model.rank == old.rank:
        warm = method.refit(old, {}).model
        if warm and found.model.objective >= (1 - _BETTER) * warm.objective:
            return None  # another optimum that is no better would look like news
    kept = {name: getattr(old, name) for name in ("preprocessing", "fit", "objective")}
    return replace(found, model=replace(found.model, **kept))


def shared_anew(old: Statistics, found: Analysis, sample: EventSample) -> Statistics:
    """The same events in each label, window and tick, shared among the components that were `found`."""
    assert found.course
    history, table, course = old.history, old.windows, found.course
    grid, events = history.grid, sample.events
    edges = np.union1d(table.edges, history.edges.clip(0, grid.size))
    coords = np.vstack([events.coords[:-1], np.searchsorted(edges, events.coords[-1], "right") - 1])
    pieces = SparseBlock(coords, events.values, (*events.shape[:-1], len(edges) - 1))
    in_time = course.sums(edges.astype(float))
    *by_label, by_piece = products.expected_counts(pieces, [*found.factors, in_time])[0]
    heirs, prior = _heirs(old.labels.factors, by_label), _PSEUDO_EVENTS * (1 - sample.share) + 1e-6

    def shared(counts: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Any column of self-links stays last."""
        own, self_links = np.hsplit(counts, [len(heirs)])
        totals = own.sum(axis=1, keepdims=True)
        mix = seen + prior * own @ heirs / (totals + TINY)
        return np.hstack([mix * totals / (mix.sum(axis=1, keepdims=True) + TINY), self_links])

    raw = list(map(shared, old.labels.raw, by_label))
    sizes = np.mean([it.sum(axis=0) for it in raw], axis=0)
    raw = [_raked(it, sizes) for it in raw]
    window = np.searchsorted(table.edges, edges[:-1], "right") - 1
    cuts = np.union1d(table.edges, grid.gaps)
    place = course.windows.partition.window_of(cuts[:-1])
    counts = shared(table.counts, group_sums(by_piece, window, len(table.counts)))
    table = replace(
        table,
        counts=np.hstack([_raked(counts[:, :-1], sizes), counts[:, -1:]]),
        exposure=group_sums(exposures(course, found.sizes, grid, cuts), place, len(table.counts)),
    )
    tick = grid.tick_of(edges[:-1]) - history.first * grid.ticks
    series = shared(history.series, group_sums(by_piece[tick >= 0], tick[tick >= 0], len(history.series)))
    own = LabelCounts.of(
        found, 1.0, found.sizes * old.labels.damped[0].sum() / old.sizes.sum(), list(map(len, raw))
    )
    damped = tuple(it * (d + prior) / (r + prior) for it, d, r in zip(raw, own.damped, own.raw, strict=True))
    return Statistics(replace(history, series=series), LabelCounts(tuple(raw), damped), table, course)


def _raked(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """With the rows' totals as they are and the columns' near `sizes`, by iterative proportional fitting."""
    totals = counts.sum(axis=1, keepdims=True)
    for _ in range(_RAKINGS):
        counts = counts * sizes / (counts.sum(axis=0) + TINY)
        counts *= totals / (counts.sum(axis=1, keepdims=True) + TINY)
    return counts


def _heirs(old: Sequence[np.ndarray], counts: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each component of the `old` factors, with the new ones' shares of it, by their labels."""
    overlaps = (
        was.T @ (now / (now.sum(axis=1, keepdims=True) + TINY)) for was, now in zip(old, counts, strict=True)
    )
    overlap = math.prod(overlaps, start=np.ones(1)) + TINY
    return overlap / overlap.sum(axis=1, keepdims=True)
