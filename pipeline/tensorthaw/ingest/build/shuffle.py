"""From staged runs to segments. Each task writes one range of time, with the entries of every run in it.

A run that lies in a range or two is read by their tasks. Any other is first dealt out: its entries are
staged again in the order of time, so that each task reads only its own bytes of them. Where ranges are so
many that those would be crumbs, entries are dealt to bands of ranges first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, pairwise

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.ingest.build.coding import Coder, Packing, Staged
from tensorthaw.ingest.staging import blobs as staging
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.kernels.cells.entries import sort_order
from tensorthaw.store import tasks
from tensorthaw.store.events.compaction import Plan, Range
from tensorthaw.store.events.entries import Entries
from tensorthaw.store.events.manifest import Segment
from tensorthaw.store.events.writer import Writer

# A blob whose key is given by its number. They are many, so they travel as arrays of these.
_SHARE = np.dtype([("file", "u4"), ("start", "u4"), ("stop", "u4"), ("checksum", "S8")])
_NONE = np.empty(0, _SHARE)

Supply = tuple[list[Staged], np.ndarray]
"""Runs, and shares of dealt files."""


@dataclass(frozen=True)
class _Stock:
    """What every task needs to get at its entries. `keys` are those of the files that were last dealt."""

    writer: Writer
    coder: Coder
    packing: Packing | None
    keys: Sequence[str] = ()

    def batches(self, runs: list[Staged], shares: np.ndarray) -> list[Supply]:
        """The same, in groups that each hold about a segment's entries."""
        row = self.packing.dtype.itemsize if self.packing else 1
        of_runs = _groups([self.coder.size(each.run) for each in runs])
        of_shares = _groups(((shares["stop"] - shares["start"]) // row).tolist())
        return [(runs[some], _NONE) for some in of_runs] + [([], shares[some]) for some in of_shares]

    def entries(self, runs: list[Staged], shares: np.ndarray) -> Iterator[Entries]:
        yield from self.coder.entries(self.writer.store, runs)
        if self.packing and len(shares):
            blobs = [
                Blob(self.keys[file], start, stop, crc.decode()) for file, start, stop, crc in shares.tolist()
            ]
            yield self.packing.unpack(b"".join(staging.get(self.writer.store, blobs)))


def write(plan: Plan, runs: Sequence[Staged], coder: Coder, writer: Writer, here: bool) -> list[Segment]:
    """Write the plan's ranges."""
    starts = np.array([each.start for each in plan.ranges])
    near: list[list[Staged]] = [[] for _ in starts]
    wide: list[Staged] = []
    for each in runs:
        ends = np.searchsorted(starts, coder.ticks(each.run.ends), "right") - 1
        bare = each._replace(run=each.run.model_copy(update={"sample": "", "row_sample": ""}))
        for takers in near[ends.min() : ends.max() + 1] if np.ptp(ends) < 2 else [wide]:
            takers.append(bare)
    stock, shares = _Stock(writer, coder, None), [_NONE] * len(starts)
    if wide:
        stock, shares = _dealt(wide, starts, _Stock(writer, coder, Packing.of(coder, wide)), here)
    jobs = [
        (ticks, (own, some))
        for ticks, own, some in zip(plan.ranges, near, shares, strict=True)
        if ticks.segments or own or len(some)
    ]
    return list(chain(*tasks.run(_merge, jobs, stock, label="write", here=here)))


def _dealt(
    runs: list[Staged], starts: np.ndarray, stock: _Stock, here: bool
) -> tuple[_Stock, list[np.ndarray]]:
    """Each range's shares of the runs. Every round cuts each band of ranges into narrower ones."""
    rounds = next(k for k in count(1) if limits().shuffle_fan_out ** k >= len(starts))
    fan = next(k for k in count(1) if k**rounds >= len(starts))
    bands: list[Supply] = [(runs, _NONE)]
    for stride in (fan**k for k in reversed(range(rounds))):
        cuts = [starts[::stride][k * fan : (k + 1) * fan] for k in range(len(bands))]
        batches = [stock.batches(*band) for band in bands]
        jobs = [(cut, batch) for cut, some in zip(cuts, batches, strict=True) for batch in some]
        dealt = tasks.run(_deal, jobs, stock, stock.packing, label="deal", here=here)
        stock, bands, done = replace(stock, keys=[key for key, _ in dealt]), [], 0
        for cut, some in zip(cuts, batches, strict=True):
            table = (
                np.array([shares for _, shares in dealt[done : done + len(some)]], _SHARE)
                .reshape(-1, len(cut))
                .T
            )
            table["file"] = np.arange(done, done := done + len(some))
            bands += [([], shares[shares["start"] < shares["stop"]]) for shares in table]
    return stock, [shares for _, shares in bands]


def _deal(job: tuple[np.ndarray, Supply], stock: _Stock, packing: Packing) -> tuple[str, np.ndarray]:
    """Stage entries in one file, with a share for the ticks from each of `starts` on."""
    starts, supply = job
    entries = Entries.join(list(stock.entries(*supply)))
    rows, ticks = packing.pack(entries), entries.coords[-1]
    del entries
    first, last = int(ticks.min()), int(ticks.max())
    ticks = np.subtract(ticks, first, dtype=np.int64)
    starts = starts.clip(first, last + 1) - first
    if last - first < 4 * len(ticks):
        # Only the share matters, and small integers have a radix sort.
        numbers = np.arange(len(starts), dtype=np.min_scalar_type(len(starts)))
        ticks, starts = np.repeat(numbers, np.diff(starts, append=last + 1 - first)).take(ticks), numbers
        order = np.argsort(ticks, kind="stable")
    else:
        order, _ = sort_order([ticks], [last - first + 1])
    edges = np.append(np.searchsorted(ticks, starts, sorter=order), len(ticks)) * rows.itemsize
    blobs = staging.put(stock.writer, rows.take(order).view(np.uint8).data, edges.tolist())
    return blobs[0].key, np.array([(0, *blob[1:]) for blob in blobs], _SHARE)


def _merge(job: tuple[Range, Supply], stock: _Stock) -> list[Segment]:
    ticks, supply = job
    entries = chain.from_iterable(stock.entries(*batch) for batch in stock.batches(*supply))
    return ticks.merge(stock.writer, (each.between(ticks.start, ticks.stop) for each in entries))


def _groups(sizes: Sequence[int]) -> list[slice]:
    cuts, held = [], 0
    for at, size in enumerate(sizes):
        if not at or held + size > 1.1 * limits().segment_entries:
            cuts.append(at)
            held = 0
        held += size
    return [slice(*ends) for ends in pairwise([*cuts, len(sizes)])]
