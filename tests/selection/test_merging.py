import itertools

import numpy as np
import pytest

from tensorthaw.selection.merging import drop_redundant, merge_costs, merge_down, split_all
from tests.oracles.components import complete_log_likelihood, expected_counts

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("shape", [(5, 4), (4, 3, 6), (3, 2, 4, 3)])
def test_a_merge_costs_the_likelihood_that_it_loses(shape):
    rng = np.random.default_rng(len(shape))
    parts = [rng.poisson(rng.gamma(0.3, 8, shape)).astype(float) for _ in range(4)]
    costs = merge_costs(expected_counts(parts))
    for a, b in itertools.combinations(range(4), 2):
        lost = complete_log_likelihood([parts[a], parts[b]]) - complete_log_likelihood([parts[a] + parts[b]])
        assert costs[a, b] == pytest.approx(lost)
        assert costs[b, a] == np.inf


def test_splits_keep_the_events_and_merge_back():
    counts = [np.repeat(np.eye(3), 4, axis=0) * np.arange(1, 13)[:, None]] * 3
    split = split_all(counts)
    assert all(np.allclose(two[:, :3] + two[:, 3:], one) for two, one in zip(split, counts, strict=True))
    assert not np.allclose(split[0][:, :3], split[0][:, 3:])
    assert np.allclose(merge_down(split, 3), counts)


def test_a_mixture_of_two_others_is_the_redundant_component():
    labels = np.array([[9, 0, 0, 9], [0, 9, 0, 9], [0, 0, 2, 0.0]])
    counts = [labels, labels.sum(axis=0, keepdims=True)]
    kept = drop_redundant(counts)[0]
    assert np.allclose(kept.sum(axis=1), labels.sum(axis=1))
    assert np.allclose(kept[2], [0, 2, 0], atol=1e-6) or np.allclose(kept[2], [0, 0, 2], atol=1e-6)
