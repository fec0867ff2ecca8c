"""Which Tucker ranks to use, and how well each would fit, from one sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, DenseBlock
from tensorthaw.decompose.operands.operand import compact
from tensorthaw.decompose.tucker.fit import Ranks, checked_ranks, solve
from tensorthaw.errors import DataError
from tensorthaw.estimate.costs import INDICES_PER_RANK, MAX_GRID
from tensorthaw.estimate.options import RankSearchOptions
from tensorthaw.estimate.tucker import rank_grid
from tensorthaw.estimate.tucker.bias import check_enough, useful_ranks
from tensorthaw.estimate.tucker.diagnostics import (
    MISSED,
    SampleStatistics,
    missed_energy,
    mostly_zeros,
    mostly_zeros_error,
    slabs_needed,
)
from tensorthaw.estimate.tucker.rank_choice import choose_ranks, closing_words
from tensorthaw.estimate.tucker.sampler import Sampler
from tensorthaw.estimate.tucker.spectra import BY_FIBRES, model_size, read_spectra
from tensorthaw.formatting import describe
from tensorthaw.preprocess.sampling import choose_slices, take_slices
from tensorthaw.tensor import Tensor
from tensorthaw.viewable import Viewable

_VALIDATION_ENTRIES = 2**22  # non-zeros from which a sparse tensor's ranks are chosen
_RANKS_PER_SLAB = 0.6  # smooth components a slab, up to which a choice of ranks stands
_DENSE_SHARE = 0.1  # a sparse tensor with that share of non-zeros is validated as a dense one


@dataclass(frozen=True, eq=False, repr=False)
class RankSearch(Viewable):
    """The Tucker ranks that `search_ranks` recommends, and the estimated error at all the others.

    Attributes
    ----------
    best : tuple of int or None
        The ranks that the data supports, or None for "no structure".
    reason : str
        Why, in a sentence.
    table : pandas.DataFrame
        A row for each combination of ranks, with an index level a mode. Its columns are `residual`,
        `relative_error` and `parameters` (the numbers that the model stores). Of over a million
        combinations it has only `best`, and those that fit better than every smaller model.
    target_error : float or None
        As it was given.
    entries_read, bytes_read, samples, method, notes
        As for an `Estimate`.
    """

    best: tuple[int, ...] | None
    reason: str
    table: Any
    target_error: float | None
    entries_read: int
    bytes_read: int
    samples: tuple[int, ...]
    method: str
    notes: tuple[str, ...]

    def least_ranks(self, target_error: float) -> tuple[int, ...] | None:
        """The ranks of the table's smallest model within that relative error, or None if none is."""
        target = RankSearchOptions.check(target_error=target_error or 0).target_error
        within = self.table[self.table["relative_error"] <= target]
        if within.empty:
            return None
        return tuple(map(int, within.sort_values(["parameters", "residual"]).index[0]))

    @property
    def for_target(self) -> tuple[int, ...] | None:
        """`least_ranks` for the search's own `target_error`, if it had one."""
        return None if self.target_error is None else self.least_ranks(self.target_error)

    @property
    def frontier(self) -> Any:
        """The rows of `table` that fit better than every smaller model, from small to large."""
        return self.table.iloc[
            _frontier(self.table["parameters"].to_numpy(), self.table["residual"].to_numpy())
        ]

    def __repr__(self) -> str:
        return f"RankSearch(best {self.best} of {len(self.table):,}. {self.reason})"


@dataclass(frozen=True)
class _ResidualGrid:
    """The residual at each rank, the mean square, the entries to choose ranks by, and their origin."""

    residuals: np.ndarray
    mean_square: float
    validation_data: Block
    samples: tuple[int, ...]
    method: str
    scarce: dict[int, int] = field(default_factory=dict)
    """The slabs of each mode that called for more than could be read."""


