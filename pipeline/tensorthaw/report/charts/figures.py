"""The report's charts, drawn by matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator

from tensorthaw.formatting import visible
from tensorthaw.report.charts.geometry import anchor
from tensorthaw.report.components import TOP
from tensorthaw.report.sections import Bars, Card, Course, Plot

Chart = Bars | Course | Plot
_WIDTH, _HEIGHT = 3.6, 2.3
_SIDES = {"start": "left", "middle": "center", "end": "right"}
# Between two dollar signs, matplotlib would read a label as mathematics.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 8, "axes.titlesize": 8}


def draw(rows: Sequence[Card | Chart]) -> Any:
    """A figure with a row for each card or chart."""
    parts = [row.blocks if isinstance(row, Card) else [row] for row in rows]
    size = _WIDTH * max([2, *map(len, parts)]), _HEIGHT * max(len(rows), 1) + 0.6
    with plt.rc_context(_STYLE):
        figure = plt.figure(figsize=size, layout="constrained")
        panels = figure.subfigures(max(len(rows), 1), squeeze=False)[:, 0]
        for panel, row, charts in zip(panels, rows, parts, strict=False):
            if isinstance(row, Card):
                panel.suptitle(visible(row.title), x=0.01, ha="left", weight="bold")
            for axes, chart in zip(panel.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
                axes.set_title(visible(chart.caption), loc="left")
                axes.spines[["top", "right"]].set_visible(False)
                _DRAWERS[chart.kind](axes, chart)
    return figure


def _bars(axes: Any, bars: Bars) -> None:
    axes.barh(range(len(bars.values)), bars.values, tick_label=bars.labels)
    axes.set_ylim(max(len(bars.values), TOP) - 0.5, -0.5)


def _course(axes: Any, course: Course) -> None:
    axes.stairs(course.values, np.linspace(0, 1, len(course.values) + 1), fill=True)
    axes.set_xticks(*zip(*course.ticks, strict=True))
    axes.set_xlim(0, 1)
    for label, (place, _) in zip(axes.get_xticklabels(), course.ticks, strict=True):
        label.set_horizontalalignment(_SIDES[anchor(place)])
    for cut in course.cuts:
        axes.axvline(cut, color="C1", linewidth=0.6)


def _plot(axes: Any, plot: Plot) -> None:
    for series in plot.series:
        xs, ys = zip(*((point.x, point.y) for point in series.points), strict=True)
        [line] = axes.plot(xs, ys, ".-" if series.joined else ".", label=series.name)
        for point in series.points:
            if point.interval:
                axes.vlines(point.x, *point.interval, color=line.get_color(), linewidth=4, alpha=0.4)
            if point.chosen:
                axes.plot(point.x, point.y, "o", color="black", fillstyle="none", markersize=10)
            if point.label:
                axes.annotate(
                    point.label, (point.x, point.y), (0, 8), textcoords="offset points", ha="center"
                )
    axes.set(xlabel=plot.across, xscale="log" if plot.log else "linear")
    if not plot.log:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(plot.series) > 1:
        axes.legend()


_DRAWERS: dict[str, Any] = {"bars": _bars, "course": _course, "plot": _plot}
