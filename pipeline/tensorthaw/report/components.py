"""A CP model's components, each named by its top labels and by when it is active."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import OTHER, Axis, Calendar, Windows
from tensorthaw.formatting import short
from tensorthaw.model import CPModel, Factored
from tensorthaw.report.charts.series import Bins
from tensorthaw.report.model.changes import change_in_words, lasting_changes
from tensorthaw.report.spans import base_of, bounds, names, spans_in_words, start_in_words
from tensorthaw.resolution import wall_clock

TOP = 8
ALIKE = 0.85
"""The congruence from which two components count as the same."""
MOST_CARDS = 64
_NAMED, _LETTERS = 4, 14  # labels in a name, and the room for each
_SPREAD = 0.12  # of a component, below which its top labels don't speak for it
_NAMED_SHARE = 0.25  # of the largest loading
_MOST = 0.5  # of the variance in time, which a rhythm or a step must explain to name a component
_BULK = np.array([0.15, 0.85])  # of a course that has no single hill
_EVEN = 0.6  # of the time, from which that bulk is no period of its own
_MARKED = 2.0  # the ratio between busy and quiet times
_STEP = 1.5  # the ratio across a step that is worth a mention
_BUSY = 0.8  # of a day's events
_HOUR, _DAY = 3600 * 10**9, 86_400 * 10**9


def top(model: Factored, mode: int, component: int) -> tuple[list[str], list[float]]:
    return largest(model.axes[mode], model.occupied[mode], model.loadings[mode][:, component])


def largest(axis: Axis, slices: np.ndarray, column: np.ndarray) -> tuple[list[str], list[float]]:
    """The short labels that weigh most, and their values. Those a thousandth of the largest are noise."""
    sizes, count = np.abs(column), min(TOP + 1, len(column))
    near = np.flatnonzero(sizes >= np.partition(sizes, -count)[-count])
    best = near[np.argsort(-sizes[near], kind="stable")[:count]]
    found = list(zip(names(axis, slices[best]), column[best].tolist(), strict=True))
    found = [it for it in found if it[0] != OTHER and it[1]] or found[
        :1
    ]  # the pool of rare labels names nothing
    found = [it for it in found[:TOP] if abs(it[1]) >= 1e-3 * abs(found[0][1])]
    return [label for label, _ in found], [value for _, value in found]


def leading(labels: list[str], loadings: list[float], most: int = _NAMED) -> str:
    """Those of a mode's top labels that name a component."""
    strong = sum(abs(loading) >= _NAMED_SHARE * abs(loadings[0]) for loading in loadings)
    return ", ".join(labels[: min(strong, most)])


def shares_of(analysis: Analysis) -> np.ndarray | None:
    """Each component's share of the total, or of a field's variance."""
    if analysis.field:
        return analysis.field.shares
    return analysis.sizes / analysis.sizes.sum() if analysis.positive else None


def describe_components(model: CPModel, analysis: Analysis | None = None) -> list[dict[str, Any]]:
    """For each component: its number, name, weight, share of the total, scores and top labels."""
    components = []
    field = analysis.field if analysis else None
    scores = {
        "stability": model.stability,
        "share": shares_of(analysis) if analysis else None,
        "replication": analysis.replication if analysis else None,
    }
    course = analysis.course if analysis else None
    for index, weight in enumerate(model.weights.tolist()):
        parts, by_mode = [], {}
        for mode, axis in enumerate(model.axes):
            labels, loadings = top(model, mode, index)
            phrase = _along(model, mode, index, course) if axis.ordered else leading(labels, loadings)
            parts.append(f"{short(axis.name)} {phrase}")
            by_mode[axis.name] = [{"label": a, "loading": b} for a, b in zip(labels, loadings, strict=True)]
        title = field.name(model, index) if field and field.grid else " | ".join(parts)
        about = {"component": model.numbers[index], "name": title, "weight": weight}
        about |= {name: None if it is None else float(it[index]) for name, it in scores.items()}
        components.append(about | {"top": by_mode})
    return components


def _along(model: CPModel, mode: int, component: int, course: TimeCourse | None) -> str:
    """What an ordered mode adds to a component's name."""
    axis, slices, values = model.axes[mode], model.occupied[mode], model.loadings[mode][:, component]
    if course and course.windows.name == axis.name and course.residuals is None:
        return when_active(course, component)
    if hours := _daily_hours(axis, slices, values):
        return f"daily {hours}"
    if len(axis) == len(base_of(axis)) > 1:
        return f"peaks at {names(axis, slices[[np.abs(values).argmax()]])[0]}"
    return _period(axis, slices, values)


def when_active(course: TimeCourse, component: int) -> str:
    """A component's period, and its hours of the week if they are marked."""
    period = _period(course.windows, np.arange(len(course.windows)), course.activity[:, component])
    if not (course.windows.has_dates and {"day", "week"} & set(course.cycles)):
        return period
    days = course.profiles[0][:, component].reshape(7 if "week" in course.cycles else 1, -1)
    words = []
    if len(days) == 7:
        weekend = days[5:].mean() / days[:5].mean()
        words += ["weekdays"] * int(weekend < 1 / _MARKED) + ["weekends"] * int(weekend > _MARKED)
    rhythm = " ".join(filter(None, [*words, busy_hours(days.mean(axis=0))]))
    return f"{period}, {rhythm}" if rhythm else period


