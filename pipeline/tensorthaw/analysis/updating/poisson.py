"""A log's Poisson model as sufficient statistics, to which events and components are added."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.encoding import SelfLinks
from tensorthaw.analysis.forecasting.grid import WEEK
from tensorthaw.analysis.forecasting.history import (
    History,
    Reader,
    Tally,
    damped_cells,
    sampling_threshold,
    threshold_sample,
)
from tensorthaw.analysis.forecasting.incidents import strange_ticks, touched
from tensorthaw.analysis.forecasting.state import exposures
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.analysis.updating.assembly import with_factors
from tensorthaw.analysis.updating.births import Birth
from tensorthaw.analysis.updating.loadings import LabelCounts, absorb, damped, smoothed
from tensorthaw.analysis.updating.windows import WindowTable, split_last
from tensorthaw.axes import Axis
from tensorthaw.blocks import Block, SparseBlock, products
from tensorthaw.configuration import limits
from tensorthaw.granularity.regimes.activity import TINY, group_sums
from tensorthaw.monitor.detection.findings import Finding
from tensorthaw.selection.components.groups import assign_groups
from tensorthaw.tensor import Tensor

_LEAST_EVENTS = 1e-6  # of a component in a window, so that no expected count is 0
_LEAST_LEFT = 0.05  # of a profile, when a new component has taken its part
_PROFILE_PRIOR = 1.0  # pseudo-events a phase


@dataclass(frozen=True, eq=False)
class Statistics:
    """The counts of the `labels` and of the `windows`. `course` has the axis of time and the profiles."""

    history: History
    labels: LabelCounts
    windows: WindowTable
    course: TimeCourse

    @property
    def sizes(self) -> np.ndarray:
        """The components' totals."""
        return self.windows.counts[:, :-1].sum(axis=0) + _LEAST_EVENTS

    @property
    def activity(self) -> np.ndarray:
        """A window that was never observed has the mean."""
        counts, exposure = self.windows.counts[:, :-1], self.windows.exposure[:, :-1]
        mean = self.sizes / (exposure.sum(axis=0) + TINY)
        return np.where(exposure > 0, np.maximum(counts, _LEAST_EVENTS) / (exposure + TINY), mean)

    def with_events(
        self, x: Tensor, reader: Reader, span: tuple[int, int], alerts: Sequence[Finding]
    ) -> tuple[Statistics, Tally]:
        """With the events of `x`, which lie in that `span` of slices. The reader's grid has the new time."""
        old, grid, table = self.history.grid, reader.grid, self.windows
        first, last = grid.tick_of(np.array([span[0], span[1] - 1])).tolist()
        cuts = grid.starts(np.arange(first, last + 2)), table.edges, old.gaps, grid.gaps, np.array(old.size)
        edges = np.unique(np.concatenate(cuts, axis=None).clip(*span))
        periods = grid.tick_of(edges[:-1]) // grid.ticks
        window = np.searchsorted(table.edges, edges[:-1], "right") - 1
        whole = replace(grid, gaps=grid.gaps[:0])
        cyclic = exposures(self.course, self.sizes, whole, edges)
        exposure = cyclic * ((grid.observed(edges) - old.observed(edges)) / np.diff(edges))[:, None]

        sample = damped(x.fold(_sample_block, _joined, reader, edges), periods, self.history)
        counts, mix = absorb(self.labels.damped, sample, cyclic[:, :-1] * self.activity[window], periods)
        tally = reader.tally(x, edges, [*map(smoothed, counts), mix])
        table = replace(
            table,
            counts=table.counts + group_sums(tally.pieces, window, len(table.counts)),
            exposure=table.exposure + group_sums(exposure, window, len(table.counts)),
        )
        labels = LabelCounts(tuple(map(np.add, self.labels.raw, tally.labels)), tuple(counts))
        added = Statistics(self.history.plus(tally, grid), labels, table, self.course)
        ordinary = exposure[:, :-1] * ~touched(edges, alerts)[:, None]
        return added._with_profiles(edges, periods, tally.pieces[:, :-1], ordinary, self.sizes), tally

    def _with_profiles(
        self,
        edges: np.ndarray,
        periods: np.ndarray,
        counts: np.ndarray,
        exposure: np.ndarray,
        before: np.ndarray,
    ) -> Statistics:
        """The cycles, after those counts in newly observed time. The components had `before` events."""
        course, counts = self.course, counts * (exposure > 0)
        window = np.searchsorted(self.windows.edges, edges[:-1], "right") - 1
        # Time that has only part of a cycle says nothing of its shape, unless the level is known.
        expected = exposure * self.activity[window]
        expected *= counts.sum(axis=0) / (expected.sum(axis=0) + TINY) if np.ptp(periods) >= WEEK else 1
        profiles = []
        for cycle, profile in zip(course.phases, course.profiles, strict=True):
            phases, weight = (
                cycle.phases(course.clock.instants(edges[:-1])),
                before / len(cycle) + _PROFILE_PRIOR,
            )
            seen, usual = (group_sums(it, phases, len(cycle)) for it in (counts, expected))
            updated = (weight * profile + seen) / (weight + usual / profile)
            profiles.append(updated / updated.mean(axis=0))
        return replace(self, course=replace(course, profiles=tuple(profiles)))

    def with_change_points(self, since: int, incidents: Sequence[Finding]) -> Statistics:
        """With the last window cut where the activity has changed, from that period on."""
        grid, edges = self.history.grid, self.history.edges
        cuts = np.union1d(edges, np.append(grid.gaps, [0, grid.size]).clip(edges[0], edges[-1]))
        tick = np.searchsorted(edges, cuts[:-1], "right") - 1
        exposure = group_sums(exposures(self.course, self.sizes, grid, cuts), tick, len(edges) - 1)
        usable = ~strange_ticks(self.history, incidents)
        return replace(self, windows=split_last(self.windows, self.history, exposure, usable, since))

    def with_new_component(self, since: int, self_links: SelfLinks) -> Statistics | None:
        """With one more component, last, if the events from the period `since` on show one."""
        history, grid = self.history, self.history.grid
        raw = history.cells.cropped(since, grid.periods)
        raw = raw.where(~self_links.among(raw.coords))
        events, first = replace(raw, values=damped_cells(raw)), (since - history.first) * grid.ticks
        series = history.series[first:, :-1] + TINY
        loadings = list(map(smoothed, self.labels.damped))
        if not (birth := Birth.among(events, [*loadings, grid.by_period(series)])):
            return None

        def taken(cells: SparseBlock, time: np.ndarray, ticks: int = 1) -> list[np.ndarray]:
            """From each component, by label and by slice of time, of which so many `ticks` make a period."""
            shares = birth.shares(np.vstack([cells.coords[:-1], cells.coords[-1] // ticks]))
            shares *= ~self_links.among(cells.coords)
            return products.expected_counts(replace(cells, values=cells.values * shares), [*loadings, time])[
                0
            ]

        labels = LabelCounts(
            tuple(map(_moved, self.labels.raw, taken(raw, birth.factors[-1]))),
            tuple(map(_moved, self.labels.damped, taken(events, birth.factors[-1]))),
        )
        by_tick = (
            history.by_tick.cropped(since * grid.ticks, grid.periods * grid.ticks) if grid.ticks > 1 else raw
        )
        moved = np.minimum(taken(by_tick, series, grid.ticks)[-1], series)
        edges, table = history.edges[first:], self.windows
        window = np.searchsorted(table.edges, edges[:-1].clip(0, grid.size - 1), "right") - 1
        table = replace(
            table,
            counts=_moved(table.counts, group_sums(moved, window, len(table.counts))),
            exposure=np.insert(table.exposure, -1, grid.observed(table.edges), axis=1),
        )
        history = replace(history, series=_moved(history.series, np.pad(moved, ((first, 0), (0, 0)))))
        return Statistics(history, labels, table, self._course_with_component(edges, moved))

    def _course_with_component(self, edges: np.ndarray, moved: np.ndarray) -> TimeCourse:
        """With a profile for a component that takes the counts `moved` between each two `edges`."""
        course, observed, profiles = self.course, self.history.grid.observed(edges), []
        usual = observed * moved.sum() / (observed.sum() + TINY)
        for cycle, profile in zip(course.phases, course.profiles, strict=True):
            phases = cycle.phases(course.clock.instants(edges[:-1]))
            taken = group_sums(moved, phases, len(cycle))
            left = np.maximum(profile - taken * len(cycle) / self.sizes, _LEAST_LEFT * profile)
            own = (taken.sum(axis=1) + _PROFILE_PRIOR) / (
                np.bincount(phases, usual, len(cycle)) + _PROFILE_PRIOR
            )
            profiles.append(np.column_stack([left / left.mean(axis=0), own / own.mean()]))
        return replace(course, profiles=tuple(profiles))

    def analysis(self, old: Analysis, axes: Sequence[Axis], time: Axis, numbers: Sequence[int]) -> Analysis:
        """The model that follows `old`. Its new components have those `numbers`."""
        unit, table = self.history.encoding.unit, self.windows
        course = table.course(self.course, time, self.activity * unit)
        rates = table.counts[:, :-1] * unit / self.history.grid.observed(table.edges).clip(1)[:, None]
        shown = [*(it / (it.sum(axis=0) + TINY) for it in self.labels.damped), rates]
        updated = with_factors(old, axes, course, self.labels.factors, shown, numbers)
        return replace(updated, sizes=self.sizes * unit, groups=assign_groups(self.labels.damped, axes))


def _moved(counts: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """With what is `taken` from the first columns in a new column after those."""
    rank = taken.shape[1]
    taken = np.minimum(taken, counts[:, :rank])
    return np.column_stack([counts[:, :rank] - taken, taken.sum(axis=1), counts[:, rank:]])


def _sample_block(block: Block, reader: Reader, edges: np.ndarray) -> SparseBlock:
    counts = reader.pieces(block, edges)
    counts = counts.where(~reader.self_links.among(counts.coords))
    return _capped(SparseBlock.of(counts.coords, counts.values, counts.shape))


def _joined(one: SparseBlock, other: SparseBlock) -> SparseBlock:
    return _capped(one.plus(other))


def _capped(events: SparseBlock) -> SparseBlock:
    threshold = sampling_threshold(events.values, limits().search_entries)
    return threshold_sample(events, threshold) if threshold else events
