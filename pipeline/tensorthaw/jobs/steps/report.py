"""The report step: one page of what the steps before it found."""

from __future__ import annotations

from typing import Any, ClassVar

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


class Report(Step):
    use = "report"
    takes: ClassVar = {"of": (TENSOR, LEVELS, MODEL, RANKS, ESTIMATE, FINDINGS, FORECAST)}
    gives = "a report"
    publishes = "report.html"

    of: Names = Field(description="The step to report, or several. Those that they need are included.")
    title: str | None = None
    intervals: bool = Field(
        True,
        description="Read a rank search's or estimate's sample once more, for intervals at several ranks.",
    )

    def run(self, context: Context) -> Outcome:
        from importlib import metadata

        from tensorthaw.jobs.plain_yaml import to_yaml
        from tensorthaw.jobs.record import plain
        from tensorthaw.report.overview import Tile, tiles
        from tensorthaw.report.page import render

        job = context.results.job
        names = job.upto(*self.of)
        sections = []
        answer: list[Tile] = []
        for name in names:
            record = context.results.record(name)
            answer += tiles(job.steps[name].use, record.facts)
            sections += [record.section, *map(plain, self._by_rank(context, job.steps[name], record.facts))]
        title = redaction.without_credentials(self.title or "")
        title = title or ", ".join(name for name in names if job.steps[name].is_input)
        again = to_yaml(job.written([*names, context.folder.name]))
        page = render(title, sections, again, metadata.version("tensorthaw"), answer)
        (context.folder / self.publishes).write_text(page, "utf-8")
        return Outcome({"page": self.publishes}, Section("Report", []))

    def _by_rank(self, context: Context, step: Step, facts: dict[str, Any]) -> list[Section]:
        """An exact result needs no intervals, and a step with a budget of bytes may have spent it."""
        if not (self.intervals and isinstance(step, Ranks | Residual)) or step.max_bytes:
            return []
        if facts.get("method") in (None, "exact", "plain"):
            return []
        from tensorthaw.report.estimates import by_rank
        from tensorthaw.report.rank_path import rank_path

        x = context.results.tensor(step.of)
        limits = each_mode(step.max_ranks, x.ndim) if isinstance(step, Ranks) else facts["ranks"]
        limits = list(map(min, limits, x.shape))
        budget = {"samples": max(facts["samples"]), "max_bytes": facts["bytes_read"]}
        if not (path := rank_path(x, limits, facts["ranks"] or limits, **budget, seed=context.seed)):
            return []
        read = formatting.size(path[0].bytes_read)
        told = f"These come from one sample, for which the report read another {read}."
        return [Section("The residual against rank", [told], by_rank(path))]

    def cost(self, size: Size, files: list[str]) -> Cost:
        return Cost()
