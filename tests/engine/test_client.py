"""What a job's cluster needs of Dask beyond its manual."""

import logging
import socket

import distributed
import pytest

from tensorthaw.engine.cluster import cancel_all, connect, current_client, workers_of
from tensorthaw.jobs.cluster.base import quiet_dask


@pytest.fixture
def client():
    options = {
        "n_workers": 0,
        "processes": False,
        "protocol": "tcp",
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        distributed.Client(cluster, timeout=30, set_as_default=False) as client,
    ):
        yield client


def test_dask_keeps_a_client_that_failed_to_connect_unless_it_is_closed():
    before = current_client()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="Timed out"):
            connect(f"tcp://127.0.0.1:{unused.getsockname()[1]}", timeout=0.2)
    assert current_client() is before


def test_dask_lists_a_client_s_futures_so_that_another_thread_can_cancel_them(client):
    waiting = client.submit(int)
    cancel_all(client)
    assert waiting.cancelled()


def test_dask_s_identity_call_lists_every_worker_and_fails_without_a_scheduler(client):
    client.cluster.scale(6)  # `scheduler_info` stops at five
    client.wait_for_workers(6)
    assert len(workers_of(client)) == 6
    client.close()
    with pytest.raises(ConnectionError):
        workers_of(client)


def test_dask_s_loggers_get_their_levels_back(caplog):
    caplog.set_level(logging.INFO, "distributed")
    with quiet_dask():
        assert not logging.getLogger("distributed").isEnabledFor(logging.ERROR)
    assert logging.getLogger("distributed").level == logging.INFO
