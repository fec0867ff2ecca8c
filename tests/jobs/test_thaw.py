import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.cli import main

START, DAYS, ZONE = pd.Timestamp("2024-01-01"), 56, "Asia/Tokyo"
LOG = {"modes": ["who", "what"], "time": "when"}


@pytest.fixture(scope="module")
def log():
    """Ids 10 to 13 work by day, and four times as hard in weeks 4 and 5. Ids 14 to 17 work by night."""
    generator, hours = np.random.default_rng(0), np.arange(24 * DAYS)
    by_day = (hours % 24 >= 9) & (hours % 24 < 17)
    rates = [(0.1 + 12 * by_day) * np.where((hours >= 24 * 21) & (hours < 24 * 35), 4, 1), 0.1 + 3 * ~by_day]
    times = [np.repeat(hours, generator.poisson(rate)) for rate in rates]
    team = np.repeat([0, 1], list(map(len, times)))
    who, what = 4 * team + generator.integers(4, size=(2, len(team)))
    when = START + pd.to_timedelta(np.concatenate(times), "h")
    return pd.DataFrame(
        {"who": 10 + who, "what": pd.Categorical(np.array(list("abcdefgh"))[what]), "when": when}
    )


@pytest.fixture(scope="module")
def fit(log):
    return tt.thaw(log.assign(when=log.when.dt.tz_localize(ZONE)), **LOG)


@pytest.mark.parametrize("none", [None, False, [], "none"])
def test_no_cycle_is_asked_for_as_in_the_search(log, none):
    assert tt.thaw(log[::20], cycle=none, rank=1, **LOG).cycles == ()


def test_it_finds_the_teams_the_cycle_and_the_return_to_normal(fit):
    assert (fit.rank, fit.cycles) == (2, ("day",))
    assert fit.groups("who").to_dict() == {who: 1 + (who > 13) for who in range(10, 18)}
    assert fit.groups("who", rank=1).unique().tolist() == [1]
    assert fit.replication.min() > 0.95
    windows = fit.windows
    wanted = pd.to_datetime(["2024-01-22", "2024-02-05"]).tz_localize(ZONE)
    assert (abs(windows.start[1:] - wanted) < pd.Timedelta("10h")).all()
    assert windows.regime[0] == windows.regime[2] != windows.regime[1]
    assert fit.boundaries.components.tolist() == [[1], [1]]
    assert fit.boundaries.after[1][0] / fit.boundaries.before[1][0] == pytest.approx(4, rel=0.1)
    assert fit.profiles["hour_of_day"][1].idxmax() in range(9, 17)
    assert "2 components" in repr(fit)
    assert "regime" in fit.summary()


def test_loadings_join_to_the_log_and_share_out_its_events(fit, log):
    for mode in LOG["modes"]:
        loadings = fit.loadings(mode)
        assert not log.join(loadings, on=mode)[1].isna().any()
        np.testing.assert_allclose(loadings.sum(axis=1), log[mode].value_counts().sort_index(), rtol=0.01)
        assert loadings.sum().is_monotonic_decreasing


def test_the_past_is_as_it_was_and_the_future_goes_on_from_the_last_window(fit, log):
    hourly = fit.expected("2024-01-01", START + pd.Timedelta(days=DAYS), every="1h", by=["who"])
    assert (hourly.dims, hourly.shape, str(hourly.indexes["time"].tz)) == (
        ("time", "who"),
        (24 * DAYS, 8),
        ZONE,
    )
    assert hourly.min() > 0
    np.testing.assert_allclose(hourly.sum("time"), log.who.value_counts().sort_index(), rtol=0.01)
    counts = log.groupby("when").size().reindex(hourly.indexes["time"].tz_localize(None), fill_value=0)
    assert np.corrcoef(hourly.sum("who"), counts)[0, 1] > 0.95
    later = fit.expected("2025-06-01", "2025-06-02", every="30min", by="who")
    np.testing.assert_allclose(2 * later[::2], hourly[-24:], atol=0.15 * float(hourly.max()))


def test_a_saved_fit_is_the_same_and_a_damaged_one_is_refused(fit, tmp_path):
    for path in (tmp_path / "folder", tmp_path / "one.npz"):
        fit.save(path)
        loaded = tt.load(path)
        assert loaded.summary() == fit.summary()
        xr.testing.assert_identical(loaded.expected(by=["what", "who"]), fit.expected(by=["what", "who"]))
        pd.testing.assert_frame_equal(loaded.tree, fit.tree)
    assert sorted(it.name for it in tmp_path.rglob("*")) == ["fit.npz", "folder", "one.npz"]
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(tt.DataError, match="damaged"):
        tt.load(path)


