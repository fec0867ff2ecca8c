"""The section of the report, and the lines in the terminal, that tell of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorthaw.analysis.outcome import Analysis
from tensorthaw.formatting import counted
from tensorthaw.model import CPModel
from tensorthaw.monitor.nights import describe_changes
from tensorthaw.report import fits, regimes
from tensorthaw.report.components import cards, describe_components
from tensorthaw.report.sections import Figure, Section, Table


def model_section(
    analysis: Analysis, facts: dict[str, Any] | None = None, findings: Sequence[Figure] = ()
) -> Section:
    """`facts` are those of the fit, with its `scores` and what is new `since_last`."""
    model, facts = analysis.model, facts or {}
    news = [describe_changes(facts["since_last"])] if facts.get("since_last") else []
    scores = _scores(facts["scores"], facts["rank"]) if facts.get("scores") else []
    windows = regimes.windows(analysis) if analysis.course else []
    time = [*regimes.window_figures(analysis, windows), *regimes.cycle_figures(analysis)]
    listing = regimes.window_lines(analysis, windows)
    if model is None:
        text = [analysis.reason, "So there are no components.", *news]
        return Section("No structure", text, [*scores, *time], listing=listing)
    replicated = analysis.replication is not None
    blocks = [
        *scores[:1],
        *fits.stability(model, replicated),
        *scores[1:],
        fits.COMPONENTS,
        *cards(model, describe_components(model, analysis), analysis),
        *time,
        *regimes.tree_figures(regimes.tree(analysis)),
        *findings,
    ]
    text = [analysis.reason, _method(model, analysis), *([] if replicated else fits.doubts(model)), *news]
    return Section("The rank", text, blocks, listing=listing)


def _scores(scores: list[dict[str, Any]], rank: int | None) -> list[Figure]:
    ranks = [row["rank"] for row in scores]
    chosen = ranks.index(rank) if rank in ranks and "loss" not in scores[0] else None
    rows = [list(row.values()) for row in scores]
    return [
        fits.by_rank(scores, rank),
        Table("The score of each rank", list(scores[0]), rows, chosen, folded=True),
    ]


def loss_name(loss: str) -> str:
    return "Least-squares" if loss == "gaussian" else loss.replace("_", " ").capitalize()


def _method(model: CPModel, analysis: Analysis) -> str:
    course = analysis.course
    if course and analysis.replication is not None:
        cycles = f" and over the {' and the '.join(course.cycles)}" * bool(course.cycles)
        return (
            f"Each component has its own rate in each window{cycles}. In brackets are its share of the "
            "total, and how alike two independent halves of the data find it, from 0 to 1."
        )
    kind = loss_name(model.loss)
    by_slice = course and course.residuals is not None
    values = "the slices" if by_slice else "the rates" if model.rates else "the values"
    values += f", after {model.value_transform}" if model.value_transform else ""
    if model.value_unit not in (None, 1):
        values += f" in units of {model.value_unit:.4g}"
    ending = "" if model.converged else f" It had not converged after {counted(model.n_iter, 'iteration')}."
    return f"{kind} CP of {values}, with a fit of {model.fit:.3f}.{ending}"
