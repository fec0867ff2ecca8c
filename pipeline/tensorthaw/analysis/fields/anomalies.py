"""A field without its mean and cycle, and with its grid as one mode."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np

from tensorthaw.axes import Axis, Steps
from tensorthaw.axes.calendars import DAY
from tensorthaw.errors import DataError
from tensorthaw.masks import find_masks
from tensorthaw.preprocess.checks.survey import series_sample
from tensorthaw.preprocess.lazy.dates import clock_counts
from tensorthaw.preprocess.lazy.geography import find_grid
from tensorthaw.preprocess.lazy.scaling import Centre
from tensorthaw.preprocess.lazy.selection import Select
from tensorthaw.preprocess.lazy.temporal import Anomalies, Detrend, Regression, typical_step
from tensorthaw.tensor import Tensor

_ADJECTIVES = {"day": "daily", "week": "weekly", "year": "yearly"}
_SECONDS = {"day": 86_400, "week": 7 * 86_400, "year": 365.25 * 86_400}
_SEASON = 91 * DAY
_BY_CHANCE = 0.01


def without_baseline(x: Tensor, time: str, cycles: Sequence[str] = (), strict: bool = True) -> Tensor:
    """`x` less its `cycles`, or else its mean, unless that has been done.

    A cycle that it doesn't cover twice is an error if `strict`, and is otherwise left in.
    """
    axis, done = x.axes[x.mode(time)], removed_cycles(x, time)
    for cycle in sorted(set(cycles) - set(done), key=list(_ADJECTIVES).index):
        if cycle != "day" or "week" not in cycles:  # the hours of the week hold those of the day
            with nullcontext() if strict else suppress(DataError):
                x = x.anomalies(_as_given(axis, cycle), mode=time)
    return x if _is_centred(x, time) else x.centre(time)


def with_evident_cycles(x: Tensor, time: str, found: Sequence[str], possible: Sequence[str]) -> list[str]:
    """The cycles that the search has `found`, and any `possible` day or year that holds much of the variance.

    The search compares whole periods, and with only a few of them it may doubt the plainest seasons.
    """
    cycles, mode, known = list(found), x.mode(time), {*found, *removed_cycles(x, time)}
    doubted = [it for it in ("day", "year") if it in possible and it not in known]
    if not doubted or not x.axes[mode].has_dates:
        return cycles
    sampled = series_sample(x) if mode == x.time_mode else None
    if not (sample := sampled[0] if sampled else x).small:
        return cycles + doubted * bool(find_grid(x))
    axes = [it if k == mode else Steps(it.name, sample.shape[k]) for k, it in enumerate(x.axes)]
    without = partial(without_baseline, Tensor(sample.resident().source, axes), time, strict=False)
    for cycle in doubted:
        if _explains_more(without(cycles), without([*cycles, cycle]), time):
            cycles.append(cycle)
    return cycles


def _explains_more(before: Tensor, after: Tensor, time: str) -> bool:
    """An F-test of the last cycle removed, with all cells counted as one series as they may move as one."""
    from scipy.special import fdtrc

    added = removed_freedom(after, time) - removed_freedom(before, time)
    free = after.shape[after.mode(time)] - removed_freedom(after, time)
    if added < 1 or free < 1 or not before.norm():
        return False
    rest = np.nan_to_num(np.moveaxis(after.load(), after.mode(time), 0) / before.norm())
    left = max(float(np.sum(rest**2, dtype=float)), 1e-30)
    ratio = max(1 - left, 0) / added / (left / free)
    if isinstance(last := _regressions(after, time)[-1], Anomalies) and last.harmonics:
        # Autocorrelated errors resemble smooth harmonics, so chance explains more.
        correlation = np.clip(np.sum(rest[1:] * rest[:-1], dtype=float) / left, 0, 0.999)
        ratio *= (1 - correlation) / (1 + correlation)
    return bool(fdtrc(added, free, ratio) < _BY_CHANCE)


def _as_given(axis: Axis, cycle: str) -> str | int:
    """Without dates, a cycle is a number of slices. Times that are plain numbers count as seconds."""
    if axis.has_dates or ((durations := axis[:1].dtype.kind == "m") and cycle != "year"):
        return cycle
    seconds = axis[:] / np.timedelta64(1, "s") if durations else axis[:].astype(float)
    return max(round(_SECONDS[cycle] / typical_step(seconds)), 1)


def _regressions(x: Tensor, time: str) -> list[Regression]:
    return [it for it in x.preprocessing if isinstance(it, Regression) and it.mode == time]


def _is_centred(x: Tensor, time: str) -> bool:
    for it in reversed(x.preprocessing):
        if isinstance(it, Select) and any(mode == time for mode, _, _ in it.choices):
            return False
        if it in _regressions(x, time) or (isinstance(it, Centre) and it.across == (time,)):
            return True
    return False


def removed_cycles(x: Tensor, time: str) -> list[str]:
    """Of "day", "week" and "year", those that the preprocessing of `x` has removed."""
    removed = {it.cycle for it in _regressions(x, time) if isinstance(it, Anomalies)}
    return [cycle for cycle in _ADJECTIVES if cycle in removed]


def describe_kept(x: Tensor, time: str) -> str | None:
    """A sentence on why a cycle may be left in the anomalies `x`, if there is a reason."""
    axis = x.axes[x.mode(time)]
    if not axis.has_dates:
        if any(isinstance(it, Anomalies) for it in _regressions(x, time)):
            return None
        return f'"{axis.name}" has no dates: if it has a cycle, give its number of slices as anomalies.'
    span = np.ptp(clock_counts(axis, np.arange(len(axis)))[0])
    if "year" in removed_cycles(x, time) or not _SEASON < span < 8 * _SEASON:
        return None
    return "The series is under two years long, so any seasons are still in the patterns."


def removed_freedom(x: Tensor, time: str) -> int:
    """The degrees of freedom that the preprocessing has taken from each cell's series."""
    bases = (it.basis(x.axes[x.mode(time)]) for it in _regressions(x, time))
    return 1 + sum((len(np.unique(it)) if it.ndim == 1 else it.shape[1]) - 1 for it in bases)


