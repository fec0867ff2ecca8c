import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorthaw.granularity.regimes.activity import Means, running
from tensorthaw.granularity.regimes.noise import Noise
from tensorthaw.granularity.regimes.segmentation import Signal, penalty_at
from tests.oracles.granularity import best_edges, count_score, squared_error

pytestmark = pytest.mark.quick

seeds = st.integers(0, 10**6)


def means(signal):
    return Signal.of(Means(signal, np.ones(signal.shape)), Noise(np.ones(signal.shape[1]), 1.0, 1.0))


@given(seeds, st.floats(0, 3))
def test_gains_of_counts_match_the_oracle(seed, mixture):
    rng = np.random.default_rng(seed)
    counts, expected = rng.poisson(0.4, (30, 3)) * rng.random((30, 3)), rng.random((30, 3))
    padded = np.hstack([np.pad(each, [(0, 0), (0, 1)]) for each in (counts, expected)])
    edges = np.array([0, *np.sort(rng.choice(np.arange(1, 30), 6, replace=False)), 30])

    def score(first, end):
        return count_score(expected[first:end], counts[first:end], mixture)

    wanted = [
        score(a, b) + score(b, c) - score(a, c) for a, b, c in zip(edges, edges[1:], edges[2:], strict=False)
    ]
    assert Signal(running(padded), mixture).gains(edges) == pytest.approx(wanted, abs=1e-9)


@given(seeds)
def test_a_gain_of_means_is_half_the_squared_error_saved(seed):
    signal = np.random.default_rng(seed).standard_normal((20, 2))
    saved = squared_error(signal, [0, 20]) - squared_error(signal, [0, 7, 20])
    assert means(signal).gains(np.array([0, 7, 20])) == pytest.approx([saved / 2])


@given(seeds, st.integers(1, 200))
def test_every_step_of_the_path_keeps_only_boundaries_that_pay_its_penalty(seed, size):
    signal = means(np.random.default_rng(seed).standard_normal((size, 2)).cumsum(axis=0))
    path = [signal.windows(step) for step in range(80)]
    assert len(path[-1]) == 1
    assert np.all(np.diff(list(map(len, path))) <= 0)
    for step, windows in enumerate(path):
        assert windows.size == size
        assert np.all(signal.gains(windows.edges) >= penalty_at(step) - 1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_the_exact_optimum_of_clear_steps(seed):
    rng = np.random.default_rng(seed)
    signal = np.repeat(2 * rng.standard_normal((5, 3)), rng.integers(3, 25, 5), axis=0)
    signal += rng.standard_normal(signal.shape)
    assert list(means(signal).windows(20).edges) == best_edges(signal, penalty_at(20))
