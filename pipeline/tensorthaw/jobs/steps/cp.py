"""The CP step: model a tensor or its windows, save the model, and tell of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from tensorthaw.analysis.options import MAX_RANK, ModelOptions
from tensorthaw.decompose.cost import cp_cost
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.step import LEVELS, MODEL, TENSOR, Context, Outcome
from tensorthaw.jobs.steps.screening import Screening
from tensorthaw.report.sections import Section
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.analysis.modelling import AtLevel, Modelled
    from tensorthaw.analysis.outcome import Analysis
    from tensorthaw.jobs.steps.nights.scoring import Night
    from tensorthaw.model import CPModel
    from tensorthaw.monitor.nights import LastModel
    from tensorthaw.preprocess.checks import Screened
    from tensorthaw.results.rare import RareLabels
    from tensorthaw.results.thaw import Thaw
    from tensorthaw.tensor import Tensor

_COLUMNS = ("component", "weight", "name", "stability", "share", "replication")


class CP(Screening, ModelOptions):
    use = "cp"
    takes: ClassVar = {"of": (TENSOR, LEVELS)}
    gives = MODEL
    version = 2

    of: str = Field(description="An input, or a granularity step.")

    def run(self, context: Context) -> Outcome:
        """On a log that has grown, score the new events first. Then take them in, or else fit all again."""
        from tensorthaw.jobs.steps.nights import fits, logs, scoring

        if context.fit_only or not logs.log_of(context, self.of):
            return super().run(context)
        last = Record.read(context.previous) if context.previous else None
        night = scoring.score_night(context, self.of, last)
        windows = context.results.record(self.of).facts.get("timeline") or {}
        own = night and night.scorer_events is None and night.fit.log and night.growth.complete
        if last and night and own and windows.get("carried"):
            fit, outcome = self._update(context, night, last)
            return scoring.with_digest(context, self.of, fit, outcome, night, after=last)
        outcome = super().run(context)
        return scoring.with_digest(context, self.of, fits.saved_fit(context, context.folder), outcome, night)

    def _update(self, context: Context, night: Night, last: Record) -> tuple[Thaw, Outcome]:
        from tensorthaw.analysis.findings import Findings
        from tensorthaw.jobs.steps.nights.fits import hand_on
        from tensorthaw.monitor.steps import largest_steps
        from tensorthaw.report import findings

        old = night.fit
        with old._reading(night.new) as new:
            fit = old.update(new)
        if night.digest["alert"] and context.results.job.checks.min_fit is not None:
            fit = _with_measured_fit(fit, context.results.tensor(context.results.job.upto(self.of)[0]))
        model = fit.model
        facts: dict[str, Any] = last.facts | {"since_last": fit.changes}
        facts["lineage"]["highest"] = max([facts["lineage"]["highest"], *fit._numbers])
        facts |= {"rank": fit.rank or None} | ({"shape": model.shape} if model else {})
        found = findings.tables(model, Findings(largest_steps(model), [])) if model else {}
        if model and old._numbers == fit._numbers:
            found["persistence"] = facts["persistence"]
        outcome = _save(context.folder, fit, facts, found, old.model)
        hand_on(context, fit, new)
        return fit, replace(outcome, section=replace(outcome.section, notices=last.section["notices"]))

    def run_on(self, context: Context, screened: Screened) -> Outcome:
        from tensorthaw import engine
        from tensorthaw.analysis.findings import find, fit_baseline
        from tensorthaw.analysis.forecasting.state import LogState
        from tensorthaw.analysis.modelling import analyse
        from tensorthaw.engine.machine import release_memory
        from tensorthaw.report import findings
        from tensorthaw.results import archive
        from tensorthaw.results.thaw import Thaw

        x, windowed, folder = screened.x, self._windowed(context), context.folder
        windows = context.results.record(self.of).facts.get("timeline", {"continued": True})
        last, last_analysis = _last(context, x)
        modelled = analyse(
            x,
            self,
            windowed=windowed,
            preprocessing=(*(windowed.preprocessing if windowed else ()), screened.screen),
            seed=context.seed,
            last=last,
            last_analysis=last_analysis,
            steady=bool(windows and windows["continued"]),
        )
        modelled, rare = self._folded_in(context, screened, modelled)
        analysis, model, facts = modelled.analysis, modelled.analysis.model, dict(modelled.facts)
        raw = windowed and self._raw(context)
        passes: list[Callable[[], Any]] = [
            lambda: fit_baseline(modelled, raw) if raw else None,
            lambda: LogState.of(modelled, windowed, raw),
        ]
        # With pooled labels, each takes too much memory to run beside the other.
        baseline, log = [it() for it in passes] if rare else engine.concurrently(*passes)
        fit = Thaw(analysis, **self._origin(context, screened), log=log, baseline=baseline, rare=rare)
        if rare:
            release_memory()  # that of the passes' sums
        if context.fit_only:
            (folder / archive.FILE).write_bytes(fit.encode())
            return Outcome(facts, Section("The model", []))
        found = findings.tables(model, find(modelled, windowed, baseline is not None)) if model else {}
        return _save(folder, fit, facts, found, last.model if last else None)

    def _folded_in(
        self, context: Context, screened: Screened, modelled: Modelled
    ) -> tuple[Modelled, RareLabels | None]:
        """With the labels that this step or the one before has pooled, which are saved in the folder."""
        from tensorthaw.analysis.rare import folded_in
        from tensorthaw.engine.machine import release_memory
        from tensorthaw.results.rare import RareLabels

        before = context.results.job.steps[self.of]
        first = before if isinstance(before, Screening) and before.gives == LEVELS else self
        if not (heavy := first.pooled(context)[1]):
            return modelled, None
        release_memory()  # that of the search's samples
        screen = screened.screen if first is self else first.screen(context, self.of)
        # Labels keep their own lists, and a rare one's link to itself says nothing of its group.
        whole = replace(screen, aligned=None, diagonal=None).apply(context.results.tensor(first.of))
        with folded_in(modelled, whole, heavy) as (analysis, long):
            rare, facts = RareLabels.write(context.folder, analysis, long)
        return replace(modelled, analysis=analysis, facts=modelled.facts | {"rare": facts}), rare

    def _windowed(self, context: Context) -> AtLevel | None:
        from tensorthaw.analysis.modelling import AtLevel

        given = context.results.tensor(self.of)
        return given if isinstance(given, AtLevel) else None

    def _raw(self, context: Context) -> Tensor:
        """The tensor that the granularity step searched, with its self-links and its giant cells."""
        step = context.results.job.steps[self.of]
        assert isinstance(step, Screening)
        screen = replace(step.screen(context, self.of), diagonal=None, ceiling=None)
        return screen.apply(step.pooled(context)[0])

    def _wanted(self, context: Context) -> dict[str, Any]:
        """Only a model of the windows' sums can be spoilt by the giant cells that they make."""
        wanted, windowed = super()._wanted(context), self._windowed(context)
        return (
            wanted | {"cap_cells": False} if windowed and windowed.method_for(self) != "windows" else wanted
        )

    def _origin(self, context: Context, screened: Screened) -> dict[str, Any]:
        """How the job's input had its labels and times, and how it was read and checked."""
        from tensorthaw.ingest.options import EventOptions
        from tensorthaw.results.intake import Intake, label_weights
        from tensorthaw.results.labels import origin_of

        results = context.results
        name, *between = results.job.upto(self.of)
        x, source = results.tensor(name), results.job.steps[name]
        screening = [it for it in between if isinstance(results.job.steps[it], Screening)]
        first = results.job.steps[screening[0]] if screening else self
        assert isinstance(first, Screening)
        screen = first.screen(context, screening[0]) if screening else screened.screen
        masks = results.job.masks.get(name, {})
        options = source.for_new_events(masks) if isinstance(source, EventOptions) else None
        intake = Intake.of(x, options, first.pooled(context)[0], screen, first.trim_dates)
        intake = replace(intake, weights=label_weights(results.tensor(first.of)))
        return origin_of(x, results.record(name).facts.get("label_types")) | {"intake": intake}

    def cost(self, size: Size, files: list[str]) -> Cost:
        rank = self.rank if isinstance(self.rank, int) else self.max_rank or MAX_RANK
        return cp_cost(size, rank, cross_validated=self.rank == "auto")


