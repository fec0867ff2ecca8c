"""This machine's limits, as measured: reading memory, and multiplying matrices."""

import functools
import platform
import re
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits


def processor():
    """Its name and its widest vectors."""
    described = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", described)
    vectors = [it for flag, it in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in described]
    return " with ".join([name[1] if name else platform.machine(), *vectors[:1]])


def _rate(work, function, pieces):
    with threadpool_limits(1), ThreadPoolExecutor(len(pieces)) as pool:
        return work / min(timeit.repeat(lambda: list(pool.map(function, pieces)), number=1, repeat=5))


@functools.cache
def bandwidth(threads):
    """Bytes a second, read from arrays far larger than the caches."""
    arrays = [np.ones(2**25) for _ in range(threads)]
    return _rate(threads * arrays[0].nbytes, lambda array: array.dot(array), arrays)


@functools.cache
def arithmetic(dtype, threads):
    """Operations a second in BLAS's product of large matrices."""
    side = 1024
    matrices = [np.ones((2, side, side), dtype) for _ in range(threads)]
    return _rate(threads * 2 * side**3, lambda two: two[0] @ two[1], matrices)


def share(moved, flops, dtype, seconds, threads):
    """The larger of the work's shares of the two limits, in words."""
    shares = {}
    if moved:
        shares["bandwidth"] = moved / seconds / bandwidth(threads)
    if flops:
        shares["arithmetic"] = flops / seconds / arithmetic(dtype, threads)
    return "{1:.0%} of {0}".format(*max(shares.items(), key=lambda item: item[1])) if shares else ""
