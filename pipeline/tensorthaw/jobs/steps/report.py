"""The report step: one page of what the steps before it found."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from tensorthaw import formatting, redaction
from tensorthaw.jobs.settings import Names, each_mode
from tensorthaw.jobs.step import (
    ESTIMATE,
    FINDINGS,
    FORECAST,
    LEVELS,
    MODEL,
    RANKS,
    TENSOR,
    Context,
    Outcome,
    Step,
)
from tensorthaw.jobs.steps.estimates import Ranks, Residual
from tensorthaw.report.sections import Section
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.report.page.outline import Reported

_MOST_SAMPLED = 2**22


class Report(Step):
    use = "report"
    takes: ClassVar = {"of": (TENSOR, LEVELS, MODEL, RANKS, ESTIMATE, FINDINGS, FORECAST)}
    gives = "a report"
    version = 2
    publishes = "report.html"

    of: Names = Field(description="The step to report, or several. Those that they need are included.")
    title: str | None = None
    intervals: bool = Field(
        True,
        description="Read a rank search's or estimate's sample once more, for intervals at several ranks.",
    )

    def run(self, context: Context) -> Outcome:
        from tensorthaw.jobs.plain_yaml import to_yaml
        from tensorthaw.report.page import render
        from tensorthaw.report.page.outline import outline, terminal_lines

        job = context.results.job
        names = job.upto(*self.of)
        steps = self._reported(context, names)
        title = redaction.without_credentials(self.title or "")
        title = title or ", ".join(name for name in names if job.steps[name].is_input)
        page = outline(title, steps, to_yaml(job.written([*names, context.folder.name])))
        (context.folder / self.publishes).write_bytes(render(page))
        lines, told = terminal_lines(steps)
        return Outcome({"page": self.publishes, "tells_of": told}, Section("Report", lines))

    def _reported(self, context: Context, names: list[str]) -> list[Reported]:
        from tensorthaw.jobs.record import plain
        from tensorthaw.jobs.steps.report_data import screened_events, subject_of
        from tensorthaw.report.page.outline import MOST_MODELS, Reported

        job = context.results.job
        models = [name for name in names if job.steps[name].use == "cp"]
        subjects = {name: subject_of(context, name, k < MOST_MODELS) for k, name in enumerate(models)}
        steps = []
        for name in names:
            step, record = job.steps[name], context.results.record(name)
            facts, section = record.facts, record.section
            if rising := self._by_rank(context, step, facts, names):
                section["blocks"] += plain(rising.blocks)
                section["text"] += rising.text
            screened = screened_events(context, name, names, subjects) if "rows_read" in facts else 0
            needs = job.upto(name)[:-1]
            steps.append(Reported(name, step.use, facts, section, needs, subjects.get(name), screened))
        return steps

    def _by_rank(
        self, context: Context, step: Step, facts: dict[str, Any], names: list[str]
    ) -> Section | None:
        """An exact result needs no intervals, and a step with a budget of bytes may have spent it."""
        if not (self.intervals and isinstance(step, Ranks | Residual)) or step.max_bytes:
            return None
        others = (context.results.job.steps[name] for name in names)
        if isinstance(step, Residual) and any(isinstance(it, Ranks) and it.of == step.of for it in others):
            return None  # the search has this chart
        if (
            facts.get("method") in (None, "exact", "plain", "fibres")
            or math.prod(facts["samples"]) > _MOST_SAMPLED
        ):
            return None
        from tensorthaw.report.estimates import by_rank
        from tensorthaw.report.rank_path import rank_path

        x = context.results.tensor(step.of)
        limits = each_mode(step.max_ranks, x.ndim) if isinstance(step, Ranks) else facts["ranks"]
        limits = list(map(min, limits, x.shape))
        budget = {"samples": max(facts["samples"]), "max_bytes": facts["bytes_read"]}
        if not (path := rank_path(x, limits, facts["ranks"] or limits, **budget, seed=context.seed)):
            return None
        read = formatting.size(path[0].bytes_read)
        told = f"The residuals with intervals come from one sample, for which the report read another {read}."
        return Section("", [told], by_rank(path))

    def cost(self, size: Size, files: list[str]) -> Cost:
        """It counts the events behind a model."""
        return super().cost(size, files) if size.sparse else Cost()
