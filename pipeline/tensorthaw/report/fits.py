"""The choice of a rank, and how far restarts agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.model import CPModel
from tensorthaw.report.components import ALIKE, MOST_CARDS, short_name
from tensorthaw.report.sections import Plot, Point, Series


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
    """A component's number, and the top label of each mode."""
    return f"{model.numbers[component]}. {short_name(model, component, 1)}"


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
