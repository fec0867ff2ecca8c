"""What a CP model shows beyond its components: changes, surprises, and what holds at other levels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Windows, time_mode
from tensorthaw.formatting import counted, short
from tensorthaw.granularity.levels import Level
from tensorthaw.model import CPModel
from tensorthaw.monitor.surprises import Surprise
from tensorthaw.report.components import ALIKE, MOST_CARDS
from tensorthaw.report.fits import tag
from tensorthaw.report.levels import USUAL
from tensorthaw.report.sections import Figure, Heading, Table
from tensorthaw.report.spans import base_of, bounds, names

Rows = list[dict[str, Any]]
_CHANGES = 8
_SHORTEST = 0.02  # of the mode, on either side of a step
_NOTABLE = 0.1  # of a component's mean


def changes(model: CPModel) -> Rows:
    """The largest step of each component along time, or the mode that was cut into windows, largest first.

    A step is the one cut whose two sides' means explain most of the course. Means are over the overall one.
    """
    windowed = [k for k, axis in enumerate(model.axes) if isinstance(axis, Windows)]
    if (mode := time_mode(model.axes)) is None:
        if not windowed:
            return []
        mode = windowed[-1]
    axis = model.axes[mode]
    size, (first, after) = len(base_of(axis)), bounds(axis, model.occupied[mode])
    cuts = np.stack([first, after], axis=1).ravel()
    inner = (cuts > _SHORTEST * size) & (cuts < (1 - _SHORTEST) * size)
    if not inner.any():
        return []
    cuts, found = cuts[inner], []
    for index, loadings in enumerate(model.loadings[mode].T):
        amounts = loadings * (after - first if model.rates else 1)
        sums, total, mean = np.cumsum(amounts), amounts.sum(), np.abs(amounts).sum() / size
        before = np.stack([sums - amounts, sums], axis=1).ravel()[inner]
        gains = (before - total * (cuts / size)) ** 2 / (cuts * (1 - cuts / size))
        at = int(gains.argmax())
        early, late = before[at] / cuts[at], (total - before[at]) / (size - cuts[at])
        if abs(late - early) > _NOTABLE * mean:
            when = names(base_of(axis), cuts[[at]])[0]
            row = {
                "component": model.numbers[index],
                "at": when,
                "before": early / mean,
                "after": late / mean,
            }
            found.append((gains[at] * (model.weights[index] / model.weights.max()) ** 2, row))
    return [row for _, row in sorted(found, key=lambda pair: -pair[0])[:_CHANGES]]


def unexpected(model: CPModel, surprises: Sequence[Surprise]) -> Rows:
    """A row for each surprise, with a column of labels for each mode."""
    rows = []
    for it in surprises:
        labels = [names(axis, np.array([at]))[0] for axis, at in zip(model.axes, it.cell, strict=True)]
        figures = {"observed": it.observed, "expected": it.expected, "score": it.score}
        dims = [f"{dim}_" if dim in figures else dim for dim in model.dims]
        rows.append(dict(zip(dims, labels, strict=True)) | figures)
    return rows


def persisting(model: CPModel, levels: Sequence[tuple[Level, np.ndarray]]) -> Rows:
    return [
        {"level": level.name, "windows": level.cells}
        | {f"component_{k}": match for k, match in zip(model.numbers, matches.tolist(), strict=True)}
        for level, matches in levels
    ]


def figures(model: CPModel, changes: Rows, surprises: Rows, persistence: Rows) -> Iterator[Figure]:
    if changes:
        told = "Where each component's course steps most, and its level on either side. Its mean is 1."
        yield Heading("The largest changes", told)
        rows = [
            [tag(model, model.numbers.index(it["component"])), it["at"], *_two(it["before"], it["after"])]
            for it in changes
        ]
        yield Table("", list(changes[0]), rows)
    if surprises:
        score = "the Poisson deviance" if model.loss == "poisson" else "the size of the error"
        told = f"The cells that the model explains worst, by {score}. A window is named by its start."
        yield Heading("The least expected events", told)
        yield Table("", list(map(short, surprises[0])), [list(row.values()) for row in surprises])
    if persistence:
        table = np.array([list(row.values())[2:] for row in persistence]).T
        told = (
            f"The model was fitted again at other levels. {np.sum(table.min(axis=1) >= ALIKE)} of "
            f"{counted(model.rank, 'component')} kept their labels throughout (congruence {ALIKE} or more)."
        )
        yield Heading("Which components persist", told)
        levels = [f"{USUAL.get(it['level'], it['level'])} ({it['windows']:,})" for it in persistence]
        rows = [[tag(model, k), *_two(*row)] for k, row in enumerate(table[:MOST_CARDS])]
        yield Table(
            "From fine to coarse, with the number of windows", ["component", *levels], rows, shaded=True
        )


def _two(*values: float) -> list[float]:
    return [round(float(value), 2) for value in values]
