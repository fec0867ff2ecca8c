"""What a whole command uses: wall time, and the peak memory of all its processes together.

Memory is sampled at least five times a second. PSS counts a page that processes share once; RSS counts it in
each.
"""

import compileall
import functools
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import tensorthaw

COMMAND = [sys.executable, "-m", "tensorthaw"]
_LOOK_EVERY = 0.2


class Used(NamedTuple):
    """Peaks in MB: of all processes together, of the command's own, and of each worker that it ever had."""

    seconds: float
    pss: float
    rss: float
    client: float
    workers: list[float]
    stdout: str


@functools.cache
def _compile_bytecode():
    """As pip has done for the peers. An editable install has none, and Python may be told to write none."""
    compileall.compile_dir(Path(tensorthaw.__file__).parent, quiet=1)


def measured(words, cache=None, command=COMMAND):
    """What the command used, with Numba's compiled kernels kept in `cache` if one is given."""
    _compile_bytecode()
    started, together, alone = time.perf_counter(), np.zeros(2), Counter()
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([*command, *map(str, words)], env=environment, text=True, **pipes)
    run = psutil.Process(process.pid)
    with ThreadPoolExecutor(1) as waiter:
        ending = waiter.submit(lambda: (*process.communicate(), time.perf_counter() - started))
        while wait([ending], min(0.03 + (time.perf_counter() - started) / 8, _LOOK_EVERY)).not_done:
            with suppress(psutil.Error):
                sizes = {it: it.memory_full_info() for it in (run, *run.children(recursive=True))}
                together = np.maximum(together, np.sum([(it.pss, it.rss) for it in sizes.values()], 0) / 1e6)
                for it, size in sizes.items():
                    if it is run or "--multiprocessing-fork" in it.cmdline():
                        alone[it.pid] = max(alone[it.pid], size.rss / 1e6)
    stdout, stderr, seconds = ending.result()
    if process.returncode:
        raise RuntimeError(stderr)
    return Used(seconds, *together.tolist(), alone.pop(run.pid, 0.0), list(alone.values()), stdout)
