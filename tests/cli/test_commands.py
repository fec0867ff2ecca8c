"""Each command, called in this process."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.cli.arguments import flag, parse
from tensorthaw.ingest.options import EventOptions
from tensorthaw.jobs import cluster
from tensorthaw.jobs.spec.job import Job
from tests.conftest import ROOT
from tests.oracles.jobs import PLANTED, contents, low_rank, read_csv, statuses, strict_json, write_log

LOG = ("--modes", "who,what", "--time", "when")
QUICK = ("--method", "fixed", "--rank", "2")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path / "log.csv")


@pytest.fixture
def ask(capsys):
    def ask(*words, code=0):
        returned = main([*map(str, words), "--json"])
        printed = capsys.readouterr()
        assert returned == code, printed.err
        return strict_json(printed.out)

    return ask


def planted(components):
    leaders = [
        [{it["label"] for it in each["top"][dim][:2]} for dim in ("who", "what")] for each in components
    ]
    return sorted(map(tuple, leaders), key=lambda pair: min(pair[0]))


def test_thaw_finds_what_was_planted_in_a_thousand_rows(ask, capsys):
    command = ["thaw", "log.csv", *LOG, "--max-rank", "2", "--out", "out"]
    results = ask(*command)["results"]
    assert results["data"]["rows_read"] == 1000
    assert planted(results["model"]["components"]) == PLANTED
    first, second = read_csv(Path("out/levels/windows.csv"))
    assert first["end"] == second["start"]
    assert abs(pd.Timestamp(first["end"]) - pd.Timestamp("2024-03-11")) <= pd.Timedelta("6h")
    assert float(first["total"]) + float(second["total"]) == 1000
    assert {"1h", "1d", "1w"} <= {row["name"] for row in read_csv(Path("out/levels/levels.csv"))}
    assert xr.open_zarr("out/model/model.zarr").attrs["rates"] is True
    page = Path("out/report.html").read_text()
    assert all(words in page for words in ("an hour", "a day", "a week", "data-chart", "How to run it again"))

    assert main(command) == 0
    printed = capsys.readouterr()
    assert all(words in printed.out for words in ("0 rejected", "2 windows", "2 groups", "ann"))
    assert printed.err.splitlines() == [f"{name}: cached" for name in ("data", "levels", "model", "report")]


def test_the_job_in_the_report_gives_the_same_result(ask):
    import html

    first = ask("thaw", "log.csv", *LOG, *QUICK, "--seed", 3, "--out", "first")
    job = re.search(r"<pre[^>]*>(.*)</pre>", Path("first/report.html").read_text(), re.DOTALL)[1]
    Path("job.yaml").write_text(html.unescape(job))
    assert ask("run", "job.yaml")["results"] == first["results"]


@pytest.mark.parametrize("rows", [["a,x,2024-01-01"], ["a,x,2024-01-01", "b,y,2024-01-01", "a,x,2024-01-01"]])
def test_a_single_event_or_slice_has_no_structure_which_is_an_answer(ask, rows):
    Path("few.csv").write_text("\n".join(["who,what,when", *rows]))
    model = ask("thaw", "few.csv", *LOG, "--out", "out")["results"]["model"]
    assert (model["rank"], model["components"]) == (None, [])
    assert "No structure" in model["text"][0]
    assert "No structure" in Path("out/report.html").read_text()
    assert read_csv(Path("out/model/components.csv")) == []


def test_labels_and_file_names_stay_text_everywhere(capsys):
    labels = {"\x1b[31m[bold]red", "=cmd|' /C calc'!A0"}, {"<script>alert(1)</script>", "東京"}
    write_log(Path("\x1b[2J[b].csv"), groups=[labels, PLANTED[1]])
    assert main(["thaw", "\x1b[2J[b].csv", *LOG, *QUICK, "--out", "out"]) == 0
    printed = "".join(capsys.readouterr())
    assert "\x1b" not in printed
    assert all(text in printed for text in ("\\x1b[31m[bold]red", "\\x1b[2J[b].csv", "東京"))
    assert "<script>alert" not in Path("out/report.html").read_text()
    cells = [cell for path in Path("out").rglob("*.csv") for row in read_csv(path) for cell in row.values()]
    assert "'=cmd|' /C calc'!A0" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_thaw_takes_a_store_and_a_tensor_without_an_ordered_mode(ask):
    ask("ingest", "log.csv", *LOG, "--out", "store")
    assert planted(ask("thaw", "store", *QUICK, "--out", "a")["results"]["model"]["components"]) == PLANTED
    labels = {dim: list("abcdefghijkl"[:side]) for dim, side in zip("ijk", (12, 10, 8), strict=True)}
    xr.DataArray(low_rank(), labels, name="x").to_netcdf("x.nc", engine="h5netcdf")
    summary = ask("thaw", "x.nc", "--max-rank", 3, "--out", "b")
    assert list(statuses(summary)) == ["data", "model", "report"]
    assert summary["results"]["model"]["rank"] == 2


@pytest.mark.parametrize(
    ("words", "code", "told"),
    [
        (["thaw", "log.csv"], 2, "need --modes and --time"),
        (["thaw", "log.csv", *LOG, "--rank", "lots"], 2, "--rank: 'lots'"),
        (["thaw", "log.csv", *LOG, "--mode", "tiem"], 2, 'Did you mean "time"'),
        (["thaw", "x.npy", *LOG], 2, "is a tensor"),
        (["thaw", "absent.csv", *LOG], 3, "no such file"),
        (["thaw", "log.csv", "--modes", "who,waht", "--time", "when"], 3, "Its columns are"),
        (["thaw", "log.csv", *LOG, "--cluster", "absent.yaml"], 2, "absent.yaml"),
        (["ingest", "log.csv", "--modes", "who"], 2, "need a time"),
        (["ingest", "log.csv", "--modes", "who", "--time", "what"], 3, "what"),
        (["estimate", "x.npy"], 2, "--ranks"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(ask, words, code, told):
    assert told in ask(*words, "--out", "out", code=code)["error"]
    assert not Path("out").exists()


def test_ingest_writes_the_store_itself_and_appends(ask):
    result = ask("ingest", "log.csv", *LOG, "--resolution", "1d", "--out", "store")
    x = tt.open_tensor("store")
    counts = [result[key] for key in ("rows_read", "rows_kept", "rows_rejected", "shape", "nnz")]
    assert counts == [1000, 1000, 0, [4, 4, 20], x.nnz]
    write_log(Path("more.csv"), rows=50, seed=1)
    assert ask("ingest", "--append", "more.csv", *LOG, "--out", "store")["rows_read"] == 50
    assert tt.open_tensor("store").sum() == 1050


def test_rejected_rows_are_counted_and_their_file_is_where_the_note_says(ask):
    with open("log.csv", "a") as file:
        file.write("ann,tea,yesterday\n")
    data = ask("thaw", "log.csv", *LOG, *QUICK, "--max-rejected", 0.01, "--out", "out")["results"]["data"]
    assert data["rows_rejected"] == 1
    assert "yesterday" in Path(re.search(r"See (.*)\.$", data["notes"][0])[1]).read_text()


def test_json_logs_are_one_object_a_line_even_for_an_error(capsys):
    command = ["ingest", "log.csv", "--out", "store", "--log-format", "json"]
    assert main([*command, *LOG]) == 0
    assert main([*command, "--modes", "waht", "--time", "when"]) == 3
    entries = list(map(strict_json, capsys.readouterr().err.splitlines()))
    assert [entries[0]["level"], entries[-1]["level"]] == ["info", "error"]
    assert "waht" in entries[-1]["message"]
    assert pd.Timestamp(entries[0]["time"]).tzinfo


def test_schema_prints_json(capsys):
    assert main(["schema"]) == 0
    assert "inputs" in strict_json(capsys.readouterr().out)["properties"]


def test_every_ingest_option_is_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["ingest", "--help"])
    usage = capsys.readouterr().out
    assert [name for name in EventOptions.model_fields if flag(name) not in usage] == []
    words = [
        "--modes",
        'a,"b, c"',
        "--ordered",
        "a=0.5",
        "--no-self-loops",
        "--time_format",
        "%d",
        "--shared-labels",
    ]
    given = vars(parse(["ingest", "f", "--out", "s", *words]))
    assert {name: given[name] for name in given.keys() & EventOptions.model_fields} == {
        "modes": ["a", "b, c"],
        "ordered": {"a": "0.5"},
        "self_loops": False,
        "time_format": "%d",
        "shared_labels": True,
    }


def test_from_init_through_plan_run_status_and_inspect_to_clean(ask, monkeypatch):
    ask("init", "log.csv", "--out", "jobs/job.yaml")
    assert "File exists" in ask("init", "log.csv", "--out", "jobs/job.yaml", code=2)["error"]
    job, out = (
        ("jobs/job.yaml", "--set", "steps.levels.method=fixed", "--set", "params.max_rank=2"),
        Path("jobs/out/log"),
    )

    plan = ask("plan", *job)
    assert plan["inputs"][0]["bytes_read"] == Path("log.csv").stat().st_size
    assert [(step["action"], step["peak_memory"] > 0) for step in plan["steps"][:2]] == [("run", True)] * 2
    assert not ask("status", *job)["up_to_date"]
    assert not out.exists()

    assert ask("run", *job, "--until", "levels")["steps"] == [{"name": "levels", "status": "ran"}]
    assert [step["action"] for step in ask("plan", *job)["steps"]] == ["skip", "run", "run"]
    assert planted(ask("run", *job)["results"]["model"]["components"]) == PLANTED
    assert ask("status", *job)["up_to_date"]
    assert ask("inspect", out, "--verify")["verified"]
    with monkeypatch.context() as patch:
        patch.setattr(cluster.Local, "starting", None)
        assert set(statuses(ask("run", *job)).values()) == {"cached"}

    write_log(Path("log.csv"), seed=1)
    assert ask("status", *job)["inputs"][0]["why"] == "its data has changed"
    Path("log.csv").unlink()
    assert "summary.json" in ask("clean", *job, "--drop-events")["removed"]
    assert list(out.iterdir()) == []


@pytest.mark.parametrize("form", ["semicolons", "parquet", "lines", "bare"])
def test_init_proposes_the_modes_and_the_time(ask, form):
    frame = pd.read_csv("log.csv").assign(id=range(1000), constant="x")
    expected = ["who", "what"], ["when"]
    if form == "semicolons":
        frame[["day", "clock"]] = frame.pop("when").str.split("T", expand=True)
        frame.to_csv("data", sep=";", index=False)
        expected = ["who", "what"], ["day", "clock"]
    elif form == "parquet":
        frame.assign(when=pd.to_datetime(frame["when"])).to_parquet("data")
    elif form == "lines":
        frame.to_json("data", orient="records", lines=True)
    else:
        frame.to_csv("data", header=False, index=False)
        expected = ["0", "1"], ["2"]
    Path("job.yaml").write_text(ask("init", "data")["job"])
    source = Job.read("job.yaml").steps["data"]
    assert (source.modes, source.time) == expected


def test_inspect_describes_a_store_and_verify_finds_damage(ask):
    ask("ingest", "log.csv", *LOG, "--out", "store")
    described = ask("inspect", "store", "--verify")
    assert (described["dims"], described["sum"], described["rows_read"]) == (
        ["who", "what", "time"],
        1000,
        1000,
    )
    chunk = next(Path("store/segments").rglob("c/0"))
    chunk.write_bytes(chunk.read_bytes()[::-1])
    assert chunk.parent.parent.name in ask("inspect", "store", "--verify", code=3)["error"]
    np.save("x.npy", low_rank())
    assert ask("inspect", "x.npy")["shape"] == [12, 10, 8]


def test_a_scheduler_is_used_by_its_address_and_left_running(ask, two_workers):
    np.save("x.npy", low_rank())
    job = {
        "output": "out",
        "inputs": {"x": {"tensor": "x.npy"}},
        "steps": {"m": {"use": "cp", "of": "x", "rank": 2}},
    }
    Path("job.yaml").write_text(json.dumps(job))
    assert ask("run", "job.yaml", "--cluster", two_workers.scheduler_address)["ran_on"] == "Dask, 2 workers"
    assert len(two_workers.scheduler.workers) == 2
    remote = contents(Path("out/m"))["factor_mode_0.csv"]
    shutil.rmtree("out")
    ask("run", "job.yaml")
    assert contents(Path("out/m"))["factor_mode_0.csv"] == remote


def test_the_manuals_job_runs_as_written_from_another_folder_and_notices_a_new_file(ask):
    manual = (ROOT / "docs" / "jobs.md").read_text()
    Path("project/flights").mkdir(parents=True)
    Path("project/job.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    for month in (1, 2):
        rows = write_log(Path("log.csv"), rows=200, seed=month).read_text()
        Path(f"project/flights/{month}.csv").write_text(
            rows.replace("who,what,when", "carrier,dest,time_hour")
        )
        summary = ask("run", "project/job.yaml")
        assert summary["steps"] == [{"name": name, "status": "ran"} for name in ("levels", "model", "report")]
        assert summary["results"]["flights"]["rows_read"] == 200 * month
    assert Path("project/out/flights/report.html").exists()
