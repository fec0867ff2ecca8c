"""A Zarr store of any size that takes no space: it computes each chunk from a seed when asked for it."""

from __future__ import annotations

import asyncio
import functools
import json
import math
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

import numcodecs
import numpy as np
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from tensorthaw import engine
from tensorthaw.errors import MAX_REPEATS, ConfigError, whole_number

_METADATA = "zarr.json"
_CHUNK_ENTRIES = 2**15
_BALANCING_SWEEPS = 20
_LEVELS = 2**16


class VirtualStore(Store):
    """A read-only float32 array: a Tucker model of `ranks` with a mean square near 1, plus Gaussian noise.

    Parameters
    ----------
    shape, ranks : sequence of int
        Of the array, and of the model's core.
    noise : float
        The noise's standard deviation.
    chunks : sequence of int, optional
        The shape of a chunk.
    seed : int
        The same seed gives the same values, for the same `chunks`.

    Examples
    --------
    >>> tt.open_tensor(tt.synthetic.VirtualStore((10**4, 10**4, 10**4), (3, 4, 5))).size
    1000000000000
    """

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(
        self,
        shape: Sequence[int],
        ranks: Sequence[int],
        *,
        noise: float = 0.1,
        chunks: Sequence[int] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(read_only=True)
        self.shape = tuple(whole_number("A mode's size", size) for size in shape)
        self.ranks = tuple(whole_number("A rank", rank, most=MAX_REPEATS) for rank in ranks)
        chunks = chunks or [min(size, round(_CHUNK_ENTRIES ** (1 / len(shape)))) for size in self.shape]
        self.chunks = tuple(whole_number("A chunk's side", side) for side in chunks)
        if not 0 < len(self.shape) == len(self.ranks) == len(self.chunks):
            raise ConfigError("shape, ranks and chunks must each have one number a mode.")
        if any(r > n or r * r > math.prod(self.ranks) for r, n in zip(self.ranks, self.shape, strict=True)):
            raise ConfigError(
                f"No tensor of the shape {self.shape} has the ranks {self.ranks}: a rank is at most its "
                "mode's size, and at most the product of the other ranks."
            )
        if not 0 <= noise < math.inf:
            raise ConfigError(f"noise is {noise!r}, but must be a standard deviation: 0 or more.")
        self.noise, self.seed = float(noise), seed
        self._core = _balanced(engine.generator(seed, "core").standard_normal(self.ranks))

    @property
    def residual(self) -> float:
        """The expected mean squared error of the best Tucker model of the planted ranks."""
        free = math.prod(self.ranks) + sum(r * (n - r) for r, n in zip(self.ranks, self.shape, strict=True))
        return self.noise**2 * (1 - free / math.prod(self.shape))

    def chunk(self, position: Sequence[int]) -> np.ndarray:
        """The values of the chunk at that position in the grid of chunks."""
        values = self._core
        for mode, (at, side, rank) in enumerate(zip(position, self.chunks, self.ranks, strict=True)):
            values = values.reshape(rank, -1).T @ _rows(self.seed, mode, at, rank, side)
        bits = engine.generator(self.seed, "noise", *position).bit_generator.random_raw(-(-values.size // 4))
        noise = _quantiles().take(bits.astype("<u8", copy=False).view("<u2")[: values.size], mode="wrap")
        return values.reshape(self.chunks) + self.noise * noise.reshape(self.chunks)

    def _position(self, key: str) -> tuple[int, ...] | None:
        prefix, *parts = key.split("/")
        if prefix != "c" or len(parts) != len(self.shape) or not all(map(str.isdecimal, parts)):
            return None
        position = tuple(map(int, parts))
        inside = all(
            at * side < size for at, side, size in zip(position, self.chunks, self.shape, strict=True)
        )
        return position if inside else None

    def _bytes(self, key: str) -> bytes | None:
        if (position := self._position(key)) is not None:
            return bytes(numcodecs.CRC32C().encode(self.chunk(position).astype("<f4", copy=False)))
        if key != _METADATA:
            return None
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": "float32",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {"name": "default"},
            "fill_value": "NaN",
            # With a checksum, as with compression, readers ask for a chunk whole, and so only once.
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        }
        return json.dumps(metadata).encode()

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._bytes, key)  # all readers share one event loop
        if data is None:
            return None
        if isinstance(byte_range, RangeByteRequest):
            data = data[byte_range.start : byte_range.end]
        elif isinstance(byte_range, OffsetByteRequest):
            data = data[byte_range.offset :]
        elif byte_range is not None:
            data = data[max(0, len(data) - byte_range.suffix) :]
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return key == _METADATA or self._position(key) is not None

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """Only the metadata is listed: the chunks may be billions."""
        if _METADATA.startswith(prefix):
            yield _METADATA

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self.list_prefix(prefix)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    def __repr__(self) -> str:
        options = f"noise={self.noise}, chunks={self.chunks}, seed={self.seed}"
        return f"VirtualStore({self.shape}, {self.ranks}, {options})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VirtualStore) and repr(self) == repr(other)


@functools.lru_cache(256)
def _rows(seed: int, mode: int, at: int, rank: int, side: int) -> np.ndarray:
    """A factor's part for one slab of chunks."""
    return engine.generator(seed, "factor", mode, at).standard_normal((rank, side), np.float32)


@functools.cache
def _quantiles() -> np.ndarray:
    """Of a Gaussian, with a variance of 1. Picking among them is much faster than drawing from it."""
    from scipy.special import ndtri

    levels = ndtri((np.arange(_LEVELS) + 0.5) / _LEVELS)
    return (levels / levels.std()).astype(np.float32)


def _balanced(core: np.ndarray) -> np.ndarray:
    """A core of unit norm whose unfoldings have nearly equal singular values, so that no rank is faint."""
    for _ in range(_BALANCING_SWEEPS * core.ndim):
        left, _, right = np.linalg.svd(core.reshape(len(core), -1), full_matrices=False)
        core = np.moveaxis((left @ right).reshape(core.shape), 0, -1)
    return np.ascontiguousarray(core / np.linalg.norm(core), np.float32)
