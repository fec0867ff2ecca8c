"""YAML 1.2 to plain values, with their lines, and back."""

from __future__ import annotations

import io
import re
from typing import Any

from ruamel.yaml import YAML, YAMLError, nodes
from ruamel.yaml.composer import Composer

from tensorthaw.errors import ConfigError
from tensorthaw.redaction import shortened

Place = tuple[str | int, ...]

MAX_BYTES = 2**18
MAX_DEPTH = 20
MAX_VALUES = 20_000
"""Counted with every alias written out, since a few lines of aliases can stand for billions of values."""
MAX_CHARACTERS = 2**20
"""Of all texts, counted likewise."""

_TAG = "tag:yaml.org,2002:"


def to_yaml(value: Any, *, inline: bool = False) -> str:
    """YAML that reads back as `value`: on one line, or with only its innermost lists and mappings so."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = inline or None, MAX_BYTES
    yaml.representer.sort_base_mapping_type_on_output = False
    # In a list, a plain value needs no mark of the document's end.
    wrapped = inline and not isinstance(value, dict)
    yaml.dump([value] if wrapped else value, text)
    written = text.getvalue().strip() if inline else text.getvalue()
    # A reference to the environment stands for a value that was withheld.
    return re.sub(r"\$\{(?!env\.)", "$${", written[1:-1] if wrapped else written)


class _TooLargeError(YAMLError):
    def __init__(self, problem: str, mark: Any) -> None:
        self.problem, self.problem_mark = problem, mark


class _BoundedComposer(Composer):
    """Stops at the limits, since parsing recurses, and takes seconds for a file full of short values."""

    _depth = _nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth, self._nodes = self._depth + 1, self._nodes + 1
        if self._depth > MAX_DEPTH + 1:
            raise _TooLargeError(f"Values are nested more than {MAX_DEPTH} deep.", parent.start_mark)
        if self._nodes > MAX_VALUES:
            raise _TooLargeError(f"There are over {MAX_VALUES:,} keys and values.", parent.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class YamlReader:
    """Builds values from YAML's nodes itself, so that no tag can construct an object."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[Place, int] = {}
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Composer = _BoundedComposer
        self._values = self._characters = 0

    def read(self, content: bytes | str) -> Any:
        try:
            root = self._yaml.compose(content)
            return None if root is None else self._value(root, ())
        except _TooLargeError as error:
            raise self._error(error.problem_mark, error.problem) from None
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = (
                getattr(error, "problem", None) or f"{getattr(error, 'reason', error)}; save it as UTF-8"
            )
            context = getattr(error, "context_mark", None)
            since = f", {error.context} from line {context.line + 1}" if context else ""  # type: ignore[attr-defined]
            hint = ' Inside {} or [], put quotes around "${...}".' if "${" in str(content) else ""
            raise self._error(mark, f"This is not YAML: {problem}{since}.{hint}") from None

    def _error(self, mark: Any, problem: str) -> ConfigError:
        return ConfigError(f"{self.name}{f', line {mark.line + 1}' if mark else ''}: {problem}")

    def _value(self, node: nodes.Node, place: Place, depth: int = 0) -> Any:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, nodes.ScalarNode) else 0
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {MAX_CHARACTERS:,} characters or {MAX_DEPTH} levels"
            raise self._error(node.start_mark, f"With its aliases written out, this passes {limits}.")
        tag = str(node.tag).removeprefix(_TAG)
        if isinstance(node, nodes.MappingNode) and tag == "map":
            return self._mapping(node, place, depth + 1)
        if isinstance(node, nodes.SequenceNode) and tag == "seq":
            return [self._value(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]
        # A date stays as it was written, and so does a name such as 007.
        if isinstance(node, nodes.ScalarNode):
            if tag in ("str", "timestamp", "value") or (tag == "int" and re.fullmatch(r"0\d+", node.value)):
                return node.value
            if tag in ("null", "bool", "int", "float"):
                try:
                    return self._yaml.constructor.construct_object(node)
                except (ValueError, LookupError):
                    problem = f"{shortened(node.value)} is not a valid {tag}."
                    raise self._error(node.start_mark, problem) from None
        raise self._error(node.start_mark, f'The tag "{tag}" is not allowed: this file holds plain values.')

    def _mapping(self, node: nodes.Node, place: Place, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[Place, int] = {}
        for key, value in node.value:
            if not isinstance(key, nodes.ScalarNode):
                raise self._error(key.start_mark, "A key must be a plain word.")
            at = (*place, key.value)
            self._characters += len(key.value)
            if at in lines:
                raise self._error(key.start_mark, f'The key "{key.value}" repeats that of line {lines[at]}.')
            lines[at] = key.start_mark.line + 1
            if key.tag != f"{_TAG}merge":
                own[key.value] = self._value(value, at, depth)
                continue
            for source in value.value if isinstance(value, nodes.SequenceNode) else [value]:
                if not isinstance(inherited := self._value(source, place, depth), dict):
                    raise self._error(key.start_mark, '"<<" takes a mapping, or a list of them.')
                merged = inherited | merged
        self.lines |= lines
        return merged | own
