"""Passes in which each block gets only the rows that it touches, and returns only their sums.

The first pass notes which slices each block touches. In a later one, the task of each shard writes out those
rows for each block. A block's task writes its sums by shard, and each shard's task adds up its own, in the
order of the blocks. The client sees only where these files are. Blocks go in waves, so that the files take
room in proportion to the labels and not to the data.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.decompose.sharded.factors import Pooled, Sharded, shard_edges
from tensorthaw.decompose.sharded.scratch import Scratch, Stored
from tensorthaw.engine.cluster import current_client
from tensorthaw.kernels.cells.bitsets import renumbered
from tensorthaw.kernels.jit import kernel
from tensorthaw.source import Source

Factor = np.ndarray | Pooled | Sharded
Work = Callable[[SparseBlock, list[np.ndarray]], tuple[Mapping[int, np.ndarray], np.ndarray]]
"""From entries and their rows of the factors: sums by slice for some modes, and totals."""
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a factor's rows and their sums, the new rows."""
_ByShard = dict[int, list[Stored]]
"""For each long mode, something for each of its shards."""

_LEAST_WAVE, _WAVE_ENTRIES_A_ROW = 16, 8
_ADDED_AT_ONCE = 8
_PIECES_A_TASK = 2  # the rows of a piece, and their sums


@dataclass(frozen=True)
class Sums:
    """A pass's sums: an array for each `short` mode, shards for each `long` one, and the `totals`."""

    short: dict[int, np.ndarray]
    long: dict[int, list[Stored | None]]
    totals: np.ndarray


@dataclass(frozen=True)
class _Visited:
    """What a block's task returns. A block that touches very many rows is worked on in several pieces."""

    slices: list[_ByShard]
    long: list[_ByShard]
    short: dict[int, np.ndarray]
    totals: np.ndarray


class ShardedPasses:
    """Over a sparse `source`, with factors of that `rank`. Rows and sums travel as `dtype`."""

    def __init__(self, source: Source, long: Iterable[int], rank: int, scratch: Scratch, dtype: type) -> None:
        self.scratch, self._source, self._rank, self._dtype = scratch, source, rank, dtype
        self.edges = {mode: shard_edges(source.shape[mode], rank) for mode in long}
        self._slices: dict[int, list[_ByShard]] = {}
        entries = source.nbytes / (8 * (len(source.shape) + 1) * len(source))
        rows = max(source.shape[mode] for mode in self.edges)
        threads = sum(client.nthreads().values()) if (client := current_client()) else engine.thread_count()
        self._wave = max(_LEAST_WAVE, 2 * threads, int(_WAVE_ENTRIES_A_ROW * rows / max(entries, 1)))

    def sums(self, work: Work, factors: Sequence[Factor]) -> Sums:
        """One pass. No factor is in shards before the first."""
        blocks, short, totals = range(len(self._source)), dict[int, np.ndarray](), np.zeros(1)
        long: dict[int, list[Stored | None]] = {}
        given = [None if isinstance(it, Sharded) else it for it in factors]
        shared = self._source, work, given, self.edges, self._rank, self._dtype
        for wave in (blocks[at : at + self._wave] for at in blocks[:: self._wave]):
            rows = self._handed_out(wave, factors)
            items = [(index, index not in self._slices, rows.get(index)) for index in wave]
            visited: list[_Visited] = self.scratch.map(_visit, items, *shared)
            self.scratch.remove(_all(chain(*rows.values())))
            for index, it in zip(wave, visited, strict=True):
                self._slices.setdefault(index, it.slices)
                short, totals = _added(short, it.short), totals + it.totals
            long = self._gathered(long, wave, [piece for it in visited for piece in it.long])
        return Sums(short, long, totals)

    def updated(self, mode: int, factor: Factor, sums: Sums, rule: Rule) -> Sharded:
        """A long mode's factor after `rule`. Its old shards, and the sums, are deleted."""
        edges = self.edges[mode]
        old: Sequence[Any]
        if isinstance(factor, Sharded):
            old = factor.shards
        else:
            assert isinstance(factor, Pooled)
            old = [factor.between(*ends) for ends in pairwise(edges.tolist())]
        done = self.scratch.map(_update, zip(old, sums.long[mode], strict=True), rule, self._dtype)
        self.scratch.remove(it for it in (*old, *sums.long[mode]) if isinstance(it, Stored))
        return Sharded(edges, [shard for shard, _ in done], np.sum([gram for _, gram in done], axis=0))

    def _handed_out(self, wave: range, factors: Sequence[Factor]) -> dict[int, list[_ByShard]]:
        """For each piece of each block, its rows of the factors that are in shards."""
        sharded = {mode: it for mode, it in enumerate(factors) if isinstance(it, Sharded)}
        if not sharded:
            return {}
        pieces = [piece for index in wave for piece in self._slices[index]]
        shards = [(mode, k, shard) for mode, it in sharded.items() for k, shard in enumerate(it.shards)]
        items = [(shard, [piece[mode][k] for piece in pieces]) for mode, k, shard in shards]
        rows: list[_ByShard] = [{mode: [] for mode in sharded} for _ in pieces]
        for (mode, *_), handed in zip(shards, self.scratch.map(_hand_out, items), strict=True):
            for piece, stored in zip(rows, handed, strict=True):
                piece[mode].append(stored)
        ordered = iter(rows)
        return {index: [next(ordered) for _ in self._slices[index]] for index in wave}

    def _gathered(
        self, before: dict[int, list[Stored | None]], wave: range, sums: list[_ByShard]
    ) -> dict[int, list[Stored | None]]:
        """The shards of the sums `before`, with those of the wave's pieces added."""
        pieces = list(zip((piece for index in wave for piece in self._slices[index]), sums, strict=True))
        before = before or {mode: [None] * (len(self.edges[mode]) - 1) for mode in sums[0]}
        items = [
            (shard, int(size), [(slices[mode][k], own[mode][k]) for slices, own in pieces])
            for mode, shards in before.items()
            for k, (shard, size) in enumerate(zip(shards, np.diff(self.edges[mode]), strict=True))
        ]
        added = iter(self.scratch.map(_add_up, items, self._rank))
        self.scratch.remove([*_all(sums), *filter(None, chain(*before.values()))])
        return {mode: [next(added) for _ in shards] for mode, shards in before.items()}


