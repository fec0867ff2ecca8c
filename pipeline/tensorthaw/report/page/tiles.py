"""The answer in a few figures, for the top of the page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorthaw.formatting import describe, number, short, size
from tensorthaw.report.levels import USUAL


class Tile(NamedTuple):
    """`question` is what it answers. A later step's answer replaces that of a step that it builds on."""

    question: str
    caption: str
    figure: str
    note: str


def tiles(use: str, facts: Mapping[str, Any]) -> Iterator[Tile]:
    """Of one step, from the facts that summary.json has of it."""
    if use == "tensor" and facts["nnz"] is None:
        yield Tile("data", "Tensor", describe(facts["shape"]), ", ".join(map(short, facts["dims"])))
    elif use == "tensor":
        yield Tile("data", "Non-zeros", number(facts["nnz"]), f"over {', '.join(map(short, facts['dims']))}")
    elif use == "granularity" and facts["windows"]:
        yield from _granularity(facts)
    elif use == "cp":
        rank = facts["rank"]
        yield Tile(
            "rank", "Components", *((f"{rank:,}", "the model's rank") if rank else ("None", "no structure"))
        )
        if rank and facts.get("loss") == "gaussian":
            explained = 1 - (1 - facts["fit"]) ** 2
            yield Tile("fit", "Explained", f"{100 * explained:.4g}%", "of the fitted values' sum of squares")
    elif use in ("ranks", "estimate", "tucker"):
        yield from _tucker(use, facts)
    elif use == "compression":
        yield Tile("ratio", "Compression", _ratio(facts["value"]), "expected, from a sample")
    elif "interval" in facts:
        yield Tile("estimate", "Estimate", number(facts["value"]), _interval(facts))
    if "entries_read" in facts and "bytes_read" in facts:
        yield Tile(
            "cost", "Read", size(facts["bytes_read"]), f"for a sample of {facts['entries_read']:,} entries"
        )


def rows_tile(facts: Mapping[str, Any], screened: int | None) -> Tile:
    """The rows in the result. The data checks left out `screened` of those kept, or an unknown number."""
    causes = {
        "rejected": facts["rows_rejected"],
        "filtered": facts["rows_filtered"],
        "by the data checks": screened,
    }
    used = facts["rows_kept"] - (screened or 0)
    named = [f"{count:,} {cause}" for cause, count in causes.items() if count]
    named += ["some by the data checks"] * (screened is None)
    if not named:
        return Tile("data", "Rows used", f"{used:,}", "all that were read")
    left = f"{facts['rows_read'] - used:,} left out: " if screened is not None and named[1:] else "left out: "
    return Tile(
        "data", "Rows kept" if screened is None else "Rows used", f"{used:,}", left + ", ".join(named)
    )


def _granularity(facts: Mapping[str, Any]) -> Iterator[Tile]:
    name, counts = facts["best"]["name"], describe(tuple(facts["windows"].values()))
    paper, cycles = facts["method"] == "icebreaker", facts["best"].get("cycles")
    note = f"of {USUAL[name]}" if name in USUAL else f"{name} of IceBreaker++" if paper else ""
    note = note or f"of {' x '.join(map(short, facts['windows']))}"
    yield Tile("windows", "Windows", counts, note)
    if cycles and not paper:
        yield Tile("cycles", "Cycles", ", ".join(cycles).capitalize(), "in the model")


def _tucker(use: str, facts: Mapping[str, Any]) -> Iterator[Tile]:
    ranks, target = facts.get("ranks"), facts.get("target_error")
    if target:
        within = f"the smallest within a relative error of {100 * target:g}%"
        yield Tile("ranks", "Tucker ranks", describe(ranks) if ranks else "None found", within)
    elif use == "ranks":
        yield Tile("ranks", "Tucker ranks", describe(ranks) if ranks else "No structure", "recommended")
    if not ranks or facts.get("relative_error") is None:
        return
    how = "exact" if use == "tucker" or facts.get("method") == "exact" else "estimated"
    yield Tile(
        "error",
        "Relative error",
        f"{100 * facts['relative_error']:.3g}%",
        f"{how}, at ranks {describe(ranks)}",
    )
    if use == "estimate":
        yield Tile("residual", "Estimated residual", number(facts["value"]), _interval(facts))
    elif use == "tucker":
        yield Tile("residual", "Exact residual", number(facts["residual"]), "the mean squared error")
        if passes := facts.get("passes"):
            yield Tile("cost", "Passes", str(passes), "over the data, for the fit")
    if ratio := facts.get("compression"):
        yield Tile("ratio", "Compression", _ratio(ratio), "the data's size over the model's")


def _ratio(ratio: float) -> str:
    return f"{number(float(f'{ratio:.3g}'))} to 1"


def _interval(facts: Mapping[str, Any]) -> str:
    return f"95% interval {' to '.join(map(number, facts['interval']))}"
