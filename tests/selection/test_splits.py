import numpy as np
import pytest

from tensorthaw.selection.splits import median_and_error, standard_error_rule

pytestmark = pytest.mark.quick


def test_the_rule_pairs_the_folds_and_takes_the_simplest_near_the_best():
    difficulty = np.array([[0.0], [100], [-50], [20]])
    scores = difficulty + np.array([[0, 9, 9.4], [0, 9, 8.8], [0, 9, 9.3], [0, 9, 8.7]])
    assert standard_error_rule(scores) == standard_error_rule(scores, average=median_and_error) == 1
    assert standard_error_rule(scores, errors=0) == 2
    assert standard_error_rule(scores, negligible=10) == 0
