"""Compression to an error, and fits of a store in few passes."""

import numpy as np
import pytest
import sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.decompose.tucker.projection import project
from tensorthaw.decompose.tucker.truncation import narrow, parameters, smallest_corner
from tensorthaw.store.dense.lazy import Sliced
from tests.conftest import packaged
from tests.oracles import tucker as oracle


class Counted:
    """An array that counts the entries read from it."""

    def __init__(self, data):
        self.data, self.shape, self.dtype, self.read = data, data.shape, data.dtype, 0

    def __getitem__(self, box):
        self.read += self.data[box].size
        return self.data[box].copy()


def beyond_memory(data, chunks=8):
    tt.config(task_bytes=data.nbytes // 10, block_bytes=data.nbytes // 20)
    return tt.Tensor(Sliced(Counted(data), "x", np.broadcast_to(chunks, data.ndim).tolist()))


def passes_made(x):
    return x.source.array.read / x.size


def error_of(model, data):
    read = model.to_tensor(masked=False).load().astype(float)
    scale = np.nanmax(np.abs(data.astype(float)))
    return np.sqrt(np.nansum(np.square((read - data) / scale)) / np.nansum(np.square(data / scale)))


def check(model, data, target):
    assert error_of(model, data) <= target
    assert model.relative_error == pytest.approx(error_of(model, data), rel=1e-4)
    peer = oracle.st_hosvd(np.nan_to_num(data.astype(float)), target)
    assert oracle.numbers(model.core, model.factors) <= oracle.numbers(*peer)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=4), st.integers(0, 99), st.floats(0, 1))
def test_the_smallest_corner_is_that_of_a_full_search(sides, seed, share):
    random = np.random.default_rng(seed)
    core, shape = random.normal(size=sides) ** 3, random.integers(5, 30, len(sides))
    total = np.sum(core**2)
    corners = [tuple(np.add(at, 1)) for at in np.ndindex(*sides)]
    cuts = {it: total - np.sum(core[tuple(map(slice, it))] ** 2) for it in corners}
    ranks, cut = smallest_corner(core, shape, allowed := (share + 1e-9) * total)
    assert cut == pytest.approx(cuts[ranks], abs=1e-9 * total)
    assert parameters(shape, ranks) == min(parameters(shape, it) for it in corners if cuts[it] <= allowed)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("stored", [False, True])
def test_a_pass_gives_the_plain_products(dtype, stored):
    random = np.random.default_rng(0)
    data = random.integers(-99, 99, (37, 45, 51)).astype(dtype)
    x, bases = (
        beyond_memory(data) if stored else tt.Tensor.of(data),
        [random.random((n, 5)) for n in data.shape],
    )
    total, products = project(x, bases, [None, 0, 1, 2])
    assert total == np.sum(data.astype(float) ** 2)
    for keep, product in zip([None, 0, 1, 2], products, strict=True):
        np.testing.assert_allclose(product, oracle.product(data, bases, keep), atol=1e-7)


@pytest.mark.parametrize("target", [0.1, 0.01, 0.001])
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((96, 80, 72), 8), ((200, 60, 64), (1, 60, 64)), ((32, 30, 28, 26), 5), ((900, 700), 20)],
)
def test_smooth_fields_take_one_pass_and_less_room_than_st_hosvd(shape, chunks, target):
    data = oracle.bumps(shape).astype("f4")
    whole = tt.tucker(data, target_error=target)
    model = tt.tucker(x := beyond_memory(data, chunks), target_error=target)
    for found in (whole, model):
        check(found, data, target)
        assert (found.passes, found.core.dtype, found.factors[0].dtype) == (1, "f4", "f4")
        assert found.compression == data.size / oracle.numbers(found.core, found.factors)
    assert passes_made(x) < 1.6


def test_a_large_array_is_sampled_and_what_the_sample_misses_is_kept():
    data = oracle.bumps((210, 204, 200)).astype("f4")
    check(tt.tucker(data, target_error=0.003), data, 0.003)
    data[100, 7, 150] = 0.2 * np.linalg.norm(data)
    assert error_of(tt.tucker(data, target_error=0.01), data) <= 0.01


def test_modes_that_would_stay_whole_are_not_rotated():
    random = np.random.default_rng(0)
    data = (
        random.standard_normal((130, 130, 128)) * 0.93 ** np.arange(128) @ random.standard_normal((128, 128))
    )
    check(tt.tucker(data, target_error=0.01), data, 0.01)
    np.testing.assert_array_equal(narrow(data, [None] * 3, 1e-4 * np.sum(data**2)).factors[0], np.eye(130))


def test_what_a_stores_sample_misses_costs_two_more_passes():
    data = oracle.bumps((96, 80, 72))
    data[50, 3, 70] = 0.3 * np.linalg.norm(data)
    model = tt.tucker(x := beyond_memory(data, 4), target_error=0.01)
    check(model, data, 0.01)
    assert model.passes == int(passes_made(x)) == 3


