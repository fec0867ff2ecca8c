"""What `${...}` stands for in a job file: a parameter, a date or a variable of the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any
from urllib.parse import quote

from tensorthaw.jobs.plain_yaml import MAX_CHARACTERS, MAX_VALUES, Place
from tensorthaw.jobs.spec.document import Document, unknown
from tensorthaw.redaction import parse_url, shortened

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_DATE = re.compile(
    r"(?P<day>today|yesterday)\s*(?:(?P<shift>[-+]\s*\d{1,5})(?P<unit>[dw]))?(?::(?P<form>.+))?"
)
_VARIABLE = re.compile(r"env\.(?P<name>\w+)(?::-(?P<default>.*))?")
_BESIDE = ("params", "sweep", "today")
_SWEPT = 5
"""The variants of a sweep may together be this many times as large as one job."""


def today(document: Document) -> date:
    """The job's own, for a night that is made up for; or else the date in UTC."""
    given = document.data.get("today")
    try:
        return datetime.now(UTC).date() if given is None else date.fromisoformat(str(given))
    except ValueError:
        raise document.error(("today",), f"{shortened(given)} is not a date such as 2024-03-31.") from None


def substitute(
    document: Document, day: date, swept: dict[str, Any], *, masked: bool, share: float = 1
) -> dict[str, Any]:
    """The document's data with each reference filled in, but if `masked` not those to the environment.

    `share` is the part that this variant is of its sweep.
    """
    values: dict[str, Any] = {}

    def lookup(name: str, place: Place) -> Any:
        if when := _DATE.fullmatch(name):
            days = int((when["shift"] or "0").replace(" ", "")) * (7 if when["unit"] == "w" else 1)
            try:
                then = day + timedelta(days - (when["day"] == "yesterday"))
                return then.strftime(when["form"]) if when["form"] else then.isoformat()
            except (OverflowError, ValueError) as error:
                raise document.error(place, f'"{name}" is no date: {error}.') from None
        if variable := _VARIABLE.fullmatch(name):
            if value := os.environ.get(variable["name"]):
                mask = f"${{env.{variable['name']}}}"
                document.secrets.add(value, mask)
                return mask if masked else value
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
    substitution = _Substitution(document, lookup, min(1, _SWEPT * share))
    # A parameter can't name another, so that a few of them can't stand for billions of values.
    values |= {f"params.{name}": substitution.fill(it, ("params", name)) for name, it in given.items()}
    return {
        key: value if key in _BESIDE else substitution.fill(value, (key,))
        for key, value in document.data.items()
    }


class _Substitution:
    """Fills in references, and counts what they stand for before it is copied."""

    def __init__(self, document: Document, lookup: Callable[[str, Place], Any], share: float) -> None:
        self._document, self._lookup = document, lookup
        self._limits = round(share * MAX_VALUES), round(share * MAX_CHARACTERS)
        self._values = self._characters = 0

    def fill(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return self._count(value, place)
        if whole := _REFERENCE.fullmatch(value):
            return self._count(self._resolve(whole, place), place)
        self._count(value, place)
        user_end = _user_end(value)

        def text(match: re.Match[str]) -> str:
            found = str(self._count(self._resolve(match, place), place))
            # Unescaped, these would end a URL's password, and the rest would be taken for its path.
            in_password = value.find("://") < match.start() < user_end
            return re.sub("[/?#]", lambda sign: quote(sign[0], ""), found) if in_password else found

        return _REFERENCE.sub(text, value)

    def _resolve(self, match: re.Match[str], place: Place) -> Any:
        return match[0][1:] if match[1] else self._lookup(match[2].strip(), place)

    def _count(self, value: Any, place: Place) -> Any:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if self._values > self._limits[0] or self._characters > self._limits[1]:
            limits = "{:,} values or {:,} characters".format(*self._limits)
            raise self._document.error(place, f"With its parameters filled in, the job passes {limits}.")
        if isinstance(value, dict | list):
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                self._count(item, place)
        return value


def _user_end(template: str) -> int:
    """Where the user and password end, in a URL that still has its references."""
    users = parse_url(_REFERENCE.sub(lambda match: "x" * len(match[0]), template)).users
    return template.find("://") + len("://") + len(users[0]) if users else 0
