"""What a whole command uses: wall time, and the peak memory of all its processes together.

Memory is sampled five times a second. PSS counts a page that processes share once; RSS counts it in each.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil

COMMAND = [sys.executable, "-m", "tensorthaw"]


class Used(NamedTuple):
    """Peaks in MB: of all processes together, of the command's own, and of each worker that it ever had."""

    seconds: float
    pss: float
    rss: float
    client: float
    workers: list[float]


def measured(words, cache=None, command=COMMAND):
    """What the command used, with Numba's compiled kernels kept in `cache` if one is given."""
    started, together, alone = time.perf_counter(), np.zeros(2), Counter()
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*command, *map(str, words)], stdout=log, stderr=log, env=environment)
        run = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = {it: it.memory_full_info() for it in (run, *run.children(recursive=True))}
                now = np.sum([(getattr(size, "pss", size.rss), size.rss) for size in sizes.values()], axis=0)
                together = np.maximum(together, now / 1e6)
                for it, size in sizes.items():
                    if it is run or "--multiprocessing-fork" in it.cmdline():
                        alone[it.pid] = max(alone[it.pid], size.rss / 1e6)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
    return Used(time.perf_counter() - started, *together.tolist(), alone.pop(run.pid), list(alone.values()))
