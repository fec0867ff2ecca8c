"""`thaw` on measurements: the mean and the cycle, the patterns, and no degenerate model."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.signal import lfilter

import tensorthaw as tt
from tensorthaw.analysis.fields.anomalies import describe_kept, with_evident_cycles
from tensorthaw.cli import main
from tensorthaw.decompose.matching import split_slices
from tests.preprocess.test_lazy import Counted

MONTHS = pd.date_range("2000-01-01", periods=96, freq="MS")
GRID = {"lat": np.linspace(60, -60, 9), "lon": np.arange(12) * 30.0}


@pytest.fixture(scope="module")
def planted():
    """A field with land, its climatology, and the series and maps of its two patterns."""
    rng = np.random.default_rng(0)
    lat, lon = np.meshgrid(*GRID.values(), indexing="ij")
    maps = np.stack(
        [np.exp(-((lat / 20) ** 2) - ((lon - 240) / 60) ** 2), np.sin(np.radians(2 * lat + lon)) / 4]
    )
    series = rng.normal(size=(96, 2)) * [3, 1]
    series -= np.tile(series.reshape(8, 12, 2).mean(axis=0), (8, 1))
    climate = 288 - np.abs(lat) / 4 + np.sin(np.arange(96) * np.pi / 6)[:, None, None] * lat / 10
    climate[:, 1:4, 2:5] = np.nan
    values = climate + np.tensordot(series, maps, 1) + 0.02 * rng.normal(size=climate.shape)
    field = xr.DataArray(values, {"time": MONTHS, **GRID}, ["time", *GRID], "t", {"units": "K"})
    return field, climate, series, maps


@pytest.fixture(scope="module")
def fit(planted):
    return tt.thaw(planted[0])


def correlation(first, second):
    return abs(np.corrcoef(first, second)[0, 1])


def test_patterns_are_maps_with_their_units_and_shares(fit, planted):
    field, climate, series, maps = planted
    assert (fit.rank, fit.cycles, fit.modes) == (2, ("year",), ("space",))
    assert list(fit.loadings("time").index) == list(MONTHS)
    assert correlation(fit.loadings("time")[1], series[:, 0]) > 0.99
    pattern = fit.pattern(1)
    np.testing.assert_allclose(pattern, maps[0] * series[:, 0].std() + 0 * climate[0], atol=0.1)
    assert (pattern.dims, pattern.units) == (("lat", "lon"), "K")
    eigenvalues = np.linalg.svd(np.nan_to_num(field - climate).reshape(96, -1), compute_uv=False) ** 2
    np.testing.assert_allclose(fit.components["share"], eigenvalues[:2] / eigenvalues.sum(), rtol=0.01)
    assert fit.components["name"][1] == "0°N 120°W"


def test_land_has_no_weight(fit):
    assert not fit.loadings("space").loc[(45.0, 60.0)].any()
    assert fit.groups("space").loc[(45.0, 60.0)] == 0
    assert fit.loadings("lat")[1].idxmax() == 0


def test_expected_is_the_mean_and_the_cycle_also_after_saving(fit, planted, tmp_path):
    fit.save(tmp_path / "fit.npz")
    fit, climate = tt.load(tmp_path / "fit.npz"), planted[1]
    np.testing.assert_allclose(fit.expected(by=["lat", "lon"]), climate, atol=0.04)
    quarters = fit.expected("2030-01-01", "2031-01-01", "3mo", by="lon")
    np.testing.assert_allclose(
        quarters, np.nanmean(climate[:12].reshape(4, 3, 9, 12), axis=(1, 2)), atol=0.02
    )
    assert fit.expected(by="space").shape == (96, 108)
    assert fit.model.corcondia == pytest.approx(100)
    assert fit.model.split_half.min() > 0.95


def test_flags_preprocess_as_the_methods_do(planted, tmp_path, capsys):
    planted[0].to_netcdf(tmp_path / "t.nc")
    flags = (
        "--sel lat=-45..45,time=2001:2006 --anomalies --detrend --scale lon --weights area --stack s=lat,lon"
    )
    assert (
        main(["thaw", str(tmp_path / "t.nc"), "--out", str(tmp_path / "out"), *flags.split(), "--json"]) == 0
    )
    told = json.loads(capsys.readouterr().out)["results"]["model"]
    x = tt.open_tensor(planted[0]).sel(lat=slice(-45, 45), time=slice("2001", "2006"))
    found = tt.eof(x.anomalies().detrend().scale("lon").weights(), told["rank"])
    np.testing.assert_allclose([it["share"] for it in told["components"]], found.shares, rtol=1e-6)
    assert "the mean, the yearly cycle and the trend" in told["reason"]
    assert told["corcondia"] == pytest.approx(100)


def test_the_example_job_finds_el_nino(tmp_path, capsys):
    job = Path(__file__).resolve().parents[2] / "configs" / "sea-temperatures.yaml"
    assert main(["run", str(job), "--set", f"output={tmp_path}"]) == 0
    pattern = tt.Thaw.read(tmp_path / "model").pattern(1)
    assert (
        abs(pattern.sel(latitude=slice(-5, 5), longitude=slice(190, 240)).mean()) > 0.7 * abs(pattern).max()
    )


def test_el_nino_leads_the_raw_sea_temperatures(shared):
    path = shared / "ersstv5_2010-2020.nc"
    box = xr.load_dataset(path).sst.sel(lat=slice(5, -5), lon=slice(190, 240)).mean(["lat", "lon"])
    index = box.groupby("time.month") - box.groupby("time.month").mean()
    assert correlation(tt.thaw(path).loadings("time")[1], index) > 0.8


def test_the_sea_s_slow_swings_are_no_windows(shared):
    x = tt.open_tensor(shared / "ersstv5_2010-2020.nc").weights().resident()
    assert [len(tt.search_granularity(x, seed=seed).best.partition) for seed in range(2)] == [2, 2]


def test_noise_under_a_cycle_has_no_patterns_but_an_expectation(planted):
    noise = planted[0].copy(data=planted[1] + np.random.default_rng(0).normal(size=planted[1].shape))
    fit = tt.thaw(noise.assign_coords(time=xr.date_range("2000", periods=96, freq="MS", calendar="360_day")))
    assert (fit.rank, fit.cycles) == (0, ("year",))
    assert np.nanmean(np.abs(fit.expected(by=["lat", "lon"]) - planted[1])) < 0.35


def test_modes_that_are_no_map_keep_a_factor_each():
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(size, 2)) for size in (7, 60, 6)]
    values = (
        np.einsum("ir,tr,jr->itj", *factors) + rng.normal(20, 5, (7, 1, 6)) + rng.normal(0, 0.05, (7, 60, 6))
    )
    fit = tt.thaw(xr.DataArray(values, dims=["site", "time", "gas"]), max_rank=3)
    assert (fit.rank, fit.modes) == (2, ("site", "gas"))
    assert max(correlation(fit.loadings("site")[1], it) for it in factors[0].T) > 0.999
    assert fit.components["share"].sum() > 0.98


def bordering():
    """A tensor of rank 3 that rank 2 approaches only as two components grow and cancel."""
    rng = np.random.default_rng(0)
    pairs = np.linalg.qr(rng.normal(size=(3, 10, 2)))[0]
    values = sum(np.einsum("i,j,k", *(pairs[k, :, int(k == mode)] for k in range(3))) for mode in range(3))
    return 30 * values + 0.01 * rng.normal(size=values.shape)


def test_a_degenerate_model_gives_way_to_a_lower_rank():
    values = bordering()
    fit = tt.thaw(values, max_rank=2)
    assert fit.rank == 1
    assert "largest whose model is not degenerate" in fit.reason
    assert "is degenerate" in tt.thaw(values, rank=2).reason


def test_a_matrix_gets_orthogonal_components_and_a_flag_constrains_a_mode(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.random((30, 2)) @ rng.normal(size=(2, 20)) + 0.01 * rng.normal(size=(30, 20))
    fit = tt.thaw(values, rank=2)
    np.testing.assert_allclose(fit.loadings("mode_0").T @ fit.loadings("mode_0"), np.eye(2), atol=1e-9)
    assert fit.model.split_half.min() > 0.9
    np.save(tmp_path / "x.npy", values)
    assert (
        main(
            [
                "thaw",
                str(tmp_path / "x.npy"),
                "--out",
                str(tmp_path / "o"),
                "--rank=2",
                "--nonnegative",
                "mode_0",
            ]
        )
        == 0
    )
    first, second = tt.load(tmp_path / "o")["model"].factors
    assert first.min() >= 0 > second.min()


@pytest.mark.parametrize(("dims", "land"), [("time a b", 1), ("time a b", 3), ("sample a b", 3)])
def test_an_unnamed_map_with_a_coast_or_that_cp_cannot_fit_becomes_one_mode(dims, land):
    values = bordering()
    values[:, :2, :land] = np.nan
    fit = tt.thaw(xr.DataArray(values, dims=dims.split()), max_rank=2)
    assert (fit.rank, fit.model.constraint, fit.modes[-1]) == (2, "orthogonal", "cell")
    assert ("CP is degenerate" in fit.reason) != ((dims, land) == ("time a b", 3))
    assert not fit.loadings("cell").loc[(0, 0)].any()
    assert "time" not in dims or re.fullmatch(r"a \d b \d", fit.components["name"][1])


def test_a_step_preprocesses_in_any_order_and_the_saved_model_undoes_it(planted, tmp_path):
    planted[0].to_netcdf(tmp_path / "t.nc")
    (tmp_path / "job.yaml").write_text("""
