"""What modelling a tensor finds, as plain values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.fields.field import Field
from tensorthaw.axes import Axis
from tensorthaw.model import CPModel


@dataclass(frozen=True, eq=False)
class TreeRank:
    """The components at one rank of the tree.

    `parents` are their places at the next coarser rank, or -1. `labels` has, for each component, the top
    labels of each mode, and `groups`, for each mode, each label's component or -1.
    """

    shares: np.ndarray
    replication: np.ndarray
    parents: np.ndarray
    labels: tuple[tuple[tuple[str, ...], ...], ...]
    groups: tuple[np.ndarray, ...]

    @property
    def rank(self) -> int:
        return len(self.shares)


@dataclass(frozen=True, eq=False)
class Analysis:
    """A model to read, and its counterpart in the data's own units, to predict with.

    `model` is None if the data has no structure. `axes` are the modes but for that of the `course`, and for
    each of them `factors` has a row a label and `groups` each label's component, or -1. The expected value
    of a cell is the sum over the components of the product of its rows and the course; without a course, the
    first factor carries the scale. Without structure these arrays have one column. `additive` values add up
    over cells, as counts do, and the others are averaged. Under a loss that keeps the model `positive`,
    factors' columns sum to 1 and `sizes` are the components' totals. Otherwise they are their weights.
    """

    model: CPModel | None
    reason: str
    axes: tuple[Axis, ...]
    factors: tuple[np.ndarray, ...]
    course: TimeCourse | None
    additive: bool
    positive: bool
    sizes: np.ndarray
    groups: tuple[np.ndarray, ...]
    replication: np.ndarray | None = None
    tree: tuple[TreeRank, ...] = ()
    field: Field | None = None
    """For measurements over time, the mean and the cycle. All the rest is then of the anomalies."""

    def reordered(self, order: Sequence[int], numbers: tuple[int, ...]) -> Analysis:
        """The same with the components in that order, under those numbers."""
        assert self.model
        places = np.append(np.argsort(order), -1)
        return replace(
            self,
            model=self.model.reordered(order, numbers),
            factors=tuple(factor[:, order] for factor in self.factors),
            course=self.course and self.course.reordered(order),
            sizes=self.sizes[order],
            field=self.field and self.field.reordered(order),
            groups=tuple(places[groups] for groups in self.groups),
            replication=None if self.replication is None else self.replication[order],
        )
