"""The jobs that need no file: those of `thaw` and of the other commands that take one input."""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.location import is_url, shown
from tensorthaw.ingest.options import SPARSE_FILES, EventOptions
from tensorthaw.jobs.plain_yaml import Place
from tensorthaw.jobs.spec import draft
from tensorthaw.jobs.spec.document import Document, unknown
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.steps import CP, Granularity, TensorInput
from tensorthaw.jobs.steps.screening import TRAPS

DATA = "data"
"""The name of the input."""

# Every other setting of the two steps is an option of `thaw`.
_IN_JOB_FILES = {
    *("of", "quality", "widths", "utilities", "drop", "threshold", "energy", "hidden"),
    *("rates", "restarts", "max_iter", "tol"),
}
EVENT_OPTIONS = tuple(EventOptions.model_fields)
TENSOR_OPTIONS = tuple(name for name in TensorInput.model_fields if name != TensorInput.use)
MODEL_OPTIONS = tuple(name for name in CP.model_fields if name not in {*_IN_JOB_FILES, *TRAPS})
LEVEL_OPTIONS = tuple(
    name for name in Granularity.model_fields if name not in {*_IN_JOB_FILES, *CP.model_fields}
)
ALERT_OPTIONS = {"false_alarms": "false_alarms", "every": "every", "alert_exit_code": "exit_code"}
"""Each with its name among a job's `alerts`."""
THAW_OPTIONS = (
    *EVENT_OPTIONS,
    *TENSOR_OPTIONS,
    *TRAPS,
    *LEVEL_OPTIONS,
    *MODEL_OPTIONS,
    *ALERT_OPTIONS,
    "seed",
)

Spelling = Callable[[str], str]
"""What messages call an option: its name in Python, or its flag."""


def thaw_job(inputs: Sequence[str], output: str, options: Mapping[str, Any], spell: Spelling = str) -> Job:
    """The job of `thaw`: the input, the granularity if a mode is ordered, a CP model and the report."""
    check_names(options)
    events, tensor = pick(options, EVENT_OPTIONS), pick(options, TENSOR_OPTIONS)
    first = inputs[0]
    refuse_event_options(first, events, spell)
    if not events and (tensor or is_url(first) or all(map(draft.is_tensor, inputs))):
        source = tensor_input(inputs, options)
        ordered = bool(pick(options, LEVEL_OPTIONS)) or _has_ordered_mode(
            job_of(output, source, {}, options, spell)
        )
    elif events.keys() & {"modes", "time"}:
        for name in tensor:
            raise ConfigError(
                f"{spell(name)} is for tensors, but {spell(next(iter(events)))} is for event files."
            )
        source, ordered = {"events": list(inputs), **events}, True
    else:
        needed = f"{spell('modes')} and {spell('time')}"
        raise ConfigError(f'Event files need {needed}. "tensorthaw init {shown(first)}" proposes some.')
    return steps_job(source, Path(shown(first)).name, ordered, output, options, spell)


def check_names(options: Mapping[str, Any]) -> None:
    for name in options.keys() - THAW_OPTIONS:
        raise ConfigError(unknown("option", name, THAW_OPTIONS))


def steps_job(
    source: dict[str, Any],
    title: str,
    ordered: bool,
    output: str,
    options: Mapping[str, Any],
    spell: Spelling = str,
) -> Job:
    """The job of `thaw` for an input with the settings `source`, which has an `ordered` mode or not."""
    levels = pick(options, LEVEL_OPTIONS)
    steps = draft.usual_steps(DATA, levels if ordered or levels else None, pick(options, MODEL_OPTIONS))
    next(iter(steps.values())).update(pick(options, TRAPS))
    steps["report"]["title"] = title
    return job_of(output, source, steps, options, spell)


def job_of(
    output: str,
    source: dict[str, Any],
    steps: dict[str, Any],
    options: Mapping[str, Any],
    spell: Spelling = str,
) -> Job:
    """The job of one input and some steps. Its errors name those of the `options` that are at fault."""
    data = {"output": output, **pick(options, ["seed"]), "inputs": {DATA: source}, "steps": steps}
    origins: dict[Place, str] = {("output",): spell("out"), ("seed",): spell("seed")}
    origins |= {("inputs", DATA, name): spell(name) for name in (*EVENT_OPTIONS, *TENSOR_OPTIONS)}
    origins |= {
        ("steps", step, name): spell(name) for step in steps for name in steps[step] if name in options
    }
    data["alerts"] = {ALERT_OPTIONS[name]: it for name, it in pick(options, ALERT_OPTIONS).items()}
    origins |= {("alerts", key): spell(name) for name, key in ALERT_OPTIONS.items()}
    return Job.of(Document(data, origins), Path.cwd())


def tensor_input(paths: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    return {"tensor": list(paths) if paths[1:] else paths[0], **pick(options, TENSOR_OPTIONS)}


def pick(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def refuse_event_options(path: str, options: Mapping[str, Any], spell: Spelling) -> None:
    """A tensor file takes none. A folder or a glob may hold both kinds of file."""
    name = Path(shown(path))
    if options and name.suffix and not glob.has_magic(name.name) and draft.is_tensor(path):
        raise ConfigError(f"{spell(next(iter(options)))} is for event files, but {shown(path)} is a tensor.")


def _has_ordered_mode(job: Job) -> bool:
    """A .tns file's modes are numbered, and to open it would be to read it."""
    source = job.steps[DATA]
    assert isinstance(source, TensorInput)
    files = source.locate(job.base)
    return files[0].lower().endswith(SPARSE_FILES) or any(axis.ordered for axis in source.open(files).axes)
