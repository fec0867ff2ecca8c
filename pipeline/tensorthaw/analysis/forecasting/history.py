"""What a fit keeps of a log's events: recent time in detail, older time coarsely, and all of it bounded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.analysis.forecasting.encoding import SIGNS, Encoding, SelfLinks
from tensorthaw.analysis.forecasting.grid import HOURS, WEEK, Grid
from tensorthaw.blocks import Block, SparseBlock, products
from tensorthaw.configuration import limits
from tensorthaw.granularity.regimes.activity import running
from tensorthaw.kernels.cells.entries import summed
from tensorthaw.preprocess.bursts import damp_bursts
from tensorthaw.tensor import Tensor

SERIES_PERIODS = 26 * WEEK
FINE_PERIODS = 4 * WEEK
"""Cells are counted period by period for at least so long."""
# A width of bins, the least age up to which it is used, and the width that takes over. The rest is one bin.
_BINS = ((1, FINE_PERIODS, 2 * WEEK), (2 * WEEK, 12 * WEEK, 8 * WEEK), (8 * WEEK, 52 * WEEK, 8 * WEEK))
TICK_PERIODS = 3 * WEEK
_BINS_A_SAMPLE = 16
_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True, eq=False)
class Tally:
    """One pass over some events. A last column, after the components', is for self-links that they leave out.

    `pieces` has the counts between each two `edges` of time, and `net` their total with its signs. `labels`
    has each mode's counts by component, and `first_seen` each label's first period. `cells` has the counts
    of the cells in the bins of `bin_edges`, and `by_tick` in the ticks of the last weeks.
    """

    edges: np.ndarray
    pieces: np.ndarray
    net: np.ndarray
    labels: tuple[np.ndarray, ...]
    first_seen: tuple[np.ndarray, ...]
    cells: SparseBlock
    by_tick: SparseBlock

    def plus(self, other: Tally) -> Tally:
        return Tally(
            self.edges,
            self.pieces + other.pieces,
            self.net + other.net,
            tuple(map(np.add, self.labels, other.labels)),
            tuple(map(np.minimum, self.first_seen, other.first_seen)),
            _sampled(self.cells.plus(other.cells)),
            _sampled(self.by_tick.plus(other.by_tick), HOURS),
        )


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads a tensor whose mode `time` starts at the slice `offset` of the `grid`.

    With a `share` under 1, which needs time last, only the totals over time are of all entries, and every
    label counts as seen from the start.
    """

    grid: Grid
    encoding: Encoding
    self_links: SelfLinks
    time: int = -1
    offset: int = 0
    share: float = 1.0

    def tally(self, x: Tensor, edges: np.ndarray, factors: Sequence[np.ndarray]) -> Tally:
        """The last of the `factors`, by which events are shared out, has a row between each two `edges`."""
        count = _tally_block if self.share >= 1 else _tally_sample
        return x.fold(count, Tally.plus, self, edges, factors, label="Counting the recent events")

    def pieces(self, block: Block, edges: np.ndarray) -> SparseBlock:
        """The counts by the piece of time between each two `edges`, unsummed."""
        counts = self.encoding.counts(block, self.time)
        counts.coords[-1] = np.searchsorted(edges, counts.coords[-1] + self.offset, "right") - 1
        return replace(counts, shape=(*counts.shape[:-1], len(edges) - 1))


