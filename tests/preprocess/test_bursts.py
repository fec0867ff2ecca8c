import numpy as np
import pytest

from tensorthaw.preprocess.bursts import damp_bursts

pytestmark = pytest.mark.quick


def damped(array):
    *labels, periods = cells = np.nonzero(array)
    result = np.zeros(array.shape)
    result[cells] = damp_bursts(labels, periods, array[cells].astype(float))
    return result


@pytest.mark.parametrize("mean", [0.01, 0.3, 2, 20, 5000])
def test_poisson_counts_stay_as_they_are(mean):
    counts = np.random.default_rng(0).poisson(mean, (20, 20, 100))
    assert damped(counts).sum() > 0.97 * counts.sum()


def test_repeated_rows_and_a_scan_shrink_and_the_rest_stays():
    counts = np.zeros((3, 200, 30))
    counts[0, 0], counts[1, 5, 10], counts[2, :, 20] = 7, 1000, 1
    result = damped(counts)
    assert np.array_equal(result[0], counts[0])
    assert result[1].sum() < 10
    assert result[2].sum() == pytest.approx(1 + np.log(200))


def test_a_change_that_lasts_and_a_weekly_peak_are_no_bursts():
    counts = np.zeros((2, 1, 60))
    counts[0, 0, 20:23], counts[1, 0, ::7] = 50, 50
    assert np.array_equal(damped(counts), counts)


def test_a_large_log_is_damped_alike_whichever_mode_it_is_shared_out_by():
    generator = np.random.default_rng(1)
    counts = generator.poisson(1.0, (70, 90, 50)) * generator.choice([1, 300], (70, 90, 50), p=[0.99, 0.01])
    result = damped(counts)
    assert result.sum() < counts.sum() / 2
    np.testing.assert_allclose(result, damped(counts.transpose(1, 0, 2)).transpose(1, 0, 2))
