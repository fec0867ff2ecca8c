"""From what users write for their input to a list of files."""

import glob
import os
from collections.abc import Iterable
from importlib import util
from pathlib import Path

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.lake.files import InputFile
from tensorthaw.store.location import Location, absolute, accessing, details, is_url, locate, retried, shown

_PACKAGE = "package://"


def expand(paths: Location | Iterable[Location], base: Location | None = None) -> list[InputFile]:
    """The absolute paths or URLs of the files meant, each once. Relative paths start at `base`.

    Each of `paths` is a file, a folder of files, a glob, a URL or `package://name/path/in/the/package`.
    """
    patterns = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(patterns, Iterable) or not (patterns := list(patterns)):
        raise ConfigError(f"The input is {paths!r}. Give a file, a glob or a list of them.")
    files: dict[InputFile, None] = {}
    for pattern in patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise ConfigError(f"An input is a path or a URL, not a {type(pattern).__name__}.")
        if isinstance(pattern, InputFile):
            files[pattern] = None
        else:
            files.update(
                dict.fromkeys(InputFile(at).refreshed() for at in _matches(os.fspath(pattern), base))
            )
    return list(files)


def _matches(pattern: str, base: Location | None) -> list[str]:
    if pattern.startswith(_PACKAGE):
        base, pattern = _in_package(pattern)

    def listed() -> list[str]:
        with accessing(pattern, "listed"):
            return _remote(pattern) if is_url(pattern) else _local(pattern, absolute(base or "."))

    found = retried(listed)
    if not found:
        place = pattern if is_url(pattern) or base is None else os.path.join(base, pattern)
        raise DataError(f"{shown(place)}: there is no such file. Check the path.")
    return sorted(found)


def _in_package(url: str) -> tuple[str, str]:
    """The package's folder, found without running its code, and the path inside it."""
    name, _, inside = url.removeprefix(_PACKAGE).partition("/")
    spec = util.find_spec(name) if name.isidentifier() else None
    if spec is None or not spec.submodule_search_locations:
        raise ConfigError(f'{url}: the package "{name}" is not installed. Install it, or correct its name.')
    return spec.submodule_search_locations[0], inside


def _local(pattern: str, base: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    path = Path(absolute(os.path.join(base, pattern)))
    if path.is_dir():
        return [str(file) for file in path.iterdir() if file.is_file() and _is_data(file.name)]
    if path.exists():  # a real name may hold brackets
        return [str(path)]
    matches = (absolute(os.path.join(base, at)) for at in glob.glob(pattern, root_dir=base, recursive=True))
    return [match for match in matches if os.path.isfile(match)]


def _remote(url: str) -> list[str]:
    fs, path = locate(url)
    if "*" not in path and (details(url) or {}).get("type") == "file":
        return [url]
    fs.invalidate_cache()
    listed = fs.glob(path if glob.has_magic(path) else f"{path}/*", detail=True)
    # The file system's own paths lack the protocol, and perhaps the host.
    root = url.removesuffix("/").removesuffix(path)
    return [
        root + name if root != url.removesuffix("/") else fs.unstrip_protocol(name)
        for name, entry in listed.items()
        if entry["type"] == "file" and _is_data(name.rpartition("/")[2])
    ]


def _is_data(name: str) -> bool:
    """Hidden files, and markers such as Spark's _SUCCESS, hold no events."""
    return not name.startswith((".", "_"))
