"""From event logs to an event store."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import Location, shown
from tensorthaw.ingest import inputs
from tensorthaw.ingest.build.generation import Generation
from tensorthaw.ingest.history import recovery
from tensorthaw.ingest.history.ledger import Ledger
from tensorthaw.ingest.history.read_plan import ReadPlan
from tensorthaw.ingest.history.request import Feed, Request, make_request, shaping_options
from tensorthaw.ingest.history.update import StoreUpdate
from tensorthaw.ingest.inputs import Log
from tensorthaw.ingest.keywords import EventKeywords, with_event_keywords
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.name_tables import read_names
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.staging.blobs import Receipts
from tensorthaw.ingest.staging.survey import Survey
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import FORMAT, Manifest, Names, Rows
from tensorthaw.store.events.names import named
from tensorthaw.store.events.read import OTHER, tensor_of
from tensorthaw.store.events.transaction import Transaction
from tensorthaw.store.events.writer import Writer
from tensorthaw.tensor import Tensor

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ingested:
    """The whole store, and what became of the rows that this call read."""

    tensor: Tensor
    rows_kept: int = 0
    rows_rejected: int = 0
    rows_filtered: int = 0
    notes: tuple[str, ...] = ()
    """What the user should know. Each was also logged as a warning."""
    added: int = 0
    replaced: int = 0
    dropped: int = 0
    """How many events the tensor has gained, has had replaced by others, and has lost."""

    @property
    def rows_read(self) -> int:
        return self.rows_kept + self.rows_rejected + self.rows_filtered


@with_event_keywords
def ingest_events(
    paths: Any,
    store: Location,
    *,
    modes: str | Sequence[str] = (),
    time: str | Sequence[str] = (),
    **options: Unpack[EventKeywords],
) -> Tensor:
    """Count the events of a log into a sparse tensor, and save it as a store.

    The store gets all of the events or stays as it was. With `append` it keeps those that it has, and takes
    of each file only what is new. docs/events.md has the rules.

    Parameters
    ----------
    paths : path, list of paths or data frame
        Files, folders, globs or Delta tables, on a disk or at URLs, in any format of docs/formats.md.
    store : path
        The Zarr store to write.
    modes : str or list of str
        The columns that label an event, one a mode. Default: none, for a single series.
    time : str or list of str
        The time column, or up to three that spell the time together. Default: none, for a log with no time.
    **options

    Returns
    -------
    Tensor
        All the store's events, with the `modes` and then "time". Entries are read when they are needed.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("log.csv").write_text("who,when\\nann,2024-03-04 09:15\\nbob,2024-03-04 11:05\\n")
    >>> x = tt.ingest_events("log.csv", "log.zarr", modes=["who"], time="when", resolution="1h")
    >>> x.dims, x.shape
    (('who', 'time'), (2, 3))
    """
    done = ingest(paths, store, EventOptions.of(modes=modes, time=time, **options))
    _log.info("Events: %d added, %d replaced, %d dropped", done.added, done.replaced, done.dropped)
    return done.tensor


def ingest(paths: Any, store: Location, options: EventOptions, feed: Feed | None = None) -> Ingested:
    """`ingest_events`, with the account of the rows. The store gets all of the events or stays as it was.

    With a job's `feed`, `paths` are the files that it has now, and may be none.
    """
    transaction = Transaction(store, mend=True, claimed=feed is not None)
    logs = inputs.list_logs(paths, options) if feed is None or paths else []
    ledger, request, mending = recovery.check_store(
        transaction, make_request(transaction.base, logs, options, feed, store)
    )
    with transaction:
        plan, survey, update = _read(ledger, request, transaction.writer)
        rows, survey.readings = sum((each.rows for each in survey.readings), Rows()), update.readings
        manifest, written = _next_manifest(transaction, plan, survey, update)
        fresh = [manifest.parts[each.log.digest] for each in update.readings] if written else []
        hidden = sum(part.hidden for part in fresh)
        rows += Rows(kept=-hidden, filtered=hidden)
        if not manifest.events:
            raise _no_events(logs, rows, ledger)
        tensor = tensor_of(transaction.store, manifest)
        if (
            mending
            or manifest.model_copy(update={"generation": transaction.generation - 1}) != transaction.base
        ):
            transaction.commit(manifest)

    notes = [*mending, *update.notes, *survey.notes, *(_label_notes(written) if written else ())]
    notes += _name_notes(transaction.store, manifest)
    for reading in update.readings:
        if file := manifest.parts[reading.log.digest].rejected:
            notes.append(
                f"{reading.log.name}: {reading.rows.rejected:,} of {reading.rows.read:,} rows can't be read "
                f"and were rejected. See {shown(store)}/{file.path}."
            )
    for note in notes:
        _log.warning("%s", note)
    counts = update.counts(manifest.parts)
    return Ingested(tensor, rows.kept, rows.rejected, rows.filtered, tuple(notes), *counts)


def _read(ledger: Ledger, request: Request, writer: Writer) -> tuple[ReadPlan, Survey, StoreUpdate]:
    """Read what is new. If that doesn't suit what the old events have settled, try to read all anew."""
    options, base = request.options, None if request.anew else ledger.manifest
    # Hidden rows count in pooling and in the ranges of ordered modes, so with those `end` must first move.
    plain = not (options.steps or options.top or options.min_count)
    moved = bool(ledger.manifest and ledger.manifest.period[1] not in (None, options.end))
    request = replace(
        request, keeps_later_rows=bool(options.end and not request.forgets and (plain or moved))
    )
    scanning = options.model_copy(update={"end": None}) if request.keeps_later_rows else options

    def read_logs(plan: ReadPlan, base: Manifest | None) -> Survey:
        survey = Survey([read.log for read in plan.reads], scanning, base, Receipts(writer), plan.staying)
        if base or any(reading.runs for reading in survey.readings):
            survey.modes()
        return survey

    plan = ReadPlan(ledger, request, Receipts(writer))
    try:
        survey = read_logs(plan, base)
    except (ConfigError, DataError) as error:
        knows_step = base and (options.resolution or base.anchor is not None)
        if not (base and knows_step and (isinstance(error, ConfigError) or base.modes[-1].step)):
            raise
        try:
            plan = ReadPlan(ledger, replace(request, anew=str(error).partition(". ")[0]), Receipts(writer))
            survey = read_logs(plan, None)
            return plan, survey, StoreUpdate(plan, survey, writer)
        except ConfigError:
            raise error from None
    return plan, survey, StoreUpdate(plan, survey, writer)


