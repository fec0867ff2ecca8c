"""A Zarr array as a source: reads are planned from its metadata, and fetch only the units they need."""

from __future__ import annotations

import base64
import itertools
import math
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorthaw.dense_source import BLOCK_BYTES, DenseSource
from tensorthaw.errors import DataError
from tensorthaw.grid import Box, Grid, edges, grown, ranges, touched
from tensorthaw.store.dense import zstd
from tensorthaw.store.dense.fetch import LocalFiles, files_of
from tensorthaw.store.dense.layout import ABSENT, Index, Layout, layout_of
from tensorthaw.store.dense.lazy import Sliced
from tensorthaw.store.dense.plan import Plan
from tensorthaw.store.dense.values import decoded, decoded_type, packing
from tensorthaw.store.location import accessing

_DAMAGE = (ValueError, RuntimeError, OSError, EOFError, IndexError, zlib.error)


def zarr_source(array: Any, name: str) -> DenseSource:
    """A `zarr.Array`, called `name` in errors."""
    if (layout := layout_of(array)) is not None:
        return ZarrSource(array, name, layout)
    return _ReadByZarr(array, name)


def packing_of(array: Any) -> dict[str, Any]:
    """How the values of a `zarr.Array` are packed.

    In version 2 xarray keeps the mark for "missing" as the array's fill value. In version 3 it is an
    attribute, a float being written as base64, and the fill value is only what an absent chunk holds.
    """
    attributes = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and array.dtype.kind != "b":
        attributes.setdefault("_FillValue", array.fill_value)
    for name in ("_FillValue", "missing_value"):
        if isinstance(text := attributes.get(name), str):
            attributes[name] = (
                struct.unpack("<d", base64.b64decode(text))[0] if text.endswith("=") else float(text)
            )
        if attributes.get(name) is not None and array.dtype.kind == "f":
            attributes[name] = array.dtype.type(attributes[name])  # 1e20 in float32 is not JSON's 1e20
    return packing(attributes)


