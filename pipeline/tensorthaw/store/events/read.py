"""Opening and describing an event store."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from tensorthaw.axes import OTHER, Axis, Calendar, Cycle, Labels, Steps
from tensorthaw.axes.stored import StoredLabels
from tensorthaw.configuration import limits
from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import Location, absolute, is_url, shown
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution
from tensorthaw.store.events import chunks
from tensorthaw.store.events.labels import labels_at
from tensorthaw.store.events.manifest import KIND, Manifest, Mode, Rows, generations, marker, newest
from tensorthaw.store.events.names import named
from tensorthaw.store.events.segments import Segments
from tensorthaw.store.events.timeless import without_time
from tensorthaw.tensor import Tensor


def is_event_store(path: Location) -> bool:
    """Whether an ingest has written to `path`, be the store whole or not."""
    return marker(path) is not None or (not is_url(path) and bool(generations(path)))


def open_events(path: Location) -> Tensor:
    """The store's latest generation. Entries, and a long mode's labels, are read when they are needed."""
    return tensor_of(absolute(path), _committed(path))


def tensor_of(store: str, manifest: Manifest) -> Tensor:
    """The generation that `manifest` describes."""
    labels = cache(lambda name: chunks.joined(store, *manifest.labels[name]))
    x = Tensor(Segments(store, manifest), [_axis(store, manifest, mode, labels) for mode in manifest.modes])
    return without_time(x) if manifest.modes[-1].is_timeless else x


def describe(path: Location, verify: bool = False) -> dict[str, Any]:
    """What the store holds, as JSON values, from the manifest alone. `verify` checks every checksum too."""
    manifest = _committed(path)
    if verify:
        for array in manifest.arrays:
            chunks.fetch(path, {f"{array.path}/c/{k}": crc for k, crc in enumerate(array.checksums)})
        chunks.fetch(path, {file.path: file.checksum for file in manifest.rejected})
    time = manifest.modes[-1]
    first, last = map(str, ticked(time)[[0, -1]]) if time.width else (None, None)
    parts, events = [part.rows for part in manifest.parts.values()], manifest.events
    rejected = sum(it.rejected for it in parts)
    rows = Rows(kept=events, rejected=rejected, filtered=sum(it.read for it in parts) - rejected - events)
    modes = [mode for mode in manifest.modes if not mode.is_timeless]
    return {
        "kind": KIND,
        "format": manifest.format,
        "generation": manifest.generation,
        "dims": [mode.name for mode in modes],
        "shape": [len(mode.span) for mode in modes],
        "resolution": time.width,
        "timezone": time.timezone,
        "first": first,
        "last": last,
        "entries": sum(segment.values.length for segment in manifest.segments),
        "segments": len(manifest.segments),
        "inputs": list(manifest.inputs),
        "rows_read": rows.read,
        **{f"rows_{name}": count for name, count in rows},
        "rejected_files": [file.path for file in manifest.rejected],
        "verified": verify,
    }


def _committed(path: Location) -> Manifest:
    manifest = newest(path)
    if manifest is None and is_event_store(path):
        raise DataError(
            f"{shown(path)} has no manifest: its ingest has not finished. Ingest the events again."
        )
    if manifest is None:
        raise DataError(f"{shown(path)} is not an event store. Check the path.")
    return manifest


def _axis(store: str, manifest: Manifest, mode: Mode, labels: Callable[[str], np.ndarray]) -> Axis:
    if mode.labels is None:
        axis = ticked(mode)
    elif len(mode.span) > limits().model_labels and not (
        mode.pooled or mode.label_type or mode.windows or mode.labels in manifest.names
    ):
        read = partial(labels_at, store, manifest.labels[mode.labels], mode.common)
        axis = StoredLabels(mode.name, len(mode.span), read)
    else:
        values = labels(mode.labels)
        if mode.common:
            values = np.append(
                values[chunks.joined(store, mode.common)], np.array([OTHER] * mode.pooled, object)
            )
        if table := manifest.names.get(mode.labels):
            values = named(values, chunks.joined(store, table.ids), chunks.joined(store, table.names))
        axis = Labels(mode.name, values.astype(mode.label_type) if mode.label_type else values)
    return axis.coarsen(Partition(chunks.joined(store, mode.windows))) if mode.windows else axis


def ticked(mode: Mode) -> Axis:
    """The axis of a mode whose coordinates are ticks."""
    if mode.cycle:
        period, phase = map(Resolution.parse, mode.cycle)
        return Cycle(mode.name, mode.size, mode.first, period=period, phase=phase, timezone=mode.timezone)
    if mode.resolution is not None:
        return Calendar(mode.name, mode.size, mode.first, Resolution.parse(mode.resolution), mode.timezone)
    step = mode.step or 1.0
    return Steps(mode.name, mode.size, mode.first, int(step) if step.is_integer() else step)
