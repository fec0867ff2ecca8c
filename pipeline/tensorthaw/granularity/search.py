"""Choosing a granularity: gather levels, score each, take one and say why."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import ConfigError, DataError, one_of, whole_number
from tensorthaw.granularity import reasons
from tensorthaw.granularity.analysis import Analysis
from tensorthaw.granularity.cycles import is_events
from tensorthaw.granularity.fixed import Width, fixed_widths, slices_in
from tensorthaw.granularity.levels import Diagnostics, Level, Search
from tensorthaw.granularity.modes import gap_slices, ordered_mode
from tensorthaw.granularity.options import CYCLES, GranularityOptions, check_method
from tensorthaw.granularity.regimes.changepoints import Limits
from tensorthaw.granularity.regimes.events import Events
from tensorthaw.granularity.regimes.measurements import Measurements
from tensorthaw.granularity.regimes.pilot import Observations, Windows
from tensorthaw.granularity.regimes.scoring import choose, gap
from tensorthaw.granularity.regimes.seasonality import REPEATS
from tensorthaw.granularity.rounds import IceBreakerKeywords, fit_and_consistency, icebreaker_search
from tensorthaw.granularity.timeline import BINS, Gaps, Timeline
from tensorthaw.partition import Partition
from tensorthaw.preprocess.values import value_scale
from tensorthaw.tensor import Tensor

QUALITIES = ("heldout", "fit", "corcondia")
Quality = str | Callable[[Tensor], float]

_MARGIN = 0.005  # of the loss: change points at another penalty that save so much need not be clearly better
_READABLE = 100  # windows: a level with more never replaces a default with fewer
_FEWEST = 15  # entries
_JOINT_WIDTHS = 64  # combinations of fixed widths for several modes
_MAX_RANK, _MAX_CORE = 5, 2**20  # of the models behind fit and CORCONDIA, which says little at higher ranks
_MOST_REGIMES = 2**11  # windows that are compared with each other


class _Candidate(NamedTuple):
    """A level, and for change points how many steps above the chosen penalty they were found."""

    level: Level
    shift: int | None = None


def search_granularity(
    x: Tensor,
    *,
    method: str = "auto",
    quality: Quality | None = None,
    mode: int | str | Sequence[int | str] | None = None,
    cycle: str | Sequence[str] | None = "auto",
    width: Width | None = None,
    min_width: Width | None = None,
    max_windows: int | None = None,
    gaps: Sequence[Any] | None = None,
    seed: int = 0,
    rank: int | None = None,
    widths: Width | Sequence[Width] | None = None,
    **options: Unpack[IceBreakerKeywords],
) -> Search:
    """Find the cycles of a tensor's time, and the windows between which its pattern changes.

    The data is projected on a few quick CP components. Their activity is adjusted for the cycles that it
    shows and segmented by penalised likelihood. Each level is scored by cross-validation on hidden stretches
    of time.

    Parameters
    ----------
    x : Tensor, array or path
        Counts, other events or measurements, which may have missing entries.
    method : {"auto", "changepoints", "fixed", "icebreaker"}
        Where the levels come from. "auto" takes the change points unless another penalty or a fixed width
        predicts clearly better. "icebreaker" is the paper's IceBreaker++.
    quality : {"heldout", "fit", "corcondia"} or callable, optional
        What picks the best level. A function gets the coarsened tensor, and higher is better. The default is
        "heldout", except that "icebreaker" picks as the paper does.
    mode : int, str or a list of them, optional
        The mode to cut into windows, or several to search jointly. By default time, or else the last mode.
    cycle : str or list of str
        "auto", "none", or any of "day", "week" and "year".
    width : int or str, optional
        Windows of this one width: a number of slices, or a unit such as "1w".
    min_width : int or str, optional
        No window is shorter than this.
    max_windows : int, optional
        No mode has more windows.
    gaps : list of (start, end), optional
        Periods when nothing was collected, as times on the data's clock or as labels. The end is not in it.
    seed : int
        The same seed gives the same result on any scheduler.
    rank : int, optional
        Of the model behind each level's `fit` and `corcondia`. By default the rank found, up to 5.
    widths : list of int or str, optional
        The fixed widths to compare, in place of a ladder of them.
    **options
        For "icebreaker": the `utilities` that compete in each round, with the `threshold`, `energy`, `hidden`
        and `limit` of `icebreaker`; the `restarts`, `max_iter` and `tol` of its fits, as for `cp`; and
        `drop`, the fall in CORCONDIA before which it stops.

    Returns
    -------
    Search
        The levels from fine to coarse, the `best` of them and the `reason`.

    Examples
    --------
    >>> x, truth = tt.synthetic.planted_cycles((30, 30), windows=3, regimes=2, seed=1)
    >>> best = tt.search_granularity(x).best
    >>> best.cycles, best.regimes
    (('day', 'week'), (0, 1, 0))
    """
    modes = _searched_modes(x, mode)
    given = GranularityOptions.check(
        method=method,
        cycle=cycle or "none",
        width=_plain(width),
        min_width=_plain(min_width),
        max_windows=_plain(max_windows),
        gaps=gaps,
        rank=_plain(rank),
        widths=None if widths is None else 1,  # `fixed_widths` checks their values
    )
    _check_rest(given, quality, modes, options)
    whole_number("seed", seed, 0)
    x = x.resident()
    if not x.nnz:
        raise DataError("The tensor holds only zeros, so no granularity is better than another.")
    cycles = None if given.cycle == ["auto"] else tuple(it for it in CYCLES if it in (given.cycle or ()))
    missing = gap_slices(x.axes[modes[-1]], given.gaps or ())
    limits = [
        Limits(slices_in(x.axes[k], given.min_width or 1), given.max_windows or math.inf) for k in modes
    ]
    pool = _fixed_levels(x, modes, given.width or widths, limits) if method in ("auto", "fixed") else []

    with engine.serial_blas:
        data = _observe(x, modes, cycles, missing, seed)
        doubt = _doubt(data)
        analysis = None if doubt else Analysis.of(data, cycles, limits)
    rank = given.rank or min(
        analysis.pilot.rank if analysis else 1, _MAX_RANK, int(_MAX_CORE ** (1 / x.ndim))
    )
    paper = None
    if method == "icebreaker":
        paper = icebreaker_search(
            x, quality is None, mode=modes[0], rank=given.rank or _MAX_RANK, seed=seed, **options
        )
        pool = list(map(_Candidate, paper.levels))
    elif method != "fixed" and not given.width:
        pool = _changepoint_levels(x, modes, analysis) + pool
    if not pool:
        raise ConfigError(
            "No width is within min_width and max_windows. Give a longer one, or ease the limits."
        )
    pool = pool if paper else _distinct(pool)
    used = analysis.cycles if analysis else cycles or ()
    levels = [replace(each.level, cycles=used, gaps=missing) for each in pool]
    if not paper:
        levels = [_with_diagnostics(level, x, rank, seed, quality in QUALITIES[1:]) for level in levels]

    if analysis:
        with engine.serial_blas:
            losses = [analysis.losses(_windows(each.level), each.shift) for each in pool]
        totals = (analysis.base + float(each.sum()) for each in losses)
        levels = [replace(level, heldout=total) for level, total in zip(levels, totals, strict=True)]
    at, by_heldout = len(levels) - 1, quality == "heldout" or (quality is None and not paper)
    if by_heldout:
        quality = "heldout"
        if analysis:
            levels, at = _by_heldout(levels, [each.shift for each in pool], losses, analysis, method)
    elif paper and quality is None:
        at, quality = paper.levels.index(paper.best), paper.quality
    else:
        paper, (levels, at, quality) = None, _by_quality(levels, x, quality)
    if analysis:
        with engine.serial_blas:
            levels = [_describe(level, analysis, k == at) for k, level in enumerate(levels)]
    best = levels[at]
    if by_heldout:
        reason = reasons.of_doubt(doubt, best) if doubt else reasons.by_heldout(best, levels, data.measure)
    else:
        reason = paper.reason if paper else reasons.by_quality(best, levels, quality)
    tried = analysis.tried_cycles(best.heldout or 0.0) if analysis else ()
    components = data.components(analysis.pilot) if analysis and any(it.boundaries for it in levels) else ()
    return Search(tuple(levels), best, reason, method, quality, data.measure, tried, components)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _searched_modes(x: Tensor, mode: Any) -> list[int]:
    given = list(mode) if isinstance(mode, list | tuple) else [mode]
    modes = sorted(ordered_mode(x, each) for each in given)
    if not modes or len(set(modes)) < len(modes):
        raise ConfigError(f"mode is {mode!r}, but must name at least one mode, and none twice.")
    return modes


def _check_rest(
    given: GranularityOptions, quality: Any, modes: Sequence[int], options: Iterable[str]
) -> None:
    if quality is not None and not callable(quality):
        one_of("quality", quality, QUALITIES)
    for name in options:
        one_of("An option of search_granularity", name, list(IceBreakerKeywords.__annotations__))
        check_method(name, given.method)
    if len(modes) > 1 and given.method == "icebreaker":
        raise ConfigError('IceBreaker++ searches one mode. For several, use method="changepoints" or "auto".')
    if len(modes) > 1 and (given.gaps or given.cycle not in (["auto"], ["none"])):
        raise ConfigError("cycle and gaps are for a search of one mode. Set mode to time alone.")


def _observe(
    x: Tensor, modes: Sequence[int], cycles: Sequence[str] | None, gaps: Gaps, seed: int
) -> Observations:
    """The tensor as events or as measurements, which get finer bins: no sample places their boundaries."""
    scale = value_scale(x)
    events = is_events(x, scale)
    lines = [
        Timeline.of(x, mode, cycles or (), gaps, BINS if events or x.summary.missing else 16 * BINS)
        for mode in modes
    ]
    possible = lines[0].possible_cycles(REPEATS) if len(lines) == 1 else []
    periods = possible if cycles is None else cycles
    if "week" in periods and "day" in possible and "day" not in periods:
        periods = ("day", *periods)
    return (Events if events else Measurements)(x, lines, periods, seed, scale)


def _doubt(data: Observations) -> str | None:
    """Why no level can be scored on hidden data, if that is so."""
    x, count = data.x, data.count
    if all(len(line.axis) == 1 for line in data.lines):
        return "There is a single slice"
    if count < _FEWEST:
        what = "separate event" if isinstance(data, Events) else "measurement"
        return f"{count} {what}{' is' if count == 1 else 's are'} too few to judge windows by"
    return (
        "No cell's value ever changes"
        if x.summary.minimum == x.summary.maximum and x.nnz + x.summary.missing == x.size
        else None
    )


def _level(
    name: str, method: str, modes: Sequence[int], windows: Windows, width: Width | None = None
) -> Level:
    others = tuple(zip(modes[:-1], windows[:-1], strict=True))
    return Level(name, method, windows[-1], modes[-1], 0, others=others, width=width)


def _windows(level: Level) -> Windows:
    return tuple(level.partitions.values())


def _fixed_levels(
    x: Tensor, modes: Sequence[int], widths: Width | Sequence[Width] | None, limits: Sequence[Limits]
) -> list[_Candidate]:
    """Each width; for several modes, every combination of a few widths of each."""
    ladders = []
    for mode, own in zip(modes, limits, strict=True):
        ladder = [each for each in fixed_widths(x, mode, widths) if own.allow(each.partition)]
        if len(modes) > 1 and widths is None:
            count = max(2, round(_JOINT_WIDTHS ** (1 / len(modes))))
            ladder = [
                ladder[k] for k in np.unique(np.linspace(0, len(ladder) - 1, count).round().astype(int))
            ]
        ladders.append(ladder)
    rows = (zip(*row, strict=True) for row in itertools.product(*ladders))
    return [
        _Candidate(_level(" x ".join(names), "fixed", modes, windows, sizes[-1]))
        for names, windows, sizes in rows
    ]


def _changepoint_levels(x: Tensor, modes: Sequence[int], analysis: Analysis | None) -> list[_Candidate]:
    """The change points at the chosen penalty, placed to the slice; those at a few others; and one window."""
    whole = _level("one window", "changepoints", modes, tuple(Partition([0, x.shape[k]]) for k in modes))
    found = []
    for shift in analysis.shifts() if analysis else ():
        assert analysis
        with engine.serial_blas:
            windows = analysis.windows(shift)
        level = _level("change points", "changepoints", modes, windows)
        level = replace(level, name=f"change points, {level.windows}") if shift else level
        found.append(_Candidate(level if level.cells > 1 else whole, shift))
    return [*found, _Candidate(whole)]


def _distinct(pool: Sequence[_Candidate]) -> list[_Candidate]:
    """From fine to coarse. A level that only repeats another's windows goes, unless it is a named width."""
    seen, kept = set(), []
    for each in pool:
        if _windows(each.level) not in seen or (each.level.method == "fixed" and each.level.cells > 1):
            kept.append(each)
        seen.add(_windows(each.level))
    # Among as many windows the last is preferred, and change points have the most to say.
    return sorted(kept, key=lambda each: (-each.level.cells, each.level.method == "changepoints"))


