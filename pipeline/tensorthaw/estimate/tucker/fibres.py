"""One mode's spectrum, from a sample of its fibres.

A sub-tensor needs several indices a component in all modes at once, which is too many entries at high ranks.
Fibres need them in one mode at a time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.tucker.hooi import expanded, leading, unfolded
from tensorthaw.decompose.tucker.truncation import tail_sums
from tensorthaw.errors import DataError
from tensorthaw.estimate.costs import Shape
from tensorthaw.estimate.tucker.design import stratified_indices
from tensorthaw.estimate.tucker.diagnostics import mostly_zeros, mostly_zeros_error
from tensorthaw.kernels.dense import mode_product
from tensorthaw.tensor import Tensor

_FILL_SWEEPS = 3
_MOST_RANK = 2**16
_TRUSTED = 0.85  # of a sample's ranks


@dataclass(frozen=True)
class Spectrum:
    """The mean square that is left when one mode alone is cut to rank 0, 1, 2 and so on.

    It is `low` on the fibres that gave the directions, and `high` on others.
    """

    low: np.ndarray
    high: np.ndarray

    @property
    def tail(self) -> np.ndarray:
        """Both biases fall as 1 / fibres, and `high` rests on half as many, so it is twice as far off."""
        return np.cbrt(self.low) ** 2 * np.cbrt(self.high)

    @classmethod
    def of(cls, grams: np.ndarray) -> Spectrum:
        """From the Gram matrices of two halves of the fibres, whose traces add up to the mean square."""
        low, held_out = _tails_of(grams.sum(axis=0)), np.zeros(grams.shape[1])
        for own, other in (grams, grams[::-1]):
            directions = np.linalg.eigh(own)[1][:, ::-1]
            held_out += np.einsum("ij,ij->j", directions, other @ directions)
        return cls(low, np.maximum(tail_sums(held_out), low))

    def of_whole_mode(self, size: int, ranks: np.ndarray | None = None) -> Spectrum:
        """For a mode of that size, which needs these `ranks` where the sample needs 0, 1, 2 and so on.

        A component takes up a larger share of the rest in a sample. Past its ranks, the rest is as noise.
        """
        if (count := len(self.low) - 1) == size:
            return self
        own = np.arange(int(_TRUSTED * count) + 1)
        ranks = own if ranks is None else ranks[own].clip(max=size - 1)
        freedom, every = (1 - ranks / size) / (1 - own / count), np.arange(min(size, _MOST_RANK) + 1)
        found = (np.minimum.accumulate(it[own] * freedom) for it in (self.low, self.high))
        return Spectrum(*(np.interp(every, [*ranks, size], [*it, 0]) for it in found))

    def rank_for(self, share: float) -> int:
        """The least rank that leaves only that share of the held-out fibres."""
        return int(np.count_nonzero(self.high > share * self.high[0]))

    def beats(self, other: Spectrum, share: float, odds: float = 1) -> bool:
        """Whether it needs under `odds` times the other's rank for that share, or for what is above noise."""
        floor = min(it.high[len(it.high) // 4] / (it.high[0] or 1.0) for it in (self, other))
        return self.rank_for(share := max(share, 1.5 * floor)) < odds * other.rank_for(share)


def _tails_of(gram: np.ndarray) -> np.ndarray:
    return tail_sums(np.linalg.eigvalsh(gram)[::-1])


def extrapolate(grams: np.ndarray, share: float, size: int) -> Spectrum:
    """The mode's spectrum from that of a `share` of it, if rank grows with length as it does within that."""
    spectrum, half, gram = Spectrum.of(grams), grams.shape[1] // 2, grams.sum(axis=0)
    shorter = _tails_of(gram[:half, :half]) + _tails_of(gram[-half:, -half:])
    ranks, tiny = np.arange(len(gram) + 1), np.finfo(float).tiny
    fewer = np.interp(-np.log(spectrum.low + tiny), -np.log(shorter + tiny), np.arange(half + 1))
    growth = (ranks - fewer).clip(0) * len(gram) / (len(gram) - half) * (1 / share - 1)
    return spectrum.of_whole_mode(size, np.maximum.accumulate(ranks + growth))


def shifted_spectrum(grams: np.ndarray, size: int) -> Spectrum:
    """Of a mode that looks the same all along, so that shifted parts of fibres are fibres too."""
    count = grams.shape[1]
    shifts = range(count - (length := count // 2) + 1)
    windows = sum(grams[:, k : k + length, k : k + length] for k in shifts) * (count / length / len(shifts))
    return extrapolate(np.asarray(windows), length / count, size)


def draw_fibres(
    shape: Sequence[int], sample: Shape, mode: int, generator: np.random.Generator
) -> list[np.ndarray]:
    """Each mode's indices, spread evenly over slabs that are spread evenly."""
    indices = []
    for k, (size, count, slabs, side) in enumerate(zip(shape, *sample, strict=True)):
        if k == mode and (slabs == count or slabs * side >= size):  # at equal steps, so that they can shift
            indices.append(np.arange(count) * max((size - 1) // max(count - 1, 1), 1))
        elif slabs * side >= size:
            indices.append(stratified_indices(size, count, generator))
        else:
            slab, offset = np.divmod(stratified_indices(slabs * side, count, generator), side)
            indices.append(stratified_indices(size // side, slabs, generator)[slab] * side + offset)
    return indices


def read_fibres(x: Tensor, indices: Sequence[np.ndarray]) -> np.ndarray:
    """The sub-tensor, in float64."""
    data = x.gather(indices).astype(np.float64)
    summary = Tensor.of(data).summary
    if summary.missing == data.size:
        raise DataError("Every entry of the sample is missing. Select the part of the tensor that has data.")
    if mostly_zeros(summary, data.size - summary.missing):
        raise mostly_zeros_error()
    return data


def fill_gaps(data: np.ndarray) -> np.ndarray:
    """With missing entries from Tucker models of rising rank, so that they add little to any spectrum."""
    if not (gaps := np.isnan(data)).any():
        return data
    data = np.where(gaps, np.nanmean(data), data)
    for rank in np.repeat(2 ** np.arange(int(math.log2(max(data.shape) / 2 + 1))), _FILL_SWEEPS):
        core, factors = data, []
        for mode in np.argsort(data.shape):
            factor = leading(unfolded(core, mode), min(int(rank), data.shape[mode]))
            core = mode_product(core, factor, int(mode))
            factors.append((mode, factor))
        np.copyto(data, expanded(core, [factor for _, factor in sorted(factors)]), where=gaps)
    return data


def half_grams(data: np.ndarray, mode: int, slabs: Sequence[int]) -> np.ndarray:
    """For `Spectrum.of`. Neighbouring fibres are alike, so the halves are a chequerboard of whole slabs."""
    groups = [np.arange(size) * max(count, 2) // size for size, count in zip(data.shape, slabs, strict=True)]
    odd = functools.reduce(np.add.outer, groups[:mode] + groups[mode + 1 :]).ravel() % 2 == 1
    fibres = unfolded(data, mode)
    return np.stack([(half := fibres[:, kept]) @ half.T for kept in (odd, ~odd)]) / data.size
