"""An analysis with other factors, over more labels and more time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Axis
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.granularity.regimes.activity import TINY


def with_factors(
    old: Analysis,
    axes: Sequence[Axis],
    course: TimeCourse,
    factors: Sequence[np.ndarray],
    shown: Sequence[np.ndarray],
    numbers: Sequence[int],
) -> Analysis:
    """`shown` are the factors of the model to read, with time last. New components have those `numbers`.

    Replication, the tree and the goodness of fit stay those of the last full fit. A new component has no
    replication, and with it the tree no longer leads to the model.
    """

    def unmeasured(scores: np.ndarray | None) -> np.ndarray | None:
        return None if scores is None else np.append(scores, np.full(len(numbers), np.nan))

    if model := old.model:
        by_name = {axis.name: (axis, it) for axis, it in zip((*axes, course.windows), shown, strict=True)}
        ordered, columns = zip(*(by_name[name] for name in model.dims), strict=True)
        columns = tuple(map(_without_pool, model.axes, model.occupied, columns))
        occupied = tuple(np.flatnonzero(it.any(axis=1)) for it in columns)
        lengths = [np.linalg.norm(it, axis=0) + TINY for it in columns]
        model = replace(
            model,
            axes=ordered,
            occupied=occupied,
            loadings=tuple(
                it[at] / length for it, at, length in zip(columns, occupied, lengths, strict=True)
            ),
            weights=np.prod(lengths, axis=0),
            stability=unmeasured(model.stability),
            identities=(*model.numbers, *numbers),
        )
        if numbers:
            model = replace(model, diagnostics=Diagnostics(model.corcondia, unmeasured(model.split_half)))
    tree = tuple(
        replace(
            rank,
            groups=tuple(
                np.pad(it, (0, len(axis) - len(it)), constant_values=-1)
                for it, axis in zip(rank.groups, axes, strict=True)
            ),
        )
        for rank in (() if numbers else old.tree)
    )
    return replace(
        old,
        model=model,
        axes=tuple(axes),
        factors=tuple(factors),
        course=course,
        replication=unmeasured(old.replication),
        tree=tree,
    )


def _without_pool(axis: Axis, occupied: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """A pool of rare labels that the model has left out stays out."""
    if (pool := axis.pool) is None or pool in occupied:
        return factor
    return factor * (np.arange(len(factor)) != pool)[:, None]