def _with_diagnostics(level: Level, x: Tensor, rank: int, seed: int, decisive: bool) -> Level:
    """A fit that decides must not be stuck in a poor optimum. One that only describes may be quick."""
    fitting = (
        {"restarts": 5, "max_iter": 200, "tol": 1e-6}
        if decisive
        else {"restarts": 2, "max_iter": 50, "tol": 1e-5}
    )
    compute = partial(_fit_level, level, x, rank=rank, seed=seed, rates=True, **fitting)
    return replace(level, rank=rank, diagnostics=Diagnostics(compute=compute))


def _fit_level(level: Level, x: Tensor, **fitting: Any) -> tuple[float, float]:
    coarse = level.apply(value_scale(x).apply(x))
    # A vector, or nothing at all, is its own model.
    return fit_and_consistency(coarse, **fitting) if coarse.ndim > 1 and coarse.nnz else (1.0, 100.0)


def _describe(level: Level, analysis: Analysis, chosen: bool) -> Level:
    windows, changes = _windows(level), level.method == "changepoints"
    if (chosen or changes) and len(level.partition) <= _MOST_REGIMES:
        level = replace(level, regimes=analysis.found[-1].regimes(level.partition, apart=changes))
    elif chosen:
        level = replace(level, regimes=tuple(range(len(level.partition))))
    return replace(level, boundaries=analysis.boundaries(windows)) if changes else level


