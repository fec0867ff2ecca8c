"""Finding the contents whose rows recur in new files, whatever those are called and however they are cut."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorthaw.ingest.history.matching import rules
from tensorthaw.ingest.history.matching.samples import Recurrence, RowSample, row_keys
from tensorthaw.ingest.history.matching.staged import StagedRows
from tensorthaw.ingest.inputs import are_namesakes
from tensorthaw.ingest.lake.input_file import Keys, hive_keys
from tensorthaw.ingest.staging.pieces import begin_alike
from tensorthaw.store import tasks
from tensorthaw.store.events.manifest import Content


@dataclass(frozen=True, eq=False)
class SampledContent:
    """A content of the store, or with `rows` one that has just been read."""

    key: str
    content: Content
    sample: RowSample
    gone: bool = False
    """Whether its file has vanished, which hints at a rewrite. A data frame never had one."""
    rows: StagedRows | None = None
    ancestors: Sequence[str] = ()

    @cached_property
    def partition(self) -> Keys:
        return hive_keys(self.content.name)

    def may_repeat(self, old: SampledContent) -> bool:
        """Events differ if partitions differ, or if two existing files are namesakes."""
        if old.key == self.key or old.key in self.ancestors:
            return False
        disjoint = any(old.partition.get(key, value) != value for key, value in self.partition.items())
        return not disjoint and (old.gone or not are_namesakes(self.content.name, old.content.name))


class Rewrite(NamedTuple):
    """New `files` have the rows of `old`: nearly all if it is `whole`, and else a stretch of them."""

    old: SampledContent
    files: list[SampledContent]
    whole: bool


Suspects = dict[SampledContent, set[int]]
"""For a content, the places of the new files that may repeat it."""


def find_rewrites(
    stored: Sequence[SampledContent], new: Sequence[SampledContent], here: bool
) -> Iterator[Rewrite]:
    """Each content that new files repeat. Only overlapping spans are searched, perhaps just `here`."""
    spans = np.array([(each.sample.first, each.sample.last) for each in new]).reshape(-1, 2).T
    suspects = _stored_suspects(stored, spans) | _new_suspects(new, here)
    suspects = {old: {k for k in some if new[k].may_repeat(old)} for old, some in suspects.items()}
    suspects = {old: some for old, some in suspects.items() if some}
    probes = [np.stack(old.sample.probes_with_edges).reshape(2, -1) for old in suspects]
    searched = sorted(set[int]().union(*suspects.values()))
    keys_in = _search(np.hstack(probes), new, searched, here) if probes else {}

    complete: Suspects = {}
    for old, some in suspects.items():
        keys, even = old.sample.probes_with_edges[1], len(old.sample.times)
        having = {k: found for k in some if (found := _among(keys, keys_in[k])).any()}
        if not (files := {k for k, found in having.items() if found[0].any()}):
            continue
        pooled = Recurrence.of(np.any([*having.values()], axis=0)[:, :even])
        if rules.is_rewritten(pooled, old.gone):
            yield Rewrite(old, [new[k] for k in sorted(files)], True)
        elif partial := [new[k] for k in sorted(files) if _has_stretch(new[k], old, having[k])]:
            yield Rewrite(old, partial, False)
        elif old.gone and pooled.recurs.all():
            complete[old] = files
    # Where all rows would recur by chance, as on a full grid, a rewrite still keeps their number.
    for old, files in complete.items():
        counts = [new[k].sample.rows for k in files]
        merged = sum(other.sample.rows for other, some in complete.items() if some & files)
        if old.sample.rows in counts or merged == sum(counts):
            yield Rewrite(old, [new[k] for k in sorted(files)], True)


def _stored_suspects(stored: Sequence[SampledContent], spans: np.ndarray) -> Suspects:
    """The new files, whose `spans` those are, in which enough of a stored content's known rows could be."""
    (firsts, lasts), suspects = spans, {}
    for old in stored:
        times = old.sample.probes_with_edges[0][0][:, None]
        near = np.flatnonzero((firsts <= old.sample.last) & (lasts >= old.sample.first))
        inside = (times >= firsts[near]) & (times <= lasts[near])
        if inside.any(axis=1).sum() >= min(rules.ENOUGH_SAMPLES, len(times)):
            suspects[old] = set(near[inside.any(axis=0)].tolist())
    return suspects


def _new_suspects(new: Sequence[SampledContent], here: bool) -> Suspects:
    """The new files that have another one's outermost row, as one of any two that share a stretch does.

    So of logs that only cover the same time, just the runs at either end are read again. Among many files
    with one row, each is compared with the next.
    """
    whole = sorted((k for k, it in enumerate(new) if not it.ancestors), key=lambda k: new[k].sample.span)
    spans = np.array([new[k].sample.span for k in whole]).reshape(-1, 2)
    reached = np.maximum.accumulate(spans[:, 1])[:-1] >= spans[1:, 0]
    overlapping = np.append(False, reached) | np.append(spans[:-1, 1] >= spans[1:, 0], False)
    if not (numbers := [k for k, overlaps in zip(whole, overlapping, strict=False) if overlaps]):
        return {}
    times, hashes = np.hstack([new[k].sample.outermost for k in numbers])
    holders = defaultdict(list)
    for k, keys in _search(np.stack([times, row_keys(times, hashes)]), new, numbers, here).items():
        for key in keys.tolist():
            holders[key].append(k)
    alike = defaultdict(list)  # a file that is not sorted by time may still begin or end like another
    for k in numbers:
        for key in set(row_keys(new[k].sample.times, new[k].sample.hashes)[[0, -1]].tolist()):
            alike[key].append(k)
    suspects: Suspects = defaultdict(set)
    for pair in sorted({pair for files in (*holders.values(), *alike.values()) for pair in pairwise(files)}):
        old, counted = _by_precedence(new, *sorted(pair))
        suspects[new[old]].add(counted)
    return suspects


def _by_precedence(new: Sequence[SampledContent], one: int, other: int) -> tuple[int, int]:
    """Last the one whose rows count: that which goes on, or else the later name, unless it is an extract."""
    first, second = new[one].sample, new[other].sample
    if rules.runs_on(second, first):
        return one, other
    return (other, one) if rules.runs_on(first, second) or rules.is_extract(second, first) else (one, other)


def _search(
    probes: np.ndarray, new: Sequence[SampledContent], numbers: Sequence[int], here: bool
) -> dict[int, np.ndarray]:
    """For each of those files, the sorted keys that it has of the `probes`, which are times and keys."""
    files = [new[k].rows for k in numbers]
    found = tasks.run(StagedRows.search, files, *map(np.unique, probes), label="compare", here=here)
    return dict(zip(numbers, found, strict=True))


def _among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, keys) < np.searchsorted(ordered, keys, "right")


def _has_stretch(new: SampledContent, old: SampledContent, found: np.ndarray) -> bool:
    assert new.rows
    alike = not new.ancestors and begin_alike(new.content.head, old.content.head)
    return rules.has_stretch(new.sample, old.sample, Recurrence.of(found), alike, new.rows.count)
