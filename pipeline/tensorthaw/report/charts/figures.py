"""The report's charts, drawn by matplotlib."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.dates import AutoDateFormatter, AutoDateLocator
from matplotlib.ticker import MaxNLocator

from tensorthaw.formatting import visible
from tensorthaw.report.components import TOP
from tensorthaw.report.sections import Bars, Card, Chart, Columns, Course, Map, Plot

_WIDTH, _HEIGHT, _TITLE_LETTERS = 3.6, 2.3, 48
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
                axes.set_title(textwrap.fill(visible(chart.caption), _TITLE_LETTERS), loc="left")
                axes.spines[["top", "right"]].set_visible(False)
                _DRAWERS[chart.kind](axes, chart)
    return figure


def _bars(axes: Any, bars: Bars) -> None:
    axes.barh(range(len(bars.values)), bars.values, tick_label=bars.labels)
    axes.set_ylim(max(len(bars.values), TOP) - 0.5, -0.5)


def _columns(axes: Any, columns: Columns) -> None:
    axes.bar(range(len(columns.values)), np.array(columns.values, float))
    step = 1 if len(columns.labels) <= 7 else -(-len(columns.labels) // 4)
    axes.set_xticks(range(0, len(columns.labels), step), columns.labels[::step])


def _course(axes: Any, course: Course) -> None:
    scale, values = course.scale, np.array(course.values, float)
    edges, cuts = (
        np.array(scale.edges if scale else np.linspace(0, 1, len(values) + 1)),
        np.array(course.cuts),
    )
    if scale and scale.dated:
        edges, cuts = ((1000 * it).astype(np.int64).view("M8[us]") for it in (edges, cuts))
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(iso := AutoDateFormatter(dates))
        iso.scaled = {
            365: "%Y",
            30: "%Y-%m",
            1: "%Y-%m-%d",
            1 / 1440: "%Y-%m-%d\n%H:%M",
            1 / 86_400: "%H:%M:%S",
        }
    if course.line:
        axes.plot(edges[:-1], values)
    else:
        axes.fill_between(edges, np.append(values, values[-1]), step="post")
    if len(course.expected):
        axes.step(edges[:-1], np.array(course.expected, float), "C1", where="post")
    if course.ticks:
        axes.set_xticks(*zip(*course.ticks, strict=True))
    for cut in cuts:
        axes.axvline(cut, color="C1", linewidth=0.6)


def _map(axes: Any, chart: Map) -> None:
    values = np.array(chart.values, float)
    most = np.nanmax(np.abs(values))
    image = axes.imshow(values, "RdBu_r", vmin=-most, vmax=most, origin="lower", extent=chart.box)
    axes.set_facecolor("0.7")
    axes.figure.colorbar(image, ax=axes, label=visible(chart.unit), shrink=0.8)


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


_DRAWERS: dict[str, Any] = {"bars": _bars, "columns": _columns, "course": _course, "map": _map, "plot": _plot}
