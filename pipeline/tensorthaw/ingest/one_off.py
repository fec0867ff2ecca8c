"""Reading logs once, as a store's logs were read, without adding them to that store."""

from __future__ import annotations

import secrets
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from tensorthaw.filesystem.files import Files
from tensorthaw.ingest.build.generation import Generation
from tensorthaw.ingest.inputs import Log, identify, should_read_here
from tensorthaw.ingest.lake.pruning import ruled_out
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers.columns import Batch
from tensorthaw.ingest.staging.blobs import Receipts
from tensorthaw.ingest.staging.pieces import WHOLE, Piece
from tensorthaw.ingest.staging.survey import Survey
from tensorthaw.store.events.manifest import Manifest, Mode, digest
from tensorthaw.store.events.read import tensor_of
from tensorthaw.store.events.writer import Writer
from tensorthaw.tensor import Tensor

_LOG, _ROW = "(log)", "(row)"


@dataclass(frozen=True)
class OneOff:
    """The logs' events, or None if no row was kept, and what the user should know of how they were read."""

    x: Tensor | None
    notes: list[str]


@contextmanager
def read_events(logs: Sequence[Log], options: EventOptions, like: Manifest) -> Iterator[OneOff]:
    """The tensor of the logs, in a temporary store. `like` has the modes, and settles doubtful cells."""
    excluded = ruled_out([log.source for log in logs if log.is_file], options)
    logs = [log for log in logs if not (log.is_file and log.source in excluded)]
    with _scratch(in_memory=should_read_here(logs, "")) as writer:
        distinct = {log.digest: log for log in identify(logs, options, Receipts(writer))}
        yield _tensor(Survey(list(distinct.values()), options, like, Receipts(writer)), options, writer)


def read_rows(logs: Sequence[Log], options: EventOptions, like: Manifest) -> tuple[OneOff, np.ndarray, int]:
    """`read_events` in memory, with two first modes that keep the entries of different rows apart.

    Also returns the number of each entry's row, and how many rows the logs have in all.
    """
    excluded = ruled_out([log.source for log in logs if log.is_file], options)
    logs = identify(logs, options, None)
    numbered = [
        _Numbered(**vars(replace(log, pieces=[WHOLE], digest=digest([log.digest, k]))), number=k)
        for k, log in enumerate(logs)
        if not (log.is_file and log.source in excluded)
    ]
    extra = [Mode(name=name, step=1.0) for name in (_LOG, _ROW)]
    with_rows = options.model_copy(
        update={
            "modes": [_LOG, _ROW, *options.modes],
            "ordered": {_LOG: 1.0, _ROW: 1.0, **options.steps},
            "shared_labels": options.ends if options.shared or not options.self_loops else False,
        }
    )
    with _scratch(in_memory=True) as writer:
        like = like.model_copy(update={"modes": [*extra, *like.modes]})
        survey = Survey(list(numbered), with_rows, like, Receipts(writer))
        read = _tensor(survey, with_rows, writer)
        block = read.x.block().to_sparse() if read.x else None
        axes = [axis.loaded() for axis in read.x.axes] if read.x else []
    counts = {log.number: it.rows.read for log, it in zip(numbered, survey.readings, strict=True)}
    starts = np.cumsum([0, *(counts[k] if k in counts else _count(it, options) for k, it in enumerate(logs))])
    if read.x is None or block is None:
        return read, np.zeros(0, np.int64), int(starts[-1])
    log, row = (
        axis.take(at).astype(np.int64) for axis, at in zip(read.x.axes[:2], block.coords, strict=False)
    )
    return replace(read, x=Tensor.of(block, axes)), starts[log] + row, int(starts[-1])


@dataclass(frozen=True)
class _Numbered(Log):
    """A log with two more columns: its own number, and each row's. Rows that are broken have numbers too."""

    number: int = 0

    def batches(self, piece: Piece, options: EventOptions) -> Generator[Batch, None, None]:
        steps = {name: step for name, step in options.steps.items() if name not in (_LOG, _ROW)}
        own = options.model_copy(update={"modes": options.modes[2:], "ordered": steps})
        batches, count = list(super().batches(piece, own)), 0
        # A reader may report a broken line in another batch than its neighbours'.
        broken = np.sort([line for batch in batches for line, _ in batch.broken])
        for batch in batches:
            size = len(batch.lines)
            rows = count + np.arange(size) + (np.searchsorted(broken, batch.lines) if len(broken) else 0)
            count += size
            table = batch.table.append_column(_LOG, pa.array(np.full(size, self.number)))
            yield replace(batch, table=table.append_column(_ROW, pa.array(rows)))


def _count(log: Log, options: EventOptions) -> int:
    return sum(len(batch.lines) + len(batch.broken) for batch in log.batches(WHOLE, options))


@contextmanager
def _scratch(in_memory: bool) -> Iterator[Writer]:
    token = secrets.token_hex(6)
    if in_memory:
        try:
            yield Writer(f"memory://tensorthaw-{token}/events", 1, token)
        finally:
            Files(f"memory://tensorthaw-{token}").remove(["events"])
        return
    with TemporaryDirectory() as folder:
        Files(folder).put({"zarr.json": b""})  # by which a worker knows that it sees the folder
        yield Writer(folder, 1, token)


def _tensor(survey: Survey, options: EventOptions, writer: Writer) -> OneOff:
    notes = [note for reading in survey.readings for note in reading.notes()]
    notes += [
        f"{it.log.name}: {it.rows.rejected:,} of {it.rows.read:,} rows can't be read and were left out."
        for it in survey.readings
        if it.rows.rejected
    ]
    if not any(reading.runs for reading in survey.readings):
        return OneOff(None, notes)
    written = Generation(survey, options, None, {}, writer, pruning=False)
    labels = {name: each.pieces for name, each in written.labels.items()}
    manifest = Manifest(generation=1, modes=written.modes, labels=labels, segments=written.segments)
    return OneOff(tensor_of(writer.store, manifest), notes)
