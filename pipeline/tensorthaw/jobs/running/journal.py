"""The checkpoints of a step that is under way, kept in the output.

Each is an .npz file. Unlike a pickle, it can't run code.
"""

from __future__ import annotations

import hashlib
import io
import logging
import threading
import time
import zipfile
from contextlib import suppress

import numpy as np

from tensorthaw.engine.checkpoints import Arrays
from tensorthaw.filesystem.folder import Folder
from tensorthaw.jobs.outputs.output import JOURNALS

log = logging.getLogger(__name__)

EVERY_SECONDS = 10.0
_WORK_PER_WRITE = 20  # times as long is spent on work as on writing


class FolderJournal:
    """That of step `name`, for the work that `identity` tells from any other. The rest is deleted."""

    def __init__(self, folder: Folder, name: str, identity: str) -> None:
        self._folder, self._top = folder, f"{JOURNALS}/{name}"
        self._key = f"{self._top}/{identity}"
        folder.remove([f"{self._top}/{other}" for other in folder.names(self._top) if other != identity])
        self._saved = set(folder.names(self._key))
        self._waiting: dict[str, Arrays] = {}
        self._writing = threading.Lock()
        self._due = time.monotonic() + EVERY_SECONDS
        if self._saved:
            log.info("%s: resuming from its checkpoints", name)

    def get(self, key: str) -> Arrays | None:
        if (file := _file(key)) in self._saved:
            content = io.BytesIO(self._folder.get(f"{self._key}/{file}") or b"")
            # What can't be read is computed again.
            with (
                suppress(ValueError, TypeError, EOFError, zipfile.BadZipFile),
                np.load(content, allow_pickle=False) as arrays,
            ):
                return dict(arrays)
        return None

    def put(self, key: str, arrays: Arrays) -> None:
        with self._writing:
            self._waiting[key] = arrays
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        with self._writing:
            started = time.monotonic()
            files = [(f"{self._key}/{_file(key)}", _encode(arrays)) for key, arrays in self._waiting.items()]
            self._waiting.clear()
            if files:
                self._folder.change(files)
            ended = time.monotonic()
            self._due = ended + max(EVERY_SECONDS, _WORK_PER_WRITE * (ended - started))

    def discard(self) -> None:
        with self._writing:
            self._waiting.clear()
            self._folder.remove([self._top])


def _file(key: str) -> str:
    return f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz"


def _encode(arrays: Arrays) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()
