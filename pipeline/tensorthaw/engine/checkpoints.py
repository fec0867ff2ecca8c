"""Picking up interrupted work where it stopped.

A checkpoint is named by its label and a digest of what its work starts from, so a rerun finds it whichever
work it skips or runs in another order. Only checkpoints that agree in both are told apart by their turn.
Only the calling process keeps checkpoints: a task is done whole or done again.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from tensorthaw.engine.context import setting


class Journal(Protocol):
    """Values that outlive the process. `put` is called often, so it should write only now and then."""

    def get(self, key: str) -> Any:
        """The value last put, or None."""

    def put(self, key: str, value: Any) -> None: ...


_current: ContextVar[tuple[Journal, Counter[str]] | None] = ContextVar("journal", default=None)


def journalling(journal: Journal | None) -> Any:
    """A context in which labelled maps and long loops resume from `journal`, and keep it up to date.

    What is resumed is not run again, so the work must have no effect but its result.
    """
    return setting(_current, None if journal is None else (journal, Counter()))


class Checkpoint:
    """The place in the journal of the work `label` on `inputs`. With no journal or label, it keeps nothing.

    Inputs are arrays, values with a lasting `repr`, or lists and tuples of those.
    """

    def __init__(self, label: str | None, *inputs: Any) -> None:
        self._journal: Journal | None = None
        if label and (current := _current.get()):
            self._journal, seen = current
            name = f"{label} {_digest(inputs)}"
            seen[name] += 1
            self._name = f"{name} {seen[name]}"

    def load(self, default: Any, part: int = 0) -> Any:
        saved = self._journal.get(f"{self._name} {part}") if self._journal is not None else None
        return default if saved is None else saved[0]

    def save(self, value: Any, part: int = 0) -> None:
        """Keep `value`, which must not change afterwards."""
        if self._journal is not None:
            self._journal.put(f"{self._name} {part}", (value,))


def _digest(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    text = list(map(_digest, value)) if isinstance(value, list | tuple) else value
    return hashlib.sha256(repr(text).encode()).hexdigest()
