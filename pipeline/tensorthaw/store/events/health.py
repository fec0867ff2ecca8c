"""Finding the files of a store that are lost or damaged."""

from tensorthaw.errors import DataError
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import Location
from tensorthaw.store.events.manifest import (
    Array,
    Manifest,
    checksum,
    generations,
    manifest_key,
    marker,
    newest,
)

_AT_ONCE = 32


def chunk_checksums(array: Array) -> dict[str, str]:
    """By the key of each chunk."""
    return {f"{array.path}/c/{k}": crc for k, crc in enumerate(array.checksums)}


def damaged_files(store: Location, manifest: Manifest, verify: bool = False) -> list[str]:
    """The manifest's files that a listing shows to be missing or cut short, or with `verify` any altered."""
    expected = {key: crc for array in manifest.arrays for key, crc in chunk_checksums(array).items()}
    expected |= {file.path: file.checksum for file in manifest.rejected}
    files, keys = Files(store), list(expected)
    if not verify:
        sizes = files.sizes()
        whole = {f"{it.path}/c/{k}": size for it in manifest.arrays for k, size in enumerate(it.sizes)}
        return [key for key in keys if not sizes.get(key) or sizes[key] != whole.get(key, sizes[key])]
    damaged = []
    for start in range(0, len(keys), _AT_ONCE):
        some = keys[start : start + _AT_ONCE]
        found = zip(some, files.get_all(some), strict=True)
        damaged += [key for key, data in found if data is None or checksum(data) != expected[key]]
    return damaged


def first_damage(store: Location, verify: bool = False) -> str | None:
    """The key of a file that keeps the store from being read whole, if there is one."""
    try:
        manifest = newest(store)
    except DataError:
        return manifest_key(max(generations(store), default=1))
    if manifest is None:
        return None
    if marker(store) is None:
        return "zarr.json"
    return next(iter(damaged_files(store, manifest, verify)), None)
