"""Loading the code that steps will need, in a process that would otherwise be waiting for another."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from tensorthaw.jobs.step import Step

_NUMBA, _READER = "kernels.warm_up", "store.dense.reader"
_MODULES = {
    "events": ["ingest.events"],
    "tensor": ["ingest.arrays"],
    "granularity": ["granularity.search", _NUMBA],
    "cp": ["analysis.modelling", "analysis.findings", "analysis.forecasting.state", _NUMBA],
    "score": ["monitor.detection.baseline", _NUMBA],
    "tucker": ["decompose.tucker.fit", _READER],
    "estimate": ["estimate.tucker.residual", _READER],
    "ranks": ["estimate.tucker.ranks", _READER],
    "compression": ["estimate.tucker.compression", _READER],
    "convert": ["store.dense.write", _NUMBA],
}
"""By step: what both its tasks and its own process need."""


def modules_for(steps: Iterable[Step], *, on_workers: bool = False) -> list[str]:
    names = dict.fromkeys(name for step in steps for name in _MODULES.get(step.use, ()))
    if on_workers and _READER in names:  # its kernels run where the chunks are read
        names[_NUMBA] = None
    return [f"tensorthaw.{name}" for name in names]


def preload(modules: Sequence[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def preload_workers(client: Any, modules: Sequence[str]) -> None:
    """For the time in which the client prepares a step's first tasks. Nothing waits for this, or needs it."""
    from distributed import fire_and_forget

    with suppress(Exception):  # a lost scheduler fails the job's own calls, which say so
        for worker in client.nthreads():
            fire_and_forget(
                client.submit(preload, modules, workers=[worker], allow_other_workers=True, pure=False)
            )
