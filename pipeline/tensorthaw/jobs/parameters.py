"""What `${...}` stands for in a job file: a parameter, a date or a variable of the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any

from tensorthaw.jobs.document import Document, unknown
from tensorthaw.jobs.plain_yaml import MAX_BYTES, Place

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_DATE = re.compile(
    r"(?P<day>today|yesterday)\s*(?:(?P<shift>[-+]\s*\d{1,5})(?P<unit>[dw]))?(?::(?P<form>.+))?"
)
_VARIABLE = re.compile(r"env\.(?P<name>\w+)(?::-(?P<default>.*))?")
_BESIDE = ("params", "sweep", "today")


def today(document: Document) -> date:
    """The job's own, for a night that is made up for; or else the date in UTC."""
    given = document.data.get("today")
    try:
        return datetime.now(UTC).date() if given is None else date.fromisoformat(str(given))
    except ValueError:
        raise document.error(("today",), f"{given!r:.80} is not a date such as 2024-03-31.") from None


def substituted(document: Document, day: date, swept: dict[str, Any], *, masked: bool) -> dict[str, Any]:
    """The document's data with each reference filled in, but if `masked` not those to the environment."""
    values: dict[str, Any] = {}

    def meant(name: str, place: Place) -> Any:
        if when := _DATE.fullmatch(name):
            days = int((when["shift"] or "0").replace(" ", "")) * (7 if when["unit"] == "w" else 1)
            try:
                then = day + timedelta(days - (when["day"] == "yesterday"))
                return then.strftime(when["form"]) if when["form"] else then.isoformat()
            except (OverflowError, ValueError) as error:
                raise document.error(place, f'"{name}" is no date: {error}.') from None
        if variable := _VARIABLE.fullmatch(name):
            if value := os.environ.get(variable["name"]):
                document.secrets[value] = f"${{env.{variable['name']}}}"
                return document.secrets[value] if masked else value
            if variable["default"] is None:
                problem = f"The environment variable {variable['name']} is not set."
                raise document.error(place, f'{problem} Set it, or write "${{{name}:-DEFAULT}}".')
            return variable["default"]
        if name not in values:
            raise document.error(
                place, unknown("parameter", name, [*values, "today", "yesterday", "env.NAME"])
            )
        return values[name]

    params = document.data.get("params")
    given = (params if isinstance(params, dict) else {}) | swept
    # A parameter can't name another, so that a few of them can't stand for billions of values.
    values |= {f"params.{name}": _filled(document, it, ("params", name), meant) for name, it in given.items()}
    return {
        key: value if key in _BESIDE else _filled(document, value, (key,), meant)
        for key, value in document.data.items()
    }


def _filled(document: Document, value: Any, place: Place, meant: Callable[[str, Place], Any]) -> Any:
    def one(match: re.Match[str]) -> Any:
        return match[0][1:] if match[1] else meant(match[2].strip(), place)

    if isinstance(value, dict):
        return {key: _filled(document, item, (*place, key), meant) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(document, item, (*place, index), meant) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    if whole := _REFERENCE.fullmatch(value):
        return one(whole)
    if sum(len(str(one(match))) for match in _REFERENCE.finditer(value)) > MAX_BYTES:
        raise document.error(place, f"With its parameters, this text is over {MAX_BYTES:,} characters long.")
    return _REFERENCE.sub(lambda match: str(one(match)), value)
