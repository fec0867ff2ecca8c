"""Giving each label its place.

Tasks gather the runs' labels up a tree and hand their places back down it. So no label passes through the
client, and no later task needs the whole set.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.configuration import limits
from tensorthaw.ingest.parsing.labels import lookalikes, order, union, without_point
from tensorthaw.ingest.staging import blobs as staging
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.store import tasks
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Array
from tensorthaw.store.events.writer import Writer

_FAN_IN = 4
_PLACE = np.dtype("<i4")

Places = dict[Blob, Blob]
"""For each staged table of labels, their staged places."""


@dataclass(frozen=True)
class LabelSet:
    """The labels of one mode, or of several that share them."""

    pieces: list[Array]
    lookalikes: list[str]

    def __len__(self) -> int:
        return sum(piece.length for piece in self.pieces)


def number(
    found: dict[str, list[Blob]], stored: dict[str, list[Array]], writer: Writer, here: bool
) -> tuple[dict[str, LabelSet], Places]:
    """Add to each `stored` set the new labels among those `found`."""
    jobs = [(name, group) for name, blobs in found.items() for group in _groups(blobs)]
    if len(jobs) == len(found):
        extended = tasks.run(
            _extend, [(*job, stored.get(job[0], [])) for job in jobs], writer, label="labels", here=here
        )
        sets, placed = (
            dict(zip(found, (each for each, _ in extended), strict=True)),
            [some for _, some in extended],
        )
    else:
        gathered = tasks.run(_gather, jobs, writer, label="labels", here=here)
        unions: dict[str, list[Blob]] = {name: [] for name in found}
        for (name, _), (labels, _) in zip(jobs, gathered, strict=True):
            unions[name].append(labels)
        sets, above = number(unions, stored, writer, here)
        steps = [(above[labels], within) for labels, within in gathered]
        placed = tasks.run(_hand_down, steps, writer, label="labels", here=here)
    return sets, dict(zip(chain(*(group for _, group in jobs)), chain(*placed), strict=True))


def respell(pieces: Sequence[Array], writer: Writer) -> list[Array]:
    """The stored labels in the same places, with "17" for "17.0"."""
    labels = without_point(stored_labels(writer.store, pieces))
    return [writer.add_index("label", labels)]


def read_places(store: str, blobs: Sequence[Blob]) -> list[np.ndarray]:
    return [np.frombuffer(data, _PLACE) for data in staging.get(store, blobs)]


def _put_places(writer: Writer, places: np.ndarray, counts: Sequence[int]) -> list[Blob]:
    edges = [_PLACE.itemsize * count for count in accumulate(counts, initial=0)]
    return staging.put(writer, places.astype(_PLACE, copy=False).data, edges)


def _groups(blobs: list[Blob]) -> list[list[Blob]]:
    groups: list[list[Blob]] = [[]]
    size = 0
    for blob in blobs:
        if len(groups[-1]) >= _FAN_IN and size >= limits().label_task_bytes:
            groups.append([])
            size = 0
        groups[-1].append(blob)
        size += blob.stop - blob.start
    return groups


def _union(name: str, blobs: list[Blob], store: str) -> tuple[pa.Array, np.ndarray, list[int]]:
    pieces = [table["label"] for table in staging.get_tables(store, blobs)]
    return *union(name, pieces), list(map(len, pieces))


def _gather(job: tuple[str, list[Blob]], writer: Writer) -> tuple[Blob, list[Blob]]:
    """The union of some tables of labels, and the places of each table's in that."""
    labels, codes, counts = _union(*job, writer.store)
    return staging.put_tables(writer, [pa.table({"label": labels})])[0], _put_places(writer, codes, counts)


def _hand_down(job: tuple[Blob, list[Blob]], writer: Writer) -> list[Blob]:
    places, *within = read_places(writer.store, [job[0], *job[1]])
    return _put_places(writer, places.take(np.concatenate(within)), list(map(len, within)))


def _extend(job: tuple[str, list[Blob], list[Array]], writer: Writer) -> tuple[LabelSet, list[Blob]]:
    name, blobs, pieces = job
    known = stored_labels(writer.store, pieces)
    if not blobs:
        return LabelSet(pieces, lookalikes(known)), []
    found, codes, counts = _union(name, blobs, writer.store)
    found, places = found.cast(pa.large_string()), np.full(len(found), -1, _PLACE)
    if pieces:
        again = pc.index_in(known, found)
        places[again.drop_null().to_numpy()] = pc.indices_nonzero(again.is_valid()).to_numpy()
    new = np.flatnonzero(places < 0)
    new = new[order(name, found.take(new), len(known))]
    labels = pa.concat_arrays([known, found.take(new)])
    places[new] = np.arange(len(known), len(labels))
    pieces, start = list(pieces), len(known)
    if len(new):
        # Each piece is over twice the next, so that a year of appends leaves only a few.
        while pieces and pieces[-1].length <= 2 * (len(labels) - start):
            start -= pieces.pop().length
        pieces.append(writer.add_index("label", labels[start:]))
    return LabelSet(pieces, lookalikes(labels)), _put_places(writer, places.take(codes), counts)


def stored_labels(store: str, pieces: Sequence[Array]) -> pa.Array:
    """As an Arrow array, made chunk by chunk because Python's strings are large."""
    wanted = [(piece, index) for piece in pieces for index in range(len(piece.checksums))]
    arrays = [pa.array(chunks.read(store, [chunk])[0], pa.large_string()) for chunk in wanted]
    return pa.chunked_array(arrays, pa.large_string()).combine_chunks()
