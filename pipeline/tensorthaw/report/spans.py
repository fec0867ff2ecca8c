"""What a slice or a window covers, in the data's own labels."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.analysis.clock import Clock
from tensorthaw.axes import Axis, Calendar, Labels, Stacked, Steps, Times, Windows, calendars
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
    if isinstance(axis, Stacked):
        parts = zip(axis.parts, np.unravel_index(indices, axis.shape), strict=True)
        return {"label": axis.take(indices)} | {part.name: part.take(at) for part, at in parts}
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


def iso_times(base: Calendar, slices: np.ndarray, offsets: bool = False) -> list[str]:
    """The starts of original slices in ISO 8601 on the data's clock, to the minute if that is exact.

    With `offsets`, those of a time zone are added.
    """
    instants = base.take(slices)
    clock = wall_clock(instants, base.timezone)
    if base.resolution.nanoseconds % _DAY == 0 or base.resolution.in_months:
        return np.datetime_as_string(clock, "D").tolist()
    fine = np.datetime_as_string(clock, "auto")
    texts = np.where(clock == clock.astype("M8[m]"), np.datetime_as_string(clock, "m"), fine).tolist()
    if not (offsets and base.timezone):
        return texts
    minutes = ((clock - instants) // np.timedelta64(1, "m")).tolist()
    return [text + utc_offset(it) for text, it in zip(texts, minutes, strict=True)]


def utc_offset(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def starts_in_words(base: Axis, slices: np.ndarray, offsets: bool = False) -> list[str]:
    """Where original slices start. A regular axis goes on beyond its ends."""
    if isinstance(base, Calendar):
        return iso_times(base, slices, offsets)
    if isinstance(base, Steps):
        return [f"{it:,.12g}" if isinstance(it, float) else f"{it:,}" for it in base.take(slices).tolist()]
    if (labels := base.take(slices)).dtype.kind == "m":
        return list(map(str, labels.astype("m8[us]").tolist()))
    return [it.replace(" ", "T") if it[:1].isdigit() and base.has_dates else it for it in names(base, slices)]


def start_in_words(base: Axis, at: int) -> str:
    """ "in 2013-02" by the month, "on 2013-02-08" over months, or "at 2013-02-08T14:00"."""
    [text] = starts_in_words(base, np.array([at]))
    step = abs(Clock(base).slice_seconds) * 1e9 if base.has_dates and text[:1].isdigit() else 0
    if step >= 28 * _DAY:
        return f"in {text.partition('T')[0][:-3]}"
    if len(base) * step > 31 * _DAY:
        text = text.partition("T")[0]
    text = _to_the_second(base, text)
    return f"{'on' if base.has_dates and 'T' not in text else 'at'} {text}"


def spans_in_words(base: Axis, first: ArrayLike, after: ArrayLike, rough: bool = False) -> list[str]:
    """Each run of original slices from `first` up to `after`.

    Whole days and listed labels are named by the first and the last: "2013-02-08 through 2013-02-09". Other
    times are named by the start and the end: "2013-02-08T14:00 to 2013-02-08T18:00". A `rough` name
    has only the days of a run of over a week, and no fractions of a second unless they matter.
    """
    first, after = np.asarray(first), np.asarray(after)
    starts = starts_in_words(base, first)
    if not isinstance(base, Calendar | Steps):
        ends = [starts, starts_in_words(base, after - 1)]
        step = Clock(base).slice_seconds * 1e9 if base.has_dates else 0
        texts = list(map(_through, *(ends[::-1] if step < 0 else ends)))
        daily = rough and abs(step) * len(base) > 7 * _DAY and np.all(abs(step) * (after - first) >= _DAY)
        return [re.sub(r"T\S+", "", it) for it in texts] if daily else texts
    texts = [f"{start} to {end}" for start, end in zip(starts, starts_in_words(base, after), strict=True)]
    if isinstance(base, Steps):
        return np.where(after - first == 1, starts, texts).tolist()
    start, end = (wall_clock(base.take(it), base.timezone) for it in (first, after))
    whole = ((start == start.astype("M8[D]")) & (end == end.astype("M8[D]"))) | (
        rough & (end - start > np.timedelta64(7, "D"))
    )
    dates = days_in_words(base, first, after)
    return [_to_the_second(base, it) if rough else it for it in np.where(whole, dates, texts).tolist()]


def days_in_words(base: Calendar, first: np.ndarray, after: np.ndarray) -> list[str]:
    """The first and the last day that each run of original slices touches."""
    instants = base.take(first), base.take(after) - np.timedelta64(1, "us")
    days = (np.datetime_as_string(wall_clock(it, base.timezone), "D").tolist() for it in instants)
    return list(map(_through, *days))


def _to_the_second(base: Axis, text: str) -> str:
    long = isinstance(base, Calendar) and len(base) * base.resolution.nanoseconds > _UNITS["m"]
    return re.sub(r"\.\d+", "", text) if long else text


def _through(first: str, last: str) -> str:
    return first if first == last else f"{first} through {last}"


def mode_name(name: str, quoted: bool = True) -> str:
    """A file without a header has columns that are only numbered."""
    return f"column {name}" if name.isdecimal() else f'"{short(name)}"' if quoted else short(name)