def _by_heldout(
    levels: Sequence[Level],
    shifts: Sequence[int | None],
    losses: Sequence[np.ndarray],
    analysis: Analysis,
    method: str,
) -> tuple[list[Level], int]:
    """The levels with their scores, and the position of the choice.

    The default is the change points at their own penalty, or one window if the data shows none. A level whose
    windows hold only a block or two can't replace it: that would be predicting by lasting errors.
    """
    least = min(losses, key=np.sum)
    scored = [
        replace(level, score=-(level.heldout or 0.0), score_error=gap(own, least)[1])
        for level, own in zip(levels, losses, strict=True)
    ]
    default = len(levels) - 1 if levels[-1].cells == 1 and not analysis.has_changes else None
    default = shifts.index(0) if 0 in shifts else default
    most = math.inf if default is None else max(levels[default].cells, _READABLE)
    margins = {
        k: _MARGIN * abs(analysis.base) if shift else math.inf
        for k, (level, shift) in enumerate(zip(levels, shifts, strict=True))
        if method != "changepoints"
        and level.cells <= most
        and (shift or analysis.can_validate(_windows(level)))
    }
    return scored, choose(losses, default, margins, analysis.negligible)


def _by_quality(levels: Sequence[Level], x: Tensor, quality: Any) -> tuple[list[Level], int, str]:
    """The levels with their scores, the position of the highest (the coarsest on a tie), and its name."""
    if callable(quality):
        name, scores = getattr(quality, "__name__", "quality"), [quality(level.apply(x)) for level in levels]
    else:  # by CORCONDIA's true value, which may be negative
        name, scores = quality, [level.diagnostics.values[quality == "corcondia"] for level in levels]
    for level, score in zip(levels, scores, strict=True):
        if not isinstance(score, numbers.Real) or math.isnan(score):
            raise ConfigError(f'quality gave {score!r} for the level "{level.name}", but must give a number.')
    scored = [replace(level, score=float(score)) for level, score in zip(levels, scores, strict=True)]
    return scored, max(range(len(scores)), key=lambda k: (scores[k], k)), name.strip("<>")
