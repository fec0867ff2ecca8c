"""The choice of a rank, and how far restarts agree, as charts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Calendar, Windows
from tensorthaw.model import CPModel
from tensorthaw.report.components import ALIKE, MOST_CARDS, top
from tensorthaw.report.sections import Bars, Heading, Plot, Point, Series

COMPONENTS = Heading(
    "The components",
    "Each is a group of labels that occur together. Bars and courses are loadings, in columns of length 1.",
)


def by_rank(scores: Sequence[dict[str, Any]], rank: int | None) -> Plot:
    """Of the rows of `select_rank`, or of AutoTen's, which have a loss."""
    if "loss" in scores[0]:
        losses: dict[str, list[Point]] = {}
        for it in scores:
            point = Point(it["rank"], max(0.0, it["corcondia"]), chosen=it["rank"] == rank)
            losses.setdefault(it["loss"], []).append(point)
        return Plot("CORCONDIA, with negative values at 0", "rank", [Series(*it) for it in losses.items()])
    points = []
    for it in scores:
        score, error, chosen = 100 * it["score"], 100 * it["error"], it["rank"] == rank
        points.append(Point(it["rank"], score, (score - error, score + error), "chosen" * chosen, chosen))
    return Plot("Held-out loss removed, in %, with its standard error", "rank", [Series("", points)])


def tag(model: CPModel, component: int) -> str:
    """A component's number, and the top label of its first two modes that aren't times or windows."""
    modes = [k for k, axis in enumerate(model.axes) if not isinstance(axis, Calendar | Windows)]
    return f"{model.numbers[component]}. {' | '.join(top(model, k, component)[0][0] for k in modes[:2])}"


def stability(model: CPModel, replicated: bool = False) -> list[Bars]:
    if model.stability is None:
        return []
    values = model.stability[:MOST_CARDS].tolist()
    labels = [tag(model, k) for k in range(len(values))]
    caption = (
        "Replication: at 1, two independent halves of the data give the same component"
        if replicated
        else "Stability: at 1, every other random start found the same component"
    )
    return [Bars(caption, labels, values, full=1)]


def doubts(model: CPModel) -> list[str]:
    """A sentence on the components that the other starts didn't find."""
    if model.stability is None:
        return []
    if not len(unstable := np.array(model.numbers)[model.stability < ALIKE]):
        return ["The other random starts found the same components."]
    if len(unstable) == model.rank > 1:
        return ["Other random starts found other components, so these are one reading among several."]
    listed = ", ".join(map(str, unstable[:MOST_CARDS]))
    return [f"Other random starts disagree on component{'s' * (len(unstable) > 1)} {listed}: read with care."]
