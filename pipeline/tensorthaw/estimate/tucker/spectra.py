"""A Tucker model's error at any ranks, from the spectra of the modes.

Cutting all modes leaves at least the largest of their tails, and at most the sum. White noise lies in every
tail, and counts once. The rest is joined by a p-norm, whose p is measured on the samples' own cores.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.hooi import expanded, leading, unfolded
from tensorthaw.errors import BudgetError
from tensorthaw.estimate.costs import Shape, fibre_shapes
from tensorthaw.estimate.tucker import fibres
from tensorthaw.sizes import Size
from tensorthaw.tensor import Tensor

BY_FIBRES = "The ranks are too high for one sub-tensor, so each mode was sampled by its fibres."
_EXPONENTS = np.geomspace(1, 16, 33)
_CORE_SIDE = 96
_FINER, _LEAST_RUN = 8, 8
_DOUBT = 3


@dataclass(frozen=True)
class Tails:
    """What each mode leaves at each rank beside the `noise`, and the `exponent` that joins those."""

    shape: tuple[int, ...]
    signals: tuple[np.ndarray, ...]
    noise: float
    exponent: float

    @classmethod
    def of(cls, shape: Sequence[int], tails: Sequence[np.ndarray], noise: float, exponent: float) -> Tails:
        excess = (tail - noise * (1 - np.arange(len(tail)) / n) for tail, n in zip(tails, shape, strict=True))
        return cls(tuple(shape), tuple(map(_convex, excess)), noise, exponent)

    def residual(self, ranks: Sequence[Any]) -> Any:
        """The mean squared error. The ranks may be arrays that broadcast together."""
        parts = [signal[rank] for signal, rank in zip(self.signals, ranks, strict=True)]
        largest = np.maximum(functools.reduce(np.maximum, parts), np.finfo(float).tiny)
        joined = largest * sum((part / largest) ** self.exponent for part in parts) ** (1 / self.exponent)
        return joined + self.noise * (1 - math.prod(map(np.divide, ranks, self.shape)))

    def path(self, most: Sequence[int]) -> np.ndarray:
        """Ranks from 1 to `most`, a row each. Every step gains the most for the numbers that it adds."""
        ranks, path = np.ones(len(most), np.int64), []
        while True:
            path.append(ranks)
            steps = np.diag(np.minimum(np.maximum(ranks // 128, 1), most - ranks))
            if not len(choices := (ranks + steps)[steps.any(axis=1)]):
                return np.array(path)
            gains = self.residual(ranks) - self.residual(choices.T)
            costs = model_size(self.shape, choices.T) - model_size(self.shape, ranks)
            ranks = choices[np.argmax(gains / costs)]


@dataclass(frozen=True)
class Spectra:
    """The estimate, the least and the most that the error may be, and what was read for them."""

    tails: Tails
    low: Tails
    high: Tails
    mean_square: float
    lengths: tuple[int, ...]
    entries_read: int
    bytes_read: int
    inspected: tuple[Any, ...]


def _convex(tail: np.ndarray) -> np.ndarray:
    """With its components in falling order, as those of a true spectrum are."""
    falling = np.minimum.accumulate(tail.clip(0))
    return fibres.tails(np.sort(-np.diff(falling))[::-1]) + falling[-1]


def model_size(shape: Sequence[int], ranks: Sequence[Any]) -> Any:
    """The numbers in a Tucker model's core and factors."""
    return math.prod(np.multiply(rank, 1.0) for rank in ranks) + sum(map(np.multiply, shape, ranks))


