"""Zarr v3 arrays of one dimension, chunk by chunk.

Zarr itself reads a missing chunk as zeros and never shows a chunk's bytes, so it could not check them.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numcodecs import Blosc, VLenUTF8, blosc

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import Location
from tensorthaw.store.events.manifest import Array, checksum, damage, newest, outdated

_BLOSC = Blosc("lz4", clevel=5, shuffle=Blosc.SHUFFLE)
# As Zarr sets it. Otherwise the main thread would use a pool of Blosc's own, whatever the limit on threads.
blosc.use_threads = False


def encode(path: str, values: Any, dim: str) -> tuple[Array, dict[str, bytes]]:
    """The record of a new array, and its files by key. Texts are Python's strings, or an Arrow array."""
    text = not isinstance(values, np.ndarray) or values.dtype == object
    count = -(-len(values) // limits().chunk_entries)
    size = -(-len(values) // count) if count else 1  # Zarr pads the last chunk, so even sizes waste least
    files = {}
    for index in range(count):
        chunk = values[index * size : (index + 1) * size]
        plain = _vlen_utf8(chunk, size) if text else _little_endian(chunk, size)
        files[f"{path}/c/{index}"] = _BLOSC.encode(plain)
    dtype = "string" if text else values.dtype.name
    checksums = [checksum(data) for data in files.values()]
    sizes = list(map(len, files.values()))
    array = Array(path=path, dtype=dtype, length=len(values), chunk=size, checksums=checksums, sizes=sizes)
    return array, files | {f"{path}/zarr.json": _metadata(array, dim)}


def _little_endian(chunk: np.ndarray, size: int) -> np.ndarray:
    padded = np.pad(chunk, (0, size - len(chunk))) if len(chunk) < size else chunk
    return np.ascontiguousarray(padded, chunk.dtype.newbyteorder("<"))


def _vlen_utf8(chunk: Any, size: int) -> bytes:
    """The count, and each text after its length. numcodecs would need a Python string for each."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = (pa.array(chunk, pa.large_string()) if isinstance(chunk, np.ndarray) else chunk).cast(pa.binary())
    lengths = pc.binary_length(texts).view(pa.binary(4)).cast(pa.binary())
    joined = pc.binary_join_element_wise(lengths, texts, b"")
    body = joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()]
    return b"".join([size.to_bytes(4, "little"), body, bytes(4 * (size - len(chunk)))])


def _metadata(array: Array, dim: str) -> bytes:
    text = array.dtype == "string"
    layout = ("vlen-utf8", {}) if text else ("bytes", {"endian": "little"})
    typesize = 1 if text else np.dtype(array.dtype).itemsize
    blosc = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "typesize": typesize, "blocksize": 0}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [array.length],
        "data_type": array.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [array.chunk]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if text else 0,
        "codecs": [{"name": name, "configuration": options} for name, options in (layout, ("blosc", blosc))],
        "dimension_names": [dim],
        "attributes": {},
    }
    return json.dumps(metadata).encode()


def read(store: Location, wanted: Sequence[tuple[Array, int]]) -> list[np.ndarray]:
    """Chunks, each given by its array and its number."""
    files = fetch(store, {f"{array.path}/c/{index}": array.checksums[index] for array, index in wanted})
    return engine.map_threads(_decoded, list(zip(wanted, files, strict=True)))


def _decoded(stored: tuple[tuple[Array, int], bytes]) -> np.ndarray:
    (array, index), data = stored
    plain = _BLOSC.decode(data)
    if array.dtype == "string":
        chunk = VLenUTF8().decode(plain)
    else:
        chunk = np.frombuffer(plain, np.dtype(array.dtype).newbyteorder("<"))
    return chunk[: array.length - index * array.chunk]


def joined(store: Location, *pieces: Array) -> np.ndarray:
    """Whole arrays, end to end."""
    wanted = [(piece, index) for piece in pieces for index in range(len(piece.checksums))]
    return np.concatenate(read(store, wanted)) if wanted else np.empty(0, np.int64)


def fetch(store: Location, checksums: dict[str, str]) -> list[bytes]:
    """The files with those keys, which must have those checksums."""
    files = []
    for (key, expected), data in zip(checksums.items(), Files(store).get_all(list(checksums)), strict=True):
        if data is None:
            latest = newest(store)
            if latest is not None and not any(key.startswith(path) for path in latest.paths):
                raise outdated(store)
            raise damage(store, key, "missing")
        if checksum(data) != expected:
            raise damage(store, key, "damaged")
        files.append(data)
    return files
