"""The files below a folder that match a glob, on any file system."""

from __future__ import annotations

import json
import os
import posixpath
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import filter as filter_names
from fnmatch import fnmatch
from typing import Any
from urllib.parse import unquote

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import is_url, locate, shown
from tensorthaw.ingest.lake.input_file import InputFile, described

EVERYTHING = ("*",)
"""A folder that a glob matches is read to any depth, so this is a whole folder."""
DELTA_LOG = "_delta_log"
STORE_MARKS = ("zarr.json", ".zarray", ".zgroup")
_OUTPUT_MARK, _RESULT_MARK, _OUTPUT_FILES = ".tensorthaw", "step.json", ("summary.json", "report.html")
_SINK_LOG = "_spark_metadata"
_FEW_FOLDERS = 4


@dataclass
class Listing:
    """What a folder holds: each file with its entry, if the listing gives one; folders; and links."""

    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)


class Tree:
    """The file system that holds a location. Its paths are fsspec's, and each folder is listed once."""

    def __init__(self, location: str) -> None:
        from fsspec.implementations.local import LocalFileSystem

        self.fs, path = locate(location)
        self.path: str = path.replace(os.sep, "/").rstrip("/") or path[:1]
        self.local = isinstance(self.fs, LocalFileSystem)
        self.fs.invalidate_cache()
        # The file system's own paths lack the protocol, and perhaps the host.
        whole, inner = location.rstrip("/"), self.path.rstrip("/")
        self._origin = whole.removesuffix(inner) if whole.endswith(inner) else None
        self._is_url = is_url(location)
        self._listings: dict[str, Listing] = {}
        self._listed_below: set[str] = set()
        self._probed: dict[str, bool] = {}

    def location(self, path: str) -> str:
        """A path as users write it: with the protocol, if it is a URL."""
        if not self._is_url:
            return os.path.normpath(path)
        return self.fs.unstrip_protocol(path) if self._origin is None else self._origin + path

    def real(self, path: str) -> str:
        return os.path.realpath(path).replace(os.sep, "/") if self.local else path

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = _on_disk(folder) if self.local else self._remote(folder)
        return self._listings[folder]

    def has_folder(self, folder: str, name: str) -> bool:
        """It doesn't list `folder`, which may be huge or forbidden."""
        if folder in self._listings:
            return name in self._listings[folder].folders
        path = posixpath.join(folder, name)
        if path not in self._probed:
            try:
                self._probed[path] = self.fs.isdir(path)
            except PermissionError:
                self._probed[path] = False
        return self._probed[path]

    def is_input(self, folder: str, name: str, glob: str = "*") -> bool:
        """Whether a file or folder that `glob` matches may hold events.

        Hidden files, the markers and scratch folders of Spark and Hadoop, stores and our own results don't.
        """
        is_folder = self.has_folder(folder, name)
        if name.startswith(".") and not glob.startswith("."):
            return False
        if name.startswith("_") and not glob.startswith("_"):
            asked_for = "=" in name if is_folder else "." in glob and not glob.endswith("*")
            if not asked_for:
                return False
        if is_folder:
            return not name.endswith(".zarr")
        return not name.endswith("_$folder$") and not (
            name in _OUTPUT_FILES and self.has_folder(folder, _OUTPUT_MARK)
        )

    def table_format(self, folder: str) -> str | None:
        """That of the table whose top folder this is, if it is one's."""
        if self.has_folder(folder, DELTA_LOG):
            return "Delta"
        if self.has_folder(folder, ".hoodie"):
            return "Hudi"
        names = self.listing(f"{folder}/metadata").files if self.has_folder(folder, "metadata") else ()
        return "Iceberg" if any(".metadata.json" in name for name in names) else None

    def is_store(self, folder: str) -> bool:
        return any(mark in self.listing(folder).files for mark in STORE_MARKS)

    def is_ours(self, folder: str) -> bool:
        """Whether it is a Zarr store, or a step's result in a job's output."""
        return self.is_store(folder) or (
            _RESULT_MARK in self.listing(folder).files
            and self.has_folder(posixpath.dirname(folder), _OUTPUT_MARK)
        )

    def matches(self, top: str, globs: tuple[str, ...]) -> Iterator[tuple[str, InputFile | None]]:
        """The real path and the description of each file below `top` that matches, a glob for each level.

        A table that matches as a whole comes as its folder, with no description. Links are followed
        last, and only to what no other path has reached.
        """
        queue = deque([(top, self.real(top), globs)])
        seen: set[tuple[str, tuple[str, ...]]] = set()
        sinks: dict[str, set[str]] = {}
        while queue:
            path, real, rest = queue.popleft()
            if (real, rest) in seen:
                continue
            seen.add((real, rest))
            if not rest:
                logs = (
                    [names for sink, names in sinks.items() if path.startswith(f"{sink}/")] if sinks else ()
                )
                if not logs or all(posixpath.basename(path) in names for names in logs):
                    yield real, self._input_file(path)
                continue
            listing = self.listing(path)
            if path != top and self.is_ours(path):
                continue
            if rest == EVERYTHING and self.table_format(path):
                yield real, None
                continue
            if _SINK_LOG in listing.folders:
                sinks[path] = self._committed_names(f"{path}/{_SINK_LOG}")
            steps = list(self._steps(path, rest))
            if sum(bool(after) for _, after in steps) > _FEW_FOLDERS:
                self._list_below(path)
            inside, really_inside = posixpath.join(path, ""), posixpath.join(real, "")
            for name, after in steps:
                child = inside + name if name else path
                if name not in listing.links:
                    queue.appendleft((child, really_inside + name if name else real, after))
                elif not f"{real}/".startswith(f"{(target := self.real(child)).rstrip('/')}/"):
                    queue.append((child, target, after))

    def _committed_names(self, log: str) -> set[str]:
        """The names of the files that a Spark stream has committed. A failed batch leaves others behind."""
        names = set()
        for batch in self.listing(log).files:
            if batch.removesuffix(".compact").isdecimal():
                try:
                    entries = map(json.loads, self.fs.cat_file(f"{log}/{batch}").splitlines()[1:])
                    names |= {unquote(entry["path"].rpartition("/")[2]) for entry in entries}
                except (ValueError, LookupError, TypeError, AttributeError):
                    raise DataError(f"{shown(self.location(log))}/{batch} is damaged. Restore it.") from None
        return names

    def _steps(self, folder: str, globs: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The names to go on to, each with the globs that are left. A file has none left."""
        listing, glob = self.listing(folder), globs[0]
        if glob == "**":
            yield "", globs[1:]
        for name in sorted(listing.folders):
            if fnmatch(name, glob) and self.is_input(folder, name, glob):
                yield name, globs if glob == "**" else globs[1:] or EVERYTHING
        for name in () if globs[1:] else filter_names(listing.files, glob):
            if self.is_input(folder, name, glob):
                yield name, ()

    def _input_file(self, path: str) -> InputFile:
        if self.local:
            return described(self.location(path))
        folder, name = posixpath.split(path)
        entry = self.listing(folder).files[name]
        if "ETag" in entry or "etag" in entry:
            return InputFile.listed(self.location(path), entry)
        return described(self.location(path))

    def _remote(self, folder: str) -> Listing:
        listing = Listing()
        try:
            entries = self.fs.ls(folder, detail=True)
        except FileNotFoundError:
            return listing
        for entry in entries:
            parent, name = posixpath.split(entry["name"].rstrip("/"))
            if parent.rstrip("/") != folder.rstrip("/"):
                continue
            if entry["type"] == "directory":
                listing.folders.add(name)
            elif entry["type"] == "file":
                listing.files[name] = entry
        return listing

    def _list_below(self, top: str) -> None:
        """An object store lists a thousand files with one request, whichever folders they are in."""
        if self.local or top in self._listed_below:
            return
        self._listed_below.add(top)
        listings: dict[str, Listing] = defaultdict(Listing)
        for path, entry in self.fs.find(top, detail=True).items():
            folder, name = posixpath.split(path)
            if name and entry["type"] == "file":
                listings[folder].files[name] = entry
            while len(folder) > len(top):
                folder, name = posixpath.split(folder)
                listings[folder].folders.add(name)
        self._listed_below.update(listings)
        self._listings.update(listings)


def _on_disk(folder: str) -> Listing:
    listing = Listing()
    if not os.path.isdir(folder):
        return listing
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                listing.links.add(entry.name)
                if not os.path.exists(entry.path):
                    continue
            if entry.is_dir():
                listing.folders.add(entry.name)
            elif entry.is_file():
                listing.files[entry.name] = {}
    return listing
