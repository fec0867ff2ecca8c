"""Values along an ordered mode, in as many bins as a chart can show."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.axes import Axis, Calendar, Steps
from tensorthaw.formatting import short
from tensorthaw.partition import Partition
from tensorthaw.report.sections import Course, Scale
from tensorthaw.report.spans import base_of, bounds, days_in_words, iso_times, spans_in_words, zone_of
from tensorthaw.resolution import Resolution, wall_clock

COLUMNS = 600
_POINTS = 2000  # of a mode whose slices are listed one by one
_DAY = 86_400 * 10**9
_WIDTHS = {
    "1ms": "millisecond",
    "10ms": "10 ms",
    "100ms": "100 ms",
    "1s": "second",
    "10s": "10 seconds",
    "1min": "minute",
    "5min": "5 minutes",
    "15min": "15 minutes",
    "1h": "hour",
    "1d": "day",
    "1w": "week",
    "1mo": "month",
    "1q": "quarter",
    "1y": "year",
    "10y": "decade",
    "100y": "century",
}
_OF_DAYS = tuple(_WIDTHS.values())[list(_WIDTHS).index("1d") :]


@dataclass(frozen=True, eq=False)
class Bins:
    """A partition of the original slices of a mode, and what to call the `width` of a bin: "day"."""

    axis: Axis
    partition: Partition
    width: str

    @classmethod
    def of(cls, axis: Axis, most: int = COLUMNS, timed: bool = False) -> Bins:
        """The finest of up to about `most` bins. Dates get whole hours, days, weeks and so on.

        So do plain numbers, as seconds, if they are known to be `timed`.
        """
        base = base_of(axis)
        if isinstance(base, Calendar) or (timed and isinstance(base, Steps)):
            step = base.resolution.nanoseconds if isinstance(base, Calendar) else round(base.step * 1e9)
            for text, name in _WIDTHS.items():
                width = Resolution.parse(text)
                whole = width.nanoseconds % step == 0 or (width.in_months and _DAY % step == 0)
                known = isinstance(base, Calendar) or not width.in_months
                if whole and known and len(base) * step <= most * width.nanoseconds:
                    return cls(base, _aligned(base, width), name)
        count = -(-len(base) // (most if Clock(base).regular else max(most, _POINTS)))
        name = "slice" if count == 1 else f"{count:,} slices"
        if isinstance(base, Calendar):
            name = str(Resolution(count * base.resolution.count, base.resolution.unit))
        return cls(base, Partition.fixed(len(base), count), name)

    def __len__(self) -> int:
        return len(self.partition)

    @cached_property
    def scale(self) -> Scale:
        edges, axis = self.partition.edges, self.axis
        if isinstance(axis, Calendar) and self.width in ("hour", "minute", "second"):
            names = iso_times(axis, edges[:-1])
        elif isinstance(axis, Calendar) and self.width in _OF_DAYS:
            names = days_in_words(axis, edges[:-1], edges[1:])
        else:
            names = spans_in_words(axis, edges[:-1], edges[1:])
        # Where clocks are set back, the repeated hour gets no room of its own.
        at = places(axis, edges)
        at = np.maximum.accumulate(at) if isinstance(axis, Calendar) else at
        return Scale(axis.name, at.tolist(), names, axis.has_dates and axis.ordered)

    def means(self, axis: Axis, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The mean in each bin of `values` at the slices `indices` of `axis`, and of zero at the others."""
        (first, after), edges = bounds(axis, indices), self.partition.edges
        if len(self) == len(axis) == len(self.axis) == len(values):
            return values
        before = np.concatenate([[0], np.cumsum(np.nan_to_num(values) * (after - first))])
        at = np.maximum(np.searchsorted(first, edges, side="right") - 1, 0)
        inside = np.nan_to_num(values[at]) * np.clip(edges - first[at], 0, (after - first)[at])
        return np.diff(before[at] + inside) / np.diff(edges)


def _aligned(axis: Calendar | Steps, width: Resolution) -> Partition:
    """Cut at the round times: the first and the last bin may be short."""
    if isinstance(axis, Calendar):
        first, last = width.ticks(axis[[0, -1]], axis.timezone)
        starts = width.starts(np.arange(first + 1, last + 1), axis.timezone)
        cuts = axis.resolution.ticks(starts, axis.timezone) - axis.first
    else:
        count = round(width.nanoseconds / 1e9 / axis.step)
        cuts = np.arange(-axis.first % count, len(axis), count)
    return Partition(np.unique([0, *cuts.clip(0, len(axis)), len(axis)]))


def places(base: Axis, slices: np.ndarray) -> np.ndarray:
    """Where those original slices start on a chart's `Scale`. The last may be one past the end."""
    if not base.ordered:
        return slices
    starts = Clock(base).starts(slices)
    if not base.has_dates:
        return starts
    return wall_clock(starts, zone_of(base)).astype("M8[us]").view(np.int64) / 1000


def columns(axis: Axis) -> Partition:
    """The bins in which a chart shows the original slices of `axis`."""
    return Bins.of(axis).partition


def along(axis: Axis, indices: np.ndarray, values: np.ndarray, caption: str = "") -> Course:
    """A line of `values` at the slices `indices`, and of zero at the others."""
    bins = Bins.of(axis)
    averaged = f", mean by {bins.width}" * (len(bins) < len(axis))
    means = rounded(bins.means(axis, indices, values))
    return Course(f"{caption or short(axis.name)}{averaged}", means, scale=bins.scale, line=True)


def rounded(values: np.ndarray, figures: int = 4) -> list:
    """To so many significant figures, but with every digit before the point. NaN becomes None."""
    values = np.asarray(values, float)
    sizes = np.abs(np.nan_to_num(values, nan=1.0)).clip(1e-280)
    powers = 10.0 ** np.clip(figures - 1 - np.floor(np.log10(sizes)), 0, None)
    values = np.round(values * powers) / powers
    whole = np.all(np.abs(values) < 2**53) and np.array_equal(values, np.round(values))
    if whole:
        return values.astype(np.int64).tolist()
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