def read_spectra(
    x: Tensor,
    ranks: Sequence[int],
    max_bytes: int | None,
    seed: int,
    *,
    error: float | None = None,
    inspect: Callable[[np.ndarray, int], Any] | None = None,
) -> Spectra:
    """For ranks up to those, or for the ranks that a relative `error` needs.

    `inspect` is called with each mode's fibres, as the columns of a matrix, and that mode.
    """
    samples, generator = fibre_shapes(Size.of(x), ranks, max_bytes), engine.generator(seed, "fibres")
    draws = [fibres.draw_fibres(x.shape, sample, mode, generator) for mode, sample in enumerate(samples)]
    entries, nbytes = sum(math.prod(it.counts) for it in samples), sum(map(x.source.cost, draws))
    if max_bytes is not None and nbytes > max_bytes:
        raise BudgetError(
            f"The least sample for these ranks may read {nbytes:,} bytes, but max_bytes is {max_bytes:,}. "
            "Raise it, or convert the store to smaller chunks."
        )
    spectra, cores, floors, inspected = [], [], [], []
    for mode, (sample, indices) in enumerate(zip(samples, draws, strict=True)):
        data, size = fibres.fill_gaps(fibres.read_fibres(x, indices)), x.shape[mode]
        grams = fibres.half_grams(data, mode, sample.slabs)
        spectrum = fibres.Spectrum.of(grams).of_whole_mode(size)
        share = error**2 / 2 if error else spectrum.high[ranks[mode]] / (spectrum.high[0] or 1.0)
        if sample.counts[mode] >= _LEAST_RUN:
            # Within a chunk, a smooth field's fibres are much alike. One pencil of them hides even that.
            shifted, pencils = (
                fibres.shifted_spectrum(grams, size),
                math.prod(sample.slabs) // sample.slabs[mode],
            )
            if shifted.beats(spectrum, share, 1 if pencils > 1 else _DOUBT):
                spectrum = shifted
        cores.append(_core_energies(data))
        inspected.append(inspect and inspect(unfolded(data, mode), mode))
        half = sample.counts[mode] // 2
        floors.append(spectrum.high[half] / (1 - half / size))
        unresolved = sample.slabs[mode] < min(size / sample.sides[mode], 2 * spectrum.rank_for(share))
        run = _finer_run(sample, indices, mode, size) if unresolved else None
        if run and nbytes + x.source.cost(run) <= (math.inf if max_bytes is None else max_bytes):
            data = fibres.fill_gaps(fibres.read_fibres(x, run))
            entries, nbytes = entries + data.size, nbytes + x.source.cost(run)
            part = len(run[mode]) * (run[mode][1] - run[mode][0]) / size
            grams = fibres.half_grams(data, mode, sample.slabs)
            grams *= spectrum.low[0] / (np.trace(grams.sum(axis=0)) or 1.0)
            # Too few indices overstate a rank, but too few slabs of them hide components.
            if (finer := fibres.extrapolate(grams, part, size)).beats(spectrum, share) or sample.sides[
                mode
            ] > 1:
                spectrum = finer
        spectra.append(spectrum)
    known = getattr(x.source, "statistics", None)
    mean_square = float(np.mean([it.low[0] for it in spectra]))
    mean_square = known.sqnorm / (x.size - known.missing) if known else mean_square
    noise, tails = min(floors), [it.tail for it in spectra]
    level = (
        error**2 * mean_square if error else max(tail[rank] for tail, rank in zip(tails, ranks, strict=True))
    )
    return Spectra(
        Tails.of(x.shape, tails, noise, _exponent(cores, noise, level)),
        Tails.of(x.shape, [it.low for it in spectra], 0.0, math.inf),
        Tails.of(x.shape, [it.high for it in spectra], noise, 1.0),
        mean_square,
        tuple(it.counts[mode] for mode, it in enumerate(samples)),
        entries,
        nbytes,
        tuple(inspected),
    )


def _finer_run(sample: Shape, indices: list[np.ndarray], mode: int, size: int) -> list[np.ndarray] | None:
    """The same fibres over a part of the mode, since indices that are too far apart look like noise."""
    count, side = sample.counts[mode] // 2, sample.sides[mode]
    if count < _LEAST_RUN:
        return None
    step = max(size // (_FINER * count), 1) if side == 1 else 1
    start = (size - step * count) // 2 // side * side
    return [*indices[:mode], start + step * np.arange(count), *indices[mode + 1 :]]


def _core_energies(data: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], tuple[int, ...]]:
    """Of a sample's higher-order SVD: each corner's error, each mode's tail, and the shape."""
    steps = [-(-size // (4 * _CORE_SIDE)) for size in data.shape]
    data = np.ascontiguousarray(data[tuple(slice(None, None, step) for step in steps)])
    factors = [leading(unfolded(data, mode), size) for mode, size in enumerate(data.shape)]
    energies = np.square(expanded(data, [factor.T for factor in factors])) / data.size
    tails = [fibres.tails(unfolded(energies, mode).sum(axis=1)) for mode in range(data.ndim)]
    kept = functools.reduce(np.cumsum, range(data.ndim), energies[(slice(_CORE_SIDE),) * data.ndim])
    return energies.sum() - kept, tails, data.shape


def _exponent(cores: Sequence[tuple[np.ndarray, list[np.ndarray], Any]], noise: float, level: float) -> float:
    """The p that best joins the samples' own tails, where those are equal and as near `level` as they get."""
    misses = np.zeros(len(_EXPONENTS))
    for errors, tails, shape in cores:
        own = Tails.of(shape, tails, noise, 1.0)
        most = [min(max(size // 2, 1), side) for size, side in zip(shape, errors.shape, strict=True)]
        floor = max((level - noise) / len(shape), *(it[k] for it, k in zip(own.signals, most, strict=True)))
        ranks = [max(int(np.argmax(signal <= floor)), 1) for signal in own.signals]
        if (actual := errors[tuple(rank - 1 for rank in ranks)]) > 0:
            misses += [abs(replace(own, exponent=p).residual(ranks) / actual - 1) for p in _EXPONENTS]
    return float(_EXPONENTS[np.argmin(misses)])
