"""The events that a store has gained since some earlier generation, read without the older ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.blocks import SparseBlock
from tensorthaw.source import Source
from tensorthaw.store.events.entries import Entries, read_entries
from tensorthaw.store.events.manifest import Manifest, Segment, digest
from tensorthaw.store.events.read import tensor_of
from tensorthaw.store.events.segments import Segments
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class Mark:
    """A generation of a store, in a few plain values.

    `number` is its last part's, and `parts` a digest of all. `settings` is a digest of what gives entries
    their meaning. `blanks` stand for the files without rows. `end` is the option, and `total` the tensor's
    sum.
    """

    number: int
    parts: str
    settings: str
    blanks: list[str]
    end: str | None
    events: int
    total: float

    @classmethod
    def of(cls, manifest: Manifest, total: float) -> Mark:
        number = max((part.number for part in manifest.parts.values()), default=-1)
        modes = [(it.name, it.step, it.resolution, it.timezone) for it in manifest.modes]
        names = {name: table.digest for name, table in manifest.names.items()}
        rows = sorted({it.options or "" for it in manifest.contents.values() if it.part})
        blanks = [
            digest(name)[:12] for name, it in manifest.inputs.items() if it.digest not in manifest.contents
        ]
        settings = digest([manifest.settings, modes, names, rows])
        return cls(
            number,
            _parts_digest(manifest, number),
            settings,
            blanks,
            manifest.period[1],
            manifest.events,
            total,
        )


def _parts_digest(manifest: Manifest, last: int) -> str:
    keys = sorted(key for key, it in manifest.parts.items() if it.number <= last)
    parts = [manifest.parts[key] for key in keys]
    return digest(["".join(keys), [it.rows.kept for it in parts], [it.hidden for it in parts]])


@dataclass(frozen=True)
class Growth:
    """`x` has the new events on the store's whole axis of time, with no label pooled.

    It is `complete` if nothing else has changed. Something has `arrived` if there are new rows, kept or not,
    or a new file without any, or if `end` has moved on. `mark` is that of the store now.
    """

    x: Tensor
    complete: bool
    arrived: bool
    mark: Mark


def growth(store: str, manifest: Manifest, since: Mark, end: int, only_added: bool) -> Growth | None:
    """What the store has gained, or None if its settings have changed.

    Parts tell which events are new. If some were written again, as those of a grown compressed file are, the
    events from the tick `end` on count as new. `only_added` says that the ingest has changed no old event.
    """
    now = Mark.of(manifest, since.total)
    if now.settings != since.settings:
        return None
    appended = _parts_digest(manifest, since.number) == since.parts
    after, start = (since.number, None) if appended else (-1, end)
    modes = [mode.model_copy(update={"common": None, "pooled": False}) for mode in manifest.modes]
    segments = [it for it in manifest.segments if it.parts[1] > after and (appended or it.last >= end)]
    reduced = manifest.model_copy(update={"modes": modes, "segments": segments})
    x = Tensor(_Added(store, reduced, after, start), tensor_of(store, reduced).axes).resident()
    total = since.total + x.sum() if appended else tensor_of(store, manifest).sum()
    complete = appended or (only_added and bool(np.isclose(total, since.total + x.sum(), rtol=1e-12)))
    arrived = bool(x.nnz) or (appended and now.number > since.number) or not {*since.blanks} >= {*now.blanks}
    arrived |= bool(now.end and since.end and now.end > since.end)
    return Growth(x, complete, arrived, replace(now, total=total))


class _Added(Source):
    """The entries of the parts after the number `after`, from the tick `start` on if one is given."""

    sparse = True
    spans: np.ndarray

    def __init__(self, store: str, manifest: Manifest, after: int, start: int | None) -> None:
        whole = Segments(store, manifest)
        self.shape, self.nbytes, self.spans = whole.shape, whole.nbytes, whole.edges
        self._store, self._segments, self._after = store, manifest.segments, after
        self._origin = np.array([mode.span.start for mode in manifest.modes])
        self._start = int(self._origin[-1]) if start is None else start

    def __len__(self) -> int:
        return len(self.spans) - 1

    def read(self, index: int) -> SparseBlock:
        start, stop = (self.spans[index : index + 2] + self._origin[-1]).tolist()
        pieces = [it for segment in self._segments for it in self._of(segment, max(start, self._start), stop)]
        if not pieces:
            return SparseBlock(np.zeros((len(self.shape), 0), np.int64), np.zeros(0), self.shape)
        joined = Entries.join(pieces)
        return SparseBlock.of(np.stack(joined.coords) - self._origin[:, None], joined.amounts, self.shape)

    def _of(self, segment: Segment, start: int, stop: int) -> list[Entries]:
        if start >= stop or segment.first >= stop or segment.last < start:
            return []
        return [it[it.parts > self._after] for it in read_entries(self._store, segment, start, stop)]
