"""Data checks: stray dates, two modes of the same things, a heavy diagonal, and outlying values."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.axes import Calendar, Labels
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import DataError
from tensorthaw.preprocess.checks.diagnostics import Dates, Diagonal, Link, diagnose
from tensorthaw.preprocess.checks.survey import survey
from tensorthaw.preprocess.extremes import highest
from tensorthaw.preprocess.pooling import pools_of, without
from tensorthaw.preprocess.screening import Screen, as_sparse, matching_slices, self_links
from tensorthaw.preprocess.values import is_continuous, value_scale
from tensorthaw.resolution import wall_clock
from tensorthaw.tensor import Tensor

_FEW = 0.05  # of the cells or of the occupied slices, at either end of time
_WEEK = 7 * 86_400 * 10**9
_FAR = 5 * 365 * 86_400 * 10**9
_LONE_SLICES, _LONE_CELLS = 3, 0.005  # the most at the end of a log that can be slips, and their share
_FEWEST_LABELS, _FEWEST_CELLS = 5, 50
_SAME_NAMES, _SAME_NUMBERS = 0.5, 0.75  # of all labels; unrelated things are often both numbered from 1
_MOST = 0.5
_LEFT_OVER = 0.1  # of the cells, without which the diagonal is all there is to model
_MOST_OUTLIERS, _OUTLYING = 16, 5.0
_FEW_NEGATIVES = 0.01  # of the cells, and of the total


@dataclass(frozen=True)
class Trap:
    """One finding of the data checks.

    Attributes
    ----------
    setting : str
        The option of `screen` which, set to False, leaves the data as it is.
    found, done : str
        What was found, and what was done about it, as sentences.
    """

    setting: str
    found: str
    done: str

    def __str__(self) -> str:
        return f"{self.found} {self.done}"


@dataclass(frozen=True)
class Screened:
    """A tensor after the data checks.

    Attributes
    ----------
    x : Tensor
        The tensor to model.
    screen : Screen
        The changes, as a transform: ``screen.apply`` makes `x` of the tensor given.
    traps : tuple of Trap
        The findings. Each prints as a sentence or two.
    """

    x: Tensor
    screen: Screen
    traps: tuple[Trap, ...]


def screen(
    x: Tensor,
    *,
    trim_dates: bool = True,
    align_modes: bool = True,
    drop_diagonal: bool = True,
    cap_cells: bool = True,
) -> Screened:
    """Check a tensor for what would spoil its models, and correct that.

    It takes one pass, and more if a value is negative or could be an outlier. Dense measurements are checked
    for outliers only. The stored data is not changed.

    Parameters
    ----------
    x : Tensor, array or path
    trim_dates : bool
        Leave out a few dates that lie years from the rest, such as 1970-01-01, or alone long after its end.
    align_modes : bool
        Give one list of labels to two modes that name the same things, such as senders and recipients.
    drop_diagonal : bool
        Leave out self-links between two such modes, if they hold most of the squared norm.
    cap_cells : bool
        Cap a few outliers that hold most of the squared norm, and set a few negative counts to zero.

    Returns
    -------
    Screened
        The corrected tensor, and the findings.

    Examples
    --------
    >>> values = np.random.default_rng(0).random((10, 10, 10))
    >>> values[1, 2, 3] = 9999
    >>> screened = tt.screen(values)
    >>> screened.traps[0].setting, bool(screened.x.load().max() < 1)
    ('cap_cells', True)
    """
    if not (trim_dates or align_modes or drop_diagonal or cap_cells):
        return Screened(x, Screen(), ())
    x, plan, traps = x.resident(), Screen(), []
    survey(x)
    link = _find_link(x) if align_modes or drop_diagonal else None
    if link and not x.sparse and (x.summary.missing or not value_scale(x).poisson):
        link = None
    time = None if x.time_mode is None else x.axes[x.time_mode]
    dated, lone = False, None
    if trim_dates and x.sparse and isinstance(time, Calendar):
        lone = _lone_tail(x, time)
        dated = lone is not None or _may_have_strays(time)
    if dated or (link and drop_diagonal):
        scaled, divisor = as_sparse(x).within_range()
        same = (link[0], link[1], self_links(x, *link[:2])) if link and drop_diagonal else None
        dates, diagonal = diagnose(scaled, x.time_mode if dated else None, same)
        if dates and isinstance(time, Calendar) and (strays := _find_stray_dates(time, dates, divisor, lone)):
            plan, traps = replace(plan, span=strays[0]), [strays[1]]
        if link and diagonal and diagonal.share > _MOST:
            plan, traps = (
                replace(plan, diagonal=link[:2]),
                [*traps, _describe_diagonal(x, link, diagonal, divisor)],
            )
    if link and align_modes and (trap := _find_unaligned(x, link)):
        plan, traps = replace(plan, aligned=link[:2]), [*traps, trap]
    x = plan.apply(x).resident()
    if cap_cells and (trap := _find_stray_negatives(x)):
        plan, traps = replace(plan, floor=0.0), [*traps, trap]
        x = Screen(floor=0.0).apply(x).resident()
    if cap_cells and (outliers := _find_outliers(x)):
        plan, traps = replace(plan, ceiling=outliers[0]), [*traps, outliers[1]]
        x = Screen(ceiling=outliers[0]).apply(x).resident()
    return Screened(x, plan, tuple(traps))


def _may_have_strays(time: Calendar) -> bool:
    long = len(time) * time.resolution.nanoseconds > _FAR
    return long or bool(len(time) and _in_future(time, np.array([len(time) - 1]))[0])


def _lone_tail(x: Tensor, time: Calendar) -> int | None:
    """The first of the last few slices, if a gap of over a week and thrice any other comes before them."""
    week, mode = _WEEK / time.resolution.nanoseconds, x.mode(time.name)
    if x.source.spans is not None and mode == x.ndim - 1:  # the last block nearly always saves a pass
        block = x.source.read(len(x.source) - 1)
        assert isinstance(block, SparseBlock)
        last = block.occupied()[mode][-_LONE_SLICES - 1 :]
        if len(last) > _LONE_SLICES and np.diff(last).max() <= week:
            return None
    occupied = x.occupied[mode]
    if not (few := min(_LONE_SLICES, int(_FEW * len(occupied)))):
        return None
    gaps = np.diff(occupied)
    long = gaps[-few:] > max(week, 3 * gaps[:-few].max())
    return int(occupied[-few:][long][0]) if long.any() else None


def _in_future(time: Calendar, slices: np.ndarray) -> np.ndarray:
    return time.take(slices) > np.datetime64("now") + np.timedelta64(1, "D")


def _find_stray_dates(
    time: Calendar, dates: Dates, divisor: float, lone: int | None
) -> tuple[tuple[int, int], Trap] | None:
    """From the middle of the data outwards, until a gap is longer than five years and than all so far.

    Where the data ends in the past, a gap of a week before a date in the future is enough. So is the gap
    before the slice `lone`, if next to nothing comes after it.
    """
    used = dates.cells > 0
    if not used.any():
        return None
    first, last, total = dates.first[used], dates.last[used], dates.total[used] * divisor
    # A placeholder such as 1970-01-01 may be on many rows, but is one slice.
    shares = np.cumsum(np.minimum(dates.cells / dates.cells.sum(), dates.slices / dates.slices.sum())[used])
    low, high = np.searchsorted(shares, [_FEW * shares[-1], (1 - _FEW) * shares[-1]])
    future = _in_future(time, first)
    mistyped = future & ~future[high] & (first - np.roll(last, 1) > _WEEK / time.resolution.nanoseconds)
    if lone is not None and dates.cells[used][first >= lone].sum() <= _LONE_CELLS * dates.cells.sum():
        mistyped |= (first >= lone) & ~future
    while True:
        reach = max(_FAR / time.resolution.nanoseconds, last[high] - first[low])
        if low > 0 and first[low] - last[low - 1] <= reach:
            low -= 1
        elif high + 1 < len(first) and first[high + 1] - last[high] <= reach and not mistyped[high + 1]:
            high += 1
        else:
            break
    sides = [side for side in (np.arange(low), np.arange(high + 1, len(first))) if len(side)]
    if not sides:
        return None
    when = " and ".join(_days(time, first[side[0]], last[side[-1]]) for side in sides)
    cells, amount = (sum(part[side].sum() for side in sides) for part in (dates.cells[used], total))
    slips = mistyped[high + 1 :]
    apart = "long after" if slips.any() else "years from"
    apart = "in the future, apart from" if (slips & future[high + 1 :]).any() else apart
    found = (
        f"Stray dates: {_amount(amount, cells)} at {when}, {apart} the rest "
        f"({_days(time, first[low], last[high])})."
    )
    return (int(first[low]), int(last[high]) + 1), Trap("trim_dates", found, "They were left out.")


def _days(time: Calendar, first: int, last: int) -> str:
    days = wall_clock(time.take(np.array([first, last])), time.timezone).astype("M8[D]")
    return " to ".join(dict.fromkeys(map(str, days)))


def _amount(total: float, cells: float) -> str:
    return f"a total of {total:,.10g} in {cells:,.0f} {'cell' if cells == 1 else 'cells'}"


def _find_link(x: Tensor) -> Link | None:
    """The two modes that have most labels in common, if those are at least half of the shorter's."""
    named = [
        k
        for k, axis in enumerate(x.axes)
        if isinstance(axis, Labels) and axis.values.dtype.kind in "OU" and not axis.is_time
    ]
    # The last mode may name things if time stands elsewhere. It then leads its pair: its slices can't move.
    last = x.ndim - 1
    named = [k for k in named if k < last or x.time_mode not in (None, last)]
    named = [k for k in named if len(set(x.axes[k][:])) == x.shape[k]] if named[1:] else []
    pairs = itertools.combinations(sorted(named, key=lambda k: k != last), 2)
    links = [(*pair, matching_slices(x, *pair)) for pair in pairs]
    links = [
        it
        for it in links
        if _shared_labels(it) >= max(_FEWEST_LABELS, min(x.shape[it[0]], x.shape[it[1]]) / 2)
    ]
    return max(links, key=_shared_labels, default=None)


