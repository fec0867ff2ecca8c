"""One job from the jobs that a file gives for each value of some parameters."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from typing import TYPE_CHECKING, Any

from tensorthaw.jobs.spec.document import Document, unknown
from tensorthaw.jobs.step import Step
from tensorthaw.redaction import without_credentials

if TYPE_CHECKING:
    from tensorthaw.jobs.spec.job import Job

MAX_POINTS = 100


def points(document: Document) -> list[dict[str, Any]]:
    """Each combination of the swept parameters' values. A job without a sweep has one, which is empty."""
    sweep, params = document.data.get("sweep") or {}, document.data.get("params")
    if not isinstance(sweep, dict):
        raise document.error(("sweep",), "A sweep gives parameters their values, such as {rank: [2, 4, 8]}.")
    names = params if isinstance(params, dict) else {}
    for name, values in sweep.items():
        if name not in names:
            raise document.error(("sweep", name), unknown("parameter", name, names))
        if not isinstance(values, list) or not values:
            raise document.error(("sweep", name), "This takes a list of values, such as [2, 4, 8].")
        if len({_word(value).casefold() for value in values}) < len(values):
            raise document.error(
                ("sweep", name), "Values name folders, so they must differ in more than signs."
            )
    if (count := math.prod(map(len, sweep.values()))) > MAX_POINTS:
        raise document.error(("sweep",), f"These are {count:,} combinations, and the limit is {MAX_POINTS}.")
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def merged(jobs: list[Job], swept: list[dict[str, Any]]) -> Job:
    """A step is repeated for the parameters that bear on it, and named for their values. A report has all."""
    first = jobs[0]
    for job in jobs:
        if any(getattr(job, it) != getattr(first, it) for it in ("output", "seed", "checks", "budget")):
            raise first.document.error(("sweep",), "A swept parameter may stand only in inputs and steps.")
    names: list[dict[str, str]] = [{} for _ in jobs]
    bearing: dict[str, set[str]] = {}
    steps: dict[str, Step] = {}
    sources: dict[str, str] = {}
    masks = {}
    for name, step in first.steps.items():
        if any(job.steps[name].needs() != step.needs() for job in jobs):
            raise first.document.error(
                first.place(name), "A swept parameter can't choose which step is needed."
            )
        bearing[name] = _bearing([job.steps[name] for job in jobs], swept)
        if not step.publishes:
            bearing[name].update(*(bearing[needed] for needed in step.needs()))
        elif bearing[name]:
            raise first.document.error(
                first.place(name), "A sweep has one report, whose settings can't vary."
            )
        for job, point, renamed in zip(jobs, swept, names, strict=True):
            new = renamed[name] = "-".join([name, *(_word(point[it]) for it in point if it in bearing[name])])
            if sources.setdefault(new, name) != name or (new != name and new in first.steps):
                raise first.document.error(
                    first.place(name), f'The sweep needs the name "{new}", which is taken.'
                )
            steps[new] = _following(job.steps[name], names if step.publishes else [renamed])
            masks[new] = job.masks.get(name, {})
    return dataclasses.replace(first, steps=steps, masks=masks, sources=sources)


def _bearing(variants: list[Step], swept: list[dict[str, Any]]) -> set[str]:
    """The parameters of which a change alone changes the step."""
    found = set()
    for name in swept[0]:
        seen: dict[str, Step] = {}
        for step, point in zip(variants, swept, strict=True):
            if seen.setdefault(repr(point | {name: None}), step) != step:
                found.add(name)
    return found


def _following(step: Step, names: list[dict[str, str]]) -> Step:
    """The step, with the new names of those that it needs."""
    changed = {}
    for setting in step.takes:
        if needed := list(dict.fromkeys(each.get(it, it) for it in step.named(setting) for each in names)):
            changed[setting] = needed if isinstance(getattr(step, setting), list) else needed[0]
    return step.model_copy(update=changed)


def _word(value: Any) -> str:
    return re.sub(r"[^\w-]+", "_", str(without_credentials(value))).strip("_")[:40]
