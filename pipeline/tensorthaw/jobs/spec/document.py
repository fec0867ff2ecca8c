"""Settings that know where they were written, and the errors that say so."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tensorthaw import redaction
from tensorthaw.errors import ConfigError, suggestion
from tensorthaw.jobs.plain_yaml import MAX_BYTES, Place, YamlReader
from tensorthaw.options import expectation, own_message

Model = TypeVar("Model", bound=BaseModel)


@dataclass
class Document:
    """Settings that are not checked yet. `origins` has, for a place, "job.yaml, line 7" or an option."""

    data: dict[str, Any]
    origins: dict[Place, str] = field(default_factory=dict)
    secrets: redaction.Secrets = field(default_factory=redaction.current, repr=False)
    """The credentials of its URLs, and the values that came from the environment."""

    def __post_init__(self) -> None:
        self.secrets.add_urls(self.data)

    @classmethod
    def read(cls, path: Path) -> Document:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES:,} bytes, which is too long for a YAML file here.")
        reader = YamlReader(str(path))
        data = reader.read(content)
        if not isinstance(data, dict):
            raise ConfigError(f'{path} must hold "key: value" lines. "tensorthaw init DATA" drafts a job.')
        return cls(data, {(): str(path)} | {at: f"{path}, line {line}" for at, line in reader.lines.items()})

    def where(self, place: Place) -> str:
        """The start of a message about the value at `place`."""
        known = (place[:length] for length in range(len(place), -1, -1))
        origin = next((self.origins[at] for at in known if at in self.origins), "")
        in_a_file = () in self.origins and not origin.startswith("--set")
        return ", ".join(filter(None, [origin, _dotted(place)])) if in_a_file else origin

    def error(self, place: Place, problem: str) -> ConfigError:
        return ConfigError(self.secrets.redact(": ".join(filter(None, [self.where(place), problem]))))

    def redact(self, value: Any, under: tuple[str, ...] = ()) -> Any:
        """Texts without credentials and secrets. In a mapping, they are what stands `under` those keys."""
        if isinstance(value, dict):
            wanted = {key for key, item in value.items() if key in under or isinstance(item, dict)}
            return value | {key: self.redact(value[key], under) for key in wanted}
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        return self.secrets.redact(value)

    def override(self, assignment: str) -> None:
        """Apply one `--set steps.model.rank=4`."""
        key, equals, text = assignment.partition("=")
        if not equals or "://" in key:
            given = redaction.without_credentials(assignment)
            raise ConfigError(f'--set takes key=value, such as params.max_rank=12, not "{given}".')
        origin, place = f"--set {key}", tuple(key.strip().split("."))
        holder: Any = self.data
        for depth, name in enumerate(place, 1):
            if not isinstance(holder, dict):
                raise ConfigError(f"{origin}: {_dotted(place[: depth - 1])} is a value, with no keys in it.")
            # The schema catches any other mistyped last key, but a new parameter would just go unused.
            if (
                depth == 1 < len(place)
                and name in ("sweep", "checks", "alerts", "budget")
                and not holder.get(name)
            ):
                holder[name] = {}
            if name not in holder and (depth < len(place) or place[0] == "params"):
                raise ConfigError(f"{origin}: {unknown('key', name, holder)}")
            parent, holder = holder, holder.get(name)
        parent[place[-1]] = YamlReader(origin).read(text)
        self.secrets.add_urls(parent[place[-1]])
        self.origins = {at: was for at, was in self.origins.items() if at[: len(place)] != place}
        self.origins[place] = origin

    def validate(self, model: type[Model], values: Any, place: Place = ()) -> Model:
        """`values`, which stand at `place`, as a `model`. The error has a line for each faulty key."""
        try:
            return model.model_validate(values)
        except ValidationError as invalid:
            faults: dict[Place, list[Any]] = {}
            for fault in invalid.errors():
                faults.setdefault(fault["loc"][:1] or _key_named_in(values, fault["msg"]), []).append(fault)
            # A mistyped key comes first, since it is often why another is missing.
            ordered = sorted(faults.items(), key=lambda item: item[1][0]["type"] != "extra_forbidden")
            errors = (
                self.error((*place, *key), _describe_fault(model, values, found)) for key, found in ordered
            )
            raise ConfigError("\n".join(map(str, errors))) from None


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """Say that there is no such thing, and what there is."""
    choices = list(choices)
    instead = suggestion(name, choices) or f" The choices are: {', '.join(choices) or 'none'}."
    return f'There is no {what} "{name}".{instead}'


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _key_named_in(values: dict[str, Any], message: str) -> Place:
    """A check of several keys at once has no place of its own, but its message names a key or its value."""
    message = message.removeprefix("Value error, ")
    named = [key for key in values if message.startswith(f"{key} ")]
    return tuple((named or [key for key, value in values.items() if f'"{value}"' in message])[:1])


def _describe_fault(model: type[BaseModel], values: Any, faults: list[Any]) -> str:
    """What is wrong with one key. A union reports a fault for each of its members."""
    first = faults[0]
    if first["type"] == "extra_forbidden":
        return unknown("key", first["loc"][0], model.model_fields)
    if first["type"] == "missing" and len(first["loc"]) == 1:
        return f"This is required. {model.model_fields[first['loc'][0]].description or ''}".strip()
    given = values.get(first["loc"][0]) if first["loc"] else values
    return own_message(faults) or f"{redaction.shortened(given)} won't do. {expectation(given, faults)}"