class ZarrSource(DenseSource):
    """An array of a known `layout`. A file or chunk that is absent holds the fill value."""

    def __init__(self, array: Any, name: str, layout: Layout) -> None:
        self.name, self.files, self.metadata = name, files_of(array), array.metadata
        self.packed: Mapping[str, Any] = packing_of(array)
        self.fill = 0 if array.fill_value is None else array.fill_value
        self.layout = layout.split(self.files.least_read)
        self.coarse = layout.split(max(self.files.least_read, LocalFiles.batch))
        self.stored_bytes = self.layout.stored_bytes
        self.index_bytes = layout.index.nbytes if layout.index else 0
        self.chunks = None if layout.raw and isinstance(self.files, LocalFiles) else self.layout.unit
        dtype = decoded_type(layout.dtype, self.packed)
        super().__init__(array.shape, dtype, layout.file)
        if math.prod(layout.file) * dtype.itemsize > 2 * BLOCK_BYTES:
            self.grid = Grid(self.shape, grown(self.coarse.unit, self.shape, BLOCK_BYTES // dtype.itemsize))

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        units = touched(indices, self.layout.unit) * self.stored_bytes
        return units + touched(indices, self.layout.file) * self.index_bytes

    def box(self, box: Box) -> np.ndarray:
        return self._gather(ranges(box), self.coarse)

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self._gather(indices, self.layout)

    def damaged(self, key: str, reason: object) -> DataError:
        return DataError(
            f'{self.name}: the chunk "{key}" is damaged ({reason}). Restore it, or write it again.'
        )

    def _gather(self, indices: Sequence[np.ndarray], layout: Layout) -> np.ndarray:
        plan = Plan(indices, layout)
        keys = [self.metadata.encode_chunk_key(tuple(position)) for position in plan.files.tolist()]
        result = np.full([len(index) for index in indices], self.fill, layout.dtype)
        fetch = (
            self._whole_files if layout.index is None and layout.unit == layout.file else self._parts_of_files
        )
        with accessing(self.name, "read"):
            for units, entries in fetch(plan, keys, layout):
                plan.place(units, entries, result)
        return decoded(result, self.packed)

    def _whole_files(
        self, plan: Plan, keys: list[str], layout: Layout
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Batches of the units that exist, with their entries, where each unit is a file."""
        reaches = plan.reaches() if layout.zstd and layout.unit_bytes > zstd.BLOCK else None
        for batch in self._batches(len(keys), layout.unit_bytes):
            replies = enumerate(self.files.read([(key, [None]) for key in keys[batch]]), batch.start)
            found = {unit: reply[0] for unit, reply in replies if reply}
            if reaches:
                for unit, data in list(found.items()):
                    needed = reaches[unit] * layout.dtype.itemsize
                    if (head := zstd.beginning(data, layout.unit_bytes, needed)) is not None:
                        del found[unit]
                        yield [unit], np.frombuffer(head, layout.dtype)
            if found:
                yield (
                    list(found),
                    self._decode(layout, [(keys[unit], [data], None) for unit, data in found.items()]),
                )

    def _parts_of_files(
        self, plan: Plan, keys: list[str], layout: Layout
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The same, where each unit is a span of a file. Spans that touch are read as one."""
        located, located_spans = self._locate(plan, keys, layout)
        for batch in self._batches(len(located), layout.unit_bytes):
            units, (starts, lengths) = located[batch], located_spans[batch].T
            files = plan.file[units]
            apart = (files[1:] != files[:-1]) | (starts[1:] != starts[:-1] + lengths[:-1])
            firsts = np.concatenate([[0], np.flatnonzero(apart) + 1])
            reads = list(zip(starts[firsts].tolist(), np.add.reduceat(lengths, firsts).tolist(), strict=True))
            cuts = edges(files, 1)
            named = [keys[file] for file in files[cuts[:-1]].tolist()]
            spans = [reads[a:b] for a, b in itertools.pairwise(np.searchsorted(firsts, cuts).tolist())]
            replies = self.files.read(list(zip(named, spans, strict=True)))
            if layout.index is not None and None in replies:
                raise self.damaged(named[replies.index(None)], "it vanished while it was read")
            each = zip(named, replies, itertools.pairwise(cuts.tolist()), strict=True)
            if found := [(key, reply, lengths[a:b]) for key, reply, (a, b) in each if reply]:
                exists = np.repeat([reply is not None for reply in replies], np.diff(cuts))
                yield units[exists], self._decode(layout, found)

    def _batches(self, count: int, nbytes: int) -> Iterator[slice]:
        step = max(1, self.files.batch // nbytes)
        return (slice(start, start + step) for start in range(0, count, step))

    def _decode(self, layout: Layout, files: Sequence[tuple[str, list[Any], Any]]) -> np.ndarray:
        """The entries in files' keys, bytes and, unless they are whole, units' lengths."""
        keys, parts, lengths = zip(*files, strict=True)
        try:
            return layout.decode(
                list(itertools.chain(*parts)), None if lengths[0] is None else np.concatenate(lengths)
            )
        except _DAMAGE as error:
            if len(files) == 1:
                raise self.damaged(keys[0], error) from None
        # Alone, the one at fault names itself.
        return np.concatenate([self._decode(layout, [file]) for file in files])

    def _locate(self, plan: Plan, keys: list[str], layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """The units that may exist, and each one's offset and length in its file."""
        spans = np.full((len(plan.slot), 2), layout.unit_bytes, np.uint64)
        spans[:, 0] = plan.slot * layout.unit_bytes
        if layout.index is not None:
            for batch in self._batches(len(keys), layout.index.nbytes):
                tables = self.tables(keys[batch], layout.index)
                for table, ends in zip(tables, itertools.pairwise(plan.starts[batch.start :]), strict=False):
                    spans[slice(*ends)] = ABSENT if table is None else table[plan.slot[slice(*ends)]]
        units = np.flatnonzero(spans[:, 0] != ABSENT)
        return units, spans[units].view(np.int64)

    def tables(self, keys: Sequence[str], index: Index) -> list[np.ndarray | None]:
        """The index of each of those shards, or None for one that is absent."""
        span = (-index.nbytes if index.at_end else 0, index.nbytes)
        replies = self.files.read([(key, [span]) for key in keys])
        return [
            self.table(key, reply[0], index) if reply else None
            for key, reply in zip(keys, replies, strict=True)
        ]

    def table(self, key: str, data: Any, index: Index) -> np.ndarray:
        try:
            return index.decode(data)
        except _DAMAGE:
            raise self.damaged(key, "its index can't be read") from None


class _ReadByZarr(Sliced):
    """An array with codecs or a grid that only zarr understands."""

    def __init__(self, array: Any, name: str) -> None:
        regular = array.metadata.to_dict()["chunk_grid"]["name"] == "regular"
        chunks = (
            array.shards or array.chunks if regular else [max(sides) for sides in array.write_chunk_sizes]
        )
        super().__init__(array, name, chunks, packing_of(array))

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return (size := super().cost(indices)) + size // 8 + 1024 * touched(indices, self.chunks)
