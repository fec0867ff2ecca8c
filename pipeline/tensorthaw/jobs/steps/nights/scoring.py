"""A night: the scores of a log's new events, their digest, and what the next night needs."""

from __future__ import annotations

import statistics
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.analysis.schedule import Schedule
from tensorthaw.axes import Calendar, Steps
from tensorthaw.jobs.steps.nights.fits import saved_fit
from tensorthaw.jobs.steps.nights.logs import Facts, earlier_end, growth_since, is_unchanged, log_of, mark_of
from tensorthaw.jobs.steps.nights.scorer import SCORER, fit_scorer
from tensorthaw.monitor.nights import first_tick, has_outgrown, list_changes
from tensorthaw.resolution import Resolution
from tensorthaw.results import digest as digests
from tensorthaw.results.thaw import Thaw

if TYPE_CHECKING:
    import pandas as pd

    from tensorthaw.jobs.record import Record
    from tensorthaw.jobs.step import Context, Outcome
    from tensorthaw.monitor.new_events import NewEvents
    from tensorthaw.store.events.growth import Growth
    from tensorthaw.store.events.manifest import Manifest
    from tensorthaw.tensor import Tensor

_LAST_FILES, _NEWS = 8, 4
_SMALL = 0.1  # of the log
_FIRST = "The model is new, so nothing was scored. Later runs will score their new events."
_UNSCORED = "These are measurements, and only counts or amounts of events are scored."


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
    scorer_events: int | None = None
    """If `fit` is not the step's own but its scorer, the events that the scorer was fitted on."""


def score_night(context: Context, of: str, last: Record | None) -> Night | None:
    """Score what the input has gained since the step's `last` result, if that can be told.

    A scorer is fitted only once it is needed, so a job that runs once pays nothing for it. It also stands in
    for a last result that is damaged, or of other settings or of an earlier version.
    """
    if not (context.previous and last and (state := last.facts.get("night"))):
        if (end := earlier_end(context, of)) is None:
            return None
        state = {"mark": mark_of(context, of), "schedule": asdict(Schedule()), "until": end}
        return _score_afresh(context, of, state, blank=False)
    if not (grown := growth_since(context, of, state["mark"], _last_end(state))):
        return None
    if state.get("scorer_events") is None:
        return _score(context, saved_fit(context, context.previous), state, grown)
    if fit := Thaw.read(context.previous / SCORER):
        return replace(_score(context, fit, state, grown), scorer_events=state["scorer_events"])
    return _score_afresh(context, of, state, blank=grown.arrived and not grown.x.nnz)


def _last_end(state: Facts) -> int:
    return state["until"] - state["schedule"]["silence"]


def _score_afresh(context: Context, of: str, state: Facts, blank: bool) -> Night | None:
    """With a new scorer. It has the late events already, so new ones are told by time, and not by parts.

    A `blank` night has brought a file without events.
    """
    grown = growth_since(context, of, state["mark"] | {"parts": ""}, _last_end(state))
    if not (grown and (fit := fit_scorer(context, context.results.job.upto(of)[0], _last_end(state)))):
        return None
    night = _score(context, fit, state, replace(grown, complete=True, arrived=blank or bool(grown.x.nnz)))
    return replace(night, scorer_events=state["mark"]["events"])


def _score(context: Context, fit: Thaw, state: Facts, grown: Growth) -> Night:
    schedule, alerts = Schedule(**state["schedule"]), context.results.job.alerts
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
    if not (log := log_of(context, of)):
        return outcome
    timed = fit.analysis.course and isinstance(fit._clock.axis, Calendar | Steps)
    own = timed and is_unchanged(context, of) and (fit.baseline or not fit.analysis.additive)
    digest = night.digest if night else digests.unscored(_UNSCORED if own and not fit.baseline else _FIRST)
    if night and night.new:
        since = outcome.facts["since_last"]
        refitted = (f"{it[0].upper()}{it[1:]}." for it in (list_changes(since) if since else ()))
        news = list(fit.news if after else refitted)
        digest |= {"news": news, "lines": [*digest["lines"], *news[:_NEWS]]}
        if since and own and not after and _is_ordinary(night):
            since["searched"] = True  # the refit was due, and this night explains none of what it changes
    digests.save_digest(context.folder, digest, night.findings if night else None)
    if night:
        state = {"mark": asdict(night.growth.mark), **_schedule_after(night, fit if own else None)}
    else:
        x = context.results.tensor(log[0])
        until = sum(_ticks(fit)) if own else first_tick(x) + _screened_size(context, of, outcome, x)
        state = {"mark": mark_of(context, of), "schedule": asdict(_first_schedule(log[2], x)), "until": until}
    state["scorer_events"] = None if own else _keep_scorer(context, night)
    state |= {"after": after.id} if after else {}
    return replace(outcome, facts=outcome.facts | {"digest": digest, "night": state})


def _is_ordinary(night: Night) -> bool:
    """Whether it has only added to the log, little and with no alert."""
    grown = night.growth
    return grown.complete and not night.digest["alert"] and grown.x.sum() < _SMALL * grown.mark.total


def _screened_size(context: Context, of: str, outcome: Outcome, log: Tensor) -> int:
    """The log's slices of time up to its last, without the stray dates that the step after it left out."""
    after = context.results.job.upto(of)[1:2]
    facts = context.results.record(after[0]).facts if after else outcome.facts
    span = facts.get("screen", {}).get("span")
    return span[1] if span else log.shape[-1]


def _first_schedule(manifest: Manifest, x: Tensor) -> Schedule:
    starts = sorted({it.extent["time"][0] for it in manifest.parts.values() if it.extent})
    steps = np.diff(starts[-_LAST_FILES:]).tolist()
    return Schedule(
        spacing=statistics.median_low(steps) * Clock(x.axes[-1]).slice_seconds if steps[1:] else None
    )


def _schedule_after(night: Night, fit: Thaw | None) -> Facts:
    """The schedule, and the tick `until` which the night lasted, if `fit` is to score the next one."""
    origin, size = _ticks(night.fit)
    schedule, until = night.schedule, origin + (night.period[1] if night.period else size)
    # A fit from the start may have taken in later events, or have lost the last ones.
    if fit and not (fit.log and sum(_ticks(fit)) in range(until - schedule.silence, until + 1)):
        schedule, until = replace(schedule, silence=0), sum(_ticks(fit))
    return {"schedule": asdict(schedule), "until": until}


def _keep_scorer(context: Context, night: Night | None) -> int:
    """Save the scorer with the night taken in, unless it is due to be fitted again. Give its events, or 0."""
    if not (night and night.scorer_events and night.growth.complete and night.fit.log):
        return 0
    if has_outgrown(night.growth.mark.events, night.scorer_events):
        return 0
    (context.folder / SCORER).write_bytes(night.fit.update(night.new).encode())
    return night.scorer_events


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
