"""The batch script and the cluster file on a real SLURM of one node, which lives in a temporary folder."""

import getpass
import ipaddress
import json
import operator
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.errors import ConfigError, RetryableError
from tensorthaw.jobs import cluster
from tensorthaw.jobs.cluster.slurm import walltime_seconds
from tests.conftest import lacking
from tests.deploy.support import ROOT, cluster_file, free_port, listening, run_on, until

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=65536
PartitionName=main Nodes=ALL Default=YES
"""
ENDLESS = ("--set", "steps.model.max_iter=1000000000")
SMALL = {"workers": 2, "workers_per_job": 2, "memory": "2GiB", "interface": "lo"}


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout.strip()


def queued():
    return ask("squeue", "--noheader", "--format=%i").split()


def facts(job):
    line = ask("scontrol", "--oneliner", "show", "job", job)
    return dict(word.split("=", 1) for word in line.split() if "=" in word)


@pytest.fixture(scope="module")
def daemons():
    host = socket.gethostname().split(".")[0]
    if os.geteuid() or not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"])):
        lacking("root, and Debian's munge, slurmctld, slurmd and slurm-client")
    # SLURM can be told to listen only on the address of the host's name.
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        lacking("a host name that stands for loopback")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # munged insists that its socket can be reached
        ports = free_port(), free_port()
        text = CONFIGURATION.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        (folder / "slurm.conf").write_text(text)
        (folder / "spool").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        environment.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)

        def start(*command):
            process = stack.enter_context(psutil.Popen(command, cwd=folder, stdin=subprocess.DEVNULL))
            stack.callback(process.terminate)
            return process

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        started = [start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)]
        until((folder / "munge.socket").exists)
        started.append(start("slurmctld", "-D"))
        until(lambda: listening(started[-1]))
        started.append(start("slurmd", "-D"))
        until(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle")
        yield started


@pytest.fixture(autouse=True)
def slurm(daemons, project):
    yield
    if left := queued():
        ask("scancel", *left)
    until(lambda: not queued())


def submit(*words, **environment):
    command = ["sbatch", "--parsable", ROOT / "deploy/slurm/tensorthaw.sbatch", "job.yaml", *words]
    return subprocess.check_output(command, text=True, env=os.environ | environment).strip()


def log(job):
    return path.read_text() if (path := Path(f"tensorthaw-{job}.log")).exists() else ""


def ended(job):
    until(lambda: job not in queued())
    return tuple(facts(job)[name] for name in ("JobState", "ExitCode", "Restarts"))


def release(job):
    """A requeued job would wait for two minutes."""
    until(lambda: (it := facts(job))["Restarts"] == "1" and it["JobState"] == "PENDING")
    time.sleep(1.1)  # a credential from the second in which the last was revoked counts as revoked too
    ask("scontrol", "update", f"JobId={job}", "StartTime=now")


def test_the_daemons_listen_on_loopback_only(daemons):
    assert all(ipaddress.ip_address(host).is_loopback for host, _ in listening(*daemons))
    assert len(listening(*daemons)) == 2


def test_sigterm_is_passed_on_and_the_requeued_job_finishes(project):
    short = Path("job.yaml").read_text()
    Path("job.yaml").write_text(short.replace("max_iter: 3", "max_iter: 1000000000"))
    job = submit("--cluster", "threads")
    until(lambda: "model: running" in log(job))
    Path("job.yaml").write_text(short)
    ask("scancel", "--batch", "--signal=TERM", job)
    release(job)
    assert ended(job) == ("COMPLETED", "0:0", "1")
    assert "was stopped" in log(job)
    assert json.loads(Path("out/summary.json").read_text())["steps"] == [{"name": "model", "status": "ran"}]


def test_a_job_knows_its_memory_and_once_cancelled_stays_so():
    job = submit("--cluster", "threads", *ENDLESS)
    until(lambda: "model: running" in log(job))
    processes = [
        psutil.Process(int(line.split()[0])) for line in ask("scontrol", "listpids", job).splitlines()[1:]
    ]
    (run,) = [process for process in processes if "run" in process.cmdline()]
    assert run.rlimit(psutil.RLIMIT_RSS) == (32 * 2**30,) * 2
    ask("scancel", job)
    assert ended(job)[::2] == ("CANCELLED", "0")


def test_only_exit_75_is_requeued_and_only_so_often():
    wrong = submit("--no-such-flag")
    absent = cluster_file(kind="scheduler", address=f"tcp://127.0.0.1:{free_port()}", wait=0.1)
    hopeless = submit("--cluster", absent, TENSORTHAW_REQUEUES="1")
    release(hopeless)
    assert ended(wrong) == ("FAILED", "2:0", "0")
    assert ended(hopeless) == ("FAILED", "75:0", "1")


def test_workers_are_jobs_that_need_the_run_s_key_and_end_with_it(project):
    from distributed import Client

    place = cluster.choose(cluster_file("slurm", **SMALL))
    assert place.capacity() == (2, 2**31)
    with place.starting():
        place.join()
        place.client.wait_for_workers(2, 60)
        assert cluster.Capacity.of(place.client) == place.capacity()
        (job,) = queued()
        assert set(place.client.run(os.getenv, "SLURM_JOB_ID").values()) == {job}
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        workers = [psutil.Process(pid) for pid in place.client.run(os.getpid).values()]
        assert {host for host, _ in listening(*workers, workers[0].parent())} == {"127.0.0.1"}
        address = place.client.scheduler.address
        assert address.startswith("tls://127.0.0.1:")
        with pytest.raises(OSError, match="127"):
            Client(address.replace("tls", "tcp"), timeout=0.5, set_as_default=False)
        (key,) = project.glob("slurm-logs/*/key.pem")
        assert key.parent.stat().st_mode & 0o077 == 0
        on_slurm = tt.run_job("job.yaml")
    assert on_slurm["ran_on"] == "Dask, 2 workers"
    assert on_slurm["results"] == run_on("threads")["results"]
    assert ended(job)[0] in ("CANCELLED", "COMPLETED")
    assert not key.exists()


def test_workers_whose_walltime_is_over_or_whose_job_is_killed_are_replaced(project):
    def jobs():
        return set(place.client.run(os.getenv, "SLURM_JOB_ID", on_error="ignore").values())

    place = cluster.choose(
        cluster_file("slurm", **SMALL | {"workers": 1, "workers_per_job": 1}, walltime="0:04")
    )
    with place.starting():
        place.join()
        (first,) = until(jobs)
        kept = engine.keep(abs, [-1, -2, -3])
        (second,) = until(lambda: jobs() - {first})
        ask("scancel", "--signal=KILL", second)
        until(lambda: jobs() - {first, second})
        assert engine.fold(abs, operator.add, kept) == 6
    assert ended(first)[0] == "COMPLETED"  # it left before SLURM had to kill it
    until(lambda: not queued())


@pytest.mark.parametrize(
    ("walltime", "seconds"),
    [("90", 5400), ("1:30", 90), ("1:02:03", 3723), ("1-2", 93600), ("1-0:02", 86520), ("1-0:0:3", 86403)],
)
def test_a_walltime_is_read_as_slurm_reads_it(walltime, seconds):
    assert walltime_seconds(walltime) == seconds


def test_workers_that_stay_in_the_queue_are_given_up_and_cancelled():
    with pytest.raises(RetryableError, match="no worker in a Dask cluster on SLURM for 1 s"):
        run_on(cluster_file("slurm", **SMALL, wait=1, options=["--hold"]))
    assert queued() == []


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        ({"queue": "absent"}, "invalid partition"),
        ({"interface": "absent0"}, "absent0"),
        ({"logs": "my logs"}, "no spaces"),
    ],
)
def test_a_setting_that_slurm_cannot_take_is_a_clear_error(wrong, told):
    with pytest.raises(ConfigError, match=told):
        run_on(cluster_file("slurm", **SMALL | wrong))
    assert queued() == []
