"""The rows of a model's tables: its windows with what changed between them, its cycles and its tree."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Calendar
from tensorthaw.formatting import short
from tensorthaw.report.spans import names

Rows = list[dict[str, Any]]

_TABLED, _CHANGED = 400, 3


def _ends(course: TimeCourse, windows: np.ndarray) -> tuple[list[str], list[str]]:
    """The first label of each of those windows, and the one that ends it. Midnight is written as its date."""
    base, edges = course.windows.base, course.windows.partition.edges
    after = edges[windows + 1] if course.clock.regular else edges[windows + 1] - 1
    texts = names(base, np.append(edges[windows], after))
    if isinstance(base, Calendar):
        # Seconds say nothing of windows that last for hours.
        long = course.windows.partition.lengths.min() * course.clock.slice_seconds >= 3600
        texts = [(text[:16] if long else text).removesuffix(" 00:00") for text in texts]
    return texts[: len(windows)], texts[len(windows) :]


def has_totals(analysis: Analysis) -> bool:
    """Whether the activities are counts or amounts, which add up to the data's rate."""
    course = analysis.course
    return course is not None and course.residuals is None and analysis.additive and analysis.positive


def windows(analysis: Analysis) -> Rows:
    """A row a window. Of many, only those that open with the largest changes."""
    course, model = analysis.course, analysis.model
    assert course
    steps = np.append(np.inf, np.abs(np.diff(course.activity, axis=0)).sum(axis=1))
    shown, (scale, _) = np.sort(np.argsort(-steps, kind="stable")[:_TABLED]), course.unit
    totals = has_totals(analysis)
    activity, rows = course.activity * (scale if totals else 1), []
    for k, start, end in zip(shown.tolist(), *_ends(course, shown), strict=True):
        changed = course.changed(k - 1)[:_CHANGED] if k and model else []
        changes = [
            {"component": model.numbers[at], "before": activity[k - 1, at], "after": activity[k, at]}
            for at in changed
            if model
        ]
        row = {"window": k, "start": start, "end": end, "regime": int(course.regimes[k])}
        rows.append(row | {"rate": activity[k].sum() if totals else None, "changes": changes})
    return rows


def cycles(analysis: Analysis) -> Rows:
    """A row for each phase of each cycle, with a column a component."""
    course, model = analysis.course, analysis.model
    if not (course and model):
        return []
    return [
        {"cycle": cycle.name, "phase": phase}
        | {f"component_{k}": it for k, it in zip(model.numbers, row, strict=True)}
        for cycle, values in zip(course.phases, course.profiles, strict=True)
        for phase, row in zip(cycle[:].tolist(), values.tolist(), strict=True)
    ]


def tree(analysis: Analysis) -> Rows:
    """A row for each component of each rank. Components count from 1 within their rank."""
    return [
        {
            "rank": it.rank,
            "component": k + 1,
            "parent": int(it.parents[k]) + 1 or None,
            "share": float(it.shares[k]),
            "replication": float(it.replication[k]),
            "name": " | ".join(
                f"{short(axis.name)} {', '.join(map(short, labels))}"
                for axis, labels in zip(analysis.axes, it.labels[k], strict=True)
            ),
        }
        for it in analysis.tree
        for k in range(it.rank)
    ]
