"""This machine's limits, as measured: reading memory, and multiplying matrices."""

import functools
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits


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