def busy_hours(hours: np.ndarray) -> str:
    """The shortest run of hours that holds four fifths of a day's total, if the day has marked hours."""
    if len(hours) != 24 or hours.max() <= _MARKED * hours.min():
        return ""
    sums = np.append(0, np.tile(hours, 2).cumsum())
    runs = ((sums[width : width + 24] - sums[:24], width) for width in range(1, 25))
    held, width = next(run for run in runs if run[0].max() >= _BUSY * hours.sum())
    return f"{held.argmax():02}:00 to {(held.argmax() + width - 1) % 24 + 1:02}:00" * (width <= 16)


def _daily_hours(axis: Axis, slices: np.ndarray, values: np.ndarray) -> str:
    """The busy hours of loadings that mostly follow the hour of the day. Windows would blur them."""
    base = base_of(axis)
    if not isinstance(base, Calendar) or len(base) * base.resolution.nanoseconds < 3 * _DAY:
        return ""
    if len(base) * base.resolution.nanoseconds > _HOUR * len(axis):
        return ""
    hours = wall_clock(axis.take(slices), base.timezone).astype("M8[h]").view(np.int64) % 24
    means = np.bincount(hours, np.abs(values), 24) * 24 / len(axis)
    variance = np.square(values).sum() / len(axis) - means.mean() ** 2
    return busy_hours(means - means.min()) if means.var() >= _MOST * variance > 0 else ""


def _period(axis: Axis, slices: np.ndarray, values: np.ndarray) -> str:
    """When most of a course happens; or else its step, or that it is uneven; or else "throughout"."""
    bins = Bins.of(axis)
    # The highest rate is often that of a brief window, which holds next to nothing.
    rates, edges = np.abs(bins.means(axis, slices, values)), bins.partition.edges
    start, stop = _hill(rates)
    if rates[start:stop].sum() < rates.sum() / 2:
        start, last = np.searchsorted(rates.cumsum(), _BULK * rates.sum())
        stop = last + 1
    outside = np.delete(rates, np.s_[start:stop])
    # A bin may reach past a window, whose own ends are the ones to name.
    cuts = np.append(*bounds(axis, slices)) if isinstance(axis, Windows) else edges

    def nearest(at: int) -> int:
        cut = int(cuts[np.abs(cuts - edges[at]).argmin()])
        return cut if abs(cut - edges[at]) < bins.partition.lengths.max() else int(edges[at])

    if 0 < stop - start <= _EVEN * len(rates) and outside.mean() <= rates[start:stop].mean() / _MARKED:
        first, after = nearest(start), nearest(stop)
        first, after = (first, after) if first < after else edges[[start, stop]]
        return f"mostly {spans_in_words(bins.axis, [first], [after], rough=True)[0]}"
    for change in lasting_changes(rates[:, None], np.ones(len(rates)), 1, positive=False):
        (before,), (after,) = change.before, change.after
        explained = (after - before) ** 2 * change.at * (len(rates) - change.at) / len(rates) ** 2
        if max(before, after) >= _STEP * min(before, after) and explained >= _MOST * rates.var() > 0:
            return f"{change_in_words(before, after)} {start_in_words(bins.axis, nearest(change.at))}"
    low, middle, high = np.quantile(rates, [0.1, 0.5, 0.9])
    if high > _MARKED * low or rates.max() > _MARKED * middle:
        start, stop = _hill(rates) if rates.max() < _MARKED * middle else _hill(rates - middle)
        return f"uneven, highest {spans_in_words(bins.axis, edges[[start]], edges[[stop]], rough=True)[0]}"
    return "throughout"


def _hill(heights: np.ndarray) -> tuple[int, int]:
    """The start and the end of the unbroken run around the peak that stays above half of it."""
    low = np.concatenate([[-1], np.flatnonzero(heights < heights.max() / 2), [len(heights)]])
    at = np.searchsorted(low, heights.argmax())
    return int(low[at - 1]) + 1, int(low[at])


def _few_labels(model: CPModel, mode: int, component: int, most: int) -> str:
    """The leading labels that fit in a few words, and whether they are only a small part of the component."""
    labels, loadings = top(model, mode, component)
    count = max(
        int(np.searchsorted(np.cumsum([len(it) + 2 for it in labels[:most]]), _LETTERS * most, "right")), 1
    )
    spread = (
        most > 1
        and np.abs(loadings[:most]).sum() < _SPREAD * np.abs(model.loadings[mode][:, component]).sum()
    )
    return leading(labels, loadings, count) + " and many more" * bool(spread)


def short_name(model: CPModel, component: int, most: int = 3) -> str:
    """A component by its labels alone: "UA with IAH, ORD, SFO". One without labels goes by its peaks."""
    modes = [k for k, axis in enumerate(model.axes) if not axis.ordered]
    if modes:
        parts = [_few_labels(model, k, component, most) for k in modes[:3]]
        mutual = (
            len(parts) == 2 and ", " in parts[0] and len({frozenset(it.split(", ")) for it in parts}) == 1
        )
        return f"{parts[0]} with each other" if mutual else " with ".join(parts)
    modes = [k for k, axis in enumerate(model.axes) if axis.role != "time"] or [0]
    return "peak at " + ", ".join(f"{short(model.dims[k])} = {top(model, k, component)[0][0]}" for k in modes)
