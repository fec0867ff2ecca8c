"""The factor of a long mode: at first a pooled one that every task can hold, and then one in shards."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.decompose.sharded.scratch import Scratch, Stored
from tensorthaw.kernels.cells.bitsets import places_in

_SHARDS_A_TASK = 8  # a task holds a shard, its sums and its update, and the rows that it hands out
_RUN = 2**17


@dataclass(frozen=True, eq=False)
class Pooled:
    """Of `size` slices. `rows` has a row for each of the `heavy` ones, and a last that each other has."""

    size: int
    heavy: np.ndarray
    rows: np.ndarray

    def at(self, slices: np.ndarray) -> np.ndarray:
        return self.rows.take(places_in(self.heavy, slices, self.size, len(self.heavy)), axis=0)

    def between(self, start: int, stop: int) -> Pooled:
        """Those slices, numbered from 0."""
        low, high = np.searchsorted(self.heavy, [start, stop])
        return Pooled(stop - start, self.heavy[low:high] - start, self.rows[[*range(low, high), -1]])

    @property
    def gram(self) -> np.ndarray:
        others = self.size - len(self.heavy)
        return self.rows.T @ self.rows + (others - 1) * np.outer(self.rows[-1], self.rows[-1])


@dataclass(frozen=True, eq=False)
class Sharded:
    """Shard i has the rows from `edges[i]` on, in the scratch file `shards[i]`."""

    edges: np.ndarray
    shards: list[Stored]
    gram: np.ndarray

    def read(self, scratch: Scratch) -> Iterator[tuple[int, np.ndarray]]:
        """All rows in runs, each with its first slice. Runs are of one length but for the last."""
        size, edges = int(self.edges[-1]), self.edges.tolist()
        for first in range(0, size, run := min(_RUN, edges[1])):
            stop = min(first + run, size)
            parts = [
                shard.between(max(first, low) - low, min(stop, high) - low)
                for shard, low, high in zip(self.shards, edges, edges[1:], strict=False)
                if low < stop and first < high
            ]
            yield first, np.concatenate(scratch.get(parts))


def shard_edges(size: int, rank: int) -> np.ndarray:
    """Shards of one size but for the last, as the chunks of a Zarr array are."""
    most = max(limits().task_bytes // (_SHARDS_A_TASK * 8 * rank), limits().model_labels)
    rows = -(-size // -(-size // most))
    return np.append(np.arange(0, size, rows), size)
