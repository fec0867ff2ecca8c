import shutil

import numpy as np
import pandas as pd
import pytest
import zarr

import tensorthaw as tt
from tensorthaw.errors import ConfigError
from tests.oracles import anomalies as oracle
from tests.oracles.anomalies import DAY, HOUR

MONDAY = pd.Timestamp("2024-01-01", tz="Asia/Kolkata")
MAIL = {"modes": ["from", "to"], "time": "time", "rank": 3, "width": "2w"}
COLUMNS = ["start", "end", "from", "to", "observed", "expected", "score", "alert", "kind", "description"]
LOG = oracle.office_log(64, people=180)
FITTED, INCIDENTS = oracle.planted(LOG[LOG["time"] < 63 * DAY], range(7, 63))
NIGHT = LOG[LOG["time"] >= 63 * DAY]


def dated(log):
    return log.assign(time=MONDAY + pd.to_timedelta(log["time"], "s"))


def seconds(time):
    return (time - MONDAY).total_seconds()


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    """Saved and loaded, with its source gone."""
    folder = tmp_path_factory.mktemp("scoring")
    (folder / "logs").mkdir()
    dated(FITTED).to_parquet(folder / "logs" / "mail.parquet")
    tt.thaw(folder / "logs" / "mail.parquet", timezone="Asia/Kolkata", **MAIL).save(folder / "fit.npz")
    shutil.rmtree(folder / "logs")
    return tt.load(folder / "fit.npz")


def test_each_planted_incident_is_one_finding_with_its_labels_span_and_amount(fit):
    found = fit.anomalies()
    assert list(found.columns) == COLUMNS
    assert found["score"].is_monotonic_decreasing
    places = oracle.places(found, INCIDENTS, seconds)
    assert sorted(places.values()) == [[1], [2], [3], [4], [5]]
    amounts = {"scan": 150, "block": 108, "new source": 40, "pair": 50, "outage": 0}
    for it in INCIDENTS:
        row = found.iloc[places[it.name][0] - 1]
        assert row["alert"]
        assert row["observed"] == pytest.approx(amounts[it.name], abs=3)
        assert (seconds(row["start"]), seconds(row["end"])) == pytest.approx((it.start, it.end), abs=HOUR / 4)
        assert (
            row["expected"] == pytest.approx(320, rel=0.25)
            if it.name == "outage"
            else 0 < row["expected"] < 2
        )
    assert found["kind"][[it[0] - 1 for it in places.values()]].tolist() == [
        "label",
        "block",
        "label",
        "cell",
        "whole",
    ]


def test_a_period_picks_among_the_fitted_findings(fit):
    scan = INCIDENTS[0]
    period = {name: MONDAY + pd.Timedelta(seconds=getattr(scan, name)) for name in ("start", "end")}
    assert oracle.places(fit.anomalies(**period), [scan], seconds) == {"scan": [1]}
    with pytest.raises(ConfigError, match="not before end"):
        fit.anomalies(start="2024-02-01", end="2024-01-05")


def test_the_fitted_events_given_again_have_the_same_findings(fit):
    places = oracle.places(fit.anomalies(dated(FITTED)), INCIDENTS, seconds)
    assert sorted(places.values()) == [[1], [2], [3], [4], [5]]


def test_a_clean_night_is_quiet_and_an_empty_or_thinned_one_is_not(fit):
    assert not fit.anomalies(dated(NIGHT))["alert"].any()
    assert list(fit.anomalies(dated(NIGHT), false_alarms="1y").columns) == COLUMNS
    period = {"start": "2024-03-04", "end": "2024-03-05"}
    thinned = NIGHT.sample(frac=0.05, random_state=0)
    for events, given in (NIGHT[:0], {}), (NIGHT[:0], period), (thinned, {}), (thinned, period):
        [row] = fit.anomalies(dated(events), **given).query("alert").to_dict("records")
        assert (row["from"], row["to"]) == ([], [])
        assert row["observed"] <= len(events) < 300 < row["expected"] < 500


def test_newcomers_are_no_alarm_unless_they_do_much(fit):
    times = 63 * DAY + 10 * HOUR + 400 * np.arange(30)
    night = pd.concat([NIGHT, oracle.events(500 + np.arange(30), 5 * np.arange(30), times)])
    assert not fit.anomalies(dated(night))["alert"].any()
    found = fit.anomalies(
        dated(pd.concat([night, oracle.events(999, np.arange(60), times[0] + np.arange(60))]))
    )
    assert found.query("alert")["from"].tolist() == [[999]]
    assert "999 (from) with " in found["description"][0]


def test_late_events_are_no_silence_and_an_update_keeps_its_findings(fit):
    late = oracle.events(5, 6, 50 * DAY + HOUR * np.arange(3))
    burst = oracle.events(7, 170, 63 * DAY + 11 * HOUR + 9 * np.arange(90))
    night = dated(pd.concat([late, NIGHT, burst]))
    assert fit.anomalies(night).query("alert")["to"].tolist() == [[170]]
    later = fit.update(dated(late)).update(night)
    assert len(later.anomalies().query("alert")) == len(fit.anomalies().query("alert")) + 1
    assert later.anomalies(start="2024-03-04")["to"][0] == [170]


def test_a_stated_rate_moves_the_threshold(fit):
    counts = [fit.anomalies(false_alarms=it)["alert"].sum() for it in ("1d", 4, "1mo", "100y")]
    assert counts == sorted(counts, reverse=True) != counts[::-1]
    for wrong in 0, -1, "often", None:
        with pytest.raises(ConfigError, match="false_alarms is"):
            fit.anomalies(false_alarms=wrong)


