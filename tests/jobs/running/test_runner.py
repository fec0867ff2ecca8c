import errno
import os
import re
import shutil
import threading

import numpy as np
import pytest
import zarr

import tensorthaw as tt
from tensorthaw.configuration import limits
from tensorthaw.jobs.cluster import Capacity, Cluster
from tensorthaw.jobs.outputs.output import Output
from tensorthaw.jobs.planning.costs import check_fit, costs
from tensorthaw.jobs.planning.plan import locate, plan
from tensorthaw.jobs.running import run_log, runner
from tensorthaw.jobs.running.cleaning import clean
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.steps import CP, Report
from tests.oracles.jobs import contents, low_rank, statuses, strict_json

JOB = """\
output: out
params: {rank: 2}
inputs:
  data: {tensor: x.npy}
steps:
  model: {use: cp, of: data, rank: "${params.rank}", max_iter: 5, restarts: 1}
  report: {use: report, of: model}
"""
ALL = ("data", "model", "report")


@pytest.fixture
def job(tmp_path):
    np.save(tmp_path / "x.npy", low_rank())
    (tmp_path / "job.yaml").write_text(JOB)
    return tmp_path / "job.yaml"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def ran(job, *overrides, **options):
    summary = tt.run_job(job, overrides=overrides, **options)
    return tuple(name for name, status in statuses(summary).items() if status == "ran")


def reasons(job, *overrides):
    checked = Job.read(job, overrides)
    return {item.name: item.why for item in plan(checked, locate(checked))}


def fail_with(error):
    def fail(*_):
        raise error

    return fail


def test_the_summary_is_returned_and_saved_as_strict_json(job, out):
    summary = tt.run_job(job)
    assert summary == strict_json((out / "summary.json").read_text())
    assert summary["steps"] == [{"name": "model", "status": "ran"}, {"name": "report", "status": "ran"}]
    assert summary["settings"]["model"]["rank"] == 2
    assert summary["versions"]["numpy"] == np.__version__
    assert tuple(summary["timings"]["steps"]) == ALL


def test_a_rerun_does_nothing_and_starts_no_cluster(job, out):
    first, before = tt.run_job(job), contents(out)
    cluster = Cluster()
    cluster.starting = fail_with(AssertionError("started"))
    second = runner.run(Job.read(job), cluster)
    assert set(statuses(second).values()) == {"cached"}
    assert second["results"] == first["results"]
    assert contents(out) | {"summary.json": b""} == before | {"summary.json": b""}


def test_the_output_may_be_at_any_url(job, tmp_path):
    output = Output(f"memory://{tmp_path.name}/out")
    assert ran(job, f"output={output.root}") == ALL
    assert ran(job, f"output={output.root}", "params.rank=1") == ("model", "report")
    assert output.folder.get("model/components.csv").count(b"\n") == 2
    clean(Job.read(job, [f"output={output.root}"]))
    assert output.folder.sizes_in("") == {}


def test_only_what_changed_runs_again(job, monkeypatch):
    assert ran(job, until="model") == ("data", "model")
    assert ran(job) == ("report",)
    assert reasons(job, "params.rank=3")["model"] == "rank has changed from 2 to 3"
    assert ran(job, "params.rank=3") == ("model", "report")
    assert ran(job, "params.rank=3", "seed=1") == ("model", "report")
    assert ran(job, force=True) == ALL
    job.write_text(f"# a comment\n{JOB.replace('restarts: 1', 'loss: auto, restarts: 1')}")
    assert ran(job) == ()
    monkeypatch.setattr(CP, "version", CP.version + 1)
    assert ran(job) == ("model", "report")