def test_a_long_mode_is_not_sampled():
    data = oracle.bumps((40, 140_000)).astype("f4")
    model = tt.tucker(x := beyond_memory(data, (1, 140_000)), target_error=0.01)
    assert error_of(model, data) <= 0.01
    assert model.ranks == tt.tucker(data, target_error=0.01).ranks
    assert model.passes == passes_made(x) == 2


def test_noise_is_not_paid_for_in_every_mode():
    data = oracle.planted((90, 80, 70), (3, 4, 5), 0.08)
    assert tt.tucker(beyond_memory(data), target_error=0.085).ranks == (3, 4, 5)


@pytest.mark.parametrize("target", [0.1, 0.01])
def test_indian_pines(target):
    data = np.load(packaged("tensorly", "tensorly/datasets/data/Indian_pines_corrected.npy"))[:80, :80]
    model = tt.tucker(x := beyond_memory(data, 16), target_error=target)
    check(model, data, target)
    assert model.passes <= 3
    assert passes_made(x) < model.passes + 0.6
    assert model.compression == data.nbytes / (4 * oracle.numbers(model.core, model.factors))


@pytest.mark.parametrize("stored", [False, True])
def test_land_stays_missing_and_counts_for_nothing(shared, stored):
    data = tt.open_tensor(shared / "ersstv5_2010-2020.nc").load()[:48, ::2, ::2].copy()
    model = tt.tucker(x := beyond_memory(data, 12) if stored else data, target_error=0.02)
    check(model, data, 0.02)
    np.testing.assert_array_equal(np.isnan(model.reconstruct()), np.isnan(data))
    assert model.passes == (int(passes_made(x)) if stored else 1) <= 3
    assert model.compression > 3 * data.size / oracle.numbers(*oracle.st_hosvd(np.nan_to_num(data), 0.02))


@pytest.mark.parametrize("masked", [False, True])
def test_a_spike_among_missing_entries_is_found(masked):
    data = 1 + oracle.planted((60, 60, 60), (2, 2, 2), 0.1)
    data += oracle.with_gaps(np.zeros((1 if masked else 60, 60, 60)), 0.2)
    data[3, *np.argwhere(~np.isnan(data[3]))[50]] = 500
    assert tt.tucker(beyond_memory(data), 4).relative_error < 1.05 * tt.tucker(data, 4).relative_error


def test_one_gap_beside_a_mask_changes_little(shared):
    data = tt.open_tensor(shared / "ersstv5_2010-2020.nc").load()[:24, ::2, ::3].copy()
    masked = tt.tucker(data, target_error=0.03)
    data[5, 20, 33] = np.nan
    model = tt.tucker(x := beyond_memory(data, 12), target_error=0.03)
    check(model, data, 0.03)
    assert model.compression > 0.9 * masked.compression
    assert model.passes == int(passes_made(x)) == 4


def test_a_mask_whose_projection_is_too_large_is_filled_once(monkeypatch):
    monkeypatch.setattr("tensorthaw.decompose.tucker.to_error.WHOLE", 0)
    data = 5 + oracle.bumps((24, 70, 60))
    data[:, 10:30, 5:25] = np.nan
    model = tt.tucker(x := beyond_memory(data), target_error=0.003)
    check(model, data, 0.003)
    assert model.passes == int(passes_made(x)) == 3


@pytest.mark.parametrize(("masked", "share", "passes"), [(True, 0, 3), (True, 0.1, 4), (False, 0.3, 4)])
def test_given_ranks_take_few_passes_with_missing_entries(masked, share, passes):
    data = oracle.with_gaps(3 + oracle.planted((50, 44, 40), (9, 9, 9), 0.1, decay=1), share)
    if masked:
        data[:, 10:25, 5:20] = data[7] = np.nan
    best = tt.tucker(data, (4, 3, 3))
    model = tt.tucker(x := beyond_memory(data), (4, 3, 3))
    assert model.relative_error == pytest.approx(error_of(model, data))
    assert model.relative_error < 1.002 * best.relative_error
    assert model.passes == int(passes_made(x)) <= passes
    np.testing.assert_array_equal(np.isnan(model.reconstruct()), np.isnan(best.reconstruct()))


@pytest.mark.parametrize("stored", [False, True])
def test_scattered_gaps_are_filled(stored):
    truth = 3 + oracle.planted((30, 28, 26), (2, 3, 2))
    data = oracle.with_gaps(truth, 0.3)
    model = tt.tucker(beyond_memory(data, 14) if stored else data, target_error=0.01)
    assert model.relative_error == pytest.approx(error_of(model, data), abs=1e-7)
    assert model.ranks <= (3, 4, 3)
    assert np.linalg.norm(model.reconstruct() - truth) < 0.02 * np.linalg.norm(truth)


@pytest.mark.parametrize(("dtype", "target"), [("f4", 1e-6), ("f8", 1e-7), ("f8", 1e-12)])
@pytest.mark.parametrize("stored", [False, True])
def test_targets_near_the_precision_hold(dtype, target, stored):
    data = (1 / (3 + sum(np.ix_(*map(np.arange, (64, 56, 48)))) / 20)).astype(dtype)
    model = tt.tucker(beyond_memory(data) if stored else data, target_error=target)
    assert target / 100 < error_of(model, data) <= target
    assert model.relative_error == pytest.approx(error_of(model, data), rel=0.02)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("stored", [False, True])
def test_the_unit_changes_nothing(unit, stored):
    data = oracle.bumps((40, 36, 32))
    expected = tt.tucker(data, target_error=0.01).ranks
    model = tt.tucker(beyond_memory(data * unit) if stored else data * unit, target_error=0.01)
    assert model.ranks == expected
    assert error_of(model, data * unit) <= 0.01


def test_a_store_that_hardly_compresses_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr("tensorthaw.engine.work.machine_memory", lambda: 2**22)
    x = beyond_memory(np.random.default_rng(0).normal(size=(96, 80, 72)))
    with pytest.raises(tt.BudgetError, match="compresses too little"):
        tt.tucker(x, target_error=0.1)
    assert passes_made(x) < 0.5


def test_a_sparse_tensor_is_weighed_by_its_non_zeros():
    blocks = np.einsum("ir,jr,kr->ijk", *np.repeat(np.eye(3), 10, 0)[None].repeat(3, 0))
    model = tt.tucker(sparse.COO(blocks), target_error=0.01)
    assert (model.ranks, model.data_bytes) == ((3, 3, 3), 3000 * 32)
    with pytest.raises(tt.DataError, match="smaller than the data"):
        tt.tucker(sparse.random((30, 30, 30), 0.01, random_state=0), target_error=0.1)


def test_the_same_model_everywhere(everywhere, tmp_path):
    zarr.create_array(tmp_path / "x", data=oracle.bumps((64, 60, 56)), chunks=(16, 12, 14))
    tt.config(task_bytes=2**16, block_bytes=2**18)
    first, *others = everywhere(lambda: tt.tucker(tmp_path / "x", target_error=0.01))
    for other in others:
        np.testing.assert_array_equal(other.core, first.core)


def test_passes_that_were_made_are_not_made_again():
    class Journal(dict):
        put = dict.__setitem__

    x, journal = beyond_memory(oracle.bumps((64, 60, 56))), Journal()
    with engine.journalling(journal):
        first, made = tt.tucker(x, target_error=0.01), passes_made(x)
    with engine.journalling(journal):
        np.testing.assert_array_equal(tt.tucker(x, target_error=0.01).core, first.core)
    assert passes_made(x) == pytest.approx(2 * made - 1)


@pytest.mark.parametrize("chunks", [8, (1, 50, 40), (60, 50, 2)])
@pytest.mark.parametrize("spike", [0, 150])
def test_given_ranks_take_three_passes(chunks, spike):
    data = oracle.planted((60, 50, 40), (20, 20, 20), 0.3, decay=0.7)
    data[7, 8, 9] += spike
    model = tt.tucker(x := beyond_memory(data, chunks), (4, 5, 3))
    assert model.relative_error == pytest.approx(error_of(model, data))
    assert model.residual <= 1.002**2 * oracle.residual(data, (4, 5, 3), 12)
    assert model.passes == int(passes_made(x)) <= 3


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        (
            np.random.default_rng(0).normal(size=(9, 9, 9)),
            {"target_error": 0.01},
            tt.DataError,
            "smaller than",
        ),
        (np.ones((9, 9)), {}, tt.ConfigError, "either ranks"),
        (np.ones((9, 9)), {"ranks": 1, "target_error": 0.1}, tt.ConfigError, "either ranks"),
        (np.ones((9, 9)), {"target_error": 5}, tt.ConfigError, "between 0 and 1"),
        (np.ones((9, 9)), {"target_error": np.nan}, tt.ConfigError, "between 0 and 1"),
        (np.ones((9, 9)), {"target_error": 0.1, "tol": 0}, tt.ConfigError, "given ranks"),
        (np.ones((9, 9), "f4"), {"target_error": 1e-8}, tt.ConfigError, "float32"),
        (np.ones(9), {"target_error": 0.1}, tt.DataError, "two modes"),
        (np.zeros((9, 9)), {"target_error": 0.1}, tt.DataError, "no non-zero"),
        (np.where(np.eye(9), np.nan, 0), {"target_error": 0.1}, tt.DataError, "no non-zero"),
        (np.full((9, 9), np.nan), {"target_error": 0.1}, tt.DataError, "missing"),
        (np.where(np.eye(9), np.inf, 1), {"target_error": 0.1}, tt.DataError, "infinite"),
    ],
)
@pytest.mark.parametrize("stored", [False, True])
def test_what_cant_be_compressed_is_refused(data, options, error, words, stored):
    with pytest.raises(error, match=words):
        tt.tucker(beyond_memory(data, 3) if stored else data, **options)
