"""The checkpoints of a step that is under way, kept in the output.

A value is an .npz file: its arrays, and JSON for the rest. Unlike a pickle, it can't run code.
"""

from __future__ import annotations

import dataclasses
import hashlib
import io
import json
import logging
import re
import sys
import threading
import time
import zipfile
from contextlib import suppress
from typing import Any

import numpy as np

from tensorthaw.errors import TensorthawError
from tensorthaw.filesystem.folder import Folder
from tensorthaw.jobs.outputs.output import JOURNALS
from tensorthaw.partition import Partition

log = logging.getLogger(__name__)

EVERY_SECONDS = 10.0
PATIENCE = 20  # times as long is spent on work as on writing
_OURS = re.compile(r"tensorthaw\.(axes|blocks|decompose|errors|estimate|granularity|model|resolution)\b")


class Journal:
    """That of step `name`, for the work that `identity` tells from any other. The rest is deleted."""

    def __init__(self, folder: Folder, name: str, identity: str) -> None:
        self._folder, self._top = folder, f"{JOURNALS}/{name}"
        self._key = f"{self._top}/{identity}"
        folder.remove([f"{self._top}/{other}" for other in folder.names(self._top) if other != identity])
        self._saved = set(folder.names(self._key))
        self._waiting: dict[str, Any] = {}
        self._writing = threading.Lock()
        self._due = time.monotonic() + EVERY_SECONDS
        if self._saved:
            log.info("%s: resuming from its checkpoints", name)

    def get(self, key: str) -> Any:
        if (file := _file(key)) in self._saved:
            # What can't be read is worked out again.
            with suppress(ValueError, TypeError, LookupError, AttributeError, EOFError, zipfile.BadZipFile):
                return decode(self._folder.get(f"{self._key}/{file}") or b"")
        return None

    def put(self, key: str, value: Any) -> None:
        with self._writing:
            self._waiting[key] = value
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        with self._writing:
            started, files = time.monotonic(), []
            for key, value in self._waiting.items():
                with suppress(TypeError):  # a value of another kind is not kept
                    files.append((f"{self._key}/{_file(key)}", encode(value)))
            self._waiting.clear()
            if files:
                self._folder.change(files)
            ended = time.monotonic()
            self._due = ended + max(EVERY_SECONDS, PATIENCE * (ended - started))

    def discard(self) -> None:
        with self._writing:
            self._waiting.clear()
            self._folder.remove([self._top])


def _file(key: str) -> str:
    return f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz"


def encode(value: Any) -> bytes:
    arrays: list[np.ndarray] = []
    outline = json.dumps(_outline(value, arrays)).encode()
    file = io.BytesIO()
    np.savez(file, *arrays, outline=np.frombuffer(outline, np.uint8))
    return file.getvalue()


def decode(data: bytes) -> Any:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return _value(json.loads(arrays["outline"].tobytes()), arrays)


def _outline(value: Any, arrays: list[np.ndarray]) -> Any:
    """A plain value as it is, and any other as a list of its kind and its parts."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return ["array" if kind is np.ndarray else "scalar", f"arr_{len(arrays) - 1}"]
    name = f"{kind.__module__}:{kind.__name__}"
    if kind in (list, tuple, dict):
        name, parts = kind.__name__, value.items() if kind is dict else value
    elif kind is Partition:
        name, parts = "partition", [value.edges]
    elif issubclass(_class(name), TensorthawError):
        parts = value.args
    else:
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return [name, *(_outline(part, arrays) for part in parts)]


def _value(outline: Any, arrays: Any) -> Any:
    if not isinstance(outline, list):
        return outline
    name, *parts = outline
    if name in ("array", "scalar"):
        return arrays[parts[0]] if name == "array" else arrays[parts[0]][()]
    parts = [_value(part, arrays) for part in parts]
    if name in ("list", "tuple", "dict"):
        return {"list": list, "tuple": tuple, "dict": dict}[name](parts)
    if name == "partition":
        return Partition(*parts)
    if issubclass(kind := _class(name), TensorthawError):
        return kind(*parts)
    value = object.__new__(kind)
    for field, part in zip(dataclasses.fields(kind), parts, strict=True):
        object.__setattr__(value, field.name, part)
    return value


def _class(name: str) -> Any:
    """One of our own values or errors. Nothing is imported: the code that asks for it has loaded it."""
    module, _, title = name.partition(":")
    kind = getattr(sys.modules.get(module), title, None) if _OURS.match(module) else None
    ours = isinstance(kind, type) and kind.__module__ == module
    if not ours or not (dataclasses.is_dataclass(kind) or issubclass(kind, TensorthawError)):  # type: ignore[arg-type]
        raise TypeError(name)
    return kind
