"""Each component's rate from now on: a recent level, times a profile over the cycles."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.grid import HOURS, WEEK
from tensorthaw.analysis.forecasting.history import History
from tensorthaw.analysis.forecasting.stacking import decay, stack
from tensorthaw.granularity.regimes.activity import TINY, group_sums, running
from tensorthaw.partition import Partition

_LEVELS, _PROFILES = (4, 7, 14, 28, 112), (14, 112)  # half-lives, in periods
_SETTLING = 3.5  # periods after which a change is as likely to last as not
_TESTED_PERIODS = 8 * WEEK
_PRIOR, _SAFE_PRIOR = 0.0003, 0.003  # of the tested events: for each predictor, and for the smoothest
_NEARBY, _HEADROOM = 4 * WEEK, 4.0
_PSEUDO_EVENTS = 1.0
_LAG_MEMORY, _LAG_ERRORS, _LAG_EVENTS = 8 * WEEK, 2.0, 5.0  # a half-life, standard errors, and pseudo-events
_WORKING_DAYS = 5


@dataclass(frozen=True, eq=False)
class Rates:
    """The `course` of the future, in one window, and the forecasts that its method would have made before.

    Row p of `levels` is the activity that the first p periods of the series foretell. `exposure` is what an
    activity of 1 expects in each of its ticks.
    """

    course: TimeCourse
    levels: np.ndarray
    exposure: np.ndarray

    @classmethod
    def of(cls, history: History, fitted: TimeCourse, sizes: np.ndarray, strange: np.ndarray) -> Rates:
        """`fitted` is the course of the past, with columns of those totals. `strange` ticks are left out."""
        grid, edges = history.grid, history.edges
        middles, usable = (edges[:-1] + edges[1:]) // 2, ~strange[:, None]
        series = without_bursts(history, ~strange)
        instants = fitted.clock.instants(middles) if fitted.phases else middles
        exposure, profiles = np.outer(grid.observed(edges), np.ones(len(sizes))), list(fitted.profiles)
        for k, cycle in reversed(list(enumerate(fitted.phases))):
            phases = cycle.phases(instants)
            if not cycle.name.endswith("year"):  # the series is too short to say more of a year
                activity = fitted.activity[fitted.windows.partition.window_of(middles.clip(0, grid.size - 1))]
                profiles[k] = _profile(series, exposure * usable * activity, phases, profiles[k], grid.ticks)
            exposure = exposure * profiles[k][phases]
        changes = _changes(fitted.windows.partition, history, strange)
        by_period = grid.by_period(series), grid.by_period(exposure * usable)
        levels = _without_lag(_levels(*by_period, changes, sizes), *by_period)
        whole = fitted.windows.coarsen(Partition([0, len(fitted.windows)]))
        return cls(
            replace(fitted, windows=whole, activity=levels[-1:], profiles=tuple(profiles)), levels, exposure
        )


def _changes(windows: Partition, history: History, strange: np.ndarray) -> np.ndarray:
    """The windows' boundaries in periods of the series, but for those around an incident."""
    ticks = history.grid.tick_of(windows.edges) - history.first * history.grid.ticks
    incident = np.diff(running(strange)[ticks.clip(0, len(strange))]) > np.diff(ticks) / 2
    return ticks[1:-1][~(incident[:-1] | incident[1:])] / history.grid.ticks


