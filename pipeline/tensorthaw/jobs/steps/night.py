"""A run on a log that has grown: what is new to a step, and the model's scores and update."""

from __future__ import annotations

import statistics
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.analysis.schedule import Schedule
from tensorthaw.axes import Calendar, Steps
from tensorthaw.jobs.step import LEVELS, Changes
from tensorthaw.monitor.nights import describe_changes, first_tick
from tensorthaw.resolution import Resolution
from tensorthaw.results import digest as digests
from tensorthaw.results.intake import manifest_of
from tensorthaw.results.thaw import Thaw
from tensorthaw.store.events.growth import Growth, Mark, growth
from tensorthaw.store.events.manifest import Manifest, newest
from tensorthaw.store.events.segments import Segments

if TYPE_CHECKING:
    import pandas as pd

    from tensorthaw.jobs.record import Record
    from tensorthaw.jobs.step import Context, Outcome
    from tensorthaw.monitor.new_events import NewEvents
    from tensorthaw.tensor import Tensor

Facts = dict[str, Any]
_LAST_FILES, _NEWS = 8, 4
_FIRST = "The model is new, so nothing was scored. Later runs will score their new events."
_UNSCORED = "New events are scored only if the model follows a granularity step that cuts time alone."


def log_of(context: Context, of: str) -> tuple[str, Manifest] | None:
    """The input that `of` is, or is the granularity of, and its manifest, if it is a plain log in time."""
    name, *between = context.results.job.upto(of)
    if any(context.results.job.steps[it].gives != LEVELS for it in between):
        return None
    source = context.results.tensor(name).source
    manifest = newest(source.store) if isinstance(source, Segments) else None
    return (name, manifest) if manifest and manifest.parts else None


def mark_of(context: Context, of: str) -> Facts | None:
    """What a later run needs to tell the events that the log gains."""
    log = log_of(context, of)
    return asdict(Mark.of(log[1], context.results.tensor(log[0]).sum())) if log else None


def growth_since(context: Context, of: str, mark: Facts | None, end: int) -> Growth | None:
    """What the input has gained since that mark, when its events came before the tick `end`."""
    if not (mark and (log := log_of(context, of))):
        return None
    name, manifest = log
    store = manifest_of(context.results.tensor(name))[0]
    only_added = context.results.changes.get(name) == Changes(added=manifest.events - mark["events"])
    return growth(store, manifest, Mark(**mark), end, only_added)


def _first_schedule(manifest: Manifest, fit: Thaw) -> Schedule:
    starts = sorted({it.extent["time"][0] for it in manifest.parts.values() if it.extent})
    steps = np.diff(starts[-_LAST_FILES:]).tolist()
    return Schedule(spacing=statistics.median_low(steps) * fit._clock.slice_seconds if steps[1:] else None)


@dataclass(frozen=True)
class Night:
    """What a log has gained, and what `fit`, which has not seen that, finds in it.

    `new` is None if nothing has arrived. Otherwise it has the fit's slices in `period`.
    """

    fit: Thaw
    growth: Growth
    schedule: Schedule
    digest: digests.Digest
    period: tuple[int, int] | None = None
    new: NewEvents | None = None
    findings: pd.DataFrame | None = None


def score_night(context: Context, of: str, fit: Thaw, state: Facts | None) -> Night | None:
    """Score what the input has gained since the run that left `fit` and `state`, if that can be told."""
    if not (state and fit.analysis.course and isinstance(fit._clock.axis, Calendar | Steps)):
        return None
    schedule, alerts = Schedule(**state["schedule"]), context.results.job.alerts
    if not (grown := growth_since(context, of, state["mark"], state["until"] - schedule.silence)):
        return None
    origin, size = _ticks(fit)
    if fit.log and origin + size < state["until"]:  # a fit from the start ends with the last event
        fit = fit.update(None, end=fit._times(np.array([state["until"] - origin]))[0])
    slices, cells = grown.x.fold(_cells_by_slice, _joined)
    slices += first_tick(grown.x) - origin
    every = Resolution.parse(alerts.every).nanoseconds / 1e9 if alerts.every else None
    first, stop, after = schedule.night(fit._clock, slices, cells, every)
    if not grown.arrived or first == stop:
        return Night(fit, grown, schedule, digests.unscored("No new events have arrived."))
    new, findings = _events_in(fit, grown.x, first, stop), None
    digest = digests.unscored(_UNSCORED)
    if fit.baseline:
        findings = fit.anomalies(new, false_alarms=alerts.false_alarms)
        if after.is_unfinished(fit._clock, stop, every):
            early = findings["start"] >= fit._times(np.array([stop - 1]))[0]
            findings = findings[~(early & (findings["observed"] < findings["expected"]))]
        digest = digests.digest_of(fit, new, findings, is_night=True)
    return Night(fit, grown, after, digest, (first, stop), new, findings)


