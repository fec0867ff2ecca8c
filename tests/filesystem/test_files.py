import pickle
import time

import pytest

import tensorthaw as tt
from tensorthaw.filesystem.files import Files


def test_a_batch_retries_only_the_request_that_failed(s3):
    tt.config(retry_pauses=(0, 0))
    files = Files(f"{s3.url}/x")
    files.put({"a": b"first", "b": b"second"})
    s3.inject("GET .*/x/b", 2, status=503)
    s3.requests.clear()
    assert files.get_all(["a", "b", "c"], [(1, 3), (-2, None), (0, None)]) == [b"ir", b"nd", None]
    assert sorted(request[-1] for request in s3.requests) == list("abbbc")


def test_a_failed_batch_waits_for_the_writes_under_way(s3):
    s3.inject("PUT .*/refused", status=403)
    s3.inject("PUT .*/slow", call=lambda: time.sleep(0.3))
    with pytest.raises(tt.DataError, match="can't be written"):
        (files := Files(f"{s3.url}/x")).put({"slow": b"1", "refused": b"2"})
    assert files.names("") == ["slow"]


def test_files_that_reach_a_worker_have_one_layer_of_retries(s3):
    tt.config(retry_pauses=(0,))
    pickled = pickle.dumps(Files(f"{s3.url}/x"))
    type(s3.fs).clear_instance_cache()
    fault = s3.inject("GET .*/x/a", status=503)
    with pytest.raises(tt.RetryableError):
        pickle.loads(pickled).get("a")
    assert fault.hits == 2
