"""A CP model's components, each named by its top labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Axis, Calendar
from tensorthaw.formatting import number, short
from tensorthaw.model import CPModel, Factored, TuckerModel
from tensorthaw.report.charts.series import along, column_means, columns, mean_day
from tensorthaw.report.regimes import profile
from tensorthaw.report.sections import Bars, Card, Course
from tensorthaw.report.spans import base_of, names

TOP = 8
ALIKE = 0.85
"""The congruence from which two components count as the same."""
MOST_CARDS = 64
_NAMED = _LEADING = 4
_NAMED_SHARE = 0.25  # of the largest loading
_RHYTHMIC = 0.5  # of the variance in time
_BULK = np.array([0.15, 0.85])  # of a course that has no single hill
_EVEN = 0.6  # of the time, from which that bulk is no period of its own
_MARKED = 2.0  # the ratio between busy and quiet times
_BUSY = 0.8  # of a day's events
_HOUR, _WEEK = 3600 * 10**9, 7 * 86_400 * 10**9


def top(model: Factored, mode: int, component: int) -> tuple[list[str], list[float]]:
    return _largest(model.axes[mode], model.occupied[mode], model.loadings[mode][:, component])


def _largest(axis: Axis, slices: np.ndarray, column: np.ndarray) -> tuple[list[str], list[float]]:
    """The short labels that weigh most, and their values. Those a thousandth of the largest are noise."""
    sizes = np.abs(column)
    near = np.flatnonzero(
        sizes >= max(1e-3 * sizes.max(), np.partition(sizes, -TOP)[-TOP] if len(sizes) > TOP else 0)
    )
    best = near[np.argsort(-sizes[near], kind="stable")[:TOP]]
    return names(axis, slices[best]), column[best].tolist()


def describe_components(model: CPModel, analysis: Analysis | None = None) -> list[dict[str, Any]]:
    """For each component: its number, name, weight, share of the total, scores and top labels."""
    components = []
    shares = analysis.sizes / analysis.sizes.sum() if analysis and analysis.positive else None
    scores = {
        "stability": model.stability,
        "share": shares,
        "replication": analysis.replication if analysis else None,
    }
    for index, weight in enumerate(model.weights.tolist()):
        tops = [top(model, mode, index) for mode in range(len(model.axes))]
        parts = [f"{short(model.dims[k])} {_phrase(model, k, index, *it)}" for k, it in enumerate(tops)]
        by_mode = {
            dim: [{"label": label, "loading": loading} for label, loading in zip(*pairs, strict=True)]
            for dim, pairs in zip(model.dims, tops, strict=True)
        }
        if analysis and analysis.course and (rhythm := _rhythm(analysis.course, index)):
            parts[model.dims.index(analysis.course.windows.name)] += f", {rhythm}"
        about = {"component": model.numbers[index], "name": " | ".join(parts), "weight": weight}
        about |= {name: None if it is None else float(it[index]) for name, it in scores.items()}
        components.append(about | {"top": by_mode})
    return components


def _phrase(model: CPModel, mode: int, component: int, labels: list[str], loadings: list[float]) -> str:
    """What one mode adds to a component's name."""
    axis = model.axes[mode]
    if not axis.ordered:
        strong = sum(abs(loading) >= _NAMED_SHARE * abs(loadings[0]) for loading in loadings)
        return ", ".join(labels[: min(strong, _NAMED)])
    base, slices, values = base_of(axis), model.occupied[mode], model.loadings[mode][:, component]
    day = mean_day(axis, slices, values)
    if day and day[1] >= _RHYTHMIC:
        return f"daily {_busy_hours(np.abs(day[0]))}"
    if len(axis) == len(base) > 1:
        return f"peaks at {labels[0]}"
    # The highest rate is often that of a brief window, which holds next to nothing.
    amounts, stretches = np.abs(column_means(axis, slices, values)), columns(axis)
    start, stop = _hill(amounts)
    if amounts[start:stop].sum() < amounts.sum() / 2:
        start, last = np.searchsorted(amounts.cumsum(), _BULK * amounts.sum())
        stop = last + 1
        if stop - start > _EVEN * len(amounts):
            start, stop = 0, len(amounts)
    first, after = stretches.edges[[start, stop]]
    outside = np.delete(amounts, np.s_[start:stop])
    if not len(outside) or outside.mean() > amounts[start:stop].mean() / _MARKED:
        return "throughout"
    ends = names(base, np.array([first, after - 1]))
    if isinstance(base, Calendar) and (span := int(after - first) * base.resolution.nanoseconds) > _HOUR:
        ends = [end.split()[0] if span > _WEEK else end[:16] for end in ends]
    return f"mostly {' to '.join(dict.fromkeys(ends))}"


