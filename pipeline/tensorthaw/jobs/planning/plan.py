"""Which steps would run, and why."""

from __future__ import annotations

import json
import uuid
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from tensorthaw.filesystem.changes import digest
from tensorthaw.filesystem.location import is_url, shown
from tensorthaw.jobs.outputs import stores
from tensorthaw.jobs.outputs.output import Output
from tensorthaw.jobs.planning.fingerprint import Fingerprint, fingerprint
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.step import Step


@dataclass(frozen=True)
class Planned:
    """One step of a job. It has a `result` if one is up to date, and `why` says why or why not."""

    name: str
    step: Step
    files: list[str]
    data: Fingerprint
    wanted: Record
    """The keys and the basis of the result that the job asks for."""
    result: Record | None
    why: str
    previous: Record | None
    """The last result that was published or checked, if only its data or the steps it needs have changed."""
    forced: bool


def locate(job: Job, until: str | None = None) -> dict[str, list[str]]:
    """The files of each step that is wanted, in the steps' order. A missing file is an error."""
    return {name: locate_step(job, name) for name in (job.upto(*job.variants(until)) if until else job.steps)}


def locate_step(job: Job, name: str) -> list[str]:
    """The files of one step."""
    step, output = job.steps[name], Output(job.output)
    place = (*job.place(name), *[step.use] * step.is_input)
    with job.locating_errors(name, *place[2:]):
        step.permit(job.allow_code)
        if step.keeps_history and step.stores:
            files = step.locate_new(job.base, output.path(name, *step.stores))
        else:
            files = step.locate(job.base)
    top = f"{_real_path(job.output).rstrip('/')}/"
    for file in files:
        path = getattr(file, "real", None) or _real_path(file)
        if path.startswith(top) and (folder := path[len(top) :].partition("/")[0]) in job.steps:
            problem = f'{shown(file)} lies in the folder of "{folder}", which this job writes.'
            raise job.document.error(place, f"{problem} Choose another output or another name.")
    return files


def _real_path(location: str) -> str:
    return shown(location) if is_url(location) else Path(location).resolve().as_posix()


def plan(job: Job, files: dict[str, list[str]], *, force: bool = False, once: bool = False) -> list[Planned]:
    """Give each located step its key, and look for its result. A job that runs `once` needs no keys."""
    output = Output(job.output)
    planned: dict[str, Planned] = {}
    for name in files:
        step, results = job.steps[name], output.results(name)
        known = {} if force else {stamp: it for record in results for stamp, it in record.hashes.items()}
        with job.locating_errors(name):
            data = fingerprint(files[name], known) if not once else Fingerprint(fresh=files[name])
        if step.in_memory:
            data = Fingerprint(uuid.uuid4().hex, certain=False)
        needs = [planned[needed] for needed in step.needs()]
        wanted = _wanted_record(job, name, data, needs)
        last = None if force else output.held(name) or output.published(name)
        result, why = (
            (None, "it was forced") if force else _find_result(output, step, wanted, needs, results, last)
        )
        if not data.certain:
            why = "there is no telling whether its data has changed"
        if result or not last or last.recipe != wanted.recipe or output.damage(last):
            last = None
        planned[name] = Planned(name, step, files[name], data, wanted, result, why, last, force)
    return list(planned.values())


def _wanted_record(job: Job, name: str, data: Fingerprint, needs: list[Planned]) -> Record:
    step = job.steps[name]
    method = {
        "use": step.use,
        "version": f"{metadata.version('tensorthaw')}/{step.version}",
        "seed": None if step.is_input else job.seed,
        "code": None if step.is_input else data.digest,
    }
    sources = {"data": data.digest, "needs": {needed.name: needed.wanted.key for needed in needs}}
    recipe = digest(json.dumps([method, step.model_dump(mode="json")], sort_keys=True))
    basis = method | sources | {"settings": job.settings(name)}
    return Record(name, key=digest([recipe, sources]), recipe=recipe, basis=basis, hashes=data.hashes)


def _find_result(
    output: Output,
    step: Step,
    wanted: Record,
    needs: list[Planned],
    results: list[Record],
    last: Record | None,
) -> tuple[Record | None, str]:
    """Results depend on earlier nights as well as on keys, so one stands only while those it used do."""
    why = _describe_change(last.basis, wanted.basis) if last else "it has not run yet"
    for record in (record for record in results if record.key == wanted.key):
        redone = [it.name for it in needs if not it.result or it.result.id != record.used.get(it.name)]
        if damage := output.damage(record) or stores.damage(output, record):
            why = f"{damage} is missing or altered"
        elif record.store and step.stamp(output.path(record.name, record.store)) != record.stamp:
            why = f"{record.store} has changed"
        elif redone:
            why = f'"{redone[0]}" has a new result'
        else:
            return record, "it is up to date"
    return None, why


def _describe_change(old: dict[str, Any], new: dict[str, Any]) -> str:
    if (old["use"], old["version"]) != (new["use"], new["version"]):
        return "its method has changed"
    changes = [
        f"{name} has changed from {json.dumps(old['settings'].get(name))} to {json.dumps(value)}"
        for name, value in new["settings"].items()
        if old["settings"].get(name) != value
    ]
    parts = "seed", "code" if new["code"] and new["use"] == "granularity" else "data"
    changes += [f"its {part} has changed" for part in parts if old[part] != new[part]]
    changes += [
        f'"{name}" has changed' for name, key in new["needs"].items() if old["needs"].get(name) != key
    ]
    return "; ".join(changes) or "its settings have changed"
