import io
import json

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.analysis.forecasting.history import bin_edges
from tensorthaw.results import archive
from tests.oracles.logs_ahead import COLUMNS, TEAM, day, events, nightly, team_events


def next_week(fit, by="from"):
    return fit.expected(fit.end, fit.end + pd.Timedelta("7D"), "1w", by)[0]


def test_nights_one_by_one_give_what_one_update_and_one_fit_give(teams):
    log, before = events(42, 56), teams.encode()
    *fits, last = nightly(teams, log, 42, 56)
    assert [line for fit in fits for line in fit.news] == []
    assert teams.encode() == before
    assert (last.end, last.rank, len(last.windows)) == (day(56), 2, len(teams.windows))
    at_once, whole = teams.update(log, end=day(56)), tt.thaw(pd.concat([events(0, 42), log]), **COLUMNS)
    for name in ("coords", "values"):
        np.testing.assert_array_equal(*(getattr(it.log.history.cells, name) for it in (last, at_once)))
    for other in (at_once, whole):
        np.testing.assert_allclose(next_week(last), next_week(other), rtol=0.02)
        np.testing.assert_allclose(last.loadings("to"), other.loadings("to"), rtol=0.02, atol=5)
    assert float(last.expected().sum()) == pytest.approx(len(events(0, 42)) + len(log), rel=2e-3)


def test_a_new_team_becomes_a_component_on_its_third_night(teams):
    log = events(42, 49, scales=(1, 1, 0.5))
    fits = list(nightly(teams, log, 42, 49))
    assert [fit.rank for fit in fits] == [2, 2, 3, 3, 3, 3, 3]
    assert fits[2].changes["new"] == [3]
    assert fits[2].news[0].startswith("New component 3: from 1")
    assert "6 new labels of from (12, 13, 14, ...)." in fits[0].news
    assert fits[-1].groups("from").to_dict() == teams.groups("from").to_dict() | dict.fromkeys(
        range(12, 18), 3
    )
    assert fits[-1].loadings("from")[3].sum() == pytest.approx((log["from"] >= 2 * TEAM).sum(), rel=0.03)
    assert float(next_week(fits[-1])[12:].sum()) == pytest.approx((log["from"] >= 2 * TEAM).sum(), rel=0.2)
    assert fits[-1].profiles["hour_of_week"][3].to_numpy().reshape(7, 24)[:, 9:17].mean() < 0.5
    assert "3 components" in repr(fits[-1])


@pytest.mark.parametrize("limit", [2**20, 2**14])
def test_a_team_that_parts_is_split_by_a_new_search_and_the_other_keeps_its_number(teams, limit):
    log = events(42, 140)
    apart = (log["from"] < TEAM) & (np.random.default_rng(0).random(len(log)) < 0.6)
    log.loc[apart, "to"] = 100 + log["from"] // 3 * 3 + log["to"] % 3
    with tt.config(search_entries=limit):
        fit = teams.update(log, end=day(140))
    assert (fit.log.sample.share < 1) == (limit < 2**20)
    assert len(fit.log.sample.events.values) <= limit // 4
    assert (fit.changes["searched"], fit.changes["new"][0]) == (True, 3)
    assert f"a new search finds {fit.rank} components" in fit.news[0]
    assert fit.groups("from")[TEAM:].tolist() == teams.groups("from")[TEAM:].tolist()
    halves = fit.loadings("from")[3].to_numpy().reshape(4, 3).sum(axis=1)
    assert halves[:2].max() > 0.75 * halves.sum()
    both = pd.concat([events(0, 42), log])
    np.testing.assert_allclose(fit.expected(by="to").sum("time"), both.groupby("to").size(), rtol=0.02)
    np.testing.assert_allclose(next_week(fit), log.groupby("from").size() / 14, rtol=0.1)
    assert fit.update(events(140, 141)).changes["searched"] is False


def test_a_flood_in_one_cell_does_not_thin_the_other_events_out_of_the_sample(teams):
    night = events(42, 43)
    with tt.config(search_entries=2**14):
        ordinary, flooded = (
            teams.update(it).log.sample for it in (night, pd.concat([night, night.loc[[0] * 100_000]]))
        )
    assert 0.8 * ordinary.share <= flooded.share < 1


def test_a_newcomer_joins_the_team_that_it_writes_to(teams):
    newcomer = team_events(1, 42, 49, seed=1, scale=0.15).assign(**{"from": 50})
    fit = teams.update(pd.concat([events(42, 49), newcomer]))
    assert (fit.rank, fit.groups("from")[50]) == (2, teams.groups("from")[TEAM])
    assert fit.loadings("from").loc[50].sum() == pytest.approx(len(newcomer), rel=0.01)