def describe_removed(x: Tensor, time: str) -> str:
    """Such as "the mean, the yearly cycle and the trend"."""
    parts = ["the mean"]
    for it in _regressions(x, time):
        if isinstance(it, Detrend):
            parts.append("the trend")
        elif isinstance(it, Anomalies):
            named = isinstance(it.cycle, str)
            parts.append(
                f"the {_ADJECTIVES[str(it.cycle)]} cycle" if named else f"a cycle of {it.cycle} slices"
            )
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def with_stacked_cells(x: Tensor, time: str) -> Tensor:
    """`x` with all modes but time as one, called "space" if they hold a map."""
    others = [name for name in x.dims if name != time]
    return x if len(others) == 1 else stacked(x, others)


def with_masked_grid(x: Tensor) -> Tensor:
    """`x` with a map that has missing cells as one mode: a row times a column can't leave out a coast."""
    names = [axis.name for axis in find_grid(x) or () if axis.name in x.dims]
    return stacked(x, names) if len(names) == 2 < x.ndim and x.summary.missing else x


def masked_modes(x: Tensor) -> tuple[str, ...]:
    """The modes, if there are several, over which some cells are always missing."""
    for mask in find_masks(x) if x.summary.missing else ():
        if len(names := tuple(name for name, size in zip(x.dims, mask.shape, strict=True) if size > 1)) > 1:
            return names
    return ()


def stacked(x: Tensor, modes: Sequence[str]) -> Tensor:
    """`x` with those modes as one."""
    name = "space" if find_grid(x) and "space" not in x.dims else "cell"
    while name in x.dims:
        name += "_"
    return x.stack({name: modes})
