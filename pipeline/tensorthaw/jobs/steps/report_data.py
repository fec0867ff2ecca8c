"""What the report needs of a model beyond its fit: the data's own totals, kept for the next night."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tensorthaw.analysis.outcome import Analysis
from tensorthaw.jobs.step import Context
from tensorthaw.jobs.steps.cp import CP
from tensorthaw.jobs.steps.granularity import Granularity
from tensorthaw.jobs.steps.nights.fits import added_events, saved_fit
from tensorthaw.preprocess.screening import Screen
from tensorthaw.report.model.carrying import carried, save_counts
from tensorthaw.report.model.counts import Counts, Layout, add, count
from tensorthaw.report.model.subject import Subject, findings_of, with_course


def subject_of(context: Context, name: str, in_full: bool) -> Subject:
    """The model of the step `name`. Its data is counted only if it is shown `in_full`."""
    fit = saved_fit(context, context.results.folder(name))
    analysis, record = with_course(fit.analysis), context.results.record(name)
    layout, counts = _counted(context, name, analysis) if in_full else (Layout(analysis, (), ()), {})
    if counts and record.facts.get("night"):
        save_counts(context.folder / _file(record.id), layout, counts)
    labels = {mode: it["labels"] for mode, it in (record.facts.get("rare") or {}).items()}
    findings = findings_of(fit.baseline, analysis)
    windowed = analysis is fit.analysis
    return Subject(layout, counts, findings, _quantity(context, name), fit.zoned, labels, windowed)


def _file(model_id: str) -> str:
    return f"counts-{model_id}.npz"


def _counted(context: Context, name: str, analysis: Analysis) -> tuple[Layout, Counts]:
    """There are no counts unless the values add up, and one mode alone was cut into windows."""
    results = context.results
    step, source = results.job.steps[name], results.record(results.job.upto(name)[0]).facts
    assert isinstance(step, CP)
    before = results.job.steps[step.of]
    first, first_name = (before, step.of) if isinstance(before, Granularity) else (step, name)
    several = len(results.record(first_name).facts.get("windows", ())) > 1
    if not analysis.course or not analysis.additive or analysis.field or several:
        return Layout.of(analysis), {}
    night = results.record(name).facts.get("night") or {}
    last = context.previous / _file(night["after"]) if context.previous and "after" in night else None
    if last and last.is_file() and (kept := carried(last, Layout.of(analysis, source["nnz"]))):
        layout, counts = kept
        if new := added_events(context, name):
            return layout, add(counts, count(Screen(diagonal=new.diagonal).apply(new.x), layout, new.offset))
    # A giant cell is capped for the model's sake, but the page shows what happened.
    x = replace(first.screen(context, first_name), ceiling=None).apply(first.pooled(context)[0])
    time = analysis.course.windows
    if not (x.sparse or x.small) or x.shape[x.mode(time.name)] != len(time.base):
        return Layout.of(analysis), {}
    layout = Layout.of(analysis, source.get("nnz") or x.nnz)
    return layout, count(x, layout)


def _quantity(context: Context, name: str) -> str:
    source = context.results.job.steps[context.results.job.upto(name)[0]]
    if source.use != "events":
        return "total"
    value = getattr(source, "value", None)
    return "events" if value is None else f"total of {value}"


def screened_events(
    context: Context, name: str, names: list[str], subjects: Mapping[str, Subject]
) -> int | None:
    """How many events of the input `name` the data checks left out, if that can be told."""
    results = context.results
    built = [it for it in names if name in results.job.upto(it)]
    traps = {trap["setting"] for it in built for trap in results.record(it).facts.get("traps", ())}
    if not traps & {"trim_dates", "drop_diagonal"}:
        return 0
    kept = results.record(name).facts["rows_kept"]
    counted = [subjects[it] for it in built if it in subjects and subjects[it].counts]
    if not counted or counted[0].quantity != "events" or results.tensor(name).sum() != kept:
        return None
    return kept - round(counted[0].counts["bins"].sum())
