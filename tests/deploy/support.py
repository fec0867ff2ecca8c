import json
import socket
import time
from pathlib import Path

import psutil
import pytest
from ruamel.yaml import YAML

from tensorthaw.jobs import cluster
from tensorthaw.jobs.running import runner
from tensorthaw.jobs.spec.job import Job

ROOT = Path(__file__).resolve().parents[2]
JOB = """\
output: out
inputs: {data: {tensor: x.npy}}
steps:
  model: {use: cp, of: data, rank: 2, restarts: 2, max_iter: 3, tol: 0}
"""


def documents(path):
    return list(YAML(typ="safe").load_all(ROOT / path))


def cluster_file(example=None, **settings):
    """Writes a cluster file: one of the shipped examples, or none, with some settings changed."""
    shipped = documents(f"configs/clusters/{example}.yaml")[0] if example else {}
    Path("cluster.yaml").write_text(json.dumps(shipped | settings, indent=0))
    return "cluster.yaml"


def run_on(where):
    return runner.run(Job.read("job.yaml"), cluster.choose(where), force=True)


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_turns_strangers_away(*addresses):
    """With no key, and with a key of their own for which they don't even check the server's."""
    import asyncio
    import ssl

    from distributed import Security, rpc

    async def ask(address, **options):
        async with rpc(address, connection_args=options, timeout=0.5) as stranger:
            return await stranger.identity()

    trusting = Security.temporary().get_connection_args("client")["ssl_context"]
    trusting.verify_mode = ssl.CERT_NONE
    for address in addresses:
        assert address.startswith("tls://127.0.0.1:")
        with pytest.raises(OSError):  # noqa: PT011
            asyncio.run(ask(address.replace("tls", "tcp")))
        with pytest.raises(OSError):  # noqa: PT011
            asyncio.run(ask(address, ssl_context=trusting))


def listening(*processes):
    """The address and port of every socket that these listen on."""
    sockets = [it for process in processes for it in process.net_connections()]
    return {tuple(it.laddr) for it in sockets if it.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)}
