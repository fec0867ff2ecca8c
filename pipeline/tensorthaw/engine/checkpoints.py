"""Picking up interrupted work where it stopped.

A checkpoint is named by its label and a digest of what its work starts from, so a rerun finds it whichever
work it skips or runs in another order. Only checkpoints that agree in both are told apart by their turn.
Only the calling process keeps checkpoints: a task is done whole or done again.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from tensorthaw.engine.context import setting
from tensorthaw.partition import Partition

Arrays = dict[str, np.ndarray]


class Journal(Protocol):
    """Named arrays that outlive the process. `put` is called often, so it should write only now and then."""

    def get(self, key: str) -> Arrays | None:
        """The arrays last put, or None."""

    def put(self, key: str, arrays: Arrays) -> None: ...


_current: ContextVar[tuple[Journal, Counter[str]] | None] = ContextVar("journal", default=None)


def journalling(journal: Journal | None) -> Any:
    """A context in which maps with `keep` and long loops resume from `journal`, and keep it up to date.

    What is resumed is not run again, so the work must have no effect but its result.
    """
    return setting(_current, None if journal is None else (journal, Counter()))


class Checkpoint:
    """The place in the journal of the work `label` on `inputs`. With no journal or label, it keeps nothing.

    An input counts by its `identity` attribute if it has one, as a Tensor does. Arrays, containers and frozen
    dataclasses count by their contents, functions by their names, and any other value by its `repr`.

    A saved value consists of arrays, numbers, text, None, partitions, lists, tuples and dicts, and of the
    dataclasses and errors in `types`. Any other is a TypeError, and loading builds no other.
    """

    def __init__(self, label: str | None, *inputs: Any, types: Iterable[type] = ()) -> None:
        self._journal: Journal | None = None
        self._types = {kind.__name__: kind for kind in (list, tuple, dict, Partition, *types)}
        if label and (current := _current.get()):
            self._journal, seen = current
            name = f"{label} {_digest(inputs)}"
            seen[name] += 1
            self._name = f"{name} {seen[name]}"

    @classmethod
    def of_items(
        cls, label: str | None, items: Sequence[Any], *inputs: Any, types: Iterable[type] = ()
    ) -> list[Checkpoint]:
        """One for each item of the same work. The common `inputs` are digested once."""
        common, types = _digest(inputs) if label and _current.get() else None, tuple(types)
        return [cls(label, common, item, types=types) for item in items]

    def load(self, default: Any) -> Any:
        """The saved value, or `default` if there is none that fits `types`."""
        if self._journal is not None and (arrays := self._journal.get(self._name)):
            with suppress(ValueError, TypeError, LookupError):
                return self._build(json.loads(arrays["outline"].tobytes()), arrays)
        return default

    def save(self, value: Any) -> None:
        """Keep `value`, whose arrays must not change afterwards."""
        if self._journal is not None:
            arrays: Arrays = {}
            outline = json.dumps(self._outline(value, arrays)).encode()
            self._journal.put(self._name, arrays | {"outline": np.frombuffer(outline, np.uint8)})

    def _outline(self, value: Any, arrays: Arrays) -> Any:
        """A JSON value as it is, and any other as a list of its type's name and its parts."""
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            arrays[key := str(len(arrays))] = np.asarray(value)
            return ["array" if isinstance(value, np.ndarray) else "scalar", key]
        if self._types.get(kind.__name__) is not kind:
            raise TypeError(f'The checkpoint "{self._name}" lacks {kind.__name__} among its types.')
        parts: Any = value.items() if kind is dict else [value.edges] if kind is Partition else value
        if isinstance(value, Exception):
            parts = value.args
        elif dataclasses.is_dataclass(value):
            parts = [(it.name, getattr(value, it.name)) for it in dataclasses.fields(value) if it.init]
        return [kind.__name__, *(self._outline(part, arrays) for part in parts)]

    def _build(self, outline: Any, arrays: Arrays) -> Any:
        if not isinstance(outline, list):
            return outline
        name, *parts = outline
        if name in ("array", "scalar"):
            return arrays[parts[0]] if name == "array" else arrays[parts[0]][()]
        kind, parts = self._types[name], [self._build(part, arrays) for part in parts]
        if kind in (list, tuple, dict):
            return kind(parts)
        return kind(**dict(parts)) if dataclasses.is_dataclass(kind) else kind(*parts)


def _digest(value: Any) -> str:
    """The same in every process: it leaves out addresses."""
    kind = type(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, np.ndarray):
        text = repr(value.tolist())
    elif isinstance(value, list | tuple):
        text = repr(list(map(_digest, value)))
    elif hasattr(kind, "identity"):
        text = _digest(value.identity)
    elif isinstance(value, dict):
        text = _digest(list(value.items()))
    elif isinstance(value, Partition):
        text = _digest(value.edges)
    elif isinstance(value, functools.partial):
        text = _digest((value.func, value.args, value.keywords))
    elif dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        text = _digest([getattr(value, it.name) for it in dataclasses.fields(value) if it.init])
    else:
        text = re.sub(r" at 0x\w+", "", repr(value))
    return hashlib.sha256(text.encode()).hexdigest()