def test_a_lasting_change_is_a_new_regime_and_its_end_is_the_old_one(teams):
    log = pd.concat([events(42, 52, scales=(1, 3)), events(52, 58)])
    fits = list(nightly(teams, log, 42, 58))
    told = {42 + k: fit.news for k, fit in enumerate(fits) if fit.news}
    assert list(told) == [44, 54]
    assert told[44][0].startswith("New regime 1 from 2024-02-12 00:00")
    assert told[54][0].startswith("Back in regime 0 from 2024-02-22 00:00")
    assert fits[-1].windows.start[1:].tolist() == [day(42), day(52)]
    np.testing.assert_allclose(next_week(fits[9])[TEAM:].sum(), 3 * next_week(teams)[TEAM:].sum(), rtol=0.12)


@pytest.mark.parametrize(("kept", "scans"), [(0, 0), (0.05, 0), (1, 3000)])
def test_one_strange_night_is_no_component_and_no_regime_and_moves_no_forecast(teams, kept, scans):
    scan = pd.DataFrame({"from": 1, "to": 500 + np.arange(scans) % 500, "at": day(43.4)})
    night = events(43, 44)
    clean, fit = (
        teams.update(events(42, 43), end=day(43)).update(it, day(43), day(44))
        for it in (night, pd.concat([night.sample(frac=kept, random_state=0), scan]))
    )
    for _ in range(2):
        assert (fit.rank, len(fit.windows)) == (2, len(teams.windows))
        for by in ("from", "to"):
            np.testing.assert_allclose(next_week(fit, by)[: 2 * TEAM], next_week(clean, by), rtol=0.05)
        ours, theirs = (it.forecast_table() for it in (fit, clean))
        assert (ours.upper - ours.lower).sum() < 1.3 * (theirs.upper - theirs.lower).sum()
        clean, fit = (it.update(events(44, 49), end=day(49)) for it in (clean, fit))


def test_outages_on_several_days_start_no_window_and_leave_the_cycles(teams):
    log = events(42, 54)
    lost = log["at"].dt.normalize().isin([day(42), day(46), day(49)])
    *fits, fit = nightly(teams, log[~lost], 42, 54)
    assert [line for it in (*fits, fit) for line in it.news] == []
    np.testing.assert_allclose(next_week(fit), next_week(teams), rtol=0.1)
    mondays = (it.profiles["hour_of_week"][:24].mean() for it in (fit, teams))
    np.testing.assert_allclose(*mondays, rtol=0.05)


def test_an_outage_is_followed_from_its_third_day_and_forgotten_once_it_is_over(teams):
    fits = list(nightly(teams, events(45, 49), 42, 49))
    weeks = [float(next_week(it, ()) / next_week(teams, ())) for it in fits]
    assert weeks[1] == pytest.approx(1, abs=0.02)
    assert weeks[2] < 0.8
    assert weeks[-1] == pytest.approx(1, abs=0.04)


def test_late_events_count_in_their_own_time(teams):
    log = events(42, 49)
    late = (log["at"] < day(44)) & (log.index % 2 == 0)
    in_order, fit = teams.update(log, end=day(49)), teams.update(log[~late], end=day(49)).update(log[late])
    assert (fit.end, fit.changes["late"]) == (day(49), late.sum())
    np.testing.assert_allclose(next_week(fit), next_week(in_order), rtol=0.03)
    earlier = teams.update(events(-21, -7, scales=(3, 3)))
    assert earlier.end == teams.end
    assert earlier.windows.start[1] == teams.windows.start[0]
    before = float(earlier.expected(day(-21), day(-7)).sum())
    assert before == pytest.approx(len(events(-21, -7, scales=(3, 3))), rel=0.05)
    np.testing.assert_allclose(earlier.expected(day(0), day(42), "6w"), len(events(0, 42)), rtol=0.01)


def test_late_events_before_a_stated_period_count_but_those_that_the_fit_has_do_not(teams, caplog):
    night, late = events(42, 43), events(39, 42, seed=1)[::20]
    assert teams.update(pd.concat([late, night]), day(42), day(43)).changes["late"] == len(late)
    assert teams.update(pd.concat([night[:1].assign(at=day(41.999)), night]), day(42)).changes["late"] == 1
    assert not caplog.text
    chosen = teams.update(pd.concat([events(0, 42), night, events(43, 45)]), day(42), day(43))
    assert chosen.expected().equals(teams.update(night, day(42), day(43)).expected())
    assert "give no start" in caplog.text


def test_a_mistyped_date_ahead_is_no_long_silence(teams, caplog):
    night = events(42, 43)
    fit = teams.update(pd.concat([night, night[:1].assign(at=day(400))]))
    assert fit.forecast_table().equals(teams.update(night).forecast_table())
    assert "2025-02-04" in caplog.text


