"""A Zarr array as a source: reads are planned from its metadata, and fetch only the units they need."""

from __future__ import annotations

import base64
import itertools
import math
import struct
import time
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock
from tensorthaw.configuration import limits
from tensorthaw.dense_source import DenseSource
from tensorthaw.engine.cluster import current_client
from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import accessing
from tensorthaw.grid import Box, Grid, grown, ranges, touched
from tensorthaw.store.dense.fetch import NO_FILE, LocalFiles, files_of
from tensorthaw.store.dense.gather import GatherPlan
from tensorthaw.store.dense.layout import ABSENT, Index, Layout, layout_of
from tensorthaw.store.dense.lazy import Sliced
from tensorthaw.store.dense.values import Packing, decoded, decoded_type

_ONE_PLAN_BYTES = 2**29  # a plan's memory follows its units, so a larger gather is planned in parts
_LEAST_WORK = 2**12  # the bytes that take about as long to read as a read does to start
_SHORT_READ, _HANDOVER_SECONDS = 2**16, 5e-6
_CALLS_A_FILE = 4  # to open it, read it, find its end and close it
_DAMAGE = (ValueError, RuntimeError, OSError, EOFError, IndexError, zlib.error)


def zarr_source(array: Any, name: str, packed: Packing | None) -> DenseSource:
    """A `zarr.Array`, called `name` in errors."""
    if (layout := layout_of(array)) is not None:
        return ZarrSource(array, name, layout, packed)
    return _ReadByZarr(array, name, packed)


def attributes_of(array: Any) -> dict[str, Any]:
    """The attributes of a `zarr.Array`, with its marks for "missing" as NetCDF would have them.

    In version 2 xarray keeps the mark as the array's fill value; but 0 is also zarr's default, and says
    nothing. In version 3 it is an attribute, a float being written as base64, and the fill value is only
    what an absent chunk holds.
    """
    attributes = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and array.fill_value:
        attributes.setdefault("_FillValue", array.fill_value)
    for name in ("_FillValue", "missing_value"):
        if isinstance(text := attributes.get(name), str) and len(text) == 12 and text.endswith("="):
            attributes[name] = struct.unpack("<d", base64.b64decode(text))[0]
    return attributes


