import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorthaw.estimate.tucker.design import Design, stratified_indices
from tensorthaw.estimate.tucker.variance import relative_variance

pytestmark = pytest.mark.quick

SIZES = st.integers(1, 300) | st.integers(10**9, 10**13)


@given(SIZES, st.integers(1, 90), st.integers(0, 99))
def test_one_distinct_index_from_each_stratum(size, count, seed):
    count = min(count, size)
    indices = stratified_indices(size, count, np.random.default_rng(seed)).tolist()
    assert len(set(indices)) == count
    assert all(k * size < (i + 1) * count and i * count < (k + 1) * size for k, i in enumerate(indices))


@pytest.mark.parametrize(("size", "count"), [(11, 8), (23, 5)])
def test_every_index_is_equally_likely(size, count):
    random = np.random.default_rng(0)
    drawn = np.concatenate([stratified_indices(size, count, random) for _ in range(6000)])
    np.testing.assert_allclose(np.bincount(drawn) / 6000, count / size, atol=0.02)


@given(SIZES, st.integers(6, 90), st.integers(1, 70), st.integers(5, 20), st.integers(0, 99))
def test_slabs_hold_all_the_indices_in_few_chunks(size, count, side, slabs, seed):
    design = Design.of([size], [min(count, size)], [side], [slabs])
    [draw] = design.draw(np.random.default_rng(seed))
    assert len(draw.indices) == min(count, size)
    assert np.all(np.diff(draw.indices, prepend=-1, append=size) > 0)
    assert len(np.unique(draw.indices // side)) <= design.slabs[0]


@pytest.mark.parametrize("side", [1, 10])
@pytest.mark.parametrize("unevenness", [0, 0.3])
def test_the_variance_is_that_between_samples(side, unevenness):
    random = np.random.default_rng(0)
    squares = (random.standard_normal((400, 300)) * random.lognormal(0, unevenness, (400, 1))) ** 2
    design, means, variances = Design.of(squares.shape, (40, 40), (side, side), (10, 10)), [], []
    for _ in range(300):
        draws = design.draw(random)
        sample = squares[np.ix_(*(draw.indices for draw in draws))]
        means.append(sample.mean())
        variances.append(relative_variance(sample, sample >= 0, draws)[0] * sample.mean() ** 2)
    assert np.mean(means) == pytest.approx(squares.mean(), rel=0.02)
    assert 0.8 < np.sqrt(np.mean(variances)) / np.std(means) < 1.3
