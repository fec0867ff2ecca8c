"""What an update has changed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.analysis.outcome import Analysis


@dataclass(frozen=True, eq=False)
class News:
    """The numbers of the `new` components and of those `gone`, and each other one's `drift`, from 0 to 1.

    Each mode had `known` labels before. `windows` are the places of the new ones, and `regimes` the numbers
    that no window had before. Events of a total of `late` came from before the fit's end. A pattern that is
    `unplaced` would be a new component, if the rank could grow. `searched` says that the components are a new
    search's.
    """

    new: tuple[int, ...]
    gone: tuple[int, ...]
    drift: np.ndarray
    known: tuple[int, ...]
    windows: tuple[int, ...]
    regimes: tuple[int, ...]
    late: float
    unplaced: bool = False
    searched: bool = False

    @classmethod
    def of(cls, before: Analysis, after: Analysis, shift: int = 0, late: float = 0.0) -> News:
        """The axis of time of `after` starts `shift` slices earlier."""
        assert before.course
        assert after.course
        old, model = before.model, after.model
        earlier, numbers = (it.numbers if it else () for it in (old, model))
        lasting = [earlier.index(number) for number in numbers if number in earlier]  # they come first
        congruence = np.ones(rank := len(lasting))
        if old and model:
            for axis in before.axes:
                was, now = (it.rows(axis.name, np.arange(len(axis))) for it in (old, model))
                congruence *= np.abs(np.sum(was[:, lasting] * now[:, :rank], axis=0))
        starts = after.course.windows.partition.edges[1:-1]
        windows = 1 + np.flatnonzero(starts > before.course.windows.partition.edges[-2] + shift)
        return cls(
            numbers[rank:],
            tuple(number for number in earlier if number not in numbers),
            (1 - congruence).clip(0),
            tuple(map(len, before.axes)),
            tuple(windows.tolist()),
            tuple(np.setdiff1d(after.course.regimes[windows], before.course.regimes).tolist()),
            late,
        )
