"""The memory and the cores that this process may use."""

from __future__ import annotations

import ctypes
import functools
import gc
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_LITTLE = 2**29


@functools.cache
def machine_memory() -> int:
    """The machine's bytes, or the least limit of a cgroup that holds this process."""
    import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits()])


@functools.cache
def machine_cores() -> int:
    """The cores that this process may run on, or the least quota of a cgroup that holds it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroup_quotas()])


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Dask reads only the outermost cgroup's, and so misses such as systemd's MemoryMax or a SLURM job's."""
    for folder in _cgroups(root, "memory"):
        for name in ("memory.limit_in_bytes", "memory.max", "memory.high"):
            yield from _numbers(folder / name)


def cgroup_quotas(root: Path = Path("/")) -> Iterator[int]:
    """In cores, rounded up. Dask has this too, but takes longer to import than a small command to run."""
    for folder in _cgroups(root, "cpu"):
        match _numbers(*(folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))):
            case [quota, period] if quota > 0:
                yield math.ceil(quota / period)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups, of either version, and of all that hold them."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / "sys/fs/cgroup" / (controller if controllers else "")
                own = PurePosixPath(group.lstrip("/"))
                yield from (mount / it for it in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    numbers: list[int] = []
    for file in files:
        with suppress(OSError, ValueError):  # a container sees only some; "max" is no limit
            numbers += list(map(int, file.read_text().split()))
    return numbers


def release_memory() -> None:
    """Hand the heap's free pages back. glibc keeps those of a large step, which later arrays seldom fit.

    That takes time, and so does getting them again. It is spared where the process holds little.
    """
    import psutil

    if psutil.Process().memory_info().rss < _LITTLE:
        return
    gc.collect(1)  # a step's garbage is young, and to search all modules takes a tenth of a second
    with suppress(AttributeError, OSError, TypeError):  # other C libraries have no such call
        ctypes.CDLL(None).malloc_trim(0)
