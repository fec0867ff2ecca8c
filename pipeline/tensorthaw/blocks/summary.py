"""All that one pass over the values can tell."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw.kernels.jit import kernel

_PIECE = 2**20  # values at a time, since those of other types are converted to float64
_CACHED = 2**15
# Partial results lie side by side, so that their loop is vectorised, and each takes a few values a turn.
_LANES, _DEPTH = 64, 4


@dataclass(frozen=True)
class Summary:
    """Of the stored values, leaving out the `missing` ones (NaN). Summaries of disjoint blocks add up."""

    nnz: int = 0
    missing: int = 0
    total: float = 0.0
    sqnorm: float = 0.0
    minimum: float = math.inf
    maximum: float = -math.inf
    integral: bool = True

    @classmethod
    def of(cls, values: np.ndarray) -> Summary:
        flat, dtype = values.ravel(order="K"), np.dtype("f4" if values.dtype == "f4" else "f8")
        sums, extremes = np.zeros((2, _LANES)), np.repeat(np.array([[np.inf], [-np.inf]], dtype), _LANES, 1)
        counts = np.zeros(3, np.int64)
        for start in range(0, flat.size, _PIECE):
            piece = flat[start : start + _PIECE].astype(dtype, copy=False)
            if short := -piece.size % (_LANES * _DEPTH):
                piece = np.concatenate([piece, np.full(short, np.nan, dtype)])
            piece.flags.writeable = False  # one compiled version serves both kinds
            counts += _tally(piece, *sums, *extremes)
        nnz, seen, fractions = counts.tolist()
        with np.errstate(over="ignore", invalid="ignore"):
            total, sqnorm = sums.sum(1).tolist()
        minimum, maximum = float(extremes[0].min()), float(extremes[1].max())
        return cls(nnz, flat.size - seen, total, sqnorm, minimum, maximum, not fractions)

    @classmethod
    def of_counts(cls, values: np.ndarray) -> Summary:
        """As `of`, but needs no Numba for a vector of whole numbers, whose sums are exact in any order."""
        found = cls()
        for start in range(0, len(values), _CACHED):
            piece = values[start : start + _CACHED].astype(float, copy=False)
            least, most = float(piece.min()), float(piece.max())
            if not max(-least, most) < math.sqrt(2**53 / len(values)) or (piece != np.rint(piece)).any():
                return cls.of(values)
            nnz = len(piece) if least > 0 else int(np.count_nonzero(piece))
            found += cls(nnz, 0, float(piece.sum()), float(np.einsum("i,i", piece, piece)), least, most)
        return found

    def __add__(self, other: Summary) -> Summary:
        return Summary(
            self.nnz + other.nnz,
            self.missing + other.missing,
            self.total + other.total,
            self.sqnorm + other.sqnorm,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.integral and other.integral,
        )

    @property
    def counts(self) -> bool:
        """Whether the values could be counts of events."""
        return self.integral and self.minimum >= 0


@kernel
def _tally(
    values: np.ndarray, totals: np.ndarray, sqnorms: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> tuple[int, int, int]:
    """Update each lane's results, and count the values that are not zero, not NaN, and not whole."""
    nnz = seen = fractions = 0
    for start in range(0, len(values), _LANES * _DEPTH):
        for lane in range(len(totals)):
            total, sqnorm, least, most = totals[lane], sqnorms[lane], minima[lane], maxima[lane]
            for row in range(_DEPTH):
                value = values[np.uint64(start + row * _LANES + lane)]
                wide = np.float64(value) if value == value else 0.0
                total += wide
                sqnorm += wide * wide
                least = value if value < least else least
                most = value if value > most else most
                nnz += wide != 0
                seen += value == value
                fractions += wide != np.rint(wide)
            totals[lane], sqnorms[lane], minima[lane], maxima[lane] = total, sqnorm, least, most
    return nnz, seen, fractions
