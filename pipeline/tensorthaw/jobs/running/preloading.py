"""Loading what the steps on a log will need, in a process that would otherwise be waiting for another."""

from __future__ import annotations

from contextlib import suppress
from typing import Any


def load_kernels() -> None:
    """The first kernel that a process calls takes far longer than the rest, as it starts Numba."""
    import numpy as np

    from tensorthaw.blocks import Summary

    Summary.of(np.ones(1))


def preload_client() -> None:
    """For the time in which the workers read the log."""
    load_kernels()
    import pandas  # noqa: F401
    import zarr  # noqa: F401


def preload_workers(client: Any) -> None:
    """For the time in which the client prepares a step's first tasks. Nothing waits for this, or needs it."""
    from distributed import fire_and_forget

    with suppress(Exception):  # a lost scheduler fails the job's own calls, which say so
        for worker in client.nthreads():
            fire_and_forget(
                client.submit(load_kernels, workers=[worker], allow_other_workers=True, pure=False)
            )
