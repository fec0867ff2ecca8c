import json
from pathlib import Path

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.jobs.spec.checks import Checks, failures
from tests.oracles.jobs import read_csv


def write_days(folder, first, last, rates, name=None):
    """A file with `rates[group]` events a day among the group's own six people and six goods."""
    generator, lines = np.random.default_rng(first), ["who,what,when"]
    for group, rate in rates.items():
        count = generator.poisson(rate * (last - first))
        times = np.datetime64("2024-01-01T00") + generator.integers(24 * first, 24 * last, count)
        labels = generator.integers(6, size=(count, 2))
        lines += [
            f"{group}{i},{group.upper()}{j},{time}:00" for (i, j), time in zip(labels, times, strict=True)
        ]
    (folder / "logs").mkdir(exist_ok=True)
    (folder / "logs" / f"{name or first}.csv").write_text("\n".join(lines))


def night(folder, levels=None, **more):
    log = {"events": "logs/*.csv", "modes": ["who", "what"], "time": "when", "resolution": "1h"}
    job = {
        "output": "out",
        "inputs": {"log": log | {"on_conflict": "replace"}},
        "steps": {
            "levels": {"use": "granularity", "of": "log", **(levels or {"method": "changepoints"})},
            "model": {"use": "cp", "of": "levels", "max_rank": 5},
            **({"report": {"use": "report", "of": "model"}} if "checks" in more else {}),
        },
    }
    (folder / "job.yaml").write_text(json.dumps(job | more))
    results = tt.run_job(folder / "job.yaml")["results"]
    starts = [row["start"] for row in read_csv(folder / "out" / "model" / "windows.csv")]
    groups = [(it["component"], it["top"]["who"][0]["label"][0]) for it in results["model"]["components"]]
    return results, starts, groups


@pytest.fixture
def history(tmp_path):
    write_days(tmp_path, 0, 20, {"a": 100, "b": 20})
    write_days(tmp_path, 20, 40, {"a": 30, "b": 100})
    return tmp_path


def test_windows_and_components_go_on_and_keep_their_order(history):
    first, starts, groups = night(history)
    assert first["model"]["since_last"] is None
    assert len(starts) == 2
    overtaking = groups[1][1]
    write_days(history, 40, 43, {overtaking: 300})
    results, later, same = night(history)
    assert results["levels"]["timeline"]["continued"]
    assert later[:2] == starts
    assert [start[:10] for start in later[2:]] in (["2024-02-09"], ["2024-02-10"])
    assert same == groups
    weights = [it["weight"] for it in results["model"]["components"]]
    assert weights[1] > weights[0]
    since = results["model"]["since_last"]
    assert since["new"] == since["gone"] == since["drifted"] == []


def test_fixed_windows_go_on_at_their_width(history):
    daily = {"method": "fixed", "widths": ["1d"]}
    _, starts, groups = night(history, daily)
    write_days(history, 40, 41, {"a": 30, "b": 100})
    results, later, same = night(history, daily)
    assert (later[:-1], later[-1][:10], same) == (starts, "2024-02-10", groups)
    assert results["model"]["since_last"]["continued"]
    windows = read_csv(history / "out" / "levels" / "windows.csv")
    assert [row["start"] for row in windows] == later
    x = tt.load(history / "out" / "log").coarsen(tt.load(history / "out" / "levels").best.partition)
    assert [float(row["total"]) for row in windows] == x.load().sum(axis=(0, 1)).todense().tolist()


def test_a_new_component_gets_a_new_number_and_one_that_goes_takes_its_own_along(history):
    _, _, groups = night(history)
    write_days(history, 40, 44, {"a": 30, "b": 100, "c": 100})
    results, _, more = night(history)
    assert more == [*groups, (3, "c")]
    since = results["model"]["since_last"]
    assert (since["new"], since["labels"]["who"]["new"]["count"]) == ([3], 6)
    assert any("new component 3" in line for line in results["model"]["text"])

    (gone, _), (kept, group) = groups
    for first, last, rate in ((0, 20, 20), (20, 40, 100)):
        write_days(history, first, last, {group: rate})
    write_days(history, 40, 44, {"c": 100})
    results, _, fewer = night(history)
    assert fewer == [(kept, group), (3, "c")]
    assert results["model"]["since_last"]["gone"] == [gone]
    assert list(read_csv(history / "out" / "model" / "factor_who.csv")[0])[1:] == [
        "component_2",
        "component_3",
    ]
    assert tt.load(history / "out" / "model").numbers == (2, 3)


def test_other_data_under_the_same_names_is_searched_anew(history):
    night(history)
    write_days(history, 0, 10, {"a": 200, "b": 40})
    write_days(history, 10, 40, {"a": 20, "b": 60}, name=20)
    results, starts, _ = night(history)
    assert not results["levels"]["timeline"]["continued"]
    assert [start[:10] for start in starts[1:]] in (["2024-01-10"], ["2024-01-11"])


