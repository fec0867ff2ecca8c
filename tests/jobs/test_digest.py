"""The example job, from a folder of Zeek logs to a morning digest; and the uses of its fit."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.store.events.segments import Segments
from tests.conftest import ROOT
from tests.oracles.jobs import contents, read_csv, strict_json

JOB = ROOT / "configs" / "zeek.yaml"
HEADER = (
    "#separator \\x09\n#path\tconn\n#open\t{}\n#fields\tts\tid.orig_h\tid.resp_h\n#types\ttime\taddr\taddr\n"
)
DAYS, FIRST = 28, np.datetime64("2024-03-04")
SCAN = [(10_800 + 4 * k, "10.0.0.3", f"192.0.2.{k}") for k in range(150)]


def usual(day):
    """Two teams, each with its own servers."""
    rng = np.random.default_rng(day)
    teams, seconds = (
        rng.integers(2, size=(count := rng.poisson(300))),
        np.sort(rng.integers(86_400, size=count)),
    )
    hosts = rng.integers(6, size=(count, 2))
    return [(t, f"10.0.{k}.{a}", f"10.1.{k}.{b}") for t, k, (a, b) in zip(seconds, teams, hosts, strict=True)]


def write(folder, day, rows):
    (archive := folder / "logs" / str(FIRST + day)).mkdir(parents=True, exist_ok=True)
    start = (FIRST + day).astype("M8[s]").astype(int)
    text = HEADER.format(FIRST + day) + "".join(f"{start + t}.5\t{a}\t{b}\n" for t, a, b in rows)
    (archive / "conn-summary.00:00:00-00:00:00.log.gz").write_bytes(gzip.compress(b">== Total ===\n"))
    (path := archive / "conn.00:00:00-00:00:00.log.gz").write_bytes(gzip.compress(text.encode()))
    return path


def run(folder, *more):
    return main(["run", str(folder / "zeek.yaml"), "--set", "params.logs=logs", "--set", "output=out", *more])


def digest(folder):
    return strict_json((folder / "out/model/digest.json").read_text())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zeek")
    shutil.copy(JOB, folder)
    for day in range(DAYS):
        write(folder, day, usual(day))
    assert run(folder) == 0
    assert not digest(folder)["scored"]
    return folder


@pytest.fixture
def project(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "zeek")


def test_the_page_shows_the_job():
    assert JOB.read_text().partition("\n")[2] in (ROOT / "docs" / "zeek.md").read_text()


def test_a_scan_is_told_once_and_is_published_and_the_history_is_not_read(project, capsys, monkeypatch):
    write(project, DAYS, sorted(usual(DAYS) + SCAN))
    monkeypatch.setattr(Segments, "_block", None)
    assert run(project) == 4
    told, printed = digest(project), capsys.readouterr().out
    assert (told["alerts"], told["observed"]) == (1, len(usual(DAYS)) + 150)
    assert told["findings"][0]["labels"]["id.orig_h"] == ["10.0.0.3"]
    assert "\n".join(told["lines"]) in printed
    assert "10.0.0.3" in (project / "out/report.html").read_text()
    assert (project / "out/model/digest.txt").read_text().splitlines() == told["lines"]
    assert "192.0.2.7" in tt.load(project / "out/model/fit.npz").loadings("id.resp_h").index
    assert run(project) == 0
    write(project, DAYS + 1, usual(DAYS + 1))
    assert run(project) == 0
    assert read_csv(project / "out/ahead/forecast.csv")[0]["time"] == "2024-04-03T00:00:00+00:00"


def test_an_empty_file_and_a_cut_one_alert_and_the_missing_events_may_come_late(project):
    for day, rows in ((DAYS, []), (DAYS + 1, usual(DAYS + 1)[:15])):
        write(project, day, rows)
        assert run(project) == 4
        worst = digest(project)["findings"][0]
        assert worst["observed"] < 0.1 * worst["expected"] > 20
    write(project, DAYS, usual(DAYS))
    assert run(project) == 0
    assert (digest(project)["late"], digest(project)["observed"]) == (len(usual(DAYS)), 0)
    shutil.rmtree(project / "logs" / str(FIRST))
    assert run(project) == 0
    assert digest(project)["lines"] == ["No new events have arrived."]


def test_min_fit_fails_on_the_night_that_spoils_the_fit_and_not_after_it(project, capsys):
    flood = [(10_800 + k, "10.0.0.3", f"192.0.2.{k % 4}") for k in range(900)]
    write(project, DAYS, sorted(usual(DAYS) + flood))
    for _ in range(2):
        assert run(project, "--set", "checks.min_fit=0.85") == 3
        told = capsys.readouterr().err
        assert "10.0.0.3" in told.partition("min_fit is 0.85.")[2].splitlines()[0]
        assert "failed/report/report.html" in told
    write(project, DAYS + 1, usual(DAYS + 1))
    assert run(project, "--set", "checks.min_fit=0.85") == 0
    assert strict_json((project / "out/summary.json").read_text())["results"]["model"]["fit"] < 0.85
    assert run(project, "--set", "checks.min_fit=0.99") == 3


def test_a_night_is_scored_though_a_changed_setting_starts_the_model_afresh(project, capsys):
    write(project, DAYS, sorted(usual(DAYS) + SCAN))
    assert run(project, "--set", "steps.model.rank=1") == 4
    assert "\n".join(digest(project)["lines"]) in capsys.readouterr().out


def test_a_model_without_windows_gets_a_digest_too(tmp_path):
    log = {"events": "logs/*/conn.*", "modes": ["id.orig_h", "id.resp_h"], "time": "ts", "resolution": "1h"}
    steps = {"model": {"use": "cp", "of": "conn", "rank": 2, "restarts": 1}}
    (job := tmp_path / "job.yaml").write_text(
        json.dumps({"output": "out", "inputs": {"conn": log}, "steps": steps})
    )
    for day in range(14):
        write(tmp_path, day, usual(day))
    assert not tt.run_job(job)["digests"]["model"]["scored"]
    write(tmp_path, 6, [*usual(6), (86_399, "10.0.0.1", "10.1.0.1")])
    assert not tt.run_job(job)["alert"]
    night = write(tmp_path, 14, sorted([(-7200, "10.0.0.1", "10.1.0.1"), *usual(14), *SCAN]))
    assert tt.run_job(job)["digests"]["model"]["findings"][0]["labels"]["id.orig_h"] == ["10.0.0.3"]
    write(tmp_path, 15, [])
    told = tt.run_job(job)["digests"]["model"]
    assert (told["alert"], told["start"][:10], told["observed"]) == (True, "2024-03-19", 0)
    assert main(["score", str(tmp_path / "out"), str(night), "--out", str(tmp_path / "again")]) == 0


def frame(day, more=()):
    rows = pd.DataFrame([*usual(day), *more], columns=["t", "a", "b"])
    return rows.assign(t=pd.Timestamp(FIRST + day) + pd.to_timedelta(rows["t"], "s"))


def test_a_data_frame_that_has_grown_is_a_night(tmp_path):
    past, options = (
        pd.concat(map(frame, range(14))),
        {"modes": ["a", "b"], "time": "t", "out": tmp_path / "out"},
    )
    tt.thaw(past, **options)
    tt.thaw(pd.concat([past, frame(14, SCAN)]), **options)
    assert (digest(tmp_path)["alerts"], digest(tmp_path)["observed"]) == (1, len(usual(14)) + 150)
    with pytest.raises(tt.ConfigError, match="on_conflict"):
        tt.thaw(pd.concat([frame(13), frame(15)]).sample(frac=1, random_state=0), append=True, **options)


def test_new_events_are_selected_and_weighted_as_the_fitted_tensor_was(tmp_path):
    past, new = (
        it.assign(kind=np.resize(["tcp", "tcp", "udp"], len(it)))
        for it in (pd.concat(map(frame, range(14))), frame(14))
    )
    tt.ingest_events(past, tmp_path / "log.zarr", modes=["a", "b", "kind"], time="t", resolution="1h")
    hosts = {f"10.0.0.{k}": 2 for k in range(6)}
    fit = tt.thaw(tmp_path / "log.zarr", sel={"kind": "tcp", "a": list(hosts)}, weights={"a": hosts}, rank=1)
    selected = (new["kind"] == "tcp") & new["a"].isin(hosts)
    assert not fit.score(new)[~selected].any()
    with fit._reading(new) as events:
        assert events.x.sum() == 2 * selected.sum()


def test_the_command_scores_against_an_output_or_a_fit_and_changes_neither(
    trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    night, before = str(write(tmp_path, DAYS, usual(DAYS) + SCAN)), contents(trained / "out")
    assert main(["score", str(trained / "out"), night, "--rows"]) == 0
    assert "ALERT" in capsys.readouterr().out
    scores = np.array([float(row["score"]) for row in read_csv(tmp_path / "findings/scores.csv")])
    assert scores[-150:].min() > np.quantile(scores[:-150], 0.99)
    assert len(json.loads(read_csv(tmp_path / "findings/findings.csv")[0]["id.resp_h"])) == 150

    fit = trained / "out/model/fit.npz"
    (tmp_path / "empty.log").touch()
    assert main(["score", str(fit), "empty.log", "--alert-exit-code", "9", "--out", "quiet", "--json"]) == 9
    assert strict_json(capsys.readouterr().out)["findings"][0]["observed"] == 0
    (tmp_path / "other.csv").write_text("who,ts\nann,1711929600\n")
    (tmp_path / "cut.npz").write_bytes(fit.read_bytes()[:999])
    for words, code, message in [
        ([fit, "other.csv"], 3, "the columns that the fit was made from"),
        (["cut.npz", night], 3, "is damaged"),
        (["logs", night], 3, "neither a saved fit"),
        ([fit, night, "--out", fit.parent], 2, "Choose another --out"),
        ([fit, night, "--alert-exit-code", "75"], 2, "means a failure"),
    ]:
        assert main(["score", *map(str, words)]) == code
        assert message in capsys.readouterr().err
    assert contents(trained / "out") == before


def test_steps_score_and_forecast_with_another_jobs_fit(trained, tmp_path):
    night, model = write(tmp_path, DAYS, usual(DAYS) + SCAN), {"fit": str(trained / "out")}
    ahead = {"start": "2024-04-01", "end": "2024-04-03", "every": "12h", "by": "id.orig_h"}
    job = {
        "output": "out",
        "inputs": {"new": {"events": str(night), "modes": ["id.resp_h", "id.orig_h"], "time": "ts"}},
        "steps": {
            "files": {"use": "score", "events": "logs/*/conn.*", **model},
            "input": {"use": "score", "input": "new", **model},
            "ahead": {"use": "forecast", "partners": {"id.orig_h": "10.0.1.2"}, "top": 6, **ahead, **model},
        },
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    summary = tt.run_job(tmp_path / "job.yaml")
    files, stored = (summary["digests"][name]["findings"][0] for name in ("files", "input"))
    assert summary["alert"]
    assert files["description"] == stored["description"]
    wanted = tt.load(trained / "out/model/fit.npz").forecast(**ahead)["upper"].values.ravel()
    assert [float(row["upper"]) for row in read_csv(tmp_path / "out/ahead/forecast.csv")] == wanted.tolist()
    assert {row["partner"][:6] for row in read_csv(tmp_path / "out/ahead/partners.csv")} == {"10.1.1"}
    del job["inputs"], job["steps"]["input"]
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    assert not tt.run_job(tmp_path / "job.yaml")["alert"]