def without_bursts(history: History, usable: np.ndarray) -> np.ndarray:
    """The `usable` ticks of the series. A period far above the third largest nearby is scaled down."""
    grid, series = history.grid, history.series * usable[:, None]
    totals = grid.by_period(series).sum(axis=1)
    observed = np.where(grid.by_period(grid.observed(history.edges) * usable) > 0, totals, -1)
    nearby = sliding_window_view(np.pad(observed, _NEARBY, constant_values=-1), 2 * _NEARBY + 1)
    nearby = -np.sort(-nearby, axis=1)
    high, middle = (
        nearby[:, 2].clip(0),
        nearby[np.arange(len(totals)), np.sum(nearby > 0, axis=1) // 3].clip(0),
    )
    ceiling = high + _HEADROOM * (np.maximum(high - middle, 0) + np.sqrt(high + 1))
    kept = np.where(nearby[:, WEEK] < 0, 1, ceiling / np.maximum(totals, ceiling))  # a few days are no norm
    return series * np.repeat(kept, grid.ticks)[:, None]


def _profile(
    counts: np.ndarray, expected: np.ndarray, phases: np.ndarray, fitted: np.ndarray, ticks: int
) -> np.ndarray:
    """The mixture of profiles that best foretold the last weeks. `expected` is without this cycle."""
    size, periods = len(fitted), len(counts) // ticks
    length = 1 if size == HOURS else WEEK
    origins = np.arange(periods - length, max(periods - _TESTED_PERIODS, length) - 1, -length)[: 2 * WEEK]
    observed = expected.sum(axis=1) > 0
    if not len(origins) or observed.sum() < 2 * length * ticks:
        return fitted
    period = np.arange(len(counts)) // ticks

    def candidates(origin: int) -> np.ndarray:
        found = [np.ones_like(fitted)]
        for half_life in _PROFILES:
            weights = decay(origin - period, half_life)[:, None]
            found += _estimates(*(group_sums(weights * it, phases, size) for it in (counts, expected)))
        return np.stack([np.broadcast_to(it, fitted.shape) for it in found], axis=-1)

    predictions, tested = [], []
    for origin in origins.tolist():
        test = slice(origin * ticks, (origin + length) * ticks)
        shares = candidates(origin)[phases[test]] * observed[test, None, None]
        predictions.append((shares / (shares.sum(axis=0) + TINY)).reshape(-1, shares.shape[-1]))
        tested.append(counts[test].ravel())
    seen, last = np.concatenate(tested), candidates(periods)
    prior = np.full(last.shape[-1], _PRIOR)
    prior[[0, -1]] = _SAFE_PRIOR
    weights = stack(np.concatenate(predictions), seen, prior * seen.sum() + 1)
    covered = np.bincount(phases, observed, size) > 0
    return last / last[covered].mean(axis=0) @ weights


def _estimates(counts: np.ndarray, expected: np.ndarray) -> list[np.ndarray]:
    """Profiles from sums by phase: each component's own, and one for all, in ever fewer parameters."""
    expected = expected * counts.sum(axis=0) / (expected.sum(axis=0) + TINY)
    pooled = counts.sum(axis=1, keepdims=True), expected.sum(axis=1, keepdims=True)
    phases, found = np.arange(len(counts)), []
    layouts = [[phases]]
    if len(counts) == WEEK * HOURS:
        days, hours = np.divmod(phases, HOURS)
        layouts += [[days, hours], [days, hours + HOURS * (days >= _WORKING_DAYS)]]
    for keys in layouts:
        common, own = np.ones((len(counts), 1)), np.ones_like(counts)
        for key in keys:
            seen, usual = (group_sums(it, key, key.max() + 1)[key] for it in (pooled[0], pooled[1] * common))
            effect = (seen + _PSEUDO_EVENTS) / (usual + _PSEUDO_EVENTS)
            seen, usual = (group_sums(it, key, key.max() + 1)[key] for it in (counts, expected * own))
            common, own = common * effect, own * (seen + _PSEUDO_EVENTS) / (usual + _PSEUDO_EVENTS / effect)
        found += [own, common]
    return found


def _levels(counts: np.ndarray, exposure: np.ndarray, changes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each origin, the mean of several decayed rates. Tuned weights predict real logs no better.

    What came before the last of the `changes` counts less and less as that change holds.
    """
    origins, periods = np.arange(len(counts) + 1), np.arange(len(counts))
    ages = origins[:, None] - periods
    last = np.append(-np.inf, changes)[np.searchsorted(changes, origins)][:, None]
    doubt = np.where(periods + 0.5 < last, 0.5 ** (((origins[:, None] - last) / _SETTLING) ** 2), 1.0)
    weights = [decay(ages, it) * np.maximum(doubt, 1e-9) for it in _LEVELS]
    prior = sizes / sizes.sum() / 2
    # The weights are scaled to the last observed period, so that a gap doesn't leave the prior alone.
    weights = [it / (np.max(it * exposure.any(axis=1), axis=1, keepdims=True) + TINY) for it in weights]
    return np.mean([(it @ counts + prior) / (it @ exposure + TINY) for it in weights], axis=0)


def _without_lag(levels: np.ndarray, counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Decayed rates lag behind a trend, so each is corrected by its mean error, where that is sure."""
    seen, offered = (running(it)[WEEK:] - running(it)[:-WEEK] for it in (counts, exposure))
    errors = np.log((seen + _LAG_EVENTS) / (offered * levels[:-WEEK] + _LAG_EVENTS))
    ends = np.arange(len(errors)) + WEEK
    weights = decay(np.arange(len(levels))[:, None] + 1 - ends, _LAG_MEMORY)
    weights *= (ends >= 2 * WEEK) & offered.any(axis=1)
    weights /= weights.sum(axis=1, keepdims=True) + TINY
    # The weeks overlap, so a seventh of them are independent.
    weeks = 1 / np.maximum(np.sum(weights**2, axis=1, keepdims=True) * WEEK, TINY)
    mean = weights @ errors
    variance = (weights @ errors**2 - mean**2).clip(0) / np.maximum(weeks - 1, TINY)
    sure = (1 - _LAG_ERRORS**2 * variance / (mean**2 + TINY)).clip(0) * (weeks > 2)
    return levels * np.exp(mean * sure)
