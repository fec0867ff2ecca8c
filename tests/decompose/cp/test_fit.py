import numpy as np
import pytest
import tensorly as tl
import xarray as xr

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.decompose.cp.fit import suggest_options
from tensorthaw.decompose.cp.solver import Solver
from tests.oracles import cp as oracle


def dense(model):
    return tl.cp_to_tensor(model.to_tensorly())


def random_case(shape, rank, missing=0.0):
    generator = np.random.default_rng(len(shape))
    array = generator.poisson(1.5, shape).astype(float)
    array[generator.random(shape) < missing] = np.nan
    return array, [generator.exponential(size=(size, rank)) for size in shape]


@pytest.mark.parametrize("form", oracle.FORMS)
@pytest.mark.parametrize("shape", [(9, 12), (7, 8, 9), (4, 5, 6, 4)])
@pytest.mark.parametrize(("loss", "slow"), [("gaussian", oracle.als), ("poisson", oracle.poisson_em)])
def test_iterations_equal_the_textbook(form, shape, loss, slow):
    array, start = random_case(shape, 3)
    model = tt.cp(oracle.stored(array, form), 3, loss=loss, init=start, max_iter=6, tol=0)
    expected = oracle.full(slow(array, start, 6))
    assert model.n_iter == 6
    assert np.allclose(dense(model), expected, atol=1e-7)
    assert model.fit == pytest.approx(1 - np.linalg.norm(array - expected) / np.linalg.norm(array))
    objective = oracle.deviance(array, expected) if loss == "poisson" else np.sum((array - expected) ** 2)
    assert model.objective == pytest.approx(objective)


@pytest.mark.parametrize("form", ["dense", "dense blocks"])
@pytest.mark.parametrize(("loss", "slow"), [("gaussian", oracle.als), ("poisson", oracle.poisson_em)])
def test_missing_entries_are_left_out(form, loss, slow):
    array, start = random_case((7, 8, 9), 3, missing=0.3)
    model = tt.cp(oracle.stored(array, form), 3, loss=loss, init=start, max_iter=5, tol=0)
    expected = oracle.full(slow(array, start, 5))
    assert np.allclose(dense(model), expected, atol=1e-7)
    assert model.fit == pytest.approx(1 - np.sqrt(np.nansum((array - expected) ** 2) / np.nansum(array**2)))


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"loss": "poisson"}])
def test_planted_components_are_found(options):
    array, factors = oracle.planted_counts(0, (30, 40, 50), 4, 100_000)
    model = tt.cp(oracle.stored(array, "sparse"), 4, **options)
    assert oracle.congruence(model.factors, factors) > 0.98
    assert model.converged
    assert np.all(np.diff(model.weights) <= 0)
    assert all(np.allclose(np.linalg.norm(factor, axis=0), 1) for factor in model.factors)
    assert not options or min(factor.min() for factor in model.factors) >= 0


def test_a_nonnegative_fit_meets_the_optimality_conditions():
    array = np.random.default_rng(0).normal(0.3, 1, (8, 9, 10))
    model = tt.cp(array, 3, nonnegative=True, tol=1e-14, max_iter=5000)
    for mode, factor in enumerate(model.factors):
        gradient = oracle.mttkrp(dense(model) - array, model.factors, mode)
        assert gradient.min() > -1e-5
        assert np.abs(gradient * factor).max() < 1e-5


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"loss": "poisson"}])
@pytest.mark.parametrize("shape", [(2, 3, 30), (1, 1, 5), (6, 5, 1)])
def test_a_rank_above_the_sizes_fits_exactly(options, shape):
    array = np.random.default_rng(0).poisson(4, shape) + 1.0
    assert tt.cp(array, 12, **options).fit > 0.995


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"loss": "poisson"}])
def test_the_data_s_unit_changes_nothing(scale, options):
    array, _ = oracle.planted_counts(1, (10, 11, 12), 2, 5000)
    assert tt.cp(array * scale, 2, **options).fit == pytest.approx(tt.cp(array, 2, **options).fit, abs=1e-4)


@pytest.mark.parametrize(
    ("transform", "function"), [("log1p", np.log1p), ("binary", lambda a: 1.0 * (a > 0))]
)
def test_a_transform_equals_transforming_first(transform, function):
    array, _ = oracle.planted_counts(2, (10, 11, 12), 2, 5000)
    model = tt.cp(oracle.stored(array, "sparse"), 2, transform=transform)
    assert model.fit == pytest.approx(tt.cp(oracle.stored(function(array), "sparse"), 2).fit)


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_rates_do_not_show_the_windows_lengths(loss):
    steady = np.einsum("i,j,k->ijk", [1.0, 2, 3], [1.0, 4], np.ones(100))
    coarse = tt.open_tensor(steady).coarsen(tt.Partition([0, 1, 10, 40, 100]))
    assert np.allclose(dense(tt.cp(coarse, 1, loss=loss, rates=True)), steady[..., :4])
    assert np.allclose(dense(tt.cp(coarse, 1, loss=loss)), coarse.load())


