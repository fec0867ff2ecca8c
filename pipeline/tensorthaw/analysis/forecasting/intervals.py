"""Prediction intervals, from the errors that the same forecasts would have made in the last weeks.

This is conformal prediction on Pearson residuals, in strata of the expected count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tensorthaw.analysis.forecasting.cells import grouped
from tensorthaw.analysis.forecasting.forecast import Forecast
from tensorthaw.analysis.forecasting.grid import WEEK
from tensorthaw.analysis.forecasting.stacking import decay
from tensorthaw.granularity.regimes.activity import TINY, running

_LEAST_PERIODS = 3  # before an origin
_STRATUM = 80  # independent errors
_GROUPS = 2000
_LEAST_MEAN = 0.02
_PSEUDO_ERRORS = 12
_RECENT, _OUTLYING = 4 * WEEK, 0.95  # a half-life in periods, and a quantile
_FORGIVEN = 2  # periods
_WIDENING = 3  # so many errors further into the tails, since a log's habits drift


@dataclass(frozen=True, eq=False)
class Backtest:
    """Forecasts of steps of so many `ticks`: their `errors`, and the `sizes` expected without their signs.

    Each step was forecast from about `repeats` origins. The steps cover so many `periods`, and those that are
    `strange` had an incident.
    """

    errors: np.ndarray
    sizes: np.ndarray
    strange: np.ndarray
    ticks: int
    repeats: int
    periods: int

    def quantiles(self, sizes: np.ndarray, level: float) -> list[np.ndarray]:
        """The lower and the upper quantile of the Pearson residual of a forecast of each size."""
        order = np.argsort(-self.sizes, kind="stable")[: np.count_nonzero(self.sizes > _LEAST_MEAN)]
        tested, residuals = self.sizes[order], self.errors[order] / np.sqrt(self.sizes[order])
        # Strata grow towards the many small forecasts, so that the few large ones have their own.
        cuts = (_STRATUM * self.repeats * (np.cumsum(1.3 ** np.arange(60)))).astype(np.int64)
        cuts = cuts[cuts <= len(order) - _STRATUM * self.repeats]
        centres = [np.log(it).mean() if len(it) else 0.0 for it in np.split(tested, cuts)]
        strata = zip(np.split(residuals, cuts), np.split(self.strange[order], cuts), strict=True)
        bounds = np.array([self._bounds(self._winsorised(*it), level) for it in strata])
        return [np.interp(np.log(sizes + TINY), centres[::-1], side[::-1]) for side in bounds.T]

    def _winsorised(self, residuals: np.ndarray, strange: np.ndarray) -> np.ndarray:
        """With the worst few incidents cut down. More of them are the log's nature, as holidays are."""
        if not len(ordinary := residuals[~strange]):
            return residuals
        share = min(_FORGIVEN / self.periods, 0.5)
        low, high = np.quantile(residuals, [share, 1 - share], method="nearest")
        return residuals.clip(min(low, ordinary.min()), max(high, ordinary.max()))

    def _bounds(self, residuals: np.ndarray, level: float) -> np.ndarray:
        """A few errors say little of their tails, so a normal law of their spread has a say too."""
        count, tails = len(residuals) / self.repeats, np.array([1 - level, 1 + level]) / 2
        spread = math.sqrt((np.sum(residuals**2) / self.repeats + 1) / max(count - 2, 1))
        normal = np.array([NormalDist().inv_cdf(it) * spread for it in tails])
        if not count:
            return normal
        weight = count / (count + _PSEUDO_ERRORS * 0.1 / (1 - level))
        widened = (0.5 + (tails - 0.5) * (1 + _WIDENING / count)).clip(0, 1)
        return weight * np.quantile(residuals, widened) + (1 - weight) * normal


def interval(
    forecast: Forecast, edges: np.ndarray, kept: Sequence[int], expected: np.ndarray, level: float
) -> list[np.ndarray]:
    """The ends of a central interval for each of the `expected` values of `Forecast.sums`."""
    history = forecast.state.history
    grid, encoding = history.grid, history.encoding
    sizes = forecast.sums(edges, kept, {}) if encoding.signed else expected
    lengths = np.diff(edges) / grid.width
    ticks = int(np.clip(round(np.median(lengths)), 1, WEEK * grid.ticks))
    tested = (
        _of_groups(forecast, kept, max(round(ticks / grid.ticks), 1)) if kept else _of_total(forecast, ticks)
    )
    # A longer step than was tested keeps its relative error. A shorter one is nearer to a Poisson count.
    ratios = (lengths / tested.ticks)[:, None]
    longer, shorter = np.maximum(ratios, 1), np.sqrt(np.minimum(ratios, 1))
    scale = np.sqrt(sizes * longer) * _growth(forecast, (edges[:-1] + edges[1:]) / 2)[:, None]
    poisson, ends = NormalDist().inv_cdf((1 + level) / 2), []
    for side, quantile in zip((-1, 1), tested.quantiles(sizes / ratios, level), strict=True):
        spread = np.sqrt(shorter * np.maximum(side * quantile, 0) ** 2 + (1 - shorter) * poisson**2)
        end = expected + side * spread * scale
        ends.append(np.rint(end) if encoding.whole else end)
    lower = np.minimum(ends[0], expected)
    return [lower if encoding.signed else np.where(lower > 0, lower, 0.0), np.maximum(ends[1], expected)]