version: 1
output: out
inputs: {t: {tensor: t.nc, scale: {mode: lat}, sel: {time: {min: 2002}, lon: [240, 90]}}}
steps:
  rest: {use: preprocess, of: t, anomalies: year, stack: {space: [lat, lon]}}
  model: {use: tucker, of: rest, ranks: 2}
""")
    tt.run_job(tmp_path / "job.yaml")
    back = tt.load(tmp_path / "out")["model"].reconstruct()
    np.testing.assert_allclose(back, planted[0].sel(time=slice("2002", None), lon=[240, 90]), atol=0.2)


def test_a_fit_that_did_not_converge_says_so(tmp_path, capsys):
    np.save(tmp_path / "x.npy", bordering())
    steps = "{model: {use: cp, of: x, rank: 3, max_iter: 1}, report: {use: report, of: model}}"
    (tmp_path / "job.yaml").write_text(
        f"version: 1\noutput: out\ninputs: {{x: {{tensor: x.npy}}}}\nsteps: {steps}"
    )
    assert main(["run", str(tmp_path / "job.yaml")]) == 0
    assert "not converged after 1 sweep" in capsys.readouterr().out


def test_expected_follows_a_shift_on_a_curvilinear_grid(planted):
    field, climate, *_ = planted
    lat, lon = np.meshgrid(*GRID.values(), indexing="ij")
    coords = {"time": MONTHS, "lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}
    shift = 3.0 * (np.arange(96) >= 60)[:, None, None]
    fit = tt.thaw(xr.DataArray(field.values + shift, coords, ["time", "j", "i"]))
    assert fit.components["name"][:2].tolist() == ["everywhere", "0°N 120°W"]
    assert np.nanmean(np.abs(fit.expected(by=["j", "i"]) - climate - shift)) < 0.15
    assert (
        np.nanmean(np.abs(fit.expected("2030-01-01", "2031-01-01", by=["j", "i"]) - climate[:12] - 3)) < 0.15
    )


@pytest.mark.quick
@pytest.mark.parametrize(("amplitude", "cycles"), [(0, []), (1, ["year"])])
def test_three_years_of_days_show_their_seasons_through_lasting_noise(amplitude, cycles):
    rng, days = np.random.default_rng(0), pd.date_range("2001", periods=1100)
    series = lfilter([1], [1, -0.8], rng.normal(size=(2, 1100)))
    series[0] += 1.5 * amplitude * np.sin(2 * np.pi * days.day_of_year / 365)
    x = tt.open_tensor(xr.DataArray(series.T @ rng.normal(size=(2, 9)), {"time": days}, ["time", "site"]))
    assert with_evident_cycles(x, "time", [], ["week", "year"]) == cycles


def test_flags_name_and_label_a_bare_array(planted, tmp_path, capsys):
    np.save(tmp_path / "x.npy", planted[0].values)
    flags = "--dims time,lat,lon --coords time=2000-01..2007-12,lat=60..-60,lon=0..330 --sel lon=180W..30E"
    assert (
        main(["thaw", str(tmp_path / "x.npy"), "--out", str(tmp_path / "o"), *flags.split(), "--json"]) == 0
    )
    told = json.loads(capsys.readouterr().out)["results"]["model"]
    assert (told["shape"], told["components"][0]["name"]) == ([96, 9 * 8], "0°N 120°W")


@pytest.mark.quick
def test_the_agreement_of_a_weak_pattern_is_that_of_the_halves_own_fits():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(100, 2000)) + 0.15 * np.outer(rng.normal(size=100), rng.normal(size=2000))
    first, second = (tt.eof(values[rows], 1, mode=0).model.factors[1] for rows in split_slices(100, True))
    agreement = tt.eof(values, 1, mode=0).model.split_half[0]
    assert agreement == pytest.approx(abs(np.vdot(first, second)), abs=0.05)
    assert agreement < 0.7


def test_a_plan_prices_the_patterns_of_a_large_map(tmp_path, capsys):
    zarr.create_array(tmp_path / "x.zarr", shape=(48, 1000, 2000), chunks=(1, 500, 500), dtype="f4")
    (tmp_path / "job.yaml").write_text("""
