"""The options of `EventOptions` as Python callers may write them, for editors and type checkers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np

from tensorthaw.filesystem.location import Location
from tensorthaw.ingest.options import EventOptions

F = TypeVar("F", bound=Callable[..., Any])


class EventKeywords(TypedDict, total=False):
    resolution: str | int | None
    value: str | None
    timezone: str | None
    time_format: str | None
    year: int | None
    aliases: Mapping[str, str | Sequence[str]]
    optional: str | Sequence[str]
    file_column: str | None
    names: Mapping[str, Location | Mapping[str, Any]]
    format: Literal["csv", "json", "zeek", "iis", "apache", "nginx", "syslog"] | None
    pattern: str | None
    separator: str | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    sheet: str | None
    start: str | float | date | np.datetime64 | None
    end: str | float | date | np.datetime64 | None
    where: Mapping[str, Any]
    min_count: int | Mapping[str, int] | None
    top: int | Mapping[str, int] | None
    shared_labels: bool | Sequence[str]
    undirected: bool
    self_loops: bool
    ordered: str | Sequence[str] | Mapping[str, float | None]
    max_rejected: float | None
    append: bool
    overwrite: bool
    on_conflict: Literal["stop", "add", "replace"]


def with_event_keywords(function: F) -> F:
    """Spell out a function's `**options` for `help` and `inspect.signature`.

    Their descriptions take the place of the line "**options" among its docstring's parameters.
    """
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    described = []
    for name, annotation in EventKeywords.__annotations__.items():
        field, text = EventOptions.model_fields[name], annotation.__forward_arg__
        default = field.get_default(call_default_factory=True)
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=text)
        )
        described.append(f"{name} : {text}\n    {field.description}\n")
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("**options\n", "".join(described))
    return function
