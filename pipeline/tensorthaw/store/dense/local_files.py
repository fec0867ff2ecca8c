"""Spans of local files, thousands to a call.

Read from Python, each span would hand the GIL to another thread and wait to get it back, which takes longer
than the read. So a kernel calls the C library itself.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

import numba
import numpy as np
from numba.types import ExternalFunction, int64, intc, intp

from tensorthaw.kernels.jit import kernel

AVAILABLE = os.name == "posix" and intp == int64 and not numba.config.DISABLE_JIT
NO_FILE = -1
"""The size of a span whose file doesn't exist."""

_open = ExternalFunction("open", intc(intp, intc))
_lseek = ExternalFunction("lseek", int64(intc, int64, intc))
_pread = ExternalFunction("pread", intp(intc, intp, intp, int64))
_close = ExternalFunction("close", intc(intc))
_FLAGS = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)


class LocalFiles:
    """A folder, read without zarr's event loop, which costs a hundred times more than a short read."""

    least_read = 2**8
    """The bytes below which a read gets no cheaper."""
    batch = 2**20
    """The bytes to ask for at once: here, few enough to be decoded within the cache."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def whole(self, keys: Sequence[str], usual: int) -> tuple[np.ndarray, np.ndarray]:
        """As `spans`, of whole files, which are seldom longer than `usual`."""
        files = np.arange(len(keys))
        data, sizes = self.spans(keys, files, 0 * files, np.full(len(keys), usual + 1))
        return self.whole(keys, 4 * usual) if sizes.max(initial=0) > usual else (data, sizes)

    def spans(
        self, keys: Sequence[str], files: np.ndarray, starts: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bytes of spans of the files `keys[files]`, joined, and how many each gave.

        A negative start counts from the file's end.
        """
        paths = [f"{self.folder}/{key}" for key in keys]
        names = np.array([os.fsencode(path) + b"\0" for path in paths], "S")
        data, sizes = np.empty(lengths.sum(), np.uint8), np.empty(len(files), np.int64)
        addresses = names.ctypes.data + names.itemsize * files
        filled = _read(addresses, np.ascontiguousarray(starts), np.ascontiguousarray(lengths), data, sizes)
        if sizes.min(initial=0) < 0:
            os.stat(self.folder)  # a store that has gone is not a store of fill values
            for file in np.unique(files[sizes < 0]).tolist():
                _check_absent(paths[file])
        return data[:filled], sizes


def _check_absent(path: str) -> None:
    """A kernel can't see errno, so Python finds out why it failed."""
    try:
        with open(path, "rb") as file:
            file.read(1)
    except FileNotFoundError:
        return
    raise OSError(f"reading {path} failed")


@kernel
def _read(
    paths: np.ndarray, starts: np.ndarray, lengths: np.ndarray, data: np.ndarray, sizes: np.ndarray
) -> int:
    file, filled = -1, 0
    for k in range(len(paths)):
        if k == 0 or paths[k] != paths[k - 1]:
            file = _open(paths[k], _FLAGS)
        start, size = starts[k], 0 if file >= 0 else NO_FILE
        if start < 0:
            start = max(0, _lseek(file, 0, os.SEEK_END) + start)
        while 0 <= size < lengths[k]:
            count = _pread(file, data.ctypes.data + filled + size, lengths[k] - size, start + size)
            if count == 0:
                break
            size = size + count if count > 0 else NO_FILE
        sizes[k] = size
        filled += max(size, 0)
        if file >= 0 and (k + 1 == len(paths) or paths[k + 1] != paths[k]):
            _close(file)
    return filled
