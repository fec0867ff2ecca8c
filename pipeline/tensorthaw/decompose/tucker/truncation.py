"""The smallest model within an error, of a core that is in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.fibres import draw_fibres
from tensorthaw.decompose.tucker.hooi import Fit, sqnorm, unfolded
from tensorthaw.decompose.tucker.projection import Bases
from tensorthaw.kernels.algebra.dense import mode_product

_NEGLIGIBLE = 0.01  # of the allowed error: what a mode may lose before the ranks are chosen
_MARGIN, _SPARE = 1.4, 5  # a rank is sought up to that multiple of an equal share's, and that many more
_MOST_SWEEPS, _NEAR = 6, 1.1
_LARGE, _FIBRES_A_SLICE = 2**21, 16
_SLIGHT = 0.02  # of a mode's slices: a cut that is not worth a product of a large core
_LEAST_WORK, _WORK_AN_ENTRY = 2**30, 8  # the multiplications that sweeps after the first may take


class Spectrum:
    """A matrix's squared singular values, falling, and on demand its leading left singular vectors.

    They come from the smaller Gram matrix, which loses values under 1e-16 of the first, unless `exact`.
    """

    def __init__(self, matrix: np.ndarray, exact: bool = False) -> None:
        self.shape, self._tall = matrix.shape, None
        if exact:
            square = np.transpose(np.linalg.qr(matrix.T, "r")) if len(matrix) < matrix.shape[1] else matrix
            self._vectors, singular, _ = np.linalg.svd(square, full_matrices=False)
            self.values = np.square(singular)
            return
        if len(matrix) > matrix.shape[1]:
            self._tall, matrix = matrix, matrix.T
        values, vectors = np.linalg.eigh(matrix @ matrix.T)
        self.values, self._vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]

    @functools.cached_property
    def tails(self) -> np.ndarray:
        return tail_sums(self.values)

    def vectors(self, rank: int) -> np.ndarray:
        vectors = self._vectors[:, :rank]
        return np.ascontiguousarray(vectors if self._tall is None else np.linalg.qr(self._tall @ vectors)[0])


def tail_sums(energies: np.ndarray) -> np.ndarray:
    """The sum past each rank, from 0 to all. An energy below zero is rounding, and counts as none."""
    return np.append(np.cumsum(np.maximum(energies[::-1], 0))[::-1], 0.0)


def least_rank(tails: np.ndarray, allowed: float) -> int:
    return max(int(np.argmax(tails <= allowed)), 1)


def with_margin(rank: int) -> int:
    return math.ceil(_MARGIN * rank) + _SPARE


def search_width(tails: np.ndarray, allowed: float, order: int) -> int:
    """How many of a mode's directions hold all that the smallest model within `allowed` could want."""
    generous = with_margin(least_rank(tails, allowed / order))
    return min(generous, least_rank(tails, _NEGLIGIBLE * allowed) + 1, len(tails) - 1)


def parameters(shape: Sequence[int], ranks: Sequence[int]) -> int:
    """The numbers in a core and its factors."""
    return math.prod(ranks) + sum(size * rank for size, rank in zip(shape, ranks, strict=True))


def smallest_corner(core: np.ndarray, shape: Sequence[int], allowed: float) -> tuple[tuple[int, ...], float]:
    """The ranks of fewest parameters that cut at most `allowed` off the core's squares, and that cut."""
    squares, modes, least = np.square(core), range(core.ndim), []
    for k in modes:
        least.append(least_rank(tail_sums(np.einsum(squares, modes, [k])), allowed))
        # No corner is smaller in this mode, so those slices count as one.
        first, others = np.split(squares, [least[k]], k)
        squares = np.concatenate([first.sum(k, keepdims=True), others], k)
    squares.flat[0] = 0  # what every corner keeps would only round the sums
    kept = functools.reduce(np.cumsum, modes, squares)
    cut = kept.flat[-1] - kept
    ranks = np.ix_(*(np.arange(low, high + 1.0) for low, high in zip(least, core.shape, strict=True)))
    sizes = np.where(cut <= allowed, parameters(shape, ranks), np.inf)  # type: ignore[arg-type]
    best = np.unravel_index(np.where(sizes == sizes.min(), cut, np.inf).argmin(), cut.shape)
    return tuple(int(low + at) for low, at in zip(least, best, strict=True)), float(cut[best])


