"""All that a fit of a log needs, beside its analysis, to forecast and to take in new events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.encoding import SIGN, Encoding
from tensorthaw.analysis.forecasting.grid import WEEK, Grid
from tensorthaw.analysis.forecasting.history import (
    FINE_PERIODS,
    SERIES_PERIODS,
    History,
    Reader,
    damped_cells,
)
from tensorthaw.analysis.methods import Plain, Replicated
from tensorthaw.analysis.modelling import AtLevel, Modelled
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.analysis.updating.sample import EventSample
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.granularity.regimes.activity import group_sums
from tensorthaw.granularity.search import search_granularity
from tensorthaw.model import CPModel
from tensorthaw.preprocess.pooling import pools_of
from tensorthaw.preprocess.screening import Screen, as_sparse
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.source import Cropped
from tensorthaw.tensor import Tensor

_SAMPLES = 4  # a log with more entries than so many of a search's samples is large
_LARGE_PERIODS = 12 * WEEK
_DAMPED_ENTRIES = 2**17


@dataclass(frozen=True, eq=False)
class LogState:
    """The `history` of a log, and the sufficient statistics of its Poisson model.

    That model is the fit's own, or else the `stand_in` for a plain CP model, which needn't keep totals and
    has no cycles. `counts` and `exposure` have a row a window, and a column for each of its components and
    then for self-links that it leaves out. `damped` has the components' totals with bursts damped. New
    windows have the fixed `width`, or else start at change points. The rank may grow to `max_rank`, and no
    component has had a number above `highest`. Without a `sample`, updates never search for components again.
    """

    history: History
    stand_in: Analysis | None
    counts: np.ndarray
    exposure: np.ndarray
    damped: np.ndarray
    width: int | str | None
    max_rank: int | None
    highest: int
    sample: EventSample | None

    @classmethod
    def of(cls, modelled: Modelled, windowed: AtLevel | None, raw: Tensor | None) -> LogState | None:
        """From one pass over `raw`, which is the searched tensor with its self-links and its giant cells.

        It is None for data that is no log over time, such as measurements.
        """
        analysis, method = modelled.analysis, modelled.method
        if not (windowed and raw and method.level and analysis.course and analysis.additive):
            return None
        level, time = method.level, method.level.mode
        listed = list(map(len, analysis.axes)) == [n for k, n in enumerate(raw.shape) if k != time]
        if level.others or not listed or (not raw.sparse and raw.summary.missing):
            return None
        encoding = _encoding(modelled, windowed)
        stand_in = None if isinstance(method, Replicated) else _stand_in(modelled, windowed, encoding)
        rates = stand_in or analysis
        course = rates.course
        assert course
        grid = Grid.of(course, np.array(level.gaps, np.int64).reshape(-1, 2))
        reader, windows = (
            Reader(grid, encoding, encoding.self_links(analysis.axes), time),
            course.windows.partition,
        )
        since = max(grid.periods - SERIES_PERIODS, 0)
        if whole := raw.sparse and time == raw.ndim - 1:
            raw, reader, since = _bounded(raw, reader, since, windowed.searched.nnz)
            whole = reader.share >= 1
        edges = np.union1d(windows.edges, grid.edges(since, grid.periods).clip(0, grid.size))
        in_time = course.sums(edges.astype(float)) / np.diff(edges)[:, None]
        tally = reader.tally(raw, edges, [*rates.factors, in_time])
        history = History.empty(grid, encoding, len(rates.factors), len(rates.sizes), since).plus(tally, grid)
        cuts, place = np.union1d(windows.edges, grid.gaps), windows.window_of
        exposure = group_sums(exposures(course, rates.sizes, grid, cuts), place(cuts[:-1]), len(windows))
        left_out = np.bincount(place(edges[:-1]), tally.pieces[:, -1], len(windows))
        fixed = level.method == "fixed" and (len(windows) > 1 or windowed.asked)
        rank, sample = method.options.rank if isinstance(method.options.rank, int) else None, None
        if whole and not stand_in and analysis.axes and not pools_of(analysis.axes, long=True):
            sample = EventSample.of(raw, reader, method.seed, rank, rates.sizes.sum() / encoding.unit)
        return cls(
            history,
            stand_in,
            np.column_stack([course.activity / encoding.unit * exposure[:, :-1], left_out]),
            exposure,
            rates.sizes / encoding.unit * _damped_share(history),
            level.width if fixed else None,
            rank or method.options.max_rank,
            modelled.facts["lineage"]["highest"],
            sample,
        )

    def reordered(self, order: Sequence[int]) -> LogState:
        """With the components in that order."""
        columns = [*order, -1]
        return replace(
            self,
            history=replace(self.history, series=self.history.series[:, columns]),
            counts=self.counts[:, columns],
            exposure=self.exposure[:, columns],
            damped=self.damped[list(order)],
        )

    def course(self, analysis: Analysis) -> TimeCourse:
        """That of the Poisson model in `unit`s, with one more column for the self-links."""
        rates = self.stand_in or analysis
        assert rates.course
        left_out = self.counts[:, -1] / np.maximum(self.exposure[:, -1], 1)
        activity = np.column_stack([rates.course.activity / self.history.encoding.unit, left_out])
        return replace(_with_mean_profile(rates.course, rates.sizes), activity=activity)


def exposures(course: TimeCourse, sizes: np.ndarray, grid: Grid, edges: np.ndarray) -> np.ndarray:
    """What an activity of 1 expects in the observed time between each two `edges`, with self-links last."""
    ones = np.ones((len(course.activity), len(sizes) + 1))
    sums = replace(_with_mean_profile(course, sizes), activity=ones).sums(edges.astype(float))
    return sums * (grid.observed(edges) / np.diff(edges))[:, None]


def _with_mean_profile(course: TimeCourse, sizes: np.ndarray) -> TimeCourse:
    profiles = tuple(np.column_stack([it, it @ sizes / sizes.sum()]) for it in course.profiles)
    return replace(course, profiles=profiles)


def _bounded(raw: Tensor, reader: Reader, since: int, entries: int) -> tuple[Tensor, Reader, int]:
    """A large log is sampled. Its last weeks suffice, unless the self-links of all time must be counted."""
    grid, share = reader.grid, _SAMPLES * limits().search_entries / entries
    if share >= 1:
        return raw, reader, since
    if reader.encoding.diagonal or grid.periods <= _LARGE_PERIODS:
        return raw, replace(reader, share=share), since
    first = int(grid.starts((since := grid.periods - _LARGE_PERIODS) * grid.ticks))
    recent = Tensor(Cropped(raw.source, first, grid.size))
    return (
        recent,
        replace(reader, offset=first, share=min(share * grid.size / (grid.size - first), 0.5)),
        since,
    )


def _encoding(modelled: Modelled, windowed: AtLevel) -> Encoding:
    method = modelled.method
    screen = next((it for it in windowed.preprocessing if isinstance(it, Screen)), Screen())
    diagonal = None
    if screen.diagonal:
        first, second = map(method.label_modes.index, screen.diagonal)
        diagonal = first, second
    signed = isinstance(method, Plain) and windowed.searched.summary.minimum < 0
    return Encoding(method.scale.unit, method.scale.kind == "counts", signed, screen.ceiling, diagonal)


def _stand_in(modelled: Modelled, windowed: AtLevel, encoding: Encoding) -> Analysis:
    """A Poisson model of the magnitudes under the cycles, started from the plain model's loadings."""
    method, analysis, x = modelled.method, modelled.analysis, as_sparse(windowed.searched)
    assert method.level
    time, axes = method.level.mode, [*analysis.axes, *[SIGN] * encoding.signed]
    start = [np.abs(it) + np.abs(it).mean(axis=0) / 10 + 1e-12 for it in analysis.factors]
    start += [np.ones((len(SIGN), len(analysis.sizes)))] * encoding.signed
    magnitudes = x.map(partial(_magnitudes, replace(encoding, unit=1.0), time), [*axes, x.axes[time]])
    magnitudes, level = magnitudes.resident(), replace(method.level, mode=len(axes))
    if encoding.signed and windowed.search.cycles and not level.cycles:
        # Signed values were searched as measurements, among which the rhythm of the events doesn't show.
        found = search_granularity(magnitudes, method="changepoints", mode=level.mode, seed=method.seed)
        level = replace(level, cycles=found.best.cycles)
    scale = ValueScale("counts" if encoding.whole else "amounts", encoding.unit)
    poisson = Replicated(level.apply(magnitudes), level, scale, method.options, method.seed, magnitudes)
    start.append(np.ones((len(level.partition), len(analysis.sizes))))
    slices = tuple(np.arange(len(it)) for it in start)
    old = CPModel(poisson.x.axes, slices, tuple(start), np.ones(len(analysis.sizes)), 0.0, 0.0, 0, False)
    return poisson.refit(old, {})


def _magnitudes(encoding: Encoding, time: int, block: Block) -> SparseBlock:
    counts = encoding.counts(block, time)
    return SparseBlock.of(counts.coords, counts.values, counts.shape)


def _damped_share(history: History) -> float:
    """The share of the recent events that is left when bursts are damped."""
    recent = history.cells.between(history.grid.periods - FINE_PERIODS, history.grid.periods)
    recent = recent.where(recent.coords[0] % (len(recent.values) // _DAMPED_ENTRIES + 1) == 0)
    return float((damped_cells(recent).sum() + 1) / (recent.values.sum() + 1))
