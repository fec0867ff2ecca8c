"""Steps that put a fit to use: scores of new events, and forecasts."""

from __future__ import annotations

import json
import shutil
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import absolute, details, is_url, shown
from tensorthaw.formatting import number, short
from tensorthaw.jobs.alerts import Alerts, FalseAlarms
from tensorthaw.jobs.record import RECORD
from tensorthaw.jobs.settings import Count, Names, as_list
from tensorthaw.jobs.step import FINDINGS, FORECAST, MODEL, TENSOR, Context, Outcome, Step
from tensorthaw.report.sections import Section, Table
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.results.thaw import Thaw

Time = Annotated[
    float | str | None,
    Field(union_mode="left_to_right"),
    BeforeValidator(lambda time: str(time) if isinstance(time, date) else time),
]
_SHOWN_STEPS = 14


def _path(base: Path, path: str) -> str:
    return path if is_url(path) else absolute(base / Path(path).expanduser())


def _find_fit(location: str) -> str:
    """The file of a saved fit, of a `cp` step's, or of the one fit in a job's output."""
    from tensorthaw.filesystem.folder import STATE, Folder
    from tensorthaw.results.archive import FILE

    location = location.rstrip("/")
    entry = details(location)
    if shown(location).endswith(".npz") and entry:
        return location
    if is_url(location) or (entry and entry["type"] != "file"):
        if details(f"{location}/{FILE}"):
            return f"{location}/{FILE}"
        if steps := Folder(location).names(f"{STATE}/results"):
            models = [name for name in sorted(steps) if details(f"{location}/{name}/{FILE}")]
            if models[1:]:
                raise ConfigError(
                    f"{shown(location)} has the models {', '.join(models)}. Give the folder of one."
                )
            if not models:
                raise DataError(f"{shown(location)} holds no fit. Run its job again, with a cp step.")
            return f"{location}/{models[0]}/{FILE}"
    raise DataError(f"{shown(location)} is neither a saved fit nor a job's output folder. Check the path.")


def _read_fit(file: str, to_score: bool = False) -> Thaw:
    """A saved fit. One that can't score may have a scorer beside it."""
    from tensorthaw.jobs.steps.nights.scorer import SCORER
    from tensorthaw.results.archive import FILE
    from tensorthaw.results.thaw import Thaw

    fit = Thaw.read(file)
    assert fit
    if to_score and not fit.baseline and file.endswith(f"/{FILE}"):
        return Thaw.read(file.removesuffix(FILE) + SCORER) or fit
    return fit


class _UsesFit(Step):
    takes: ClassVar = {"of": (MODEL,)}

    of: str | None = Field(None, description="A cp step.")
    fit: str | None = Field(None, description="In place of a step: a saved fit, or another job's output.")
    start: Time = Field(None, description="The start of the period, such as 2024-03-01.")
    end: Time = Field(None, description="The end of the period, which is no part of it.")

    @model_validator(mode="after")
    def _has_one_fit(self) -> Self:
        if (self.of is None) == (self.fit is None):
            raise ConfigError('Set either "of" to a cp step, or "fit" to a saved fit.')
        return self

    def locate(self, base: Path) -> list[str]:
        return [_find_fit(_path(base, self.fit))] if self.fit else []

    def _fit(self, context: Context) -> Thaw:
        from tensorthaw.jobs.steps.nights.fits import saved_fit

        if self.of is None:
            return _read_fit(context.files[0])
        if context.results.job.steps[self.of].use != "cp":
            raise ConfigError(f'"{self.of}" has no fit. Name a cp step.')
        return saved_fit(context, context.results.folder(self.of))

    def cost(self, size: Size, files: list[str]) -> Cost:
        return Cost()


