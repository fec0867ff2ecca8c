"""The example job, from a folder of Zeek logs to a morning digest; and the uses of its fit."""

import gzip
import json
import shutil

import numpy as np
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
