"""Whether two modes are the ends of a link, so that the entry (b, a) may give (a, b) away."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tensorthaw.granularity.bursts import cells
from tensorthaw.granularity.drawing import Drawn

_SYMMETRIC = 0.9  # of the non-zeros
_PROMPT = 0.05  # of the time between two events, at either end
_EXCESS, _FEWEST = 2.0, 20  # times the replies that chance gives, and as many more
_FEWEST_LABELS = 3


def undirected(drawn: Drawn, codes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The entries' `codes`, changed so that (a, b) and (b, a) are one cell if the data shows them to be tied.

    That is so if it is symmetric in two modes, or if events are answered sooner than chance would have it.
    Labels correspond by name, and the lengths of the modes play no part.
    """
    time, codes = len(drawn.searched) - 1, list(codes)
    for a, b in itertools.combinations(range(time + 1, len(codes)), 2):
        first, second = (drawn.axes[k].take(drawn.occupied[k]).tolist() for k in (a, b))
        known = {label: code for code, label in enumerate(first)}
        if sum(label in known for label in second) < _FEWEST_LABELS:
            continue
        other = np.array([known.get(label, len(first) + code) for code, label in enumerate(second)])[codes[b]]
        paired = list(codes)
        paired[a], paired[b] = np.minimum(codes[a], other), np.maximum(codes[a], other)
        order, starts = cells([*paired[:time], *paired[time + 1 :]], len(other))
        cell = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
        side, slices = np.sign(codes[a] - other)[order], drawn.coords[time].astype(np.int64)[order]
        turns = (np.diff(cell) == 0) & (np.diff(side) != 0)
        values = drawn.values[order]
        mirrored = turns & (np.diff(slices) == 0) & (np.diff(values) == 0) & (values[1:] != 0)
        symmetric = 2 * mirrored.sum() > _SYMMETRIC * drawn.share * np.count_nonzero(values * side)
        if symmetric or (drawn.events and _has_replies(slices, turns)):
            return paired
    return codes


def _has_replies(slices: np.ndarray, turns: np.ndarray) -> bool:
    """By chance, an event between two of the opposite direction lies anywhere between them."""
    middles = np.flatnonzero(turns[:-1] & turns[1:]) + 1
    before, after = slices[middles] - slices[middles - 1], slices[middles + 1] - slices[middles]
    reach = np.floor(_PROMPT * (before + after))
    by_chance = np.minimum((2 * reach + 1) / (before + after), 1).sum()
    return bool(np.sum(np.minimum(before, after) <= reach) > _EXCESS * by_chance + _FEWEST)
