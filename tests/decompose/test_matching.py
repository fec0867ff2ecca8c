import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from tensorthaw.decompose.matching import pair_up


@pytest.mark.parametrize("shape", [(3, 3), (2, 6), (6, 2), (1, 1), (0, 3), (3, 0)])
@pytest.mark.parametrize("seed", range(6))
def test_pairs_are_the_best_assignment_with_or_without_rivals(shape, seed):
    table = np.random.default_rng(seed).random(shape)
    ours, theirs, values = pair_up(table)
    np.testing.assert_array_equal((ours, theirs), linear_sum_assignment(table, maximize=True))
    np.testing.assert_array_equal(values, table[ours, theirs])
