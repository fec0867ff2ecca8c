"""A job, checked as a whole before any of it runs."""

from __future__ import annotations

import dataclasses
import graphlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from tensorthaw.errors import ConfigError, TensorthawError
from tensorthaw.filesystem.location import Location, absolute, is_url
from tensorthaw.jobs.alerts import Alerts
from tensorthaw.jobs.plain_yaml import Place
from tensorthaw.jobs.settings import Bytes, Whole
from tensorthaw.jobs.spec import parameters, sweep
from tensorthaw.jobs.spec.checks import Checks
from tensorthaw.jobs.spec.document import Document, unknown
from tensorthaw.jobs.step import Step
from tensorthaw.jobs.steps import INPUTS, STEPS
from tensorthaw.options import Options
from tensorthaw.redaction import without_credentials

_NAME = re.compile(r"\w[\w-]{0,63}")


class Outline(Options):
    version: Literal[1] = 1
    output: str = Field(min_length=1, description="The folder for the results: a path or a URL.")
    seed: Whole = 0
    today: str | None = Field(
        None, description="The date that ${today} stands for. Default: today's, in UTC."
    )
    params: dict[str, Any] | None = Field(None, description="Values for ${params.NAME}.")
    sweep: dict[str, Any] | None = Field(None, description="For some parameters, a list of values to try.")
    inputs: dict[str, Any] = Field(default_factory=dict, description="The data, by name.")
    steps: dict[str, Any] | None = None
    checks: dict[str, Any] | None = None
    alerts: dict[str, Any] | None = None
    budget: dict[str, Any] | None = None


class Budget(Options):
    memory: Bytes | None = Field(
        None, description='The most that a step may hold in a process, such as "2GB".'
    )
    read: Bytes | None = Field(
        None, description="The most that a pass of each step that is due may read in all."
    )


@dataclass(frozen=True)
class Job:
    """`steps` holds the inputs and then the steps, each after those it needs. Paths start at `base`."""

    output: str
    seed: int
    steps: dict[str, Step]
    base: Path
    document: Document
    checks: Checks
    budget: Budget
    alerts: Alerts
    allow_code: bool = False
    masks: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each step, what is shown of the settings that come from the environment."""
    sources: dict[str, str] = field(default_factory=dict)
    """The names in the file, of steps that a sweep has named anew."""

    @classmethod
    def read(cls, path: Location, overrides: Iterable[str] = (), allow_code: bool = False) -> Job:
        """The job in a YAML file, with `key=value` overrides."""
        document = Document.read(Path(path))
        for assignment in overrides:
            document.override(assignment)
        day, points, jobs = parameters.today(document), sweep.points(document), []
        for point in points:
            data, masked = (
                parameters.substitute(document, day, point, masked=it, share=1 / len(points))
                for it in (False, True)
            )
            job = cls.of(dataclasses.replace(document, data=data), Path(absolute(path)).parent)
            masks = {name: _differences(data, masked, *job.place(name)) for name in job.steps}
            jobs.append(dataclasses.replace(job, allow_code=allow_code, masks=masks))
        if len({(job.output, job.seed, job.checks, job.budget, job.alerts) for job in jobs}) > 1:
            raise document.error(("sweep",), "A swept parameter may stand only in inputs and steps.")
        variants = sweep.merge([job.steps for job in jobs], points, document)
        return dataclasses.replace(
            jobs[0],
            steps={name: it.step for name, it in variants.items()},
            masks={name: jobs[it.point].masks[it.source] for name, it in variants.items()},
            sources={name: it.source for name, it in variants.items()},
        )

    @classmethod
    def of(cls, document: Document, base: Path) -> Job:
        outline = document.validate(Outline, document.data)
        if "\0" in outline.output or (is_url(outline.output) and "?" in outline.output):
            raise document.error(("output",), "The output must be a folder, or a URL without a query.")
        if not (outline.inputs or outline.steps):
            raise document.error(("inputs",), "A job needs inputs, or steps that use a saved fit.")
        steps: dict[str, Step] = {}
        for section, entries in (("inputs", outline.inputs), ("steps", outline.steps or {})):
            for name, settings in entries.items():
                _check_name(document, (section, name), steps)
                steps[name] = _step(document, (section, name), settings)
        for name in steps:
            _check_needs(document, name, steps)
        output = outline.output.removeprefix("file://")
        output = output.rstrip("/") if is_url(output) else absolute(base / Path(output).expanduser())
        checks = document.validate(Checks, outline.checks or {}, ("checks",))
        budget = document.validate(Budget, outline.budget or {}, ("budget",))
        alerts = document.validate(Alerts, outline.alerts or {}, ("alerts",))
        return cls(output, outline.seed, _sort_steps(document, steps), base, document, checks, budget, alerts)

    def place(self, name: str) -> tuple[str, str]:
        return ("inputs" if self.steps[name].is_input else "steps", self.sources.get(name, name))

    def variants(self, name: str) -> list[str]:
        """The steps that a name in the file stands for."""
        return [new for new, old in self.sources.items() if old == name] or [name]

    def settings(self, name: str, *, defaults: bool = True) -> dict[str, Any]:
        """A step's settings as they may be recorded."""
        settings = self.steps[name].model_dump(mode="json", exclude_defaults=not defaults)
        return without_credentials(settings | self.masks.get(name, {}))

    @contextmanager
    def locating_errors(self, name: str, *setting: str) -> Iterator[None]:
        """Start the message of any error of ours with where that step, or its setting, is written."""
        try:
            yield
        except TensorthawError as error:
            raise type(error)(str(self.document.error((*self.place(name), *setting), str(error)))) from None

    def upto(self, *last: str) -> list[str]:
        """Those steps and all that they need, in order."""
        wanted = set(last)
        for name in wanted - self.steps.keys():
            raise ConfigError(unknown("step", name, self.steps))
        for name in reversed(self.steps):
            if name in wanted:
                wanted.update(self.steps[name].needs())
        return [name for name in self.steps if name in wanted]

    def written(self, names: Iterable[str]) -> dict[str, Any]:
        """A job file's content for those steps alone, with the parameters filled in."""
        content: dict[str, Any] = {"version": 1, "output": "out", "seed": self.seed}
        for name in names:
            step = self.steps[name]
            use = {} if step.is_input else {"use": step.use}
            content.setdefault(self.place(name)[0], {})[name] = use | self.settings(name, defaults=False)
        return content


