"""The page's figures against the raw rows."""

import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.jobs.steps import report_data
from tests.report.conftest import CLOSING, SCAN, ZONE
from tests.report.pages import Parsed


@pytest.fixture(scope="module")
def page(thawed):
    return Parsed(thawed[0] / "report.html")


def tally(keys, size):
    return np.bincount(keys, minlength=size).tolist()


def test_the_timeline_has_each_days_and_each_quarter_hours_own_count(page, trips):
    [timeline] = [it for it in page.data["charts"]["charts"] if it["kind"] == "timeline"]
    days = dict(zip(page.names(timeline["course"]), timeline["course"]["values"], strict=True))
    assert days == trips.when.dt.strftime("%Y-%m-%d").value_counts().to_dict()
    quarters = zip(page.names(timeline["finer"]), timeline["finer"]["values"], strict=True)
    counted = trips.when.dt.floor("15min").dt.strftime("%Y-%m-%dT%H:%M").value_counts().to_dict()
    # The first bin starts with the first event.
    assert {name[:16]: value for name, value in list(quarters)[1:] if value}.items() <= counted.items()
    assert sum(timeline["finer"]["values"]) == len(trips)


def test_the_profiles_are_the_raw_counts_on_the_datas_clock(page, trips):
    (whole, *own), (week, *weeks) = (
        page.charts("Events by hour of the day"),
        page.charts("Events by day of the week"),
    )
    assert whole["values"] == tally(trips.when.dt.hour, 24)
    assert week["values"] == tally(trips.when.dt.day_of_week, 7)
    birds = trips[trips["where"].isin(["SEA", "PDX", "YVR"]) & (trips.who != CLOSING)]
    at = int(np.argmax([it["values"][6] for it in own]))
    # The scan, at 14:00, may count for either component.
    np.testing.assert_allclose(
        np.delete(own[at]["values"], 14), np.delete(tally(birds.when.dt.hour, 24), 14), atol=2
    )
    np.testing.assert_allclose(weeks[at]["values"][2:], tally(birds.when.dt.day_of_week, 7)[2:], atol=2)


def test_every_label_has_its_own_history(page, trips):
    for mode, name in enumerate(["who", "where"]):
        for label, own in trips.groupby(name):
            days, hours, weekdays = page.history(mode, label)
            assert (hours, weekdays) == (tally(own.when.dt.hour, 24), tally(own.when.dt.day_of_week, 7))
            assert days == tally(own.when.dt.day_of_year - 36, 77)


def test_the_page_opens_with_the_story_that_the_terminal_tells_in_ten_lines(page, thawed):
    out, printed = thawed
    assert len(printed) <= 10
    scope, groups, rhythm, changes, odd = printed[:5]
    lead = page.pieces[2 : page.pieces.index("Rows used")]
    assert re.search(".{1,2}".join(map(re.escape, lead)), " ".join(printed))
    assert "from 2024-02-05 through 2024-04-21" in scope
    assert "America/New_York" in scope
    assert all(label in groups for label in ("SEA", "PDX", "YVR"))
    assert "the day and the week: it peaks at 06:00" in rhythm
    assert re.search(r"on 2024-03-2[45], [^;]*rose (2\.[789]|3|3\.[123])-fold", changes)
    assert re.search(rf"2024-04-09T14:0\S* to 2024-04-09T1[45]:\S*, too much in {re.escape(CLOSING)}", odd)
    summary = tt.load(out / "model" / "fit.npz").summary().splitlines()
    assert (summary[1], *summary[3:]) == (groups, changes, odd)
    assert json.loads((out / "summary.json").read_text())["results"]["model"]["text"][-1] == odd


def test_windows_have_a_start_an_end_an_offset_and_their_own_count(page, trips):
    cells = page.pieces[page.pieces.index("components that changed at its start") :]
    rows = [
        (a, b, n) for a, b, _, n in zip(cells, cells[1:], cells[2:], cells[3:], strict=False) if is_time(a, b)
    ]
    assert len(rows) > 1
    assert all(first[1] == second[0] for first, second in itertools.pairwise(rows))
    for start, end, count in rows:
        assert f"{trips.when.between(pd.Timestamp(start), pd.Timestamp(end), 'left').sum():,}" == count


