"""Byte ranges of the files of a Zarr array or group: on a disk, at a URL, or in any `zarr` store."""

from __future__ import annotations

import asyncio
import functools
import itertools
import os
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath

from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import (
    TransientError,
    accessing,
    gather_with_retries,
    is_url,
    shown,
    with_retries,
)

NO_FILE = -1
"""The size of a span whose file doesn't exist."""

_Request = tuple[str, int, int | None]
"""A key, a start, and a length or None for the whole file."""


class LocalFiles:
    """A folder, read without zarr's event loop, which costs a hundred times more than a short read."""

    least_read = 2**8
    """The bytes below which a read gets no cheaper."""
    batch = 2**20
    """The bytes to ask for at once: here, few enough to be decoded within the cache."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def whole(self, keys: Sequence[str], usual: int) -> tuple[np.ndarray, np.ndarray]:
        """As `spans`, of whole files, which are seldom longer than `usual`."""
        files = np.arange(len(keys))
        data, sizes = self.spans(keys, files, 0 * files, np.full(len(keys), usual + 1))
        return self.whole(keys, 4 * usual) if sizes.max(initial=0) > usual else (data, sizes)

    def spans(
        self, keys: Sequence[str], files: np.ndarray, starts: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bytes of spans of the files `keys[files]`, joined, and how many each gave.

        A negative start counts from the file's end.
        """
        data = np.empty(lengths.sum(), np.uint8)
        view, filled, sizes = data.data, 0, []
        spans = zip(files.tolist(), starts.tolist(), lengths.tolist(), strict=True)
        for number, group in itertools.groupby(spans, lambda span: span[0]):
            try:
                file = os.open(f"{self.folder}/{keys[number]}", os.O_RDONLY)
            except FileNotFoundError:
                os.stat(self.folder)  # a store that has gone is not a store of fill values
                sizes += [NO_FILE for _ in group]
                continue
            try:
                for _, start, length in group:
                    offset, size = start if start >= 0 else max(0, os.fstat(file).st_size + start), 0
                    # One call may read less than there is.
                    while size < length and (
                        count := os.preadv(file, [view[filled + size : filled + length]], offset + size)
                    ):
                        size += count
                    sizes.append(size)
                    filled += size
            finally:
                os.close(file)
        return data[:filled], np.array(sizes, np.int64)


