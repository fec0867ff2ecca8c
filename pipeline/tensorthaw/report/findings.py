"""What a CP model shows beyond its components: changes, outlying cells, and what holds at other levels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorthaw.analysis.findings import Findings
from tensorthaw.decompose.losses import as_loss
from tensorthaw.formatting import counted, short
from tensorthaw.granularity.levels import Level
from tensorthaw.model import CPModel
from tensorthaw.monitor.steps import Shift
from tensorthaw.monitor.surprises import Surprise
from tensorthaw.report.components import ALIKE, MOST_CARDS
from tensorthaw.report.fits import tag
from tensorthaw.report.levels import USUAL
from tensorthaw.report.sections import Figure, Heading, Table
from tensorthaw.report.spans import names

Rows = list[dict[str, Any]]
_CHANGES = 8


def tables(model: CPModel, found: Findings) -> dict[str, Rows]:
    """The rows of each kind of finding, by the name of its table."""
    return {
        "changes": _changes(found.steps),
        "surprises": _unexpected(model, found.surprises),
        "persistence": _persisting(model, found.persistence),
    }


def _changes(steps: Sequence[Shift]) -> Rows:
    """A row for the largest step of each component, largest first."""
    return [
        {"component": it.component, "at": names(it.axis, np.array([it.at]))[0]}
        | {"before": it.before, "after": it.after}
        for it in steps[:_CHANGES]
    ]


def _unexpected(model: CPModel, surprises: Sequence[Surprise]) -> Rows:
    """A row for each surprise, with a column of labels for each mode."""
    rows = []
    for it in surprises:
        labels = [names(axis, np.array([at]))[0] for axis, at in zip(model.axes, it.cell, strict=True)]
        figures = {"observed": it.observed, "expected": it.expected, "score": it.score}
        dims = [f"{dim}_" if dim in figures else dim for dim in model.dims]
        rows.append(dict(zip(dims, labels, strict=True)) | figures)
    return rows


def _persisting(model: CPModel, levels: Sequence[tuple[Level, np.ndarray]]) -> Rows:
    return [
        {"level": level.name, "windows": level.cells}
        | {f"component_{k}": match for k, match in zip(model.numbers, matches.tolist(), strict=True)}
        for level, matches in levels
    ]


def figures(model: CPModel, changes: Rows, surprises: Rows, persistence: Rows) -> Iterator[Figure]:
    if changes and as_loss(model.loss).nonnegative:
        told = "Where each component's course steps most, with its level on either side over its mean"
        rows = [
            [tag(model, model.numbers.index(it["component"])), it["at"], *_two(it["before"], it["after"])]
            for it in changes
        ]
        yield Table(told, list(changes[0]), rows, folded=True)
    if surprises:
        score = "the deviance" if as_loss(model.loss).nonnegative else "the size of the error"
        rows = [list(row.values()) for row in surprises]
        columns = list(map(short, surprises[0]))
        yield Table(f"The cells that the model explains worst, by {score}", columns, rows, folded=True)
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
