"""Giving each label its place.

Tasks gather the runs' labels up a tree and hand their places back down it. The root of a large set's tree is
sharded by the labels' order. So no process needs the whole set.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.configuration import limits
from tensorthaw.ingest.parsing.labels import (
    MAX_COMPARED,
    check_count,
    lookalikes,
    order,
    union,
    without_point,
)
from tensorthaw.ingest.staging import blobs as staging
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.store import tasks
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Array
from tensorthaw.store.events.writer import Writer

_FAN_IN = 4
_LEAST_TASK, _MARKS = 2**12, 256  # bytes; and the labels of a table from which the shards' ranges are chosen
_CHUNKS_AT_ONCE, _MERGED = 8, 2**20  # of stored labels; and the length of a piece that is never written again
_PLACE = np.dtype("<i4")

Places = dict[Blob, Blob]
"""For each staged table of labels, their staged places."""


@dataclass(frozen=True)
class LabelSet:
    """The labels of one mode, or of several that share them."""

    pieces: list[Array]
    lookalikes: list[str]

    @classmethod
    def of(cls, store: str, pieces: list[Array]) -> LabelSet:
        few = sum(piece.length for piece in pieces) <= MAX_COMPARED
        return cls(pieces, lookalikes(stored_labels(store, pieces)) if few else [])

    def __len__(self) -> int:
        return sum(piece.length for piece in self.pieces)


def number(
    found: dict[str, list[Blob]], stored: dict[str, list[Array]], writer: Writer, here: bool
) -> tuple[dict[str, LabelSet], Places]:
    """Add to each `stored` set the new labels among those `found`."""
    for name, blobs in found.items():
        if _shard_count(blobs) > 1:
            large, own = _extend_in_shards(name, blobs, stored.get(name, []), writer, here)
            sets, places = number({it: found[it] for it in found if it != name}, stored, writer, here)
            return {it: sets.get(it, large) for it in found}, places | dict(zip(blobs, own, strict=True))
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
    _, blobs, pieces = job
    if not blobs:
        return LabelSet.of(writer.store, pieces), []
    new, places, counts = _matched(job, writer.store)
    places, pieces, merged = _after(places, sum(it.length for it in pieces)), list(pieces), list[Array]()
    if len(new):
        # Each piece is over twice the next, so that a year of appends leaves only a few.
        while pieces and pieces[-1].length <= min(2 * (len(new) + sum(it.length for it in merged)), _MERGED):
            merged.insert(0, pieces.pop())
        pieces.append(writer.add_index("label", pa.concat_arrays([stored_labels(writer.store, merged), new])))
    return LabelSet.of(writer.store, pieces), _put_places(writer, places, counts)


def _matched(job: tuple[str, list[Blob], list[Array]], store: str) -> tuple[pa.Array, np.ndarray, list[int]]:
    """The labels of some tables that aren't stored, in order; each table's places; and the tables' lengths.

    A new label's place is given as -1 for the first, -2 for the second, and so on.
    """
    name, blobs, pieces = job
    found, codes, counts = _union(name, blobs, store)
    found, places, before = found.cast(pa.large_string()), np.full(len(found), -1, _PLACE), 0
    wanted = _chunks(pieces)
    for at in range(0, len(wanted), _CHUNKS_AT_ONCE):
        again = pc.index_in(_read(store, wanted[at : at + _CHUNKS_AT_ONCE]), found)
        places[again.drop_null().to_numpy()] = before + pc.indices_nonzero(again.is_valid()).to_numpy()
        before += len(again)
    new = np.flatnonzero(places < 0)
    new = new[order(name, found.take(new), before)]
    places[new] = -1 - np.arange(len(new))
    return found.take(new), places.take(codes), counts


def _after(places: np.ndarray, first: int) -> np.ndarray:
    """Those of `_matched`, with the new labels from the place `first` on."""
    return np.where(places < 0, first - 1 - places, places)


def _shard_count(blobs: list[Blob]) -> int:
    """More than one if the tables have grown so long that to go on merging them whole would fill a task."""
    sizes, task = [blob.stop - blob.start for blob in blobs], max(limits().label_task_bytes, _LEAST_TASK)
    return -(-sum(sizes) // (2 * task)) if max(sizes, default=0) > task / 2 else 1


def _extend_in_shards(
    name: str, blobs: list[Blob], pieces: list[Array], writer: Writer, here: bool
) -> tuple[LabelSet, list[Blob]]:
    """`_extend` as a sample sort: a task has one range of the labels' order, and writes its own piece."""
    run = partial(tasks.run, label="labels", here=here)
    marks = pc.unique(pa.array(chain(*run(_marks, blobs, writer)), pa.large_string()))
    count = min(_shard_count(blobs), len(marks))
    cuts = marks.take(order(name, marks, 0)[np.arange(1, count) * len(marks) // count])
    dealt = run(_deal, blobs, name, cuts.to_pylist(), writer)
    shards = run(_write_shard, [(name, [it[k] for it, _ in dealt], pieces) for k in range(count)], writer)
    lengths = (piece.length if piece else 0 for piece, _ in shards)
    *firsts, total = accumulate(lengths, initial=sum(piece.length for piece in pieces))
    check_count(name, total)
    jobs = [(moves, [places[k] for _, places in shards]) for k, (_, moves) in enumerate(dealt)]
    labels = LabelSet.of(writer.store, [*pieces, *(piece for piece, _ in shards if piece)])
    return labels, run(_undeal, jobs, firsts, writer)


def _marks(blob: Blob, writer: Writer) -> list[str]:
    labels = staging.get_tables(writer.store, [blob])[0]["label"]
    return (
        labels.take(np.arange(0, len(labels), len(labels) // _MARKS + 1)).cast(pa.large_string()).to_pylist()
    )


def _deal(blob: Blob, name: str, cuts: list[str], writer: Writer) -> tuple[list[Blob], Blob]:
    """A table for the labels before the first of the `cuts` and from each on, and where each label was."""
    labels = staging.get_tables(writer.store, [blob])[0]["label"].combine_chunks()
    moves = order(
        name, pa.concat_arrays([pa.array(cuts, pa.large_string()), labels.cast(pa.large_string())]), 0
    )
    edges = [0, *(np.flatnonzero(moves < len(cuts)) - np.arange(len(cuts))).tolist(), len(labels)]
    moves = moves[moves >= len(cuts)] - len(cuts)
    tables = (pa.table({"label": labels.take(moves[start:stop])}) for start, stop in pairwise(edges))
    return staging.put_tables(writer, tables), _put_places(writer, moves, [len(moves)])[0]


def _write_shard(job: tuple[str, list[Blob], list[Array]], writer: Writer) -> tuple[Array | None, list[Blob]]:
    new, places, counts = _matched(job, writer.store)
    return writer.add_index("label", new) if len(new) else None, _put_places(writer, places, counts)


def _undeal(job: tuple[Blob, list[Blob]], firsts: list[int], writer: Writer) -> Blob:
    moves, *by_shard = read_places(writer.store, [job[0], *job[1]])
    places = np.empty(len(moves), _PLACE)
    places[moves] = np.concatenate(list(map(_after, by_shard, firsts)))
    return _put_places(writer, places, [len(places)])[0]


def stored_labels(store: str, pieces: Sequence[Array]) -> pa.Array:
    return _read(store, _chunks(pieces))


def _chunks(pieces: Sequence[Array]) -> list[tuple[Array, int]]:
    return [(piece, index) for piece in pieces for index in range(len(piece.checksums))]


def _read(store: str, wanted: Sequence[tuple[Array, int]]) -> pa.Array:
    """As an Arrow array, made chunk by chunk because Python's strings are large."""
    arrays = [pa.array(chunks.read(store, [chunk])[0], pa.large_string()) for chunk in wanted]
    return pa.chunked_array(arrays, pa.large_string()).combine_chunks()