def _next_manifest(
    transaction: Transaction, plan: ReadPlan, survey: Survey, update: StoreUpdate
) -> tuple[Manifest, Generation | None]:
    """Write the events that change, if any do."""
    options, feed, writer = plan.request.options, plan.request.feed, transaction.writer
    base, kept = None if plan.request.anew else plan.ledger.manifest, update.kept
    facts: dict[str, Any] = {
        "format": FORMAT,
        "generation": transaction.generation,
        "inputs": update.inputs,
        "contents": update.contents,
        "period": (options.start, options.end),
        "names": _names(options, base, writer),
        "origin": feed.origin if feed else base and base.origin,
    }
    if (
        base
        and not (update.readings or plan.request.mending)
        and (kept, facts["period"]) == (base.parts, base.period)
    ):
        return base.model_copy(update=facts), None
    if not any(part.rows.kept for part in kept.values()) and not any(it.runs for it in update.readings):
        return Manifest(modes=[], labels={}, segments=[], **facts), None
    written = Generation(survey, options, base, kept, writer, update.pruning or plan.request.mending)
    manifest = Manifest(
        modes=written.modes,
        labels={name: labels.pieces for name, labels in written.labels.items()},
        segments=written.segments,
        settings=shaping_options(options),
        options=options.for_new_events(feed.masks if feed else {}),
        anchor=survey.anchor,
        parts=written.parts,
        **facts,
    )
    return manifest, written


def _names(options: EventOptions, base: Manifest | None, writer: Writer) -> dict[str, Names]:
    tables = {}
    for name, table in read_names(options).items():
        if (old := base.names.get(name) if base else None) and old.digest == table.digest:
            tables[name] = old
        else:
            ids, names = writer.add_index("id", table.ids), writer.add_index("name", table.names)
            tables[name] = Names(digest=table.digest, ids=ids, names=names)
    return tables


def _no_events(logs: list[Log], rows: Rows, ledger: Ledger) -> DataError:
    if not rows.read and (ledger.live or not logs or any(log.is_file and log.source.keys for log in logs)):
        return DataError(
            f"{shown(ledger.store)}: no event would be left. Check the input, start, end and where."
        )
    name = logs[0].name + (f" and the {len(logs) - 1:,} other inputs" if logs[1:] else "")
    if not rows.read:
        return DataError(f"{name}: there are no rows, so the tensor would be empty.")
    return DataError(
        f"{name}: no event is left, as {rows.filtered:,} rows are filtered out and {rows.rejected:,} "
        "can't be read. Check start, end, where, self_loops and time_format."
    )


def _name_notes(store: str, manifest: Manifest) -> Iterator[str]:
    for name, table in manifest.names.items():
        labels, ids = chunks.joined(store, *manifest.labels[name]), chunks.joined(store, table.ids)
        if (named(labels, ids, chunks.joined(store, table.names)) == labels).all():
            yield (
                f"{quoted(name)} has labels such as {quoted(labels[0])}, and none is among the ids of its "
                f"table of names, such as {quoted(ids[0])}. Check the table's column of ids."
            )


def _label_notes(written: Generation) -> Iterator[str]:
    for name, labels in written.labels.items():
        if pair := " and ".join(map(quoted, labels.lookalikes)):
            yield f"{quoted(name)} has labels that look alike, such as {pair}. They are kept apart."
    for name, choice in written.choices.items():
        if choice.rare:
            yield (
                f"{quoted(name)} has {choice.rare:,} of its {choice.common.length + choice.rare:,} labels "
                f"pooled as {quoted(OTHER)}. Their count in the kept rows is {choice.mentions:,}."
            )
