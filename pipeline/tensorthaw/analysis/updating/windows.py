"""The windows of a log that grows: no old boundary moves, and the last window ends at a lasting change."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.grid import LASTING
from tensorthaw.analysis.forecasting.history import History
from tensorthaw.analysis.forecasting.rates import without_bursts
from tensorthaw.axes import Axis
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.fixed import fixed_widths
from tensorthaw.granularity.regimes.activity import TINY, Counts, running
from tensorthaw.granularity.regimes.noise import Noise
from tensorthaw.granularity.regimes.segmentation import STEPS_AN_OCTAVE, Signal, penalty_at
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

_PLACE = 7.0  # nats against a boundary at any one place, where every night is another test


@dataclass(frozen=True, eq=False)
class WindowTable:
    """Windows between `edges`, with a row of `counts` and `exposure` and a regime each.

    `strengths` has a value for each inner edge.
    """

    edges: np.ndarray
    counts: np.ndarray
    exposure: np.ndarray
    regimes: np.ndarray
    strengths: np.ndarray

    def cut(self, at: np.ndarray) -> WindowTable:
        """With empty windows that start `at` those slices, which lie in the last. Each is a new regime."""
        rows = ((0, len(at)), (0, 0))
        return WindowTable(
            np.concatenate([self.edges[:-1], at, self.edges[-1:]]),
            np.pad(self.counts, rows),
            np.pad(self.exposure, rows),
            np.append(self.regimes, self.regimes.max() + 1 + np.arange(len(at))),
            np.append(self.strengths, np.full(len(at), np.nan)),
        )

    def with_first(self, stop: int) -> WindowTable:
        """With an empty window, of a new regime, up to that slice of the first."""
        counts, exposure = (np.pad(it, ((1, 0), (0, 0))) for it in (self.counts, self.exposure))
        regimes, strengths = (
            np.append(self.regimes.max() + 1, self.regimes),
            np.append(np.nan, self.strengths),
        )
        return WindowTable(np.insert(self.edges, 1, stop), counts, exposure, regimes, strengths)

    def course(self, old: TimeCourse, axis: Axis, activity: np.ndarray) -> TimeCourse:
        windows = axis.coarsen(Partition(self.edges))
        return replace(
            old, windows=windows, activity=activity, regimes=self.regimes, strengths=self.strengths
        )


def fixed_cuts(axis: Axis, width: int | str, first: int, since: int) -> np.ndarray:
    """The starts of windows of that `width` from the slice `since` on. Slices count from `first`."""
    if not isinstance(width, str):
        return np.arange(first + -(-(since - first) // width) * width, len(axis), width)
    ends = Tensor.of(SparseBlock.of([[0, len(axis) - 1]], [1, 1], [len(axis)]), [axis])
    edges = fixed_widths(ends, 0, width)[0].partition.edges[:-1]
    return edges[edges >= since]


def split_last(
    table: WindowTable, history: History, exposure: np.ndarray, usable: np.ndarray, since: int
) -> WindowTable:
    """With the last window cut at its change points from the period `since` on.

    `exposure` is that of each tick of the history's series. Only the `usable` ticks are evidence.
    """
    grid = history.grid
    starts = history.edges[:: grid.ticks]
    seen, offered = map(grid.by_period, (without_bursts(history, usable), exposure * usable[:, None]))
    recent = Counts(seen[:, :-1], offered[:, :-1])
    edges = np.unique([0, *np.searchsorted(starts, table.edges[1:-1]).clip(max=len(recent)), len(recent)])
    first = int(np.searchsorted(starts, table.edges[-2]))
    if len(recent) - first < 2 * LASTING or not recent.sums.any():
        return table
    noise = Noise.of(recent, 1, Partition(edges))
    penalty = _PLACE + noise.parameters / 2 * math.log1p(len(recent) - first)
    tail = Counts(recent.sums[first:], recent.exposure[first:])
    observed = (grid.by_period(grid.observed(history.edges) * usable) / np.diff(starts))[first:]
    cuts, strengths = _change_points(tail, observed, noise, penalty)
    late = first + cuts + history.first >= since
    if not late.any():
        return table
    old, cuts = len(table.counts), first + cuts[late]
    table = table.cut(starts[cuts])
    for sums, rows in ((table.counts, history.series), (table.exposure, exposure)):
        sums[old:] = np.add.reduceat(grid.by_period(rows), cuts)
        sums[old - 1] = np.maximum(sums[old - 1] - sums[old:].sum(axis=0), 0)
    table.strengths[old - 1 :] = strengths[late]
    alike = Signal.of(Counts(table.counts[:, :-1], table.exposure[:, :-1]), noise).regimes(penalty, True)
    return replace(table, regimes=_regimes(table.regimes[:old].tolist(), alike))


def _change_points(
    table: Counts, observed: np.ndarray, noise: Noise, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and strengths. Each row counts for its `observed` share of a period."""
    step = math.ceil(STEPS_AN_OCTAVE * math.log2(penalty / penalty_at(0)))
    while True:
        signal = Signal.of(table.only(observed > 0), noise)
        windows = signal.windows(step)
        short = np.diff(running(observed)[windows.edges]) < LASTING - 0.5
        hidden = np.repeat(short, windows.lengths) & (observed > TINY)
        if not hidden.any():
            edges = np.array([]) if short.any() else windows.edges
            return edges[1:-1].astype(np.int64), signal.gains(edges)
        observed = observed * ~hidden


def _regimes(regimes: list[int], alike: tuple[int, ...]) -> np.ndarray:
    """A new window takes the commonest regime of the earlier ones that are `alike`, or else a new one."""
    for kind in alike[len(regimes) :]:
        votes = Counter(
            it for it, own in zip(regimes, alike, strict=False) if own == kind and it != regimes[-1]
        )
        regimes.append(votes.most_common(1)[0][0] if votes else max(regimes) + 1)
    return np.array(regimes)
