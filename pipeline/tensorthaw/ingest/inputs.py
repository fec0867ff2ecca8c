"""The inputs of an ingest, and the digests by which a store knows them."""

from __future__ import annotations

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from tensorthaw.configuration import limits
from tensorthaw.errors import RetryableError
from tensorthaw.filesystem.location import is_private, is_url, shown
from tensorthaw.ingest.lake.input_file import InputFile
from tensorthaw.ingest.lake.rows import read_input
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.paths import expand
from tensorthaw.ingest.readers.columns import Batch
from tensorthaw.ingest.readers.dispatch import frame_columns, is_cuttable, is_frame, read_table
from tensorthaw.ingest.staging.blobs import Receipts
from tensorthaw.ingest.staging.pieces import (
    CHECKSUM_LETTERS,
    WHOLE,
    Piece,
    RangeSummaries,
    file_pieces,
    frame_pieces,
    pieces_after,
    prefix_digests,
    range_count,
    resume_point,
    summarize_ranges,
)
from tensorthaw.store import tasks
from tensorthaw.store.events.manifest import Content, Rows, digest

_NO_ROWS = Rows()
_CHOOSING_ROWS = {"time", "time_format", "year", "decimal", "encoding", "sheet", "where"}
_CHOOSING_ROWS |= {"format", "pattern", "separator", "file_column"}


@dataclass(frozen=True)
class Log:
    """One file or data frame of events. What follows `scope` is known once it has been through `identify`."""

    name: str
    source: Any
    size: int | None
    stamp: str | None
    scope: str = ""
    """A digest of what tells its events from those of a file with the same bytes."""
    key: str = ""
    """Of its content and its scope."""
    ranges: Sequence[str] = ()
    """The digests of the ranges of its decompressed bytes."""
    length: int | None = None
    """How many those are."""
    head: str = ""
    resume: tuple[int, int] | None = None
    """The bytes and the lines up to the end of its last whole line."""
    digest: str = ""
    """Of its key and of how it is read: the key of its part."""
    pieces: Sequence[Piece] = ()
    before: Rows = _NO_ROWS
    """If its pieces are only its tail, the rows before them."""

    @property
    def is_file(self) -> bool:
        return isinstance(self.source, str)

    @property
    def table(self) -> str | None:
        """The Delta table that lists it."""
        return shown(self.source.table) if self.is_file and self.source.table else None

    def batches(self, piece: Piece, options: EventOptions) -> Generator[Batch, None, None]:
        """The rows of a piece. Of a tail, `WHOLE` is the whole tail."""
        if not self.is_file:
            return read_table(self.source, piece)
        if piece == WHOLE and self.pieces:
            piece = self.pieces[0]._replace(stop=None)
        if self.resume and piece.stop is None:  # a live log may have grown since it was hashed
            piece = piece._replace(stop=self.length)
        return read_input(self.source, options, piece)

    def check_unchanged(self, options: EventOptions) -> None:
        """Refuse a file that has changed since it was listed, unless it is plain text that has only grown."""
        if not self.is_file or self.source.refreshed().mark == self.source.mark:
            return
        plain = self.resume and self.length == self.source.size
        if not plain or prefix_digests((self.source, self.ranges, [self.length or 0])) != [list(self.ranges)]:
            raise RetryableError(f"{self.name} changed while it was read. Ingest it once it is complete.")

    def up_to(self, key: str, content: Content) -> Log:
        """Its start, which is the content with that key."""
        facts: dict[str, Any] = {"length": content.size, "head": content.head, "resume": content.resume}
        return replace(self, key=key, digest=digest([self.digest, key]), pieces=[WHOLE], **facts)

    def tail(self, resume: tuple[int, int], before: Rows) -> Log:
        """Its rows after so many bytes and lines."""
        pieces = pieces_after(self.pieces, *resume)
        size = max((self.size or 0) - resume[0], 1) if self.size == self.length else self.size
        return replace(self, size=size, digest=digest([self.digest, resume]), pieces=pieces, before=before)


def list_logs(source: Any, options: EventOptions) -> list[Log]:
    """The logs that `source` means. No file is read."""
    if not is_frame(source):
        return [file_log(file, options) for file in expand(source)]
    table = frame_columns(source, options.columns, "The data frame", options)
    content = hashlib.sha256()
    with pa.ipc.new_stream(pa.PythonFile(_Hashing(content), "w"), table.schema) as stream:
        stream.write_table(table)
    key = content.hexdigest()
    log = Log(f"data frame {key[:12]}", table, table.nbytes, None, ranges=[key])
    return [_with_key(log, options, frame_pieces(len(table)))]