@pytest.mark.parametrize("hashed", [limits().hashed_bytes, 0])
def test_a_change_that_keeps_the_size_and_the_time_is_noticed(job, hashed):
    tt.config(hashed_bytes=hashed)
    tt.run_job(job)
    path = job.with_name("x.npy")
    status = path.stat()
    assert ran(job) == ()
    np.save(path, low_rank(seed=1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert reasons(job)["data"] == "its data has changed"
    assert ran(job) == ALL


def test_a_project_that_is_copied_stays_up_to_date(job, tmp_path_factory):
    tt.run_job(job)
    copy = shutil.copytree(job.parent, tmp_path_factory.mktemp("copy") / "it", copy_function=shutil.copy)
    assert ran(copy / "job.yaml") == ()


@pytest.mark.parametrize("remote", [False, True])
def test_a_changed_chunk_of_a_store_is_noticed(job, tmp_path, remote):
    path = f"memory://{tmp_path.name}/x.zarr" if remote else str(tmp_path / "x.zarr")
    array = zarr.create_array(path, data=low_rank(), chunks=(6, 5, 4))
    source = f"inputs.data.tensor={path}"
    tt.run_job(job, overrides=[source])
    assert ran(job, source) == ()
    array[11, 9, 7] = 5
    assert ran(job, source) == ALL


def test_a_store_too_large_to_list_is_never_taken_for_unchanged(job, tmp_path):
    tt.config(max_files=3)
    zarr.create_array(tmp_path / "x.zarr", data=low_rank(), chunks=(6, 5, 4))
    assert ran(job, "inputs.data.tensor=x.zarr") == ran(job, "inputs.data.tensor=x.zarr") == ALL


def test_what_was_deleted_comes_back(job, out):
    tt.run_job(job)
    table = (out / "model/components.csv").read_bytes()
    (out / "model/components.csv").unlink()
    (out / "report.html").unlink()
    assert ran(job) == ()
    assert (out / "model/components.csv").read_bytes() == table
    (out / tt.run_job(job)["folders"]["model"] / "components.csv").write_text("cut")
    assert ran(job) == ("model", "report")
    assert (out / "model/components.csv").read_bytes() == table
    assert (out / "report.html").exists()


def test_a_failed_run_leaves_the_last_good_outputs_and_keeps_its_finished_steps(job, out, monkeypatch):
    tt.run_job(job)
    before = contents(out)
    with monkeypatch.context() as patch:
        patch.setattr(Report, "run", fail_with(OSError(errno.ENOSPC, "No space left on device")))
        with pytest.raises(tt.BudgetError, match="No space"):
            ran(job, "params.rank=3")
    assert contents(out) == before
    assert ran(job, "params.rank=3") == ("report",)
    assert (out / "model/components.csv").read_text().count("\n") == 4


def test_a_first_run_that_fails_leaves_nothing(job, out):
    job.with_name("x.npy").write_text("not an array")
    with pytest.raises(tt.DataError):
        tt.run_job(job)
    assert not out.exists()


@pytest.mark.parametrize("copies", [0, 5])
def test_a_disk_that_fills_while_results_are_published_changes_nothing(job, out, monkeypatch, copies):
    tt.run_job(job)
    before, allowed, copy = contents(out), iter(range(copies)), shutil.copyfile

    def filling(source, target):
        copy(source, target)
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", filling)
        with pytest.raises(tt.BudgetError, match=r"No space left on device\. Free some space"):
            ran(job, "params.rank=3")
    assert contents(out) == before
    assert not (out / ".tensorthaw/drafts").exists()
    assert ran(job, "params.rank=3") == ()
    assert (out / "model/components.csv").read_text().count("\n") == 4


def test_failed_checks_keep_the_last_good_outputs_and_fail_again_on_a_rerun(job, out):
    tt.run_job(job, overrides=["checks.min_fit=0.7"])
    before = contents(out)
    np.save(job.with_name("x.npy"), low_rank(noise=5))
    for _ in range(2):
        with pytest.raises(tt.DataError, match=r'"model": its fit is 0\.'):
            ran(job, "checks.min_fit=0.7")
        assert contents(out) == before
        last = run_log.last_run(Output(out))
        assert (last["outcome"], len(last["failed_checks"])) == ("failed", 1)
    assert ran(job) == ()


def test_a_step_sees_its_last_published_or_held_result_if_only_data_has_changed(job, monkeypatch):
    seen, run = [], CP.run

    def watched(step, context):
        seen.append(context.previous and (context.previous / "components.csv").read_bytes())
        return run(step, context)

    monkeypatch.setattr(CP, "run", watched)
    tt.run_job(job)
    first = (job.parent / "out/model/components.csv").read_bytes()
    np.save(job.with_name("x.npy"), low_rank(seed=1))
    with pytest.raises(tt.DataError):
        ran(job, "checks.min_fit=2")
    output = Output(job.parent / "out")
    held = (output.fetch(output.held("model")) / "components.csv").read_bytes()
    for seed, options in ((2, {}), (3, {"force": True}), (4, {"overrides": ["seed=1"]})):
        np.save(job.with_name("x.npy"), low_rank(seed=seed))
        tt.run_job(job, **options)
    assert seen == [None, first, held, None, None]


def test_a_sweep_runs_side_by_side_and_a_further_value_runs_alone(job, out, monkeypatch):
    both, run = threading.Barrier(2, timeout=30), CP.run
    with monkeypatch.context() as patch:
        patch.setattr(CP, "run", lambda *arguments: (both.wait(), run(*arguments))[1])
        assert ran(job, "sweep.rank=[1, 2]", until="model") == ("data", "model-1", "model-2")
    assert ran(job, "sweep.rank=[1, 2, 3]") == ("model-3", "report")
    assert (out / "model-3/components.csv").read_text().count("\n") == 4


def test_each_run_leaves_a_record_and_only_the_latest_are_kept(job, out):
    tt.config(kept_runs=2)
    for rank in (1, 2, 3):
        ran(job, f"params.rank={rank}", until="model")
    records = [strict_json(path.read_text()) for path in sorted((out / ".tensorthaw/runs").iterdir())]
    assert [record["settings"]["model"]["rank"] for record in records] == [2, 3]
    last = records[-1]
    assert (last["outcome"], last["reasons"]["model"]) == ("done", "rank has changed from 2 to 3")
    assert last["fingerprints"]["data"]["bytes"] == job.with_name("x.npy").stat().st_size
    assert last["peak_memory"]["client"] > 10**7
    assert len(list((out / ".tensorthaw/results/model").iterdir())) == 1


def test_a_newer_format_is_refused_and_left_alone(job, out):
    tt.run_job(job)
    (out / "summary.json").write_text(
        (out / "summary.json").read_text().replace('"format": 1', '"format": 2')
    )
    before = contents(out)
    for action in (lambda: ran(job, force=True), lambda: reasons(job), lambda: clean(Job.read(job))):
        with pytest.raises(tt.DataError, match="format 2, which is newer"):
            action()
    assert contents(out) == before


@pytest.mark.parametrize("limit", ["memory", "read"])
def test_a_job_beyond_its_budget_is_refused_before_it_starts(job, out, limit):
    with pytest.raises(tt.BudgetError, match=f"budget.{limit}.*Raise"):
        ran(job, f"budget.{limit}=1kB")
    assert not out.exists()


def test_a_store_of_ten_million_chunks_is_priced_by_its_blocks_and_fits_small_workers(job, tmp_path):
    class Small(Cluster):
        def capacity(self):
            return Capacity(2, 2 * 10**9)

    zarr.create_array(tmp_path / "x.zarr", shape=(10**4, 10**4, 10**5), chunks=(100,) * 3, dtype="f4")

    def priced(*overrides):
        levels = "steps.levels={use: granularity, of: data, mode: mode_2}"
        checked = Job.read(job, ["inputs.data.tensor=x.zarr", levels, *overrides])
        prices = costs(checked, plan(checked, locate(checked)), {})
        check_fit(checked, prices, Small())
        return prices

    assert (priced()["levels"].bytes_read, priced()["levels"].tasks) == (4 * 10**13, 1024)
    with pytest.raises(
        tt.BudgetError, match=r"steps.model: .* the cluster has 2 GB .* lower the step's rank"
    ):
        priced("params.rank=1000")


def test_code_runs_only_if_it_is_allowed_and_a_change_to_it_is_noticed(job, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    code = tmp_path / "own_quality.py"
    code.write_text("open(__file__ + '.ran', 'w').close()\ndef few(x):\n    return -x.shape[-1]\n")
    step = [
        "steps.levels={use: granularity, of: data, mode: mode_2, method: fixed, widths: [2, 4], "
        "quality: 'own_quality:few'}"
    ]
    with pytest.raises(tt.ConfigError, match="pass --allow-code"):
        ran(job, *step)
    assert not list(tmp_path.glob("*.ran"))
    summary = tt.run_job(job, overrides=step, until="levels", allow_code=True)
    assert summary["results"]["levels"]["windows"] == {"mode_2": 2}
    assert summary["settings"]["levels"]["quality"] == "own_quality:few"
    code.write_text(f"{code.read_text()}# changed\n")
    assert ran(job, *step, until="levels", allow_code=True) == ("levels",)


def test_a_converted_store_lasts_until_its_successor_is_published(job, out):
    def convert(side, *more):
        return ran(job, f"steps.store={{use: convert, of: data, chunks: {side}}}", *more)

    convert(4)
    with pytest.raises(tt.DataError):
        convert(5, "checks.min_fit=2")
    assert tt.open_tensor(out / "store/tensor.zarr").source.chunks == (4, 4, 4)
    assert convert(5) == ()
    assert sorted(path.name for path in (out / "store").iterdir()) == ["step.json", "tensor-2.zarr"]
    clean(Job.read(job))
    assert list(out.iterdir()) == []


def test_a_second_run_on_the_same_output_is_told_to_wait(job, out):
    with Output(out).locked():
        for action in (lambda: tt.run_job(job), lambda: clean(Job.read(job))):
            with pytest.raises(tt.RetryableError, match="Another run"):
                action()
    assert ran(job) == ALL


@pytest.mark.parametrize(
    "mine", ["summary.json", "report.html", "model/thesis.txt", "model", "model/step.json"]
)
def test_a_file_in_the_way_stops_the_run_before_any_work(job, out, mine):
    (out / mine).parent.mkdir(parents=True)
    (out / mine).write_text("{}")
    with pytest.raises(tt.ConfigError, match="in the way"):
        tt.run_job(job)
    assert clean(Job.read(job)).removed == []
    assert contents(out) == {mine: b"{}"}


def test_reruns_and_clean_keep_what_the_user_added(job, out, tmp_path):
    tt.run_job(job)
    shutil.copytree(out / "model", out / "backup")
    for name in ("notes.txt", "model/notes.txt", "model/model.zarr/notes.txt"):
        (out / name).write_text("mine")
    (out / "model/link").symlink_to(out / "backup")
    mine = {name: it for name, it in contents(out).items() if "notes" in name or name.startswith("backup")}
    assert ran(job, "params.rank=3") == ("model", "report")
    assert sorted(clean(Job.read(job)).removed) == sorted([*ALL, "report.html", "summary.json"])
    assert {name: it for name, it in contents(out).items() if name != "model/step.json"} == mine
    assert (out / "model/link").is_symlink()
    assert ran(job) == ALL
    assert mine.items() <= contents(out).items()


def test_an_input_inside_a_folder_that_the_job_replaces_is_refused(job, out):
    tt.run_job(job)
    with pytest.raises(tt.ConfigError, match='lies in the folder of "model"'):
        ran(job, "inputs.data.tensor=out/model/model.zarr")


def test_credentials_and_variables_reach_no_file(job, out, monkeypatch):
    import fsspec

    monkeypatch.setenv("FEED", "memory://me:hunter2@host")
    monkeypatch.setenv("TOKEN", "swordfish")
    with fsspec.open("memory://me:hunter2@host/log.csv", "w") as file:
        file.write("who,key,when\na,swordfish,2024-01-01\nb,swordfish,2024-01-02\n")
    source = (
        "inputs.data={events: '${env.FEED}/log.csv', modes: who, time: when, where: {key: '${env.TOKEN}'}}"
    )
    summary = tt.run_job(job, overrides=[source])
    assert summary["settings"]["data"]["where"] == {"key": "${env.TOKEN}"}
    with pytest.raises(tt.DataError, match=r"env\.TOKEN"):
        ran(job, source, "inputs.data.time=${env.TOKEN}")
    files = [path for path in out.rglob("*") if path.is_file()]
    assert [path for path in files if re.search(b"hunter2|swordfish", path.read_bytes())] == []
    fit, log = tt.load(out / "model/fit.npz"), f"{os.environ['FEED']}/log.csv"
    with fit._reading(log) as new:
        assert new.x.sum() == summary["results"]["data"]["rows_kept"]
    monkeypatch.delenv("TOKEN")
    with pytest.raises(tt.ConfigError, match="variable TOKEN"), fit._reading(log):
        pass


def test_the_result_is_the_same_on_threads_and_on_the_current_client(job, out, two_workers):
    from distributed import Client

    local = tt.run_job(job, overrides=["steps.model.restarts=2"])
    with Client(two_workers):
        remote = tt.run_job(job, overrides=["steps.model.restarts=2"], force=True)
    assert "thread" in local["ran_on"]
    assert remote["ran_on"] == "Dask, 2 workers"
    assert remote["results"] == local["results"]