def narrow(core: np.ndarray, bases: Bases, allowed: float, exact: bool = False) -> Fit:
    """The sequentially truncated HOSVD of `core`, expanded by `bases`, with a margin for `truncate`.

    Its `error` is its difference from that tensor.
    """
    whole = [] if exact else _uncut_modes(core, allowed)
    factors, lost = {k: np.eye(core.shape[k]) if (it := bases[k]) is None else it for k in whole}, 0.0
    # Short modes have small Gram matrices, and what they drop makes the long ones' cheaper.
    for k in sorted(set(range(core.ndim)) - set(whole), key=core.shape.__getitem__):
        spectrum = Spectrum(unfolded(core, k), exact)
        vectors = spectrum.vectors(width := search_width(spectrum.tails, allowed, core.ndim))
        core, lost = mode_product(core, vectors, k), lost + spectrum.tails[width]
        factors[k] = vectors if (basis := bases[k]) is None else basis @ vectors
    return Fit(core, [factors[k] for k in range(core.ndim)], lost)


def _uncut_modes(core: np.ndarray, allowed: float) -> list[int]:
    """The modes of a large core that the smallest model would keep nearly whole, from some of their fibres.

    Dropping the r-th direction of a mode saves an r-th of the core. No mode pays more error for that share
    than another would if it alone spent all that is `allowed`.
    """
    prices, generator = {}, engine.generator(0, "uncut")
    for k, size in enumerate(core.shape):
        if core.size >= _LARGE and 4 * _FIBRES_A_SLICE * size**2 <= core.size:
            fibres = draw_fibres(core, k, _FIBRES_A_SLICE * size, generator)
            values = np.linalg.eigvalsh(fibres @ fibres.T)[::-1] * (core.size / fibres.size)
            prices[k] = values * np.arange(1, size + 1), least_rank(tail_sums(values), allowed)
    most = min((own[rank - 1] for own, rank in prices.values()), default=0.0)
    return [k for k, (own, _) in prices.items() if np.mean(own <= most) < _SLIGHT]


def truncate(fit: Fit, allowed: float, exact: bool = False) -> Fit:
    """The smallest model found within the span of `fit` whose squared error is at most `allowed`.

    The best corner of the core, and a sweep of HOOI for that corner's ranks, take turns.
    """
    shape, factors, core, error = [len(it) for it in fit.factors], list(fit.factors), fit.core, fit.error
    ranks, cut = smallest_corner(core, shape, allowed - error)
    work = max(_LEAST_WORK, _WORK_AN_ENTRY * math.prod(shape))
    if not (sweeps := min(work // (core.size * sum(core.shape)), _MOST_SWEEPS)):
        # One sweep moves large ranks by little, so it can do with less of the core.
        for k, rank in enumerate(ranks):
            core, rest = np.split(core, [width := math.ceil(_NEAR * rank) + _SPARE], k)
            factors[k], error = factors[k][:, :width], error + (lost := sqnorm(rest))
            cut -= lost
    for n_iter in range(1, 1 + max(sweeps, 1)):  # noqa: B007
        # A turn gains only as far as its mode is cut, and the others are too.
        kept = np.divide(ranks, shape)
        gains = np.maximum(kept, kept.prod() / kept) <= 1 - _SLIGHT
        if not (modes := [k for k in range(core.ndim) if sweeps or gains[k]]):
            break
        for k in modes:
            corner = core[tuple(slice(None if j == k else rank) for j, rank in enumerate(ranks))]
            turn = all_vectors(unfolded(corner, k), exact)
            core, factors[k] = mode_product(core, turn, k), factors[k] @ turn
        before, (ranks, cut) = ranks, smallest_corner(core, shape, allowed - error)
        if ranks == before:
            break
    factors = [np.ascontiguousarray(it[:, :rank]) for it, rank in zip(factors, ranks, strict=True)]
    return replace(
        fit, core=core[tuple(map(slice, ranks))].copy(), factors=factors, error=error + cut, n_iter=n_iter
    )


def all_vectors(matrix: np.ndarray, exact: bool = False) -> np.ndarray:
    """As many left singular vectors as rows."""
    padded = np.pad(matrix, [(0, 0), (0, len(matrix))]) if len(matrix) > matrix.shape[1] else matrix
    return Spectrum(padded, exact).vectors(len(matrix))