def search_ranks(
    x: Tensor,
    max_ranks: Ranks,
    *,
    samples: int | None = None,
    seed: int = 0,
    max_bytes: int | None = None,
    target_error: float | None = None,
) -> RankSearch:
    """Estimate the Tucker residual at all ranks up to `max_ranks` from one sample, and recommend ranks.

    The ranks are chosen by bi-cross-validation: a component counts if it predicts held-out entries.

    Parameters
    ----------
    x : Tensor, array or path
        Whatever `open_tensor` takes. NaN is missing. A sparse tensor is fitted whole, and not sampled.
    max_ranks : int or sequence of int
        The largest ranks to try: one a mode, or one for all.
    samples : int, optional
        At most so many indices a mode. The default is about 80, and more for high ranks.
    seed : int
        Fixes the sample and the held-out entries.
    max_bytes : int, optional
        Read no more. The sample shrinks to fit, or a BudgetError comes before any reading.
    target_error : float, optional
        A relative error, such as 0.1. The result's `for_target` is the smallest model within it.

    Returns
    -------
    RankSearch
        With the `best` ranks, the `reason`, and a `table` of the errors.

    References
    ----------
    K. Hayashi and Y. Yoshida (2017). Fitting low-rank tensors in constant time. NIPS 30.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *rng.normal(size=(3, 60, 2))) + rng.normal(size=(60, 60, 60))
    >>> tt.search_ranks(x, 4, samples=30).best
    (2, 2, 2)
    """
    options = RankSearchOptions.check(samples=samples, target_error=target_error)
    max_ranks = checked_ranks(x, max_ranks, "max_ranks", clip=True)
    sampler = Sampler(x, max_ranks, options.samples, max_bytes, seed)
    if sampler.needs_fibres:
        return _search_by_fibres(sampler, options.target_error)
    with engine.serial_blas:
        grid = _grid_from_whole(sampler, sampler.whole()) if x.sparse else _grid_from_sample(sampler)
        # The choice sums fourth powers, which would overflow long before the squares do.
        validation_data = grid.validation_data.apply(lambda values, _: values / math.sqrt(grid.mean_square))
        best, reason = choose_ranks(validation_data, list(map(min, max_ranks, validation_data.shape)), seed)
    _check_slabs(grid.scarce, best)
    if grid.scarce:
        sampler.notes.append("Neighbouring slices are alike and the slabs few, so the table may be too low.")
    read = (
        sampler.entries_read,
        sampler.bytes_read,
        grid.samples,
        grid.method,
        tuple(dict.fromkeys(sampler.notes)),
    )
    ranks = np.indices(max_ranks, np.int32).reshape(x.ndim, -1) + 1
    table = _table(x, ranks, grid.residuals.ravel(), grid.mean_square, best, ranks.shape[1] > MAX_GRID)
    return RankSearch(best, reason, table, options.target_error, *read)


def _search_by_fibres(sampler: Sampler, target_error: float | None) -> RankSearch:
    """Each mode's rank is that of its fibres, as a matrix."""

    def choose(fibres: np.ndarray, mode: int) -> int:
        scaled = DenseBlock.of(fibres / (np.abs(fibres).max() or 1.0))
        found, _ = choose_ranks(scaled, [min(sampler.ranks[mode], *fibres.shape)] * 2, sampler.seed)
        return found[0] if found else 0

    x, most = sampler.x, sampler.ranks
    spectra = read_spectra(x, most, sampler.max_bytes, sampler.seed, inspect=choose)
    best, reason = (
        None,
        f"No structure: no ranks up to {describe(most)} predict held-out entries of the fibres.",
    )
    if any(spectra.inspected):
        best = tuple(map(int, useful_ranks([max(rank, 1) for rank in spectra.inspected])))
        reason = (
            f"Ranks {describe(best)} have the components that predict held-out entries of each mode's fibres"
        )
        reason += closing_words(best, most, x.shape)
    if many := math.prod(most) > MAX_GRID:
        ranks = np.unique([*spectra.tails.path(most), best or most], axis=0).T
    else:
        ranks = np.indices(most, np.int32).reshape(x.ndim, -1) + 1
    table = _table(x, ranks, spectra.tails.residual(ranks), spectra.mean_square, best, many)
    read = spectra.entries_read, spectra.bytes_read, spectra.lengths, "fibres", (BY_FIBRES,)
    return RankSearch(best, reason, table, target_error, *read)


