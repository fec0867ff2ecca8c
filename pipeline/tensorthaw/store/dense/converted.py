"""A tensor that `convert` wrote. Reads are checked against its manifest, so nothing absent has a value."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.errors import DataError
from tensorthaw.grid import Grid
from tensorthaw.store.dense.fetch import files_of
from tensorthaw.store.dense.layout import Index, layout_of
from tensorthaw.store.dense.manifest import (
    MANIFEST,
    SEAL_BYTES,
    DenseManifest,
    broken,
)
from tensorthaw.store.dense.reader import ZarrSource


class Converted(ZarrSource):
    """The array of a `zarr.Group` that bears our marker."""

    def __init__(self, group: Any, name: str) -> None:
        self.variable = group.attrs["tensorthaw"]["arrays"][0]
        files = files_of(group)
        [found] = files.read([(f"{self.variable}/{MANIFEST}", [None])])
        if found is None:
            raise DataError(
                f"{name} has no manifest: its conversion has not finished. Convert the tensor again."
            )
        self.manifest = DenseManifest.decode(bytes(found[0]), name)
        labels = self.manifest.labels
        for key, reply in zip(labels, files.read([(key, [None]) for key in labels]), strict=True):
            if reply is None or zlib.crc32(reply[0]) != labels[key]:
                raise broken(name, key, "damaged" if reply else "missing")
        array = group.get(self.variable)
        layout = None if array is None or array.shape != self.manifest.shape else layout_of(array)
        if layout is None or layout.index is None:
            raise broken(name, f"{self.variable}/zarr.json", "missing or changed")
        super().__init__(array, name, layout)
        self.shards = Grid(self.shape, layout.file)
        self.statistics, self.stored_bytes = self.manifest.statistics, self.manifest.largest_chunk
        self.index_bytes += SEAL_BYTES

    def damaged(self, key: str, reason: object) -> DataError:
        return broken(self.name, f"{self.variable}/{key}", f"damaged ({reason})")

    def tables(self, keys: Sequence[str], index: Index) -> list[np.ndarray | None]:
        replies = self.files.read([(key, [(-self.index_bytes, self.index_bytes)]) for key in keys])
        return [
            self.table(key, self._unsealed(key, reply), index)
            for key, reply in zip(keys, replies, strict=True)
        ]

    def _unsealed(self, key: str, reply: list[Any] | None) -> Any:
        """A shard's index, from the end of its file."""
        if reply is None:
            raise broken(self.name, f"{self.variable}/{key}", "missing")
        shard = np.ravel_multi_index(tuple(map(int, key.split("/")[1:])), self.shards.counts)
        if int.from_bytes(reply[0][:SEAL_BYTES], "little") != self.manifest.checksums[shard]:
            raise self.damaged(key, "it is not the shard that the manifest lists")
        return reply[0][SEAL_BYTES:]