def is_time(*texts):
    return all(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]+-0[45]:00", it) for it in texts)


def test_a_finding_has_its_span_and_what_was_observed_in_it(page, trips):
    number, start, end, who, observed = page.pieces[page.pieces.index("alert") + 1 :][:5]
    assert (number, who) == ("1", f"{CLOSING} (who) with SEA (where)")
    assert SCAN <= pd.Timestamp(start) < pd.Timestamp(end) <= SCAN + pd.Timedelta("1h")
    scan = trips[(trips.who == CLOSING) & (trips["where"] == "SEA")]
    assert int(observed) == scan.when.between(pd.Timestamp(start), pd.Timestamp(end), "left").sum()


def test_a_component_that_triples_is_not_said_to_last_throughout(page):
    notes = [it for it in page.pieces if "of the total;" in it]
    assert sum("throughout, weekdays" in it for it in notes) == 1
    assert sum(bool(re.search(r"mostly 2024-03-2\d through|-fold on 2024-03-2[45]", it)) for it in notes) >= 1


def test_an_airline_has_its_raw_hours_even_in_a_model_of_monthly_sums(flights_csv, tmp_path):
    steps = {"levels": {"use": "granularity", "of": "x", "width": "1mo", "cycle": "none"}}
    steps["model"] = {"use": "cp", "of": "levels", "rank": 6, "loss": "poisson", "restarts": 1}
    steps["report"] = {"use": "report", "of": "model"}
    log = {"events": str(flights_csv), "modes": ["carrier", "dest"], "time": "time_hour"}
    job = {"output": "out", "inputs": {"x": log}, "steps": steps}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    tt.run_job(tmp_path / "job.yaml")
    page, rows = (
        Parsed(tmp_path / "out" / "report.html"),
        pd.read_csv(flights_csv, usecols=["carrier", "time_hour"]),
    )
    hours = pd.to_datetime(rows.time_hour).dt.hour
    assert page.history(0, "WN")[1] == tally(hours[rows.carrier == "WN"], 24)
    whole, *own = (it["values"] for it in page.charts("Events by hour of the day"))
    np.testing.assert_allclose(np.sum(own, axis=0), whole, atol=6)
    assert all(max(it) > 10 * min(it) for it in own)