def _grid_from_sample(sampler: Sampler) -> _ResidualGrid:
    x, design = sampler.x, sampler.first()
    while True:
        [(data, draws)] = sampler.read(design)
        sample = Tensor.of(data)
        if design.whole:
            return _grid_from_whole(sampler, sample)
        check_enough(~np.isnan(data), sampler.ranks)
        if mostly_zeros(sample.summary, count := data.size - sample.summary.missing):
            if sampler.may_read_whole():
                return _grid_from_whole(sampler, sampler.whole("The sample was mostly zeros"))
            if SampleStatistics.of(data, draws).thin:
                raise mostly_zeros_error()
        errors, fit, full = rank_grid.fit_grid(data, sampler.ranks, engine.generator(sampler.seed, "tucker"))
        needed = slabs_needed(fit, draws)
        if (wider := sampler.with_slabs(design, needed)) is None:
            break
        design = wider
    if sampler.statistics and missed_energy([SampleStatistics.of(data, draws)], sampler.statistics, x.size):
        sampler.notes.append(f"{MISSED} The table may be far too low: estimate_residual gives an interval.")
    residuals = rank_grid.correct_bias(errors, fit, data, full, draws, x.shape)
    scarce = {mode: design.slabs[mode] for mode in range(x.ndim) if needed[mode]}
    mean_square = sample.summary.sqnorm / count
    return _ResidualGrid(residuals, mean_square, DenseBlock.of(data), design.sizes, design.name, scarce)


def _check_slabs(scarce: dict[int, int], best: Sequence[int] | None) -> None:
    """Few slabs can show only as many smooth components. They do if the components ran out well before."""
    if best and (short := [slabs for mode, slabs in scarce.items() if best[mode] > _RANKS_PER_SLAB * slabs]):
        raise DataError(
            "Neighbouring slices are alike, and the sample's slabs too few for these ranks. Leave out "
            "samples and max_bytes, so that more can be read, or lower max_ranks to "
            f"{max(min(short) // INDICES_PER_RANK, 1)}."
        )


def _grid_from_whole(sampler: Sampler, x: Tensor) -> _ResidualGrid:
    generator, count = engine.generator(sampler.seed, "tucker"), x.size - x.summary.missing
    data = compact(x)
    if x.sparse:
        ranks = list(map(min, sampler.ranks, data.shape))
        fit = solve(data, ranks, generator)[0]
        sampler.count_passes(fit.n_iter)
        beyond = [(0, most - rank) for most, rank in zip(sampler.ranks, ranks, strict=True)]
        errors, validation_data = (
            np.pad(rank_grid.rotated_errors(fit), beyond, "edge"),
            _validation_data(data, sampler.seed),
        )
    else:
        validation_data = data.block()
        errors = rank_grid.fit_grid(validation_data.to_dense(), sampler.ranks, generator)[0]
    return _ResidualGrid(errors / float(count), x.summary.sqnorm / count, validation_data, x.shape, "exact")


def _validation_data(x: Tensor, seed: int) -> Block:
    """A sparse tensor in memory: of a large one, some slices of the mode that it is sorted by."""
    if x.nnz > _VALIDATION_ENTRIES:
        counts = [*x.shape[:-1], math.ceil(x.shape[-1] * _VALIDATION_ENTRIES / x.nnz)]
        block = take_slices(x, choose_slices(x.shape, counts, seed)).block()
    else:
        block = x.block()
    return DenseBlock.of(block.to_dense()) if x.nnz >= _DENSE_SHARE * x.size else block


def _frontier(sizes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The positions of the models that beat every smaller one, from small to large."""
    order = np.lexsort([residuals, sizes])
    return order[np.diff(np.minimum.accumulate(residuals[order]), prepend=np.inf) < 0]


def _table(
    x: Tensor,
    ranks: np.ndarray,
    residuals: np.ndarray,
    mean_square: float,
    best: Sequence[int] | None,
    frontier: bool,
) -> Any:
    """A row for each column of `ranks`; or with `frontier`, for `best` and those that beat all smaller."""
    import pandas as pd

    sizes = model_size(list(map(len, x.occupied)) if x.sparse else x.shape, ranks.astype(np.int64))
    residuals = np.minimum(residuals, mean_square)
    if frontier:
        kept = np.equal(ranks.T, best).all(axis=1) if best else np.zeros(len(sizes), bool)
        kept[_frontier(sizes, residuals)] = True
        ranks, residuals, sizes = ranks[:, kept], residuals[kept], sizes[kept]
    columns = {
        "residual": residuals,
        "relative_error": np.sqrt(residuals / mean_square),
        "parameters": sizes.clip(max=2**62).astype(np.int64),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays(ranks.astype(np.int64), names=x.dims))
