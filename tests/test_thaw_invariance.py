"""A whole run of `thaw` gives the same windows, rank and components, however the data is written down."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.cli import main

DAYS, EDGES = 120, [0, 30, 70, 120]
LOG = ("--time", "when", "--resolution", "1d", "--value", "value")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def payments(seed, cents):
    """Three groups of payers and shops, each of which is the busiest in one window."""
    rng, count = np.random.default_rng(seed), 4000
    days = np.append([0, DAYS - 1], rng.integers(DAYS, size=count - 2))
    group = np.where(
        rng.random(count) < 0.7, np.searchsorted(EDGES, days, "right") - 1, rng.integers(3, size=count)
    )
    who, shop = 8 * group + rng.integers(8, size=(2, count))
    value = np.ceil(rng.lognormal(6, 0.4, count)) if cents else np.ones(count)
    return pd.DataFrame(
        {"who": who, "shop": shop, "when": np.datetime64("2024-01-01") + days, "value": value}
    )


def thaw(source, out, *options):
    assert main(["thaw", source, *options, "--max-rank", "5", "--out", out]) == 0
    with open(f"{out}/summary.json") as file:
        return tt.load(out), json.load(file)["results"]


def thaw_log(log, out, modes="who,shop", names=None):
    """The windows, and each mode's loadings by the numbers that `names` gives the labels."""
    names = names or {dim: [f"{dim}{k:02}" for k in range(24)] for dim in ("who", "shop")}
    log.assign(**{dim: np.take(own, log[dim]) for dim, own in names.items()}).to_csv(
        f"{out}.csv", index=False
    )
    results = thaw(f"{out}.csv", out, "--modes", modes, *LOG)[0]
    model = results["model"]
    tables = {
        dim: pd.DataFrame(f, axis[:])
        for dim, axis, f in zip(model.dims, model.axes, model.factors, strict=True)
    }
    factors = [tables["who"].loc[names["who"]], tables["shop"].loc[names["shop"]], tables["time"]]
    return results["levels"].best.partition.edges.tolist(), [table.to_numpy() for table in factors]


def assert_alike(found, wanted):
    assert found[0] == wanted[0]
    assert [factor.shape for factor in found[1]] == [factor.shape for factor in wanted[1]]
    congruence = np.abs(np.prod([a.T @ b for a, b in zip(found[1], wanted[1], strict=True)], axis=0))
    assert congruence.max(axis=0).min() > 0.99


@pytest.mark.parametrize(("seed", "cents"), [(0, False), (1, True)])
def test_a_log_gives_one_answer(seed, cents):
    log, rng = payments(seed, cents), np.random.default_rng(seed)
    wanted = thaw_log(log, "plain")
    assert (wanted[0], wanted[1][0].shape[1]) == (EDGES, 3)
    for out, factor in (("euros", 0.01), ("tiny", 1e-200)):
        assert_alike(thaw_log(log.assign(value=log.value * factor), out), wanted)
    names = {dim: [f"{dim}{k}" for k in rng.permutation(24)] for dim in ("who", "shop")}
    assert_alike(thaw_log(log.sample(frac=1, random_state=seed), "shuffled", "shop,who", names), wanted)
    for out, factor in (("zero", 0), ("fraction", 1.5)):
        assert_alike(thaw_log(log.assign(value=log.value * np.where(log.index == 9, factor, 1)), out), wanted)


def test_an_array_with_time_first_gives_the_answer_of_its_log():
    log, array = payments(0, cents=False), np.zeros((DAYS, 24, 24))
    np.add.at(array, ((log.when - log.when.min()).dt.days, log.who, log.shop), 1)
    times = pd.date_range("2024-01-01", periods=DAYS)
    xr.DataArray(array, {"when": times}, ("when", "who", "shop"), "payments").to_netcdf("x.nc")
    results, facts = thaw("x.nc", "dense")
    time, who, shop = results["model"].factors
    assert_alike((results["levels"].best.partition.edges.tolist(), [who, shop, time]), thaw_log(log, "log"))
    assert {row["at"] for row in facts["model"]["changes"]} == {"2024-01-31", "2024-03-11"}


def test_an_interrupted_run_ends_with_the_same_answer():
    log = payments(1, cents=True)
    wanted = thaw_log(log, "cut")
    options = {"modes": ["who", "shop"], "time": "when", "resolution": "1d", "value": "value", "max_rank": 5}

    def interrupt(label, done, total):
        if "rank" in label:
            raise KeyboardInterrupt

    shutil.rmtree("cut")
    with engine.watching(interrupt), pytest.raises(KeyboardInterrupt):
        tt.thaw("cut.csv", **options, out="cut")
    assert_alike(thaw_log(log, "cut"), wanted)


def test_a_log_with_time_alone_has_windows_and_one_without_time_has_none():
    log = payments(0, cents=False)
    log[(log.who < 8) | (log.when < "2024-01-31")].to_csv("x.csv", index=False)
    series = thaw("x.csv", "series", "--time", "when")[0]["levels"]
    assert series.best.partition.edges.tolist() == [0, 30, DAYS]
    facts = thaw("x.csv", "timeless", "--modes", "who,shop")[1]
    assert (facts["levels"]["windows"], facts["levels"]["reason"]) == ({}, "No mode is known to be time.")


def patients():
    """Neighbours along the last mode happen to be alike."""
    rng = np.random.default_rng(0)
    factors = rng.random((8, 2)), rng.random((9, 2)), np.repeat(rng.random((4, 2)), 10, axis=0)
    return np.einsum("ir,jr,kr->ijk", *factors) + 0.01 * rng.standard_normal((8, 9, 40))


@pytest.mark.parametrize("source", ["x.npy", "x.nc"])
def test_a_mode_that_is_not_time_is_merged_only_if_it_is_named(source):
    np.save("x.npy", patients())
    xr.DataArray(patients(), {"patient": np.arange(101, 141)}, ("a", "b", "patient"), "x").to_netcdf("x.nc")
    results, facts = thaw(source, "plain")
    assert results["model"].shape == (8, 9, 40)
    assert (facts["levels"]["windows"], facts["model"]["changes"]) == ({}, [])
    assert "--mode" in facts["levels"]["reason"]
    assert thaw(source, "named", "--mode", "2")[0]["model"].shape == (8, 9, 4)
    assert main(["thaw", source, "--method", "fixed", "--out", "asked"]) == tt.ConfigError.exit_code


def test_the_largest_change_after_a_split_by_cycle_has_a_date():
    rng, hours = np.random.default_rng(0), pd.date_range("2024-01-01", periods=20 * 24, freq="h")
    rate = np.where(hours.hour < 6, 0.1, 1) * np.where(hours.day > 12, 3, 1)
    xr.DataArray(rng.poisson(rate, (4, 5, len(hours))), {"time": hours}, ("a", "b", "time"), "x").to_netcdf(
        "x.nc"
    )
    steps = {"days": {"use": "cycle", "of": "x"}, "model": {"use": "cp", "of": "days", "rank": 1}}
    with open("job.yaml", "w") as file:
        json.dump({"output": "out", "inputs": {"x": {"tensor": "x.nc"}}, "steps": steps}, file)
    assert [row["at"] for row in tt.run_job("job.yaml")["results"]["model"]["changes"]] == ["2024-01-13"]
