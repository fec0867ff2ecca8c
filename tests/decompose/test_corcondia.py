import dataclasses

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.decompose.corcondia import CONVENTIONS
from tests.oracles import cp as oracle

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("form", oracle.FORMS)
@pytest.mark.parametrize("shape", [(8, 9, 10), (5, 6, 7, 5)])
def test_corcondia_equals_the_formula(convention, form, shape):
    array, _ = oracle.planted_counts(0, shape, 3, 2000)
    model = tt.cp(array, 4, max_iter=10, restarts=1)
    expected = oracle.corcondia(array, model.weights, model.factors, convention)
    assert tt.corcondia(oracle.stored(array, form), model, convention=convention) == pytest.approx(expected)


def test_an_exact_model_scores_100_with_a_rank_above_a_size_or_with_gaps():
    generator = np.random.default_rng(0)
    factors = [generator.normal(size=(size, 3)) for size in (2, 9, 10)]
    array = oracle.full(factors)
    assert tt.corcondia(array, tt.cp(array, 3, init=factors)) == pytest.approx(100)
    array[generator.random(array.shape) < 0.1] = np.nan
    assert tt.corcondia(array, tt.cp(array, 3, init=factors)) == pytest.approx(100)


def test_data_that_no_method_can_use_is_refused():
    array = np.random.default_rng(0).random((4, 5, 6))
    model = tt.cp(array, 2, max_iter=3)
    with pytest.raises(tt.DataError, match="no non-zero"):
        tt.corcondia(0 * array, model)
    array[1, 2, 3] = np.inf
    with pytest.raises(tt.DataError, match="infinite"):
        tt.corcondia(array, model)


def test_a_model_of_another_tensor_is_refused():
    with pytest.raises(tt.ConfigError, match="2 x 2 x 3"):
        tt.corcondia(np.ones((2, 2, 3)), tt.cp(np.ones((2, 2, 2)), 1))


def test_coverage_entropy_counts_the_leaders():
    model = tt.cp(np.random.default_rng(0).random((6, 4, 4)), 2, max_iter=2)
    for second, bits in (([3, 2, 1, 0, 0, 0], np.log2(3)), ([0, 0, 0, -1, -2, -3], np.log2(6))):
        loadings = (np.array([[3, 2, 1, 0, 0, 0], second], float).T, *model.loadings[1:])
        assert tt.coverage_entropy(dataclasses.replace(model, loadings=loadings), "mode_0") == pytest.approx(
            bits
        )


@pytest.mark.parametrize("seed", range(3))
def test_autoten_finds_a_planted_rank(seed):
    generator = np.random.default_rng(seed)
    array = oracle.full([generator.random((size, 3)) for size in (20, 21, 22)])
    assert tt.autoten(array + generator.normal(0, 0.1 * array.std(), array.shape), 5, seed=seed).rank == 3


def test_autoten_fits_counts_under_both_losses():
    array, _ = oracle.planted_counts(0, (20, 21, 22), 3, 30_000)
    result = tt.autoten(array, 3)
    assert result.rank == 3
    assert min(result.scores[loss, 3] for loss in ("gaussian", "poisson")) > 90