def identify(logs: Sequence[Log], options: EventOptions, receipts: Receipts | None) -> list[Log]:
    """The logs, each with its key and its pieces. Without `receipts`, this process reads them."""
    unknown = [log for log in logs if not log.key]
    jobs = [
        # Without a stamp, nothing shows that an earlier run saw the same content.
        (
            (log.source, number, log.size),
            [log.name, log.stamp or secrets.token_hex(), number, options.encoding],
        )
        for log in unknown
        for number in range(range_count(log.size))
    ]
    if receipts:
        here = should_read_here(unknown, receipts.writer.store)
        outcomes = receipts.outcomes(
            summarize_ranges, RangeSummaries, jobs, options.encoding, label="hash", here=here
        )
    else:
        outcomes = tasks.outcomes(
            summarize_ranges, [job for job, _ in jobs], options.encoding, label="hash", here=True
        )
    read, found = iter(tasks.succeeded(outcomes)), []
    for log in logs:
        if not log.key:
            some = list(islice(read, range_count(log.size)))
            ranges = [each for job in some for each in job.ranges if each.size]
            pieces = [WHOLE] if some[0].packed else file_pieces(ranges, log.size)
            if pieces[1:] and not ranges[0].groups and not is_cuttable(log.source, options):
                pieces = [WHOLE]
            log = replace(
                log,
                ranges=[each.digest for each in ranges],
                length=sum(each.size for each in ranges),
                head="".join(each.head for each in ranges),
                resume=resume_point(ranges),
            )
            log = _with_key(log, options, pieces)
        found.append(log)
    return found


def _with_key(log: Log, options: EventOptions, pieces: Sequence[Piece]) -> Log:
    key = digest([log.ranges, log.scope])
    reading = [options_digest(options), options.start, options.end, options.aliases, options.optional]
    return replace(log, key=key, digest=digest([key, reading]), pieces=pieces)


def find_prefixes(logs: Sequence[Log], contents: Mapping[str, Content], store: str) -> dict[str, list[str]]:
    """By a log's key, the keys of the contents and of the other logs that it starts with, shortest first."""
    sizes: dict[tuple[str, str], set[int]] = defaultdict(set)
    for scope, head, size in [
        *((each.scope, each.head, each.size) for each in contents.values()),
        *((log.scope, log.head, log.length) for log in logs),
    ]:
        sizes[scope, head].add(size or 0)
    keys, jobs = {*contents, *(log.key for log in logs)}, {}
    for log in logs:
        heads = (log.head[:end] for end in range(0, len(log.head) + 1, CHECKSUM_LETTERS))
        likely = {size for head in heads for size in sizes.get((log.scope, head), ())}
        if shorter := sorted(size for size in likely if 0 < size < (log.length or 0)):
            jobs[log.key] = log, (log.source, log.ranges, shorter)
    here = should_read_here([log for log, _ in jobs.values()], store)
    hashed = tasks.run(prefix_digests, [job for _, job in jobs.values()], label="hash", here=here)
    return {
        log.key: [key for ranges in found if (key := digest([ranges, log.scope])) in keys]
        for (log, _), found in zip(jobs.values(), hashed, strict=True)
    }


def should_read_here(logs: Iterable[Log], store: str) -> bool:
    """Whether this process should read the logs: they are small, or they or the store are only here."""
    logs = list(logs)
    private = is_private(store) or any(not log.is_file or is_private(log.source) for log in logs)
    return private or sum(log.size or 0 for log in logs) <= limits().local_input_bytes


def file_name(path: str) -> str:
    """The name under which a store knows a file."""
    if is_url(path) and "?" in path:  # the query may be a secret, and may be all that tells two files apart
        return f"{shown(path)}#{hashlib.sha256(path.partition('?')[2].encode()).hexdigest()[:12]}"
    return str(shown(path))


def are_namesakes(name: str, other: str) -> bool:
    """Whether two files differ only in their folders, as the logs of two hosts do."""
    return name != other and os.path.basename(name) == os.path.basename(other)


def file_log(file: InputFile, options: EventOptions) -> Log:
    name = file_name(file)
    label = options.file_label(name)
    scope = digest([file.scope, label]) if file.scope or label is not None else ""
    return Log(name, file, file.size, digest(file.mark) if file.mark else None, scope)


def options_digest(options: EventOptions) -> str:
    """Of the options under which the same file gives other events, but for `start` and `end`."""
    return digest(options.model_dump(include=_CHOOSING_ROWS, exclude_defaults=True))


class _Hashing:
    """A file that only feeds what is written to a hash."""

    closed = False

    def __init__(self, content: Any) -> None:
        self.write = content.update
