"""Cluster files, local clusters, and schedulers that run already."""

import importlib.util
import logging
import multiprocessing
import os
import signal
import sysconfig
import time
from contextlib import nullcontext
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, LocalCluster, Security, get_worker

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.engine.cluster import ClusterError, current_client
from tensorthaw.engine.machine import cgroup_limits, machine_memory
from tensorthaw.errors import ConfigError, RetryableError
from tensorthaw.jobs import cluster
from tensorthaw.jobs.running.results import RunResults
from tests.conftest import packaged
from tests.deploy.support import (
    ROOT,
    assert_turns_strangers_away,
    cluster_file,
    free_port,
    listening,
    run_on,
    until,
)

pytestmark = pytest.mark.usefixtures("project")
MEMORY_LIMIT = machine_memory()


def in_process(workers=1, **options):
    """A cluster of real sockets that takes no time to start."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=2,
        memory_limit="8GB",
        processes=False,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **{"protocol": "tcp://"} | options,
    )


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"kind": "slrum"}, 'line 2, kind: .*Did you mean "slurm"'),
        ({"wrokers": 2}, 'Did you mean "workers"'),
        ({"workers": 0}, "line 2, workers"),
        ({"memory": 4}, "4 bytes can't hold a worker"),
        ({"wait": 0}, "wait"),
        ({"kind": "scheduler"}, "address: This is required"),
        ({"kind": "scheduler", "address": "tcp://127.0.0.1:1", "cert": "a"}, "address: .*tls://"),
        ({"example": "slurm", "workers": 6}, "workers_per_job must divide"),
        ({"example": "slurm", "queue": "a\nb"}, "queue"),
        ({"example": "slurm", "options": ["--hold\nb"]}, "options"),
        ({"example": "slurm", "walltime": "4h"}, "walltime"),
        ({"example": "kubernetes", "claim": "My Data"}, "claim"),
    ],
)
def test_a_wrong_cluster_file_is_refused_with_its_place(settings, told):
    with pytest.raises(ConfigError, match=told):
        cluster.choose(cluster_file(**settings))


@pytest.mark.parametrize(("kind", "workers"), [("slurm", 16), ("kubernetes", 8)])
def test_without_its_extra_a_cluster_has_a_capacity_but_does_not_start(monkeypatch, kind, workers):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if "dask_" in name else find(name, *a)
    )
    example = str(ROOT / f"configs/clusters/{kind}.yaml")
    assert cluster.choose(example).capacity() == (workers, 4 * 2**30)
    with pytest.raises(ConfigError, match=rf'pip install "\.\[{kind}\]"'):
        run_on(example)


def test_this_machine_s_memory_is_shared_out():
    with tt.threads(3):
        assert cluster.choose("threads").capacity() == (3, MEMORY_LIMIT // 3)
    with tt.threads(1):
        assert cluster.choose("local").capacity() == (1, MEMORY_LIMIT)
    assert cluster.choose(str(ROOT / "configs/clusters/local.yaml")).capacity() == (2, MEMORY_LIMIT // 2)
    assert cluster.choose(cluster_file(workers=4, memory="1PB")).capacity() == (4, MEMORY_LIMIT // 4)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b.service", {"memory.max": "max", "a/memory.max": 700, "a/b.service/memory.high": 900}),
        (
            "5:cpu:/\n4:memory:/a/b\n0::/",
            {"memory/a/memory.limit_in_bytes": 900, "memory/a/b/memory.limit_in_bytes": 700},
        ),
        ("0::/outside/the/container", {"memory.max": 700, "other/memory.max": 5}),
    ],
)
def test_the_limit_of_any_cgroup_that_holds_the_process_counts(project, groups, files):
    placed = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()} | {"proc/self/cgroup": groups}
    for name, content in placed.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"{content}\n")
    assert min(cgroup_limits(project)) == 700


def test_a_job_that_names_no_cluster_opens_no_port():
    before = listening(psutil.Process())
    with (place := cluster.choose(None)).starting():
        place.join()
        assert listening(psutil.Process()) <= before
        assert "thread" in place.describe()


def test_a_local_cluster_admits_only_its_job_and_keeps_to_one_thread_and_ends_with_an_error(monkeypatch):
    def threads(_):
        import pyarrow
        from threadpoolctl import threadpool_info

        return {pyarrow.cpu_count(), engine.thread_count(), *(it["num_threads"] for it in threadpool_info())}

    def use_and_fail():
        place.join()
        workers.extend(map(psutil.Process, place.client.run(os.getpid).values()))
        sockets = listening(psutil.Process(), *workers) - before
        assert len(sockets) >= 4  # the scheduler, its HTTP server, a nanny and a worker
        assert {host for host, _ in sockets} == {"127.0.0.1"}
        (worker,) = place.client.scheduler_info()["workers"].values()
        assert_turns_strangers_away(place.client.scheduler.address, *place.client.nthreads(), worker["nanny"])
        assert engine.map(threads, [0]) == [{1}]
        started_with = workers[0].environ()
        assert started_with["MALLOC_TRIM_THRESHOLD_"] == str(2**27)
        assert cluster.Capacity.of(place.client) == place.capacity() == (1, MEMORY_LIMIT)
        raise ZeroDivisionError

    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # which an earlier cluster's nanny has left
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    place, before, workers = cluster.choose(cluster_file(workers=1)), listening(psutil.Process()), []
    with pytest.raises(ZeroDivisionError), place.starting():
        use_and_fail()
    assert not any(worker.is_running() for worker in workers)
    assert listening(psutil.Process()) <= before


def test_a_local_cluster_that_is_too_slow_to_start_is_given_up():
    before = set(multiprocessing.active_children())
    with pytest.raises(RetryableError, match="didn't start"):
        run_on(cluster_file(workers=1, wait=0.01))
    until(lambda: set(multiprocessing.active_children()) <= before, 30)


def test_a_second_signal_does_not_cut_the_closing_short(monkeypatch):
    def close():
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        closed.append(True)

    closed = []
    monkeypatch.setattr(cluster.Local, "_launch", lambda self: self._closing.callback(close))
    with pytest.raises(KeyboardInterrupt), cluster.choose(cluster_file()).starting():
        pass
    assert closed


def test_an_address_has_the_capacity_of_its_workers_threads():
    with in_process(2) as running:
        assert cluster.choose(running.scheduler_address).capacity() == (4, 4 * 10**9)
        assert "thread" in cluster.choose("threads").describe()


def test_a_running_job_knows_its_capacity_without_the_network():
    with in_process(2) as running, (place := cluster.choose(running.scheduler_address)).starting():
        running.close()
        assert place.capacity() == (4, 4 * 10**9)


def test_no_scheduler_or_no_worker_is_worth_another_try():
    absent = f"tcp://user:secret@127.0.0.1:{free_port()}"
    with pytest.raises(RetryableError, match="No Dask scheduler answers at tcp://127"):
        run_on(cluster_file(kind="scheduler", address=absent, wait=0.2))
    with in_process(0) as running:
        with pytest.raises(RetryableError, match="no worker"):
            run_on(cluster_file(kind="scheduler", address=running.scheduler_address, wait=0.2))
        until(lambda: not any(name.startswith("Client") for name in running.scheduler.clients))


def test_a_job_whose_last_worker_leaves_does_not_wait_for_ever():
    with in_process() as running:
        place = cluster.choose(cluster_file(kind="scheduler", address=running.scheduler_address, wait=1))

        def work():
            running.scale(0)
            until(lambda: not running.scheduler.workers)
            engine.map(abs, [1])

        with pytest.raises(RetryableError, match="no worker"), place.starting():
            work()


def test_a_scheduler_that_is_lost_between_steps_is_not_replaced_by_threads():
    with in_process() as running:
        place = cluster.choose(cluster_file(kind="scheduler", address=running.scheduler_address, wait=1))

        def work():
            running.close()
            until(lambda: place.client.status != "running")
            place.join()

        with pytest.raises(RetryableError, match="was lost"), place.starting():
            work()


def test_a_client_that_has_closed_is_not_replaced_by_threads_but_by_another():
    with in_process() as running, (place := cluster.choose(running.scheduler_address)).starting():
        place.client.close()  # as it does when it has been cut off for long
        with pytest.raises(ClusterError, match="was lost"):
            engine.map(abs, [1, 2])
        place.join()
        assert engine.map(lambda _: get_worker().address, [0]) == list(running.scheduler.workers)


def test_a_worker_of_another_version_stops_the_job_even_if_it_comes_late(dask_process, project):
    (other := project / "other/tensorthaw-9.9.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: tensorthaw\nVersion: 9.9\n")
    with in_process() as running:
        address = running.scheduler_address

        def work():
            dask_process("worker", address, "--no-nanny", env=os.environ | {"PYTHONPATH": str(other.parent)})
            until(lambda: not engine.map(time.sleep, [0.05]))

        told = "The worker tcp://127.* has tensorthaw 9.9, but this job runs"
        with pytest.raises(ConfigError, match=told), cluster.choose(address).starting():
            work()
        with pytest.raises(ConfigError, match=told):
            run_on(address)


@pytest.mark.parametrize("name", ["Python", "dask", "pyarrow"])
def test_what_else_a_task_is_unpickled_with_must_agree_too(monkeypatch, name):
    def run(client, function, *arguments, workers, **_):
        return dict.fromkeys(
            workers, "1.0.0" if (arguments or ["Python"])[0] == name else function(*arguments)
        )

    monkeypatch.setattr(Client, "run", run)
    with in_process() as running, pytest.raises(ConfigError, match=f"has {name} 1.0.0, but this job runs"):
        run_on(running.scheduler_address)


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_a_worker_or_scheduler_without_tensorthaw_is_named(dask_process, project, role):
    (bare := project / "bare").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "tensorthaw" not in entry.name:
            (bare / entry.name).symlink_to(entry)
    without = {"python": ["-S"], "env": os.environ | {"PYTHONPATH": str(bare)}}
    with in_process(0) as running:
        address = running.scheduler_address
        if role == "worker":
            dask_process(role, address, "--no-nanny", **without)
        else:
            address = f"127.0.0.1:{(port := free_port())}"
            scheduler = dask_process(role, "--port", str(port), "--no-dashboard", **without)
            until(lambda: ("127.0.0.1", port) in listening(scheduler))
        with pytest.raises(ConfigError, match=f"The {role} .*has no tensorthaw"):
            run_on(address)


def certificates(folder):
    packaged("trustme", "")
    import trustme

    folder.mkdir()
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    files = {"ca_file": authority.cert_pem, "cert": leaf.cert_chain_pems[0], "key": leaf.private_key_pem}
    for name, content in files.items():
        content.write_to_path(folder / name)
    return {name: str(folder / name) for name in files}


@pytest.fixture
def tls(project):
    """The settings of a cluster file for a scheduler that takes only TLS."""
    files = certificates(project / "ours")
    roles = "client", "scheduler", "worker"
    pairs = {f"tls_{role}_{part}": files[part] for role in roles for part in ("cert", "key")}
    security = Security(require_encryption=True, tls_ca_file=files["ca_file"], **pairs)
    with in_process(protocol="tls://", security=security) as running:
        yield {"kind": "scheduler", "address": running.scheduler_address, "wait": 2, **files}


def test_tls_takes_certificates_from_the_cluster_file_or_from_dask(tls, project):
    expected = run_on("threads")["results"]
    beside = cluster_file(**tls | {name: name for name in ("ca_file", "cert", "key")})
    summary = run_on(str(Path(beside).rename(project / "ours" / beside)))
    assert (summary["ran_on"], summary["results"]) == ("Dask, 1 worker", expected)
    usual = {"ca-file": tls["ca_file"], "client.cert": tls["cert"], "client.key": tls["key"]}
    with dask.config.set({f"distributed.comm.tls.{name}": path for name, path in usual.items()}):
        assert run_on(tls["address"])["results"] == expected


def test_tls_with_missing_or_wrong_certificates_says_so(tls, project):
    other = certificates(project / "other")
    with pytest.raises(ConfigError, match="needs certificates"):
        run_on(tls["address"])
    with pytest.raises(ConfigError, match=r"can't be loaded .*absent\.pem"):
        run_on(cluster_file(**tls | {"key": "absent.pem"}))
    with pytest.raises(ConfigError, match=r"TLS with .* failed"):
        run_on(cluster_file(**tls | {"ca_file": other["ca_file"]}))
    with pytest.raises((ConfigError, RetryableError), match="cert"):
        run_on(cluster_file(**tls | other | {"ca_file": tls["ca_file"]}))


@pytest.mark.parametrize("address", ["gopher://127.0.0.1:1", "tcp://127.0.0.1:port"])
def test_a_wrong_address_is_a_usage_error(address):
    with pytest.raises(ConfigError, match="won't do as a scheduler's address"):
        run_on(address)
    assert current_client() is None
    assert dask.config.get("scheduler", None) is None


@pytest.mark.parametrize(("losses", "outcome"), [(2, nullcontext()), (3, pytest.raises(RetryableError))])
def test_a_step_that_loses_its_workers_is_resumed_but_not_for_ever(monkeypatch, losses, outcome):
    def make(results, item, make=RunResults.make):
        attempts.extend([current_client()] * (item.name == "model"))
        if 0 < len(attempts) <= losses:
            raise ClusterError("Every worker that took up one task died.")
        make(results, item)

    attempts = []
    monkeypatch.setattr(RunResults, "make", make)
    with in_process() as running, outcome:
        run_on(running.scheduler_address)
    assert len(attempts) == 3
    assert None not in attempts
