"""Windows of a signal, at every penalty: the search, which knows nothing of tensors or of the cost."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorthaw.kernels import costs, segments, simd

_RUNGS_AN_OCTAVE = 3
_LOWEST = -12  # the rung of the first penalty, a sixteenth of a nat
USUAL_RUNG = 21
"""Eight nats, about what the strongest boundary gains where nothing changes."""


@dataclass(frozen=True, eq=False)
class Signal:
    """Running sums of a series of rows, and the cost under which windows of them are scored."""

    sums: np.ndarray
    mixture: float

    @classmethod
    def of_counts(cls, expected: np.ndarray, counts: np.ndarray, mixture: float = 1.0) -> Signal:
        """Poisson counts, rows by components, where a steady rate would put `expected` events in each row.

        A change of mixture weighs `mixture` times as much as its likelihood says.
        """
        return cls(_running(expected, counts), mixture)

    @classmethod
    def of_means(cls, sizes: np.ndarray, means: np.ndarray) -> Signal:
        """Rows that are each the mean of `sizes` vectors with unit normal noise."""
        return cls(_running(sizes, means * sizes[:, None]), costs.SQUARES)

    def gains(self, edges: np.ndarray) -> np.ndarray:
        """What each inner edge adds to the score, between its neighbours."""
        triples = zip(edges[:-2].tolist(), edges[1:-1].tolist(), edges[2:].tolist(), strict=True)
        return np.array([segments.gain(self.sums, *triple, self.mixture) for triple in triples])


def _running(exposure: np.ndarray, parts: np.ndarray) -> np.ndarray:
    rank = parts.shape[1]
    sums = np.zeros((len(parts) + 1, simd.UNIT + simd.width(rank)))
    sums[1:, 0], sums[1:, simd.UNIT : simd.UNIT + rank] = exposure, parts
    return np.cumsum(sums, axis=0, out=sums)


def penalty(rung: int) -> float:
    """In nats a boundary."""
    return 2 ** ((rung + _LOWEST) / _RUNGS_AN_OCTAVE)


def ladder(signal: Signal) -> Iterator[np.ndarray]:
    """The edges at each rung's penalty in turn, each found from the last, until one window is left."""
    edges = np.arange(len(signal.sums))
    gains, stale = np.zeros(len(edges)), np.ones(len(edges), bool)
    for rung in itertools.count():
        edges = edges[: segments.thin(signal.sums, signal.mixture, penalty(rung), edges, gains, stale)]
        yield edges.copy()
        if len(edges) == 2:
            return