def test_a_silence_counts_only_in_a_stated_period(teams):
    for nothing in (None, [], events(0, 1)[:0]):
        assert teams.update(nothing).expected().equals(teams.expected())
    silent = teams.update(None, end=day(56))
    assert 0 < next_week(silent).sum() < 0.05 * next_week(teams).sum()
    for skipping in (teams.update(events(70, 77), day(70), day(77)), teams.update(events(70, 77))):
        np.testing.assert_allclose(next_week(skipping, ()), next_week(teams, ()), rtol=0.07)
    np.testing.assert_allclose(next_week(teams.update(events(700, 702)), ()), next_week(teams, ()), rtol=0.15)
    filled = skipping.update(events(42, 70))
    np.testing.assert_allclose(next_week(filled, ()), next_week(teams, ()), rtol=0.07)


@pytest.mark.parametrize("options", [{}, {"loss": "gaussian", "transform": "log1p"}])
def test_windows_of_a_fixed_width_go_on_and_a_given_rank_stays(options):
    fit = tt.thaw(events(0, 24), width="1w", rank=2, **options, **COLUMNS)
    later = fit.update(events(24, 42, scales=(1, 1, 0.3)), end=day(42))
    assert later.windows.start[1:].tolist() == [day(k) for k in range(7, 42, 7)]
    assert (later.rank, later.changes["windows"]) == (2, [4, 5])
    assert "Fit again" in later.news[0]
    np.testing.assert_allclose(later.activity[:3], fit.activity[:3], rtol=0.02)
    weeks = later.model.predict([0, 0, np.arange(6)])
    assert weeks[3:].mean() == pytest.approx(weeks[:3].mean(), rel=0.2)


def test_out_of_core_it_is_the_same(teams, tmp_path):
    (log := events(42, 49)).to_csv(tmp_path / "week.csv", index=False)
    with tt.config(task_bytes=0, local_input_bytes=0, block_entries=300, chunk_entries=100):
        fit = teams.update(tmp_path / "week.csv")
    np.testing.assert_allclose(next_week(fit), next_week(teams.update(log)))


def test_the_history_is_bounded_and_its_bins_only_merge():
    for periods in range(1, 1200):
        now, later = bin_edges(periods), bin_edges(periods + 1)
        assert len(now) < 60
        assert set(later[:-1]) <= set(now)
        assert (np.diff(now)[-28:] == 1).all()


def test_a_saved_fit_goes_on_as_the_one_in_memory(teams, tmp_path):
    fit = teams.update(events(42, 49, scales=(1, 1, 1)))
    fit.save(tmp_path / "fit")
    loaded = tt.load(tmp_path / "fit")
    assert (loaded.news, loaded.changes) == (fit.news, fit.changes)
    ours, theirs = (it.update(events(49, 51, scales=(1, 1, 1))) for it in (fit, loaded))
    assert ours.forecast(by="to").equals(theirs.forecast(by="to"))
    assert ours.loadings("from").equals(theirs.loadings("from"))


def test_a_damaged_file_is_refused_or_reads_the_same(teams, tmp_path):
    content, path, generator = teams.encode(), tmp_path / "fit.npz", np.random.default_rng(0)
    places = [*range(0, 200, 5), *(len(content) - generator.integers(1, 1500, 60))]
    flipped = [content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :] for at in places]
    refused = 0
    for damaged in [b"", b"text", content[:-9], content[: len(content) // 2], *flipped]:
        path.write_bytes(damaged)
        try:
            assert tt.load(path).analysis.sizes.tolist() == teams.analysis.sizes.tolist()
        except tt.DataError as error:
            refused += "fit.npz is damaged" in str(error)
    assert refused > 30


def test_counts_and_indices_are_saved_narrow_and_come_back_as_they_were():
    arrays = np.arange(9000) % 200, np.arange(9000.0), np.array([0.5, np.nan]), np.array([-1, 2**40])
    content = archive.encode({"arrays": arrays})
    assert len(content) < 3.3 * 9000
    for read, array in zip(archive.decode(content, "")["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(read, array, strict=True)


def test_a_newer_file_says_so(tmp_path):
    np.savez(content := io.BytesIO(), json=np.frombuffer(json.dumps([2, {"other": 1}]).encode(), np.uint8))
    (tmp_path / "fit.npz").write_bytes(content.getvalue())
    with pytest.raises(tt.DataError, match=r"format 2.*Upgrade"):
        tt.load(tmp_path)


def test_a_failed_save_leaves_the_saved_fit(teams, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    teams.save(tmp_path)
    later = teams.update(events(42, 43))
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(tt.TensorthawError, match="space"):
        later.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.npz"]
    assert tt.load(tmp_path).end == teams.end
