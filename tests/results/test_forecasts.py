import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tests.oracles.logs_ahead import COLUMNS, TEAM, day, events, hourly_rates, team_events


def test_next_week_is_the_true_rate_in_every_grouping(teams):
    cells = teams.expected(day(42), day(49), "1h", ["from", "to"])
    assert cells.min() > 0
    for team in (0, 1):
        own = np.arange(TEAM * team, TEAM * (team + 1))
        hourly, truth = (
            cells.sel({"from": own, "to": 100 + own}).sum(["from", "to"]),
            hourly_rates(team, 42, 49),
        )
        assert float(abs(hourly - truth).sum()) < 0.12 * truth.sum()
        assert float(hourly.sum()) == pytest.approx(truth.sum(), rel=0.04)
    for by in ([], ["to"], ["to", "from"]):
        summed = cells.sum([it for it in ("from", "to") if it not in by]).transpose("time", *by)
        np.testing.assert_allclose(teams.expected(day(42), day(49), "1h", by), summed)


def test_a_step_across_the_end_is_its_past_plus_its_future(teams):
    days = teams.expected(day(40), day(46), "1d", "to")
    np.testing.assert_allclose(teams.expected(day(40), day(46), "3d", "to"), days.coarsen(time=3).sum())


def test_a_pair_that_has_taken_to_each_other_is_expected_and_is_the_likeliest_partner(teams):
    habit = team_events(0, 42, 56, seed=5, scale=0.1).assign(**{"from": 2, "to": 109})
    fit = teams.update(pd.concat([events(42, 56), habit]), end=day(56))
    partners = fit.partners("from", 2, top=3)
    assert partners.index[0] == 109
    assert 0.3 < partners.expected[109] / (len(habit) / 2) < 1.2
    week = fit.expected(day(56), day(63), "1w", ["from", "to"])[0].sel({"from": 2})
    np.testing.assert_allclose(partners.expected, week.sel(to=partners.index))
    np.testing.assert_allclose(partners.share, partners.expected / float(week.sum()))
    assert set(fit.partners("to", 100, top=TEAM).index) == set(range(TEAM))


def test_a_pair_that_keeps_its_own_hour_is_expected_at_that_hour(teams):
    pairs = pd.MultiIndex.from_product(
        [range(42, 63), range(TEAM), range(8)], names=["day", "from", "k"]
    ).to_frame()
    calls = pairs.assign(to=100, at=day(pairs.day) + pd.to_timedelta(9 + pairs["from"], "h"))[
        ["from", "to", "at"]
    ]
    fit = teams.update(pd.concat([events(42, 63, scales=(0.1, 1)), calls]), end=day(63))
    hourly = fit.expected(day(63), day(64), "1h", ["from", "to"])[:, :TEAM, 0]
    assert hourly.argmax("time").to_numpy().tolist() == list(range(9, 9 + TEAM))
    assert (hourly.max("time") > 0.5 * hourly.sum("time")).all()


@pytest.mark.parametrize(("every", "by"), [("1d", []), ("6h", []), ("1d", ["from"]), ("1d", ["from", "to"])])
def test_intervals_hold_their_share_of_what_comes(teams, every, by):
    frame = teams.forecast(day(42), day(49), every, by, level=0.8).to_dataframe().query("expected > 3")
    held = []
    for seed in range(1, 30):
        week = events(42, 49, seed)
        counts = (
            week.groupby([week["at"].dt.floor(every.replace("d", "D")), *by])
            .size()
            .reindex(frame.index, fill_value=0)
        )
        held.append((frame.lower <= counts) & (counts <= frame.upper))
    assert 0.7 < np.mean(held) < 0.95


@pytest.mark.parametrize("growth", [0.012, -0.012])
def test_the_forecast_does_not_lag_behind_a_trend(teams, growth):
    scales = np.exp(growth * np.arange(7, 105, 7))
    log = pd.concat([events(42 + 7 * k, 49 + 7 * k, scales=(it, it)) for k, it in enumerate(scales[:-1])])
    fit = replace(teams, log=replace(teams.log, sample=None)).update(log, end=day(133))
    truth = scales[-1] * sum(hourly_rates(team, 133, 140).sum() for team in (0, 1))
    assert fit.forecast_table().expected.sum() == pytest.approx(truth, rel=0.06)


def test_a_fit_that_has_forecast_can_be_pickled(teams):
    week = teams.forecast(by="from")
    assert pickle.loads(pickle.dumps(teams)).forecast(by="from").equals(week)


def test_the_default_is_next_week_by_the_day_and_a_higher_level_is_wider(teams):
    week, wide = teams.forecast(), teams.forecast(level=0.99)
    assert week.indexes["time"].tolist() == [day(k) for k in range(42, 49)]
    assert week.expected.equals(teams.expected(day(42), day(49), "1d"))
    assert (wide.lower < week.lower).all()
    pd.testing.assert_frame_equal(
        teams.forecast_table(by="to"), teams.forecast(by="to").to_dataframe().reset_index()
    )
    assert (wide.upper > week.upper).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.forecast(level=90), "level is 90"),
        (lambda fit: fit.forecast(by="nobody"), "nobody"),
        (lambda fit: fit.forecast(day(50), day(45)), "end must come after start"),
        (lambda fit: fit.partners("from", 77), "no label 77"),
        (lambda fit: fit.partners("from", 1, among="from"), "other than"),
    ],
)
def test_wrong_arguments_are_named(teams, call, message):
    with pytest.raises(tt.ConfigError, match=message):
        call(teams)