version: 1
output: out
inputs: {x: {tensor: x.zarr, dims: [time, lat, lon]}}
steps: {levels: {use: granularity, of: x}, model: {use: cp, of: levels, rank: 2}}
budget: {memory: 2GB}
""")
    assert main(["run", str(tmp_path / "job.yaml")])
    assert re.search(r"needs about 3\.\d+ GB in one process", capsys.readouterr().err)


def test_a_large_map_is_read_twice_beside_its_patterns():
    rng = np.random.default_rng(0)
    season, shift = np.sin(np.arange(48) * np.pi / 6), np.arange(48) >= 30
    values = 9 + np.tensordot(np.c_[season, shift], rng.normal(size=(2, 60, 80)), 1)
    values += rng.normal(0, 0.5, values.shape)
    axes = tt.open_tensor(values, dims="time,y,x", coords={"time": "2001-01..2004-12"}).axes
    with tt.config(task_bytes=2**20, block_bytes=2**17), tt.threads(1):
        fit = tt.thaw(tt.Tensor(source := Counted(values, (48, 10, 20)), axes))
    assert (fit.rank, fit.cycles, fit.windows["start"].iloc[-1]) == (1, ("year",), pd.Timestamp("2003-07"))
    assert source.entries == 4 * values.size


@pytest.mark.quick
def test_a_cycle_that_cannot_be_removed_is_mentioned(planted):
    x, numbered = map(tt.open_tensor, (planted[0], planted[0].drop_vars("time")))
    assert "under two years" in describe_kept(x.sel(time=slice("2000", "2001-06")), "time")
    assert "no dates" in describe_kept(numbered, "time")
    assert describe_kept(x, "time") is describe_kept(numbered.anomalies(12), "time") is None
