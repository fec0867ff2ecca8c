"""A card for each component, with its labels, its course and its rhythm; and the tree of ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Axis
from tensorthaw.formatting import number, short
from tensorthaw.model import CPModel, TuckerModel
from tensorthaw.preprocess.lazy.geography import unstacked
from tensorthaw.report.charts.maps import map_of
from tensorthaw.report.charts.series import along, rounded
from tensorthaw.report.components import (
    ALIKE,
    MOST_CARDS,
    describe_components,
    largest,
    when_active,
)
from tensorthaw.report.model.story import percent
from tensorthaw.report.model.subject import Subject
from tensorthaw.report.sections import Bars, Branch, Card, Chart, Columns, Course, Section, Tree
from tensorthaw.report.spans import mode_name, names

_MAP_CELLS, _CARD_CELLS = 65_000, 6_000  # of one map, and for each card that a page has room for
_FEW = 31  # slices, which get a column each
_LEADING = 4  # columns of a Tucker factor
_OPEN_BRANCHES, _BRANCHES = 40, 400
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def components_section(subject: Subject, most: int = MOST_CARDS) -> Section | None:
    if not (model := subject.analysis.model):
        return None
    text = []
    if "component_bins" in subject.counts:
        text.append(
            "A label's bar is its share of the component. The columns are the data's own totals, with each "
            "event shared among the components that could have made it."
        )
    if model.rank > most:
        text.append(f"These are the {most} heaviest of {model.rank:,} components. components.csv has all.")
    return Section(f"The {subject.noun}s", text, [*cards(subject, most), *_tree(subject.analysis)])


def cards(subject: Subject, most: int = MOST_CARDS) -> list[Card]:
    """A card for each of the heaviest components."""
    model = subject.analysis.model
    assert model
    cells = min(_MAP_CELLS, _CARD_CELLS * most // min(model.rank, most))
    return [
        Card(f"{model.numbers[k]}. {subject.name(k, 4)}", _note(subject, k), list(_charts(subject, k, cells)))
        for k in subject.order[:most]
    ]


def _note(subject: Subject, k: int) -> str:
    analysis, model, shares = subject.analysis, subject.analysis.model, subject.shares
    assert model
    parts = [
        f"Weight {number(float(model.weights[k]))}"
        if shares is None
        else f"{percent(shares[k])} of the {'variance' if analysis.field else 'total'}"
    ]
    if analysis.course and analysis.course.residuals is None:
        parts.append(when_active(analysis.course, k))
    if analysis.replication is not None:
        parts += [f"replication {it:.2f}" for it in analysis.replication[[k]] if it == it]
    elif model.split_half is not None:
        parts.append(f"split-half agreement {model.split_half[k]:.2f}")
    elif model.stability is not None:
        parts.append(
            f"stability {model.stability[k]:.2f}{', which is low' * bool(model.stability[k] < ALIKE)}"
        )
    return "; ".join(parts)


def _charts(subject: Subject, k: int, cells: int) -> Iterator[Chart]:
    analysis, model = subject.analysis, subject.analysis.model
    assert model
    time = analysis.course.windows.name if analysis.course else None
    modes = zip(model.axes, model.occupied, model.loadings, strict=True)
    field, mapped = analysis.field, set()
    if field and field.grid:
        mapped, unit = set(field.grid_names), short(field.units or "the data's units")
        caption = f"The pattern in {unit}, when its series is one standard deviation over its mean"
        yield map_of(caption, field.map(model, k), field.grid, unit, cells, field.metadata)
    for axis, slices, loadings in modes:
        if axis.name == time or mapped & {it.name for it in unstacked([axis])}:
            continue
        column = loadings[:, k]
        if axis.ordered and len(axis) <= _FEW:
            values = np.bincount(slices, column, len(axis))
            yield Columns(
                f"Loading by {short(axis.name)}", names(axis, np.arange(len(axis))), rounded(values, 3)
            )
        elif axis.ordered:
            yield along(axis, slices, column, f"Loading by {short(axis.name)}")
        elif analysis.positive:
            labels, shares = largest(axis, slices, column / (column.sum() or 1))
            yield Bars(_caption(axis), labels, shares, list(map(percent, shares)), searchable=True)
        else:
            yield Bars(f"Loading by {_caption(axis)}", *largest(axis, slices, column), searchable=True)
    if not analysis.course:
        return
    if field:
        yield series_of(subject, k, "Its series, in standard deviations")
        return
    bins, fitted = subject.layout.bins, rounded(subject.fitted[:, k])
    if "component_bins" in subject.counts:
        own = _shared(subject, subject.counts["component_bins"][:, k])
        yield Course(
            f"{subject.quantity.capitalize()} by {bins.width}", own, scale=bins.scale, expected=fitted
        )
    else:
        caption = f"The model's {'total' if analysis.positive and analysis.additive else 'weight'}"
        yield Course(f"{caption} by {bins.width}", fitted, scale=bins.scale, line=True)
    yield from profiles(subject, k)


def series_of(subject: Subject, component: int, caption: str) -> Course:
    base = subject.layout.course.windows.base
    return along(base, np.arange(len(base)), subject.series[:, component], caption)


def _caption(axis: Axis) -> str:
    return mode_name(axis.name, quoted=False)


def _shared(subject: Subject, totals: np.ndarray) -> list[float]:
    """Shares of events are rounded to whole ones, and those of amounts to what a chart can show."""
    return rounded(
        totals.round() if subject.quantity == "events" else totals * (totals > 1e-6 * totals.max())
    )


def profiles(subject: Subject, component: int | None = None) -> Iterator[Columns]:
    """A component's totals, or all of them, by hour of the day and day of the week; and its other cycles."""
    analysis, layout, course = subject.analysis, subject.layout, subject.layout.course
    if (week := subject.week(component)) is not None:
        counted = ("week" if component is None else "component_week") in subject.counts
        what = subject.quantity.capitalize() if counted else "Expected total"
        if layout.has_hours:
            yield Columns(f"{what} by hour of the day", subject.hours, _shared(subject, week.sum(axis=0)))
        if layout.has_days:
            yield Columns(f"{what} by day of the week", subject.days, _shared(subject, week.sum(axis=1)))
    for cycle, profile in zip(course.phases, course.profiles, strict=True):
        if week is None or cycle.period.unit == "y":
            added = course.residuals is not None
            weights = subject.over_labels() if added else analysis.sizes / analysis.sizes.sum()
            values = profile @ weights if component is None else profile[:, component]
            labels = (
                _MONTHS
                if cycle.name == "month_of_year"
                else [f"{cycle.name.split('_')[0]} {it}" for it in cycle[:]]
            )
            phase = cycle.name.replace("_of_", " of the ")
            caption = f"The model's {'offset' if added else 'multiplier'} by {phase}"
            yield Columns(caption, labels, rounded(values, 3))


