"""Each step gives what the function behind it gives, and saves it."""

import json

import numpy as np
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.decompose.cp.fit import suggest_options
from tests.oracles.jobs import low_rank, read_csv, write_log

LOG = {"events": "log.csv", "modes": ["who", "what"], "time": "when"}


@pytest.fixture
def run(tmp_path):
    def run(steps, **inputs):
        for name, source in inputs.items():
            if isinstance(source, np.ndarray):
                np.save(tmp_path / f"{name}.npy", source)
                inputs[name] = {"tensor": f"{name}.npy"}
        report = {"report": {"use": "report", "of": list(steps)}}
        job = {"output": "out", "seed": 2, "inputs": inputs, "steps": steps | report}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        return tt.run_job(tmp_path / "job.yaml")["results"]

    write_log(tmp_path / "log.csv")
    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"method": "fixed", "widths": ["5d", 24]}, True),
        ({"method": "icebreaker", "utilities": "frobenius", "rank": 2, "restarts": 1}, False),
    ],
)
def test_cp_suits_the_data_at_the_chosen_level(run, out, settings, rates):
    steps = {
        "levels": {"use": "granularity", "of": "log", **settings},
        "model": {"use": "cp", "of": "levels", "rank": 2, "restarts": 3},
    }
    results = run(steps, log=LOG)
    x = tt.open_tensor(out / "log/events.zarr")
    best = tt.search_granularity(x, seed=2, **settings).best
    expected = tt.cp(best.apply(x), 2, seed=2, rates=rates, **suggest_options(best.apply(x)))
    assert xr.open_zarr(out / "levels/windows.zarr").edges.values.tolist() == best.partition.edges.tolist()
    assert (results["model"]["fit"], results["model"]["rates"]) == (expected.fit, rates)
    np.testing.assert_array_equal(xr.open_zarr(out / "model/model.zarr").factor_time, expected.factors[2])


def test_a_loss_that_is_given_comes_plain(run):
    steps = {"model": {"use": "cp", "of": "x", "rank": 2, "loss": "gaussian"}}
    counts = np.random.default_rng(0).poisson(1, (5, 6, 7))
    assert run(steps, x=counts)["model"]["fit"] == tt.cp(counts, 2, seed=2).fit


def test_autoten_picks_three_amino_acids_and_says_why(run, shared):
    steps = {"model": {"use": "cp", "of": "x", "rank": "autoten", "max_rank": 4}}
    model = run(steps, x={"tensor": str(shared / "amino.npy")})["model"]
    assert (model["rank"], round(1 - model["fit"], 4)) == (3, 0.025)
    assert "CORCONDIA" in model["reason"]


def test_several_modes_are_searched_at_once(run, out):
    board = np.kron([[1, 9], [9, 1]], np.ones((10, 15)))
    counts = np.random.default_rng(0).poisson(board[None] * np.ones((3, 1, 1)))
    levels = {"use": "granularity", "of": "x", "method": "changepoints", "mode": ["mode_1", -1]}
    results = run({"levels": levels, "model": {"use": "cp", "of": "levels", "rank": 2}}, x=counts)
    assert results["model"]["shape"] == [3, 2, 2]
    assert [row["end"] for row in read_csv(out / "levels/windows_1.csv")] == ["10", "20"]
    assert {(row["mode"], row["at"]) for row in read_csv(out / "levels/boundaries.csv")} == {
        ("mode_1", "10"),
        ("mode_2", "15"),
    }


def test_time_is_split_into_a_cycle(run):
    steps = {"days": {"use": "cycle", "of": "log"}, "model": {"use": "cp", "of": "days", "rank": 2}}
    assert run(steps, log=LOG)["model"]["shape"] == [4, 4, 20, 24]


