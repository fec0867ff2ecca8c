import numpy as np
import pytest

from tensorthaw.kernels.series import peaks
from tests.oracles.anomalies import window_sums

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("seed", range(5))
def test_keys_are_numbered_by_first_appearance_and_found_again(seed):
    coords = np.random.default_rng(seed).integers(6, size=(seed % 3 + 1, 80))
    cells = list(map(tuple, coords.T))
    distinct = list(dict.fromkeys(cells))
    numbers, firsts, _ = peaks.number_keys(keys := peaks.keys_of(coords))
    assert [distinct[k] for k in numbers] == cells
    known = keys[firsts[:4]]
    found = peaks.find_keys(known, peaks.number_keys(known)[2], keys)
    np.testing.assert_array_equal(found, np.where(numbers < 4, numbers, -1))


@pytest.mark.parametrize("seed", range(5))
def test_peaks_and_ratios_are_those_of_every_window_written_out(seed):
    rng, reaches = np.random.default_rng(seed), np.array([0, 7])
    groups = peaks.number_keys(rng.geometric(0.3, 150).astype(np.uint64))[0]
    times, amounts, count = np.sort(rng.integers(-20, 60, 150)), rng.random(150) * 5, groups.max() + 1
    sums = np.array([window_sums(groups, times, amounts, reach) for reach in (*reaches, 100)]).swapaxes(0, 1)
    runs, usual = peaks.Runs(groups, count, times, amounts), rng.uniform(1, 9, (3, count)).astype(np.float32)
    largest = np.stack([sums[..., groups == k].max(axis=-1) for k in range(count)], axis=-1)
    np.testing.assert_allclose(runs.peaks(reaches)[0], largest, rtol=1e-5)
    ratios = (sums[1] / usual[:, groups]).max(axis=0).clip(1)
    np.testing.assert_allclose(runs.ratios(reaches, usual), ratios, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_loads_are_the_sums_of_a_key_between_the_edges_over_its_limit(seed):
    rng, edges = np.random.default_rng(seed), np.array([0, 5, 40, 900])
    keys, amounts, loads = rng.integers(12, size=900).astype(np.uint64), rng.random(900), np.zeros(900, "f4")
    limits = peaks.bucket_limits(np.arange(6, dtype=np.uint64), 8.0 * np.arange(6), 1.5)
    peaks.raise_to_loads(keys, amounts, edges, limits, loads)
    steps = np.searchsorted(edges, np.arange(900), "right")
    ratios = ((keys[:, None] == keys) & (steps[:, None] == steps)) @ amounts / (1.5 + 8.0 * keys * (keys < 6))
    np.testing.assert_allclose(loads, ratios * (ratios > 1), rtol=1e-4)
