"""What tasks leave in the store's staging folder: for later tasks, and for a rerun of a killed ingest."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from pydantic import ValidationError

from tensorthaw.errors import RetryableError, TensorthawError
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import shown
from tensorthaw.store import tasks
from tensorthaw.store.events.manifest import Record, checksum
from tensorthaw.store.events.writer import Writer

_METHOD = 3  # to be raised when what is staged changes its meaning


class Blob(NamedTuple):
    """Some bytes of a staged file."""

    key: str
    start: int
    stop: int
    checksum: str


def put(writer: Writer, data: memoryview, edges: Sequence[int], lasting: bool = False) -> list[Blob]:
    """Stage a file that is read in the pieces between `edges`. Only a `lasting` one serves a rerun."""
    key, view = writer.name("staging") + ("" if lasting else ".tmp"), data.cast("B") if len(data) else data
    writer.put({key: view})
    return [Blob(key, a, b, checksum(view[a:b])) for a, b in pairwise(edges)]


def get(store: str, blobs: Sequence[Blob]) -> list[bytes]:
    files = Files(store)
    found = files.get_all([blob.key for blob in blobs], [(blob.start, blob.stop) for blob in blobs])
    for blob, data in zip(blobs, found, strict=True):
        if data is None or checksum(data) != blob.checksum:
            files.remove([blob.key])  # so that the next run doesn't resume from it
            raise RetryableError(
                f"{shown(store)}: {blob.key} is gone or damaged, perhaps by another run. Run this one again."
            )
    return found


def put_tables(writer: Writer, tables: Iterable[pa.Table], lasting: bool = False) -> list[Blob]:
    """Stage tables in one file, in Arrow's format, which unlike a pickle can't run code."""
    sink, edges = pa.BufferOutputStream(), [0]
    for table in tables:
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        edges.append(sink.tell())
    return put(writer, memoryview(sink.getvalue()), edges, lasting)


def get_tables(store: str, blobs: Sequence[Blob]) -> list[pa.Table]:
    return [pa.ipc.open_stream(data).read_all() for data in get(store, blobs)]


class Receipt(Record):
    """The result of a task that reads an input. It is staged last, so it proves that the task is done."""

    @property
    def blobs(self) -> list[Blob]:
        return []


R = TypeVar("R", bound=Receipt)


class Receipts:
    """Runs the tasks that no earlier attempt at this generation has finished."""

    def __init__(self, writer: Writer) -> None:
        self.writer, self._files = writer, Files(writer.store)
        names = self._files.names("staging")
        self._staged = {f"staging/{name}" for name in names if name.startswith(f"{writer.generation:010}-")}

    def outcomes(
        self,
        function: Callable[..., R],
        kind: type[R],
        jobs: Sequence[tuple[Any, Any]],
        *shared: Any,
        **how: Any,
    ) -> list[R | TensorthawError]:
        """`tasks.outcomes` for jobs that are each an item and the JSON values that decide its result."""
        names = [hashlib.sha256(json.dumps([_METHOD, facts]).encode()).hexdigest()[:32] for _, facts in jobs]
        known = self._known(kind, set(names))
        rest = {name: item for name, (item, _) in zip(names, jobs, strict=True) if name not in known}
        results = tasks.outcomes(_noted, list(rest.items()), function, self.writer, *shared, **how)
        made = dict(zip(rest, results, strict=True))
        return [known[name] if name in known else made[name] for name in names]

    def _known(self, kind: type[R], names: set[str]) -> dict[str, R]:
        keys = {
            key: name
            for key in self._staged
            if (name := key.rpartition("-")[2].removesuffix(".json")) in names
        }
        known = {}
        for name, data in zip(keys.values(), self._files.get_all(list(keys)), strict=True):
            with suppress(ValidationError):  # the kill came while it was written
                receipt = kind.model_validate_json(data or b"")
                if all(blob.key in self._staged for blob in receipt.blobs):
                    known[name] = receipt
        return known


def _noted(job: tuple[str, Any], function: Callable[..., R], writer: Writer, *shared: Any) -> R:
    name, item = job
    receipt = function(item, *shared)
    writer.put({writer.name("staging", name) + ".json": receipt.model_dump_json().encode()})
    return receipt
