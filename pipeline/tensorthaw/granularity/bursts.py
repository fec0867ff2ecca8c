"""Which events belong together, so that they are held out together and don't pass for many."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw.kernels import links
from tensorthaw.kernels.entries import sort_order

_NEIGHBOURS = 3  # slices
_EXCESS = 1.15  # neighbours in a cell are linked only if the log has this many times more than chance gives
_USUAL_GAPS = 0.98
_ORDINARY = 4.0  # times what was due, up to which events count in full


def bursts(
    slices: np.ndarray,
    by_cell: tuple[np.ndarray, np.ndarray],
    labels: Sequence[np.ndarray],
    weights: np.ndarray,
    phases: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's burst, named by one of its entries, and its weight once bursts are damped.

    Entries come in order of `slices`, `labels` has their places in each other mode, and `by_cell` is what
    `cells` gives. `phases`, from 0 to 1, say where each cell's endless bursts are cut. A burst of n events in
    a quiet cell weighs 1 + log n.
    """
    count, (order, starts) = len(slices), by_cell
    fresh = np.diff(slices, prepend=-1) != 0
    turn, steps = np.cumsum(fresh) - 1, busy_steps(slices[fresh])
    crowd = np.diff(np.flatnonzero(fresh), append=count)
    walk = order, np.append(starts, count), turn, np.cumsum(steps), np.cumsum(crowd)
    repeats, by_chance = links.neighbours(*walk)
    reach = min(_NEIGHBOURS, steps.sum() // 64) if repeats > _EXCESS * by_chance else 0
    head, lengths, due, usual = links.chains(*walk, weights, int(reach), phases)
    burst = _shared_starts(np.flatnonzero(head == np.arange(count)), turn, crowd, labels)[head]
    counted = _damping(np.bincount(burst, lengths), np.bincount(burst, due))
    return burst, weights * _damping(weights, usual) * counted[burst]


def busy_steps(occupied: np.ndarray) -> np.ndarray:
    """From each occupied slice's predecessor to it, with the few longest gaps cut short."""
    steps = np.diff(occupied, prepend=occupied[0] - 1)
    return np.minimum(steps, np.quantile(steps, _USUAL_GAPS, method="lower"))


def _damping(events: np.ndarray, due: np.ndarray) -> np.ndarray:
    """The share of those events that counts: all up to the ordinary number, and then their logarithm."""
    excess, share = events / np.maximum(1, _ORDINARY * due), np.ones(len(events))
    over = np.flatnonzero(excess > 1)
    share[over] = (1 + np.log(excess[over])) / excess[over]
    return share


def cells(labels: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of `count` entries by their labels, and where in it each cell starts."""
    if not labels:
        return np.arange(count), np.zeros(1, np.int64)
    return sort_order(labels, [label.max() + 1 for label in labels])


def _shared_starts(
    heads: np.ndarray, turn: np.ndarray, crowd: np.ndarray, labels: Sequence[np.ndarray]
) -> np.ndarray:
    """For each entry, the first of the `heads` that open in its slice with a label that is rare there.

    That is one message to many people. Only openings are linked, so bursts never chain into a giant one.
    """
    leader = np.arange(len(turn))
    for label in labels if len(labels) > 1 else ():
        links.join_openings(heads, turn, crowd, label, np.bincount(label) / len(label), leader)
    return leader
