"""Removing what one job has written. It needs no free space, and may be cut off at any point."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from tensorthaw.errors import TensorthawError
from tensorthaw.jobs.outputs import stores
from tensorthaw.jobs.outputs.lock import LOCKS
from tensorthaw.jobs.outputs.output import (
    FAILED,
    HELD,
    JOURNALS,
    PAGE,
    RESULTS,
    RUNS,
    STORES,
    SUMMARY,
    Output,
)
from tensorthaw.jobs.outputs.owners import Owners
from tensorthaw.jobs.planning.plan import locate_step
from tensorthaw.jobs.record import RECORD, Record
from tensorthaw.jobs.spec.job import Job


@dataclass(frozen=True)
class Cleaned:
    removed: list[str] = field(default_factory=list)
    kept: dict[str, int] = field(default_factory=dict)
    """The inputs that stay, each with the number of events that only its store holds."""
    others: list[str] = field(default_factory=list)
    """What other jobs wrote."""


def clean(job: Job, *, drop_events: bool = False) -> Cleaned:
    """Remove the job's output. An input whose store can't be made again stays, unless `drop_events`."""
    output = Output(job.output)
    if not output.folder.kinds():
        return Cleaned()
    with output.locked(frees_space=True):
        owners = Owners(job, output)
        marked = [name for name in job.steps if output.copy(name) == Record(name)]
        if not (mine := {*owners.mine(), *marked} - {*owners.others()}):
            return Cleaned(others=owners.others())
        with suppress(TensorthawError):
            owners.save()
        stores.finish_deleting(output)
        pages = [name for name in (SUMMARY, PAGE) if name in mine]
        # Inputs go last, since they tell whose the rest is if no owner is on record.
        steps = sorted(mine - {*pages}, key=lambda it: (it in job.steps and job.steps[it].is_input, it))
        kept = {} if drop_events else {it: n for it in steps if (n := _irreplaceable(job, output, it))}
        output.folder.remove([*pages, *[RUNS] * (not owners.others()), f"{LOCKS}/drafts"])
        removed = [name for name in steps if name not in kept and _remove_step(output, name)]
        owners.forget_removed()
        with suppress(TensorthawError):
            owners.save()
    return Cleaned([*pages, *sorted(removed)], kept, owners.others())


def _irreplaceable(job: Job, output: Output, name: str) -> int:
    histories = [store for store in output.stores(name) if stores.kind_of(store).keeps_history]
    files: list[str] = []
    if histories and name in job.steps:
        with suppress(TensorthawError):  # they have all gone
            files = locate_step(job, name)
    return sum(stores.kind_of(it).irreplaceable(output.path(name, it), files) for it in histories)


def _remove_step(output: Output, name: str) -> bool:
    """Whether there was more to remove than a mark."""
    copy, folder = output.copy(name), output.folder
    before = folder.names(f"{RESULTS}/{name}") or output.stores(name)
    folder.remove([f"{key}/{name}" for key in (HELD, FAILED, RESULTS, JOURNALS)])
    files = output.files(name).keys() - {RECORD}
    ours = files & (copy.files.keys() if copy else set())
    folder.remove([f"{name}/{file}" for file in ours])
    for store in output.stores(name):
        stores.delete(output, name, store)
    folder.prune(f"{STORES}/{name}")
    if copy and files - ours:  # without a mark, the next run would find a stranger's folder
        with suppress(TensorthawError):
            folder.change([(f"{name}/{RECORD}", Record(name).encode())])
    elif copy:
        folder.remove([f"{name}/{RECORD}"])
    if copy or before:
        folder.prune(name)
    return bool(before or ours or (copy and copy.id))
