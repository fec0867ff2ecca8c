"""Pooling rare labels. The store keeps every label and its count, so an append can make a rare one common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.ingest.build.numbering import LabelSet, read_places, stored_labels
from tensorthaw.ingest.options import Pooling
from tensorthaw.ingest.staging import blobs as staging
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Array
from tensorthaw.store.events.read import OTHER
from tensorthaw.store.events.writer import Writer

Tally = tuple[Array, Array]
_RUNS_AT_ONCE = 8


@dataclass(frozen=True)
class Choice:
    """The places of the labels that keep a slice, how many others rows name, and how often."""

    common: Array
    rare: int
    mentions: int


def tally(job: tuple[LabelSet, Sequence[tuple[Blob, Blob]]], writer: Writer) -> Tally:
    """Write how often one part's runs name each label of a set, from their labels and the places of those."""
    labels, blobs = job
    counts = np.zeros(len(labels), np.int64)
    for start in range(0, len(blobs), _RUNS_AT_ONCE):
        words, placed = zip(*blobs[start : start + _RUNS_AT_ONCE], strict=True)
        tables, found = staging.get_tables(writer.store, words), read_places(writer.store, placed)
        for table, places in zip(tables, found, strict=True):
            np.add.at(counts, places, table["count"].to_numpy())
    used = np.flatnonzero(counts)
    arrays = writer.add_group("labels", {"place": ("index", used), "count": ("index", counts[used])})
    return arrays["place"], arrays["count"]


def choose(job: tuple[LabelSet, Sequence[Tally], Pooling], writer: Writer) -> Choice:
    """Ties go by the labels' text, not their places, which depend on the order of the appends."""
    labels, tallies, rule = job
    counts = np.zeros(len(labels), np.int64)
    for places, some in tallies:
        counts[chunks.joined(writer.store, places)] += chunks.joined(writer.store, some)
    table = pa.table({"label": stored_labels(writer.store, labels.pieces), "count": counts})
    enough = (counts >= (rule.min_count or 1)) & pc.not_equal(table["label"], OTHER).to_numpy()
    ranked = pc.sort_indices(table, [("count", "descending"), ("label", "ascending")]).to_numpy()
    common = np.sort(ranked[enough[ranked]][: rule.top]).astype(np.int64)
    counts[common] = 0
    return Choice(writer.add_index("common", common), int(np.count_nonzero(counts)), int(counts.sum()))
