"""The sizes of tasks, and the limits on inputs and on waiting."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from numbers import Real
from typing import Any, NamedTuple

from tensorthaw.errors import ConfigError, one_of, whole_number


class Config(NamedTuple):
    """The settings that `config` changes. docs/configuration.md says what each one bounds."""

    task_bytes: int = 2**28
    block_bytes: int = 2**24
    block_entries: int = 5 * 2**19
    gather_task_bytes: int = 2**22
    scan_entries: int = 2**22
    search_entries: int = 2**20
    baseline_entries: int = 2**20
    sample_bytes: int = 2**27
    sample_chunks: int = 1000
    segment_entries: int = 2**21
    chunk_entries: int = 2**18
    shard_entries: int = 2**22
    local_input_bytes: int = 2**24
    piece_rows: int = 10**6
    text_block_bytes: int = 2**20
    run_rows: int = 2**20
    label_task_bytes: int = 2**26
    shuffle_fan_out: int = 512
    max_labels: int = 50_000_000
    kept_bytes: int = 2**62
    model_labels: int = 2**16
    scratch: str | None = None
    max_files: int = 100_000
    hashed_bytes: int = 2**28
    kept_runs: int = 100
    lease_seconds: float = 120.0
    retry_pauses: Sequence[float] = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
    outage_seconds: float = 0.0


# For a threshold, 0 means that everything is above it.
_LEAST = dict.fromkeys(
    ["task_bytes", "sample_bytes", "local_input_bytes", "label_task_bytes", "hashed_bytes", "kept_bytes"], 0
)
_LEAST |= {"shuffle_fan_out": 2, "model_labels": 2}
_DEFAULT = Config()
_POOLED_COPIES = 4

active: ContextVar[Config] = ContextVar("config", default=_DEFAULT)
"""The engine hands it to each task, on a thread or on a worker."""


def limits() -> Config:
    """The settings in force."""
    return active.get()


def one_task_bytes(pooled: bool) -> int:
    """The largest tensor that is worked on whole.

    Where rare labels are `pooled`, few events share a cell, so that every sum over windows is one more copy.
    """
    return limits().task_bytes // (_POOLED_COPIES if pooled else 1)


def config(**settings: Any) -> AbstractContextManager[Config]:
    """Change the sizes of tasks, or a limit, for the calling thread and all the work that it starts.

    Parameters
    ----------
    **settings
        New values, such as ``task_bytes=2**26``. docs/configuration.md lists the names.

    Returns
    -------
    context manager
        The change holds at once. If this is used in a ``with``, it gives all the settings, and the change
        ends with the block.

    Examples
    --------
    >>> with tt.config(task_bytes=2**26) as settings:
    ...     settings.task_bytes
    67108864
    """
    checked = {one_of("A setting", name, Config._fields): _check(name, it) for name, it in settings.items()}
    return _Change(limits()._replace(**checked))


class _Change(AbstractContextManager[Config]):
    def __init__(self, changed: Config) -> None:
        self._changed, self._token = changed, active.set(changed)

    def __enter__(self) -> Config:
        return self._changed

    def __exit__(self, *_: object) -> None:
        active.reset(self._token)


def _check(name: str, value: Any) -> Any:
    if name == "scratch":
        if not isinstance(value, str | os.PathLike | None):
            raise ConfigError(f"scratch is {value!r}, but must be the path or URL of a folder.")
        return None if value is None else os.fspath(value)
    if name == "retry_pauses":
        if not (isinstance(value, list | tuple) and all(_is_duration(pause) for pause in value)):
            raise ConfigError(f"retry_pauses is {value!r}, but must be a list of seconds.")
        return tuple(value)
    if name == "outage_seconds":
        if not _is_duration(value):
            raise ConfigError(f"outage_seconds is {value!r}, but must be a number of at least 0.")
        return value
    if name == "lease_seconds":
        if not (_is_duration(value) and value):
            raise ConfigError(f"lease_seconds is {value!r}, but must be a number above 0.")
        return value
    return whole_number(name, value, _LEAST.get(name, 1))


def _is_duration(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf
