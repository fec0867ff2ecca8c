"""The real command in a process of its own: exit codes, streams, signals and workers."""

import os
import pty
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from tensorthaw.jobs.outputs.output import Output
from tensorthaw.jobs.running.run_log import last_run
from tests.conftest import lacking
from tests.oracles.jobs import contents, low_rank, strict_json

COMMAND = [sys.executable, "-m", "tensorthaw"]
JOB = """\
output: out
inputs: {data: {tensor: x.npy}}
steps:
  model: {use: cp, of: data, rank: 2, restarts: 2, max_iter: 5, tol: 0}
"""
ENDLESS = ("--set", "steps.model.max_iter=1000000000")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", low_rank())
    (tmp_path / "job.yaml").write_text(JOB)
    (tmp_path / "one.yaml").write_text("kind: local\nworkers: 1\nmemory: 2GB\n")


def tensorthaw(*words, command=COMMAND):
    done = subprocess.run([*command, *words, "--json"], capture_output=True, text=True, timeout=100)
    return done.returncode, strict_json(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("words", "code", "told"),
    [
        (["run"], 2, "JOB"),
        (["run", "job.yaml", "--forse"], 2, 'Did you mean "--force"'),
        (["run", "job.yaml", "--set", "steps.model.rnak=2"], 2, 'Did you mean "rank"'),
        (["run", "job.yaml", "--set", "steps.model.loss=poisson"], 3, "negative"),
        (["run", "job.yaml", "--set", "output=busy"], 75, "Another run"),
    ],
)
def test_a_failure_has_its_exit_code_a_message_and_one_json_object(tmp_path, words, code, told):
    with Output(tmp_path / "busy").locked():
        returned, result, stderr = tensorthaw(*words)
    assert returned == result["exit_code"] == code
    assert told in result["error"]
    assert told in stderr
    assert "Traceback" not in stderr


@pytest.mark.parametrize("words", [["status", "job.yaml"], ["status", "job.yaml", "--json"], ["--help"]])
def test_a_full_stdout_is_an_error_and_a_closed_pipe_is_none(words):
    if not os.path.exists("/dev/full"):
        lacking("/dev/full")
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, *words], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "stdout can't be written: No space" in done.stderr
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *words], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_signal_leaves_a_slow_cluster_the_time_to_close(tmp_path):
    program = """
import os, signal, sys, time
from tensorthaw import cli
from tensorthaw.jobs import cluster

def close():
    time.sleep(2)
    open("closed", "w").close()

def join(self):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)

cli._GRACE_SECONDS = 0.5
cluster.Local._launch, cluster.Local.join = lambda self: self._closing.callback(close), join
sys.exit(cli.main())
"""
    code, _, stderr = tensorthaw(
        "run", "job.yaml", "--cluster", "one.yaml", command=[sys.executable, "-c", program]
    )
    assert (code, (tmp_path / "closed").exists()) == (75, True), stderr


def test_a_bug_exits_1_with_its_traceback():
    broken = "import sys, tensorthaw.cli as c, tensorthaw.cli.commands as m; m.run = None; sys.exit(c.main())"
    code, result, stderr = tensorthaw("run", "job.yaml", command=[sys.executable, "-c", broken])
    assert (code, result["kind"]) == (1, "TypeError")
    assert "Traceback" in stderr


@pytest.mark.parametrize("words", [[], ["thaw"], ["ingest"], ["estimate"], ["run"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *words, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "usage: tensorthaw" in done.stdout
    assert "argparse" in imported
    assert not imported & {"numpy", "dask", "rich", "fsspec", "pyarrow"}


def test_a_local_cluster_is_quiet_and_gives_the_result_of_threads():
    code, on_workers, stderr = tensorthaw("run", "job.yaml", "--cluster", "one.yaml")
    assert (code, on_workers["ran_on"]) == (0, "Dask, 1 worker")
    assert all(line.startswith(("data: ", "model: ", "Running on", "  ")) for line in stderr.splitlines()), (
        stderr
    )
    code, on_threads, _ = tensorthaw("run", "job.yaml", "--force")
    assert "thread" in on_threads["ran_on"]
    assert on_threads["results"] == on_workers["results"]


@pytest.mark.parametrize(
    ("where", "stop", "code"), [("one.yaml", signal.SIGINT, 130), ("threads", signal.SIGTERM, 75)]
)
def test_a_signal_ends_the_run_and_its_workers_which_listen_on_loopback_only(tmp_path, where, stop, code):
    restarts = f"steps.model.restarts={1 if where == 'threads' else 2}"
    command = [*COMMAND, "run", "job.yaml", "--cluster", where, *ENDLESS, "--set", restarts]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        try:
            # Progress is told at once on a terminal only, so this waits for the fit to take up the CPU.
            assert any(line.startswith("model: running") for line in run.stderr)
            family = [run, *run.children(recursive=True)]
            spent = sum(sum(process.cpu_times()[:2]) for process in family)
            while sum(sum(process.cpu_times()[:2]) for process in family) < spent + 2:
                with pytest.raises(psutil.TimeoutExpired):
                    run.wait(0.2)
            addresses = {it.laddr.ip for process in family for it in process.net_connections()}
            os.killpg(run.pid, stop)  # as a terminal or a batch system does
            assert run.wait(30) == code
            assert run.stderr.read().splitlines()[-1:] == [
                "error: The command was stopped. A job's finished steps are kept."
            ]
        finally:
            if run.is_running():
                os.killpg(run.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs(family, timeout=3)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert addresses == ({"127.0.0.1"} if where != "threads" else set())
    assert contents(tmp_path / "out") == {}
    assert not list(tmp_path.glob("out/.tensorthaw/locks/*.json"))
    assert last_run(Output("out"))["outcome"] == "stopped"
    assert where != "threads" or list(tmp_path.glob("out/.tensorthaw/journals/model/*/*.npz"))


def test_a_terminal_gets_progress_bars_and_stdout_stays_clean():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*COMMAND, "run", "job.yaml", "--json"], stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as run:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file:
            try:
                while chunk := file.read(4096):
                    shown += chunk
            except OSError:  # how Linux says that the other end has closed
                pass
        assert strict_json(run.stdout.read())["steps"] == [{"name": "model", "status": "ran"}]
    assert b"CP at rank 2" in shown
    assert "━".encode() in shown
