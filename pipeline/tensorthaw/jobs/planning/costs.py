"""What steps would cost, from metadata, and whether that is more than there is."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from tensorthaw import engine
from tensorthaw.engine.cluster import current_client
from tensorthaw.engine.machine import machine_memory
from tensorthaw.errors import BudgetError
from tensorthaw.formatting import size as written
from tensorthaw.jobs.cluster import Cluster
from tensorthaw.jobs.planning.plan import Planned
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.spec.job import Job
from tensorthaw.sizes import Cost, Size

_ANY_WORKER = _PROCESS = 256 * 10**6  # the latter is Python with the libraries
_BUSY_IF_SMALL = 4  # the starts or the folds that are fitted at once share the tensor, but not its copies


def costs(job: Job, planned: list[Planned], results: Mapping[str, Record]) -> dict[str, Cost]:
    """The cost of each step that has no result yet. Settings that can't suit their tensor are an error."""
    sizes: dict[str, Size] = {}
    prices = {}
    for item in planned if len(results) < len(planned) else ():
        name, step = item.name, item.step
        with job.locating_errors(name):
            if name in results and (known := results[name].facts.get("size")):
                sizes[name] = Size(**known)
                continue
            taken = (
                _input_size(item) if step.is_input else next(map(sizes.__getitem__, step.needs()), Size(0))
            )
            sizes[name] = step.sized(taken)
            if name not in results:
                prices[name] = step.cost(taken, item.data.fresh)
    return prices


def _input_size(item: Planned) -> Size:
    """A store that gains little has about the size that it had."""
    known = item.previous.facts.get("size") if item.previous and item.step.keeps_history else None
    if known and 10 * item.step.size(item.data.fresh).nbytes <= known["nbytes"]:
        return Size(**known)
    return item.step.size(item.files)


class Allotment(NamedTuple):
    """What a step may use: `threads` of the calling process, and `kept` bytes of blocks in all.

    `peak_memory` bounds what it then adds to any one process, or to a thread's share of a worker.
    """

    peak_memory: int
    threads: int
    kept: int


def allot(job: Job, cost: Cost, cluster: Cluster) -> Allotment:
    """As many threads as the budget and the memory hold, and the step's blocks if they fit as well."""
    local, task = _is_threads(cluster), max(cost.peak_memory - cost.client, 1)
    if not (local or cost.kept):  # to ask a remote cluster takes a connection
        return Allotment(cost.peak_memory, engine.thread_count(), 0)
    workers, memory = cluster.capacity()
    room = min(job.budget.memory or math.inf, memory * (workers if local else 1) - _PROCESS)
    if not local:
        share = cost.kept // max(workers, 1)
        kept = cost.kept if share <= min(memory // 2, room - task) else 0
        return Allotment(max(cost.peak_memory, task + share * bool(kept)), engine.thread_count(), kept)
    busy = min(workers, cost.tasks if cost.tasks > 1 else _BUSY_IF_SMALL)
    threads = int(max(min(busy, (room - cost.client) / task), 1))
    peak = cost.peak_memory + (threads - 1) * task * bool(cost.peak_memory)
    kept = cost.kept if cost.kept <= min(workers * memory // 2, room - peak) else 0
    return Allotment(peak + kept, workers if threads == busy else threads, kept)


def check_fit(job: Job, prices: Mapping[str, Cost], cluster: Cluster) -> None:
    """Refuse a job that is beyond its budget or its cluster, even on one thread and keeping no blocks."""
    for name, cost in prices.items():
        needs = f"This needs about {written(cost.peak_memory)} in one process"
        task = cost.peak_memory - (0 if _is_threads(cluster) else cost.client)
        lower = f", or {leaner}" if (leaner := job.steps[name].leaner) else ""
        with job.locating_errors(name):
            if job.budget.memory and cost.peak_memory > job.budget.memory:
                raise BudgetError(
                    f"{needs}, but budget.memory is {written(job.budget.memory)}. Raise that{lower}."
                )
            if task > _ANY_WORKER and 0 < (room := _task_memory(cluster)) < task + _PROCESS:
                raise BudgetError(
                    f"This needs about {written(task + _PROCESS)} in one process, but the cluster has "
                    f"{written(room)} for each. Give its workers more memory "
                    f"(if need be, have fewer of them){lower}."
                )
            if cost.client and cost.peak_memory > machine_memory() - _PROCESS:
                here = written(machine_memory())
                raise BudgetError(f"{needs}, but this machine has {here}. Run it on a larger one{lower}.")
    read = sum(cost.bytes_read for cost in prices.values())
    if job.budget.read and read > job.budget.read:
        most = max(prices, key=lambda name: prices[name].bytes_read)
        raise BudgetError(
            f"{job.document.where(('budget', 'read'))}: The steps read {written(read)} in one pass, but "
            f'the limit is {written(job.budget.read)}. Raise it, or leave out "{most}", which reads '
            f"{written(prices[most].bytes_read)}."
        )


def _task_memory(cluster: Cluster) -> int:
    """What one task may use, or 0 if that is not known yet. Threads share all of their process's."""
    workers, memory = cluster.capacity()
    return memory * workers if _is_threads(cluster) else memory


def _is_threads(cluster: Cluster) -> bool:
    return type(cluster) is Cluster and not current_client()