def test_a_failed_check_keeps_the_last_good_outputs(history):
    night(history)
    before = (history / "out" / "model" / "components.csv").read_bytes()
    for first, last in ((0, 20), (20, 40)):
        write_days(history, first, last, {"a": 100 - 4 * first, "c": 20 + 4 * first})
    checked = {"checks": {"max_drift": 0.2}}
    for _ in range(2):
        with pytest.raises(
            tt.DataError, match=r"by 1, and max_drift is 0\.2\. Behind that: who [abc]\d, "
        ) as error:
            night(history, **checked)
        assert (history / "out" / "model" / "components.csv").read_bytes() == before
    assert ">c0<" in Path(str(error.value).partition("The report of this run is ")[2]).read_text()
    write_days(history, 40, 41, {"a": 20, "c": 100})
    _, _, groups = night(history, **checked)
    assert {group for _, group in groups} == {"a", "c"}


def test_rejected_rows_fail_only_their_own_night(history):
    night(history)
    write_days(history, 40, 41, {"a": 30, "b": 100})
    (path := history / "logs" / "40.csv").write_text(path.read_text() + "\na1,A1,never\n")
    with pytest.raises(tt.DataError, match=r"max_rejected is 0\. .*40\.csv: 1 of"):
        night(history, checks={"max_rejected": 0})
    write_days(history, 41, 42, {"a": 30, "b": 100})
    for _ in range(2):
        assert night(history, checks={"max_rejected": 0})[0]["log"]["rows_rejected"] == 1


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        (
            {"max_rejected": 0.01},
            {"rows_read": 100, "rows_rejected": 1},
            {"rows_read": 100, "rows_rejected": 2},
        ),
        ({"min_fit": 0.5}, {"fit": 0.5}, {"fit": 0.4}),
        ({"min_fit": 0.5}, {"residual": 1, "relative_error": 0.4}, {"residual": 1, "relative_error": 0.6}),
        ({"min_fit": 0.0}, {"windows": 3}, {"rank": None, "components": []}),
        (
            {"max_drift": 0.1},
            {"since_last": None},
            {"since_last": {"gone": [], "drift": [{"component": 1, "drift": 0.2}]}},
        ),
        (
            {"max_age": "36h"},
            {"size": 1, "shape": 1, "ends": f"{np.datetime64('now') - np.timedelta64(35, 'h')}+00:00"},
            {"size": 1, "shape": 1, "ends": f"{np.datetime64('now') - np.timedelta64(37, 'h')}+00:00"},
        ),
    ],
)
def test_each_check(check, passing, failing):
    [failure] = failures(Checks(**check), {"good": passing, "bad": failing}, tensor=tt.open_tensor)
    assert failure.startswith('"bad": ')
    assert next(iter(check)) in failure


def test_a_label_with_no_event_left_is_gone_from_the_report_and_the_tables(history):
    path = history / "logs" / "20.csv"
    rows = path.read_text()
    path.write_text(rows + "".join(f"\nzelda,B{k % 6},2024-02-0{1 + k % 8}T10:00" for k in range(90)))
    steps = {"model": {"use": "cp", "of": "log", "rank": 2}, "report": {"use": "report", "of": ["model"]}}
    job = {"events": "logs/*.csv", "modes": ["who", "what"], "time": "when", "resolution": "1d"}
    (history / "job.yaml").write_text(json.dumps({"output": "out", "inputs": {"log": job}, "steps": steps}))

    def naming():
        tt.run_job(history / "job.yaml")
        files = (it for it in (history / "out").rglob("*") if it.name in ("report.html", "factor_who.csv"))
        return {file.name for file in files if "zelda" in file.read_text()}

    assert naming() == {"report.html", "factor_who.csv"}
    path.write_text(rows)
    assert naming() == set()


def test_under_cycles_a_surge_gets_its_window_and_the_return_to_normal_its_old_regime(tmp_path):
    generator, hours = np.random.default_rng(0), np.arange(24 * 70)
    rates = np.outer(0.2 + 4 * (hours % 24 > 11), [1.0, 2.0])
    rates[24 * 61 : 24 * 64, 0] *= 5
    rows = [
        (hour, f"{'ab'[k]}{generator.integers(6)},{'AB'[k]}{generator.integers(6)}")
        for (hour, k), count in np.ndenumerate(generator.poisson(rates))
        for _ in range(count)
    ]

    def until(day):
        lines = [
            f"{it},{np.datetime64('2024-01-01T00') + np.timedelta64(hour, 'h')}:00"
            for hour, it in rows
            if hour < 24 * day
        ]
        (tmp_path / "log.csv").write_text("\n".join(["who,what,when", *lines, ""]))
        return tt.thaw(tmp_path / "log.csv", modes=["who", "what"], time="when", out=tmp_path / "out")

    first, quiet, later = until(60), until(61), until(68)
    assert json.loads((tmp_path / "out/summary.json").read_text())["results"]["levels"]["timeline"][
        "continued"
    ]
    assert (len(first.windows), len(quiet.windows), later.cycles) == (1, 1, ("day",))
    assert quiet.replication.equals(first.replication)
    assert quiet.groups("who", rank=1).equals(first.groups("who", rank=1))
    assert later.windows.start.dt.round("D").dt.strftime("%m-%d").tolist() == ["01-01", "03-02", "03-05"]
    assert later.windows.regime.tolist() == [0, 1, 0]
    assert later.groups("who").equals(first.groups("who"))