def test_the_command_gives_the_same_and_a_file_s_integers_are_integers(log, tmp_path, capsys):
    log.to_csv(tmp_path / "log.csv", index=False)
    fit = tt.thaw(log, **LOG, out=tmp_path / "python", max_windows=2)
    words = ["--modes", "who,what", "--time", "when", "--max-windows", "2", "--json"]
    assert main(["thaw", str(tmp_path / "log.csv"), "--out", str(tmp_path / "command"), *words]) == 0
    assert json.loads(capsys.readouterr().out)["results"]["model"]["rank"] == fit.rank
    command = tt.load(tmp_path / "command/model/fit.npz")
    pd.testing.assert_frame_equal(command.loadings("who"), fit.loadings("who"))
    assert (len(command.windows), command.windows.start[0]) == (2, START)
    assert tt.load(tmp_path / "python").keys() == tt.load(tmp_path / "command").keys()
    assert (tmp_path / "python/report.html").is_file()
    with pytest.raises(tt.ConfigError, match="would replace"):
        tt.thaw(log, **LOG, out=tmp_path / "command")


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2"],
        [1.5, 2.0],
        [False, True],
        pd.array([7, None], "Int64"),
        pd.Categorical([30, 4]),
        pd.to_datetime(["2024-01-01", "2024-02-01"]),
    ],
    ids=str,
)
def test_labels_keep_their_type_in_a_log_with_no_time(labels):
    log = pd.DataFrame({"a": pd.Series(labels).repeat(30).array, "b": np.repeat(list("xy"), 30)})
    fit = tt.thaw(log, modes=["a", "b"], rank=2)
    assert log.merge(fit.groups("a").reset_index(), on="a").group.value_counts().tolist() == [30, 30]
    assert (fit.cycles, len(fit.windows)) == ((), 0)
    np.testing.assert_allclose(fit.expected(by="b"), 30, rtol=0.01)


def test_a_single_series_of_amounts_at_offsets_from_zero(log):
    seconds = (log.when - START).dt.total_seconds().astype(int)
    fit = tt.thaw(pd.DataFrame({"t": seconds, "euros": 2.5}), time="t", value="euros", time_format="offset")
    assert fit.windows.start.dtype.kind == "i"
    expected = fit.expected(0, 86_400 * DAYS, every="1d")
    assert expected.time.values[:2].tolist() == [0, 86_400]
    assert expected.sum() == pytest.approx(2.5 * len(log), rel=0.01)


@pytest.mark.parametrize("noise", ["poisson", "normal"])
def test_a_pandas_series_keeps_its_cycle_and_a_missing_value_is_not_a_zero(noise):
    generator, hours = np.random.default_rng(0), pd.date_range(START, periods=24 * 30, freq="h")
    means = 12 + 8 * np.sin(hours.hour.values * np.pi / 12)
    values = pd.Series(getattr(generator, noise)(means), hours)
    fit = tt.thaw(values.mask((hours.day == 9) & (noise == "normal")))
    assert fit.cycles == ("day",)
    np.testing.assert_allclose(fit.expected(), means, atol=2.5)


def test_times_with_an_offset_come_back_with_one(log, tmp_path):
    log.head(500).assign(when=log.when.dt.tz_localize("UTC")).to_csv(tmp_path / "log.csv", index=False)
    assert str(tt.thaw(tmp_path / "log.csv", **LOG, rank=1).windows.start.dt.tz) == "UTC"


def test_noise_has_no_structure_but_still_an_expectation():
    generator = np.random.default_rng(1)
    log = pd.DataFrame(generator.integers(6, size=(3000, 2)), columns=LOG["modes"])
    fit = tt.thaw(log.assign(when=START + pd.to_timedelta(generator.integers(720, size=3000), "h")), **LOG)
    assert (fit.rank <= 1, fit.cycles, len(fit.windows)) == (True, (), 1)
    assert fit.loadings("who").shape == (6, fit.rank)
    assert fit.expected().sum() == pytest.approx(3000, rel=0.01)


def test_measurements_have_a_row_a_slice_without_their_mean_and_cycle():
    generator, season = np.random.default_rng(0), np.sin(np.arange(120) * np.pi / 6)
    weather = generator.normal(size=(120, 2))
    courses = weather + np.stack([10 + 4 * season, 5 - 3 * season], axis=1)
    values = np.einsum("tr,ir,jr->tij", courses, *generator.normal(size=(2, 7, 2)))
    months = pd.date_range("2000-01-01", periods=120, freq="MS")
    noisy = values + 0.05 * generator.normal(size=values.shape)
    fit = tt.thaw(xr.DataArray(noisy, {"time": months}, ["time", "lat", "lon"]))
    assert (fit.rank, fit.cycles) == (2, ("year",))
    loadings = fit.loadings("time")
    assert list(loadings.index) == list(months)
    assert np.abs(np.corrcoef(loadings.T, weather.T)[:2, 2:]).max(axis=1).min() > 0.9
    climate = np.tile(noisy.reshape(10, 12, 7, 7).mean(axis=0), (10, 1, 1))
    np.testing.assert_allclose(fit.expected(by=["lat", "lon"]), climate)
    np.testing.assert_allclose(fit.expected(every="1y"), noisy.mean())


def test_mistakes_are_named(fit, log):
    for call, words in [
        (lambda: tt.thaw(log), "needs modes"),
        (lambda: tt.thaw(log, **LOG, max_window=3), "max_windows"),
        (lambda: tt.thaw(np.ones((3, 3)), time="t"), "is a tensor"),
        (lambda: fit.loadings("whom"), "who"),
        (lambda: fit.groups("who", rank=99), "ranks of this fit"),
        (lambda: fit.expected("2024-02-01", "2024-01-01"), "after start"),
        (lambda: fit.expected("soon"), "a date"),
        (lambda: fit.expected(every=3), "a width"),
    ]:
        with pytest.raises(tt.ConfigError, match=words):
            call()