def _rhythm(course: TimeCourse, component: int) -> str:
    """When in the week and the day a component is busy, if that is marked."""
    if (
        not (course.windows.has_dates and {"day", "week"} & set(course.cycles))
        or course.residuals is not None
    ):
        return ""
    days = course.profiles[0][:, component].reshape(7 if "week" in course.cycles else 1, -1)
    words, hours = [], days.mean(axis=0)
    if len(days) == 7:
        weekend = days[5:].mean() / days[:5].mean()
        words += ["weekdays"] * int(weekend < 1 / _MARKED) + ["weekends"] * int(weekend > _MARKED)
    if hours.max() > _MARKED * hours.min():
        # The shortest run of hours that holds the bulk, since a day may have several peaks.
        sums = np.append(0, np.tile(hours, 2).cumsum())
        runs = ((sums[width : width + 24] - sums[:24], width) for width in range(1, 25))
        held, width = next(run for run in runs if run[0].max() >= _BUSY * hours.sum())
        words += [f"{held.argmax():02}:00 to {(held.argmax() + width - 1) % 24 + 1:02}:00"] * (width <= 16)
    return " ".join(words)


def _busy_hours(hours: np.ndarray) -> str:
    quietest = int(hours.argmin())  # a day that starts here has no hill across its ends
    first, after = _hill(np.roll(hours - hours.min(), -quietest))
    return f"{(first + quietest) % 24:02}:00 to {(after + quietest) % 24:02}:00"


def _hill(heights: np.ndarray) -> tuple[int, int]:
    """The start and the end of the unbroken run around the peak that stays above half of it."""
    low = np.concatenate([[-1], np.flatnonzero(heights < heights.max() / 2), [len(heights)]])
    at = np.searchsorted(low, heights.argmax())
    return int(low[at - 1]) + 1, int(low[at])


def cards(model: CPModel, components: list[dict[str, Any]], analysis: Analysis | None = None) -> list[Card]:
    """A card for each of the heaviest of `describe_components`."""
    return [_card(model, index, it, analysis) for index, it in enumerate(components[:MOST_CARDS])]


def tucker_cards(model: TuckerModel) -> list[Card]:
    """A card for each mode, with the leading columns of its factor."""
    return [
        Card(
            f"{axis.name}: {min(len(factor.T), _LEADING)} of {len(factor.T)} columns",
            "",
            [charts([axis], [rows], [it])[0] for it in factor.T[:_LEADING]],
        )
        for axis, rows, factor in zip(model.axes, model.occupied, model.loadings, strict=True)
    ]


def charts(
    axes: Sequence[Axis], slices: Sequence[np.ndarray], values: Sequence[np.ndarray]
) -> list[Bars | Course]:
    """For each mode, `values` at `slices`: as a course if it is ordered, and as the top bars if not."""
    blocks: list[Bars | Course] = []
    for axis, *column in zip(axes, slices, values, strict=True):
        blocks += along(axis, *column) if axis.ordered else [Bars(axis.name, *_largest(axis, *column))]
    return blocks


def _card(model: CPModel, index: int, component: dict[str, Any], analysis: Analysis | None) -> Card:
    blocks = charts(model.axes, model.occupied, [loadings[:, index] for loadings in model.loadings])
    if analysis and (course := analysis.course) and course.phases:
        blocks = [it for it in blocks if "by hour of the day" not in it.caption]
        blocks += [
            profile(cycle, it[:, index], course.windows.has_dates)
            for cycle, it in zip(course.phases, course.profiles, strict=True)
        ]
    note, brief = f"weight {number(component['weight'])}", ""
    if (replication := component["replication"]) is not None:
        brief = f"{component['share']:.1%}, replication {replication:.2f}"
        note = f"{component['share']:.1%} of the total, replication {replication:.2f}"
    elif (stability := component["stability"]) is not None:
        note += f", {'stable' if stability >= ALIKE else 'unstable'} across restarts ({stability:.2f})"
    return Card(f"{component['component']}. {component['name']}", note, blocks, brief)
