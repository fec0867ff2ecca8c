"""What an update has changed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.analysis.outcome import Analysis


@dataclass(frozen=True, eq=False)
class News:
    """The numbers of the `new` components, and each earlier one's `drift`, from 0 to 1, in their order.

    Each mode had `known` labels before. `windows` are the places of the new ones, and `regimes` the numbers
    that no window had before. Events of a total of `late` came from before the fit's end. A pattern that is
    `unplaced` would be a new component, if the rank could grow.
    """

    new: tuple[int, ...]
    drift: np.ndarray
    known: tuple[int, ...]
    windows: tuple[int, ...]
    regimes: tuple[int, ...]
    late: float
    unplaced: bool

    @classmethod
    def of(
        cls, before: Analysis, after: Analysis, shift: int = 0, late: float = 0.0, unplaced: bool = False
    ) -> News:
        """The axis of time of `after` starts `shift` slices earlier."""
        assert before.course
        assert after.course
        old, model, rank = before.model, after.model, before.model.rank if before.model else 0
        congruence = np.ones(rank)
        if old and model:
            for axis in before.axes:
                was, now = (it.rows(axis.name, np.arange(len(axis)))[:, :rank] for it in (old, model))
                congruence *= np.abs(np.sum(was * now, axis=0))
        starts = after.course.windows.partition.edges[1:-1]
        windows = 1 + np.flatnonzero(starts > before.course.windows.partition.edges[-2] + shift)
        return cls(
            model.numbers[rank:] if model else (),
            (1 - congruence).clip(0),
            tuple(map(len, before.axes)),
            tuple(windows.tolist()),
            tuple(np.setdiff1d(after.course.regimes[windows], before.course.regimes).tolist()),
            late,
            unplaced,
        )
