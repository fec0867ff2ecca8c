"""A Tucker model's error at any ranks, from the spectra of the modes.

Cutting all modes leaves at least the largest of their tails, and at most the sum. White noise lies in every
tail, and counts once. The rest is joined by a p-norm, whose p is measured on the samples' own cores.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.hooi import expanded, unfolded
from tensorthaw.decompose.tucker.truncation import all_vectors, least_rank, parameters, tail_sums
from tensorthaw.errors import BudgetError
from tensorthaw.estimate.costs import fibre_bytes, fibre_shapes
from tensorthaw.estimate.tucker.mode_tails import ModeTail, extrapolate, shifted
from tensorthaw.estimate.tucker.pencils import Fibres, FibreSample
from tensorthaw.sizes import Size
from tensorthaw.source import Memory
from tensorthaw.tensor import Tensor

BY_FIBRES = "The ranks are too high for one sub-tensor, so each mode was sampled by its fibres."
FEW_PLACES = 3
"""Pencils, below which a mode's fibres may be unlike the rest."""
_EXPONENTS = np.geomspace(1, 16, 33)
_CORE_SIDE = 96
_CLOSER, _LEAST_RUN = 4, 8
_RESOLVED = 0.7  # components an index, up to which the indices are close enough
# One pencil stands only if shifts need that many times its rank, and that share of the mode's slices.
_DOUBT, _SMOOTH = 3, 0.1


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

    def scaled(self, scales: np.ndarray) -> Tails:
        return replace(self, signals=tuple(map(np.multiply, self.signals, scales)))

    def residual(self, ranks: Sequence[Any] | np.ndarray) -> Any:
        """The mean squared error. The ranks may be arrays that broadcast together."""
        parts = [signal[rank] for signal, rank in zip(self.signals, ranks, strict=True)]
        largest = np.maximum(functools.reduce(np.maximum, parts), np.finfo(float).tiny)
        joined = largest * sum((part / largest) ** self.exponent for part in parts) ** (1 / self.exponent)
        return joined + self.noise * (1 - math.prod(map(np.divide, ranks, self.shape)))

    def path(self, most: Sequence[int], allowed: float = -1.0) -> np.ndarray:
        """Ranks from 1 to `most`, a row each, or until the error is `allowed`.

        Every step gains the most for the numbers that it adds.
        """
        ranks, path = np.ones(len(most), np.int64), []
        while True:
            path.append(ranks)
            steps = np.diag(np.minimum(np.maximum(ranks // 128, 1), most - ranks))
            choices, error = (ranks + steps)[steps.any(axis=1)], self.residual(ranks)
            if not len(choices) or error <= allowed:
                return np.array(path)
            gains = error - self.residual(choices.T)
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
    places: float
    """The fewest pencils that a mode's tail rests on, of the modes that have more."""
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
    budget, whole = fibre_bytes(x.source.nbytes, max_bytes), x.source.nbytes
    known, generator = getattr(x.source, "statistics", None), engine.generator(seed, "fibres")
    if once := x.small and whole <= budget and not isinstance(x.source, Memory):
        x = x.resident()  # the modes' fibres would overlap
    shapes = fibre_shapes(Size.of(x), ranks, max_bytes)
    samples = [FibreSample.draw(x.shape, shape, mode, generator) for mode, shape in enumerate(shapes)]
    if max_bytes is not None and (planned := sum(it.cost(x) for it in samples)) > max_bytes and not once:
        raise BudgetError(
            f"The least sample of each mode's fibres may read {planned:,} bytes, but "
            f"max_bytes is {max_bytes:,}. Raise it, or convert the store to smaller chunks."
        )
    modes: list[_Mode] = []
    for mode, sample in enumerate(samples[:]):
        with engine.serial_blas:
            spare = budget - sum(it.cost(x) for it in samples)
            modes.append(_read_mode(x, sample, _Aim(error, ranks[mode]), spare, inspect))
        samples += modes[-1].runs
    squares = [it.mean_square for it in modes]
    sampled = np.average(squares, weights=[it.pencils for it in modes])
    mean_square = known.sqnorm / (x.size - known.missing) if known else float(sampled)
    noise = min(it.noise for it in modes)
    # Fibres from calm places have too little of every component, but as much noise.
    scales = np.array(
        [(mean_square - noise) / (it - noise) if min(it, mean_square) > 2 * noise else 1.0 for it in squares]
    )
    at_ranks = (it.tail.middle[rank] for it, rank in zip(modes, ranks, strict=True))
    level = error**2 * mean_square if error else max(at_ranks)
    exponent = _exponent([it.core for it in modes], noise, level)
    return Spectra(
        Tails.of(x.shape, [it.tail.middle for it in modes], noise, exponent).scaled(np.sqrt(scales)),
        Tails.of(x.shape, [it.least for it in modes], noise, math.inf).scaled(scales.clip(max=1)),
        Tails.of(x.shape, [it.tail.high for it in modes], noise, 1.0).scaled(scales.clip(min=1)),
        mean_square,
        tuple(len(it.along) for it in samples[: x.ndim]),
        min(it.places for it in modes),
        sum(it.entries for it in samples),
        whole if once else sum(it.cost(x) for it in samples),
        tuple(it.inspected for it in modes),
    )


class _Aim(NamedTuple):
    """Where a mode's tail should be closest: at a relative `error` of the model, or without one at `rank`."""

    error: float | None
    rank: int

    def read(self, x: Tensor, sample: FibreSample) -> Fibres:
        return sample.read(x, self.error or 0.0, max(x.shape) if self.error else self.rank)

    def share(self, tail: ModeTail) -> float:
        return self.error**2 / 2 if self.error else tail.high[self.rank] / tail.high[0]


class _Mode(NamedTuple):
    tail: ModeTail
    least: np.ndarray
    noise: float
    mean_square: float
    pencils: int
    places: float
    """Its pencils, times the share of the mode that they cover. Infinity if nothing lies outside them."""
    core: _Core
    inspected: Any
    runs: list[FibreSample]
    """What was read beside the first sample."""


def _read_mode(
    x: Tensor, sample: FibreSample, aim: _Aim, spare: int, inspect: Callable[[np.ndarray, int], Any] | None
) -> _Mode:
    """It may read `spare` bytes more than the sample."""
    mode, fibres, count = sample.mode, aim.read(x, sample), len(sample.along)
    size, side, slabs = x.shape[mode], sample.shape.sides[mode], sample.shape.slabs[mode]
    covered = sample.share(size) if sample.shape.run else 1.0
    if covered < 1:
        tail = extrapolate(fibres.grams, covered, size)
    else:
        tail = ModeTail.of(fibres.grams).of_whole_mode(size)
    share, complete = aim.share(tail), sample.has_all_pencils(x.shape)
    if count >= _LEAST_RUN:
        # Within a chunk, a smooth field's fibres are much alike. One pencil of them hides even that.
        moved, alone = shifted(fibres.grams, covered, size), fibres.pencils == 1 and not complete
        if moved.beats(tail, share, _DOUBT if alone else 1) or (
            alone and moved.rank_for(share) < _SMOOTH * size
        ):
            tail = moved
    noise, runs = tail.high[count // 2] / (1 - count // 2 / size), list[FibreSample]()
    places = covered * (fibres.pencils if not complete else math.inf if covered == 1 else 2 * FEW_PLACES)
    if covered == 1 and slabs < min(size / side, 2 * tail.rank_for(share)):
        for run in _closer_runs(x, sample, spare):
            grams = aim.read(x, run).grams
            grams *= tail.low[0] / np.trace(grams.sum(axis=0))
            closer = extrapolate(grams, run.share(size), size)
            # Too few indices overstate a rank, but too few slabs of them hide components.
            tail, runs = closer if closer.beats(tail, share) or side > 1 else tail, [*runs, run]
            if ModeTail.of(grams).rank_for(share) < _RESOLVED * len(run.along):
                break
    inspected = inspect and inspect(unfolded(fibres.data, mode), mode)
    # What filled the gaps may have any rank, and a few indices can't tell components from noise.
    trusted = 1 if fibres.filled and places < FEW_PLACES else count if count < _LEAST_RUN else size
    least = np.where(np.arange(len(tail.low)) < trusted, tail.low, 0.0)
    return _Mode(
        tail, least, noise, fibres.mean_square, fibres.pencils, places, _Core.of(fibres.data), inspected, runs
    )


def _closer_runs(x: Tensor, sample: FibreSample, spare: int) -> Iterator[FibreSample]:
    """The same fibres over ever shorter parts of the mode: indices that are too far apart look like noise."""
    size, side, count = x.shape[sample.mode], sample.shape.sides[sample.mode], len(sample.along) // 2
    step = size // len(sample.along)
    while count >= _LEAST_RUN and step:
        step = max(step // _CLOSER, 1) if side == 1 else 1
        run = sample.at((size - step * count) // 2 // side * side + step * np.arange(count))
        if (spare := spare - run.cost(x)) < 0:
            return
        yield run
        step *= step > 1


class _Core(NamedTuple):
    """Of a sample's higher-order SVD: each corner's error, each mode's tail, and the shape."""

    errors: np.ndarray
    tails: list[np.ndarray]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, data: np.ndarray) -> _Core:
        steps = [-(-size // (3 * _CORE_SIDE)) for size in data.shape]
        data = np.ascontiguousarray(data[tuple(slice(None, None, step) for step in steps)])
        factors = [all_vectors(unfolded(data, mode)) for mode in range(data.ndim)]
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
