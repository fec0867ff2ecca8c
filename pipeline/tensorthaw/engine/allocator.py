"""How much freed memory glibc's allocator keeps. What it hands back costs page faults when next needed."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
from dataclasses import dataclass

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@dataclass(frozen=True)
class Thresholds:
    """Up to `trim` free bytes stay at the top of a heap. An allocation from `mmap` bytes is in no heap."""

    trim: int
    mmap: int

    @property
    def environment(self) -> dict[str, str]:
        """For a process that is yet to start."""
        return {"MALLOC_TRIM_THRESHOLD_": str(self.trim), "MALLOC_MMAP_THRESHOLD_": str(self.mmap)}

    def apply(self) -> None:
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, self.trim)
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, self.mmap)


FRUGAL, GENEROUS = Thresholds(2**21, 2**19), Thresholds(2**27, 2**25)


@functools.cache
def relax_in_worker() -> None:
    """Dask starts workers with a threshold of 64 KiB. Any other was chosen on purpose, and stays."""
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536":
        GENEROUS.apply()