def _save(
    folder: Path, fit: Thaw, facts: dict[str, Any], found: dict[str, Any], old: CPModel | None
) -> Outcome:
    """Write the fit and its tables, among them those `found`. `old` is the last run's model."""
    from tensorthaw.monitor.tracking import labels_behind
    from tensorthaw.report import findings, regimes
    from tensorthaw.report.anomalies import anomaly_rows, describe_finding
    from tensorthaw.report.components import describe_components
    from tensorthaw.report.modelling import model_section
    from tensorthaw.report.tables import write_rows, write_table
    from tensorthaw.results import archive
    from tensorthaw.results.digest import save_frame
    from tensorthaw.results.models import save_model

    analysis, model = fit.analysis, fit.model
    facts["components"] = components = describe_components(model, analysis) if model else []
    facts["regimes"] = regimes.windows(analysis) if analysis.course else []
    if model and old and facts["since_last"]:
        facts["since_last"]["behind"] = labels_behind(old, model)
    rare = fit.rare and fit.rare.copied(folder)
    if model:
        save_model(folder, model)
        if rare:
            rare.extend_saved(folder, analysis)
        facts |= {name: getattr(model, name) for name in ("fit", "objective", "n_iter", "converged")}
        facts |= {"corcondia": model.corcondia, "split_half": model.split_half}
    write_table(folder / "components.csv", {key: [it[key] for it in components] for key in _COLUMNS})
    if fit.log:
        save_frame(folder / "windows.csv", fit.windows.reset_index())
    if fit.baseline and fit.baseline.findings:
        strongest = max(fit.baseline.findings, key=lambda it: it.score)
        facts["strongest_finding"] = describe_finding(strongest, fit.baseline, analysis.axes)
    tables = {
        "anomalies": anomaly_rows(fit.baseline, analysis.axes) if fit.baseline else [],
        "ranks": facts["scores"],
        "tree": regimes.tree(analysis),
        "cycles": regimes.cycles(analysis),
    }
    for name, rows in (found | tables).items():
        if rows:
            write_rows(folder / f"{name}.csv", rows)
    (folder / archive.FILE).write_bytes(fit.encode())
    figures = list(findings.figures(model, **found)) if model else []
    return Outcome(facts | found, model_section(analysis, facts, figures, fit.baseline))


def _with_measured_fit(fit: Thaw, log: Tensor) -> Thaw:
    """An update keeps the model's old `fit`. This measures it on all the events, which takes a pass."""
    from tensorthaw.jobs.steps.nights.goodness import measure_fit

    if not fit.model:
        return fit
    with fit._reading(log, fit._times([0])[0], fit.end) as events:
        model = replace(fit.model, fit=measure_fit(fit.model, events))
    return replace(fit, analysis=replace(fit.analysis, model=model))


def _last(context: Context, x: Tensor) -> tuple[LastModel | None, Analysis | None]:
    """The step's last result, if it was of the same modes."""
    from tensorthaw.jobs.steps.nights.fits import saved_fit
    from tensorthaw.monitor.nights import LastModel

    record = context.previous and Record.read(context.previous)
    if not (context.previous and record and record.facts["lineage"]["dims"] == list(x.dims)):
        return None, None
    fit = saved_fit(context, context.previous)
    return LastModel(fit.model, record.facts), fit.analysis
