"""From what users write for their input to a list of files."""

import glob
import os
import posixpath
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from functools import partial
from importlib import util

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import Location, absolute, accessing, details, is_url, shown, with_retries
from tensorthaw.ingest.lake.input_file import InputFile, described
from tensorthaw.ingest.lake.listing import EVERYTHING, Tree
from tensorthaw.ingest.lake.tables import Selection

_PACKAGE = "package://"

Paths = Location | Iterable[Location]


def expand(paths: Paths, base: Location | None = None, missing_ok: bool = False) -> list[InputFile]:
    """The files meant, each once, by their absolute paths or URLs. Relative paths start at `base`.

    Each of `paths` is a file, a folder, a Delta table, a glob, a URL or `package://name/path/in/the/package`.
    One that reaches no file is an error, unless `missing_ok`.
    """
    patterns, selection = _patterns(paths), Selection()
    for pattern in patterns:
        if isinstance(pattern, InputFile):
            selection.add(pattern)
            continue
        select = partial(
            _select, selection, *_start_and_pattern(pattern, base), among_others=len(patterns) > 1
        )
        if not with_retries(accessing(pattern, "listed")(select)) and not missing_ok:
            place = pattern if is_url(pattern) or base is None else os.path.join(base, pattern)
            raise DataError(f"{shown(place)}: there is no such file. Check the path.")
    if not (files := selection.files()) and not missing_ok:
        raise DataError(f"{shown(patterns[0])} and the other inputs are markers or results, and not logs.")
    return files


def matches(paths: Paths, base: Location | None, name: str) -> bool:
    """Whether `paths` would reach a file that had this absolute path or URL, as `shown` gives it."""
    for start, pattern in (_start_and_pattern(pattern, base) for pattern in _patterns(paths)):
        for folder, globs in ((pattern, ()), _split(pattern)):
            top = shown(absolute(os.path.join(start, folder))).replace(os.sep, "/").rstrip("/")
            path = f"{name.replace(os.sep, '/')}/"
            if path.startswith(f"{top}/") and _fits(path.removeprefix(f"{top}/").split("/")[:-1], globs):
                return True
    return False


def _fits(names: Sequence[str], globs: Sequence[str]) -> bool:
    """Whether the globs match a path, or a folder that it lies in."""
    if not globs or not names:
        return not globs
    if globs[0] == "**":
        return any(_fits(names[skipped:], globs[1:]) for skipped in range(len(names)))
    return fnmatch(names[0], globs[0]) and _fits(names[1:], globs[1:])


def _patterns(paths: Paths) -> list[str]:
    patterns = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(patterns, Iterable) or not (patterns := list(patterns)):
        raise ConfigError(f"The input is {paths!r}. Give a file, a glob or a list of them.")
    for pattern in patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise ConfigError(f"An input is a path or a URL, not a {type(pattern).__name__}.")
    return [os.fspath(pattern) for pattern in patterns]


def _start_and_pattern(pattern: str, base: Location | None) -> tuple[str, str]:
    """The folder at which a pattern starts, whose own name is no glob, and the pattern."""
    if pattern.startswith(_PACKAGE):
        return _in_package(pattern)
    return ("", pattern) if is_url(pattern) else (absolute(base or "."), os.path.expanduser(pattern))


def _select(selection: Selection, start: str, pattern: str, among_others: bool) -> bool:
    """Add what the pattern reaches, and say whether there was anything."""
    location = absolute(os.path.join(start, pattern))
    found: list[tuple[str, InputFile | None]]
    # A real name may hold brackets, and a URL a query.
    if entry := None if is_url(pattern) and "*" in shown(pattern) else details(location, strict=True):
        tree, is_folder = Tree(location), entry["type"] == "directory"
        if among_others and _is_stray(tree, is_folder):
            return True
        if not is_folder:
            found = [
                (
                    tree.real(tree.path),
                    InputFile.listed(location, entry) if is_url(location) else described(location),
                )
            ]
        elif tree.is_store(tree.path):
            raise DataError(f"{shown(location)} is a Zarr store, not a folder of logs. Give it as a tensor.")
        else:
            found = list(tree.matches(tree.path, EVERYTHING))
            if among_others and not found:
                return True  # a shell's glob names empty folders too
    else:
        folder, globs = _split(pattern)
        tree = Tree(absolute(os.path.join(start, folder)))
        found = list(tree.matches(tree.path, globs)) if globs else []
    for real, file in sorted(found, key=lambda match: match[1] or match[0]):
        selection.add_match(tree, real, file)
    return bool(found)


def _split(pattern: str) -> tuple[str, tuple[str, ...]]:
    """The folder in which a glob starts, and its part for each level below."""
    parts = pattern.replace(os.sep, "/").split("/")
    host = shown(pattern).split("/")[2] if is_url(pattern) else "*"
    # What comes before a URL's path, such as a password, is no glob.
    hosts = (at for at, part in enumerate(parts) if at > 1 and part.rpartition("@")[2] == host)
    levels = range(0 if "*" in host else next(hosts, 2) + 1, len(parts))
    first = next((at for at in levels if glob.has_magic(parts[at])), len(parts))
    globs = [part for part in parts[first:] if part not in ("", ".")]
    if globs and (globs[-1] == "**" or not parts[-1]):
        globs = [*globs[: -1 if globs[-1] == "**" else None], *EVERYTHING]
    return "".join(f"{part}/" for part in parts[:first]), tuple(globs)


def _is_stray(tree: Tree, is_folder: bool) -> bool:
    """Whether a shell's glob has named what ours would have passed over."""
    if not tree.local:
        return False
    folder, name = posixpath.split(tree.path)
    extension = "" if is_folder else posixpath.splitext(name)[1]
    return (
        "/_temporary/" in tree.path
        or not tree.is_input(folder, name, f"{'.' * name.startswith('.')}*{extension}")
        or (is_folder and tree.is_ours(tree.path))
    )


def _in_package(url: str) -> tuple[str, str]:
    """The package's folder, found without running its code, and the path inside it."""
    name, _, inside = url.removeprefix(_PACKAGE).partition("/")
    spec = util.find_spec(name) if name.isidentifier() else None
    if spec is None or not spec.submodule_search_locations:
        raise ConfigError(f'{url}: the package "{name}" is not installed. Install it, or correct its name.')
    return spec.submodule_search_locations[0], inside
