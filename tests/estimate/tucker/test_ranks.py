import numpy as np
import pytest
import sparse

import tensorthaw as tt
from tensorthaw.estimate.tucker import ranks as module
from tests.oracles import tucker as oracle

SHAPE = (70, 80, 60)


def counts(seed=0):
    """Poisson counts of three components, most of them zero."""
    random = np.random.default_rng(seed)
    return random.poisson(0.5 * np.einsum("ir,jr,kr->ijk", *(random.gamma(0.4, 1, (n, 3)) for n in SHAPE)))


@pytest.mark.parametrize(
    ("shape", "ranks"), [(SHAPE, (3, 5, 4)), (SHAPE, (1, 1, 1)), ((22, 20, 24, 20), (2, 3, 4, 3))]
)
def test_planted_ranks_are_found_under_noise_as_large_as_the_signal(shape, ranks):
    found = [tt.search_ranks(oracle.planted(shape, ranks, 1, k), 6, samples=50, seed=k) for k in range(10)]
    assert sum(search.best == ranks for search in found) >= 9
    assert {type(rank) for rank in found[0].best} == {int}


@pytest.mark.parametrize(
    ("data", "ranks"),
    [
        (oracle.planted(SHAPE, (2, 4, 3)), (2, 4, 3)),
        (oracle.planted((300, 200), (3, 3), 0.05), (3, 3)),
        (oracle.planted((100, 1, 90), (2, 1, 2), 0.05), (2, 1, 2)),
        (1e4 + oracle.planted(SHAPE, (2, 2, 2), 0.5), (3, 3, 3)),
        (oracle.with_gaps(oracle.planted((40, 40, 40), (3, 2, 3), 0.3), 0.4), (3, 2, 3)),
        (sparse.COO(counts()), (3, 3, 3)),
        (counts(), (3, 3, 3)),
    ],
    ids=["no noise", "matrix", "a mode of one", "offset", "gaps", "sparse", "mostly zeros"],
)
def test_other_kinds_of_structure(data, ranks):
    assert tt.search_ranks(data, 6).best == ranks


def test_noisy_slices_add_no_components():
    for seed in range(5):
        random = np.random.default_rng([seed, 1])
        scales = np.einsum("i,j,k", *(random.lognormal(0, 0.5, size) for size in SHAPE))
        data = oracle.planted(SHAPE, (3, 4, 3), seed=seed) + 0.3 * scales * random.standard_normal(SHAPE)
        assert tt.search_ranks(data, 8, seed=seed).best == (3, 4, 3)


NOISES = {
    "gaussian": lambda random: random.standard_normal(SHAPE),
    "mean": lambda random: 5 + random.standard_normal(SHAPE),
    "constant": lambda random: np.full(SHAPE, random.random()),
    "cauchy": lambda random: random.standard_cauchy(SHAPE),
    "skewed": lambda random: random.lognormal(0, 2, SHAPE),
    "uneven": lambda random: random.standard_normal(SHAPE) * random.lognormal(0, 1.5, (SHAPE[0], 1, 1)),
    "symmetric": lambda random: (half := random.standard_normal((30, 30, 20))) + half.swapaxes(0, 1),
    "gaps": lambda random: oracle.with_gaps(3 + random.standard_normal((20, 20, 20)), 0.4),
    "sparse": lambda random: sparse.random(SHAPE, density=0.02, random_state=random),
    "scattered": lambda random: sparse.random((900, 900, 10**5), nnz=500, random_state=random),
}


@pytest.mark.parametrize("kind", NOISES)
def test_pure_noise_has_no_structure(kind):
    for seed in range(4):
        search = tt.search_ranks(NOISES[kind](np.random.default_rng(seed)), 5, samples=40, seed=seed)
        assert search.best is None
        assert search.reason.startswith("No structure")


def test_the_table_holds_the_whole_tensors_residuals_not_the_samples():
    data = oracle.waves((120, 100, 110), 9)
    search, *others = (tt.search_ranks(data, (6, 5, 7), samples=30, seed=seed) for seed in range(6))
    mean = sum(each.table for each in (search, *others)) / 6
    assert search.table.index.names == ["mode_0", "mode_1", "mode_2"]
    assert (len(search.table), search.entries_read, search.bytes_read) == (210, 30**3, 8 * 30**3)
    for ranks in (2, 2, 2), (6, 5, 7), (3, 5, 4):
        model, row = tt.tucker(data, ranks), mean.loc[ranks]
        assert row["residual"] == pytest.approx(model.residual, rel=0.06)
        assert row["relative_error"] == pytest.approx(1 - model.fit, rel=0.04)
        assert row["parameters"] == model.core.size + sum(factor.size for factor in model.factors)
    assert "largest allowed" in search.reason


def test_the_table_of_noise_is_not_overfitted():
    data = np.random.default_rng(0).standard_normal((150, 150, 150))
    assert tt.search_ranks(data, 8, samples=24).table["residual"].min() > 0.95


def test_the_table_of_a_sparse_store(flights):
    search = tt.search_ranks(flights, 5)
    assert search.best is not None
    for ranks in (2, 3, 2), (5, 5, 5):
        assert search.table["residual"][ranks] == pytest.approx(tt.tucker(flights, ranks).residual, rel=0.02)


def test_a_large_sparse_tensor_is_judged_by_some_of_its_slices(monkeypatch):
    data = sparse.COO(counts())
    monkeypatch.setattr(module, "_VALIDATION_ENTRIES", data.nnz * 2 // 3)
    assert tt.search_ranks(data, 5).best == (3, 3, 3)


def test_the_least_ranks_for_a_target_error():
    search = tt.search_ranks(oracle.planted(SHAPE, (3, 4, 3), 0.02), 6, target_error=0.03)
    assert search.for_target == (3, 4, 3)
    assert search.least_ranks(0.001) is None
    with pytest.raises(tt.ConfigError, match="target_error"):
        search.least_ranks(5)


def test_the_same_search_everywhere(everywhere):
    data = oracle.planted(SHAPE, (3, 4, 3), 0.5)
    first, *others = everywhere(lambda: tt.search_ranks(data, 5, samples=30))
    assert all(other.table.equals(first.table) and other.best == first.best for other in others)


def test_what_no_sample_can_answer_is_refused():
    with pytest.raises(tt.ConfigError, match="too few"):
        tt.search_ranks(np.ones(SHAPE), 10, samples=20)
    with pytest.raises(tt.DataError, match="mostly zeros"):
        tt.search_ranks(counts(), 3, samples=20)


def test_a_faint_component_is_found_at_the_second_look():
    random = np.random.default_rng(0)
    core = np.linalg.qr(random.standard_normal((6, 5)))[0].T * [[300], [300], [300], [300], [25]]
    factors = [np.linalg.qr(random.standard_normal((80, rank)))[0] for rank in (5, 2, 3)]
    signal = np.einsum("abc,ia,jb,kc->ijk", core.reshape(5, 2, 3), *factors, optimize=True)
    found = [tt.search_ranks(signal + random.standard_normal(signal.shape), 10).best for _ in range(6)]
    assert found.count((5, 2, 3)) >= 5
