"""Windows with their dates and regimes, what changed between them, the cycles, and the tree of ranks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Calendar, Cycle
from tensorthaw.formatting import counted, number, short
from tensorthaw.report.sections import Course, Figure, Heading, Table
from tensorthaw.report.spans import names

Rows = list[dict[str, Any]]

_PRINTED, _TABLED = 40, 400
_CHANGED, _TREE_RANKS = 3, 12
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_QUARTERS = ("Jan", "Apr", "Jul", "Oct")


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


def _figure(value: float) -> str:
    """To three figures, which is all that a rate is known to."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _changes(row: dict[str, Any]) -> str:
    def change(it: dict[str, Any]) -> str:
        ends = np.array([it["before"], it["after"]])
        before, after = np.where(np.abs(ends) < 1e-3 * np.abs(ends).max(), 0, ends)
        return f"#{it['component']} {_figure(before)} to {_figure(after)}"

    return ", ".join(map(change, row["changes"]))


def window_lines(analysis: Analysis, rows: Rows) -> list[str]:
    """For a terminal. Too many windows are left to the tables."""
    course = analysis.course
    if course is None or not 1 < len(course.windows) <= _PRINTED:
        return []
    unit = course.unit[1]
    cells = [
        [it["start"], f"to {it['end']}", f"regime {it['regime']}"]
        + ([] if it["rate"] is None else [f"{_figure(it['rate'])} {unit}"])
        for it in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        f"  {' '.join(map(str.ljust, own, widths))}  {_changes(it)}".rstrip()
        for own, it in zip(cells, rows, strict=True)
    ]
    return [f"{_caption(analysis)}:", *lines]


def _caption(analysis: Analysis) -> str:
    course = analysis.course
    assert course
    regimes = counted(len(set(course.regimes.tolist())), "regime")
    caption = f"{counted(len(course.windows), 'window')} in {regimes}"
    caption += ", with the components (#) that change most where each starts" * bool(analysis.model)
    return caption + ". Rates are adjusted for the cycles" * bool(course.cycles and has_totals(analysis))


def window_figures(analysis: Analysis, rows: Rows) -> Iterator[Figure]:
    course = analysis.course
    if course is None or len(course.windows) < 2:
        return
    some = f" These are the {len(rows)} that open with the largest changes." * (
        len(rows) < len(course.windows)
    )
    yield Heading("The windows", f"{_caption(analysis)}.{some}")
    totals = has_totals(analysis)
    cells = [[it["start"], it["end"], it["regime"], *[it["rate"]] * totals, _changes(it)] for it in rows]
    last = "end" if course.clock.regular else "last"
    titles = ["start", last, "regime", *[f"total {course.unit[1]}"] * totals, "what changed"]
    yield Table(counted(len(rows), "window"), titles, cells, folded=len(rows) > _PRINTED)


def profile(cycle: Cycle, values: np.ndarray, dated: bool) -> Course:
    """A chart of one value for each phase of a cycle. Without dates, phases have no names."""
    if not dated:
        ticks = [(k / 4, str(k * len(cycle) // 4)) for k in range(4)]
    elif cycle.period.unit == "w":
        ticks = [((k + 0.5) / 7, day) for k, day in enumerate(_DAYS)]
    elif cycle.period.unit == "d":
        ticks = [(k / 4, f"{6 * k:02}:00") for k in range(5)]
    else:
        ticks = [(k / 4, month) for k, month in enumerate(_QUARTERS)]
    zone = f" in {cycle.timezone}" if cycle.timezone and cycle.phase.unit == "h" else ""
    caption = f"by {cycle.name.replace('_of_', ' of the ')}{zone}"
    return Course(caption, [float(f"{value:.4g}") for value in values], ticks)


def cycle_figures(analysis: Analysis) -> Iterator[Figure]:
    """The cycles of all the components together."""
    course = analysis.course
    if course and course.cycles and has_totals(analysis):
        yield Heading("The cycles", "The rate of all events at each phase, over its mean.")
        for cycle, values in zip(course.phases, course.profiles, strict=True):
            yield profile(cycle, values @ analysis.sizes / analysis.sizes.sum(), course.windows.has_dates)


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


def tree_figures(rows: Rows) -> Iterator[Figure]:
    """For each rank, the components that one of the rank before splits into."""
    if len(rows) < 2:
        return
    ranks: dict[int, dict[int | None, Rows]] = {}
    for row in rows:
        ranks.setdefault(row["rank"], {}).setdefault(row["parent"], []).append(row)
    cells = [
        [rank, row["name"], f"{row['share']:.0%}", number(round(row["replication"], 2))]
        for rank, families in ranks.items()
        for family in families.values()
        if len(family) > 1
        for row in family
    ]
    yield Heading("The tree of ranks", "From one rank to the next, a component splits into these.")
    yield Table(
        f"Ranks 2 to {max(ranks)}",
        ["rank", "component", "share", "replication"],
        cells,
        folded=len(ranks) > _TREE_RANKS,
    )
