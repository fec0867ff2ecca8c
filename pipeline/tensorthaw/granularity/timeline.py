"""An ordered mode as bins, each with its exposure and its phase in the cycles of the data's own clock."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tensorthaw.axes import Axis, Calendar, Cycle, Steps, Windows
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.errors import ConfigError
from tensorthaw.granularity.modes import ordered_mode, timezone_of
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution, wall_clock
from tensorthaw.tensor import Tensor

HOUR, DAY = 3600, 86_400
PERIOD_SECONDS = {"day": DAY, "week": 7 * DAY, "year": 365 * DAY}
_LONGEST_BIN = {"day": DAY // 2, "week": DAY, "year": 92 * DAY}
BINS = 2**14
"""A mode with more slices has them merged into bins, unless those would be longer than an hour."""
_MAX_CLOCK_BINS = 2**18
_BLOCKS, _FEWEST_DAYS = 256, 21

Gaps = tuple[tuple[int, int], ...]
"""Ranges of slices, each as its first and the one after its last, in which nothing was collected."""


@dataclass(frozen=True, eq=False)
class Phases:
    """A cyclic mode, such as the hour of the week, and the phase of each bin in it."""

    axis: Cycle
    of_bin: np.ndarray

    @property
    def name(self) -> str:
        return self.axis.name

    @property
    def count(self) -> int:
        return len(self.axis)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The slices of `axis`, which is a tensor's mode number `mode`, in `bins` that each have one phase.

    The clock is the wall clock of the axis's time zone. Times in plain numbers are seconds from zero.
    """

    axis: Axis
    mode: int
    bins: Partition
    cycles: tuple[str, ...] = ()
    gaps: Gaps = ()

    @classmethod
    def of(
        cls,
        x: Tensor,
        mode: int | str | None = None,
        cycles: Sequence[str] = (),
        gaps: Gaps = (),
        bins: int = BINS,
    ) -> Timeline:
        """The timeline of `mode`, by default time, with `cycles` among "day", "week" and "year"."""
        mode = ordered_mode(x, mode)
        axis = x.axes[mode]
        edges = _clock_edges(axis, bins)
        edges = _plain_edges(x, mode, bins) if edges is None else edges
        edges = np.unique(np.concatenate([[0, len(axis)], edges, np.ravel(gaps)]).astype(np.int64))
        line = cls(axis, mode, Partition(edges), tuple(cycles), gaps)
        for cycle in set(cycles) - set(line.possible_cycles(0)):
            raise ConfigError(
                f'"{axis.name}" has no cycle of a {cycle}: that needs times as labels, in slices '
                f'well under a {cycle} long. Set cycle to "auto", or to a longer one.'
            )
        return line

    @cached_property
    def clock(self) -> np.ndarray | None:
        """What the data's own clock shows at the start of each bin, in seconds; None if it has no clock."""
        return _clock(self.axis, self.bins.edges[:-1])

    @cached_property
    def bin_seconds(self) -> float:
        """The length of a typical bin, which is infinite if there is no clock."""
        if self.clock is None or len(self.bins) < 2:
            return math.inf
        typical = float(np.median(np.abs(np.diff(self.clock))))  # 0 where bins are under a second
        return typical or max(float(np.ptp(self.clock)), 1.0) / len(self.bins)

    def possible_cycles(self, repeats: float) -> list[str]:
        """The cycles that the bins are short enough for, and that the data spans that many times."""
        span = 0 if self.clock is None else np.ptp(self.clock) + self.bin_seconds
        return [
            cycle
            for cycle, period in PERIOD_SECONDS.items()
            if self.bin_seconds <= _LONGEST_BIN[cycle] and span >= repeats * period
        ]

    def observed_before(self, slices: np.ndarray) -> np.ndarray:
        """The exposure up to each of `slices`: the slices from before any coarsening, outside the gaps."""

        def original(at: np.ndarray) -> np.ndarray:
            return self.axis.partition.edges[at] if isinstance(self.axis, Windows) else at

        lost = (original(np.clip(slices, *gap)) - original(np.array(gap[0])) for gap in self.gaps)
        return (original(slices) - sum(lost)).astype(float)

    @cached_property
    def exposure(self) -> np.ndarray:
        """The number of observed slices in each bin."""
        return np.diff(self.observed_before(self.bins.edges))

    def periods(self, cycle: str) -> np.ndarray:
        """The number of the day, week or year in which each bin lies."""
        assert self.clock is not None
        return Resolution.parse(cycle).ticks(self.clock.view("M8[s]"))

    @cached_property
    def phases(self) -> tuple[Phases, ...]:
        """The model's cyclic modes. The day and the week together make one, the hour of the week."""
        return self.phases_of(self.cycles)

    def phases_of(self, cycles: Sequence[str]) -> tuple[Phases, ...]:
        """The cyclic modes that those cycles would make."""
        return self._phases(cycles, self.clock)

    def phases_at(self, slices: np.ndarray) -> list[np.ndarray]:
        """The slices' phases in each cyclic mode. On an evenly spaced axis they may lie beyond its ends."""
        return [each.of_bin for each in self._phases(self.cycles, _clock(self.axis, np.asarray(slices)))]

    def _phases(self, cycles: Sequence[str], clock: np.ndarray | None) -> tuple[Phases, ...]:
        kinds = []
        if "day" in cycles:
            kinds.append(("hour", "week", 168) if "week" in cycles else ("hour", "day", 24))
        elif "week" in cycles:
            kinds.append(("day", "week", 7))
        if "year" in cycles:  # a year touches up to 54 calendar weeks
            kinds.append(("week", "year", 54) if self.bin_seconds <= DAY else ("month", "year", 12))
        found = []
        for phase, period, count in kinds:
            assert clock is not None
            first, units = int(phase == "month"), list(map(Resolution.parse, (period, phase)))
            axis = Cycle(f"{phase}_of_{period}", count, first, period=units[0], phase=units[1])
            found.append(
                Phases(replace(axis, timezone=timezone_of(self.axis)), axis.phases(clock.view("M8[s]")))
            )
        return tuple(found)

    @cached_property
    def days(self) -> Partition | None:
        """The bins day by day, if there is a daily cycle and there are days enough to work with."""
        if "day" not in self.cycles:
            return None
        days = runs(self.periods("day"))
        return days if len(days) >= _FEWEST_DAYS else None

    @cached_property
    def blocks(self) -> Partition:
        """Runs of bins that are hidden whole in cross-validation: days, or else a few hundred runs."""
        return self.days or Partition.fixed(len(self.bins), max(len(self.bins) // _BLOCKS, 1))

    def fold(
        self, y: Tensor, windows: Partition, kept_blocks: np.ndarray | None = None
    ) -> tuple[Tensor, np.ndarray]:
        """The sums of `y` with time as the cyclic modes and the `windows`, and the exposure of each sum.

        `y` has this timeline's slices and no missing entries. Its other modes come first in the sparse
        result. The exposure has the shape of the modes after them. `kept_blocks` has a flag for each block,
        or for each bin; the others are left out, as the gaps are.
        """
        pieces, places, exposure = self._pieces(windows, kept_blocks)
        axes = [*(each.axis for each in self.phases), self.axis.coarsen(windows)]
        sizes = tuple(map(len, axes))
        totals = np.bincount(np.ravel_multi_index(places, sizes), exposure, math.prod(sizes)).reshape(sizes)
        axes = [*y.axes[: self.mode], *y.axes[self.mode + 1 :], *axes]
        shared = self.mode, pieces, np.stack(places), exposure > 0, tuple(map(len, axes))
        return Tensor.of(y.fold(_fold_block, SparseBlock.plus, *shared), axes), totals

    def place(self, block: SparseBlock, windows: Partition) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and values that `fold` would sum, for a pass that needs no order."""
        pieces, places, exposure = self._pieces(windows)
        return _place(block, self.mode, pieces, np.stack(places), exposure > 0)

    def _pieces(
        self, windows: Partition, kept_blocks: np.ndarray | None = None
    ) -> tuple[Partition, list[np.ndarray], np.ndarray]:
        """The bins cut at the windows' edges, with each one's phases and window, and its exposure."""
        pieces = Partition(np.union1d(self.bins.edges, windows.edges))
        bins = self.bins.window_of(pieces.edges[:-1])
        exposure = np.diff(self.observed_before(pieces.edges))
        if kept_blocks is not None:
            by_bin = len(kept_blocks) == len(self.bins)
            exposure *= np.asarray(kept_blocks)[bins if by_bin else self.blocks.window_of(bins)]
        places = [*(each.of_bin[bins] for each in self.phases), windows.window_of(pieces.edges[:-1])]
        return pieces, places, exposure


def runs(keys: np.ndarray) -> Partition:
    """The runs of equal neighbours among `keys`."""
    return Partition(np.concatenate([[0], np.flatnonzero(np.diff(keys)) + 1, [len(keys)]]))


def _fold_block(
    block: Block, mode: int, pieces: Partition, places: np.ndarray, kept: np.ndarray, shape: tuple[int, ...]
) -> SparseBlock:
    return SparseBlock.of(*_place(block.to_sparse(), mode, pieces, places, kept), shape)


def _place(
    block: SparseBlock, mode: int, pieces: Partition, places: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    piece, labels = pieces.window_of(block.coords[mode]), len(block.coords) - 1
    coords = np.empty((labels + len(places), len(piece)), block.coords.dtype)
    np.concatenate([block.coords[:mode], block.coords[mode + 1 :]], out=coords[:labels])
    places.astype(coords.dtype).take(piece, axis=1, out=coords[labels:], mode="clip")
    return coords, block.values if kept.all() else block.values * kept[piece]


def _clock(axis: Axis, slices: np.ndarray) -> np.ndarray | None:
    if axis.has_dates:
        return wall_clock(axis.instants(slices), timezone_of(axis)).astype("M8[s]").view(np.int64)
    if axis.role != "time":
        return None
    labels = axis.take(slices)
    if labels.dtype.kind == "m":
        return labels.astype("m8[s]").view(np.int64)
    # Larger numbers are no seconds, and NaN is no time.
    return np.floor(labels).astype(np.int64) if np.all(np.abs(labels) < 1e12) else None


def _clock_edges(axis: Axis, most: int) -> np.ndarray | None:
    """Bins that divide the clock's hours, or for decades its days; None if the axis spans under two days."""
    size = len(axis)
    ends = _clock(axis, np.array([0, size - 1])) if size > most else None
    if ends is None or (span := float(np.ptp(ends))) < 2 * DAY:
        return None
    unit = next((unit for unit in (HOUR, DAY) if span / unit <= _MAX_CLOCK_BINS), None)
    if unit is None:
        return None
    if not isinstance(axis, Calendar | Steps):
        clock = _clock(axis, np.arange(size))
        parts = max(n for n in range(1, unit) if unit % n == 0 and (n == 1 or n * span / unit <= most))
        return None if clock is None else runs(clock // (unit // parts)).edges
    step = axis.resolution.nanoseconds / 1e9 if isinstance(axis, Calendar) else axis.step
    per_unit = max(int(unit / step + 1e-6), 1)
    parts = max(n for n in range(1, most) if per_unit % n == 0 and (n == 1 or n * size <= most * per_unit))
    width = per_unit // parts
    return np.arange(round(-ends[0] % unit / step) % width, size, width)


def _plain_edges(x: Tensor, mode: int, most: int) -> np.ndarray:
    """Bins of one width. Where the data lies in a few of those they are finer, and each empty run is one."""
    size = x.shape[mode]
    width = regular = -(-size // most)
    if width > 1 and x.sparse:
        occupied = x.occupied[mode]
        while width > 1 and len(runs(occupied // width)) < min(most // 8, len(occupied) // 2):
            width //= 2
        if width < regular:
            used = np.unique(occupied // width)
            return np.minimum(np.concatenate([used, used + 1]) * width, size)
    return np.arange(0, size, width)
