"""Whether time predicts better as two modes than as windows."""

from __future__ import annotations

import numpy as np

from tensorthaw.axes import Axis, Calendar
from tensorthaw.granularity.columns import Column, Model, labels
from tensorthaw.granularity.cycles import PERIODS, Period, timezone_of
from tensorthaw.granularity.heldout import Judge, beats, gap
from tensorthaw.granularity.levels import Cycle

_LEAST, _MOST = 2, 2**15  # periods that the data must span
_POOLING = 7
_SWEEPS = 3  # times a level's


def periods_of(axis: Axis) -> list[Period]:
    """Those that the axis is fine enough to show, and long enough to show twice."""
    fitting = [period for period in PERIODS.values() if period.fits(axis)]
    if not fitting:
        return []
    first, last = axis.instants(np.array([0, len(axis) - 1]))
    span = abs(float((last - first) / np.timedelta64(1, "us"))) * 1000
    return [period for period in fitting if _LEAST <= span / period.unit.nanoseconds <= _MOST]


def rhythm(period: Period, judge: Judge, chosen: np.ndarray) -> Cycle:
    """How the one searched mode predicts when split by `period`, against the `chosen` level's losses."""
    sample = judge.sample
    axis, timezone = sample.axes[0], timezone_of(sample.axes[0])
    exposure, first = _exposure(period, axis)
    periods, phases = period.place(axis.instants(sample.occupied[0]), timezone)
    # A phase that the axis never meets keeps a sliver of length, so that its rate is defined.
    inner = Column(0, phases, exposure.sum(axis=0) + 1e-12)
    tried: dict[int, np.ndarray] = {}
    pooled, models = 1, [fold.model for fold in judge.folds]
    while not tried or pooled < _POOLING * len(exposure):
        shares = np.add.reduceat(exposure, np.arange(0, len(exposure), pooled))
        columns = (inner, Column(0, (periods - first) // pooled, shares.sum(axis=1) + 1e-12), *labels(sample))
        # EM goes on from the last pooling's rhythm. Least squares solves for it anew.
        sweeps = judge.predictor.warm_sweeps * (1 if tried and sample.events else _SWEEPS)
        pairs = zip(judge.folds, models, strict=True)
        models = [judge.predictor.refit(fold.train, columns, model, sweeps) for fold, model in pairs]
        tried[min(pooled, len(exposure))] = np.sum(
            [
                judge.tested(fold, _confined(model, shares) if sample.events else model)
                for fold, model in zip(judge.folds, models, strict=True)
            ],
            axis=0,
        )
        pooled *= _POOLING
    pooled = min(tried, key=lambda width: tried[width].sum())
    losses = tried[pooled]
    gain, error = gap(chosen, losses)
    return Cycle(period.title, period.name, pooled, float(losses.sum()), gain, error, beats(losses, chosen))


def _exposure(period: Period, axis: Axis) -> tuple[np.ndarray, int]:
    """The share of the axis in each phase of each period, and the first period's tick."""
    timezone = timezone_of(axis)
    if isinstance(axis, Calendar):
        ends = period.step.ticks(axis[[0, -1]], timezone)
        instants = period.step.starts(np.arange(ends[0] + 1, ends[1] + 1), timezone)
        ticks = axis.resolution.ticks(instants, timezone)
        later = ticks + (axis.resolution.starts(ticks, timezone) < instants) - axis.first
        slices = np.unique(np.append(0, later[later < len(axis)]))
        lengths = np.diff(slices, append=len(axis))
    else:
        slices = np.arange(len(axis))
        lengths = axis.lengths(slices)
    periods, phases = period.place(axis.instants(slices), timezone)
    first = int(periods.min())
    exposure = np.zeros((periods.max() - first + 1, period.count))
    np.add.at(exposure, (periods - first, phases), lengths / lengths.sum())
    return exposure, first


def _confined(model: Model, shares: np.ndarray) -> Model:
    """The model with all of its events on the axis, whose first and last periods may be incomplete."""
    inner, outer = model.factors[:2]
    mass = np.einsum("or,or->r", shares @ inner, outer)
    return Model(model.columns, model.factors, model.weights / np.where(mass > 0, mass, 1), model.rank)
