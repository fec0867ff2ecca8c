"""Windows of one width, by count or by calendar unit: the baseline for every other method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorthaw.axes import Axis, Calendar, Steps
from tensorthaw.errors import ConfigError, whole_number
from tensorthaw.granularity.modes import ordered_mode, timezone_of
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution
from tensorthaw.tensor import Tensor

Width = int | str

_STEPS = 20
_LEAST_SPAN = 2 * 86_400  # of plain numbers that are taken for seconds: fewer may count anything
_EVERY_WINDOW = 2**17  # beyond this many windows, most of them empty, each run of empty ones becomes one
_USUAL_UNITS = ["1h", "1d", "1w", "1mo"]
# In the order in which they earn a place on the ladder.
_OTHER_UNITS = (
    "1y 1min 1s 1ms 1us 6h 1q 15min 3h 12h 5min 10s 2h 2d 2w 30min 100ms 10ms 30s 2min 5s 6mo 10y 5y 2y "
    "100us 10us 100y 25y"
)


def fixed_candidates(
    x: Tensor, *, mode: int | str | None = None, widths: Width | Sequence[Width] | None = None
) -> list[tuple[str, Partition]]:
    """A named partition for each width: a number of slices, or a calendar unit such as "1d" or "1mo".

    Without `widths`, a ladder of distinct partitions from the slices themselves to a single window.
    """
    return [(each.name, each.partition) for each in fixed_widths(x, ordered_mode(x, mode), widths)]


class FixedWidth(NamedTuple):
    name: str
    partition: Partition
    width: Width | None


def fixed_widths(x: Tensor, mode: int, widths: Width | Sequence[Width] | None) -> list[FixedWidth]:
    """As `fixed_candidates`, with the widths themselves."""
    axis = x.axes[mode]
    # Finding the occupied slices can take a pass over the data, and a short mode keeps every window anyway.
    # A large tensor's ladder has only such widths, since finer ones would take memory with its events.
    coarse = 2 * len(axis) <= _EVERY_WINDOW or (widths is None and not x.small)
    occupied = np.empty(0, np.int64) if coarse else x.occupied[mode]
    if widths is not None:
        given = np.array(widths, object).ravel().tolist()
        if not given:
            raise ConfigError(
                'widths is empty. Give numbers of slices or calendar units, such as [24, "1w"].'
            )
        return [_candidate(axis, occupied, width) for width in given]
    ladder: dict[Partition, FixedWidth] = {}
    timed = len(axis) > 1 and (axis.has_dates or _step(axis) is not None)
    for width in _time_ladder(axis) if timed else _count_ladder(len(axis)):
        if coarse and 2 * len(axis) > _EVERY_WINDOW * slices_in(axis, width):
            continue
        each = _candidate(axis, occupied, width)
        # Where the slices are days, "1d" says more than "1 slice".
        if len(each.partition) > 1 and ladder.setdefault(each.partition, each).width == 1 and axis.has_dates:
            ladder[each.partition] = each
    return [*ladder.values(), FixedWidth("one window", Partition([0, len(axis)]), None)]


def slices_in(axis: Axis, width: Width) -> int:
    """The number of slices that `width` typically spans."""
    if not isinstance(width, str) or width.strip().isdecimal():
        return int(width)
    _check_times(axis, unit := Resolution.parse(width))
    step = _step(axis) or np.median(_spacings(axis) if len(axis) > 1 else 1)
    return max(round(unit.nanoseconds * (0.92 if unit.in_months else 1) / step), 1)  # February is a month too


def _step(axis: Axis) -> float | None:
    """The nanoseconds in a slice of evenly spaced time. Plain numbers are seconds from zero."""
    if isinstance(axis, Calendar):
        return float(axis.resolution.nanoseconds)
    if isinstance(axis, Steps) and axis.role == "time" and axis.step * len(axis) >= _LEAST_SPAN:
        return axis.step * 1e9
    return None


def _spacings(axis: Axis) -> np.ndarray:
    instants = axis.instants(np.arange(len(axis))).astype("M8[us]")
    return np.abs(np.diff(instants) / np.timedelta64(1, "us")) * 1000


def _check_times(axis: Axis, unit: Resolution) -> None:
    if not axis.has_dates and _step(axis) is None:
        raise ConfigError(
            f'"{axis.name}" is not labelled with times, so it has no windows of {unit}. '
            "Give the width as a number of slices."
        )


def _candidate(axis: Axis, occupied: np.ndarray, width: object) -> FixedWidth:
    size: Width
    if not isinstance(width, str) or width.strip().isdecimal():
        size = whole_number("width", int(width) if isinstance(width, str) else width)
        name, count = f"{size:,} slice{'s' * (size > 1)}", min(size, len(axis))
        starts = _kept(0, (len(axis) - 1) // count, occupied // count) * count
    else:
        unit = Resolution.parse(width)
        name, size, starts = str(unit), str(unit), _calendar_starts(axis, occupied, unit)
    starts = starts[(np.diff(starts, prepend=0) > 0) & (starts < len(axis))]
    return FixedWidth(name, Partition(np.concatenate([[0], starts, [len(axis)]])), size)


def _kept(first: int, last: int, occupied: np.ndarray) -> np.ndarray:
    """Which of the windows `first` to `last` keep their opening edge, given the sorted `occupied` ones."""
    if last - first < max(_EVERY_WINDOW, 2 * len(occupied)):
        return np.arange(first, last + 1)
    occupied = occupied[np.diff(occupied, prepend=first - 1) != 0]
    kept = np.stack([occupied, occupied + 1], axis=1).ravel()
    return kept[kept <= last]


def _calendar_starts(axis: Axis, occupied: np.ndarray, unit: Resolution) -> np.ndarray:
    """The slices that open a window. A slice belongs to the unit in which it starts."""
    _check_times(axis, unit)
    zone = timezone_of(axis)
    if isinstance(axis, Steps):
        slices = max(unit.nanoseconds / (axis.step * 1e9), 1)
        first, last = axis.first // slices, (axis.first + len(axis) - 1) // slices
        busy = (axis.first + occupied) // slices
        return np.ceil(_kept(int(first), int(last), busy) * slices - 1e-6).astype(np.int64) - axis.first
    if not isinstance(axis, Calendar):
        return np.flatnonzero(np.diff(unit.ticks(axis.instants(np.arange(len(axis))), zone))) + 1
    step = axis.resolution
    if unit.nanoseconds < step.nanoseconds:
        raise ConfigError(
            f'Windows of {unit} are shorter than the slices of "{axis.name}", which are {step}. '
            "Give a longer width, or ingest at a finer resolution."
        )
    first, last = unit.ticks(axis[[0, -1]], zone)
    # Only an axis with too many windows to list needs to know where the events are.
    busy = np.sort(unit.ticks(axis.take(occupied), zone)) if last - first >= _EVERY_WINDOW else occupied
    instants = unit.starts(_kept(first, last, busy), zone)
    ticks = step.ticks(instants, zone)
    return ticks + (step.starts(ticks, zone) < instants) - axis.first


def _count_ladder(size: int) -> list[Width]:
    doublings = (size - 1).bit_length()
    return [2**power for power in range(0, doublings, max(math.ceil(doublings / (_STEPS - 1)), 1))]


def _time_ladder(axis: Axis) -> list[Width]:
    finest: Width = str(axis.resolution) if isinstance(axis, Calendar) else 1
    if step := _step(axis):
        span = step * len(axis)
    else:
        step, span = float(_spacings(axis).min()), float(_spacings(axis).sum())
    units = [
        unit
        for unit in map(Resolution.parse, _USUAL_UNITS + _OTHER_UNITS.split())
        if unit.nanoseconds >= step and (str(unit) in _USUAL_UNITS or 2 * unit.nanoseconds <= span)
    ]
    return [finest, *map(str, sorted(units[: _STEPS - 2], key=lambda unit: unit.nanoseconds))]