def _shared_labels(link: Link) -> int:
    return int(np.count_nonzero(link[2] >= 0))


def _mode_names(x: Tensor, link: Link) -> str:
    return f'"{x.dims[link[0]]}" and "{x.dims[link[1]]}"'


def _find_unaligned(x: Tensor, link: Link) -> Trap | None:
    first, second, slices = link
    shared = _shared_labels(link)
    labels = x.shape[first] + x.shape[second] - shared
    numbered = all(str(label).isdecimal() for label in x.axes[first][:100])
    if shared < labels * (_SAME_NUMBERS if numbered else _SAME_NAMES):
        return None
    if np.array_equal(slices, np.arange(x.shape[first])):
        return None
    found = f"The same things twice: {_mode_names(x, link)} have {shared:,} of {labels:,} labels in common."
    return Trap("align_modes", found, "They now share one list of labels, so that their factors line up.")


def _describe_diagonal(x: Tensor, link: Link, diagonal: Diagonal, divisor: float) -> Trap:
    (cells, total, _), (others, _, _) = diagonal.sums
    if others < _LEFT_OVER * (cells + others):
        raise DataError(
            f"{_mode_names(x, link)} agree in {cells / (cells + others):.0%} of the cells, so one of them "
            "says next to nothing. Choose other modes, or set drop_diagonal to false."
        )
    found = (
        f"A heavy diagonal: self-links, where {_mode_names(x, link)} are the same, hold {diagonal.share:.0%} "
        f"of the squared norm ({_amount(total * divisor, cells)})."
    )
    return Trap("drop_diagonal", found, "They were left out.")


