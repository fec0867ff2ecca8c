"""EOFs as a CP model of two modes, and how many of them stand out."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.decompose.eof.svd import leading_spectrum
from tensorthaw.decompose.eof.unfolding import Spectrum
from tensorthaw.decompose.matching import split_half_agreement, split_slices
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.model import CPModel
from tensorthaw.tensor import Tensor

_LEAST_SHARE = 1e-5  # of the variance, under which a component may be rounding


@dataclass(frozen=True, eq=False)
class Orthogonal:
    """`model` is None if nothing stands out. `shares` of the variance go on past its rank.

    `significant` is the number of components above the noise, up to the largest rank allowed.
    """

    model: CPModel | None
    shares: np.ndarray
    significant: int


def fit_orthogonal(
    x: Tensor,
    mode: int,
    cells: Axis,
    rank: int | None,
    max_rank: int,
    *,
    removed: int = 1,
    rounding: float = 0,
    seed: int = 0,
) -> Orthogonal:
    """The model over `mode` and `cells`, which stands for all other modes.

    `removed` is the number of degrees of freedom that preprocessing has taken from each cell's series. With a
    norm of no more than `rounding`, `x` counts as zero.
    """
    if rank and rank > min(x.shape[mode], len(cells)):
        raise ConfigError(
            f"rank is {rank}, but {x.shape[mode]:,} slices of {len(cells):,} cells have at most "
            f"{min(x.shape[mode], len(cells))} orthogonal components."
        )

    def choose(spectrum: Spectrum) -> int:
        return rank or _separated(spectrum, _significant(spectrum, max_rank, removed), removed)

    spectrum = leading_spectrum(x, mode, rank or max_rank, choose, seed)
    if not math.sqrt(spectrum.total) > rounding:
        if rank:
            raise DataError(
                "Nothing varies once the preprocessing is done, so there are no patterns to find."
            )
        return Orthogonal(None, np.zeros(0), 0)
    count, eigenvalues = choose(spectrum), spectrum.values**2
    # Filled gaps hold no noise, so what the components leave is scaled up to all entries.
    error = max(spectrum.total - eigenvalues[:count].sum(), 0)
    total = eigenvalues[:count].sum() + error / spectrum.observed
    significant = _significant(spectrum, max_rank, removed)
    if not count:
        return Orthogonal(None, eigenvalues / total, significant)
    series, patterns = (it[seen, :count] for it, seen in zip(spectrum.vectors, spectrum.seen, strict=True))
    signs = np.where(np.vecdot(patterns.T, np.abs(patterns.T)) < 0, -1.0, 1.0)
    model = CPModel(
        (x.axes[mode], cells),
        tuple(map(np.flatnonzero, spectrum.seen)),
        (series * signs, patterns * signs),
        weights=spectrum.values[:count],
        fit=1 - math.sqrt(error / spectrum.observed / total),
        objective=error,
        n_iter=spectrum.passes,
        converged=spectrum.converged,
        constraint="orthogonal",
        diagnostics=Diagnostics(100.0, _split_half(spectrum, count)),
    )
    return Orthogonal(model, eigenvalues / total, significant)


def _significant(spectrum: Spectrum, most: int, removed: int) -> int:
    """The last component that exceeds what independent noise with its residual's variances would give.

    Such noise has a norm near the sum of the lengths of its longest row and its longest column.
    """
    rows, columns = (int(it.sum()) for it in spectrum.seen)
    eigenvalues, count = spectrum.values**2, 0
    left = list(spectrum.squares)
    for k in range(1, min(most, len(eigenvalues), rows - removed - 1, max(columns - 1, 1)) + 1):
        left = [
            it - eigenvalues[k - 1] * own[:, k - 1] ** 2
            for it, own in zip(left, spectrum.vectors, strict=True)
        ]
        lost = rows / (rows - removed - k) * columns / max(columns - k, 1)
        edge = lost * sum(math.sqrt(max(it.max(), 0)) for it in left) ** 2
        count = k if eigenvalues[k - 1] > max(edge, _LEAST_SHARE * spectrum.total) else count
    return count


def _separated(spectrum: Spectrum, significant: int, removed: int) -> int:
    """The last of the significant components that is clear of the next, by North's rule of thumb.

    A later one is a mixture with its neighbours that another sample would not repeat. If none is clear, all
    count.
    """
    rows, columns = (int(it.sum()) for it in spectrum.seen)
    eigenvalues, free = np.append(spectrum.values**2, 0), max(rows - removed, 1)
    for k in range(significant, 0, -1):
        floor = (spectrum.total - eigenvalues[:k].sum()) / max(min(free, columns) - k, 1)
        if eigenvalues[k - 1] - eigenvalues[k] > (eigenvalues[k - 1] - floor) * math.sqrt(2 / free):
            return k
    return significant


def _split_half(spectrum: Spectrum, count: int) -> np.ndarray | None:
    """The agreement of the halves' own patterns, which takes no further pass.

    They are found among the directions that were computed, and then lose what the rest of the variance would
    take from them as independent noise.
    """
    series = (spectrum.vectors[0] * spectrum.values)[spectrum.seen[0]]
    if len(series) < 2 * count:
        return None
    halves = [series[rows] for rows in split_slices(len(series), ordered=True)]
    first, second = ([np.linalg.eigh(half.T @ half)[1][:, ::-1][:, :count]] for half in halves)
    within = split_half_agreement([np.eye(series.shape[1], count)], first, second)
    return np.asarray(within * _agreement_in_noise(spectrum)[:count])


def _agreement_in_noise(spectrum: Spectrum) -> np.ndarray:
    """The cosine between two halves' estimates of each pattern, under the spiked covariance model.

    If noise gives a slice the sum of squares r and a cell c, a signal s shows as the eigenvalue
    (s + r)(s + c) / s, and its pattern's squared cosine with the true one is (s^2 - r c) / (s^2 + s r).
    A half has half of s and of c.
    """
    eigenvalues = spectrum.values**2
    rest = max(spectrum.total - eigenvalues.sum(), 0) / eigenvalues[0]
    r, c = (rest / it.sum() for it in spectrum.seen)
    excess = (eigenvalues / eigenvalues[0] - r - c).clip(0)
    s = (excess + np.sqrt((excess**2 - 4 * r * c).clip(0))) / 2
    return np.asarray((s**2 - 2 * r * c).clip(0) / (s**2 + 2 * s * r + 1e-300))