def _all(pieces: Iterable[_ByShard]) -> list[Stored]:
    return [stored for piece in pieces for shards in piece.values() for stored in shards]


def _added(left: dict[int, np.ndarray], right: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
    return {mode: left[mode] + sums if mode in left else sums for mode, sums in right.items()}


def _visit(
    item: tuple[int, bool, list[_ByShard] | None],
    scratch: Scratch,
    source: Source,
    work: Work,
    factors: Sequence[np.ndarray | Pooled | None],
    edges: Mapping[int, np.ndarray],
    rank: int,
    dtype: type,
) -> _Visited:
    index, first_visit, rows = item
    slices, long, short, totals = [], [], dict[int, np.ndarray](), np.zeros(1)
    for k, (entries, touched) in enumerate(_pieces(source.read(index).to_sparse(), edges, rank)):
        cuts = {mode: np.searchsorted(own, edges[mode]) for mode, own in touched.items()}
        if first_visit:
            within = {
                mode: own - np.repeat(edges[mode][:-1], np.diff(cuts[mode])) for mode, own in touched.items()
            }
            slices.append(
                {mode: scratch.put(own.astype(np.int32), cuts[mode]) for mode, own in within.items()}
            )
        own_rows = [
            np.concatenate(scratch.get(rows[k][mode]))
            if factor is None and rows
            else factor.at(touched[mode])
            if isinstance(factor, Pooled)
            else factor
            for mode, factor in enumerate(factors)
        ]
        sums, total = work(entries, own_rows)  # type: ignore[arg-type]
        del own_rows
        long.append({m: scratch.put(it.astype(dtype), cuts[m]) for m, it in sums.items() if m in edges})
        short = _added(short, {m: it.copy() for m, it in sums.items() if m not in edges})
        totals = totals + total
        del sums
    return _Visited(slices, long, short, totals)


def _pieces(
    block: SparseBlock, long: Iterable[int], rank: int
) -> Iterable[tuple[SparseBlock, dict[int, np.ndarray]]]:
    """Runs of the entries, with each long mode numbered by the slices that they touch, and those slices."""
    coords, shape, touched = block.coords.copy(), list(block.shape), {}
    for mode in long:
        touched[mode], coords[mode] = renumbered(coords[mode], shape[mode])
        shape[mode] = len(touched[mode])
    most = max(limits().task_bytes // (_PIECES_A_TASK * 8 * rank), limits().model_labels * len(touched))
    count = -(-sum(map(len, touched.values())) // most)
    if count <= 1:
        return [(SparseBlock(coords, block.values, tuple(shape)), touched)]
    ends = pairwise(np.arange(count + 1) * len(block.values) // count)
    runs = (SparseBlock(block.coords[:, a:b], block.values[a:b], block.shape) for a, b in ends)
    return chain.from_iterable(_pieces(run, list(touched), rank) for run in runs)


def _hand_out(item: tuple[Stored, list[Stored]], scratch: Scratch) -> list[Stored]:
    shard, wanted = item
    [rows] = scratch.get([shard])
    return [scratch.put(rows.take(scratch.get([slices])[0], axis=0))[0] for slices in wanted]


def _add_up(
    item: tuple[Stored | None, int, list[tuple[Stored, Stored]]], scratch: Scratch, rank: int
) -> Stored:
    before, size, pieces = item
    sums = scratch.get([before])[0].copy() if before else np.zeros((size, rank))
    for at in range(0, len(pieces), _ADDED_AT_ONCE):
        arrays = scratch.get(list(chain(*pieces[at : at + _ADDED_AT_ONCE])))
        for slices, rows in zip(arrays[::2], arrays[1::2], strict=True):
            _add_rows(sums, slices, rows)
    return scratch.put(sums)[0]


@kernel
def _add_rows(sums: np.ndarray, slices: np.ndarray, rows: np.ndarray) -> None:
    for k, row in enumerate(slices):
        for column in range(rows.shape[1]):
            sums[row, column] += rows[k, column]


def _update(
    item: tuple[Stored | Pooled, Stored], scratch: Scratch, rule: Rule, dtype: type
) -> tuple[Stored, np.ndarray]:
    old, sums = item
    rows = old.at(np.arange(old.size)) if isinstance(old, Pooled) else scratch.get([old])[0]
    new = rule(rows, scratch.get([sums])[0])
    return scratch.put(new.astype(dtype, copy=False))[0], new.T @ new
