import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.decompose.losses import NegativeBinomial
from tensorthaw.decompose.operands import parts
from tensorthaw.decompose.sharded import passes
from tensorthaw.decompose.sharded.factors import Pooled
from tensorthaw.decompose.sharded.scratch import Scratch
from tensorthaw.decompose.sharded.sweeps import Sweeps
from tests.oracles.long_logs import SMALL_TASKS, long_log


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "log.zarr"
    with tt.config(**SMALL_TASKS):
        tt.ingest_events(long_log(30_000), path, modes=["user", "item"], time="time", resolution="1w")
    return path


@pytest.fixture
def x(store):
    tt.config(**SMALL_TASKS)
    return tt.open_tensor(store)


@pytest.fixture(scope="module")
def rare_store(tmp_path_factory):
    """Each of its blocks touches under half of the labels."""
    path, log = tmp_path_factory.mktemp("rare") / "log.zarr", long_log(6000, 10**6)
    with tt.config(segment_entries=1500, chunk_entries=700):
        tt.ingest_events(log, path, modes=["user", "item"], time="time", resolution="5d")
    return path


@pytest.fixture
def rare(rare_store):
    tt.config(model_labels=2000, task_bytes=2**16, block_entries=1700)
    return tt.open_tensor(rare_store)


def whole(factor, scratch):
    return factor if isinstance(factor, np.ndarray) else np.vstack([it for _, it in factor.read(scratch)])


def started(x, scratch, rank=3):
    """Sweeps from random factors, and those factors."""
    rng, heavy = np.random.default_rng(0), np.arange(0, 900, 3)
    start = [Pooled(size, heavy, rng.random((len(heavy) + 1, rank))) for size in x.shape[:2]]
    start.append(rng.random((x.shape[2], rank)))
    sharded = passes.ShardedPasses(x.source, [0, 1], rank, scratch, np.float64)
    rows = [it.at(np.arange(it.size)) for it in start[:2]]
    return Sweeps(sharded, start, np.ones(rank), range(3)), [*rows, start[2]]


@pytest.mark.parametrize("poisson", [True, False])
def test_sweeps_are_those_of_whole_factors(x, monkeypatch, poisson):
    monkeypatch.setattr(passes, "_LEAST_WAVE", 1)
    coords, values = x.block().coords, x.block().values
    with tt.threads(1), Scratch.open() as scratch:
        sweeps, factors = started(x, scratch)
        weights = np.ones(3)
        for _ in range(2):
            sweeps.expectation_maximization() if poisson else sweeps.least_squares([False] * 3, {})
            terms = weights * np.prod([it[at] for it, at in zip(factors, coords, strict=True)], axis=0)
            counts = terms * (values / terms.sum(axis=1))[:, None]
            for mode in range(3):
                sums, others = np.zeros_like(factors[mode]), [k for k in range(3) if k != mode]
                products = values[:, None] * np.prod([factors[k][coords[k]] for k in others], axis=0)
                np.add.at(sums, coords[mode], counts if poisson else products)
                gram = np.prod([factors[k].T @ factors[k] for k in others], axis=0)
                factors[mode] = sums / counts.sum(axis=0) if poisson else np.linalg.solve(gram, sums.T).T
            weights = counts.sum(axis=0) if poisson else weights
        assert len(sweeps.factors[0].shards) > 1
        for ours, expected in zip(sweeps.factors, factors, strict=True):
            np.testing.assert_allclose(whole(ours, scratch), expected, rtol=1e-5, atol=1e-7)


def test_a_block_gets_and_returns_only_the_rows_that_it_touches(x, monkeypatch):
    tt.config(task_bytes=2**18)
    touched = sum(len(it) for k in range(len(x.source)) for it in x.source.read(k).occupied()[:2])
    labels, written, put = sum(x.shape[:2]), [], Scratch.put
    assert touched < len(x.source) * labels * 0.6
    with Scratch.open() as scratch:
        sweeps, _ = started(x, scratch)
        sweeps.expectation_maximization()
        monkeypatch.setattr(Scratch, "put", lambda *given: written.append(len(given[1])) or put(*given))
        sweeps.expectation_maximization()
    assert sum(written) == 2 * touched + 2 * labels


