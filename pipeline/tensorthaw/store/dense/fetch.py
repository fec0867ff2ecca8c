"""Ranges of bytes from the files of a Zarr array, on this machine or in any `zarr` store."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from typing import Any

import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore

Span = tuple[int, int] | None
"""A start and a length; a negative start counts from the end. None is the whole file."""
Request = tuple[str, Sequence[Span]]


class LocalFiles:
    """A folder, read without zarr's event loop, which costs a hundred times more than a short read."""

    least_read = 2**8
    """The bytes below which a read gets no cheaper."""
    batch = 2**20
    """The bytes to ask for at once: here, few enough to be decoded within the cache."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def read(self, requests: Sequence[Request]) -> list[list[Any] | None]:
        """For each file the bytes of each span, or None if there is no such file."""
        return [self._read(*request) for request in requests]

    def _read(self, key: str, spans: Sequence[Span]) -> list[Any] | None:
        try:
            file = os.open(f"{self.folder}/{key}", os.O_RDONLY)
        except FileNotFoundError:
            os.stat(self.folder)  # a store that has gone is not a store of fill values
            return None
        try:
            return [os.pread(file, s[1], s[0]) if s and s[0] >= 0 else _tail(file, s) for s in spans]
        finally:
            os.close(file)


def _tail(file: int, span: Span) -> bytes:
    size = os.fstat(file).st_size
    if span:
        return os.pread(file, span[1], max(0, size + span[0]))
    with open(file, "rb", buffering=0, closefd=False) as stream:
        return stream.readall()


class StoreFiles:
    """Files behind a `zarr` store. A request is slow to start, so they are few, long and concurrent."""

    least_read = 2**22
    batch = 2**24

    def __init__(self, place: Any) -> None:
        self.place = place

    def read(self, requests: Sequence[Request]) -> list[list[Any] | None]:
        parts = iter(sync(self._all([(key, span) for key, spans in requests for span in spans])))
        files = [[next(parts) for _ in spans] for _, spans in requests]
        return [None if any(part is None for part in file) else file for file in files]

    async def _all(self, requests: Sequence[tuple[str, Span]]) -> list[Any]:
        parts: list[Any] = [None] * len(requests)
        turns = iter(enumerate(requests))

        async def work() -> None:
            for turn, request in turns:
                parts[turn] = await self._one(*request)

        await asyncio.gather(*(work() for _ in range(zarr.config.get("async.concurrency") or len(requests))))
        return parts

    async def _one(self, key: str, span: Span) -> Any:
        wanted: Any = None
        if span:
            start, length = span
            wanted = SuffixByteRequest(length) if start < 0 else RangeByteRequest(start, start + length)
        reply = await (self.place / key).get(default_buffer_prototype(), wanted)
        if reply is None:
            # To count from the end fsspec first asks for the size, and calls any failure of that "not found".
            if span and start < 0 and await self._one(key, (0, 1)) is not None:
                raise ConnectionError(f"the size of {key} was refused")
            return None
        data = reply.as_numpy_array().data
        # Simple web servers answer a request for a range with the whole file.
        return data[start:][:length] if span and len(data) > length else data


def files_of(node: Any) -> LocalFiles | StoreFiles:
    """The files of a `zarr` array or group. A subclass of LocalStore may read in a way of its own."""
    if type(node.store) is LocalStore and hasattr(os, "pread"):
        return LocalFiles(os.path.abspath(node.store.root / node.path))
    return StoreFiles(node.store_path)
