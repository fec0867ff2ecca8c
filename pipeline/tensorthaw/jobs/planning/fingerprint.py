"""Telling whether input files have changed."""

from __future__ import annotations

import itertools
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tensorthaw.configuration import limits
from tensorthaw.errors import DataError
from tensorthaw.filesystem.changes import change_mark, digest, range_digests
from tensorthaw.filesystem.location import accessing, details, is_url, locate, shown, with_retries
from tensorthaw.ingest.lake.input_file import InputFile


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
    listings = {at: _listed(at) or with_retries(partial(_list_files, at)) for at in locations}
    found = list(itertools.chain.from_iterable(listings.values()))
    nbytes = sum([file.size for file in found])
    if not (all(listings.values()) and all(file.stamp for file in found)):
        return Fingerprint(uuid.uuid4().hex, nbytes, False, fresh=locations)
    stamps = {at: digest((at, *map(tuple, files))) for at, files in listings.items()}
    fresh = [at for at in locations if stamps[at] not in known]
    hashes = {stamp: known.get(stamp, stamp) for stamp in stamps.values()}
    for at in fresh:
        if nbytes <= limits().hashed_bytes and not is_url(at) and not _is_in_a_table(at):
            hashes[stamps[at]] = _content_digest(at, listings[at])
    return Fingerprint(digest(list(hashes.values())), nbytes, True, hashes, fresh)


def _content_digest(location: str, files: list[_File]) -> str:
    """It leaves out the folder above, so that a project stays up to date when it is moved."""
    found = {
        file.name.removeprefix(os.path.dirname(location)): range_digests(file.name, file.size)
        for file in files
    }
    if isinstance(location, InputFile):
        [location.digests] = found.values()  # which spares the ingest hashing it again
    return digest(found)


def _is_in_a_table(location: str) -> bool:
    """Whether it is a file of a lake table, which its keys may rule out unread, and its log may change."""
    return isinstance(location, InputFile) and bool(location.scope)


def _listed(location: str) -> list[_File]:
    """The file, if the search for a job's logs has already described it."""
    if not isinstance(location, InputFile):
        return []
    return [_File(str(location), location.size or 0, location.mark and (location.mark, location.scope))]


def _list_files(location: str) -> list[_File]:
    """The file, or those of the store; none if they are too many."""
    with accessing(location, "read"):
        found = _remote(location) if is_url(location) else _local(location)
        entries = list(itertools.islice(found, limits().max_files + 1))
        if len(entries) > limits().max_files:
            return []
        return sorted(_File(entry["name"], entry["size"] or 0, change_mark(entry)) for entry in entries)


def _local(location: str) -> Iterator[Any]:
    if not os.path.isdir(location):
        status, kind = os.stat(location), "file" if os.path.isfile(location) else "other"
        times = {"mtime": status.st_mtime_ns, "created": status.st_ctime_ns}
        yield {"name": str(location), "size": status.st_size, "type": kind, **times}
        return
    with os.scandir(location) as entries:  # unlike a walk, it doesn't list a folder of millions at once
        for entry in entries:
            yield from _local(entry.path)


def _remote(url: str) -> Iterator[Any]:
    if (entry := details(url, strict=True)) is None:
        raise DataError(f"{shown(url)}: there is no such file or store. Check the path.")
    if entry["type"] == "file":
        yield entry
        return
    fs, path = locate(url)
    fs.invalidate_cache()
    for *_, files in fs.walk(path, detail=True):
        yield from files.values()
