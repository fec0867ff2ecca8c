"""A Tucker model's error at any ranks, from the spectra of the modes.

Cutting all modes leaves at least the largest of their tails, and at most the sum. White noise lies in every
tail, and counts once. The rest is joined by a p-norm, whose p is measured on the samples' own cores.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.hooi import expanded, leading, unfolded
from tensorthaw.decompose.tucker.truncation import least_rank, parameters, tail_sums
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

    def residual(self, ranks: Sequence[Any] | np.ndarray) -> Any:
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
    return tail_sums(np.sort(-np.diff(falling))[::-1]) + falling[-1]


def model_size(shape: Sequence[int], ranks: Sequence[Any] | np.ndarray) -> Any:
    """`parameters` of one model or of a row of them, in floats, since high orders would overflow."""
    return parameters(shape, list(np.asarray(ranks, float)))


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
    known = getattr(x.source, "statistics", None)
    planned, whole = sum(map(x.source.cost, draws)), x.source.nbytes
    if once := x.small and whole <= min(planned, max_bytes or whole):  # the modes' fibres would overlap
        x = x.resident()
    spare = math.inf if max_bytes is None or once else max_bytes - planned
    if spare < 0:
        raise BudgetError(
            f"The least sample of each mode's fibres may read {planned:,} bytes, but "
            f"max_bytes is {max_bytes:,}. Raise it, or convert the store to smaller chunks."
        )
    modes: list[_Mode] = []
    for mode, (sample, indices) in enumerate(zip(samples, draws, strict=True)):
        modes.append(_read_mode(x, mode, sample, indices, error or ranks[mode], spare, inspect))
        spare -= sum(map(x.source.cost, modes[-1].gathers[1:]))
    spectra, gathers = [it.spectrum for it in modes], [gather for it in modes for gather in it.gathers]
    mean_square = known.sqnorm / (x.size - known.missing) if known else np.mean([it.low[0] for it in spectra])
    noise, tails = min(it.noise for it in modes), [it.tail for it in spectra]
    level = error**2 * mean_square if error else max(map(np.take, tails, ranks))
    return Spectra(
        Tails.of(x.shape, tails, noise, _exponent([it.core for it in modes], noise, level)),
        Tails.of(x.shape, [it.low for it in spectra], noise, math.inf),
        Tails.of(x.shape, [it.high for it in spectra], noise, 1.0),
        float(mean_square),
        tuple(it.counts[mode] for mode, it in enumerate(samples)),
        sum(math.prod(map(len, gather)) for gather in gathers),
        whole if once else sum(map(x.source.cost, gathers)),
        tuple(it.inspected for it in modes),
    )


class _Mode(NamedTuple):
    spectrum: fibres.Spectrum
    noise: float
    core: _Core
    inspected: Any
    gathers: list[list[np.ndarray]]


def _read_mode(
    x: Tensor,
    mode: int,
    sample: Shape,
    indices: list[np.ndarray],
    aim: float,
    spare: float,
    inspect: Callable[[np.ndarray, int], Any] | None,
) -> _Mode:
    """The spectrum that is best at the `aim`, a relative error or a rank. It may read `spare` bytes more."""
    data, size, slabs = fibres.read_fibres(x, indices), x.shape[mode], sample.slabs[mode]
    with engine.serial_blas:
        grams = fibres.half_grams(data := fibres.fill_gaps(data), mode, sample.slabs)
        spectrum = fibres.Spectrum.of(grams).of_whole_mode(size)
        share = aim**2 / 2 if aim < 1 else spectrum.high[int(aim)] / spectrum.high[0]
        if sample.counts[mode] >= _LEAST_RUN:
            # Within a chunk, a smooth field's fibres are much alike. One pencil of them hides even that.
            shifted = fibres.shifted_spectrum(grams, size)
            if shifted.beats(spectrum, share, 1 if math.prod(sample.slabs) > slabs else _DOUBT):
                spectrum = shifted
        noise = spectrum.high[half := sample.counts[mode] // 2] / (1 - half / size)
        found = _Mode(
            spectrum, noise, _Core.of(data), inspect and inspect(unfolded(data, mode), mode), [indices]
        )
    resolved = slabs >= min(size / sample.sides[mode], 2 * spectrum.rank_for(share))
    if resolved or not (run := _finer_run(sample, indices, mode, size)) or x.source.cost(run) > spare:
        return found
    data = fibres.read_fibres(x, run)
    with engine.serial_blas:
        grams = fibres.half_grams(fibres.fill_gaps(data), mode, sample.slabs)
        grams *= spectrum.low[0] / np.trace(grams.sum(axis=0))
        finer = fibres.extrapolate(grams, len(run[mode]) * (run[mode][1] - run[mode][0]) / size, size)
    # Too few indices overstate a rank, but too few slabs of them hide components.
    better = finer.beats(spectrum, share) or sample.sides[mode] > 1
    return found._replace(spectrum=finer if better else spectrum, gathers=[indices, run])


def _finer_run(sample: Shape, indices: list[np.ndarray], mode: int, size: int) -> list[np.ndarray] | None:
    """The same fibres over a part of the mode, since indices that are too far apart look like noise."""
    count, side = sample.counts[mode] // 2, sample.sides[mode]
    if count < _LEAST_RUN:
        return None
    step = max(size // (_FINER * count), 1) if side == 1 else 1
    start = (size - step * count) // 2 // side * side
    return [*indices[:mode], start + step * np.arange(count), *indices[mode + 1 :]]


class _Core(NamedTuple):
    """Of a sample's higher-order SVD: each corner's error, each mode's tail, and the shape."""

    errors: np.ndarray
    tails: list[np.ndarray]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, data: np.ndarray) -> _Core:
        steps = [-(-size // (4 * _CORE_SIDE)) for size in data.shape]
        data = np.ascontiguousarray(data[tuple(slice(None, None, step) for step in steps)])
        factors = [leading(unfolded(data, mode), size) for mode, size in enumerate(data.shape)]
        energies = np.square(expanded(data, [factor.T for factor in factors])) / data.size
        tails = [tail_sums(unfolded(energies, mode).sum(axis=1)) for mode in range(data.ndim)]
        kept = functools.reduce(np.cumsum, range(data.ndim), energies[(slice(_CORE_SIDE),) * data.ndim])
        return cls(energies.sum() - kept, tails, data.shape)


def _exponent(cores: Sequence[_Core], noise: float, level: float) -> float:
    """The p that best joins the samples' own tails, where those are equal and as near `level` as they get."""
    misses = np.zeros(len(_EXPONENTS))
    for errors, tails, shape in cores:
        own = Tails.of(shape, tails, noise, 1.0)
        most = [min(max(size // 2, 1), side) for size, side in zip(shape, errors.shape, strict=True)]
        floor = max((level - noise) / len(shape), *(it[k] for it, k in zip(own.signals, most, strict=True)))
        ranks = [least_rank(signal, floor) for signal in own.signals]
        if (actual := errors[tuple(rank - 1 for rank in ranks)]) > 0:
            misses += [abs(replace(own, exponent=p).residual(ranks) / actual - 1) for p in _EXPONENTS]
    return float(_EXPONENTS[np.argmin(misses)])
