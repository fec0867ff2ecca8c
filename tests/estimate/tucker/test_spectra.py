"""Estimates from each mode's fibres: the ratio of compression, and ranks too high for a sub-tensor."""

import functools
import json
import math
import tracemalloc

import numpy as np
import pytest
import scipy.fft
import zarr

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.errors import BudgetError, ConfigError, DataError
from tensorthaw.estimate import costs
from tensorthaw.estimate.tucker import ranks as rank_search
from tensorthaw.jobs.steps import Tucker
from tensorthaw.sizes import Size
from tensorthaw.synthetic.virtual import VirtualStore


def field(shape, scales, seed=0):
    """Its spectrum falls by e over that many wave numbers of each mode."""
    waves = np.sqrt(
        sum(np.ix_(*((np.arange(n) / scale) ** 2 for n, scale in zip(shape, scales, strict=True))))
    )
    return scipy.fft.idctn(np.random.default_rng(seed).standard_normal(shape) * np.exp(-waves)).astype("f4")


def best_ratio(data, error):
    """By trying every corner of the full higher-order SVD's core."""
    core = data.astype(float)
    for mode in range(data.ndim):
        rows = np.moveaxis(core, mode, 0).reshape(data.shape[mode], -1)
        directions = np.linalg.eigh(rows @ rows.T)[1][:, ::-1]
        core = np.moveaxis(np.tensordot(directions, core, (0, mode)), 0, mode)
    kept = functools.reduce(np.cumsum, range(data.ndim), core**2)
    ranks = np.indices(data.shape) + 1
    sizes = ranks.prod(axis=0) + np.tensordot(data.shape, ranks, 1)
    return data.size / sizes[kept >= (1 - error**2) * kept.max()].min()


def stored(data, chunks):
    return zarr.create_array({}, data=data, chunks=chunks, compressors=None)


@pytest.mark.parametrize(
    ("shape", "scales", "chunks"),
    [((160, 150, 140), (3, 3, 3), (8, 8, 7)), ((1600, 40, 40), (10, 2, 2), (1, 40, 40))],
)
def test_the_ratio_is_foreseen_from_a_twentieth_of_a_store(shape, scales, chunks):
    data = field(shape, scales)
    with tt.config(sample_bytes=2**17):
        estimate = tt.estimate_compression(stored(data, chunks), 0.01)
    assert estimate.bytes_read < data.nbytes / 20
    assert 1 / 1.5 < estimate.value / (truth := best_ratio(data, 0.01)) < 1.5
    assert estimate.interval[0] < truth < estimate.interval[1]


def test_a_long_smooth_mode_is_not_judged_by_a_short_run():
    data = np.cos(np.outer(np.linspace(0, 3, 40_000), range(4))) @ np.random.default_rng(0).normal(
        size=(4, 16)
    )
    tt.config(sample_bytes=2**14)
    assert tt.estimate_compression(stored(data, (40, 16)), 0.01).ranks == (4, 4)


