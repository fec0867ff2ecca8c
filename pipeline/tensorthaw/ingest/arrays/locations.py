"""From what users write for a tensor to the files and stores that hold it."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from typing import IO

from tensorthaw.errors import DataError
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import (
    Location,
    absolute,
    details,
    is_url,
    locate,
    read_with_retries,
    shown,
)
from tensorthaw.ingest.lake.listing import STORE_MARKS
from tensorthaw.ingest.options import SPARSE_FILES
from tensorthaw.ingest.paths import expand

NETCDF_FILES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
TENSOR_FILES = (*SPARSE_FILES, *NETCDF_FILES, ".npy", ".mat")
_STORE_MARKS = {*STORE_MARKS, ".zmetadata"}
_MODEL, _AXES = "model.zarr", "axes.zarr"
_OUTPUT_MARKS = {"summary.json", "step.json", _AXES}
_READ_AHEAD = 2**16


def find_tensors(sources: Location | Sequence[Location], base: Location = ".") -> list[str]:
    """The absolute paths or URLs meant, each once. Relative paths start at `base`.

    Each of `sources` is a file, a store, a folder of NetCDF files or stores, or a glob.
    """
    patterns = [sources] if isinstance(sources, str | os.PathLike) else sources
    return list(dict.fromkeys(found for it in patterns for found in _matches(os.fspath(it), base)))


def holds_tensor(location: str) -> bool:
    """Whether that is a tensor file, a store, or a folder or glob of those; and not a log."""
    if has_ending(location, (*TENSOR_FILES, ".zarr")):
        return True
    if not _is_listable(location):
        return False
    if not is_url(location):
        location = absolute(location)
    if _is_pattern(location):
        paths = _glob(location)
    elif _is_folder(location):
        paths = _children(location)
    else:
        return False
    if _STORE_MARKS.intersection(map(os.path.basename, paths)):
        return True
    paths = list(filter(_is_visible, paths))
    if _OUTPUT_MARKS.intersection(map(os.path.basename, paths)) and find_models(location):
        return True
    # Notes may lie beside NetCDF files, and a log's own store or output beside the log.
    stores = sum(has_ending(path, (".zarr",)) for path in paths)
    if any(has_ending(path, NETCDF_FILES) for path in paths) or 2 * stores > len(paths):
        return True
    return (
        bool(paths)
        and not stores
        and all(map(_is_folder, paths[:: len(paths) - 1 or 1]))
        and holds_tensor(paths[0])
    )


def find_models(location: str) -> dict[str, str]:
    """The folders of saved models by name, for a model's own folder, its `model.zarr`, or a job's output."""
    if not _is_listable(location) or not _is_folder(location):
        return {}
    location = location.rstrip("/")
    if os.path.basename(location) == _MODEL:
        folders = [os.path.dirname(location)]
    else:
        children = _children(location)
        names = set(map(os.path.basename, children))
        folders = [location] if _AXES in names else children if "summary.json" in names else []
    return {
        os.path.basename(it): it
        for it in folders
        if _is_visible(it) or it == location
        if _is_folder(f"{it}/{_AXES}")
    }


def has_ending(location: str, endings: tuple[str, ...]) -> bool:
    return shown(location).lower().rstrip("/").endswith(endings)


def open_file(location: str) -> IO[bytes]:
    """A file to read in spans."""
    if not is_url(location):
        return open(location, "rb")
    fs, path = locate(location)
    fs.invalidate_cache(path)
    return fs.open(path, "rb", block_size=_READ_AHEAD, cache_type="readahead")


def _matches(pattern: str, base: Location) -> list[str]:
    if pattern.startswith("package://"):
        return list(map(str, expand(pattern)))
    pattern = pattern.removeprefix("file://")
    location = pattern if is_url(pattern) else absolute(os.path.join(base, os.path.expanduser(pattern)))
    if not _is_listable(location):
        return [location]
    if _is_pattern(location):
        escaped = (
            location
            if is_url(pattern)
            else os.path.join(glob.escape(absolute(base)), os.path.expanduser(pattern))
        )
        paths = list(filter(_is_visible, _glob(escaped)))
        found = [it for path in paths for it in _members(path, TENSOR_FILES)] or paths
    elif is_url(location) or os.path.exists(location):
        # What is not there, or holds nothing of ours, is explained when it is opened.
        found = list(_members(location, NETCDF_FILES)) or [location]
    else:
        found = []
    if not found:
        raise DataError(f"{shown(location)}: there is no such file or store. Check the path.")
    return found


def _members(location: str, endings: tuple[str, ...]) -> Iterator[str]:
    """The files with those endings and the stores, at `location` or to any depth below it."""
    if has_ending(location, endings):
        yield location
    elif _is_folder(location):
        children = _children(location)
        names = set(map(os.path.basename, children))
        if names & _STORE_MARKS:
            yield location
        elif not names & _OUTPUT_MARKS:
            for child in filter(_is_visible, children):
                yield from _members(child, endings)


def _is_listable(location: str) -> bool:
    return not location.startswith(("http://", "https://", "package://"))


def _is_pattern(location: str) -> bool:
    """A real name may hold brackets."""
    return glob.has_magic(shown(location)) and not (
        details(location) if is_url(location) else os.path.exists(location)
    )


def _is_folder(location: str) -> bool:
    return (
        (details(location) or {}).get("type") == "directory" if is_url(location) else os.path.isdir(location)
    )


def _is_visible(path: str) -> bool:
    return not os.path.basename(path).startswith((".", "_"))


def _children(folder: str) -> list[str]:
    """Of a store only its mark, since it may hold millions of chunks."""
    folder = folder.rstrip("/")
    for path in (f"{folder}/{mark}" for mark in sorted(_STORE_MARKS, reverse=True)):
        if details(path) if is_url(path) else os.path.exists(path):
            return [path]
    entries = (entry["name"].rstrip("/") for entry in Files(folder).listing())
    own = locate(folder)[1].rstrip("/")  # an object store may list the folder's own marker
    return sorted(f"{folder}/{os.path.basename(entry)}" for entry in entries if entry != own)


def _glob(pattern: str) -> list[str]:
    if not is_url(pattern):
        return sorted(map(absolute, glob.glob(pattern, recursive=True)))
    fs, path = locate(pattern)
    fs.invalidate_cache()
    # The file system's own paths lack the protocol, and perhaps the host.
    root, found = pattern.rstrip("/").removesuffix(path), read_with_retries(pattern, lambda: fs.glob(path))
    return sorted(root + it if root != pattern.rstrip("/") else fs.unstrip_protocol(it) for it in found)
