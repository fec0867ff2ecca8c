"""Staged runs as entries, once labels and steps are known, and entries as rows of few bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorthaw.ingest.build.numbering import read_places
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.staging import blobs
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.ingest.staging.runs import Run
from tensorthaw.ingest.staging.time_steps import SECOND, ticks_of
from tensorthaw.resolution import Resolution
from tensorthaw.store.events.compaction import Sample
from tensorthaw.store.events.entries import Entries
from tensorthaw.store.events.manifest import Mode


class Staged(NamedTuple):
    """A run with the number of its part and, for each mode with labels, the places of the run's."""

    part: int
    run: Run
    places: dict[str, Blob]


@dataclass(frozen=True)
class Coder:
    """Turns runs into entries."""

    options: EventOptions
    unit: str
    modes: list[Mode]
    counts: dict[str, int]
    """Of the labels in each set."""

    def ticks(self, instants: Sequence[int] | np.ndarray) -> np.ndarray:
        time, instants = self.modes[-1], np.asarray(instants, np.int64)
        if time.resolution is None:
            return instants // round((time.step or 1) * SECOND)
        return Resolution.parse(time.resolution).ticks(instants.view(f"M8[{self.unit}]"), time.timezone)

    def extent(self, runs: Sequence[Run]) -> dict[str, tuple[int, int]]:
        """The least and greatest tick of the runs, in each mode that has ticks."""
        ends = {"time": self.ticks([end for run in runs for end in run.ends])}
        for mode in self.modes[:-1]:
            if mode.step:
                ends[mode.name] = ticks_of(np.array([run.ranges[mode.name][:2] for run in runs]), mode.step)
        return {name: (int(ticks.min()), int(ticks.max())) for name, ticks in ends.items()}

    def sample(self, run: Run) -> Sample:
        instants = np.frombuffer(bytes.fromhex(run.sample), "<i8")
        return self.ticks(instants), self.size(run) / len(instants)

    def size(self, run: Run) -> int:
        return run.rows * (1 + self.options.undirected)

    def entries(self, store: str, runs: Sequence[Staged]) -> Iterator[Entries]:
        places = iter(read_places(store, [blob for each in runs for blob in each.places.values()]))
        for part, run, _ in runs:
            times, *columns = (column.to_numpy() for column in blobs.get_tables(store, [run.table])[0])
            coords = [
                ticks_of(column, mode.step or 1)
                if mode.labels is None
                else next(places).astype(np.min_scalar_type(self.counts[mode.labels])).take(column)
                for mode, column in zip(self.modes[:-1], columns, strict=False)
            ]
            times = np.multiply(times, run.scale, dtype=np.int64)
            times += run.origin
            parts = np.full(run.rows, part, np.min_scalar_type(part))
            entries = Entries(
                [*coords, self.ticks(times)], parts, None if self.options.value is None else columns[-1]
            )
            del times
            yield entries
            if self.options.undirected:
                yield _mirrored(entries, *map(self.options.modes.index, self.options.ends))


def _mirrored(entries: Entries, one: int, other: int) -> Entries:
    """Each link in the other direction. A self-loop is its own mirror image, so it counts once."""
    links = entries[entries.coords[one] != entries.coords[other]]
    links.coords[one], links.coords[other] = links.coords[other], links.coords[one]
    return links


@dataclass(frozen=True)
class Packing:
    """Entries as rows of few bytes. Every task packs them alike, so its pieces join as bytes."""

    dtype: np.dtype
    origins: list[int]

    @classmethod
    def of(cls, coder: Coder, runs: Sequence[Staged]) -> Packing:
        extent = coder.extent([each.run for each in runs])
        ends = [(0, coder.counts[m.labels]) if m.labels is not None else extent[m.name] for m in coder.modes]
        ends.append((0, max(each.part for each in runs)))
        types: list[Any] = [
            np.min_scalar_type(last - first) if last - first < 2**32 else np.int64 for first, last in ends
        ]
        types += [] if coder.options.value is None else [np.float64]
        return cls(np.dtype([(str(k), kind) for k, kind in enumerate(types)]), [first for first, _ in ends])

    def pack(self, entries: Entries) -> np.ndarray:
        rows = np.empty(len(entries), self.dtype)
        for k, (column, origin) in enumerate(
            zip([*entries.coords, entries.parts], self.origins, strict=True)
        ):
            rows[str(k)] = column - origin if origin else column
        if entries.values is not None:
            rows[str(len(self.origins))] = entries.values
        return rows.view(f"V{self.dtype.itemsize}")

    def unpack(self, data: bytes) -> Entries:
        rows = np.frombuffer(data, self.dtype)
        *coords, parts = (
            np.add(rows[str(k)], origin, dtype=np.int64) if origin else rows[str(k)].copy()
            for k, origin in enumerate(self.origins)
        )
        counted = len(self.dtype.descr) == len(self.origins)
        return Entries(coords, parts, None if counted else rows[str(len(self.origins))].copy())
