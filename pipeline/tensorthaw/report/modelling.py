"""How a model's rank was chosen and how it was fitted, for the report and the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorthaw.analysis.outcome import Analysis
from tensorthaw.formatting import counted
from tensorthaw.model import CPModel
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.nights import describe_changes
from tensorthaw.report import fits
from tensorthaw.report.model.story import story
from tensorthaw.report.model.subject import Subject, findings_of
from tensorthaw.report.sections import Figure, Section, Table


def model_section(
    analysis: Analysis, facts: dict[str, Any], figures: Sequence[Figure], baseline: Baseline | None
) -> Section:
    """`facts` are those of the fit, with its `scores` and what is new `since_last`."""
    model = analysis.model
    news = [describe_changes(facts["since_last"])] if facts.get("since_last") else []
    scores = _scores(facts["scores"], facts["rank"]) if facts.get("scores") else []
    told = list(map(str, story(Subject.of(analysis, findings_of(baseline, analysis)))))
    if model is None:
        text = [analysis.reason, "So there are no components.", *news]
        return Section("No structure", text, scores, listing=told[1:])
    doubts = fits.doubts(model) if analysis.replication is None else []
    orthogonal = analysis.field and analysis.field.method == "orthogonal"
    method = [] if orthogonal else [_method(model, analysis), *doubts]
    text = [analysis.reason, *method, *_checks(model), *news]
    return Section("The rank", text, [*scores, *figures], listing=told)


def _checks(model: CPModel) -> list[str]:
    parts = [] if model.corcondia is None else [f"CORCONDIA is {model.corcondia:.0f}"]
    if model.split_half is not None:
        parts.append(f"The least split-half agreement of a component is {min(model.split_half):.2f}")
    return [f"{'. '.join(parts)}."] if parts else []


def _scores(scores: list[dict[str, Any]], rank: int | None) -> list[Figure]:
    ranks = [row["rank"] for row in scores]
    chosen = ranks.index(rank) if rank in ranks and "loss" not in scores[0] else None
    rows = [list(row.values()) for row in scores]
    return [
        fits.by_rank(scores, rank),
        Table("The score of each rank", list(scores[0]), rows, chosen, folded=True),
    ]


def _method(model: CPModel, analysis: Analysis) -> str:
    course = analysis.course
    if course and analysis.replication is not None:
        cycles = f" and over the {' and the '.join(course.cycles)}" * bool(course.cycles)
        return f"It is a Poisson CP model, in which each component has its own rate in each window{cycles}."
    kind = "Least-squares" if model.loss == "gaussian" else model.loss.replace("_", " ").capitalize()
    by_slice = course and course.residuals is not None
    values = "the slices" if by_slice else "the rates" if model.rates else "the values"
    values += f", after {model.value_transform}" if model.value_transform else ""
    if model.value_unit not in (None, 1):
        values += f" in units of {model.value_unit:.4g}"
    told = model.converged or "not converged" in analysis.reason
    ending = "" if told else f" It had not converged after {counted(model.n_iter, 'iteration')}."
    return f"{kind} CP of {values}, with a fit of {model.fit:.3f}.{ending}"