def test_self_links_that_the_components_leave_out_are_expected_all_the_same():
    log = events(0, 28).assign(to=lambda it: it.to - 100)
    notes = team_events(0, 0, 28, seed=3).assign(**{"from": 4, "to": 4})
    log = pd.concat([log, notes.loc[notes.index.repeat(3)]])
    fit = tt.thaw(log, rank=2, **COLUMNS)
    assert fit.log.history.encoding.diagonal == (0, 1)
    past = fit.expected(every="4w", by="from").sum("time")
    np.testing.assert_allclose(past, log["from"].value_counts().sort_index(), rtol=0.03)
    ahead = fit.expected(day(28), day(35), "1w", ["from", "to"])[0]
    assert float(ahead.sum()) == pytest.approx(len(log) / 4, rel=0.07)
    assert float(ahead[4, 4]) == pytest.approx(3 * len(notes) / 4, rel=0.1)
    assert 4 not in fit.partners("from", 4).index


def test_signed_values_keep_their_totals_their_signs_and_their_cycles():
    def ratings(first, stop):
        log = events(first, stop)
        return log.assign(stars=np.where(log["from"] < TEAM, 2.5, -1.5))

    log = ratings(0, 28)
    fit = tt.thaw(log, value="stars", rank=2, **COLUMNS)
    assert fit.cycles == ("day", "week")
    np.testing.assert_allclose(
        fit.expected(by="from").sum("time"), log.groupby("from").stars.sum(), rtol=0.03
    )
    later = fit.update(ratings(28, 35), end=day(35))
    truth = 2.5 * hourly_rates(0, 35, 42) - 1.5 * hourly_rates(1, 35, 42)
    week = later.forecast(every="1h")
    assert float(abs(week.expected - truth).sum()) < 0.15 * abs(truth).sum()
    assert week.upper.min() < 0 < week.lower.max()
    assert later.partners("from", TEAM, top=1).expected.iloc[0] < 0
    assert max(it["drift"] for it in later.changes["drift"]) < 0.01
    np.testing.assert_allclose(later.activity.iloc[-1], fit.activity.iloc[-1], rtol=0.15)


def test_the_events_of_labels_yet_to_come_are_in_the_total_but_in_no_known_label(teams):
    visitors = team_events(1, 42, 70, seed=9)
    fit = teams.update(pd.concat([events(42, 70), visitors.assign(to=1000 + np.arange(len(visitors)))]))
    total, known = (float(fit.expected(day(70), day(77), "1w", by).sum()) for by in ([], "to"))
    assert total - known == pytest.approx(len(visitors) / 4, rel=0.2)


def test_a_single_series_of_amounts_is_forecast_in_its_unit():
    log = events(0, 28).assign(paid=lambda it: np.random.default_rng(0).uniform(100, 300, len(it)))
    fit = tt.thaw(log[log["at"] < day(21)], time="at", value="paid").update(log[log["at"] >= day(21)])
    assert float(fit.forecast().expected.sum()) == pytest.approx(log.paid.sum() / 4, rel=0.06)


def test_a_sample_of_the_cells_keeps_the_forecast(teams):
    log = events(42, 70)
    with tt.config(search_entries=16 * 30):
        sampled = teams.update(log)
    assert np.bincount(sampled.log.history.cells.coords[-1])[42:].max() < 45
    whole, small = (it.expected(day(70), day(77), "1w", "from") for it in (teams.update(log), sampled))
    np.testing.assert_allclose(small, whole, rtol=0.25)
    assert float(small.sum()) == pytest.approx(float(whole.sum()), rel=0.01)


def test_a_large_log_is_sampled_in_its_last_weeks_and_its_totals_stay_exact():
    log = events(0, 100)
    with tt.config(search_entries=2000):
        fit = tt.thaw(log, rank=2, cycle=["day", "week"], **COLUMNS)
    history = fit.log.history
    assert history.first == 16
    daily = log.groupby(log["at"].dt.normalize()).size()
    np.testing.assert_allclose(history.grid.by_period(history.series.sum(axis=1)), daily[16:])
    np.testing.assert_allclose(
        fit.forecast(by="to").expected.sum("time"), log.groupby("to").size() * 0.07, rtol=0.2
    )


def test_data_that_is_no_log_has_partners_but_no_intervals_or_updates():
    fit = tt.thaw(events(0, 7), modes=["from", "to"], rank=2)
    assert set(fit.partners("from", 0, top=TEAM).index) == set(range(100, 100 + TEAM))
    for call in (fit.forecast, fit.update):
        with pytest.raises(tt.ConfigError, match="without time"):
            call()
