"""What cutting one mode to each rank leaves, from the Gram matrices of a sample of its fibres.

A sub-tensor needs several indices a component in all modes at once, which is too many entries at high ranks.
Fibres need them in one mode at a time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.tucker.truncation import tail_sums

_MOST_RANK = 2**16
_TRUSTED = 0.85  # of a sample's ranks


@dataclass(frozen=True)
class ModeTail:
    """The mean square that is left when one mode alone is cut to rank 0, 1, 2 and so on.

    It is `low` on the fibres that gave the directions, and `high` on others.
    """

    low: np.ndarray
    high: np.ndarray

    @property
    def middle(self) -> np.ndarray:
        """Both biases fall as 1 / fibres, and `high` rests on half as many, so it is twice as far off."""
        return np.cbrt(self.low) ** 2 * np.cbrt(self.high)

    @classmethod
    def of(cls, grams: np.ndarray) -> ModeTail:
        """From the Gram matrices of two halves of the fibres, whose traces add up to the mean square."""
        low, held_out = _tails_of(grams.sum(axis=0)), np.zeros(grams.shape[1])
        for own, other in (grams, grams[::-1]):
            directions = np.linalg.eigh(own)[1][:, ::-1]
            held_out += np.einsum("ij,ij->j", directions, other @ directions)
        return cls(low, np.maximum(tail_sums(held_out), low))

    def of_whole_mode(self, size: int, ranks: np.ndarray | None = None) -> ModeTail:
        """For a mode of that size, which needs these `ranks` where the sample needs 0, 1, 2 and so on.

        A component takes up a larger share of the rest in a sample. Past its ranks, the rest is as noise.
        """
        if (count := len(self.low) - 1) == size:
            return self
        own = np.arange(int(_TRUSTED * count) + 1)
        ranks = own if ranks is None else ranks[own].clip(max=size - 1)
        freedom, every = (1 - ranks / size) / (1 - own / count), np.arange(min(size, _MOST_RANK) + 1)
        found = (np.minimum.accumulate(it[own] * freedom) for it in (self.low, self.high))
        return ModeTail(*(np.interp(every, [*ranks, size], [*it, 0]) for it in found))

    def rank_for(self, share: float) -> int:
        """The least rank that leaves only that share of the held-out fibres."""
        return int(np.count_nonzero(self.high > share * self.high[0]))

    def beats(self, other: ModeTail, share: float, odds: float = 1) -> bool:
        """Whether it needs under `odds` times the other's rank for that share, or for what is above noise."""
        floor = min(it.high[len(it.high) // 4] / (it.high[0] or 1.0) for it in (self, other))
        return self.rank_for(share := max(share, 1.5 * floor)) < odds * other.rank_for(share)


def _tails_of(gram: np.ndarray) -> np.ndarray:
    return tail_sums(np.linalg.eigvalsh(gram)[::-1])


def extrapolate(grams: np.ndarray, share: float, size: int) -> ModeTail:
    """The mode's tail from that of a `share` of it, if rank grows with length as it does within that."""
    found, half, gram = ModeTail.of(grams), grams.shape[1] // 2, grams.sum(axis=0)
    shorter = _tails_of(gram[:half, :half]) + _tails_of(gram[-half:, -half:])
    ranks, tiny = np.arange(len(gram) + 1), np.finfo(float).tiny
    fewer = np.interp(-np.log(found.low + tiny), -np.log(shorter + tiny), np.arange(half + 1))
    growth = (ranks - fewer).clip(0) * len(gram) / (len(gram) - half) * (1 / share - 1)
    return found.of_whole_mode(size, np.maximum.accumulate(ranks + growth))


def shifted(grams: np.ndarray, share: float, size: int) -> ModeTail:
    """Of a mode that looks the same all along, so that shifted parts of fibres are fibres too."""
    count = grams.shape[1]
    shifts = range(count - (length := count // 2) + 1)
    windows = sum(grams[:, k : k + length, k : k + length] for k in shifts) * (count / length / len(shifts))
    return extrapolate(np.asarray(windows), share * length / count, size)
