"""One job from the jobs that a file gives for each value of some parameters."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any, NamedTuple

from tensorthaw.jobs.spec.document import Document, unknown
from tensorthaw.jobs.step import Step
from tensorthaw.redaction import without_credentials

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


class Variant(NamedTuple):
    """A step of a swept job: its name in the file, and the number of a combination that gives it."""

    step: Step
    source: str
    point: int


def merge(jobs: list[dict[str, Step]], swept: list[dict[str, Any]], document: Document) -> dict[str, Variant]:
    """The steps of one job, from those of each combination.

    A step is repeated for the parameters that affect it, and named for their values. A report has all.
    """
    names: list[dict[str, str]] = [{} for _ in jobs]
    affecting: dict[str, set[str]] = {}
    variants: dict[str, Variant] = {}
    for name, step in jobs[0].items():
        place = "inputs" if step.is_input else "steps", name
        if any(job[name].needs() != step.needs() for job in jobs):
            raise document.error(place, "A swept parameter can't choose which step is needed.")
        affecting[name] = _affecting([job[name] for job in jobs], swept)
        if not step.publishes:
            affecting[name].update(*(affecting[needed] for needed in step.needs()))
        elif affecting[name]:
            raise document.error(place, "A sweep has one report, whose settings can't vary.")
        for k, (job, point, renamed) in enumerate(zip(jobs, swept, names, strict=True)):
            new = renamed[name] = "-".join(
                [name, *(_word(point[it]) for it in point if it in affecting[name])]
            )
            if (new in variants and variants[new].source != name) or (new != name and new in jobs[0]):
                raise document.error(place, f'The sweep needs the name "{new}", which is taken.')
            variants[new] = Variant(_rename_needs(job[name], names if step.publishes else [renamed]), name, k)
    return variants


def _affecting(variants: list[Step], swept: list[dict[str, Any]]) -> set[str]:
    """The parameters of which a change alone changes the step."""
    found = set()
    for name in swept[0]:
        seen: dict[str, Step] = {}
        for step, point in zip(variants, swept, strict=True):
            if seen.setdefault(repr(point | {name: None}), step) != step:
                found.add(name)
    return found


def _rename_needs(step: Step, names: list[dict[str, str]]) -> Step:
    """The step, with the new names of those that it needs."""
    changed = {}
    for setting in step.takes:
        if needed := list(dict.fromkeys(each.get(it, it) for it in step.named(setting) for each in names)):
            changed[setting] = needed if isinstance(getattr(step, setting), list) else needed[0]
    return step.model_copy(update=changed)


def _word(value: Any) -> str:
    return re.sub(r"[^\w-]+", "_", str(without_credentials(value))).strip("_")[:40]
