"""Time as two modes, such as day by hour of day, so that every period can share one rhythm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorthaw.axes import Axis, Calendar, Cycle
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.dense_source import DenseSource
from tensorthaw.errors import ConfigError, one_of
from tensorthaw.granularity.modes import default_mode, timezone_of
from tensorthaw.partition import Partition
from tensorthaw.preprocess.values import ValueScale, value_scale
from tensorthaw.resolution import Resolution, wall_clock
from tensorthaw.source import Mapped, Source
from tensorthaw.tensor import Tensor

_FULL = 0.55  # of the cells: clear of one half, which two groups of equal size fill exactly


@dataclass(frozen=True)
class Period:
    """A calendar `unit` made of `count` phases, each a `step` long."""

    name: str
    unit: Resolution
    phase: str
    step: Resolution
    count: int
    first: int = 0

    @property
    def title(self) -> str:
        return f"{self.name} x {self.phase} of {self.name}"

    def place(self, instants: np.ndarray, timezone: str | None) -> tuple[np.ndarray, np.ndarray]:
        """The period (as a tick) and the phase of each instant, by the zone's wall clock."""
        clock = wall_clock(instants, timezone)
        periods = self.unit.ticks(clock)
        return periods, self.step.ticks(clock) - self.step.ticks(self.unit.starts(periods))

    def fits(self, axis: Axis) -> bool:
        """Whether the axis is time, in slices that are no longer than a phase."""
        if len(axis) < 2 or not axis.ordered or not axis.has_dates:
            return False
        if self.name != "year" and axis[:1].dtype.kind != "M":  # its days are not those of our calendar
            return False
        if isinstance(axis, Calendar):
            return axis.resolution.nanoseconds <= self.step.nanoseconds
        instants = axis.instants(np.arange(len(axis)))
        typical = np.median(np.abs(np.diff(instants) / np.timedelta64(1, "us"))) * 1000
        return bool(typical <= 1.05 * self.step.nanoseconds)  # the longest months are 2% over the mean


PERIODS = {
    "day": Period("day", Resolution(1, "d"), "hour", Resolution(1, "h"), 24),
    "week": Period("week", Resolution(1, "w"), "day", Resolution(1, "d"), 7),
    "year": Period("year", Resolution(1, "y"), "month", Resolution(1, "mo"), 12, first=1),
}


def is_events(x: Tensor, scale: ValueScale) -> bool:
    """Whether `x` holds counts, or few enough other non-zeros to be taken one by one, and so adds up."""
    return not x.summary.missing and (scale.poisson or x.nnz < _FULL * x.size)


def split_cycle(x: Tensor, period: str = "day", *, mode: int | str | None = None) -> Tensor:
    """`x` with its time `mode` as two: day by hour of day, week by day of week, or year by month of year.

    Both follow the wall clock of the axis's time zone, and weeks start on Monday, which is day 0.

    Parameters
    ----------
    x : Tensor, array or path
        A tensor whose time is labelled with dates.
    period : {"day", "week", "year"}
        The cycle.
    mode : int or str, optional
        The mode to split: by default time, or else the last.

    Returns
    -------
    Tensor
        With one more mode. A phase holds the sum of its slices if they are counts or events, and the
        result is then sparse. Of measurements it holds their mean, or NaN if it has none.

    Examples
    --------
    >>> x, _ = tt.synthetic.planted_cycles((5, 6), windows=1, days=(10, 10))
    >>> tt.split_cycle(x, "day").shape
    (5, 6, 10, 24)
    """
    cycle, mode = (
        PERIODS[one_of("period", period, PERIODS)],
        default_mode(x.axes) if mode is None else x.mode(mode),
    )
    axis = x.axes[mode]
    if not cycle.fits(axis):
        raise ConfigError(
            f'"{axis.name}" can\'t be split into {cycle.title}: that needs several sorted times as labels, '
            f"in slices of at most {cycle.step}. Set mode to the time mode, or choose a longer period."
        )
    timezone = timezone_of(axis)
    first, last = np.sort(cycle.place(axis.instants(np.array([0, len(axis) - 1])), timezone)[0]).tolist()
    taken = set(x.dims) - {axis.name}
    outer, inner = (
        f"{axis.name}_{name}" if name in taken else name for name in (period, f"{cycle.phase}_of_{period}")
    )
    pair = (
        Calendar(outer, last - first + 1, first, cycle.unit, timezone),
        Cycle(inner, cycle.count, cycle.first, period=cycle.unit, phase=cycle.step, timezone=timezone),
    )
    axes = (*x.axes[:mode], *pair, *x.axes[mode + 1 :])
    shape = tuple(map(len, axes))
    additive = is_events(x, value_scale(x))
    occupied = x.occupied[mode] if additive else np.arange(len(axis))
    periods, phases = cycle.place(axis.instants(occupied), timezone)
    places = (periods - first) * cycle.count + phases
    # Summing each run of slices with one place first keeps a phase within one block, however many it has.
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    runs = Partition([0, *occupied[starts[1:]], len(axis)])
    sums, places = x.coarsen(runs, mode).source, places[starts]
    if not additive:
        return Tensor(_Means(sums, mode, places, runs.lengths, shape), axes).resident()
    split = Mapped(sums, partial(_split, mode, places, shape), shape)
    split.spans, split.sparse = None, True
    if len(np.unique(places)) < len(places):  # a clock was set back by several phases, so blocks may overlap
        return Tensor.of(Tensor(split).block(), axes)
    return Tensor(split, axes).resident()


def _split(mode: int, places: np.ndarray, shape: tuple[int, ...], block: Block) -> SparseBlock:
    block = block.to_sparse()
    pair = np.divmod(places[block.coords[mode]], shape[mode + 1])
    return SparseBlock.of([*block.coords[:mode], *pair, *block.coords[mode + 1 :]], block.values, shape)


class _Means(DenseSource):
    """The means of the runs that lie at each place, from the runs' sums and lengths."""

    def __init__(
        self, sums: Source, mode: int, places: np.ndarray, lengths: np.ndarray, shape: tuple[int, ...]
    ) -> None:
        self._sums, self._mode, self._places, self._lengths = sums, mode, places, lengths
        tiles, count = getattr(sums, "tiles", (1,) * len(sums.shape)), shape[mode + 1]
        pair = -(-tiles[mode] // count), count
        super().__init__(shape, np.dtype(float), (*tiles[:mode], *pair, *tiles[mode + 1 :]))

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        mode, before, after = self._mode, indices[: self._mode], indices[self._mode + 2 :]
        wanted = np.add.outer(indices[mode] * self.shape[mode + 1], indices[mode + 1]).ravel()
        sums, lengths = np.zeros((2, len(wanted), *map(len, before), *map(len, after)))
        if len(runs := np.flatnonzero(np.isin(self._places, wanted))):
            values = np.moveaxis(self._sums.take([*before, runs, *after]), mode, 0)
            at, seen = np.searchsorted(wanted, self._places[runs]), ~np.isnan(values)
            np.add.at(sums, at, np.where(seen, values, 0))
            np.add.at(lengths, at, (seen.T * self._lengths[runs]).T)
        means = sums / np.where(lengths > 0, lengths, np.nan)
        return np.moveaxis(means, 0, mode).reshape([len(index) for index in indices])
