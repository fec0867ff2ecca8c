"""Penalised change-point detection on a table of activity: the whole penalty path, by bottom-up merging."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tensorthaw.granularity.regimes.activity import TINY, Activity, Means, running
from tensorthaw.granularity.regimes.noise import Noise
from tensorthaw.kernels.algebra import simd
from tensorthaw.kernels.series import costs, segments
from tensorthaw.partition import Partition

STEPS_AN_OCTAVE = 4
_LEAST_PENALTY = 1 / 4


def penalty_at(step: float) -> float:
    """The penalty at a step of the path, in nats a boundary."""
    return float(_LEAST_PENALTY * 2 ** (step / STEPS_AN_OCTAVE))


@dataclass(frozen=True, eq=False)
class Signal:
    """Running sums of a series of rows, and the cost under which windows of them are scored."""

    sums: np.ndarray
    mixture: float
    _found: list[np.ndarray] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of(cls, activity: Activity, noise: Noise) -> Signal:
        rank = len(noise.dispersion)
        rows = np.zeros((len(activity), 2, simd.width(rank)))
        if isinstance(activity, Means):
            rows[:, 0, :rank], rows[:, 1, 0] = (
                activity.sums / np.sqrt(noise.dispersion),
                activity.exposure[:, 0],
            )
            return cls(running(rows.reshape(len(rows), -1)), costs.SQUARES)
        # Exposure is counted in the events that are usual where there are any, so long gaps don't weigh in.
        rates = activity.sums.sum(axis=1) / (activity.exposure @ activity.mean + TINY)
        usual = activity.mean / noise.dispersion * (np.median(rates[rates > 0]) if rates.any() else 1)
        rows[:, 0, :rank], rows[:, 1, :rank] = activity.sums / noise.dispersion, activity.exposure * usual
        return cls(running(rows.reshape(len(rows), -1)), noise.mixture)

    @property
    def events(self) -> float:
        """The number of independent events that the counts are worth; 0 for measurements."""
        return 0.0 if self.mixture == costs.SQUARES else float(np.split(self.sums[-1], 2)[0].sum())

    def gains(self, edges: np.ndarray) -> np.ndarray:
        """What each inner edge adds to the score, between its neighbours."""
        triples = zip(edges[:-2].tolist(), edges[1:-1].tolist(), edges[2:].tolist(), strict=True)
        return np.array([segments.gain(self.sums, *triple, self.mixture) for triple in triples])

    @property
    def _path(self) -> list[np.ndarray]:
        """Found once. A `cached_property` would have threads take turns, before Python 3.12."""
        if not self._found:
            edges, path = np.arange(len(self.sums)), list[np.ndarray]()
            gains, stale = np.zeros(len(edges)), np.ones(len(edges), bool)
            while not path or len(edges) > 2:
                penalty = penalty_at(len(path))
                edges = edges[: segments.thin(self.sums, self.mixture, penalty, edges, gains, stale)]
                path.append(edges.copy())
            self._found[:] = path
        return self._found

    def settle(self, edges: np.ndarray, step: int) -> np.ndarray:
        """Those edges, each moved to its best place, less those that don't pay that step's penalty."""
        edges, gains, stale = edges.copy(), np.zeros(len(edges)), np.ones(len(edges), bool)
        return edges[: segments.thin(self.sums, self.mixture, penalty_at(step), edges, gains, stale)]

    def count(self, step: int) -> int:
        """The number of windows at that step."""
        return len(self._path[min(max(step, 0), len(self._path) - 1)]) - 1

    def windows(self, step: int) -> Partition:
        """The windows at that step's penalty. They are found from the last step's, but need not be nested."""
        return Partition(self._path[min(max(step, 0), len(self._path) - 1)])

    def regimes(self, penalty: float, apart: bool) -> tuple[int, ...]:
        """A number for each row, by first appearance. Rows share one if no boundary would part them.

        No row counts for more than the median one, or any two long windows would differ.
        """
        sums = np.diff(self.sums, axis=0)
        sizes = np.split(sums, 2, axis=1)[1].sum(axis=1) + TINY
        sums *= np.minimum(np.median(sizes) / sizes, 1)[:, None]
        groups = segments.cluster(
            sums, np.argsort(-sizes, kind="stable"), self.mixture, penalty, apart
        ).tolist()
        numbers = {group: k for k, group in enumerate(dict.fromkeys(groups))}
        return tuple(numbers[group] for group in groups)
