"""A client, a scheduler, an S3 server and workers, each on a host of its own, with TLS between them all."""

import datetime
import ipaddress
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import Counter

from tensorthaw.jobs.cluster.base import WORKER_ENVIRONMENT
from tests.deploy.network.hosts import ROLES, ROOT, Network
from tests.deploy.support import until
from tests.s3 import DUMMY_ACCOUNT

DASK_TIMEOUT = 11
"""The seconds after which Dask gives up a silent connection. It takes no less, and its default is 30."""
_S3_PORT = 9000


class Testbed(Network):
    __test__ = False

    def __init__(self, folder, delay, patience=120):
        """`patience` is the seconds that anything here is waited for."""
        super().__init__(folder, delay)
        self.workers, self.tasks, self._patience = {}, Counter(), patience
        self._cert, self._key = folder / "cert.pem", folder / "key.pem"
        self._lines = queue.SimpleQueue()

    def start_servers(self):
        storage, scheduler, _ = map(self.add_host, ("storage", "scheduler", "client"))
        _write_certificate(self._cert, self._key, storage)
        self._address = f"tls://{scheduler}:8786"
        self._environment = WORKER_ENVIRONMENT | {
            "AWS_ENDPOINT_URL": f"https://{storage}:{_S3_PORT}",
            "AWS_CA_BUNDLE": str(self._cert),
            **DUMMY_ACCOUNT,
            "NO_PROXY": "*",
            "no_proxy": "*",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": f"{DASK_TIMEOUT}s",
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false",
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
        }
        serving = *ROLES, "storage", storage, _S3_PORT, self._cert, self._key
        self._storage = self.start("storage", *serving, environment=self._environment, stdout=subprocess.PIPE)
        told = self._dask("scheduler", "scheduler", "--preload", ROLES[-1], stdout=subprocess.PIPE).stdout
        threading.Thread(target=lambda: [self._lines.put(line.split()) for line in told], daemon=True).start()

    def add_workers(self, count):
        for host in [f"worker{len(self.workers) + k}" for k in range(count)]:
            self.add_host(host)
            flags = "--name", host, "--nthreads", 1, "--memory-limit", "2GB", "--no-nanny"
            self.workers[host] = self._dask(host, "worker", self._address, *flags)

    def start_job(self, size, limits):
        """`size` is for `write_logs`, and `limits` for `tt.config`."""
        cluster = {"kind": "scheduler", "address": self._address, "wait": self._patience}
        cluster |= {"ca_file": str(self._cert), "cert": str(self._cert), "key": str(self._key)}
        (self._folder / "cluster.yaml").write_text(json.dumps(cluster))
        self._storage.stdout.readline()
        job = "s3://bucket", json.dumps(size), json.dumps(limits), "--cluster", self._folder / "cluster.yaml"
        self._client = self.start("client", *ROLES, "client", *job, environment=self._environment)

    def next_task(self, name):
        """Wait until a worker is given a task whose name starts so, or has "joined", and name that worker."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                task, worker = self._lines.get(timeout=0.2)
            except queue.Empty:
                ended = hasattr(self, "_client") and self._client.poll() is not None
                assert time.monotonic() < deadline and not ended, f"No {name}.\n{self.log('client')}"  # noqa: PT018
                continue
            self.tasks[worker] += task != "joined"
            if task.startswith(name):
                return worker

    def skip_tasks(self):
        """Count those that have been given out so far, so that the next is one that is still under way."""
        while not self._lines.empty():
            task, worker = self._lines.get()
            self.tasks[worker] += task != "joined"

    def await_log(self, text):
        """Wait until the client says that."""
        until(lambda: text in self.log("client") or self._client.poll() is not None, self._patience)
        self.skip_tasks()

    def found(self):
        """What the job has found, once it has ended."""
        assert self._client.wait(self._patience) == 0, self.log("client")
        self.skip_tasks()
        return json.loads((self._folder / "client" / "found.json").read_text())

    def _dask(self, host, *words, **streams):
        tls = (
            "--protocol",
            "tls",
            "--tls-ca-file",
            self._cert,
            "--tls-cert",
            self._cert,
            "--tls-key",
            self._key,
        )
        listen = "--host", self.addresses[host], "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = sys.executable, "-m", "dask", *words, *tls, *listen
        return self.start(host, *command, environment=self._environment, **streams)


def found_on_threads(folder, size, limits):
    """What the same job finds with no cluster, on this machine's disk."""
    folder.mkdir()
    command = *ROLES, "client", folder / "data", json.dumps(size), json.dumps(limits)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, check=True, stdout=subprocess.DEVNULL
    )
    return json.loads((folder / "found.json").read_text())


def _write_certificate(cert, key, address):
    """One that is its own authority. Dask ignores the address in it, and S3's clients check it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    private, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=tensorthaw-test"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, private.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    pem = serialization.Encoding.PEM
    cert.write_bytes(builder.add_extension(names, False).sign(private, hashes.SHA256()).public_bytes(pem))
    key.write_bytes(
        private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