def _find_outliers(x: Tensor) -> tuple[float, Trap] | None:
    """The largest k cells are outliers if they hold most of the norm, and are 5 k^2 times the next."""
    scaled, divisor = x.within_range()
    summary = scaled.summary
    largest = max(summary.maximum, -summary.minimum)
    if summary.nnz < _FEWEST_CELLS or _MOST_OUTLIERS * largest**2 <= _MOST * summary.sqnorm:
        return None
    if pools := pools_of(x.axes):  # their sums are large by nature
        x = without(x, pools)
        summary = x.apply(lambda values, _: values / divisor).summary
    cells = highest(x, _MOST_OUTLIERS + 1, _magnitude)
    sizes, counts = cells.scores, np.arange(1, len(cells.scores))
    shares = np.cumsum((sizes[:-1] / divisor) ** 2) / summary.sqnorm
    fitting = np.flatnonzero((shares > _MOST) & (sizes[:-1] >= _OUTLYING * counts**2 * sizes[1:]))
    if not len(fitting):
        return None
    count = int(fitting[-1]) + 1
    where = ", ".join(
        f"{axis.name} {str(axis[at])[:60]}" for axis, at in zip(x.axes, cells.coords[:, 0], strict=True)
    )
    what = "A giant cell: one holds" if count == 1 else f"Giant cells: {count} hold"
    found = f"{what} {shares[count - 1]:.0%} of the squared norm, with {cells.values[0]:,.10g} at {where}."
    done = f"Values were capped at the next largest, {sizes[count]:,.7g}."
    return float(sizes[count]), Trap("cap_cells", found, done)


def _find_stray_negatives(x: Tensor) -> Trap | None:
    """A few refunds would make measurements of a whole log of counts or amounts."""
    if x.summary.minimum >= 0 or -x.summary.minimum > _FEW_NEGATIVES * x.sum() or is_continuous(x):
        return None
    positive = Screen(floor=0.0).apply(x)
    cells, total = x.nnz - positive.nnz, x.sum() - positive.sum()
    if max(cells / x.nnz, -total / x.sum()) > _FEW_NEGATIVES or not value_scale(positive).poisson:
        return None
    found = f"Stray negative values: {_amount(total, cells)}, among {positive.nnz:,} positive ones."
    return Trap("cap_cells", found, "They were set to zero.")


def _magnitude(coords: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.abs(values)
