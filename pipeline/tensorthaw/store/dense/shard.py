"""A shard's bytes: its chunks, each ending in its checksum, then the shard's seal, then its index."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
from zarr.codecs import Crc32cCodec, ZstdCodec

from tensorthaw.grid import Grid
from tensorthaw.store.dense.layout import ABSENT, checksums
from tensorthaw.store.dense.manifest import SEAL_BYTES

_ZSTD: dict[str, Any] = {"level": 1, "checksum": True}


def compressed_size(values: np.ndarray) -> int:
    return len(numcodecs.Zstd(**_ZSTD).encode(np.ascontiguousarray(values)))


@dataclass(frozen=True)
class Sharding:
    """How values of `dtype` are cut into shards of `sides`, and these into chunks."""

    sides: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: np.dtype
    compressed: bool

    @property
    def codec(self) -> Any:
        """As zarr calls what `encode` does to a chunk."""
        return ZstdCodec(**_ZSTD) if self.compressed else Crc32cCodec()

    def encode(self, values: np.ndarray) -> tuple[memoryview, int, int]:
        """The file of a shard that holds `values`, its seal, and the bytes of its longest chunk."""
        counts = Grid(values.shape, self.chunk).counts
        table = np.full((*Grid(self.sides, self.chunk).counts, 2), ABSENT, "<i8")
        trailer, row = SEAL_BYTES + table.nbytes + 4, math.prod(self.chunk) * self.dtype.itemsize + 4
        # Uncompressed, the chunks are cut straight into their places in the file.
        file = np.empty(math.prod(counts) * row + trailer, np.uint8)
        rows = file[:-trailer].reshape(-1, row)
        self._cut(values, counts, rows[:, :-4])
        if self.compressed:
            frames = list(map(numcodecs.Zstd(**_ZSTD).encode, rows[:, :-4]))
            file = np.frombuffer(bytearray().join([*frames, bytes(trailer)]), np.uint8)
            lengths = np.array(list(map(len, frames)))
        else:
            rows[:, -4:], lengths = checksums(rows[:, :-4]), np.full(len(rows), row)
        ends = lengths.cumsum()
        table[tuple(map(slice, counts))] = np.stack([ends - lengths, lengths], -1).reshape(*counts, 2)
        index = bytes(numcodecs.CRC32C().encode(table))
        seal = zlib.crc32(index + file[ends[:, None] - np.arange(4, 0, -1)].tobytes())
        file.data[-trailer:] = seal.to_bytes(SEAL_BYTES, "little") + index
        return file.data, seal, int(lengths.max())

    def _cut(self, values: np.ndarray, counts: tuple[int, ...], rows: np.ndarray) -> None:
        """Fill `rows` with the bytes of a chunk each."""
        padding = [(0, -size % side) for size, side in zip(values.shape, self.chunk, strict=True)]
        padded = np.pad(values, padding) if np.any(padding) else values
        padded = padded.astype(self.dtype.newbyteorder("<"), copy=False)
        if padded.strides[-1] != padded.itemsize:
            padded = padded.copy()
        # As one item, a chunk's few entries along the last mode are copied at once.
        item = np.dtype((np.void, self.chunk[-1] * padded.itemsize))
        inner = (*self.chunk[:-1], 1)
        # With each mode split into (chunk, entry within it), taking the first halves first lists the chunks.
        split = padded.view(item).reshape([n for pair in zip(counts, inner, strict=True) for n in pair])
        listed = split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2))
        rows.view(item).reshape(listed.shape)[...] = listed