class StoreFiles:
    """As `LocalFiles`. A request is slow to start, so they are few, long, concurrent and each retried."""

    least_read = 2**22
    batch = 2**24

    def __init__(self, node: Any, name: str) -> None:
        self.path, self.name = node.store_path, name
        old = ".zarray" if isinstance(node, zarr.Array) else ".zgroup"
        self.metadata_key = old if node.metadata.zarr_format == 2 else "zarr.json"

    def whole(self, keys: Sequence[str], usual: int) -> tuple[np.ndarray, np.ndarray]:
        return self._join([(key, 0, None) for key in keys])

    def spans(
        self, keys: Sequence[str], files: np.ndarray, starts: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        named = (keys[file] for file in files.tolist())
        return self._join(list(zip(named, starts.tolist(), lengths.tolist(), strict=True)))

    def _join(self, requests: Sequence[_Request]) -> tuple[np.ndarray, np.ndarray]:
        replies = with_retries(lambda: self._fetch_checked(requests))
        parts, sizes = [np.empty(0, np.uint8)], np.full(len(requests), NO_FILE)
        for k, ((_, start, length), reply) in enumerate(zip(requests, replies, strict=True)):
            if reply is not None:
                data = np.frombuffer(reply, np.uint8)
                # Simple web servers answer a request for a range with the whole file.
                parts.append(data[start:][:length] if length is not None and len(data) > length else data)
                sizes[k] = len(parts[-1])
        # S3 answers "not found" also when the bucket has gone, which is not a store of fill values.
        if NO_FILE in sizes and self._fetch([(self.metadata_key, 0, None)])[0] is None:
            raise FileNotFoundError("it has been removed")
        return np.concatenate(parts), sizes

    def _fetch_checked(self, requests: Sequence[_Request]) -> list[Any]:
        """To count from the end fsspec may ask for the size, and calls any failure of that "not found"."""
        replies = self._fetch(requests)
        doubtful = [
            key for (key, start, _), it in zip(requests, replies, strict=True) if it is None and start < 0
        ]
        for key, reply in zip(
            doubtful, self._fetch([(key, 0, 1) for key in doubtful]) if doubtful else (), strict=True
        ):
            if reply is not None:
                raise TransientError(f"{self.name} can't be read: the size of {key} was refused.")
        return replies

    def _fetch(self, requests: Sequence[_Request]) -> list[Any]:
        if not isinstance(store := self.path.store, UrlStore):
            return _on_zarr_loop(gather_with_retries([functools.partial(self._get, *it) for it in requests]))
        keys = [f"{self.path.path}/{key}".lstrip("/") for key, _, _ in requests]
        ranges = [
            (start, None if start < 0 or length is None else start + length) for _, start, length in requests
        ]
        return store.files.get_all(keys, ranges)

    async def _get(self, key: str, start: int, length: int | None) -> Any:
        wanted: Any = None
        if length is not None:
            wanted = SuffixByteRequest(length) if start < 0 else RangeByteRequest(start, start + length)
        elif isinstance(self.path.store, FsspecStore):
            wanted = OffsetByteRequest(0)  # given a start, s3fs doesn't ask for the size first
        with accessing(self.name, "read"):
            reply = await (self.path / key).get(byte_range=wanted)
        return None if reply is None else np.ascontiguousarray(reply.as_numpy_array())


class UrlStore(Store):
    """A URL as a read-only `zarr` store, whose requests are those of `Files`, with their retries."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, url: str) -> None:
        super().__init__(read_only=True)
        self.files = Files(url)

    def __repr__(self) -> str:
        return shown(self.files.location)  # zarr quotes it in warnings and errors

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and other.files.location == self.files.location

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        span: tuple[int, int | None] = getattr(byte_range, "offset", 0), None
        if isinstance(byte_range, RangeByteRequest):
            span = byte_range.start, byte_range.end
        elif isinstance(byte_range, SuffixByteRequest):
            span = -byte_range.suffix, None
        [data] = await asyncio.to_thread(self.files.get_all, [key], [span])
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return [await self.get(key, prototype, span) for key, span in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.files.get_all, [key], [(0, 1)]) != [None]

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.files.names, prefix):
            yield name

    def _unsupported(self, *_: Any) -> NoReturn:
        raise NotImplementedError("This store can only be read by key, and listed by folder.")

    set = delete = list = list_prefix = _unsupported  # type: ignore[assignment]


def store_at(location: str) -> Any:
    """A path or URL, as zarr should read it."""
    return UrlStore(location) if is_url(location) else location


def has_nested_keys(array: Any) -> bool:
    """Whether a Zarr 2 array has its chunks as "0/0/0" and doesn't say so, as before zarr 2.8."""
    if array.metadata.zarr_format != 2 or array.metadata.dimension_separator == "/" or array.ndim < 2:
        return False
    path = array.store_path

    async def probe() -> bool:
        for separator in "./":
            if await (path / separator.join("0" * array.ndim)).exists():
                return separator == "/"
        with suppress(FileNotFoundError, NotImplementedError):  # the store can't be listed
            async for name in path.store.list_dir(path.path):
                if name[:1].isdigit():
                    return "." not in name
        return False

    return _on_zarr_loop(probe())


def files_of(node: Any, name: str) -> LocalFiles | StoreFiles:
    """The files of a `zarr` array or group. A subclass of LocalStore may read in a way of its own."""
    if type(node.store) is LocalStore and hasattr(os, "preadv"):
        return LocalFiles(os.path.abspath(node.store.root / node.path))
    return StoreFiles(node, name)


def _on_zarr_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """A store's connections belong to the event loop on which zarr has opened it."""
    return asyncio.run_coroutine_threadsafe(coroutine, _zarr_loop(os.getpid())).result()


@functools.cache
def _zarr_loop(process: int) -> asyncio.AbstractEventLoop:
    """The loop on which zarr calls stores. A forked process has its own."""
    loops = []

    class Probe(MemoryStore):
        async def get(self, *_: Any, **__: Any) -> None:
            loops.append(asyncio.get_running_loop())

    with suppress(FileNotFoundError):
        zarr.open_array(StorePath(Probe()), mode="r", zarr_format=3)
    return loops[0]