def test_the_suited_options_follow_the_data():
    generator = np.random.default_rng(0)
    counts, _ = oracle.planted_counts(0, (30, 30, 30), 5, 100_000)
    bursts = (generator.random(counts.shape) < 0.03) * generator.geometric(0.1, counts.shape)
    found = [
        tuple(suggest_options(oracle.stored(a, "sparse")).values())
        for a in (counts, bursts, counts / 7, counts - 1)
    ]
    assert found == [
        ("poisson", True, None, 1),
        ("poisson", True, "log1p", 1),
        ("poisson", True, None, pytest.approx(1 / 7)),
        ("gaussian", False, None, None),
    ]


def test_empty_slices_cost_nothing():
    generator = np.random.default_rng(0)
    shape = (10**7, 10**7, 315_000_000)
    places = [np.sort(generator.choice(size, 6, replace=False)) for size in shape]
    array = oracle.full([generator.random((6, 2)) for _ in shape])
    coords = [
        place[index] for place, index in zip(places, np.indices(array.shape).reshape(3, -1), strict=True)
    ]
    x = tt.Tensor.of(SparseBlock.of(coords, array.ravel(), shape))
    model = tt.cp(x, 2)
    assert model.fit > 0.9999
    assert model.factors[2].shape == (shape[2], 2)
    assert np.allclose(model.rows(2, np.array([places[2][3], 0])), [model.loadings[2][3], [0, 0]])
    assert tt.corcondia(x, model) > 99


def test_the_same_seed_gives_the_same_bits_everywhere(everywhere):
    array, _ = oracle.planted_counts(3, (12, 13, 14), 3, 3000)
    for form, iterations in (("sparse", 100), ("sparse slabs", 4)):
        x = oracle.stored(array, form)
        first, *others = everywhere(
            lambda x=x, n=iterations: tt.cp(x, 3, loss="poisson", seed=5, max_iter=n, restarts=2)
        )
        for model in others:
            assert all(map(np.array_equal, model.factors, first.factors))


@pytest.mark.parametrize(("nbytes", "streams"), [(2**28 + 1, False), (2**50, True)])
def test_blocks_are_read_again_only_if_they_do_not_fit(nbytes, streams):
    array, start = random_case((7, 8, 9), 2)
    x, reads = oracle.stored(array, "sparse blocks"), []
    x.source.nbytes = nbytes
    counted = x.map(lambda block: (reads.append(1), block)[1])
    model = tt.cp(counted, 2, init=start, max_iter=20, tol=0)
    assert np.allclose(dense(model), oracle.full(oracle.als(array, start, 20)))
    assert (len(reads) > 20 * len(x.source)) == streams


@pytest.mark.parametrize(("loss", "passes"), [("poisson", 1), ("gaussian", 2)])
def test_an_iteration_takes_the_fewest_passes(loss, passes):
    array, start = random_case((7, 8, 9), 2)
    x, reads, counts = oracle.stored(array, "sparse slabs"), [], []
    x.source.nbytes = 2**50
    for iterations in (1, 11):
        reads.clear()
        counted = x.map(lambda block: (reads.append(1), block)[1])
        tt.cp(counted, 2, loss=loss, init=start, max_iter=iterations, tol=0)
        counts.append(len(reads))
    assert counts[1] - counts[0] == 10 * passes * len(x.source)


