"""Running the steps that are due: each once those that it needs are done, and small ones side by side.

Steps run on threads of their own. So the main thread is free to answer a signal at once with a checkpoint,
however deep in a fit a step may be.
"""

from __future__ import annotations

import contextvars
import logging
import queue
import threading
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext, suppress

from tensorthaw import engine
from tensorthaw.configuration import config, limits
from tensorthaw.engine.cluster import ClusterError, current_client
from tensorthaw.engine.cluster import explained as cluster_faults
from tensorthaw.engine.context import peak_memory
from tensorthaw.engine.machine import release_memory
from tensorthaw.jobs.cluster import Cluster
from tensorthaw.jobs.cluster.base import Distributed
from tensorthaw.jobs.planning.costs import Allotment, allot, check_fit, costs
from tensorthaw.jobs.planning.plan import Planned
from tensorthaw.jobs.running import preloading, shutdown
from tensorthaw.jobs.running.results import RunResults
from tensorthaw.sizes import Cost

log = logging.getLogger(__name__)

AT_ONCE = 4
_LOSSES = 2  # of the cluster, after each of which a step goes on
_SHARED_MEMORY = 2**29
_STOP_SECONDS = 0.25  # a step stops when it next reports progress, which a signal can't wait for


class _Stopped(BaseException):
    """Ends a step whose run is over."""


def execute(planned: list[Planned], results: RunResults, cluster: Cluster) -> tuple[str, int | None]:
    """Make every result that is missing, and say where, and the most memory that a worker has held."""
    prices = costs(results.job, planned, results.records)
    check_fit(results.job, prices, cluster)
    waiting = [item for item in planned if not item.result]
    losses = Counter[str]()
    closing = shutdown.postponed() if isinstance(cluster, Distributed) else nullcontext()
    with closing, cluster.starting(), warnings.catch_warnings(), _StepThreads(results) as steps:
        # Steps silence this as they save, but filters are the process's, so one would undo another's.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        while waiting or steps.running:
            for item in list(waiting):
                if set(item.step.needs()) <= results.records.keys() and _fits(item, steps.running, prices):
                    if not _starts_at_once(item, prices[item.name]):
                        cluster.join()
                    waiting.remove(item)
                    steps.start(item, allot(results.job, prices[item.name], cluster))
            ingesting = any(it.step.keeps_history and it.name in steps.running for it in planned)
            if preloads := cluster.client and ingesting and any(not it.step.publishes for it in waiting):
                preloading.preload_client()
            item, error = steps.next_ended()
            if error:
                losses[item.name] += 1
                waiting += _interrupted(item, error, steps, cluster, losses[item.name])
            elif item.step.is_input:  # its size was a guess until now
                prices |= (known := costs(results.job, planned, dict(results.records)))
                check_fit(results.job, known, cluster)
                if preloads:
                    preloading.preload_workers(cluster.client)
        with suppress(ClusterError), cluster_faults():
            client = current_client()
            peaks = client.run(peak_memory, on_error="ignore").values() if client else ()
            return cluster.describe(), max(peaks, default=None)
        return "Dask", None  # its scheduler was lost after the last step


def _interrupted(
    item: Planned, error: BaseException, steps: _StepThreads, cluster: Cluster, losses: int
) -> list[Planned]:
    """The steps to resume after `item` has failed, if the cluster was at fault and is back."""
    if not isinstance(error, ClusterError) or losses > _LOSSES:
        raise error
    others = [steps.next_ended() for _ in list(steps.running)]
    steps.checkpoint()
    if not cluster.reconnect():
        raise error
    log.info("%s lost its workers or its scheduler, and is resumed.", item.name)
    return [item, *(other for other, failure in others if failure)]


def _starts_at_once(item: Planned, cost: Cost) -> bool:
    """An input that this process reads by itself doesn't wait for the cluster."""
    if not (item.step.is_input and cost.bytes_read):
        return item.step.is_input

    return cost.bytes_read <= limits().local_input_bytes


def _fits(item: Planned, running: Mapping[str, object], prices: Mapping[str, Cost]) -> bool:
    """A large step fills the cluster by itself."""
    together = [prices[name] for name in (item.name, *running)]
    small = all(it.bytes_read <= limits().task_bytes for it in together)
    light = len(together) <= AT_ONCE and sum(it.peak_memory for it in together) <= _SHARED_MEMORY
    return not running or (small and light)


class _StepThreads:
    """The steps under way. Leaving the context checkpoints and stops them."""

    def __init__(self, results: RunResults) -> None:
        self._results = results
        self.running: dict[str, threading.Thread] = {}
        self._ended: queue.SimpleQueue[tuple[Planned, BaseException | None]] = queue.SimpleQueue()
        self._over = False
        self._context = contextvars.copy_context()

    def __enter__(self) -> _StepThreads:
        return self

    def __exit__(self, *_: object) -> None:
        self._over = True
        self._results.checkpoint()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in filter(threading.Thread.is_alive, self.running.values()):
            thread.join(max(deadline - time.monotonic(), 0))
        self._results.checkpoint()

    def start(self, item: Planned, allotted: Allotment) -> None:
        log.info("%s: running, as %s", item.name, item.why)
        thread = threading.Thread(
            target=self._context.copy().run, args=(self._run, item, allotted), daemon=True
        )
        self.running[item.name] = thread
        thread.start()

    def next_ended(self) -> tuple[Planned, BaseException | None]:
        item, error = self._ended.get()
        del self.running[item.name]
        return item, error

    def checkpoint(self) -> None:
        self._results.checkpoint()

    def _run(self, item: Planned, allotted: Allotment) -> None:
        kept = config(kept_bytes=min(allotted.kept, limits().kept_bytes))
        # A sum that BLAS shares among threads rounds by their number, which differs between hosts.
        blas = nullcontext() if item.step.is_input else engine.serial_blas
        threads = engine.threads(allotted.threads)
        try:
            with kept, threads, blas, engine.watching(self._on_progress), cluster_faults():
                self._results.make(item)
            if allotted.peak_memory > _SHARED_MEMORY:
                release_memory()
        except BaseException as error:
            self._ended.put((item, error))
        else:
            self._ended.put((item, None))

    def _on_progress(self, label: str, done: int, total: int) -> None:
        if self._over:
            raise _Stopped
        self._context.copy().run(engine.report, label, done, total)
