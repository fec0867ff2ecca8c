import errno
import socket
import threading
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tensorthaw as tt
from tensorthaw.errors import DataError, RetryableError
from tensorthaw.filesystem import location
from tensorthaw.filesystem.location import TransientError, details, translate_error


def test_an_error_that_quotes_part_of_a_password():
    error = translate_error(OSError('Invalid bucket name "KEY:sec"'), "s3://KEY:sec/ret@bucket/x", "read")
    assert "sec" not in str(error)


def foreign(name, **attributes):
    """An error as an optional library raises it."""
    module, _, kind = name.rpartition(".")
    return type(kind, (Exception,), {"__module__": module, **attributes})("no")


def wrapped(outer, cause):
    outer.__cause__ = cause
    return outer


CONFLICT = foreign("botocore.exceptions.ClientError", response={"ResponseMetadata": {"HTTPStatusCode": 409}})


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError(errno.ESTALE, "Stale file handle"), TransientError),
        (wrapped(OSError(errno.EIO, "ConditionalRequestConflict"), CONFLICT), TransientError),
        (wrapped(FileExistsError(), CONFLICT), DataError),
        (foreign("gcsfs.retry.HttpError", code=503), TransientError),
        (foreign("gcsfs.retry.HttpError", code=401), DataError),
        (foreign("gcsfs.retry.ChecksumError"), TransientError),
        (foreign("google.auth.exceptions.TransportError"), TransientError),
        (foreign("requests.exceptions.ConnectionError"), TransientError),
        (foreign("azure.core.exceptions.HttpResponseError", status_code=429), TransientError),
        (foreign("azure.core.exceptions.ClientAuthenticationError", status_code=403), DataError),
        (wrapped(RuntimeError(), foreign("azure.core.exceptions.ServiceRequestError")), TransientError),
        (KeyError("a bug"), KeyError),
    ],
)
def test_a_failure_that_passes_is_told_from_one_that_lasts(error, kind):
    assert isinstance(translate_error(error, "gs://bucket/x", "read"), kind)


def test_a_frozen_server_is_named_at_each_timeout_and_soon_given_up(s3, monkeypatch, caplog):
    from s3fs import S3FileSystem

    monkeypatch.setattr(S3FileSystem, "read_timeout", 0.2)
    tt.config(retry_pauses=(0,) * 6)
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    with socket.create_server(("127.0.0.1", 0), backlog=64) as frozen:
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{frozen.getsockname()[1]}")
        with pytest.raises(RetryableError, match="attempt 3"):
            details("s3://bucket/x")
        assert caplog.text.count("s3://bucket/x can't be read") == 2
        frozen.setblocking(False)
        for _ in range(3):
            frozen.accept()[0].close()
        with pytest.raises(BlockingIOError):  # no library has tried again by itself
            frozen.accept()


def test_a_web_server_that_refuses_a_file_is_not_said_to_lack_it(tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(DataError, match="403"):
            tt.ingest_events(f"{url}/log.csv", tmp_path / "s", modes=["a"], time="t")
        with pytest.raises(DataError, match="403"):
            tt.open_tensor(f"{url}/x.zarr")
        server.shutdown()


@pytest.mark.parametrize(
    ("error", "attempts"),
    [(ConnectionResetError(), 9), (TimeoutError(), 9), (OSError(errno.EBUSY, "busy"), 2)],
)
def test_only_a_server_that_is_out_of_reach_is_waited_for(monkeypatch, error, attempts):
    def fail():
        raise error

    clock = types.SimpleNamespace(now=0)
    clock.monotonic, clock.sleep = lambda: clock.now, lambda pause: setattr(clock, "now", clock.now + pause)
    monkeypatch.setattr(location, "time", clock)
    monkeypatch.setattr(location, "_impatient_until", 0)
    tt.config(retry_pauses=[10], outage_seconds=75)
    for expected in (attempts, 2):  # it is waited for only once
        with pytest.raises(RetryableError, match=f"attempt {expected}"):
            location.read_with_retries("s3://bucket/key", fail)
