"""Values along an ordered mode, averaged down to what a small chart can show."""

from __future__ import annotations

import numpy as np

from tensorthaw.axes import Axis, Calendar
from tensorthaw.partition import Partition
from tensorthaw.report.sections import Course
from tensorthaw.report.spans import base_of, bounds, names, zone_of
from tensorthaw.resolution import Resolution, wall_clock

COLUMNS = 400
_HOUR = 3600 * 10**9
_MOST_HOURS = 200_000
_MOST_TICKS = 4.5
# Widths between ticks, each with the part of an ISO time that its labels show.
_TICKS = (
    dict.fromkeys(["15min", "1h", "3h", "6h", "12h"], (11, 16))
    | dict.fromkeys(["1d", "2d", "1w", "2w"], (0, 10))
    | dict.fromkeys(["1mo", "1q", "6mo"], (0, 7))
    | dict.fromkeys(["1y", "2y", "5y", "10y", "25y", "100y"], (0, 4))
)


def columns(axis: Axis) -> Partition:
    """Equal stretches of the original slices. Where they pass half a day they are whole days, since any
    other width would beat against the daily rhythm."""
    base = base_of(axis)
    width = -(-len(base) // COLUMNS)
    if isinstance(base, Calendar):
        day, rest = divmod(24 * _HOUR, base.resolution.nanoseconds)
        if day and not rest and 2 * width > day:
            width = -(-width // day) * day
    return Partition.fixed(len(base), width)


def course(caption: str, axis: Axis, means: np.ndarray, cuts: np.ndarray | None = None) -> Course:
    """A chart of `means`, one for each of `columns(axis)`, with lines at the original slices `cuts`."""
    span = len(means) * int(columns(axis).lengths[0])
    marks = ticks(base_of(axis), 0, span)
    return Course(caption, _rounded(means), marks, () if cuts is None else _rounded(cuts / span))


def close_up(caption: str, base: Axis, edges: np.ndarray, values: np.ndarray) -> Course:
    """A chart of a few neighbouring windows, each at its value."""
    start, span = int(edges[0]), int(edges[-1] - edges[0])
    grid = np.linspace(start, start + span, min(span, COLUMNS) + 1)
    means = _means(edges[:-1], edges[1:], values, grid)
    return Course(caption, _rounded(means), ticks(base, start, span), _rounded((edges[1:-1] - start) / span))


def ticks(base: Axis, start: int, span: int) -> list[tuple[float, str]]:
    """A few labels with their places among `span` slices from `start`: round dates if there are any."""
    last = min(start + span, len(base)) - 1
    if isinstance(base, Calendar):
        step, zone = base.resolution, base.timezone
        for width, (begin, end) in _TICKS.items():
            unit = Resolution.parse(width)
            if unit.nanoseconds < max(step.nanoseconds, span * step.nanoseconds / _MOST_TICKS):
                continue
            first, final = unit.ticks(base[[start, last]], zone)
            instants = unit.starts(np.arange(first, final + 1), zone)
            places = (step.ticks(instants, zone) - base.first - start) / span
            texts = np.datetime_as_string(wall_clock(instants, zone), "m")
            marks = [(round(float(at), 4), it[begin:end]) for at, it in zip(places, texts, strict=True)]
            if len(marks := [mark for mark in marks if mark[0] >= 0]) > 1:
                return marks
            break
    slices = np.unique([start, (start + last) // 2, last])
    return list(zip(_rounded((slices + 0.5 - start) / span), names(base, slices), strict=True))


def column_means(axis: Axis, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean in each of `columns(axis)` of `values` at the slices `indices`, and of zero at the others."""
    return _means(*bounds(axis, indices), values, columns(axis).edges)


def along(axis: Axis, indices: np.ndarray, values: np.ndarray) -> list[Course]:
    """Charts of `values` at the slices `indices`, and of zero at the others."""
    charts = [course(axis.name, axis, column_means(axis, indices, values))]
    if day := mean_day(axis, indices, values):
        caption = f"{axis.name}, by hour of the day{f' in {zone_of(axis)}' if zone_of(axis) else ''}"
        charts.append(Course(caption, _rounded(day[0]), [(k / 4, f"{6 * k:02}:00") for k in range(5)]))
    return charts


def mean_day(axis: Axis, indices: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The mean at each hour of the day, and the share of the hours' variance that it explains.

    A chart of months hides this rhythm. There is none if the slices are too long to show it.
    """
    base, (first, after) = base_of(axis), bounds(axis, indices)
    if not isinstance(base, Calendar):
        return None
    hour, rest = divmod(_HOUR, base.resolution.nanoseconds)
    if rest or not 72 * hour <= len(base) <= _MOST_HOURS * hour or np.mean(after - first) > 16 * hour:
        return None
    edges = np.arange(-base.first % hour, len(base) + 1, hour)
    hours = wall_clock(base.take(edges[:-1]), zone_of(axis)).astype("M8[h]").view(np.int64) % 24
    hourly = _means(first, after, values, edges)
    means = np.bincount(hours, hourly) / np.bincount(hours)
    return means, float(means[hours].var() / (hourly.var() or 1))


def _means(first: np.ndarray, after: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mean between each two `edges` of a function that is `values` from `first` to `after`."""
    before = np.concatenate([[0], np.cumsum(values * (after - first))])
    at = np.maximum(np.searchsorted(first, edges, side="right") - 1, 0)
    integral = before[at] + values[at] * np.clip(edges - first[at], 0, (after - first)[at])
    return np.diff(integral) / np.diff(edges)


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