@pytest.mark.parametrize("seen", [True, False])
def test_planted_rows_score_highest_in_any_order_of_rows(fit, seen):
    scan = oracle.scan(LOG, 63 * DAY + 10 * HOUR, np.random.default_rng(1))
    log, count = (FITTED, 348) if seen else (pd.concat([NIGHT, scan], ignore_index=True), 150)
    scores = fit.score(dated(log))
    assert np.mean(scores[-count:, None] > scores[:-count]) > 0.9
    order = np.random.default_rng(0).permutation(len(log))
    np.testing.assert_allclose(fit.score(dated(log.iloc[order])), scores[order], atol=1e-5)


def test_a_store_is_scored_in_the_order_of_its_entries(fit, tmp_path):
    x = tt.ingest_events(dated(NIGHT), tmp_path / "night.zarr", modes=["from", "to"], time="time")
    rows = pd.DataFrame({it.name: it.take(at) for it, at in zip(x.axes, x.block().coords, strict=True)})
    rows = rows.assign(time=rows["time"].dt.tz_localize("UTC"))
    np.testing.assert_allclose(fit.score(tmp_path / "night.zarr"), fit.score(rows), atol=1e-5)


def test_no_rows_have_no_scores_and_an_unreadable_row_has_the_lowest(fit):
    assert fit.score(dated(NIGHT[:0])).shape == (0,)
    night = dated(NIGHT).reset_index(drop=True)
    night.loc[3, "time"] = pd.NaT
    scores = fit.score(night)
    assert scores[3] == 0 < np.delete(scores, 3).min()


def small(days=21, **options):
    log = oracle.office_log(days, people=30, **options)
    return pd.concat([log, oracle.events(4, 25, (days - 3) * DAY // 2 + 2 * DAY + 11 * np.arange(120))])


def flat(days):
    """Without a cycle."""
    rng, burst = np.random.default_rng(0), oracle.events(4, 25, int(0.6 * days * DAY) + np.arange(120))
    return pd.concat(
        [oracle.events(*rng.integers(30, size=(2, 6000)), rng.integers(int(days * DAY), size=6000)), burst]
    )


CASES = {
    "one mode": (small, {"modes": ["to"]}, 120),
    "three modes": (
        lambda: small().assign(how=lambda it: it["from"] % 2),
        {"modes": ["from", "to", "how"]},
        120,
    ),
    "no mode": (small, {"modes": None}, 120),
    "amounts": (lambda: small().assign(paid=lambda it: 2.5 + it["time"] % 7 / 7), {"value": "paid"}, 350),
    "signed values": (lambda: small().assign(vote=lambda it: it["time"] % 2 * 2 - 1), {"value": "vote"}, 120),
    "days as slices": (small, {"resolution": "1d"}, 120),
    "no cycle or structure": (lambda: flat(40), {"rank": "auto"}, 120),
    "three hours": (lambda: flat(1 / 8), {"width": "1h"}, 120),
}


@pytest.mark.parametrize("case", CASES)
def test_other_kinds_of_log_show_their_burst_first(case):
    make, options, amount = CASES[case]
    log = dated(make())
    fit = tt.thaw(log, **MAIL | {"width": "1w", "rank": 1} | options)
    first = fit.anomalies().iloc[0]
    assert first["alert"]
    assert first["observed"] == pytest.approx(amount, rel=0.1)
    assert first.get("to", [25]) == [25]
    scores = fit.score(log)
    assert np.isfinite(scores).all()
    assert np.median(scores[-120:]) > np.quantile(scores[:-120], 0.9)


def test_a_gap_in_collection_is_told_as_one():
    log = oracle.office_log(40, people=9, a_day=100)
    first = tt.thaw(dated(log[~log["time"].between(7 * DAY, 28 * DAY)]), **MAIL).anomalies().iloc[0]
    assert not first["alert"]
    assert first["observed"] < 0.01 * first["expected"]
    assert first["description"].endswith("or a gap in the data.")


def test_a_large_tensor_has_findings_though_its_blocks_are_no_stretches_of_time(tmp_path):
    counts = np.random.default_rng(0).poisson(3.0, (200, 6, 4))
    counts[120, 2, 1] = 60
    zarr.create_array(tmp_path / "counts.zarr", data=counts, chunks=(100, 3, 4))
    with tt.config(task_bytes=2**14, block_bytes=2**13, scan_entries=2**11):
        x = tt.open_tensor(tmp_path / "counts.zarr")
        assert not x.small
        first = tt.thaw(x, mode=0, rank=1, width=100).anomalies().iloc[0]
    assert first[["start", "end", "mode_1", "mode_2"]].tolist() == [120, 121, [2], [1]]


def test_dense_counts_are_events_and_measurements_get_a_clear_error():
    rng = np.random.default_rng(0)
    counts = rng.poisson(3.0, (200, 5, 4))
    counts[120, 2, 1] = 60
    [first] = tt.thaw(counts, mode=0, rank=1).anomalies().head(1).to_dict("records")
    assert [first[name] for name in ("start", "end", "mode_1", "mode_2")] == [120, 121, [2], [1]]
    with pytest.raises(ConfigError, match="gridded measurements"):
        tt.thaw(rng.normal(size=(40, 5, 4)), mode=0, rank=1).anomalies()
    with pytest.raises(ConfigError, match="no time"):
        tt.thaw(LOG[:500], modes=["from", "to"], rank=1).score(LOG[:5])
