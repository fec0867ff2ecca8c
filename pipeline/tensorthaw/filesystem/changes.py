"""Telling whether a file has changed: by what its listing says, or by its content."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from tensorthaw.filesystem.location import accessing

RANGE = 2**25
"""A file is hashed in ranges of this many bytes, so that tasks can share it."""
# An object store's tag is a hash of the content. Elsewhere, only times show a change. A copy can set the time
# of modification back, but not "created", which on Linux is the time of the last change.
_MARKS = (
    ("ETag",),
    ("etag",),
    ("mtime", "created", "LastModified", "last_modified", "updated"),
    ("Content-MD5",),
)


def change_mark(entry: Mapping[str, Any]) -> str | None:
    """Text that changes when a file does, from its entry in an fsspec listing. None if nothing would."""
    marks = ([str(entry[key]) for key in keys if entry.get(key)] for keys in _MARKS)
    mark = next(filter(None, marks), None)
    return " ".join([str(entry["size"]), *mark]) if mark and entry["type"] == "file" else None


def local_mark(status: os.stat_result) -> str:
    """`change_mark` for a file on a disk, without the cost of a listing's entry."""
    return f"{status.st_size} {status.st_mtime} {status.st_ctime}"


def range_digests(path: str, size: int) -> dict[tuple[int, int], str]:
    """The SHA-256 of each range of a local file's first `size` bytes, by its start and its length."""
    digests = {}
    with accessing(path, "read"), open(path, "rb") as file:
        for start in range(0, size, RANGE):
            content, stop = hashlib.sha256(), min(start + RANGE, size)
            while data := file.read(min(2**20, stop - file.tell())):
                content.update(data)
            digests[start, file.tell() - start] = content.hexdigest()
    return digests


def digest(value: Any) -> str:
    """A short hash of a value with a lasting `repr`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