def with_digest(
    context: Context, of: str, fit: Thaw, outcome: Outcome, night: Night | None, after: Record | None = None
) -> Outcome:
    """The model step's outcome, with the night's digest. `after` is the result that `fit` is an update of."""
    digest = night.digest if night else digests.unscored(_FIRST if fit.baseline else _UNSCORED)
    if night and night.new:
        since = outcome.facts["since_last"]
        news = list(fit.news if after else [describe_changes(since)] if since else ())
        digest |= {"news": news, "lines": [*digest["lines"], *news[:_NEWS]]}
    digests.save_digest(context.folder, digest, night.findings if night else None)
    state = _state_after(context, of, fit, night)
    if state and night and after:
        period = night.period and [_ticks(night.fit)[0] + it for it in night.period]
        last = after.facts["night"]
        since = {"mark": last["mark"], "end": last["until"] - last["schedule"]["silence"], "period": period}
        state |= {"after": after.id, "since": since}
    return replace(outcome, facts=outcome.facts | {"digest": digest, "night": state})


def added_events(context: Context, of: str, name: str) -> NewEvents | None:
    """The events that the model step `name` has updated its fit with, in that fit's labels and slices."""
    since = (context.results.record(name).facts.get("night") or {}).get("since")
    if not (since and (grown := growth_since(context, of, since["mark"], since["end"]))):
        return None
    fit = Thaw.read(context.results.folder(name))
    assert fit
    if since["period"]:
        return _events_in(fit, grown.x, *(tick - _ticks(fit)[0] for tick in since["period"]))
    with fit._reading(None) as nothing:
        return nothing


def _state_after(context: Context, of: str, fit: Thaw, night: Night | None) -> Facts | None:
    """What the next run needs beside `fit`, if the input is a log in time. `until` is the night's end."""
    log, mark = log_of(context, of), asdict(night.growth.mark) if night else mark_of(context, of)
    if not (log and fit.analysis.course and isinstance(fit._clock.axis, Calendar | Steps)):
        return None
    until, schedule = sum(_ticks(fit)), night.schedule if night else _first_schedule(log[1], fit)
    if night:
        origin, size = _ticks(night.fit)
        ended = origin + (night.period[1] if night.period else size)
        # A fit from the start may have taken in later events, or have lost the last ones.
        if fit.log and until in range(ended - schedule.silence, ended + 1):
            until = ended
        else:
            schedule = replace(schedule, silence=0)
    return {"mark": mark, "schedule": asdict(schedule), "until": until}


def _events_in(fit: Thaw, x: Tensor, first: int, stop: int) -> NewEvents:
    """Those of `x` in a range of the fit's slices. A tensor needs no temporary store, so they last."""
    with fit._reading(x, *fit._times(np.array([first, stop]))) as new:
        return replace(new, additional=True)


def _ticks(fit: Thaw) -> tuple[int, int]:
    """The fit's first tick, and how many it has."""
    time = fit._clock.axis
    assert isinstance(time, Calendar | Steps)
    return time.first, len(time)


def _cells_by_slice(block: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(block.coords[-1], return_counts=True)


def _joined(left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...]) -> Any:
    return tuple(map(np.concatenate, zip(left, right, strict=True)))
