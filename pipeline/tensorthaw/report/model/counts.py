"""The data's own totals, from one pass: over time, over the week, by component and by label."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.blocks.products import expected_counts
from tensorthaw.kernels.cells.entries import positions
from tensorthaw.kernels.series.histories import add_histories
from tensorthaw.report.charts.series import Bins
from tensorthaw.resolution import wall_clock
from tensorthaw.tensor import Tensor

Counts = dict[str, np.ndarray]
"""Totals by name. Those of two sets of events add up.

"bins", "fine" and "windows" follow the partitions of a `Layout`, and "week" the 168 hours from Monday.
"component_bins" and "component_week" have a column a component, among which the model shares each event.
For the mode k, "labels_k" has the total of each listed label, and "history_k" a row for each detailed one:
its bins, then its 24 hours of the day, then its 7 days of the week.
"""

PHASES = 24 + 7
FINE_BINS = 10_000
LISTED = 100_000
"""The most labels in the look-up."""
_DETAILS = 600_000  # the non-zeros that their histories may have
_CELLS = 2**22  # and their zeros too
_NO_DATA = 1e-8  # of the mean weight: just over the floor of a positive model
_HOUR, _DAY = 3600, 86_400


@dataclass(frozen=True, eq=False)
class Layout:
    """What is counted. `listed` has each mode's labels, heaviest first; so many get a `detailed` history."""

    analysis: Analysis
    listed: tuple[np.ndarray, ...]
    detailed: tuple[int, ...]

    @classmethod
    def of(cls, analysis: Analysis, entries: int = 0) -> Layout:
        """The heaviest labels, which share the room whatever their modes, for data of so many `entries`."""
        if not analysis.axes or (analysis.field and analysis.field.grid):  # a map is its own look-up
            return cls(analysis, (), ())
        masses = [label_weights(analysis, k) for k in range(len(analysis.axes))]
        shares = np.concatenate([it / (it.sum() or 1) for it in masses])
        modes = np.repeat(np.arange(len(masses)), list(map(len, masses)))
        rows = np.concatenate([np.arange(len(it)) for it in masses])
        best, detailed = np.argsort(-shares, kind="stable")[: min(LISTED, np.count_nonzero(shares))], 0
        if entries and analysis.course:
            width = len(_bins(analysis.course)) + PHASES
            needed = np.minimum(1 + 3 * entries * shares[best], width).cumsum()
            detailed = min(int(np.searchsorted(needed, _DETAILS)), _CELLS // width)
        listed = tuple(rows[best[modes[best] == k]] for k in range(len(masses)))
        return cls(
            analysis, listed, tuple(np.bincount(modes[best[:detailed]], minlength=len(masses)).tolist())
        )

    @property
    def course(self) -> TimeCourse:
        assert self.analysis.course
        return self.analysis.course

    @cached_property
    def bins(self) -> Bins:
        return _bins(self.course)

    @cached_property
    def fine(self) -> Bins:
        return Bins.of(self.course.windows, FINE_BINS, bool(self.course.cycles))

    @property
    def edges(self) -> dict[str, np.ndarray]:
        partitions = self.bins.partition, self.fine.partition, self.course.windows.partition
        return {name: it.edges for name, it in zip(("bins", "fine", "windows"), partitions, strict=True)}

    @property
    def has_hours(self) -> bool:
        """Whether the slices tell the hour of the day, and the data covers a day."""
        return self._resolves(_HOUR, _DAY)

    @property
    def has_days(self) -> bool:
        return self._resolves(_DAY, 7 * _DAY)

    @property
    def weekly(self) -> bool:
        return self.has_hours or self.has_days

    @property
    def by_component(self) -> bool:
        """Whether each event can be shared among the components."""
        return bool(self.analysis.positive and self.analysis.model and self.listed)

    def _resolves(self, phase: int, period: int) -> bool:
        clock, axis = self.course.clock, self.course.windows.base
        timed = axis[:1].dtype.kind == "M" or {"day", "week"} & set(self.course.cycles)
        return bool(timed) and clock.slice_seconds <= phase and len(axis) * clock.slice_seconds >= period


def label_weights(analysis: Analysis, mode: int) -> np.ndarray:
    """Each label's weight in the model. That of a label without data, and of the pool of rare ones, is 0.

    A store may still list a label whose events were erased on request, and the page must not name it.
    """
    factor = np.abs(analysis.factors[mode])
    weights = (factor / factor.sum(axis=0).clip(1e-300)) @ np.abs(analysis.sizes)
    axis, model, least = analysis.axes[mode], analysis.model, _NO_DATA * weights.mean()
    weights[weights <= least] = 0
    if model and model.shape[own := model.dims.index(axis.name)] == len(axis):
        weights[model.occupied[own]] += least  # a label may have data, and yet be in no component
    if (pool := axis.pool) is not None:
        weights[pool] = 0
    return weights


def _bins(course: TimeCourse) -> Bins:
    return Bins.of(course.windows, timed=bool(course.cycles))


def count(x: Tensor, layout: Layout, offset: int = 0) -> Counts:
    """The totals of `x`, which has the analysis's labels and its original slices of time from `offset` on."""
    analysis, modes = layout.analysis, []
    for k, (axis, listed) in enumerate(zip(analysis.axes, layout.listed, strict=True)):
        mode, order = x.mode(axis.name), np.argsort(listed)
        # Of a vast mode, an analysis has only the slices that hold data.
        whole = len(axis) == x.shape[mode] or axis[-1] == x.axes[mode][len(axis) - 1]
        slices = listed if whole else x.occupied[mode][listed]
        rows = analysis.factors[k][listed]
        rest = (analysis.factors[k].sum(axis=0) - rows.sum(axis=0)).clip(1e-30)
        factor = np.vstack([rows, rest]) if layout.by_component else None
        modes.append(_Mode(mode, slices[order], np.append(order, len(order)), layout.detailed[k], factor))
    time = _Time(x.mode(layout.course.windows.name), offset, layout.course, layout.edges, layout.weekly)
    return x.fold(_count_block, add, time, modes, label="Counting")


def add(first: Counts, second: Counts) -> Counts:
    return {name: first[name] + second[name] for name in first}


@dataclass(frozen=True, eq=False)
class _Time:
    position: int
    offset: int
    course: TimeCourse
    edges: dict[str, np.ndarray]
    weekly: bool

    def pieces(self, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Runs of slices that no edge or hour cuts: the first slice of each, and each entry's run."""
        clock = self.course.clock
        first, stop = (int(slices.min()), int(slices.max()) + 1) if len(slices) else (0, 1)
        if self.weekly and (stop - first) * min(clock.slice_seconds / _HOUR, 1) > len(slices) > 0:
            return np.unique(slices, return_inverse=True)
        hours = clock.phase_starts(first, stop) if self.weekly else np.zeros(0)
        cuts = np.concatenate([*self.edges.values(), hours]).astype(np.int64)
        starts = np.unique(np.append(first, cuts[(first < cuts) & (cuts < stop)]))
        if np.any(slices[1:] < slices[:-1]):
            return starts, np.searchsorted(starts, slices, "right") - 1
        lengths = np.diff(np.searchsorted(slices, np.append(starts, stop)))
        return starts, np.repeat(np.arange(len(starts)), lengths)


@dataclass(frozen=True, eq=False)
class _Mode:
    """The listed labels' sorted `slices`, and the row of each; a last row stands for all the others."""

    position: int
    slices: np.ndarray
    rows: np.ndarray
    detailed: int
    factor: np.ndarray | None


def _count_block(block: Block, time: _Time, modes: list[_Mode]) -> Counts:
    block, course, size = block.to_sparse(), time.course, len(time.edges["bins"]) - 1
    slices = block.coords[time.position] + time.offset
    if not (kept := (slices >= 0) & (slices < time.edges["bins"][-1]) & ~np.isnan(block.values)).all():
        block, slices = block.where(kept), slices[kept]
    values = np.require(block.values, requirements=["C", "W"])
    starts, pieces = time.pieces(slices)
    keys = {name: (np.searchsorted(it, starts, "right") - 1, len(it) - 1) for name, it in time.edges.items()}
    keys["week"] = hours_of_week(course, starts) if time.weekly else np.zeros_like(starts), 168
    totals = np.bincount(pieces, values, len(starts))
    counts: Counts = {name: np.bincount(key, totals, length) for name, (key, length) in keys.items()}
    columns = [keys["bins"][0], size + keys["week"][0] % 24, size + 24 + keys["week"][0] // 24]
    bins = np.stack(columns if time.weekly else columns[:1], axis=1)
    coords = np.empty((len(modes) + 1, len(values)), np.int64)
    coords[-1] = pieces
    for k, (mode, rows) in enumerate(zip(modes, coords, strict=False)):
        mode.rows.take(positions(block.coords[mode.position], mode.slices), out=rows, mode="wrap")
        labels, counts[f"history_{k}"] = np.zeros(len(mode.rows)), np.zeros((mode.detailed, size + PHASES))
        add_histories(rows, coords[-1], values, bins, labels, counts[f"history_{k}"])
        counts[f"labels_{k}"] = labels[:-1]
    if factors := [it.factor for it in modes if it.factor is not None]:
        factors.append(course.at(starts).clip(1e-30))
        shared = SparseBlock(coords, values, tuple(map(len, factors)))
        [by_piece], _ = expected_counts(shared, factors, -1)
        for name in "bins", "week":
            key, length = keys[name]
            counts[f"component_{name}"] = np.stack(
                [np.bincount(key, it, length) for it in by_piece.T], axis=1
            )
    return counts


def hours_of_week(course: TimeCourse, slices: np.ndarray) -> np.ndarray:
    """From Monday 00:00 on the data's clock, or where times are plain seconds from their zero."""
    clock = course.clock
    hours = wall_clock(clock.instants(slices), clock.timezone).astype("M8[h]").view(np.int64)
    return (hours + 72 * course.windows.has_dates) % 168  # 1970-01-01 was a Thursday