@pytest.mark.parametrize("form", ["dense blocks", "sparse slabs"])
@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"loss": "poisson"}])
def test_a_large_fit_starts_from_a_sample_and_equals_the_one_in_memory(form, options):
    array, factors = oracle.planted_counts(0, (20, 25, 600), 3, 300_000)
    exact = tt.cp(array, 3, **options)
    x, whole = oracle.stored(array, form), oracle.stored(array, form.split()[0])
    x.source.nbytes = whole.source.nbytes
    tt.config(task_bytes=x.source.nbytes // 3)
    model = tt.cp(x, 3, **options)
    assert model.objective == pytest.approx(exact.objective, rel=1e-5)
    assert np.allclose(dense(model), dense(tt.cp(whole, 3, **options)), atol=1e-6)
    assert oracle.congruence(model.factors, factors) > 0.98
    assert tt.select_rank(x, 5, **options).rank == 3


def test_amino_acids(shared):
    array = np.load(shared / "amino.npy")
    model = tt.cp(array, 3, seed=0)
    assert 1 - model.fit == pytest.approx(0.02505, abs=5e-6)
    assert sorted(250 + model.factors[1].argmax(axis=0)) == [286, 305, 358]
    assert tt.corcondia(array, model) > 99
    assert [tt.autoten(array, 5, seed=seed).rank for seed in range(2)] == [3, 3]
    assert tt.select_rank(array, 6).rank == 3


def test_land_is_not_read_as_cold_sea(shared):
    path = shared / "ersstv5_2010-2020.nc"
    array = xr.load_dataset(path)["sst"].values[:24].astype(float)
    model = tt.cp(array, 3, restarts=1, max_iter=30)
    assert model.fit == pytest.approx(
        1 - np.sqrt(np.nansum((array - dense(model)) ** 2) / np.nansum(array**2))
    )
    assert model.fit > 0.9


@pytest.mark.parametrize("options", [{}, {"loss": "poisson"}])
def test_the_flights_components_show_the_hubs(flights, options):
    model = tt.cp(flights, 4, **options)
    found = {model.top(0, r, 1)[0][0]: {label for label, _ in model.top(1, r, 5)} for r in range(4)}
    hubs = {
        "DL": {"ATL"},
        "UA": {"ORD", "IAH", "SFO"},
        "AA": {"DFW", "MIA"},
        "US": {"CLT"},
        "B6": {"FLL", "MCO"},
    }
    assert sum(bool(hubs.get(carrier, set()) & places) for carrier, places in found.items()) >= 3


@pytest.mark.parametrize(
    ("array", "options", "error", "message"),
    [
        (-np.ones((2, 2, 2)), {"loss": "poisson"}, tt.DataError, "negative values, down to -1"),
        (np.full((2, 2, 2), np.inf), {}, tt.DataError, "infinite"),
        (np.full((2, 2, 2), 1e308), {}, tt.DataError, "too large"),
        (np.full((2, 2, 2), np.nan), {}, tt.DataError, "no non-zero"),
        (np.zeros((2, 2, 2)), {}, tt.DataError, "no non-zero"),
        (np.ones(3), {}, tt.DataError, "two modes"),
        (np.ones((2, 2)), {"loss": "poison"}, tt.ConfigError, 'Did you mean "poisson"'),
        (np.ones((2, 2)), {"transform": "log"}, tt.ConfigError, "log1p"),
        (np.ones((2, 2)), {"rank": 0}, tt.ConfigError, "at least 1"),
        (np.ones((2, 2)), {"rank": 10**6}, tt.ConfigError, "limit"),
        (np.ones((2, 2)), {"tol": -1}, tt.ConfigError, "tol"),
        (np.ones((2, 2)), {"init": [np.ones((3, 1))] * 2}, tt.ConfigError, "init"),
    ],
)
def test_bad_input_is_named(array, options, error, message):
    with pytest.raises(error, match=message):
        tt.cp(array, **({"rank": 1} | options))


@pytest.mark.parametrize(
    "flags", [[False] * 3, [True] * 3, [True, False, True], np.array([False, True, True])]
)
def test_each_mode_is_constrained_as_asked(flags):
    generator = np.random.default_rng(0)
    factors = [generator.normal(size=(size, 2)) for size in (8, 9, 10)]
    factors = [np.abs(factor) if flag else factor for factor, flag in zip(factors, flags, strict=True)]
    model = tt.cp(oracle.full(factors) + 0.01 * generator.normal(size=(8, 9, 10)), 2, nonnegative=flags)
    assert [factor.min() >= 0 for factor in model.factors] == list(flags)
    assert oracle.congruence(model.factors, factors) > 0.99


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (tt.cp, {"nonnegative": [True, False]}, "one of them for each mode"),
        (tt.select_rank, {"nonnegative": "no"}, "must be True, False"),
        (tt.cp, {"rates": "no"}, "must be True or False"),
        (tt.cp, {"value_unit": 0}, "above 0"),
        (tt.cp, {"restarts": 10**12}, "limit is 10,000"),
        (tt.cp, {"max_iter": 10**12}, "limit is 1,000,000,000"),
        (tt.autoten, {"restarts": 10**12}, "limit is 10,000"),
        (tt.autoten, {"repeats": 10**12}, "limit is 10,000"),
        (tt.autoten, {"max_iter": 10**12}, "limit is"),
        (tt.tucker, {"max_iter": 10**12}, "limit is"),
    ],
)
def test_an_option_out_of_bounds_is_refused(function, options, message):
    with pytest.raises(tt.ConfigError, match=message):
        function(np.ones((3, 3, 3)), 2, **options)


def test_log1p_is_of_the_values_over_their_unit():
    array, _ = random_case((5, 6, 7), 2)
    assert np.allclose(dense(tt.cp(array / 8, 1, transform="log1p")), dense(tt.cp(np.log1p(array / 8), 1)))
    model = tt.cp(array / 8, 1, transform="log1p", value_unit=1 / 8)
    assert np.allclose(dense(model), dense(tt.cp(np.log1p(array), 1)))


def test_top_takes_a_mode_by_name():
    model = tt.cp(random_case((5, 6, 7), 2)[0], 2)
    assert model.top("mode_1", 0) == model.top(1, 0) == model.top(-2, 0)
    for wrong in (("mode_3", 0), (3, 0), (1, 2), (1, "first")):
        with pytest.raises(tt.ConfigError):
            model.top(*wrong)


def test_columns_that_are_clipped_and_revived_stay_in_range():
    x, scales = tt.open_tensor(-np.ones((4, 4, 4))), (1, 1e100, 1e-100)
    found = Solver.of(x, "gaussian", nonnegative=True).sweeps([np.full((4, 2), it) for it in scales], 1, 0)
    assert all(1e-40 < factor.min() <= factor.max() < 1e40 for factor in found.factors)