def test_from_a_rank_search_through_an_estimate_to_the_exact_fit(run, out):
    x = low_rank((60, 50, 40), noise=0.3)
    steps = {
        "store": {"use": "convert", "of": "x", "chunks": 5},
        "search": {"use": "ranks", "of": "store", "max_ranks": 4},
        "estimate": {"use": "estimate", "of": "x", "ranks": "search", "samples": 30},
        "model": {"use": "tucker", "of": "store", "ranks": "estimate"},
    }
    results = run(steps, x=x)
    model, expected = results["model"], tt.estimate_residual(x, [2, 2, 2], samples=30, seed=2)
    assert results["search"]["best"] == model["ranks"] == [2, 2, 2]
    assert model["estimate"]["interval"] == list(expected.interval)
    assert model["residual"] == pytest.approx(0.09, rel=0.02)
    assert xr.open_zarr(out / "search/ranks.zarr").residual.shape == (4, 4, 4)
    saved = xr.open_zarr(out / "model/model.zarr")
    fitted = np.einsum("abc,ia,jb,kc", saved.core, *(saved[f"factor_mode_{k}"] for k in range(3)))
    assert np.mean((x - fitted) ** 2) == pytest.approx(model["residual"])
    assert "The estimate was" in (out / "report.html").read_text()


def test_noise_has_no_ranks_and_so_no_model(run):
    steps = {
        "search": {"use": "ranks", "of": "x", "max_ranks": 3},
        "model": {"use": "tucker", "of": "x", "ranks": "search"},
    }
    results = run(steps, x=np.random.default_rng(0).normal(size=(20, 20, 20)))
    assert results["search"]["best"] is results["model"]["ranks"] is None


@pytest.mark.parametrize(
    ("step", "told"),
    [
        ({"use": "tucker", "ranks": [2, 2]}, "each of the 3 modes"),
        ({"use": "convert"}, "is sparse"),
        ({"use": "granularity", "mode": "when"}, "who, what, time"),
    ],
)
def test_settings_that_do_not_suit_the_tensor_are_refused_before_any_work(run, out, step, told):
    with pytest.raises(tt.ConfigError, match=f"job.yaml, line 1, steps.it: .*{told}"):
        run({"it": {"of": "log", **step}}, log=LOG)
    assert not out.exists()


def test_the_quadratic_and_the_divergences(run):
    rng = np.random.default_rng(0)
    matrix, p, q = rng.uniform(-1, 1, (100, 100)), rng.normal(size=200), rng.normal(1, size=200)
    steps = {
        "minimum": {
            "use": "quadratic",
            "A": "matrix",
            "d": 2,
            "b": -0.5,
            "samples": 40,
            "bounds": [-1, None],
        },
        "apart": {"use": "divergence", "p": "p", "q": "q", "alpha": 0.2, "samples": 20},
        "shared": {"use": "mutual_information", "a": "p", "b": "q", "samples": 20},
    }
    results = run(steps, matrix=matrix, p=p, q=q)
    assert [results[name]["value"] for name in steps] == [
        tt.estimate_quadratic_min(matrix, 2, -0.5, samples=40, bounds=(-1, None), seed=2).value,
        tt.pearson_divergence(p, q, alpha=0.2, samples=20, seed=2).value,
        tt.mutual_information(p, q, samples=20, seed=2).value,
    ]


def test_the_estimate_command_prints_and_leaves_nothing(tmp_path, monkeypatch, capsys):
    def ask(*words, code=0):
        assert main(["estimate", "x.npy", *words, "--json"]) == code
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x := low_rank((60, 50, 40), noise=0.3))
    assert ask("--ranks", "2,2,2", "--samples", "20")["value"] == tt.estimate_residual(x, 2, samples=20).value
    assert ask("--max-ranks", "3")["best"] == [2, 2, 2]
    assert ask("--ranks", "2", "--max-bytes", "1kB", code=3)["kind"] == "BudgetError"
    assert "goes with --ranks" in ask("--max-ranks", "3", "--tolerance", "0.1", code=2)["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
    ask("--ranks", "2", "--out", "out")
    assert "95% interval" in (tmp_path / "out/report.html").read_text()