def test_a_model_of_the_slices_themselves_has_the_raw_profiles_too(trips, tmp_path):
    trips.to_csv(tmp_path / "trips.csv", index=False)
    log = {
        "events": "trips.csv",
        "modes": ["who", "where"],
        "time": "when",
        "resolution": "1h",
        "timezone": ZONE,
    }
    steps = {
        "model": {"use": "cp", "of": "log", "rank": 2, "restarts": 1},
        "report": {"use": "report", "of": "model"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps({"output": "out", "inputs": {"log": log}, "steps": steps}))
    tt.run_job(tmp_path / "job.yaml")
    page = Parsed(tmp_path / "out" / "report.html")
    whole, *own = (it["values"] for it in page.charts("Events by hour of the day"))
    assert whole == tally(trips.when.dt.hour, 24)
    assert sorted(np.argmax(it) >= 20 for it in own) == [False, True]


def test_a_night_reads_only_its_own_events_and_gives_the_totals_of_all(trips, tmp_path, monkeypatch):
    (tmp_path / "logs").mkdir()
    log = {
        "events": "logs/*.csv",
        "modes": ["who", "where"],
        "time": "when",
        "resolution": "1h",
        "timezone": ZONE,
    }
    steps = {"levels": {"use": "granularity", "of": "log"}, "model": {"use": "cp", "of": "levels", "rank": 2}}
    steps["report"] = {"use": "report", "of": "model"}
    (tmp_path / "job.yaml").write_text(json.dumps({"output": "out", "inputs": {"log": log}, "steps": steps}))
    counted, count = [], report_data.count
    monkeypatch.setattr(report_data, "count", lambda x, *rest: counted.append(x.sum()) or count(x, *rest))
    days = trips.when.dt.day_of_year - 36
    late = trips[days == 28].head(3).assign(who="stork")
    parts = [trips[days < 30], trips[days == 30], pd.concat([trips[days == 31], late])]
    for k, part in enumerate(parts):
        part.to_csv(tmp_path / "logs" / f"{k}.csv", index=False)
        tt.run_job(tmp_path / "job.yaml")
    assert counted == list(map(len, parts))
    page, rows = Parsed(tmp_path / "out" / "report.html"), pd.concat(parts)
    assert page.charts("Events by day")[0]["values"] == tally(rows.when.dt.day_of_year - 36, 32)
    for label, own in rows.groupby("who"):
        assert page.history(0, label)[:2] == [
            tally(own.when.dt.day_of_year - 36, 32),
            tally(own.when.dt.hour, 24),
        ]
    assert "1 new label of who (stork)." in page.pieces[: page.pieces.index("Rows used")]


def test_a_fields_patterns_are_maps_in_its_units_with_land_left_blank(tmp_path):
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2000", periods=60, freq="MS"), "lat": np.arange(20, -21, -4.0)}
    coords["lon"] = np.arange(100, 260, 10.0)
    shape = np.exp(-(((coords["lat"][:, None] - 12) / 6) ** 2) - ((coords["lon"] - 200) / 30) ** 2)
    values = 15 + 2 * rng.normal(size=(60, 1, 1)) * shape + 0.01 * rng.normal(size=(60, *shape.shape))
    values[:, -1, 0] = np.nan
    field = xr.DataArray(values, coords, name="sst", attrs={"units": "degC"})
    tt.thaw(field, out=tmp_path)
    [chart] = Parsed(tmp_path / "report.html").charts("The pattern in degC")
    assert (chart["box"], chart["values"][0][0]) == ([95, 255, -22, 22], None)
    spread = (field.groupby("time.month") - field.groupby("time.month").mean()).std("time").sortby("lat")
    np.testing.assert_allclose(np.abs(np.array(chart["values"], float)), spread, rtol=0.15, atol=0.03)


def test_the_tiles_answer_what_was_asked_and_no_section_comes_twice(output):
    text = (output / "report.html").read_text("utf-8")
    tiles = re.findall(r"<div><small>(.*?)</small><b>(.*?)</b><small>(.*?)</small></div>", text)
    assert ("Rows used", "1,000", "left out: 1 by the data checks") in tiles
    assert len({caption for caption, *_ in tiles}) == len(tiles)
    headings = re.findall(r"<h[23]>(.*?)</h", text)
    assert len(set(headings)) == len(headings)
    assert text.count("Stray dates") == 1
    order = [headings.index(it) for it in ("The timeline", "Look up a label", "The components", "The method")]
    assert order == sorted(order)


def test_the_tiles_of_a_chain_give_the_ranks_for_the_target_and_the_exact_error(tmp_path):
    rng = np.random.default_rng(0)
    x = np.einsum("r,ir,jr,kr->ijk", [1, 0.5, 0.05], *np.linalg.qr(rng.normal(size=(3, 30, 3)))[0])
    np.save(tmp_path / "x.npy", x + 1e-5 * rng.normal(size=x.shape))
    steps = {"search": {"use": "ranks", "of": "x", "max_ranks": 4, "target_error": 0.1}}
    steps["estimate"] = {"use": "estimate", "of": "x", "ranks": "search"}
    steps["model"] = {"use": "tucker", "of": "x", "ranks": "estimate"}
    job = {"output": "out", "inputs": {"x": {"tensor": "x.npy"}}, "steps": steps}
    job["steps"]["report"] = {"use": "report", "of": "model"}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    assert tt.run_job(tmp_path / "job.yaml")["results"]["search"]["best"] == [3, 3, 3]
    text = (tmp_path / "out" / "report.html").read_text("utf-8")
    header = text[text.index("<header>") : text.index("</header>")]
    assert "<b>2 x 2 x 2</b>" in header
    assert "3 x 3 x 3" not in header
    assert header.count("Relative error") == header.count("exact, at ranks 2 x 2 x 2") == 1