class ZarrSource(DenseSource):
    """An array of a known `layout`. A file or chunk that is absent holds the fill value."""

    def __init__(self, array: Any, name: str, layout: Layout, packed: Packing | None = None) -> None:
        self.name, self.files, self.metadata = name, files_of(array, name), array.metadata
        self.packed = packed
        self.fill = 0 if array.fill_value is None else array.fill_value
        self.layout = layout.split(self.files.least_read)
        self.coarse = layout.split(max(self.files.least_read, LocalFiles.batch))
        self.stored_bytes = self.layout.stored_bytes
        self.index_bytes = layout.index.nbytes if layout.index else 0
        self.chunks = None if layout.raw and isinstance(self.files, LocalFiles) else self.layout.unit
        dtype = decoded_type(layout.dtype, self.packed)
        super().__init__(array.shape, dtype, layout.file)
        if math.prod(layout.file) * dtype.itemsize > 2 * limits().block_bytes:
            self.grid = Grid(
                self.shape, grown(self.coarse.unit, self.shape, limits().block_bytes // dtype.itemsize)
            )

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        units = touched(indices, self.layout.unit) * self.stored_bytes
        return units + touched(indices, self.layout.file) * self.index_bytes

    def box(self, box: Box) -> np.ndarray:
        return self._gather(ranges(box), self.coarse)

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self._gather(indices, self.layout)

    def take(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        if current_client() is None and self.cost(indices) <= _ONE_PLAN_BYTES:
            return self.pick(indices)  # threads can share one plan and one result
        return super().take(indices)

    def whole(self) -> DenseBlock:
        if self.packed or self.dtype != self.layout.dtype or self.nbytes > _ONE_PLAN_BYTES:
            return self.read_on_threads()  # which holds no second copy
        return DenseBlock.of(self.box(tuple(slice(0, size) for size in self.shape)))

    def damaged(self, key: str, reason: object) -> DataError:
        return DataError(
            f'{self.name}: the chunk "{key}" is damaged ({reason}). Restore it, or write it again.'
        )

    def check_ends(self, keys: Sequence[str], found: np.ndarray, ends: np.ndarray) -> None:
        """Look at which of these shards were `found`, and at the `index_bytes` of each that was."""

    def _gather(self, indices: Sequence[np.ndarray], layout: Layout) -> np.ndarray:
        plan = GatherPlan(indices, layout)
        keys = list(map(self.metadata.encode_chunk_key, itertools.product(*plan.files)))
        result = np.empty([len(index) for index in indices], layout.dtype)
        with accessing(self.name, "read"):
            if layout.index is None and layout.unit == layout.file:
                self._from_whole_files(plan, keys, layout, result)
            else:
                self._from_spans(plan, keys, layout, result)
        if len(absent := np.flatnonzero(~plan.placed)):
            count, entries = (
                min(len(absent), max(LocalFiles.batch // layout.unit_bytes, 1)),
                math.prod(layout.unit),
            )
            fill = np.full((count, entries), self.fill, layout.dtype)
            for units in np.split(absent, range(count, len(absent), count)):
                plan.place(units, fill[: len(units)], result)
        return decoded(result, self.packed)

    def _in_batches(self, function: Callable[[slice], None], count: int, nbytes: int, calls: int) -> None:
        """Read `count` pieces of `nbytes`, each with so many `calls` that release the interpreter.

        Threads take longer to hand it over than a short read from the page cache takes. So they start only
        once a batch has been slow, as it is from a disk or a network, or under a strong codec.
        """
        step = max(1, self.files.batch // max(nbytes, _LEAST_WORK))
        batches = deque(slice(start, min(start + step, count)) for start in range(0, count, step))
        quick = isinstance(self.files, LocalFiles) and nbytes <= _SHORT_READ
        while quick and batches:
            began = time.perf_counter()
            function(batches.popleft())
            quick = time.perf_counter() - began < step * calls * _HANDOVER_SECONDS
        engine.map_threads(function, list(batches))

    def _from_whole_files(
        self, plan: GatherPlan, keys: list[str], layout: Layout, result: np.ndarray
    ) -> None:
        def read(batch: slice) -> None:
            data, sizes = self.files.whole(keys[batch], layout.stored_bytes)
            if len(units := batch.start + np.flatnonzero(sizes != NO_FILE)):
                plan.place(units, self._decode(layout, data, sizes[sizes != NO_FILE], keys, units), result)

        self._in_batches(read, len(keys), layout.unit_bytes, _CALLS_A_FILE)

    def _from_spans(self, plan: GatherPlan, keys: list[str], layout: Layout, result: np.ndarray) -> None:
        """Where each unit is a span of a file. Spans that touch are read as one."""
        if layout.index is None:
            spans = np.stack([plan.slot, np.ones_like(plan.slot)], 1) * layout.unit_bytes
        else:
            spans = self._read_indexes(plan, keys, layout.index)
        stored = np.lexsort((spans[:, 0], plan.file))  # zarr writes a shard's chunks in Morton's order
        stored = stored[spans[stored, 0] != ABSENT]

        def read(batch: slice) -> None:
            units = stored[batch]
            files, (starts, lengths) = plan.file[units], spans[units].T
            first = np.ones(len(units), bool)
            first[1:] = (files[1:] != files[:-1]) | (starts[1:] != starts[:-1] + lengths[:-1])
            wanted, named = np.add.reduceat(lengths, np.flatnonzero(first)), keys[files[0] : files[-1] + 1]
            data, sizes = self.files.spans(named, files[first] - files[0], starts[first], wanted)
            if (short := sizes != wanted).any():
                if layout.index is None:
                    short &= sizes != NO_FILE
                if short.any():
                    raise self.damaged(keys[files[first][short][0]], "it is cut short")
                found = (sizes != NO_FILE)[first.cumsum() - 1]
                units, files, lengths = units[found], files[found], lengths[found]
            if len(units):
                plan.place(units, self._decode(layout, data, lengths, keys, files), result)

        self._in_batches(read, len(stored), layout.unit_bytes, 1)

    def _read_indexes(self, plan: GatherPlan, keys: list[str], index: Index) -> np.ndarray:
        """Each unit's offset and length, from its shard's index."""
        spans = np.full((len(plan.slot), 2), ABSENT)

        def read(batch: slice) -> None:
            named, files = keys[batch], np.arange(batch.stop - batch.start)
            lengths = np.full(len(files), self.index_bytes)
            data, sizes = self.files.spans(named, files, -lengths * index.at_end, lengths)
            found = sizes != NO_FILE
            if (short := found & (sizes != lengths)).any():
                raise self.damaged(named[short.argmax()], "it is cut short")
            ends = data.reshape(-1, self.index_bytes)
            self.check_ends(named, found, ends)
            tables = self._tables(index, ends[:, -index.nbytes :], list(itertools.compress(named, found)))
            units = np.arange(*np.searchsorted(plan.file, [batch.start, batch.stop]))
            units = units[found[plan.file[units] - batch.start]]
            spans[units] = tables[(found.cumsum() - 1)[plan.file[units] - batch.start], plan.slot[units]]

        self._in_batches(read, len(keys), self.index_bytes, _CALLS_A_FILE)
        # An index may lack a checksum, and its numbers are about to decide how much memory is taken.
        starts, lengths = spans.T
        longest = 4 * self.stored_bytes + 2**16
        if (wild := (starts != ABSENT) & ((starts < 0) | (lengths <= 0) | (lengths > longest))).any():
            raise self.damaged(keys[plan.file[wild.argmax()]], "its index can't be read")
        return spans

    def _tables(self, index: Index, rows: np.ndarray, keys: list[str]) -> np.ndarray:
        try:
            return index.decode(rows)
        except ValueError:
            if len(keys) == 1:
                raise self.damaged(keys[0], "its index can't be read") from None
        # Alone, the one at fault names itself.
        return np.concatenate([self._tables(index, rows[k : k + 1], [key]) for k, key in enumerate(keys)])

    def _decode(
        self, layout: Layout, data: np.ndarray, lengths: np.ndarray, keys: list[str], files: np.ndarray
    ) -> np.ndarray:
        """The entries of units that lie end to end in `data`, and came from `keys[files]`."""
        try:
            return layout.decode(data, lengths)
        except _DAMAGE as error:
            if len(files) == 1:
                raise self.damaged(keys[files[0]], error) from None
        parts = enumerate(np.split(data, lengths[:-1].cumsum()))
        return np.concatenate(
            [self._decode(layout, part, lengths[[k]], keys, files[[k]]) for k, part in parts]
        )


class _ReadByZarr(Sliced):
    """An array with codecs or a grid that only zarr understands."""

    def __init__(self, array: Any, name: str, packed: Packing | None) -> None:
        regular = array.metadata.to_dict()["chunk_grid"]["name"] == "regular"
        chunks = (
            array.shards or array.chunks if regular else [max(sides) for sides in array.write_chunk_sizes]
        )
        super().__init__(array, name, chunks, packed)

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return (size := super().cost(indices)) + size // 8 + 1024 * touched(indices, self.chunks)
