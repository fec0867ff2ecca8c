"""The files of a store, by key, on any fsspec file system. Every request is retried by itself."""

import glob
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import (
    Location,
    accessing,
    gather_with_retries,
    locate_folder,
    shown,
    translate_error,
    with_retries,
)

_ABSENT = (FileNotFoundError, NotADirectoryError)
_CONCURRENT_SYNCS = 16


class Files:
    """What lies under one path or URL."""

    def __init__(self, store: Location) -> None:
        self.location = store
        self.fs, self.root = locate_folder(store)
        self.local = "file" in self.fs.protocol

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process sets up its own file system, as a pickled one would retry by itself."""
        return type(self), (self.location,)

    def get(self, key: str) -> bytes | None:
        """A file's content, or None if it is absent."""
        return self.get_all([key])[0]

    def get_all(
        self, keys: Sequence[str], ranges: Sequence[tuple[int, int | None]] | None = None
    ) -> list[Any]:
        """The content of each file, or that range of its bytes, or None if it is absent."""
        # Given a start, s3fs doesn't ask for the size first.
        ends: Sequence[tuple[int, int | None]] = ranges or [(0, None)] * len(keys)
        return self._each("cat_file", keys, [{"start": start, "end": end} for start, end in ends], "read")

    def put(self, files: Mapping[str, bytes | memoryview], durable: bool = False) -> None:
        """Write files. If `durable`, they survive a power cut from then on."""
        contents = [data if self.local else bytes(data) for data in files.values()]  # botocore takes no view
        self._each("pipe_file", list(files), contents, "written")
        if durable:
            self.sync(list(files))

    def names(self, folder: str) -> list[str]:
        """Of the files and folders in a folder, as they are now."""
        return [entry["name"].rstrip("/").rpartition("/")[2] for entry in self.listing(folder)]

    def listing(self, folder: str = "") -> list[dict[str, Any]]:
        return self._call("ls", f"{self.root}/{folder}".rstrip("/"), verb="listed", detail=True)

    def sizes(self, folder: str = "") -> dict[str, int]:
        """Of the files in a folder at any depth, by key."""
        found: Any = self._call("find", f"{self.root}/{folder}".rstrip("/"), verb="listed", detail=True) or {}
        return {path[len(self.root) + 1 :]: entry["size"] for path, entry in found.items()}

    def sync(self, keys: Sequence[str], contents: bool = True, entries: bool = True) -> None:
        """Make local files' `contents`, and their `entries` in the folders above, survive a power cut."""
        if not self.local:
            return  # an object store answers a write only once it is durable
        paths = {f"{self.root}/{key}" for key in keys} if contents else set()
        folders = {f"{self.root}/{key[:at]}" for key in keys for at in [0, *_ends(key)[1:]]}
        # A disk commits many requests together in the time of one.
        with ThreadPoolExecutor(_CONCURRENT_SYNCS) as pool:
            each: Any = pool.map if len(paths) > _CONCURRENT_SYNCS else map
            with accessing(self.location, "written"):
                list(each(partial(_fsync, flags=os.O_RDWR if os.name == "nt" else os.O_RDONLY), paths))
            list(each(_fsync_folder, [*folders, os.path.dirname(self.root)] if entries else []))

    def remove(self, keys: Sequence[str]) -> None:
        """Delete files, and folders with all that they hold."""
        paths = [f"{self.root}/{key}" for key in keys]
        if self.local:
            for path in paths:
                self._call("rm", path, verb="cleaned", recursive=True)
            return
        files = self._under(paths)
        if any(map(glob.has_magic, files)):  # `rm` would take them for patterns
            self._each(
                "rm_file", [file[len(self.root) + 1 :] for file in files], [{}] * len(files), "cleaned"
            )
        elif files:
            self._call("rm", files, verb="cleaned")
            # S3 answers a bulk delete with success and lists the keys that it refused, which s3fs ignores.
            if left := set(self._under(paths)).intersection(files):
                raise DataError(
                    f"{self._shown(min(left)[len(self.root) + 1 :])} can't be deleted: the server has kept "
                    "it. Check the permission to delete."
                )

    def _under(self, paths: Sequence[str]) -> list[str]:
        """The files that have those paths, or that lie in folders with them."""
        folders, wanted = {path.rpartition("/")[0] for path in paths}, set(paths)
        listed = [file for folder in folders for file in self._call("find", folder, verb="listed")]
        return [file for file in listed if any(file[:at] in wanted for at in _ends(file))]

    def _call(self, method: str, path: Any, verb: str, **options: Any) -> list[Any]:
        def attempt() -> list[Any]:
            with accessing(self.location, verb), suppress(*_ABSENT):
                self.fs.invalidate_cache()
                return getattr(self.fs, method)(path, **options)
            return []

        return with_retries(attempt)

    def _each(self, method: str, keys: Sequence[str], arguments: Sequence[Any], verb: str) -> list[Any]:
        """The reply to a request for each key. Its argument is a file's content, or keywords."""

        def call(name: str, key: str, argument: Any) -> Any:
            function, path = getattr(self.fs, name), f"{self.root}/{key}"
            return function(path, **argument) if isinstance(argument, dict) else function(path, argument)

        def request(key: str, argument: Any) -> Any:
            try:
                return call(method, key, argument)
            except Exception as error:
                return self._recover(error, key, verb)

        async def async_request(key: str, argument: Any) -> Any:
            try:
                return await call(f"_{method}", key, argument)  # fsspec's name for a method's coroutine
            except Exception as error:
                return self._recover(error, key, verb)

        pairs = list(zip(keys, arguments, strict=True))
        if not self.fs.async_impl:
            return [with_retries(partial(request, *pair)) for pair in pairs]
        from fsspec.asyn import sync

        return sync(self.fs.loop, gather_with_retries, [partial(async_request, *pair) for pair in pairs])

    def _recover(self, error: Exception, key: str, verb: str) -> bytes | None:
        """The reply that a failure amounts to, if it is only that of an absent or an empty file."""
        if verb != "written" and isinstance(error, _ABSENT):
            return None
        if verb == "read" and _is_past_the_end(error):
            return b""
        ours = translate_error(error, self.location, verb)
        if ours is not error and verb == "read":
            ours = type(ours)(str(ours).replace(shown(self.location), self._shown(key), 1))
        raise ours from None

    def _shown(self, key: str) -> str:
        return f"{shown(self.location)}/{key}"


def _fsync(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _fsync_folder(path: str) -> None:
    with suppress(OSError):  # not every system can open a folder, or sync one
        _fsync(path, os.O_RDONLY)


def _is_past_the_end(answer: object) -> bool:
    """Whether S3 has refused a range of bytes, as it does any range of an empty object."""
    reply = getattr(getattr(answer, "__cause__", None), "response", None)
    return isinstance(reply, dict) and reply.get("Error", {}).get("Code") == "InvalidRange"


def _ends(path: str) -> list[int]:
    """Where the path and each of the folders above it end."""
    return [len(path), *(at for at, letter in enumerate(path) if letter == "/")]
