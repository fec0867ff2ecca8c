"""The lists and mappings that flags take, such as `a,b`, `a=1,b=2`, `a={min: 1}` or any JSON."""

from __future__ import annotations

import csv
import re
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from tensorthaw.errors import ConfigError

_QUOTED = r'"(?:[^"]|"")*"'
_NAME = re.compile(rf"\s*({_QUOTED}|[^=,\"][^=,]*)=")
_TEXT = re.compile(rf"\s*({_QUOTED}(?=,|$)|[^,]*)")
_BRACKETS = re.compile(r"""(?<![\w'])"(?:\\.|[^"\\])*"|(?<![\w"])'[^']*'|[\[\]{}]""")


@dataclass(frozen=True)
class Shape:
    """What a setting's annotation allows: its outermost types, its literal words, and a mapping's values."""

    kinds: frozenset[Any] = frozenset()
    words: tuple[str, ...] = ()
    values: Shape | None = None

    @classmethod
    def of(cls, annotation: Any) -> Shape:
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Literal:
            return cls(words=parts)
        if origin is dict:
            return cls(frozenset([dict]), values=cls.of(parts[1]))
        if hasattr(annotation, "model_fields"):
            return cls(frozenset([dict]))
        if origin in (None, list):
            return cls(frozenset([origin or annotation]) - {type(None)})
        found = [cls.of(part) for part in (parts[:1] if origin is typing.Annotated else parts)]
        return cls(
            frozenset().union(*(it.kinds for it in found)),
            tuple(word for it in found for word in it.words),
            next((it.values for it in found if it.values), None),
        )

    @property
    def is_structure(self) -> bool:
        return bool(self.kinds & {list, dict})


def read(flag: str, shape: Shape, text: str, before: Any = None) -> Any:
    """The flag's value. A mapping adds to the one that the same flag gave `before`."""
    if bool in shape.kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    value: Any = None
    if dict in shape.kinds and text.lstrip().startswith("{"):
        value = _structure(flag, text)
    elif list in shape.kinds and text.lstrip().startswith("["):
        with suppress(ConfigError):  # a column may be called "[id]"
            value = _structure(flag, text)
    if value is None and dict in shape.kinds and "=" in text:
        pairs = list(_pairs(flag, text, bool(shape.values and shape.values.is_structure)))
    elif isinstance(value, dict):
        pairs = list(value.items())
    else:
        # A row of CSV, so that a name with a comma can be quoted.
        return next(csv.reader([text], skipinitialspace=True), []) if value is None else value
    mapping = dict(before) if isinstance(before, dict) else {}
    for name, item in pairs:
        mapping[name] = _merge_values(flag, name, mapping[name], item) if name in mapping else item
    return mapping


def _structure(flag: str, text: str) -> Any:
    from tensorthaw.jobs.plain_yaml import YamlReader

    return YamlReader(flag).read(text)


def _pairs(flag: str, text: str, lists: bool) -> Iterator[tuple[str, Any]]:
    """A word with no "=" is a further value of the name before it if values are `lists`, or else a name."""
    at, name = 0, None
    while at < len(text):
        if named := _NAME.match(text, at):
            name, at = _unquote(named[1]), named.end()
        if named and text[at:].lstrip().startswith(("{", "[")):
            end = _bracket_end(text, at)
            yield str(name), _structure(flag, text[at:end])
        else:
            match = _TEXT.match(text, at)
            assert match
            word, end = _unquote(match[1]), match.end()
            if not named and "=" in word:  # the whole pair is in quotes
                name, _, word = word.partition("=")
            elif not named and not (lists and name):
                name, word = word, ""
            yield str(name), word or None
        at = end + 1


def _bracket_end(text: str, start: int) -> int:
    """Where the brackets that open at `start` close, if that ends an item."""
    depth = 0
    for sign in _BRACKETS.finditer(text, start):
        depth += (sign[0] in "[{") - (sign[0] in "]}")
        if not depth and text[sign.end() :][:1] in ("", ","):
            return sign.end()
    return len(text)


def _unquote(word: str) -> str:
    return word[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, word) else word


def _merge_values(flag: str, name: str, first: Any, second: Any) -> Any:
    """What two values for one name amount to."""
    if isinstance(first, dict) and isinstance(second, dict) and not first.keys() & second.keys():
        return first | second
    if isinstance(first, dict) or isinstance(second, dict):
        raise ConfigError(f'{flag} names "{name}" twice. Give it once, with all its settings in one {{}}.')
    return [it for value in (first, second) for it in (value if isinstance(value, list) else [value])]