def test_a_sample_of_few_chunks_says_that_it_may_be_far_off():
    data = field((64, 64, 64), (1, 1, 1))
    data[:, :32] *= 0.01
    data[32:, :, 32:] += 0.3 * field((32, 64, 32), (2, 4, 2), seed=1)
    estimate = tt.estimate_compression(stored(data, (16,) * 3), 0.02, max_bytes=data.nbytes // 5)
    assert estimate.interval[0] < best_ratio(data, 0.02) < estimate.interval[1]
    assert "few places" in estimate.notes[0]


def test_noise_counts_once_and_cannot_be_compressed():
    x = tt.open_tensor(VirtualStore((90, 80, 70), (3, 5, 4), noise=0.1)).load()
    tt.config(sample_bytes=x.nbytes // 2)
    assert tt.estimate_compression(x, 0.11).ranks == (3, 5, 4)
    hopeless = tt.estimate_compression(x, 0.001)
    assert (hopeless.method, hopeless.value < 1) == ("fibres", True)
    assert "no model" in hopeless.describe()


@pytest.mark.parametrize("sampled", [False, True])
def test_the_ratio_counts_masks_the_datas_type_and_the_preprocessing(sampled):
    data = field((60, 50, 40), (2, 2, 2))
    masked, counts = data.copy(), np.rint(1000 * data / data.std()).astype("i2")
    masked[:, 10:25, 5:20] = np.nan
    tt.config(sample_bytes=counts.nbytes - 1 if sampled else 2**20)
    for x in masked, counts, tt.open_tensor(data).centre(0):
        estimate, reached = tt.estimate_compression(x, 0.05), tt.tucker(x, target_error=0.05).compression
        assert estimate.method == ("fibres" if sampled else "exact")
        assert estimate.value == pytest.approx(reached, rel=0.3 * sampled)


def test_what_cannot_be_sampled_is_refused():
    with pytest.raises(ConfigError, match="target_error"):
        tt.estimate_compression(np.ones((9, 9)), 1)
    with pytest.raises(DataError, match="mostly zeros"):
        tt.estimate_compression(np.zeros((9, 9)), 0.1, max_bytes=500)
    with pytest.raises(DataError, match="missing"):
        tt.estimate_compression(np.full((9, 9), np.nan), 0.1, max_bytes=500)
    with pytest.raises(BudgetError, match="max_bytes is 1,000"):
        tt.estimate_compression(VirtualStore((999,) * 3, (2, 2, 2)), 0.1, max_bytes=1000)


def test_the_command_prints_the_ratio(tmp_path, capsys):
    np.save(tmp_path / "x.npy", data := field((40, 30, 20), (2, 2, 2)))
    assert (
        main(["estimate", str(tmp_path / "x.npy"), "--error", "0.05", "--out", str(tmp_path / "o"), "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(best_ratio(data, 0.05), rel=0.2)
    assert tt.load(tmp_path / "o")["compression"].target_error == 0.05


def test_ranks_too_high_for_a_sub_tensor_are_found_within_their_price(monkeypatch):
    x = tt.open_tensor(store := VirtualStore((100,) * 4, (4, 21, 9, 14), noise=0.5))
    monkeypatch.setattr(costs, "_FIBRE_ENTRIES", 2**19)
    price = costs.rank_search_cost(Size.of(x), [40] * 4, None, 3 * 10**7)
    tracemalloc.start()
    search = tt.search_ranks(x, 40, max_bytes=3 * 10**7, target_error=0.46)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (search.method, search.best) == ("fibres", (4, 21, 9, 14))
    assert peak < price.peak_memory
    assert search.bytes_read <= price.bytes_read
    assert search.table.loc[search.best, "residual"] == pytest.approx(store.residual, rel=0.05)
    assert np.abs(np.subtract(search.for_target, search.best)).max() <= 1
    low, high = tt.estimate_residual(x, 30, max_bytes=3 * 10**7).interval
    assert low < store.residual < high < 1.5 * low


def test_a_large_grid_keeps_the_best_model_of_each_size(monkeypatch):
    data = field((24, 22, 20), (2, 3, 2)) + np.random.default_rng(0).normal(0, 1e-6, (24, 22, 20))
    full = tt.search_ranks(data, 12)
    monkeypatch.setattr(rank_search, "MAX_GRID", 1000)
    short = tt.search_ranks(data, 12)
    assert len(short.table) < len(full.table) / 5 < math.prod([12] * 3)
    assert short.best in short.table.index
    assert short.frontier.equals(full.frontier)
    for error in 0.5, 0.2, 0.1:
        assert short.least_ranks(error) == full.least_ranks(error) is not None


def test_a_plan_gives_the_ratio_and_a_job_keeps_a_short_table(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(rank_search, "MAX_GRID", 100)
    np.save(tmp_path / "x.npy", data := field((40, 30, 20), (2, 2, 2)))
    steps = {
        "small": {"use": "tucker", "of": "x", "target_error": 0.05},
        "search": {"use": "ranks", "of": "x", "max_ranks": 8},
    }
    job = tmp_path / "job.yaml"
    job.write_text(json.dumps({"output": "out", "inputs": {"x": {"tensor": "x.npy"}}, "steps": steps}))
    assert main(["plan", str(job), "--json"]) == 0
    expected = json.loads(capsys.readouterr().out)["steps"][0]["compression"]
    assert "times smaller" in expected["text"]
    assert main(["run", str(job)]) == 0
    results = tt.load(tmp_path / "out")
    assert expected["value"] == pytest.approx(results["small"].compression, rel=0.2)
    assert results["search"].table.equals(tt.search_ranks(data, 8).table)
    assert len(results["search"].table) < 100


def test_a_plan_prices_what_the_calling_process_holds():
    size = Size(4 * 10**9, ("a", "b", "c"), (1000,) * 3, False, (100,) * 3, 250)
    assert Tucker(of="x", ranks=[20]).cost(size, []).client >= 8 * 3 * 1000 * 45**2
    tt.config(task_bytes=2**16, block_bytes=2**16, sample_bytes=2**16)
    estimate = tt.estimate_compression(VirtualStore((60,) * 3, (3, 3, 3), noise=0, chunks=(6,) * 3), 0.01)
    assert 8 * 60 * 3 * 3 < estimate.memory < 8 * 60**3
    assert "will hold about" in estimate.describe()


def test_ranks_near_the_modes_sizes_may_be_searched():
    store = VirtualStore((50, 45, 40), (6, 9, 4), noise=0.5)
    assert tt.search_ranks(store, 50).best == (6, 9, 4)
