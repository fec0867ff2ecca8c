"""The log behind a step, and what it has gained since the step's last run."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.axes import Calendar, Steps
from tensorthaw.jobs.step import LEVELS, Changes
from tensorthaw.store.events.growth import Growth, Mark, growth
from tensorthaw.store.events.manifest import Manifest, digest, newest
from tensorthaw.store.events.segments import Segments

if TYPE_CHECKING:
    from tensorthaw.jobs.step import Context

Facts = dict[str, Any]


def log_of(context: Context, of: str) -> tuple[str, str, Manifest] | None:
    """The name, the store and the manifest of the input that `of` comes from, if that is a log in time."""
    name = context.results.job.upto(of)[0]
    x = context.results.tensor(name)
    if not (isinstance(x.source, Segments) and isinstance(x.axes[-1], Calendar | Steps)):
        return None
    manifest = newest(x.source.store)
    return (name, x.source.store, manifest) if manifest and manifest.parts else None


def is_unchanged(context: Context, of: str) -> bool:
    """Whether `of` is an input, or the granularity of one."""
    job = context.results.job
    return all(job.steps[it].gives == LEVELS for it in job.upto(of)[1:])


def mark_of(context: Context, of: str) -> Facts | None:
    """What a later run needs to tell the events that the log gains."""
    log = log_of(context, of)
    return asdict(Mark.of(log[2], context.results.tensor(log[0]).sum())) if log else None


def earlier_end(context: Context, of: str) -> int | None:
    """The tick at which the input ended in the last run that got to its checks, if it now ends later."""
    if not ((log := log_of(context, of)) and (last := context.results.last(log[0]))):
        return None
    time, now = context.results.tensor(log[0]).axes[-1], context.results.record(log[0])
    assert isinstance(time, Calendar | Steps)
    size = len(time)
    if isinstance(time, Calendar) and (ends := last.facts.get("ends")):
        size = round(Clock(time).positions(np.array([ends.removesuffix("+00:00")], "M8[us]"))[0])
    elif last.basis["settings"].get("resolution") == now.basis["settings"].get("resolution"):
        size = last.facts["shape"][-1]  # plain numbers, which are taken to begin where they did
    return time.first + size if size < len(time) else None


def growth_since(context: Context, of: str, mark: Facts | None, end: int) -> Growth | None:
    """What the input has gained since that mark, when its events came before the tick `end`."""
    if not (mark and (log := log_of(context, of))):
        return None
    name, store, manifest = log
    shared, key = context.results.shared, ("growth", name, digest(mark), end)
    if key not in shared:
        only_added = context.results.changes.get(name) == Changes(added=manifest.events - mark["events"])
        shared[key] = growth(store, manifest, Mark(**mark), end, only_added)
    return shared[key]
