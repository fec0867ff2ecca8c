"""Which mode of a tensor is cut into windows, and where given times lie on it."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Calendar, Windows, time_mode
from tensorthaw.errors import ConfigError
from tensorthaw.resolution import from_wall_clock
from tensorthaw.tensor import Tensor


def timezone_of(axis: Axis) -> str | None:
    base = axis.base if isinstance(axis, Windows) else axis
    return base.timezone if isinstance(base, Calendar) else None


def default_mode(axes: Sequence[Axis]) -> int:
    """The mode that a function works along if it is given none: time, or else the last."""
    time = time_mode(axes)
    return len(axes) - 1 if time is None else time


def ordered_mode(x: Tensor, mode: int | str | None) -> int:
    """The position of `mode`, or of the default one, if it can be cut into windows."""
    mode = default_mode(x.axes) if mode is None else x.mode(mode)
    if not x.axes[mode].ordered:
        others = ", ".join(f'"{axis.name}"' for axis in x.axes if axis.ordered)
        raise ConfigError(
            f'The labels of "{x.dims[mode]}" have no order, so windows of them would mean nothing. '
            + (
                f"Set mode to an ordered one: {others}."
                if others
                else "Label it with sorted numbers or times."
            )
        )
    return mode


def gap_slices(axis: Axis, gaps: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """The ranges of slices that start within `gaps`, each written START/END. Overlapping ones are joined."""

    def label(index: int) -> Any:
        return (axis.instants if axis.has_dates else axis.take)(np.array([index]))[0]

    def first_from(time: Any) -> int:
        rising = label(0) <= label(len(axis) - 1)
        return bisect.bisect(range(len(axis)), False, key=lambda k: (label(k) >= time) == rising)

    ranges = []
    for gap in gaps:
        start, end = (_parse_label(axis, text) for text in gap.split("/", 1))
        if not start < end:
            raise ConfigError(f'The gap "{gap}" must end after it starts.')
        ranges.append(sorted(map(first_from, (start, end))))
    return merged_gaps(ranges)


def _parse_label(axis: Axis, text: str) -> Any:
    """A time with no zone is on the axis's wall clock."""
    import pandas as pd

    try:
        if not axis.has_dates:
            return pd.Timedelta(text).to_timedelta64() if axis[:1].dtype.kind == "m" else float(text)
        time = pd.to_datetime(text, format="ISO8601")
    except ValueError:
        wanted = 'a time such as "2024-03-01 08:00"' if axis.has_dates else "a number"
        raise ConfigError(f'gaps has "{text}", but "{axis.name}" needs {wanted}.') from None
    instant = np.array([time.to_datetime64()], "M8[us]")
    return (instant if time.tzinfo else from_wall_clock(instant, timezone_of(axis)))[0]


def merged_gaps(ranges: Iterable[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    """Those ranges of slices in order, with overlapping ones joined and empty ones dropped."""
    merged: list[tuple[int, int]] = []
    for first, end in sorted((int(first), int(end)) for first, end in ranges if first < end):
        if merged and first <= merged[-1][1]:
            first, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((first, end))
    return tuple(merged)
