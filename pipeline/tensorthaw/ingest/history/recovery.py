"""What a damaged store has lost, and what of a whole one no file could restore."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensorthaw.filesystem.location import absolute, shown
from tensorthaw.ingest.history.ledger import Ledger
from tensorthaw.ingest.history.request import Request
from tensorthaw.ingest.options import EventOptions
from tensorthaw.store.events.health import chunk_checksums, damaged_files
from tensorthaw.store.events.manifest import Array, manifest_key, marker, newest_whole
from tensorthaw.store.events.transaction import Transaction


def check_store(transaction: Transaction, request: Request) -> tuple[Ledger, Request, list[str]]:
    """The ledger of what is whole in the store, the request to read the rest again, and notes on that."""
    store, manifest, feed = transaction.store, transaction.base, request.feed
    notes, latest, folder = [], transaction.generation - 1, feed.folder if feed else None
    if latest and (manifest.generation if manifest else 0) < latest:
        notes.append(
            f"{shown(store)}: {manifest_key(latest)} is damaged, so the store was made again from "
            f"{'the manifest before it and ' if manifest else ''}the files. Events that only "
            f"{'the last write had added' if manifest else 'the store had'} are lost if their files are gone."
        )
    elif manifest and (transaction.restored or marker(store) is None):
        notes.append(f"{shown(store)}: a damaged manifest or zarr.json was restored. No event was lost.")
    replacing = request.anew and not feed
    damaged = (
        set()
        if manifest is None or replacing
        else set(damaged_files(store, manifest, bool(feed and feed.forced)))
    )
    if manifest is None or not damaged:
        return Ledger(store, manifest, folder, request.logs), request, notes

    def among(arrays: Sequence[Array]) -> str | None:
        return next((key for array in arrays for key in chunk_checksums(array) if key in damaged), None)

    spoilt = [(segment, key) for segment in manifest.segments if (key := among(segment.arrays))]
    damage = {
        name: key for segment, key in spoilt for name, part in manifest.parts.items() if segment.holds(part)
    }
    damage |= {
        name: key
        for name, part in manifest.parts.items()
        if (key := among([array for pair in part.tallies.values() for array in pair]))
    }
    if key := among([piece for pieces in manifest.labels.values() for piece in pieces]):
        damage, request = dict.fromkeys(manifest.parts, key), replace(request, anew=f"{key} is damaged")
    whole = {
        "segments": [segment for segment in manifest.segments if not among(segment.arrays)],
        "names": {name: it for name, it in manifest.names.items() if not among([it.ids, it.names])},
        "parts": {
            name: part.model_copy(update={"rejected": None})
            if part.rejected and part.rejected.path in damaged
            else part
            for name, part in manifest.parts.items()
        },
    }
    notes.append(
        f"{shown(store)}: {min(damaged)} was missing or damaged, so the store was mended from the files."
    )
    ledger = Ledger(store, manifest.model_copy(update=whole), folder, request.logs)
    return ledger, replace(request, damage=damage, mending=True), notes


def count_irreplaceable(store: str, files: Sequence[str]) -> int:
    """How many of a store's events are neither in the files that it knows nor in `files`."""
    ledger = Ledger(absolute(store), newest_whole(store))
    safe = ledger.in_files(ledger.live, EventOptions.model_construct(), files)
    return ledger.rows(ledger.live.keys() - safe).kept