def _tree(analysis: Analysis) -> Iterator[Tree]:
    """A component has a branch from the rank at which it splits off until it splits again."""
    levels, rank = analysis.tree, analysis.model.rank if analysis.model else 0
    branches: list[Branch] = []
    waiting = [(0, k, 0, True) for k in range(levels[0].rank)] if levels[1:] else []
    while waiting and len(branches) < _BRANCHES:
        at, k, depth, new = waiting.pop()
        level = levels[at]
        if new:
            name = " with ".join(", ".join(map(short, labels)) for labels in level.labels[k])
            note = f"rank {level.rank}: {percent(level.shares[k])}, replication {level.replication[k]:.2f}"
            branches.append(Branch(depth, name, note, level.rank > rank))
        if at + 1 < len(levels):
            children = np.flatnonzero(levels[at + 1].parents == k)
            children = children[np.argsort(-levels[at + 1].shares[children], kind="stable")].tolist()
            split = len(children) > 1
            waiting += [(at + 1, child, depth + split, split) for child in children]
    if len(branches) > 1:
        caption = f"The tree of ranks: how the groups split from rank {levels[0].rank} to {levels[-1].rank}"
        caption += f". Those in italics are finer than the chosen rank, {rank}" * (levels[-1].rank > rank)
        yield Tree(caption, branches, len(branches) > _OPEN_BRANCHES)


def model_cards(model: CPModel) -> list[Card]:
    """A card for each of the heaviest components of a model by itself, with its loadings."""
    described: list[dict[str, Any]] = describe_components(model)[:MOST_CARDS]
    return [
        Card(
            f"{it['component']}. {it['name']}",
            f"weight {number(it['weight'])}",
            charts(model.axes, model.occupied, [loadings[:, k] for loadings in model.loadings]),
        )
        for k, it in enumerate(described)
    ]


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


def charts(axes: Sequence[Axis], slices: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> list[Chart]:
    """For each mode, `values` at `slices`: as a line if it is ordered, and as the top bars if not."""
    return [
        along(axis, rows, column) if axis.ordered else Bars(axis.name, *largest(axis, rows, column))
        for axis, rows, column in zip(axes, slices, values, strict=True)
    ]
