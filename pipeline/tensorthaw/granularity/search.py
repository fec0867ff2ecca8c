"""Choosing a granularity: gather levels, measure each, take one and say why."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tensorthaw import engine
from tensorthaw.decompose.cp.fit import checked_rank
from tensorthaw.errors import ConfigError, DataError, one_of
from tensorthaw.granularity import candidates, reasons
from tensorthaw.granularity.candidates import Candidate
from tensorthaw.granularity.census import census
from tensorthaw.granularity.changepoints import ChangePoints, changepoints
from tensorthaw.granularity.drawing import Drawn, draw
from tensorthaw.granularity.fixed import Width
from tensorthaw.granularity.heldout import Judge, coarsest_good, gap
from tensorthaw.granularity.icebreaker.utilities import PAPER
from tensorthaw.granularity.levels import Level, Search
from tensorthaw.granularity.modes import ordered_mode
from tensorthaw.granularity.rhythms import periods_of, rhythm
from tensorthaw.granularity.rounds import icebreaker_search
from tensorthaw.granularity.sample import Sample, sample_of
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

METHODS = ("auto", "icebreaker", "changepoints", "fixed")
QUALITIES = ("heldout", "fit", "corcondia")
Quality = str | Callable[[Tensor], float]

_FEWEST = 15  # separate events or runs of measurements, three a fold
_MAX_RANK, _MAX_CORE = 5, 2**20  # of the models behind fit and CORCONDIA, which says little at higher ranks


def search_granularity(
    x: Tensor,
    *,
    method: str = "auto",
    quality: Quality | None = None,
    mode: int | str | Sequence[int | str] | None = None,
    seed: int = 0,
    rank: int | None = None,
    widths: Width | Sequence[Width] | None = None,
    **options: Any,
) -> Search:
    """Levels of windows along `mode`, or along several modes at once, and the one that is best by `quality`.

    `mode` is by default time, wherever it stands, or else the last mode.

    `method` is "changepoints", "fixed" (with `widths`, or a ladder of them), "icebreaker" (the paper's
    IceBreaker++, with the further `options` of `icebreaker_search`), or "auto" for levels of all three.

    `quality` is "heldout", for the coarsest level that predicts held-out data as well as any; "fit" or
    "corcondia", of a CP model of `rank`; or a function of the coarsened tensor, higher being better. The
    default is "heldout", except that "icebreaker" picks as the paper does.
    """
    modes = _modes(x, mode)
    _check(method, quality, modes, rank, widths, options)
    options |= {"rank": rank} if rank else {}
    x = x.resident()
    if not x.nnz:
        raise DataError("The tensor holds only zeros, so no granularity is better than another.")
    fixed = candidates.fixed(x, modes, widths) if method in ("auto", "fixed") else []
    drawn, stand_in = draw(x, modes, seed)
    utilities = PAPER if method == "auto" and len(modes) == 1 else ()
    tasks = [_learnt, *(partial(candidates.greedy, utility) for utility in utilities)]
    with engine.journalling(None):  # a judge is quicker to make again than to save
        (judge, found, measure, doubt), *greedy = engine.map(
            operator.call, tasks, drawn, seed, label="Learning components"
        )
    rank = rank or min(judge.rank if judge else 1, _MAX_RANK, int(_MAX_CORE ** (1 / x.ndim)))
    if judge and found:
        judge, found = census(x, judge, found, seed)
        measure = judge.sample.measure
    found = (found or changepoints(judge)) if judge and method in ("auto", "changepoints") else None

    paper = None
    if method == "icebreaker":
        paper = icebreaker_search(x, quality is None, mode=modes[0], seed=seed, **options)
        pool = list(map(Candidate, paper.levels))
    elif method == "fixed":
        pool = candidates.distinct(fixed)
    elif found is None:
        whole = tuple(Partition([0, x.shape[k]]) for k in modes)
        pool = [Candidate.of("one window", "changepoints", modes, whole)]
    else:
        pool = candidates.distinct(sum(greedy, candidates.changes(found, modes) + fixed))
    pool = candidates.measured(pool, stand_in, judge, rank, seed, careful=quality in ("fit", "corcondia"))

    levels, cycles = [each.level for each in pool], []
    if paper and quality is None:
        at, reason, quality = paper.levels.index(paper.best), paper.reason, paper.quality
    elif quality not in (None, "heldout"):
        levels, at, quality = _by_quality(levels, x, quality)
        reason = reasons.by_quality(levels[at], levels, quality)
    elif judge is None:
        at, quality = len(levels) - 1, "heldout"
        reason = f"{doubt}, so the coarsest level stands: {levels[at].windows}."
    else:
        # In a single series no other cell shows on which side of a change a hidden slice lies, so a fixed
        # width would win wherever it happened to cut there.
        series = len(modes) == 1 and all(len(labels) == 1 for labels in drawn.occupied[1:])
        levels, at = _by_heldout(pool, found if method == "changepoints" or series else None)
        reason, quality = reasons.by_heldout(levels[at], levels, measure), "heldout"
    if judge and method == "auto" and len(modes) == 1:
        cycles = engine.map(
            rhythm, periods_of(x.axes[modes[0]]), judge, pool[at].losses, label="Trying cycles"
        )
        cycles.sort(key=lambda cycle: cycle.heldout)
        reason += reasons.of_cycles(cycles, levels)
    components = found.components if found else ()
    return Search(tuple(levels), levels[at], reason, method, quality, measure, tuple(cycles), components)


class _Learnt(NamedTuple):
    """What the sample shows, or the `doubt` that keeps it from showing anything."""

    judge: Judge | None
    found: ChangePoints | None
    measure: str
    doubt: str | None


def _learnt(drawn: Drawn, seed: int) -> _Learnt:
    """A large tensor's change points are found here too: its sample has one fold, and is slow to send."""
    sample = sample_of(drawn, seed)
    judge = None if (doubt := _doubt(sample)) else Judge.of(sample, seed)
    return _Learnt(judge, changepoints(judge) if judge and drawn.share < 1 else None, sample.measure, doubt)


