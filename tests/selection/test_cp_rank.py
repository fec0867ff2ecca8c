import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.cp.initialization import add_component
from tensorthaw.decompose.cp.observed import Masked, ModularCells
from tensorthaw.kernels.algebra import simd
from tensorthaw.selection.autoten import pick
from tests.oracles import cp as oracle


@pytest.mark.parametrize("shape", [(7, 9), (3, 8, 11), (4, 5, 6, 7)])
@pytest.mark.parametrize("rank", [3, 12])
def test_sums_over_observed_cells_equal_the_plain_sums(shape, rank):
    cells = ModularCells.of(shape, np.arange(5) != 2, seed=0)
    mask = 1.0 * cells.holds(np.indices(shape))
    generator = np.random.default_rng(0)
    factors = [simd.padded(generator.random((size, rank))) for size in shape]
    for observed in (cells, Masked(tt.Tensor.of(mask))):
        for mode in range(len(shape)):
            rows, design = np.moveaxis(mask, mode, 0).reshape(shape[mode], -1), oracle.design(factors, mode)
            classes = observed.classes(mode)
            assert np.allclose(observed.sums(factors, mode, Memo())[classes], rows @ design)
            grams = np.einsum("ic,cr,cs->irs", rows, design, design)
            assert np.allclose(observed.grams(factors, mode, Memo())[classes], grams)


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_a_planted_rank_is_found_in_counts(rank):
    array, _ = oracle.planted_counts(rank, (40, 50, 60), rank, 20_000)
    choice = tt.select_rank(oracle.stored(array, "sparse"), 9, loss="poisson")
    assert choice.rank == rank
    assert choice.reason.startswith(f"Rank {rank} removes")


@pytest.mark.parametrize(("noise", "missing"), [(0, 0), (2, 0), (1, 0.3)])
def test_a_planted_rank_is_found_in_measurements(noise, missing):
    generator = np.random.default_rng(0)
    array = oracle.full([generator.normal(size=(size, 4)) for size in (20, 25, 30)])
    array += noise * generator.normal(size=array.shape)
    array[generator.random(array.shape) < missing] = np.nan
    assert tt.select_rank(array, 7).rank == 4


@pytest.mark.parametrize("seed", range(3))
def test_noise_has_no_structure(seed):
    generator, shape = np.random.default_rng(seed), (20, 25, 30)
    for array in (generator.normal(5, 1, shape), generator.standard_t(2, shape), np.ones(shape)):
        assert tt.select_rank(array, 4, seed=seed).rank is None
    for rate in (0.005, 0.1, 5):
        choice = tt.select_rank(
            oracle.stored(generator.poisson(rate, shape), "sparse"), 4, loss="poisson", seed=seed
        )
        assert choice.rank is None
        assert choice.reason.startswith("No structure")


def test_unequal_windows_are_not_structure():
    noise = oracle.stored(np.random.default_rng(0).poisson(0.1, (20, 25, 300)), "sparse")
    coarse = noise.coarsen([0, 1, 5, 20, 50, 60, 150, 170, 300])
    assert tt.select_rank(coarse, 3, loss="poisson", rates=True).rank is None
    assert tt.select_rank(coarse, 3, loss="poisson").rank == 1


def test_one_event_is_too_little():
    assert "too little" in tt.select_rank(np.ones((1, 1, 1)), 3, loss="poisson").reason


def test_a_single_series_has_rank_one():
    assert tt.select_rank(np.array([[[100, 600, 100]]]), loss="poisson").rank == 1


def test_the_reason_says_when_max_rank_binds():
    array, _ = oracle.planted_counts(0, (20, 20, 20), 4, 20_000)
    assert "raise max_rank" in tt.select_rank(array, 2, loss="poisson").reason


def test_the_choice_is_the_same_everywhere(everywhere):
    array, _ = oracle.planted_counts(0, (12, 13, 14), 2, 2000)
    assert len(set(everywhere(lambda: tt.select_rank(array, 3, loss="poisson", seed=1)))) == 1


@pytest.mark.parametrize("shape", [(4, 4, 2), (16, 16, 2), (16, 16, 20)])
def test_blocks_with_nothing_between_them_need_no_further_components(shape):
    rates = np.zeros(shape)
    half = shape[0] // 2
    rates[:half, :half, : shape[2] // 2] = rates[half:, half:, shape[2] // 2 :] = 3000 / rates.size
    counts = np.random.default_rng(0).poisson(rates)
    assert tt.select_rank(oracle.stored(counts, "sparse"), 10, loss="poisson").rank == 2


@pytest.mark.parametrize("seed", range(3))
def test_groups_that_never_meet_are_all_found(seed):
    """A new component tends to settle in a group that is explained already, and to fade there."""
    generator, rank, size, events = np.random.default_rng(seed), 7, 30, 20_000
    times = generator.integers(3 * rank, size=events)
    groups = (times + generator.integers(2, size=events)) % rank
    labels = size * groups + generator.integers(size, size=(2, events))
    block = SparseBlock.of([*labels, times], np.ones(events), (rank * size, rank * size, 3 * rank))
    assert tt.select_rank(tt.Tensor.of(block), loss="poisson", seed=seed).rank == rank


def test_a_rank_that_was_stuck_is_fitted_again(monkeypatch):
    """The third component is made to start as a copy of the second, from which it gains nothing."""

    def stuck(factors, *rest):
        if factors and factors[0].shape[1] == 2:
            return [factor[:, [0, 1, 1]] for factor in factors]
        return add_component(factors, *rest)

    monkeypatch.setattr("tensorthaw.selection.cp_rank.add_component", stuck)
    rates = 20 * oracle.full([np.repeat(np.eye(3), 6, axis=0)] * 3)
    assert tt.select_rank(np.random.default_rng(0).poisson(rates), 6, nonnegative=True).rank == 3


@pytest.mark.parametrize(
    ("seed", "shape", "rank", "events"), [(2, (40, 50, 60), 4, 5000), (4, (60,) * 3, 3, 1500)]
)
def test_autoten_does_not_count_a_component_of_chance_counts(seed, shape, rank, events):
    array, _ = oracle.planted_counts(seed, shape, rank, events)
    found = tt.autoten(oracle.stored(array, "sparse"), rank + 2, repeats=1)
    assert found.rank == rank < pick(found.scores).rank


def test_autoten_counts_the_components_of_whole_numbers_that_vary_little():
    generator = np.random.default_rng(0)
    array = np.rint(6 * oracle.full([0.3 + generator.random((size, 3)) for size in (8, 9, 10)]))
    gain = tt.cp(array, 2, loss="poisson").objective - tt.cp(array, 3, loss="poisson").objective
    assert gain < 2 * sum(array.shape)
    assert tt.autoten(array, 3, repeats=1).rank == 3
