"""The inputs of an ingest, and what tells whether a store has them already."""

import hashlib
import json
import secrets
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from tensorthaw.errors import DataError, RetryableError
from tensorthaw.ingest.columns import Batch
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.paths import expand
from tensorthaw.ingest.pieces import Piece, Stretch, file_pieces, frame_pieces, range_count, stretch
from tensorthaw.ingest.staging import Receipts
from tensorthaw.ingest.tables import frame_columns, is_frame, read_file, read_table
from tensorthaw.store.location import details, is_private, is_url, shown
from tensorthaw.store.manifest import Input
from tensorthaw.store.tasks import succeeded

SMALL_BYTES = 2**24
"""Inputs up to this size are not worth a cluster's round trips."""
_CHANGE_MARKS = ("mtime", "created", "ETag", "etag", "LastModified", "last_modified", "updated")
_CHOOSING_ROWS = {"time", "time_format", "decimal", "encoding", "start", "end", "sheet", "where"}


@dataclass(frozen=True)
class Log:
    """One file or data frame of events. A file has no digest and no pieces until it is `identified`."""

    name: str
    source: Any
    size: int | None
    stamp: str | None
    digest: str = ""
    pieces: Sequence[Piece] = ()

    @property
    def identity(self) -> Input:
        return Input(digest=self.digest, stamp=self.stamp)

    def batches(self, piece: Piece, options: EventOptions) -> Generator[Batch, None, None]:
        if isinstance(self.source, str):
            return read_file(self.source, options, piece)
        return read_table(self.source, piece)

    def check_unchanged(self, options: EventOptions) -> None:
        if isinstance(self.source, str) and _stamp(self.source, options)[0] != self.stamp:
            raise RetryableError(f"{self.name} changed while it was read. Ingest it once it is complete.")


def logs(source: Any, options: EventOptions, known: dict[str, Input]) -> list[Log]:
    """The logs that `source` means. No file is read: one that is `known` and untouched has its old digest."""
    if not is_frame(source):
        return [_file(path, options, known) for path in expand(source)]
    table = frame_columns(source, options.columns, "The data frame")
    content = hashlib.sha256()
    with pa.ipc.new_stream(pa.PythonFile(_Hashing(content), "w"), table.schema) as stream:
        stream.write_table(table)
    name, digest = f"data frame {content.hexdigest()[:12]}", _digest(content.hexdigest(), options)
    return [Log(name, table, table.nbytes, None, digest, frame_pieces(len(table)))]


def identified(logs: Sequence[Log], options: EventOptions, receipts: Receipts) -> list[Log]:
    """The logs, each with a digest."""
    unknown = [log for log in logs if not log.digest]
    jobs = [
        # Without a stamp, nothing shows that an earlier run saw the same content.
        ((log.source, number, log.size), [log.name, log.stamp or secrets.token_hex(), number])
        for log in unknown
        for number in range(range_count(log.size))
    ]
    here = are_near(unknown, receipts.writer.store)
    read = iter(
        succeeded(receipts.outcomes(stretch, Stretch, jobs, options.encoding, label="hash", here=here))
    )
    found = []
    for log in logs:
        if not log.digest:
            stretches = list(islice(read, range_count(log.size)))
            digest = _digest([each.digest for each in stretches], options)
            log = replace(log, digest=digest, pieces=file_pieces(stretches, log.size))
        found.append(log)
    return found


def are_near(logs: Sequence[Log], store: str) -> bool:
    """Whether this process should read the logs: they are small, or they or the store are only here."""
    private = is_private(store) or any(
        not isinstance(log.source, str) or is_private(log.source) for log in logs
    )
    return private or sum(log.size or 0 for log in logs) <= SMALL_BYTES


def _file(path: str, options: EventOptions, known: dict[str, Input]) -> Log:
    name = shown(path)
    if is_url(path) and "?" in path:  # the query may be a secret, and may be all that tells two files apart
        name += "#" + hashlib.sha256(path.partition("?")[2].encode()).hexdigest()[:12]
    stamp, size = _stamp(path, options)
    old = known.get(name)
    return Log(name, path, size, stamp, old.digest if old and stamp and old.stamp == stamp else "")


def _stamp(path: str, options: EventOptions) -> tuple[str | None, int | None]:
    """The file's stamp, if its file system shows changes, and its size."""
    found = details(path)
    if found is None:
        raise DataError(f"{shown(path)}: there is no such file. Check the path.")
    if found["type"] != "file":
        raise DataError(f"{shown(path)} is not a regular file. Save its content to one first.")
    marks = [str(found[key]) for key in _CHANGE_MARKS if key in found]
    return _digest([found["size"], *marks], options) if marks else None, found["size"]


def _digest(facts: Any, options: EventOptions) -> str:
    """With the options under which the same file gives other events."""
    chosen = options.model_dump(include=_CHOOSING_ROWS, exclude_defaults=True)
    return hashlib.sha256(json.dumps([facts, chosen], sort_keys=True).encode()).hexdigest()[:32]


class _Hashing:
    """A file that only feeds what is written to a hash."""

    closed = False

    def __init__(self, content: Any) -> None:
        self.write = content.update