def _modes(x: Tensor, mode: Any) -> list[int]:
    given = list(mode) if isinstance(mode, list | tuple) else [mode]
    modes = sorted(ordered_mode(x, each) for each in given)
    if not modes or len(set(modes)) < len(modes):
        raise ConfigError(f"mode is {mode!r}, but must name at least one mode, and none twice.")
    return modes


def _check(
    method: str, quality: Any, modes: Sequence[int], rank: int | None, widths: Any, options: dict[str, Any]
) -> None:
    one_of("method", method, METHODS)
    if quality is not None and not callable(quality):
        one_of("quality", quality, QUALITIES)
    if rank is not None:
        checked_rank("rank", rank)
    if widths is not None and method not in ("auto", "fixed"):
        raise ConfigError(f'widths is for the methods "fixed" and "auto", not "{method}".')
    if method == "icebreaker" and len(modes) > 1:
        raise ConfigError('IceBreaker++ searches one mode. For several, use method="changepoints" or "auto".')
    for name in options:
        one_of("An option of search_granularity", name, list(icebreaker_search.__kwdefaults__ or ()))
        if method != "icebreaker":
            raise ConfigError(f'{name} is for the method "icebreaker", not "{method}".')


def _doubt(sample: Sample) -> str | None:
    """Why no level can be judged on held-out data, if that is so."""
    if all(len(axis) == 1 for axis in sample.axes[: sample.searched]):
        return "There is a single slice"
    if sample.pieces < _FEWEST:
        what = "separate event" if sample.events else "measurement"
        return f"{sample.pieces} {what}{' is' if sample.pieces == 1 else 's are'} too few to judge windows by"
    return None if sample.unit else "No cell's value ever changes"


def _by_heldout(pool: Sequence[Candidate], found: ChangePoints | None) -> tuple[list[Level], int]:
    """The levels with their scores, and the position of the choice. Change points alone have made theirs."""
    losses = [each.losses for each in pool if each.losses is not None]
    best = min(losses, key=lambda each: each.sum())
    levels = [
        replace(each.level, score=-float(own.sum()), score_error=gap(own, best)[1])
        for each, own in zip(pool, losses, strict=True)
    ]
    if found:
        return levels, [each.grid for each in pool].index(found.best.grid)
    return levels, coarsest_good(losses, whole=levels[-1].cells == 1)


def _by_quality(levels: Sequence[Level], x: Tensor, quality: Any) -> tuple[list[Level], int, str]:
    """The levels with their scores, the position of the highest (the coarsest on a tie), and its name."""
    if callable(quality):
        name, scores = getattr(quality, "__name__", "quality"), [quality(level.apply(x)) for level in levels]
    else:
        name, scores = quality, [level.diagnostics.values[quality == "corcondia"] for level in levels]
    for level, score in zip(levels, scores, strict=True):
        if not isinstance(score, numbers.Real) or math.isnan(score):
            raise ConfigError(f'quality gave {score!r} for the level "{level.name}", but must give a number.')
    scored = [replace(level, score=float(score)) for level, score in zip(levels, scores, strict=True)]
    return scored, max(range(len(scores)), key=lambda k: (scores[k], k)), name.strip("<>")
