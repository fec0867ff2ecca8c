"""A real S3 server (moto's) on loopback, whose requests a test can delay, refuse or leave unanswered."""

import logging
import os
import re
import secrets
import threading
import time
from dataclasses import dataclass, field

import pytest

DUMMY_ACCOUNT = {
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
"""Settings under which a process finds no real credentials."""
_CODES = {403: "AccessDenied", 500: "InternalError", 503: "ServiceUnavailable"}


@dataclass
class Fault:
    """What happens to the next `times` requests whose "METHOD /bucket/key?query" matches `pattern`."""

    pattern: str
    times: float
    status: int | None = None
    delay: float = 0
    landed: bool = False
    call: object = None
    hits: int = 0


@dataclass
class S3:
    """`url` is an empty bucket, and `requests` lists what the server was asked since it was made."""

    app: object
    endpoint: str = ""
    url: str = ""
    faults: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def environment(self):
        """What a process needs to reach this server, and no other."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            **DUMMY_ACCOUNT,
            "AWS_MAX_ATTEMPTS": "1",  # so that the retries under test are ours, not botocore's
            "NO_PROXY": "127.0.0.1",
        }

    @property
    def fs(self):
        import fsspec

        fs = fsspec.filesystem("s3")
        fs.invalidate_cache()
        return fs

    def inject(self, pattern, times=float("inf"), **effects):
        """Wait `delay` seconds, run `call()`, answer `status`. With `landed`, it takes effect too."""
        self.faults.append(Fault(pattern, times, **effects))
        return self.faults[-1]

    def __call__(self, environ, start_response):
        request = f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}?{environ['QUERY_STRING']}".rstrip("?")
        with self._lock:
            self.requests.append(request)
            faults = [f for f in self.faults if f.hits < f.times and re.search(f.pattern, request)]
            for fault in faults:
                fault.hits += 1
        for fault in faults:
            time.sleep(fault.delay)
            if fault.call:
                fault.call()
        failure = next((fault for fault in faults if fault.status), None)
        if failure is None or failure.landed:
            with self._lock:  # S3's conditional writes are atomic, and moto's are not
                reply = self.app(environ, (lambda *_: None) if failure else start_response)
            if failure is None:
                return reply
        else:
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        body = f"<Error><Code>{_CODES[failure.status]}</Code><Message>Injected</Message></Error>".encode()
        start_response(f"{failure.status} Injected", [("Content-Length", str(len(body)))])
        return [body]


@pytest.fixture(scope="session")
def s3_server():
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3(create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, s3, threaded=True)
    s3.endpoint = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield s3
    server.shutdown()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with a new bucket and no faults. Processes started from now on reach it too."""
    from s3fs import S3FileSystem

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    s3_server.url = f"s3://bucket-{secrets.token_hex(4)}"
    s3_server.fs.mkdir(s3_server.url)
    s3_server.requests.clear()
    yield s3_server
    s3_server.faults.clear()
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def s3_cluster(s3):
    """Two workers of its own, which reach `s3`, and which the test may kill."""
    from tests.conftest import local_cluster

    with local_cluster(2) as cluster:
        yield cluster
