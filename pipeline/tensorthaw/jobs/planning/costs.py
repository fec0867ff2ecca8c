"""What steps would cost, from metadata, and whether that is more than there is."""

from __future__ import annotations

from collections.abc import Mapping

from tensorthaw.engine.cluster import current_client
from tensorthaw.errors import BudgetError
from tensorthaw.formatting import size as written
from tensorthaw.jobs.cluster import Cluster
from tensorthaw.jobs.planning.plan import Planned
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.spec.job import Job
from tensorthaw.sizes import Cost, Size

_ANY_WORKER = 256 * 10**6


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
                step.size(item.files)
                if step.is_input
                else next(map(sizes.__getitem__, step.needs()), Size(0))
            )
            sizes[name] = step.sized(taken)
            if name not in results:
                prices[name] = step.cost(taken, item.data.fresh)
    return prices


def check_fit(job: Job, prices: Mapping[str, Cost], cluster: Cluster) -> None:
    """Refuse a job that is beyond its budget or its cluster."""
    for name, cost in prices.items():
        needs = f"This needs about {written(cost.peak_memory)} in one process"
        lower = f", or {leaner}" if (leaner := job.steps[name].leaner) else ""
        with job.locating_errors(name):
            if job.budget.memory and cost.peak_memory > job.budget.memory:
                raise BudgetError(
                    f"{needs}, but budget.memory is {written(job.budget.memory)}. Raise that{lower}."
                )
            if cost.peak_memory > _ANY_WORKER and 0 < (room := _task_memory(cluster)) < cost.peak_memory:
                raise BudgetError(
                    f"{needs}, but the cluster has {written(room)} for each. Give its workers more memory "
                    f"(if need be, have fewer of them){lower}."
                )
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
    return memory * workers if type(cluster) is Cluster and not current_client() else memory
