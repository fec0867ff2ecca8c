"""Every kind of work on real workers: with less memory than data, and with one of them killed halfway."""

import itertools
import os
import signal

import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, WorkerPlugin

import tensorthaw as tt
from tensorthaw.source import Memory
from tensorthaw.store.write import write_coarse
from tensorthaw.synthetic.virtual import VirtualStore
from tests.conftest import local_cluster

LIMIT = 700e6


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, memory_limit=LIMIT) as cluster:
        yield cluster


def workers_of(client):
    client.wait_for_workers(2)
    return set(client.run(os.getpid).values())


def test_memory_follows_the_block_on_data_three_times_a_worker_s_limit(cluster, tmp_path):
    # Chunks that were never written read as the fill value, so the store is quick to make, and of rank 2.
    array = zarr.create_array(
        tmp_path / "x.zarr", shape=(800, 800, 820), chunks=(100,) * 3, dtype="f4", fill_value=1
    )
    array[:100, :200, :100] = 3
    with Client(cluster) as client:
        before = workers_of(client)
        x = tt.open_tensor(tmp_path / "x.zarr")
        assert x.source.nbytes > 2.9 * LIMIT
        assert x.sum() == x.size + 2 * 100 * 200 * 100
        assert tt.tucker(x, 2).fit > 0.999
        assert workers_of(client) == before


class Killing(WorkerPlugin):
    """Ends the worker that is first to finish its second task, results and all."""

    def __init__(self, flag):
        self.flag, self.finished = flag, 0

    def transition(self, key, start, finish, **_):
        self.finished += start == "executing"
        if self.finished == 2 and not self.flag.exists():
            self.flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """Events in several blocks, which the tests make too large for one task."""
    folder = tmp_path_factory.mktemp("events")
    logs = tt.synthetic.write_logs(folder, 60_000, labels=(12, 12), hours=600, regimes=4, rank=3)
    x = tt.ingest_events(logs.paths, folder / "x.zarr", modes=logs.modes, time="time", resolution="1h")
    spans = np.arange(0, 601, 75)
    source = Memory(*(x.block().between(*span) for span in itertools.pairwise(spans)))
    source.spans = spans
    return tt.Tensor(source, x.axes)


def dense():
    return tt.open_tensor(VirtualStore((128, 256, 384), (2, 2, 2), chunks=(32, 32, 32)))


def cp_and_corcondia(x, folder):
    model = tt.cp(x, 3, loss="poisson", max_iter=3, restarts=2)
    return [*model.factors, tt.corcondia(x, model)]


WORK = {
    "coarsen": lambda x, folder: [
        write_coarse(x.map(lambda block: block), tt.Partition.fixed(600, 7), folder).block().values
    ],
    "icebreaker": lambda x, folder: [tt.icebreaker(x).edges],
    "granularity": lambda x, folder: [tt.search_granularity(x, method="changepoints").best.partition.edges],
    "rank": lambda x, folder: [[it.score for it in tt.select_rank(x, 1, loss="poisson").scores]],
    "cp": cp_and_corcondia,
    "tucker": lambda x, folder: tt.tucker(x, 2, max_iter=2).factors,
    "estimate": lambda x, folder: [tt.estimate_residual(dense(), 2, samples=24, replicates=6).value],
    "convert": lambda x, folder: [tt.convert(dense(), folder).gather([[0, 127], [7], range(384)])],
}


@pytest.mark.parametrize("kind", WORK)
def test_a_killed_worker_changes_nothing(kind, cluster, events, tmp_path):
    tt.config(task_bytes=events.source.nbytes // 2)
    expected = WORK[kind](tt.Tensor(events.source, events.axes), tmp_path / "threads")
    with Client(cluster) as client:
        before = workers_of(client)
        client.register_plugin(Killing(tmp_path / "killed"), name="killing")
        found = WORK[kind](tt.Tensor(events.source, events.axes), tmp_path / "workers")
        client.unregister_worker_plugin("killing")
    assert not all(map(psutil.pid_exists, before))
    assert all(map(np.array_equal, found, expected))
