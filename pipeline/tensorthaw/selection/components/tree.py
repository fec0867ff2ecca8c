"""The coarser and finer ranks around a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.model import Factored
from tensorthaw.selection.components.rank import HalfFits
from tensorthaw.selection.merging import Counts


@dataclass(frozen=True, eq=False, repr=False)
class TreeLevel(Factored):
    """The components at one rank, over the label modes. Labels with only a few events have no loadings.

    Attributes
    ----------
    shares : ndarray
        Each component's share of the events, with bursts damped.
    replication : ndarray
        Its congruence between independent halves of the events.
    parents : ndarray
        The component at the next lower rank that is most like it; -1 at rank 1.
    """

    shares: np.ndarray
    replication: np.ndarray
    parents: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.shares)

    def __repr__(self) -> str:
        return f"TreeLevel(rank {self.rank})"


def build_tree(levels: Sequence[Counts], fits: HalfFits, axes: Sequence[Axis]) -> tuple[TreeLevel, ...]:
    """The tree of the expected counts at ranks 1, 2, ..., whose components keep their order."""
    halves, tree = fits.halves, []
    for coarser, counts in zip([None, *levels], levels, strict=False):
        parents = np.array([-1]) if coarser is None else halves.congruences(counts, coarser).argmax(axis=1)
        common = [mode[: len(rows.common)] for rows, mode in halves.by_mode(counts)]
        tree.append(
            TreeLevel(
                axes=tuple(axes),
                occupied=tuple(rows.common for rows, _ in halves.by_mode(counts)),
                loadings=tuple(mode / np.linalg.norm(mode, axis=0).clip(1e-300) for mode in common),
                shares=counts[-1].sum(axis=0) / counts[-1].sum(),
                replication=fits.replication(counts),
                parents=parents,
            )
        )
    return tuple(tree)
