"""The answer in a few figures, for the top of the page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tensorthaw.formatting import counted, describe, number, short, size
from tensorthaw.report.levels import USUAL
from tensorthaw.report.modelling import loss_name

Tile = tuple[str, str, str]
"""A caption, a figure, and a note under it."""


def tiles(use: str, facts: Mapping[str, Any]) -> Iterator[Tile]:
    """Of one step, from the facts that summary.json has of it."""
    if "rows_read" in facts:
        left = facts["rows_read"] - facts["rows_kept"]
        yield "Read", counted(facts["rows_read"], "row"), f"{left:,} rejected or filtered"
    if use in ("events", "tensor"):
        yield "Tensor", describe(facts["shape"]), ", ".join(map(short, facts["dims"]))
    elif use == "granularity" and not facts["windows"]:
        yield "Granularity", "None", "no mode is time"
    elif use == "granularity":
        name, counts = facts["best"]["name"], describe(tuple(facts["windows"].values()))
        paper, cycles = facts["method"] == "icebreaker", facts["best"].get("cycles")
        yield (
            "IceBreaker++" if paper else "Granularity",
            f"{counts} window{'s' * (counts != '1')}",
            f"of {USUAL[name]}" if name in USUAL else name,
        )
        if cycles and not paper:
            yield "Cycles", ", ".join(cycles).capitalize(), "in the model"
    elif use == "cp" and facts["rank"] is None:
        yield "Rank", "No structure", "no components"
    elif use == "cp":
        yield "Rank", counted(facts["rank"], "component"), f"{loss_name(facts['loss'])} CP"
    elif use == "ranks":
        yield "Tucker ranks", describe(facts["best"]) if facts["best"] else "No structure", "recommended"
    elif use == "tucker" and facts["ranks"]:
        yield "Exact residual", number(facts["residual"]), f"at ranks {describe(facts['ranks'])}"
    elif "interval" in facts:
        yield (
            "Estimate",
            number(facts["value"]),
            f"95% interval {' to '.join(map(number, facts['interval']))}",
        )
    if "bytes_read" in facts:
        yield "Cost", size(facts["bytes_read"]), f"read, for {facts['entries_read']:,} entries"
