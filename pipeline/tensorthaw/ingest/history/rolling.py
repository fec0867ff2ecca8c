"""Rolling exports. Each window gives way to the next after the slice in which that begins."""

from __future__ import annotations

import numpy as np

from tensorthaw.ingest.history.period import PeriodFilter
from tensorthaw.store.events.entries import Entries, read_entries
from tensorthaw.store.events.manifest import Array, Content, Manifest, Part
from tensorthaw.store.events.writer import Writer


def counted_rows(content: Content, window: PeriodFilter, instants: np.ndarray) -> np.ndarray:
    """Which of a content's rows are held by neither the window before it nor the one after."""
    ticks, seconds = window.ticks_of(instants), instants // window.second
    keep = np.ones(len(instants), bool)
    if content.follows:
        first, start, last = content.follows
        keep = (ticks > window.tick(start * window.second)) | (seconds < first) | (seconds > last)
    if content.precedes:
        keep &= (seconds < content.precedes[0]) | (seconds > content.precedes[1])
    return keep if content.until is None else keep & (ticks <= window.tick(content.until * window.second))


def truncate(part: Part, until: int, window: PeriodFilter, manifest: Manifest, writer: Writer) -> Part:
    """A stored part without its events after the slice of that second.

    A cell of added values doesn't say how many rows it has, so then each counts as one.
    """
    first, last = part.extent.get("time", (0, 0))
    if not part.extent or last <= (edge := window.tick(until * window.second)):
        return part
    pieces = [
        entries[(entries.parts == part.number) & (entries.coords[-1] <= edge)]
        for segment in manifest.segments
        if first <= edge and segment.holds(part) and segment.first <= edge
        for entries in read_entries(writer.store, segment, first, edge + 1)
    ]
    if not any(map(len, pieces)):
        empty = {name: _tally(np.zeros(0), writer) for name in part.tallies}
        return _with_rows(part, 0, extent={}, tallies=empty)
    entries = Entries.join(pieces)
    columns = list(zip(manifest.modes, entries.coords, strict=True))
    weights = entries.amounts if window.options.value is None else np.ones(len(entries))
    if window.options.undirected:
        one, other = (entries.coords[window.options.modes.index(name)] for name in window.options.ends)
        weights = weights * (one <= other)
    extent = {mode.name: (int(at.min()), int(at.max())) for mode, at in columns if mode.name in part.extent}
    tallies = {}
    for name in part.tallies:
        places = [at for mode, at in columns if mode.labels == name]
        tallies[name] = _tally(np.bincount(np.concatenate(places), np.tile(weights, len(places))), writer)
    return _with_rows(part, int(weights.sum()), extent=extent, tallies=tallies)


def _with_rows(part: Part, kept: int, **changes: object) -> Part:
    return part.model_copy(update={"rows": part.rows.model_copy(update={"kept": kept}), **changes})


def _tally(counts: np.ndarray, writer: Writer) -> tuple[Array, Array]:
    used = np.flatnonzero(counts)
    columns = {"place": ("index", used), "count": ("index", counts[used].astype(np.int64))}
    arrays = writer.add_group("labels", columns)
    return arrays["place"], arrays["count"]