class Score(_UsesFit):
    use = "score"
    takes: ClassVar = {"of": (MODEL,), "input": (TENSOR,)}
    gives = FINDINGS

    events: Names | None = Field(None, description="The files, folders, globs or URLs to score, or a store.")
    input: str | None = Field(None, description="In place of events: an input of the job.")
    false_alarms: FalseAlarms | None = Field(None, description="Default: that of the job's alerts.")
    rows: bool = Field(False, description="Also write scores.csv, with a score for each row of the events.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.events and self.input:
            raise ConfigError("Set events or input, and not both.")
        if self.rows and not (self.events or self.input):
            raise ConfigError("rows needs events or input.")
        return self

    def locate(self, base: Path) -> list[str]:
        from tensorthaw.results.new_events import find_events

        return [*super().locate(base), *find_events([_path(base, it) for it in self.events or ()])]

    def run(self, context: Context) -> Outcome:
        from tensorthaw.results import digest as digests

        events = context.files[self.of is None :]
        false_alarms = self.false_alarms or context.results.job.alerts.false_alarms
        if self.events or self.input:
            source = context.results.tensor(self.input) if self.input else events
            fit = self._scoring_fit(context)
            digest = digests.score(fit, source, context.folder, self.start, self.end, false_alarms, self.rows)
            return Outcome({"digest": digest}, digests.digest_section(digest))
        # These findings are no news, so under another key they raise no alert.
        night = context.results.record(self.of).facts.get("digest") if self.of else None
        if self.of and night and night["scored"] and not self.given("start", "end", "false_alarms"):
            for name in (digests.FINDINGS, digests.TEXT, digests.JSON):
                shutil.copyfile(context.results.folder(self.of) / name, context.folder / name)
            return Outcome(night, Section("Findings", []))
        fit = self._scoring_fit(context)
        findings = fit.anomalies(None, self.start, self.end, false_alarms)
        digests.save_digest(context.folder, digest := digests.digest_of(fit, None, findings), findings)
        return Outcome(digest, digests.digest_section(digest))

    def _scoring_fit(self, context: Context) -> Thaw:
        from tensorthaw.jobs.steps.nights.logs import log_of
        from tensorthaw.jobs.steps.nights.scorer import SCORER, fit_scorer
        from tensorthaw.results.thaw import Thaw

        if self.of is None:
            return _read_fit(context.files[0], to_score=True)
        fit = self._fit(context)
        if fit.baseline or not (log := log_of(context, self.of)):
            return fit
        return Thaw.read(context.results.folder(self.of) / SCORER) or fit_scorer(context, log[0]) or fit

    def cost(self, size: Size, files: list[str]) -> Cost:
        from tensorthaw.jobs.steps.sources.events import file_bytes

        return Cost(sum(map(file_bytes, files)))


def score_files(step: Step, base: Path, alerts: Alerts, output: str) -> dict[str, Any]:
    """Run a score step of a saved fit and files by itself. Its files go straight into the folder `output`."""
    from tensorthaw.filesystem.folder import Folder
    from tensorthaw.results import digest as digests

    assert isinstance(step, Score)
    model, *events = step.locate(base)
    fit, folder = _read_fit(model, to_score=True), Folder(output)
    if folder.get(RECORD) is not None:
        raise ConfigError(f"{shown(output)} holds the result of a job's step. Choose another --out.")
    with TemporaryDirectory() as scratch:
        digest = digests.score(
            fit, events, Path(scratch), step.start, step.end, alerts.false_alarms, step.rows
        )
        folder.change([(it.name, it) for it in sorted(Path(scratch).iterdir(), reverse=True)], drafts=".")
    return digest


class Forecast(_UsesFit):
    use = "forecast"
    gives = FORECAST

    every: float | str | None = Field(
        None, union_mode="left_to_right", description='The length of a step, such as "1h". Default: a day.'
    )
    by: Annotated[list[str], BeforeValidator(as_list)] = Field([], description="The modes to keep apart.")
    level: Annotated[float, Field(gt=0, lt=1)] = Field(
        0.9, description="The share that intervals should hold."
    )
    partners: dict[str, Names] = Field(
        {}, description="By mode, the labels whose likeliest partners to list."
    )
    among: str | None = Field(None, description="The partners' mode, if there are several others.")
    top: Count = Field(10, description="How many partners to list for each label.")

    def run(self, context: Context) -> Outcome:
        import pandas as pd

        from tensorthaw.results.digest import save_frame

        fit = self._fit(context)
        if fit.analysis.course is None:
            raise ConfigError("A forecast needs windows of time. Put a granularity step before the cp step.")

        def table(by: list[str]) -> pd.DataFrame:
            if fit.log is None:  # measurements have no intervals
                return fit.expected(self.start, self.end, self.every, by).to_dataframe().reset_index()
            return fit.forecast_table(self.start, self.end, self.every, by, self.level)

        totals = table([])
        save_frame(context.folder / "forecast.csv", table(self.by) if self.by else totals)
        partners = [
            fit.partners(mode, label, self.among, self.top, self.start, self.end)
            .reset_index(names="partner")
            .assign(mode=mode, label=label)[["mode", "label", "partner", "expected", "share"]]
            for mode, labels in self.partners.items()
            for label in labels
        ]
        if partners:
            save_frame(context.folder / "partners.csv", pd.concat(partners))
        rows = json.loads(totals[:_SHOWN_STEPS].to_json(orient="records", date_format="iso"))
        for row, time in zip(rows, totals.iloc[:, 0], strict=False):
            row[totals.columns[0]] = str(time)
        text = [f"Forecast, with {self.level:.0%} intervals:" if fit.log else "Forecast:", *map(_line, rows)]
        blocks = [Table("", list(map(short, totals.columns)), [list(row.values()) for row in rows])]
        section = Section("The forecast", text[:1], blocks, listing=text[1:])
        return Outcome({"steps": len(totals), "level": self.level, "totals": rows}, section)


def _line(row: dict[str, Any]) -> str:
    time, expected, *interval = row.values()
    return f"  {time}: {number(expected)}" + f" ({' to '.join(map(number, interval))})" * bool(interval)
