"""What a slice or a window covers, in the data's own labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Calendar, Labels, Times, Windows, calendars
from tensorthaw.formatting import short
from tensorthaw.resolution import wall_clock

_DAY = 86_400 * 10**9
_UNITS: dict[Any, int] = {"m": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def base_of(axis: Axis) -> Axis:
    """The axis of the original slices."""
    return axis.base if isinstance(axis, Windows) else axis


def zone_of(axis: Axis) -> str | None:
    return getattr(base_of(axis), "timezone", None)


def bounds(axis: Axis, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first original slice of each of those slices, and the one after its last."""
    first = axis.partition.edges[indices] if isinstance(axis, Windows) else indices
    return first, first + axis.lengths(indices)


def spans(axis: Axis, indices: np.ndarray) -> dict[str, np.ndarray]:
    """Columns that say what each slice covers. An end is not part of its window, and a last label is."""
    if not isinstance(axis, Windows | Calendar):
        return {"label": axis.take(indices)}
    base, (first, after) = base_of(axis), bounds(axis, indices)
    if isinstance(base, Labels):
        start, last = _dated_ends(base, first, after - 1)
        return {"start": base.take(start), "last": base.take(last), "slices": after - first}
    return {"start": base.take(first), "end": base.take(after), "slices": after - first}


def _dated_ends(base: Axis, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last slice of each window whose time is not missing, if it has any."""
    if not isinstance(base, Times) or len(base.known) in (0, len(base)):
        return first, last
    start, stop = np.searchsorted(base.known, [first, last + 1])
    ends = base.known.take([start, stop - 1], mode="clip")
    return np.where(start < stop, ends[0], first), np.where(start < stop, ends[1], last)


def names(axis: Axis, indices: np.ndarray) -> list[str]:
    """Short labels for people. Times are on the data's own clock, and no finer than its slices."""
    labels = np.asarray(axis.take(indices))
    if isinstance(base := base_of(axis), Times) and base.has_dates:
        first, after = bounds(axis, np.asarray(indices))
        return _dates(base.take(_dated_ends(base, first, after - 1)[0]))
    if labels.dtype.kind != "M":
        return [short(label) for label in (labels if labels.dtype.kind == "m" else labels.tolist())]
    clock = wall_clock(labels, zone_of(axis))
    if isinstance(base, Calendar) and (step := base.resolution.nanoseconds) < _DAY:
        texts = np.datetime_as_string(clock, next(unit for unit, size in _UNITS.items() if step % size == 0))
    else:
        texts = np.datetime_as_string(clock, "auto")
    return [text.replace("T", " ") for text in texts]


def _dates(labels: np.ndarray) -> list[str]:
    """Of any calendar, without the zeros that end a time."""
    texts = np.datetime_as_string(labels, "us") if labels.dtype.kind == "M" else labels
    brief = (text.removesuffix(".000000").removesuffix(":00").removesuffix("T00:00") for text in texts)
    return [
        it.replace("T", " ") if known else "no date"
        for it, known in zip(brief, calendars.is_date(labels), strict=True)
    ]
