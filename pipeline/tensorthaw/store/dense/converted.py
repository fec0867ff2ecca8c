"""A tensor that `convert` wrote. Reads are checked against its manifest, so nothing absent has a value."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tensorthaw.errors import DataError
from tensorthaw.grid import Grid
from tensorthaw.store.dense.fetch import NO_FILE, files_of
from tensorthaw.store.dense.layout import layout_of
from tensorthaw.store.dense.manifest import (
    MANIFEST,
    SEAL_BYTES,
    DenseManifest,
    damage_error,
)
from tensorthaw.store.dense.reader import ZarrSource

_USUAL_BYTES = 2**16


def is_rewritten(group: Any, name: str) -> bool:
    """Whether a group that bears our marker was saved by another program, which copied the attributes.

    Like an unfinished conversion it has no manifest. But its shards have no seal before their index.
    """
    ours = group.attrs["tensorthaw"]["arrays"]
    if files_of(group, name).whole([f"{ours[0]}/{MANIFEST}"], _USUAL_BYTES)[1][0] != NO_FILE:
        return False
    if (array := group.get(ours[0])) is None:
        return not set(group.array_keys()) <= set(ours)
    layout = layout_of(array)
    if "_FillValue" in array.attrs or layout is None or layout.index is None or not layout.index.at_end:
        return True
    files, shards, size = files_of(array, name), Grid(array.shape, layout.file), layout.index.nbytes

    def read(key: str, start: int, length: int) -> np.ndarray:
        return files.spans([key], np.array([0]), np.array([start]), np.array([length]))[0]

    for number in range(len(shards)):
        key = array.metadata.encode_chunk_key(shards.position(number))
        if len(index := read(key, -size, size)):
            with suppress(ValueError):
                end = layout.index.decode(index[None])[0].sum(1).max()
                return len(read(key, end, size + SEAL_BYTES)) == size
            break
    return False


class Converted(ZarrSource):
    """The array of a `zarr.Group` that bears our marker."""

    def __init__(self, group: Any, name: str) -> None:
        self.variable = group.attrs["tensorthaw"]["arrays"][0]
        files = files_of(group, name)
        data, [size] = files.whole([f"{self.variable}/{MANIFEST}"], _USUAL_BYTES)
        if size == NO_FILE:
            raise DataError(
                f"{name} has no manifest: its conversion has not finished. Convert the tensor again."
            )
        self.manifest = DenseManifest.decode(data.tobytes(), name)
        labels = self.manifest.labels
        data, sizes = files.whole(list(labels), _USUAL_BYTES)
        for (key, checksum), size, end in zip(labels.items(), sizes, sizes.cumsum(), strict=True):
            if size == NO_FILE or zlib.crc32(data.data[end - size : end]) != checksum:
                raise damage_error(name, key, "missing" if size == NO_FILE else "damaged")
        array = group.get(self.variable)
        layout = None if array is None or array.shape != self.manifest.shape else layout_of(array)
        if layout is None or layout.index is None:
            raise damage_error(name, f"{self.variable}/zarr.json", "missing or changed")
        super().__init__(array, name, layout)
        self.shards = Grid(self.shape, layout.file)
        self.statistics, self.stored_bytes = self.manifest.statistics, self.manifest.largest_chunk
        self.index_bytes += SEAL_BYTES

    def damaged(self, key: str, reason: object) -> DataError:
        return damage_error(self.name, f"{self.variable}/{key}", f"damaged ({reason})")

    def check_ends(self, keys: Sequence[str], found: np.ndarray, ends: np.ndarray) -> None:
        if not found.all():
            raise damage_error(self.name, f"{self.variable}/{keys[int(found.argmin())]}", "missing")
        shards = np.ravel_multi_index(
            np.array([key.split("/")[1:] for key in keys], int).T, self.shards.counts
        )
        if (swapped := ends[:, :SEAL_BYTES].view("<u4")[:, 0] != self.manifest.checksums[shards]).any():
            raise self.damaged(keys[int(swapped.argmax())], "it is not the shard that the manifest lists")
