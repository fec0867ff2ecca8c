"""What a search for the granularity returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from tensorthaw.formatting import describe
from tensorthaw.granularity.timeline import Gaps, Timeline
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor
from tensorthaw.viewable import Viewable


@dataclass(frozen=True)
class Boundary:
    """A change point.

    Attributes
    ----------
    mode, at : int
        Slice `at` of `mode` opens a new window.
    strength : float
        The log-likelihood, in nats, that merging its two windows would lose.
    components : tuple of int
        Those of `Search.components` that changed there, most changed first.
    changes : tuple of float
        By how much each changed, apart from the cycles: in events a slice, or in the measurements' own unit.
    """

    mode: int
    at: int
    strength: float
    components: tuple[int, ...]
    changes: tuple[float, ...]


@dataclass(frozen=True)
class Component:
    """One pattern that the search followed.

    Attributes
    ----------
    labels : dict
        For each mode that wasn't searched, the heaviest labels. The overall mean of measurements has none.
    """

    labels: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Cycle:
    """A cycle that the search tried.

    Attributes
    ----------
    name, period : str
        Such as "day x hour of day" and "day". `split_cycle(x, period)` makes those two modes.
    better : bool
        Whether the model has it: because it predicts hidden periods clearly better, or because it was set.
    gain, error : float
        The loss that it saves on hidden periods, given the shorter cycles, and the standard error of that.
    heldout : float
        The best level's held-out loss with this cycle.
    pooled : int
        The number of periods that share their level of activity while the cycle is tested: 1.
    """

    name: str
    period: str
    pooled: int
    heldout: float
    gain: float
    error: float
    better: bool


class Diagnostics:
    """The fit and CORCONDIA of a level's CP model: as given, or from `compute` when they are first read."""

    def __init__(
        self,
        fit: float | None = None,
        corcondia: float | None = None,
        compute: Callable[[], tuple[float, float]] | None = None,
    ) -> None:
        self._values = (math.nan, math.nan) if fit is None or corcondia is None else (fit, corcondia)
        self._compute = compute

    @property
    def known(self) -> bool:
        """Whether there are values, and reading them costs nothing."""
        return not math.isnan(self._values[0])

    @property
    def values(self) -> tuple[float, float]:
        if self._compute:
            self._values, self._compute = self._compute(), None
        return self._values


@dataclass(frozen=True)
class Level:
    """One candidate granularity: windows of the searched tensor's own slices.

    Attributes
    ----------
    name, method : str
        Such as "1d" and "fixed". The other methods are "changepoints" and "icebreaker".
    partition, mode, others
        The windows along `mode`. Where several modes were searched, `mode` is the last of them, and `others`
        has each earlier one with its partition.
    cycles : tuple of str
        Those of "day", "week" and "year" that the level's model has beside its windows.
    regimes : tuple of int
        A number for each window, which alike windows share. The best level and the change points have them.
    boundaries : tuple of Boundary
        For change points, what changed at each.
    width : str, int or None
        For a fixed width along `mode`, its calendar unit or number of slices.
    gaps : tuple of (int, int)
        The ranges of slices in which nothing was collected.
    heldout : float or None
        The loss on hidden stretches of time, in the search's `measure`. Lower is better.
    score, score_error : float or None
        The search's measure of quality, higher being better, and the standard error of the gap to the best.
    rank : int
        That of the least-squares CP model behind `fit` and `corcondia`, which is fitted when either is first
        read.
    diagnostics : Diagnostics
        Holds `fit` and `corcondia`, and knows whether they have been computed.
    utility : str or None
        For a round of IceBreaker++, the utility that won it.
    """

    name: str
    method: str
    partition: Partition
    mode: int
    rank: int
    diagnostics: Diagnostics = field(default_factory=Diagnostics, compare=False)
    utility: str | None = None
    score: float | None = None
    score_error: float | None = None
    heldout: float | None = None
    boundaries: tuple[Boundary, ...] = ()
    others: tuple[tuple[int, Partition], ...] = ()
    cycles: tuple[str, ...] = ()
    regimes: tuple[int, ...] = ()
    width: str | int | None = None
    gaps: Gaps = ()

    @property
    def fit(self) -> float:
        """1 less the relative error of a CP model of `rank` at this level."""
        return self.diagnostics.values[0]

    @property
    def corcondia(self) -> float:
        """That model's core consistency, from 100 down to 0."""
        return max(self.diagnostics.values[1], 0.0)

    def timeline(self, x: Tensor) -> Timeline:
        """The searched mode of `x`, with this level's cycles and gaps."""
        return Timeline.of(x, self.mode, self.cycles, self.gaps)

    @property
    def partitions(self) -> dict[int, Partition]:
        """The partition of every searched mode."""
        return dict(self.others) | {self.mode: self.partition}

    @property
    def cells(self) -> int:
        """The number of windows, or for several modes of the boxes that they make."""
        return math.prod(map(len, self.partitions.values()))

    @property
    def windows(self) -> str:
        """The number of windows in words: "1 window", or "4 x 6 windows"."""
        counts = describe(tuple(map(len, self.partitions.values())))
        return f"{counts} window{'s' * (counts != '1')}"

    @property
    def rates(self) -> bool:
        """Whether models at this level are of rates. The paper's are of plain sums."""
        return self.method != "icebreaker"

    def apply(self, x: Tensor) -> Tensor:
        """The searched tensor at this level."""
        for mode, partition in self.partitions.items():
            x = x.coarsen(partition, mode)
        return x

    def __repr__(self) -> str:
        loss = "" if self.heldout is None else f", held-out {self.heldout:.5g}"
        return f"Level({self.name!r}, {self.windows}{loss})"


@dataclass(frozen=True)
class Search(Viewable):
    """What `search_granularity` found.

    Attributes
    ----------
    levels : tuple of Level
        From fine to coarse.
    best : Level
        The one chosen.
    reason : str
        Why, in a few sentences.
    method, quality : str
        Where the levels came from, and what picked the best.
    measure : str or None
        The unit of the levels' `heldout`.
    cycles : tuple of Cycle
        Those that were tried, best first. `best.cycles` names the ones in the model.
    components : tuple of Component
        The patterns that boundaries refer to.
    """

    levels: tuple[Level, ...]
    best: Level
    reason: str
    method: str
    quality: str
    measure: str | None = None
    cycles: tuple[Cycle, ...] = ()
    components: tuple[Component, ...] = ()

    def __repr__(self) -> str:
        return f"Search(best {self.best.name!r} of {len(self.levels):,} levels. {self.reason})"
