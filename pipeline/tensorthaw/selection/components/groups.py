"""Each label's group."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tensorthaw.axes import Axis, label_places

_SAME_ROLE = 0.5  # Cohen's kappa


def assign_groups(counts: Sequence[np.ndarray], axes: Sequence[Axis]) -> tuple[np.ndarray, ...]:
    """For each label mode and slice, the component with most of its expected `counts`, or -1 if it has none.

    Two modes may name the same things, as senders and recipients do. If labels then mostly fall in the same
    group in both, a group is a community and not a role, and a label's counts in both modes are added.
    """
    pooled = [mode.copy() for mode in counts]
    for one, other in itertools.combinations(range(len(counts)), 2):
        if axes[one][:1].dtype.kind != axes[other][:1].dtype.kind:
            continue
        places = label_places(axes[other][:], axes[one][:])
        ours, theirs = np.flatnonzero(places >= 0), places[places >= 0]
        if _kappa(counts[one][ours], counts[other][theirs]) > _SAME_ROLE:
            pooled[one][ours] += counts[other][theirs]
            pooled[other][theirs] += counts[one][ours]
    return tuple(np.where(mode.any(axis=1), mode.argmax(axis=1), -1) for mode in pooled)


def _kappa(ours: np.ndarray, theirs: np.ndarray) -> float:
    """How far above chance the labels' heaviest components agree. A label weighs as its smaller total."""
    weights, rank = np.minimum(ours.sum(axis=1), theirs.sum(axis=1)), ours.shape[1]
    if not weights.any():
        return 0.0
    table = np.zeros((rank, rank))
    np.add.at(table, (ours.argmax(axis=1), theirs.argmax(axis=1)), weights / weights.sum())
    chance = table.sum(axis=0) @ table.sum(axis=1)
    return float((np.trace(table) - chance) / max(1 - chance, 1e-9))
