"""A search for the granularity, as tables and a chart."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.formatting import short
from tensorthaw.granularity.levels import Level, Search
from tensorthaw.partition import Partition
from tensorthaw.preprocess.totals import margins
from tensorthaw.report.charts.series import Bins, places, rounded
from tensorthaw.report.model.cards import charts
from tensorthaw.report.sections import Chart, Course, Plot, Point, Series, Table
from tensorthaw.report.spans import bounds, names
from tensorthaw.tensor import Tensor

USUAL = {"1h": "an hour", "1d": "a day", "1w": "a week", "1mo": "a month"}
_MARKED = {"1h": "hour", "1d": "day", "1w": "week"}
_COLUMNS = {
    "name": "level",
    "windows": "windows",
    "heldout": "held-out",
    "score": "score",
    "score_error": "error of its gap",
    "fit": "fit",
    "corcondia": "CORCONDIA",
    "utility": "utility",
}
_DETAILS = ("score_error", "utility", "fit", "corcondia")
_FEW_LEVELS = 8
_MOST_LEVELS = 200
_MOST_CUTS = 60
_METHODS = {"fixed": "fixed widths", "changepoints": "change points"}


def overview(x: Tensor) -> list[Chart]:
    """A chart of each mode's sums."""
    return charts(x.axes, *margins(x)) if x.nnz else []


def activity(axis: Axis, partition: Partition, totals: np.ndarray) -> Course:
    """A chart of the `totals` in `columns(axis)`, with a line where a window starts unless there are many."""
    bins = Bins.of(axis)
    caption, cuts = f"Total over {short(axis.name)} by {bins.width}", []
    if 1 < len(partition) <= _MOST_CUTS:
        cuts = places(bins.axis, bounds(axis, partition.edges[1:-1])[0]).tolist()
        caption += ", with a line where a window starts"
    return Course(caption, rounded(totals, 6), cuts=cuts, scale=bins.scale)


def plots(search: Search) -> Iterator[Plot]:
    """Every level's held-out loss; for IceBreaker++ also each round's fit and CORCONDIA."""
    if search.best.heldout is not None:
        yield _by_windows(f"Held-out {search.measure}: lower is better", search, "heldout")
    if search.method == "icebreaker":
        yield _by_round(f"Fit of a rank-{search.best.rank} model", search, {"fit": "fit"})
        measures = {"corcondia": f"at rank {search.best.rank}"}
        measures |= {"score": "at AutoTen's rank"} if search.quality == "corcondia" else {}
        yield _by_round("CORCONDIA, with negative values at 0", search, measures)
    elif search.quality != "heldout":
        yield _by_windows(f"{search.quality}: higher is better", search, "score")


def _by_windows(caption: str, search: Search, measure: str) -> Plot:
    def point(level: Level) -> Point:
        chosen = level is search.best
        label = _MARKED.get(level.name, level.name * chosen)
        return Point(level.cells, getattr(level, measure), label=label, chosen=chosen)

    series = []
    for method in dict.fromkeys([*_METHODS, search.best.method]):
        own = [it for it in search.levels if it.method == method and math.isfinite(getattr(it, measure))]
        if own:
            joined = not search.best.others
            series.append(Series(_METHODS.get(method, "IceBreaker++"), list(map(point, own)), joined))
    return Plot(caption, "windows", series, log=True)


def _by_round(caption: str, search: Search, measures: dict[str, str]) -> Plot:
    def points(measure: str) -> list[Point]:
        rounds = enumerate(search.levels, 1)
        return [Point(k, max(0.0, getattr(it, measure)), chosen=it is search.best) for k, it in rounds]

    return Plot(caption, "round", [Series(name, points(measure)) for measure, name in measures.items()])


def diagnostics(level: Level) -> dict[str, float | None]:
    """Its fit and CORCONDIA, unless to read them would mean fitting a model."""
    return {name: getattr(level, name) if level.diagnostics.known else None for name in ("fit", "corcondia")}


def rows(search: Search) -> list[dict[str, Any]]:
    """A row for each level. Where several modes were searched, `windows` is the product of their numbers."""
    return [
        {
            "name": level.name,
            "method": level.method,
            "windows": math.prod(map(len, level.partitions.values())),
        }
        | {name: getattr(level, name) for name in ("heldout", "score", "score_error", "rank")}
        | diagnostics(level)
        | {"utility": level.utility}
        | {"chosen": level is search.best}
        for level in search.levels
    ]


def tables(search: Search) -> Iterator[Table]:
    """The level chosen beside the widths that people would have tried; all levels; and the cycles."""
    levels = rows(search)
    loss = f" Held-out is the {search.measure}, and lower is better." * (search.best.heldout is not None)
    if search.quality == "heldout":
        levels = [row | {"score": None} for row in levels]  # it is only the loss with its sign changed
    usual = [row for row in levels if row["chosen"] or row["name"] in USUAL]
    if len(levels) <= _FEW_LEVELS:
        yield _table(f"The levels.{loss}", levels)
    else:
        brief = [row | dict.fromkeys(_DETAILS) for row in usual]
        yield _table(f"The level chosen{', beside the usual widths' * (len(usual) > 1)}.{loss}", brief)
        yield _table(f"{min(len(levels), _MOST_LEVELS)} levels in full", levels[:_MOST_LEVELS], folded=True)
    if search.cycles:
        cells = [
            [it.name, it.heldout, it.gain, it.error, "yes" if it.better else "no"] for it in search.cycles
        ]
        titles = ["cycle", "held-out", "gain", "error", "in the model"]
        yield Table("The cycles that were tried", titles, cells, folded=True)


def _table(caption: str, levels: Sequence[dict[str, Any]], folded: bool = False) -> Table:
    keys = [key for key in _COLUMNS if any(row[key] is not None for row in levels)]
    cells = [[USUAL.get(row[key], row[key]) for key in keys] for row in levels]
    chosen = next((at for at, row in enumerate(levels) if row["chosen"]), None)
    return Table(caption, [_COLUMNS[key] for key in keys], cells, chosen, folded)


def changes(x: Tensor, search: Search) -> list[dict[str, Any]]:
    """A row for each change point of the level chosen, with the pattern that changed most there."""
    patterns = [
        " | ".join(f"{short(dim)} {', '.join(map(short, labels))}" for dim, labels in it.labels.items())
        for it in search.components
    ]
    found = []
    for mode in search.best.partitions:
        boundaries = [boundary for boundary in search.best.boundaries if boundary.mode == mode]
        starts = names(x.axes[mode], np.array([it.at for it in boundaries])) if boundaries else []
        found += [
            {
                "mode": x.dims[mode],
                "slice": it.at,
                "at": start,
                "strength": it.strength,
                "change": it.changes[0] if it.components else None,
                "pattern": patterns[it.components[0]] if it.components else None,
            }
            for it, start in zip(boundaries, starts, strict=True)
        ]
    return found


def largest(found: Sequence[dict[str, Any]]) -> list[Table]:
    """A table of the strongest of `changes`, if there are any."""
    keys = "at", "strength", "change", "pattern"
    strongest = sorted(found, key=lambda row: -row["strength"])[:_FEW_LEVELS]
    cells = [[row[key] for key in keys] for row in strongest]
    caption = (
        "The strongest change points: the log-likelihood at stake, and the change a slice of one pattern"
    )
    return [Table(caption, keys, cells, folded=True)] if found else []
