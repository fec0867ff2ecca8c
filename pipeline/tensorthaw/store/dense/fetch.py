"""Spans of the files of a Zarr array or group, in any `zarr` store."""

from __future__ import annotations

import asyncio
import atexit
import functools
import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from tensorthaw.filesystem.location import TransientError, accessing, is_url, retry_delay
from tensorthaw.store.dense import local_files
from tensorthaw.store.dense.local_files import NO_FILE, LocalFiles

_Request = tuple[str, int, int | None]
"""A key, a start, and a length or None for the whole file."""


class StoreFiles:
    """As `LocalFiles`. A request is slow to start, so they are few, long, concurrent and each retried."""

    least_read = 2**22
    batch = 2**24

    def __init__(self, node: Any, name: str) -> None:
        self.place, self.name = node.store_path, name
        old = ".zarray" if isinstance(node, zarr.Array) else ".zgroup"
        self.metadata_key = old if node.metadata.zarr_format == 2 else "zarr.json"

    def whole(self, keys: Sequence[str], usual: int) -> tuple[np.ndarray, np.ndarray]:
        return self._joined([(key, 0, None) for key in keys])

    def spans(
        self, keys: Sequence[str], files: np.ndarray, starts: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        named = (keys[file] for file in files.tolist())
        return self._joined(list(zip(named, starts.tolist(), lengths.tolist(), strict=True)))

    def _joined(self, requests: Sequence[_Request]) -> tuple[np.ndarray, np.ndarray]:
        parts = sync(self._all(requests))
        found = [part for part in parts if part is not None]
        # S3 answers "not found" also when the bucket has gone, which is not a store of fill values.
        if len(found) < len(parts) and sync(self._retried((self.metadata_key, 0, None))) is None:
            raise FileNotFoundError("it has been removed")
        sizes = np.array([NO_FILE if part is None else len(part) for part in parts], np.int64)
        return np.concatenate([np.empty(0, np.uint8), *found]), sizes

    async def _all(self, requests: Sequence[_Request]) -> list[Any]:
        parts: list[Any] = [None] * len(requests)
        turns = iter(enumerate(requests))

        async def work() -> None:
            for turn, request in turns:
                parts[turn] = await self._retried(request)

        count = min(zarr.config.get("async.concurrency") or len(requests), len(requests))
        workers = [asyncio.ensure_future(work()) for _ in range(count)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return parts

    async def _retried(self, request: _Request) -> np.ndarray | None:
        attempts = itertools.count()
        while True:
            try:
                with accessing(self.name, "read"):
                    return await self._one(*request)
            except TransientError as error:
                await asyncio.sleep(retry_delay(error, next(attempts)))

    async def _one(self, key: str, start: int, length: int | None) -> np.ndarray | None:
        wanted: Any = None
        if length is not None:
            wanted = SuffixByteRequest(length) if start < 0 else RangeByteRequest(start, start + length)
        elif isinstance(self.place.store, FsspecStore):
            wanted = OffsetByteRequest(0)  # given a start, s3fs doesn't ask for the size first
        reply = await (self.place / key).get(default_buffer_prototype(), wanted)
        if reply is None:
            # To count from the end fsspec may ask for the size, and calls any failure of that "not found".
            if start < 0 and await self._one(key, 0, 1) is not None:
                raise ConnectionError(f"the size of {key} was refused")
            return None
        data = reply.as_numpy_array().view(np.uint8)
        # Simple web servers answer a request for a range with the whole file.
        return data[start:][:length] if length is not None and len(data) > length else data


def store_at(location: str) -> Any:
    """A path or URL, as zarr should read it."""
    if not is_url(location):
        return location
    # fsspec keeps listings for the life of the process, and would hide what was written since.
    store = FsspecStore.from_url(location, {"use_listings_cache": False}, read_only=True)
    _close_at_exit(store.fs)
    return store


@functools.cache
def _close_at_exit(fs: Any) -> None:
    """zarr makes its file systems asynchronous, and those leave their session to the caller to close."""

    async def close() -> None:
        await (await fs.set_session()).close()

    if hasattr(fs, "set_session"):
        atexit.register(lambda: sync(close(), timeout=5))


def has_nested_keys(array: Any) -> bool:
    """Whether a Zarr 2 array has its chunks as "0/0/0" and doesn't say so, as before zarr 2.8."""
    if array.metadata.zarr_format != 2 or array.metadata.dimension_separator == "/" or array.ndim < 2:
        return False
    place = array.store_path

    async def probe() -> bool:
        for separator in "./":
            if await (place / separator.join("0" * array.ndim)).exists():
                return separator == "/"
        with suppress(FileNotFoundError, NotImplementedError):  # the store can't be listed
            async for name in place.store.list_dir(place.path):
                if name[:1].isdigit():
                    return "." not in name
        return False

    return sync(probe())


def files_of(node: Any, name: str) -> LocalFiles | StoreFiles:
    """The files of a `zarr` array or group. A subclass of LocalStore may read in a way of its own."""
    if type(node.store) is LocalStore and local_files.AVAILABLE:
        return LocalFiles(os.path.abspath(node.store.root / node.path))
    return StoreFiles(node, name)
