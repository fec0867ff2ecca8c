"""Windows of one width, by count or by calendar unit: the baseline for every other method."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.axes import Axis, Calendar, Windows
from tensorthaw.errors import ConfigError, whole_number
from tensorthaw.granularity.modes import ordered_mode
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution
from tensorthaw.tensor import Tensor

Width = int | str

_STEPS = 20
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
    mode = ordered_mode(x, mode)
    axis = x.axes[mode]
    # Finding the occupied slices can take a pass over the data, and a short mode keeps every window anyway.
    occupied = x.occupied[mode] if 2 * len(axis) > _EVERY_WINDOW else np.empty(0, np.int64)
    if widths is not None:
        given = np.array(widths, object).ravel().tolist()
        if not given:
            raise ConfigError(
                'widths is empty. Give numbers of slices or calendar units, such as [24, "1w"].'
            )
        return [_candidate(axis, occupied, width) for width in given]
    names: dict[Partition, str] = {}
    for width in _time_ladder(axis) if axis.has_dates and len(axis) > 1 else _count_ladder(len(axis)):
        name, partition = _candidate(axis, occupied, width)
        # Where the slices are days, "1d" says more than "1 slice".
        if len(partition) > 1 and names.get(partition, "1 slice") == "1 slice":
            names[partition] = name
    return [
        *((name, partition) for partition, name in names.items()),
        ("one window", Partition([0, len(axis)])),
    ]


def _candidate(axis: Axis, occupied: np.ndarray, width: object) -> tuple[str, Partition]:
    if not isinstance(width, str) or width.strip().isdecimal():
        count = whole_number("width", int(width) if isinstance(width, str) else width)
        name, count = f"{count:,} slice{'s' * (count > 1)}", min(count, len(axis))
        starts = _kept(0, (len(axis) - 1) // count, occupied // count) * count
    else:
        unit = Resolution.parse(width)
        name, starts = str(unit), _calendar_starts(axis, occupied, unit)
    starts = starts[(np.diff(starts, prepend=0) > 0) & (starts < len(axis))]
    return name, Partition(np.concatenate([[0], starts, [len(axis)]]))


def _kept(first: int, last: int, occupied: np.ndarray) -> np.ndarray:
    """Which of the windows `first` to `last` keep their opening edge, given the sorted `occupied` ones."""
    if last - first < max(_EVERY_WINDOW, 2 * len(occupied)):
        return np.arange(first, last + 1)
    occupied = occupied[np.diff(occupied, prepend=first - 1) != 0]
    kept = np.stack([occupied, occupied + 1], axis=1).ravel()
    return kept[kept <= last]


def _calendar_starts(axis: Axis, occupied: np.ndarray, unit: Resolution) -> np.ndarray:
    """The slices that open a window. A slice belongs to the unit in which it starts."""
    if not axis.has_dates:
        raise ConfigError(
            f'"{axis.name}" is not labelled with times, so it has no windows of {unit}. '
            "Give the width as a number of slices."
        )
    base = axis.base if isinstance(axis, Windows) else axis
    zone = base.timezone if isinstance(base, Calendar) else None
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
    if isinstance(axis, Calendar):
        finest: Width = str(axis.resolution)
        step = float(axis.resolution.nanoseconds)
        span = step * len(axis)
    else:
        instants = axis.instants(np.arange(len(axis))).astype("M8[us]")
        gaps = np.abs(np.diff(instants) / np.timedelta64(1, "us")) * 1000
        finest, step, span = 1, gaps.min(), gaps.sum()
    units = [
        unit
        for unit in map(Resolution.parse, _USUAL_UNITS + _OTHER_UNITS.split())
        if unit.nanoseconds >= step and (str(unit) in _USUAL_UNITS or 2 * unit.nanoseconds <= span)
    ]
    return [finest, *map(str, sorted(units[: _STEPS - 2], key=lambda unit: unit.nanoseconds))]
