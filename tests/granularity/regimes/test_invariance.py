"""The windows depend on the data, and not on its unit, container, layout or size."""

import itertools

import numpy as np
import pytest
import sparse
import xarray as xr

import tensorthaw as tt

KINDS = ["counts", "cents", "full counts", "ratings", "measurements"]
EDGES = [0, 70, 150, 200, 300]


def rates(rng, shape, edges, contrast):
    """Three groups, of which one is `contrast` times as busy as the others in each window. The mean is 1."""
    course = np.ones((edges[-1], 3))
    for window, (first, end) in enumerate(itertools.pairwise(edges)):
        course[first:end, window % 3] = contrast
    rows, columns = (rng.dirichlet(np.full(size, 0.7), 3) for size in shape)
    means = np.einsum("ri,rj,tr->ijt", rows, columns, course)
    return means / means.mean()


def planted(kind, seed, contrast=3.0):
    """By default the changes are so faint that other random draws would move the boundaries."""
    rng = np.random.default_rng(seed)
    means = rates(rng, (12, 12), EDGES, contrast)
    if kind == "measurements":
        return means + 2 * rng.standard_normal(means.shape)
    counts = rng.poisson(means * (1.5 if kind == "full counts" else 0.06)).astype(float)
    if kind == "cents":
        return counts * np.ceil(rng.lognormal(6, 0.5, means.shape))
    return counts * rng.choice([-1, 1, 2], means.shape) if kind == "ratings" else counts


def answer(x, **options):
    """The windows chosen, and the held-out loss of all candidates."""
    found = tt.search_granularity(x, **options)
    return found.best.partition.edges.tolist(), [level.heldout for level in found.levels]


def rearranged(array, rng):
    """With the labels of each mode shuffled, and time first."""
    array = array[rng.permutation(array.shape[0])][:, rng.permutation(array.shape[1])]
    return xr.DataArray(array.T, dims=("time", "b", "a"))


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_unit_container_and_layout_change_nothing(kind, seed):
    array, rng = planted(kind, seed), np.random.default_rng(seed)
    edges, losses = answer(array, seed=seed)
    assert len(edges) > 2
    variants = [array / 100, array * (1e-200, 1e200)[seed % 2], sparse.COO(array), rearranged(array, rng)]
    for variant in variants:
        assert answer(variant, seed=seed) == (edges, pytest.approx(losses, rel=1e-6))


@pytest.mark.parametrize("method", ["fixed", "icebreaker"])
def test_other_methods_are_the_same_in_any_unit(method):
    array = planted("cents", 0)[:, :, :100]
    options = {"method": method} | ({"rank": 2, "restarts": 1} if method == "icebreaker" else {})
    assert (
        answer(array, **options)[0]
        == answer(array / 100, **options)[0]
        == answer(array * 1e-200, **options)[0]
    )


@pytest.mark.parametrize("utility", ["frobenius", "spectral", "rank", "prediction"])
def test_icebreaker_is_the_same_in_any_unit(utility):
    array = planted("cents", 0)[:, :, :60]
    windows = tt.icebreaker(array, utility)
    assert len(windows) > 1
    assert tt.icebreaker(array / 100, utility) == tt.icebreaker(array * 1e-200, utility) == windows


@pytest.mark.parametrize("seed", range(2))
def test_modes_of_one_length_are_not_taken_for_one_set_of_things(seed):
    array = planted("counts", seed)
    edges, losses = answer(array, seed=seed)
    assert answer(np.pad(array, [(0, 0), (0, 1), (0, 0)]), seed=seed) == (edges, pytest.approx(losses))


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS[:3])))
def test_one_entry_made_zero_or_fractional_changes_nothing(kind, seed):
    array = planted(kind, seed, contrast=8)
    edges = answer(array, seed=seed)[0]
    # Inside a window: an entry next to a boundary is evidence of where that lies.
    cell = (*np.argwhere(array[:, :, 110])[0], 110)
    for factor in (0, 1.5):
        changed = array.copy()
        changed[cell] *= factor
        assert answer(changed, seed=seed)[0] == edges


@pytest.mark.parametrize("counts", [True, False])
def test_the_windows_are_the_same_at_any_density(counts):
    rng = np.random.default_rng(0)
    means = rates(rng, (20, 20), EDGES, 8)
    values = np.ones(means.shape) if counts else rng.lognormal(0, 0.3, means.shape)
    densities = []
    for rate in (0.25, 0.4, 0.7, 1.5, 3):
        array = rng.poisson(rate * means) * values
        densities.append(np.mean(array != 0))
        assert answer(array, method="changepoints")[0] == EDGES
    assert densities[0] < 0.2 < 0.6 < densities[-1]


@pytest.mark.parametrize("entries", [15_000, 110_000, 2**20 - 2**14, 2**20 + 2**14, 2**21 + 2**16])
def test_the_windows_and_the_loss_are_the_same_at_any_size(entries):
    rng, shape = np.random.default_rng(0), (1500, 1500, EDGES[-1])
    slices = rng.integers(shape[2], size=entries)
    group = (np.searchsorted(EDGES, slices, "right") + (rng.random(entries) < 0.1)) % 3
    x = sparse.COO([*(3 * rng.integers(500, size=(2, entries)) + group), slices], 1.0, shape)
    found = tt.search_granularity(x, method="changepoints")
    assert (found.best.partition.edges.tolist(), found.measure) == (EDGES, "deviance an event")


def test_a_count_that_no_one_could_wait_for_is_refused():
    with pytest.raises(tt.ConfigError, match="limit is 10,000"):
        tt.search_granularity(planted("counts", 0), method="icebreaker", restarts=10**12)
    for options in ({"windows": 10**12}, {"rank": 10**12}, {"rate": 1e12}, {"burst": 1e12}):
        with pytest.raises(tt.ConfigError, match="limit is"):
            tt.synthetic.planted_regimes(**options)
