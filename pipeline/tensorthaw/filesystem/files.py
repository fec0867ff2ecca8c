"""The files of a store, by key, on any fsspec file system. Every request is retried by itself."""

import asyncio
import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import (
    Location,
    TransientError,
    accessing,
    explained,
    locate,
    shown,
    with_retries,
)

_AT_ONCE = 32
_ABSENT = (FileNotFoundError, NotADirectoryError)


class Files:
    """What lies under one path or URL."""

    def __init__(self, store: Location) -> None:
        self._store = store
        self.fs, self.root = locate(store)
        self.local = "file" in self.fs.protocol

    def get(self, key: str) -> bytes | None:
        """A file's content, or None if it is absent."""
        return self.get_all([key])[0]

    def get_all(self, keys: Sequence[str], ranges: Sequence[tuple[int, int]] | None = None) -> list[Any]:
        """The content of each file, or that range of its bytes, or None if it is absent."""
        # Given a start, s3fs doesn't ask for the size first.
        ends: Sequence[tuple[int, int | None]] = ranges or [(0, None)] * len(keys)
        return self._each("cat_file", keys, [{"start": start, "end": end} for start, end in ends], "read")

    def put(self, files: Mapping[str, bytes | memoryview]) -> None:
        contents = [data if self.local else bytes(data) for data in files.values()]  # botocore takes no view
        self._each("pipe_file", list(files), contents, "written")

    def names(self, folder: str) -> list[str]:
        """Of the files and folders in a folder, as they are now."""
        return [entry["name"].rstrip("/").rpartition("/")[2] for entry in self.listing(folder)]

    def listing(self, folder: str = "") -> list[dict[str, Any]]:
        return self._ask("ls", f"{self.root}/{folder}".rstrip("/"), verb="listed", detail=True)

    def sizes(self, folder: str = "") -> dict[str, int]:
        """Of the files in a folder at any depth, by key."""
        found: Any = self._ask("find", f"{self.root}/{folder}".rstrip("/"), verb="listed", detail=True) or {}
        return {path[len(self.root) + 1 :]: entry["size"] for path, entry in found.items()}

    def sync(self, keys: Sequence[str]) -> None:
        """Make local files, and their entries in the folders up to the root's own, survive a power cut."""
        if not self.local:
            return  # an object store answers a write only once it is durable
        paths = {f"{self.root}/{key}" for key in keys}
        folders = {f"{self.root}/{key[:at]}" for key in keys for at in [0, *_ends(key)[1:]]}
        with accessing(self._store, "written"):
            for path in paths:
                _fsync(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        for folder in [*folders, os.path.dirname(self.root)]:
            with suppress(OSError):  # not every system can open a folder, or sync one
                _fsync(folder, os.O_RDONLY)

    def remove(self, keys: Sequence[str]) -> None:
        """Delete files, and folders with all that they hold."""
        paths = [f"{self.root}/{key}" for key in keys]
        if self.local:
            for path in paths:
                self._ask("rm", path, verb="cleaned", recursive=True)
            return
        files = self._under(paths)
        if any(map(glob.has_magic, files)):  # `rm` would take them for patterns
            self._each(
                "rm_file", [file[len(self.root) + 1 :] for file in files], [{}] * len(files), "cleaned"
            )
        elif files:
            self._ask("rm", files, verb="cleaned")
            # S3 answers a bulk delete with success and lists the keys that it refused, which s3fs ignores.
            if left := set(self._under(paths)).intersection(files):
                raise DataError(
                    f"{self._named(min(left)[len(self.root) + 1 :])} can't be deleted: the server has kept "
                    "it. Check the permission to delete."
                )

    def _under(self, paths: Sequence[str]) -> list[str]:
        """The files that have those paths, or that lie in folders with them."""
        folders, wanted = {path.rpartition("/")[0] for path in paths}, set(paths)
        listed = [file for folder in folders for file in self._ask("find", folder, verb="listed")]
        return [file for file in listed if any(file[:at] in wanted for at in _ends(file))]

    def _ask(self, method: str, path: Any, verb: str, **options: Any) -> list[Any]:
        def attempt() -> list[Any]:
            with accessing(self._store, verb), suppress(*_ABSENT):
                self.fs.invalidate_cache()
                return getattr(self.fs, method)(path, **options)
            return []

        return with_retries(attempt)

    def _each(self, method: str, keys: Sequence[str], arguments: Sequence[Any], verb: str) -> list[Any]:
        """The reply to a request for each key. Its argument is a file's content, or keywords."""
        replies: dict[int, Any] = {}

        def attempt(numbers: range) -> None:
            waiting = [k for k in numbers if k not in replies]
            answers = self._together(method, [(f"{self.root}/{keys[k]}", arguments[k]) for k in waiting])
            passing = None
            for k, answer in zip(waiting, answers, strict=True):
                if verb != "written" and isinstance(answer, _ABSENT):
                    answer = None
                elif verb == "read" and _is_past_the_end(answer):
                    answer = b""
                if not isinstance(answer, Exception):
                    replies[k] = answer
                    continue
                error = explained(answer, self._store, verb)
                if error is not answer and verb == "read":
                    error = type(error)(str(error).replace(shown(self._store), self._named(keys[k]), 1))
                if not isinstance(error, TransientError):
                    raise error
                passing = error
            if passing:
                raise passing

        for start in range(0, len(keys), _AT_ONCE):
            with_retries(partial(attempt, range(len(keys))[start : start + _AT_ONCE]))
        return [replies[k] for k in range(len(keys))]

    def _named(self, key: str) -> str:
        return f"{shown(self._store)}/{key}"

    def _together(self, method: str, requests: list[tuple[str, Any]]) -> list[Any]:
        """Each request's reply or error. An object store gets them all at once."""

        def call(name: str, path: str, argument: Any) -> Any:
            function = getattr(self.fs, name)
            return function(path, **argument) if isinstance(argument, dict) else function(path, argument)

        async def gathered() -> list[Any]:
            return await asyncio.gather(
                *(call(f"_{method}", *each) for each in requests), return_exceptions=True
            )

        if self.fs.async_impl:
            from fsspec.asyn import sync

            return sync(self.fs.loop, gathered)
        answers = []
        for request in requests:
            try:
                answers.append(call(method, *request))
            except OSError as error:
                answers.append(error)
        return answers


def _fsync(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _is_past_the_end(answer: object) -> bool:
    """Whether S3 has refused a range of bytes, as it does any range of an empty object."""
    reply = getattr(getattr(answer, "__cause__", None), "response", None)
    return isinstance(reply, dict) and reply.get("Error", {}).get("Code") == "InvalidRange"


def _ends(path: str) -> list[int]:
    """Where the path and each of the folders above it end."""
    return [len(path), *(at for at, letter in enumerate(path) if letter == "/")]
