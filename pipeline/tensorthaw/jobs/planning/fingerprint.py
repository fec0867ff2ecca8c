"""Telling whether input files have changed."""

from __future__ import annotations

import hashlib
import itertools
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorthaw.configuration import limits
from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import accessing, details, is_url, locate, shown, with_retries
from tensorthaw.ingest.lake.files import InputFile

_STAMPS = ("size", "ETag", "etag", "LastModified", "mtime", "updated", "created", "Content-MD5")


@dataclass(frozen=True)
class Fingerprint:
    """`digest` changes when the data does. If that can't be told, it changes every time."""

    digest: str = ""
    nbytes: int = 0
    certain: bool = True
    hashes: dict[str, str] = field(default_factory=dict)
    """For each location, by the hash of its name and stamps: its share of the digest."""
    fresh: list[str] = field(default_factory=list)
    """The locations that are new or have been touched."""


class _File(NamedTuple):
    name: str
    size: int
    stamp: object


def fingerprint(locations: list[str], known: Mapping[str, str]) -> Fingerprint:
    """Of files and stores: by content if they are local and small, else by their stamps.

    `known` is the `hashes` of an earlier fingerprint, which spares reading what has not been touched since.
    """
    listings = {at: with_retries(lambda at=at: _listed(at)) for at in locations}  # type: ignore[misc]
    nbytes = sum(file.size for files in listings.values() for file in files)
    if not all(files and all(file.stamp for file in files) for files in listings.values()):
        return Fingerprint(uuid.uuid4().hex, nbytes, False, fresh=locations)
    stamps = {at: digest([at, files]) for at, files in listings.items()}
    fresh = [at for at in locations if stamps[at] not in known]
    hashes = {stamp: known.get(stamp, stamp) for stamp in stamps.values()}
    for at in fresh:
        if nbytes <= limits().hashed_bytes and not is_url(at) and not _is_in_a_table(at):
            hashes[stamps[at]] = _content(at, listings[at])
    return Fingerprint(digest(list(hashes.values())), nbytes, True, hashes, fresh)


def digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _content(location: str, files: list[_File]) -> str:
    """It leaves out the folder above, so that a project stays up to date when it is moved."""
    hashes = []
    for file in files:
        with accessing(file.name, "read"), open(file.name, "rb") as content:
            name = file.name.removeprefix(os.path.dirname(location))
            hashes.append((name, hashlib.file_digest(content, "sha256").hexdigest()))
    return digest(hashes)


def _is_in_a_table(location: str) -> bool:
    """Whether it is a file of a lake table, which its keys may rule out unread, and its log may change."""
    return isinstance(location, InputFile) and bool(location.scope)


def _listed(location: str) -> list[_File]:
    """The file, or those of the store; none if they are too many."""
    if isinstance(location, InputFile) and (is_url(location) or _is_in_a_table(location)):
        return [_File(str(location), location.size or 0, location.mark and (location.mark, location.scope))]
    with accessing(location, "read"):
        found = _remote(location) if is_url(location) else _local(location)
        entries = list(itertools.islice(found, limits().max_files + 1))
        if len(entries) > limits().max_files:
            return []
        return sorted(map(_remote_file if is_url(location) else _local_file, entries))


def _local(location: str) -> Iterator[Any]:
    if not os.path.isdir(location):
        yield location
        return
    with os.scandir(location) as entries:  # unlike a walk, it doesn't list a folder of millions at once
        for entry in entries:
            if entry.is_dir():
                yield from _local(entry.path)
            else:
                yield entry.path


def _local_file(path: str) -> _File:
    status = os.stat(path)
    # A copy can set the time of modification back, but not the time of change.
    return _File(path, status.st_size, os.path.isfile(path) and (status.st_mtime_ns, status.st_ctime_ns))


def _remote(url: str) -> Iterator[Any]:
    if (entry := details(url)) is None:
        raise DataError(f"{shown(url)}: there is no such file or store. Check the path.")
    if entry["type"] == "file":
        yield entry
        return
    fs, path = locate(url)
    fs.invalidate_cache()
    for *_, files in fs.walk(path, detail=True):
        yield from files.values()


def _remote_file(entry: dict[str, Any]) -> _File:
    stamp = {key: str(entry[key]) for key in _STAMPS if entry.get(key)}
    return _File(entry["name"], entry["size"] or 0, stamp if stamp.keys() - {"size"} else None)
