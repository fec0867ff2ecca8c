"""Finding the contents whose rows recur in new files, whatever those are called and however they are cut."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw.ingest.history.matching import rules
from tensorthaw.ingest.history.matching.samples import Recurrence, RowSample, row_keys
from tensorthaw.ingest.history.matching.staged import StagedRows
from tensorthaw.ingest.inputs import are_namesakes
from tensorthaw.ingest.lake.input_file import Keys, hive_keys
from tensorthaw.ingest.staging.pieces import begin_alike
from tensorthaw.store.events.manifest import Content


@dataclass(frozen=True, eq=False)
class SampledContent:
    """A content of the store, or with `rows` one that has just been read."""

    key: str
    content: Content
    sample: RowSample
    gone: bool = False
    """Whether no file has it any more."""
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


def find_rewrites(
    stored: Sequence[SampledContent], new: Sequence[SampledContent]
) -> Iterator[tuple[SampledContent, list[SampledContent]]]:
    """Each content that new files repeat, and those files. Only rows of overlapping spans are searched."""
    firsts, lasts = np.array([(each.sample.first, each.sample.last) for each in new]).reshape(-1, 2).T
    suspects: dict[SampledContent, set[int]] = defaultdict(set)
    for old in stored:
        times = old.sample.times[:, None]
        near = np.flatnonzero((firsts <= old.sample.last) & (lasts >= old.sample.first))
        inside = (times >= firsts[near]) & (times <= lasts[near])
        if inside.any(axis=1).sum() >= min(rules.ENOUGH_SAMPLES, len(times)):
            suspects[old].update(near[inside.any(axis=0)].tolist())
    # To search each new file for every other's rows would take a second pass. A first or last row tells.
    ends: dict[int, SampledContent] = {}
    for number, each in enumerate(new):
        keys = [] if each.ancestors else row_keys(each.sample.times, each.sample.hashes)[[0, -1]].tolist()
        for old in {ends[key] for key in keys if key in ends}:
            if 2 * each.sample.rows > old.sample.rows:  # the later name counts, unless it is a mere extract
                suspects[old].add(number)
            else:
                suspects[each].add(new.index(old))
        ends |= dict.fromkeys(keys, each)
    suspects = {old: {k for k in some if new[k].may_repeat(old)} for old, some in suspects.items()}
    suspects = {old: some for old, some in suspects.items() if some}
    holders = _search(suspects, new)

    complete: dict[SampledContent, set[int]] = {}
    for old, some in suspects.items():
        having = [[holders.get(key, set()) & some for key in row] for row in old.sample.probes[1].tolist()]
        pooled, files = Recurrence.of(np.array(having, object).astype(bool)), set[int]().union(*having[0])
        if rules.is_rewritten(pooled, old.gone):
            yield old, [new[k] for k in sorted(files)]
        elif partial := [new[k] for k in sorted(files) if _has_stretch(new[k], old, having, k)]:
            yield old, partial
        elif old.gone and pooled.recurs.all():
            complete[old] = files
    # Where all rows would recur by chance, as on a full grid, a rewrite still keeps their number.
    for old, files in complete.items():
        counts = [new[k].sample.rows for k in files]
        merged = sum(other.sample.rows for other, some in complete.items() if some & files)
        if old.sample.rows in counts or merged == sum(counts):
            yield old, [new[k] for k in sorted(files)]


def _search(suspects: dict[SampledContent, set[int]], new: Sequence[SampledContent]) -> dict[int, set[int]]:
    """By the key of a sampled row or decoy, the new files that have it. Each file is read once."""
    holders: dict[int, set[int]] = defaultdict(set)
    if suspects:
        times, keys = (np.unique(np.hstack([old.sample.probes[k] for old in suspects])) for k in (0, 1))
        for number in set[int]().union(*suspects.values()):
            for key in rows.search(times, keys).tolist() if (rows := new[number].rows) else ():
                holders[key].add(number)
    return holders


def _has_stretch(new: SampledContent, old: SampledContent, having: list[list[set[int]]], number: int) -> bool:
    found = Recurrence.of(np.array([[number in files for files in row] for row in having]))
    alike = not new.ancestors and begin_alike(new.content.head, old.content.head)
    return rules.has_stretch(new.sample, old.sample, found, alike)
