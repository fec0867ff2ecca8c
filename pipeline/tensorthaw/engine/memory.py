"""The memory that this process may use."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


@functools.cache
def machine_memory() -> int:
    """The machine's bytes, or the least limit of a cgroup that holds this process."""
    import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits()])


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Dask reads only the outermost cgroup's, and so misses such as systemd's MemoryMax or a SLURM job's."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                for name in names:
                    with suppress(OSError, ValueError):  # a container sees only some; "max" is no limit
                        yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())