def _differences(data: dict[str, Any], masked: dict[str, Any], section: str, name: str) -> dict[str, Any]:
    return {key: value for key, value in masked[section][name].items() if value != data[section][name][key]}


def _check_name(document: Document, place: tuple[str, str], taken: Iterable[str]) -> None:
    name = place[1]
    if not _NAME.fullmatch(name):
        raise document.error(place, 'A name is a folder\'s too: use up to 64 letters, digits, "_" and "-".')
    # Some file systems don't tell the cases apart.
    if name.casefold() in map(str.casefold, taken):
        raise document.error(place, f'The name "{name}" is taken. Each input and step needs its own.')


def _step(document: Document, place: tuple[str, str], settings: Any) -> Step:
    if place[0] == "inputs":
        kinds = [kind for kind in INPUTS if isinstance(settings, dict) and kind in settings]
        if len(kinds) == 1:
            return document.validate(INPUTS[kinds[0]], settings, place)
        _check_keys(document, place, settings, INPUTS.values())
        raise document.error(place, 'An input has either "events: FILES" or "tensor: STORE".')
    if not isinstance(settings, dict) or "use" not in settings:
        _check_keys(document, place, settings, STEPS.values(), "use")
        raise document.error(place, f'A step needs "use", one of: {", ".join(STEPS)}.')
    settings = dict(settings)
    use = str(settings.pop("use"))
    if use not in STEPS:
        raise document.error((*place, "use"), unknown("kind of step", use, STEPS))
    return document.validate(STEPS[use], settings, place)


def _check_keys(
    document: Document, place: Place, settings: Any, kinds: Iterable[type[Step]], *more: str
) -> None:
    """When the key that tells the kind is absent, a key that no kind has is likely a typo for it."""
    keys = dict.fromkeys([*more, *(key for kind in kinds for key in kind.model_fields)])
    for key in settings if isinstance(settings, dict) else ():
        if key not in keys:
            raise document.error((*place, key), unknown("key", key, keys))


def _check_needs(document: Document, name: str, steps: dict[str, Step]) -> None:
    step = steps[name]
    for setting, kinds in step.takes.items():
        place = ("steps", name, setting)
        for needed in step.named(setting):
            if needed not in steps:
                raise document.error(place, unknown("input or step", needed, sorted(steps.keys() - {name})))
            if needed == name:
                raise document.error(place, f'"{name}" needs itself, which is a cycle.')
            if steps[needed].gives not in kinds:
                wanted = " or ".join(kinds)
                problem = f'{step.use} takes {wanted} here, but "{needed}" gives {steps[needed].gives}.'
                raise document.error(place, problem)


def _sort_steps(document: Document, steps: dict[str, Step]) -> dict[str, Step]:
    try:
        order = graphlib.TopologicalSorter({name: step.needs() for name, step in steps.items()})
        return {name: steps[name] for name in order.static_order()}
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        problem = f"These steps need each other in a cycle: {' -> '.join(cycle)}."
        raise document.error(("steps", cycle[0]), problem) from None