def _tally_block(block: Block, reader: Reader, edges: np.ndarray, factors: Sequence[np.ndarray]) -> Tally:
    counts, grid = reader.pieces(block, edges), reader.grid
    (*labels, piece), values, size = counts.coords, counts.values, len(edges) - 1
    own = reader.self_links.among(counts.coords)
    *by_label, by_piece = products.expected_counts(counts.where(~own) if own.any() else counts, factors)[0]
    ticks = grid.tick_of(edges[:-1])
    periods = (ticks // grid.ticks).astype(np.int32)
    first_seen = [np.full(count, _NEVER, np.int32) for count in counts.shape[:-1]]
    for first, index in zip(first_seen, labels, strict=True):
        np.minimum.at(first, index, periods[piece])
    bins = _bin_of(periods, grid.periods)[piece]
    recent = counts.where((ticks >= _first_tick(grid))[piece])
    by_tick = [*recent.coords[:-1], ticks[recent.coords[-1]]]
    return Tally(
        edges,
        np.column_stack([by_piece, np.bincount(piece[own], values[own], size)]),
        np.bincount(piece, values * SIGNS[labels[-1]] if reader.encoding.signed else values, size),
        tuple(by_label),
        tuple(first_seen),
        _sampled(SparseBlock.of([*labels, bins], values, (*counts.shape[:-1], grid.periods))),
        _sampled(
            SparseBlock.of(by_tick, recent.values, (*counts.shape[:-1], grid.periods * grid.ticks)), HOURS
        ),
    )


def _first_tick(grid: Grid) -> int:
    """From which cells are counted tick by tick. Where a period has one tick, none is."""
    return max(grid.periods - TICK_PERIODS, 0) * grid.ticks if grid.ticks > 1 else grid.periods


def _tally_sample(block: Block, reader: Reader, edges: np.ndarray, factors: Sequence[np.ndarray]) -> Tally:
    """From a stratified sample in proportion to the values, scaled to each piece's exact total."""
    entries, encoding = block.to_sparse(), reader.encoding
    values = encoding.capped(entries.values)
    cuts = np.searchsorted(entries.coords[-1], edges - reader.offset)
    mass = running(np.abs(values) if encoding.signed else values.clip(0))
    # Each draw stands for a whole number of events, which takes little room in a file.
    step = math.ceil(mass[-1] / encoding.unit / max(reader.share * len(values), 1)) * encoding.unit or 1.0
    size = math.ceil(mass[-1] / step)
    draws = (np.arange(size) + engine.generator(0, "history", entries.box[-1].start).random(size)) * step
    at = np.searchsorted(mass[1:-1], draws[draws < mass[-1]], "right")
    sample = SparseBlock(entries.coords[:, at], np.copysign(step, values[at]), entries.shape)
    tally = _tally_block(sample, replace(reader, encoding=replace(encoding, ceiling=None)), edges, factors)
    totals = np.diff(mass[cuts]) / encoding.unit
    mix = tally.pieces + np.pad(factors[-1] / factors[-1].sum(axis=1, keepdims=True), ((0, 0), (0, 1)))
    return replace(
        tally,
        pieces=mix * (totals / mix.sum(axis=1))[:, None],
        net=np.diff(running(values)[cuts]) / encoding.unit if encoding.signed else totals,
        first_seen=tuple(map(np.zeros_like, tally.first_seen)),
    )


@dataclass(frozen=True, eq=False)
class History:
    """Counts of a log's events, which don't depend on the batches or the order in which those came.

    `cells` has the label modes and then the first period of a bin, as `bin_edges` makes them. A bin with too
    many cells holds a sample. `by_tick` is the same for the ticks of the last weeks.

    `series` has a row a tick, up to the end of the last period, and a column for
    each component and then for self-links; `net` is its total with the values' signs. `first_seen` has the
    first period of each label.
    """

    grid: Grid
    encoding: Encoding
    cells: SparseBlock
    by_tick: SparseBlock
    series: np.ndarray
    net: np.ndarray
    first_seen: tuple[np.ndarray, ...]

    @classmethod
    def empty(cls, grid: Grid, encoding: Encoding, modes: int, rank: int, since: int) -> History:
        """No events, and a series from the period `since`."""
        cells = SparseBlock(np.empty((modes + 1, 0), np.int64), np.empty(0), (*[0] * modes, grid.periods))
        unseen = (np.empty(0, np.int32),) * modes
        size = (grid.periods - since) * grid.ticks
        return cls(grid, encoding, cells, cells, np.zeros((size, rank + 1)), np.zeros(size), unseen)

    @property
    def first(self) -> int:
        """The first period of the `series`."""
        return self.grid.periods - len(self.series) // self.grid.ticks

    @property
    def edges(self) -> np.ndarray:
        """Those of the ticks of the `series`, in slices."""
        return self.grid.edges(self.first, self.grid.periods)

    def plus(self, tally: Tally, grid: Grid) -> History:
        """With those events, on a `grid` that may have grown. The series starts where it did."""
        since = self.first
        size = (grid.periods - since) * grid.ticks
        ticks = [self.first * grid.ticks + np.arange(len(self.net)), grid.tick_of(tally.edges[:-1])]
        places = np.concatenate(ticks) - since * grid.ticks
        rows = np.block([[self.series, self.net[:, None]], [tally.pieces, tally.net[:, None]]])[places >= 0]
        sums = np.column_stack([np.bincount(places[places >= 0], column, size) for column in rows.T])
        first_seen = tuple(
            np.concatenate([np.minimum(old, new[: len(old)]), new[len(old) :]])
            for old, new in zip(self.first_seen, tally.first_seen, strict=True)
        )
        cells = _merged(self.cells, tally.cells, grid.periods)
        earlier = self.by_tick.between(_first_tick(grid), tally.by_tick.shape[-1])
        by_tick = _sampled(replace(earlier, shape=tally.by_tick.shape).plus(tally.by_tick), HOURS)
        return History(grid, self.encoding, cells, by_tick, sums[:, :-1], sums[:, -1], first_seen)

    def trimmed(self) -> History:
        """With no more of the series than forecasts use."""
        kept = slice(-SERIES_PERIODS * self.grid.ticks, None)
        return replace(self, series=self.series[kept], net=self.net[kept])


def damped_cells(cells: SparseBlock) -> np.ndarray:
    """The values of cells by period, with bursts damped. In a sample, one light cell stands for many."""
    if not len(cells.values):
        return cells.values
    (*labels, periods), unit = cells.coords, max(float(np.quantile(cells.values, 0.25)), 1.0)
    return damp_bursts(labels, periods - periods[0], cells.values / unit) * unit


def bin_edges(periods: int) -> np.ndarray:
    """The bins, in periods, of a log that has so many. Those of a longer log are unions of these."""
    firsts = [max(periods - age, 0) // unit * unit for _, age, unit in _BINS]
    runs = map(np.arange, firsts, [periods, *firsts], (width for width, _, _ in _BINS))
    return np.unique(np.concatenate([[0, periods], *runs]))


def _bin_of(periods: np.ndarray, count: int) -> np.ndarray:
    edges = bin_edges(count)
    return edges[np.searchsorted(edges, periods.clip(0), "right") - 1]


def _merged(old: SparseBlock, new: SparseBlock, periods: int) -> SparseBlock:
    """The sum in the bins of so many `periods`. Only bins that change are sorted."""
    parts = []
    for first, stop in itertools.pairwise(bin_edges(periods).tolist()):
        part, added = replace(old.between(first, stop), shape=new.shape), new.between(first, stop)
        if len(added.values) or (len(part.values) and part.coords[-1, -1] != first):
            coords = np.hstack([part.coords, added.coords])
            coords[-1] = first
            cells = summed(coords, np.concatenate([part.values, added.values]), new.shape)
            part = _sampled(SparseBlock(*cells, new.shape))
        parts.append(part)
    return SparseBlock(
        np.hstack([it.coords for it in parts]), np.hstack([it.values for it in parts]), new.shape
    )


def _sampled(cells: SparseBlock, parts: int = 1) -> SparseBlock:
    """With no slice of the last mode over its share of a sample. So many `parts` make a bin."""
    most = max(limits().search_entries // (_BINS_A_SAMPLE * parts), 1)
    if len(cells.values) <= most:
        return cells
    bins = np.split(cells.values, np.flatnonzero(np.diff(cells.coords[-1])) + 1)
    floors = [sampling_threshold(values, most) for values in bins]
    return threshold_sample(cells, np.repeat(floors, list(map(len, bins)))) if any(floors) else cells


def sampling_threshold(values: np.ndarray, most: int) -> float:
    """The threshold at which `threshold_sample` keeps up to nine tenths of `most`, if there are more.

    One above 1 is a whole number, so that counts stay whole and take little room in a file.
    """
    if len(values) <= most:
        return 0.0
    threshold, wanted = np.inf, 0.9 * most
    for _ in range(4):
        light = values < threshold
        threshold = values[light].sum() / max(wanted - np.count_nonzero(~light), 1)
    return float(np.ceil(threshold) if threshold > 1 else threshold)


def threshold_sample(cells: SparseBlock, threshold: np.ndarray | float) -> SparseBlock:
    """Lighter cells are raised to the `threshold` or dropped, at odds that keep every sum unbiased."""
    # A sample may be sampled again, which needs other random numbers.
    draws = cells.uniforms(engine.generator(0, "history", len(cells.values)))
    raised = replace(cells, values=np.maximum(cells.values, threshold))
    return raised.where(draws * threshold < cells.values)