def _origins(forecast: Forecast) -> np.ndarray:
    """The periods of the series that have enough before them."""
    observed = forecast.state.history.grid.by_period(forecast.rates.exposure).sum(axis=1) > 0
    return np.flatnonzero(running(observed)[:-1] >= _LEAST_PERIODS)


def _of_total(forecast: Forecast, ticks: int) -> Backtest:
    """From every origin, over the week after it."""
    history, rates, origins = forecast.state.history, forecast.rates, _origins(forecast)
    grid = history.grid
    cuts = origins[:, None] * grid.ticks + np.arange(0, WEEK * grid.ticks + 1, ticks)
    whole = cuts[:, 1:] <= len(history.net)
    seen, exposure, strange = (
        np.diff(running(it)[np.minimum(cuts, len(it))], axis=1)
        for it in (history.net, rates.exposure, forecast.strange)
    )
    means = exposure * rates.levels[origins, None]
    errors = seen - means @ forecast.shares((), forecast.signs)[0]
    errors, sizes, ages = errors[whole], means.sum(axis=-1)[whole], len(history.net) - cuts[:, :-1][whole]
    errors = errors * _volatility(errors / np.sqrt(sizes + _LEAST_MEAN), ages / grid.ticks)
    return Backtest(errors, sizes, strange[whole] > 0, ticks, WEEK, len(origins))


def _volatility(residuals: np.ndarray, ages: np.ndarray) -> float:
    """The size of the recent residuals, relative to that of all. A log has calm months and unsettled ones."""
    if not residuals.any():
        return 1.0
    sizes = np.minimum(np.abs(residuals), np.quantile(np.abs(residuals), _OUTLYING)) + TINY
    return float(np.average(sizes, weights=decay(ages, _RECENT)) / sizes.mean())


def _of_groups(forecast: Forecast, kept: Sequence[int], periods: int) -> Backtest:
    """Over each of the last weeks, for the groups that were known before it."""
    history, rates, signs = forecast.state.history, forecast.rates, forecast.signs
    exposure, steps = history.grid.by_period(rates.exposure), WEEK // periods
    errors, sizes, strange = [np.empty(0)], [np.empty(0)], [np.empty(0, bool)]
    touched = history.grid.by_period(forecast.strange) > 0
    for origin in forecast.cells.origins:
        at, week = origin - history.first, history.cells.between(origin, origin + steps * periods)
        week = week.where(forecast.cells.seen_before(origin, week.coords, kept))
        means = exposure[at : at + steps * periods].reshape(steps, periods, -1).sum(axis=1) * rates.levels[at]
        shares = forecast.shares(kept, {}, origin)
        ranks = np.unique(np.geomspace(1, len(shares), _GROUPS).round().astype(np.int64)) - 1
        groups = np.argsort(-shares @ means.sum(axis=0), kind="stable")[ranks]
        places = np.full(len(shares), len(groups))
        places[groups] = np.arange(len(groups))
        seen = np.zeros((steps, len(groups) + 1))
        group, values = grouped(week.coords, week.values, week.shape, kept, signs)
        np.add.at(seen, ((week.coords[-1] - origin) // periods, places[group]), values)
        net = forecast.shares(kept, signs, origin) if signs else shares
        errors.append((seen[:, :-1] - means @ net[groups].T).ravel())
        sizes.append((means @ shares[groups].T).ravel())
        strange.append(touched[at : at + steps * periods].reshape(steps, -1).any(axis=1).repeat(len(groups)))
    ticks, days = periods * history.grid.ticks, WEEK * len(forecast.cells.origins)
    return Backtest(np.concatenate(errors), np.concatenate(sizes), np.concatenate(strange), ticks, 1, days)


def _growth(forecast: Forecast, slices: np.ndarray) -> np.ndarray:
    """How much larger the total's errors have been so far ahead than in the first week.

    Beyond half of the series, errors grow as they did up to there, by a power of the lead.
    """
    history, rates = forecast.state.history, forecast.rates
    grid, origins = history.grid, _origins(forecast)
    weeks = np.ceil((slices - grid.size) / (grid.width * grid.ticks * WEEK)).clip(1)
    if weeks.max() == 1 or (most := len(origins) // (2 * WEEK)) < 2:
        return np.ones(len(slices))
    seen, exposure = grid.by_period(history.series).sum(axis=1), grid.by_period(rates.exposure)
    targets = np.arange(origins[0] + most * WEEK - 1, len(seen))
    ordinary = grid.by_period(forecast.strange)[targets] == 0
    means = np.sum(rates.levels[targets - np.arange(most * WEEK)[:, None]] * exposure[targets], axis=-1)
    errors = (ordinary * np.abs(seen[targets] - means) / np.sqrt(means + 1)).reshape(most, -1).mean(
        axis=1
    ) + TINY
    power = np.clip(np.log(errors[-1] / errors[0]) / np.log(most), 0, 0.5)
    return weeks**power