@pytest.mark.parametrize("options", [{"loss": "poisson"}, {}, {"nonnegative": True, "transform": "log1p"}])
def test_cp_reaches_the_fit_that_it_does_in_one_piece(x, tmp_path, options):
    with tt.config(scratch=tmp_path):
        ours = tt.cp(x, 3, tol=1e-5, **options)
    assert not list(tmp_path.iterdir())
    with tt.config(model_labels=10**6, task_bytes=2**28):
        best = tt.cp(x, 3, **options)
        again = tt.cp(x, 3, init=ours, max_iter=1, **options)
    assert ours.converged
    assert ours.objective == pytest.approx(best.objective, rel=2e-3)
    assert (ours.objective, ours.fit) == pytest.approx((again.objective, again.fit), rel=1e-3)
    assert ours.axes[0].values.tolist() == x.axes[0][:].tolist()


def started_fit(x, **options):
    start = [np.random.default_rng(0).random((size, 2)) for size in x.shape]
    return tt.cp(x, 2, init=start, max_iter=2, tol=0, **options)


@pytest.mark.parametrize(
    "result",
    [
        lambda x: started_fit(x).loadings[0],
        lambda x: started_fit(x, loss="poisson", prior=0.1).loadings[1],
        lambda x: started_fit(x, loss="poisson", exposure=np.arange(x.shape[0])[:, None, None] % 3).loadings[
            0
        ],
        lambda x: (
            started_fit(x, loss=NegativeBinomial(2.0), exposure=np.arange(x.shape[1])[:, None] % 3).weights
        ),
        lambda x: np.abs(tt.tucker(x, (2, 2, 2), max_iter=2, tol=0).core),
        lambda x: [it.score for it in tt.select_rank(x, 1, loss="gaussian").scores],
    ],
)
def test_other_fits_work_on_the_rows_that_a_block_touches(rare, monkeypatch, result):
    x = rare
    with tt.config(model_labels=10**6):
        expected = result(x)
    sent, on_rows = [], parts._on_rows
    monkeypatch.setattr(parts, "_on_part", None)
    monkeypatch.setattr(parts, "_on_rows", lambda *given: sent.append(given[0][1]) or on_rows(*given))
    np.testing.assert_allclose(result(x), expected, rtol=1e-5, atol=1e-9)
    most = max(len(x.source.read(k).occupied()[0]) for k in range(len(x.source)))
    assert 0 < max(len(rows[0]) for task in sent for rows in task if rows) <= most < x.shape[0]


@pytest.mark.parametrize("fit", [started_fit, lambda x: tt.cp(x, 2, loss="poisson", max_iter=1, tol=0)])
def test_the_same_bits_everywhere(rare, everywhere, fit):
    first, *others = everywhere(lambda: fit(rare))
    with tt.config(kept_bytes=0):
        others.append(fit(rare))
    assert parts.Parts(rare.source, None)._touched()
    for other in others:
        assert all(map(np.array_equal, first.loadings, other.loadings))


def test_sharded_sweeps_through_an_object_store(rare, s3):
    x = rare
    with tt.config(scratch=f"{s3.url}/scratch"):
        remote = tt.cp(x, 2, loss="poisson", max_iter=1, tol=0)
    assert s3.requests
    assert not s3.fs.find(s3.url)
    assert all(map(np.array_equal, remote.loadings, tt.cp(x, 2, loss="poisson", max_iter=1, tol=0).loadings))


def test_a_scratch_folder_that_a_worker_lacks_is_named(tmp_path):
    with pytest.raises(tt.ConfigError, match="not where a worker can see it"):
        Scratch(str(tmp_path / "elsewhere")).put(np.ones(3))
