"""Carrying windows that were chosen earlier on to data that has grown since."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from tensorthaw.granularity.fixed import fixed_candidates
from tensorthaw.granularity.levels import Boundary, Level
from tensorthaw.granularity.modes import gap_slices
from tensorthaw.granularity.search import search_granularity
from tensorthaw.partition import Partition
from tensorthaw.preprocess.screening import Screen
from tensorthaw.tensor import Tensor

# The old time that is searched with the new, to learn components and a penalty from, ends at either limit.
_CONTEXT_WINDOWS, _CONTEXT_ENTRIES = 64, 200_000


def extend_level(
    x: Tensor, level: Level, shift: int, unsearched: int | None, seed: int = 0, **options: Any
) -> Level:
    """`level`, whose slice 0 is slice `shift` of `x`, over all of `x`. No old boundary moves.

    New slices are cut at the same fixed width, or else where they change. So are the last `unsearched` of
    the old slices; with None, nothing is searched. `options` are the search's.
    """
    mode, size = level.mode, x.shape[level.mode]
    first, *inner, end = level.partition.edges + shift
    kept = np.array([edge for edge in inner if 0 < edge < size], np.int64)
    last = kept[-1] if len(kept) else 0
    boundaries = [dataclasses.replace(it, at=it.at + shift) for it in level.boundaries]
    cuts, start, recent = np.empty(0, np.int64), 0, None
    if level.method == "fixed" and (len(level.partition) > 1 or options.keys() & {"width", "widths"}):
        cuts = fixed_candidates(x, mode=mode, widths=level.width)[0][1].edges
        cuts = cuts[(cuts <= first) | (cuts > last)]
    elif unsearched is not None and size > (end := end - unsearched):
        reach = max(int(size * _CONTEXT_ENTRIES / x.nnz), 4 * int(size - end))
        start = max(int(kept[-_CONTEXT_WINDOWS]) if len(kept) >= _CONTEXT_WINDOWS else 0, size - reach)
        if recent := _search_from(x, level, start, seed, options):
            # A change just after the last boundary would be that same one, placed a little differently.
            near = last + min((end - last) // 2, max(8, recent.partition.lengths.min() // 2))
            # They name no components, since theirs are not the old search's.
            found = [Boundary(mode, start + it.at, it.strength, (), ()) for it in recent.boundaries]
            boundaries += [it for it in found if it.at > near]
            cuts = np.array([it.at for it in found if it.at > near], np.int64)
    partition = Partition(np.unique(np.concatenate([[0, size], kept, cuts])))
    return dataclasses.replace(
        level,
        partition=partition,
        boundaries=tuple(it for it in boundaries if 0 < it.at < size),
        gaps=gap_slices(x.axes[mode], options.get("gaps", ())),
        regimes=_regimes(partition, level, shift, recent, start) if level.regimes else (),
    )


def _search_from(x: Tensor, level: Level, start: int, seed: int, options: dict[str, Any]) -> Level | None:
    tail = Screen(span=(start, x.shape[level.mode])).apply(x).resident()
    if not tail.nnz:
        return None
    given: dict[str, Any] = {name: options[name] for name in ("min_width", "gaps") if name in options}
    given["cycle"] = level.cycles or "none"
    return search_granularity(tail, method="changepoints", mode=level.mode, seed=seed, **given).best


def _regimes(windows: Partition, old: Level, shift: int, recent: Level | None, start: int) -> tuple[int, ...]:
    """Old windows keep their regimes. A new one joins the windows that the `recent` search puts with it."""
    size, edges = windows.size, windows.edges
    known = dict(zip((old.partition.edges[:-1] + shift).clip(0, size).tolist(), old.regimes, strict=True))
    middles = (edges[:-1] + edges[1:]) // 2
    alike = np.full(len(windows), -1)
    if recent and recent.regimes:
        searched = middles >= start
        alike[searched] = np.array(recent.regimes)[recent.partition.window_of(middles[searched] - start)]
    regimes: list[int] = []
    for edge, kind in zip(edges[:-1].tolist(), alike.tolist(), strict=True):
        if edge in known:
            regimes.append(known[edge])
            continue
        votes = Counter(regimes[k] for k in np.flatnonzero(alike[: len(regimes)] == kind) if kind >= 0)
        regimes.append(votes.most_common(1)[0][0] if votes else max(*old.regimes, *regimes, 0) + 1)
    return tuple(regimes)
