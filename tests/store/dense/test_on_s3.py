import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import zarr

import tensorthaw as tt
from tensorthaw.filesystem.files import Files
from tests.oracles.arrays import sample, values

DATA = values((20, 30, 40))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    tt.config(retry_pauses=(0.01,) * 3)


def upload(s3, folder):
    for path in folder.rglob("*"):
        if path.is_file():
            s3.fs.pipe_file(f"{s3.url}/x/{path.relative_to(folder)}", path.read_bytes())
    return f"{s3.url}/x"


def test_a_conversion_and_its_reads_outlast_passing_errors(s3):
    patterns = "PUT .*/data/c/", "PUT .*manifest", "GET .*/data/c/", "GET .*manifest"
    faults = [s3.inject(pattern, 2, status=503) for pattern in patterns]
    tt.convert(DATA, f"{s3.url}/x")
    faults.append(s3.inject("GET .*/x/zarr.json", 2, status=503))
    np.testing.assert_array_equal(tt.open_tensor(f"{s3.url}/x").load(), DATA)
    assert all(fault.hits == 2 for fault in faults)


def test_a_failed_conversion_leaves_nothing(s3):
    s3.inject("PUT .*manifest", status=403)
    with pytest.raises(tt.DataError, match="can't be written"):
        tt.convert(DATA, f"{s3.url}/x")
    assert not s3.fs.find(s3.url)


@pytest.mark.parametrize("shards", [None, (10, 30, 40)])
def test_an_absent_file_is_the_fill_value_but_an_empty_one_or_a_lost_store_is_not(s3, tmp_path, shards):
    array = zarr.create_array(tmp_path, shape=DATA.shape, dtype="f4", chunks=(10, 30, 20), shards=shards)
    array[10:] = DATA[10:]
    x, indices = tt.open_tensor(url := upload(s3, tmp_path)), sample(DATA.shape, 9)
    s3.requests.clear()
    np.testing.assert_array_equal(x.gather(indices), array.oindex[tuple(indices)])
    assert not [request for request in s3.requests if not request.startswith("GET")]
    s3.fs.pipe_file(f"{url}/c/1/0/0", b"")
    with pytest.raises(tt.DataError, match='"c/1/0/0" is damaged'):
        x.gather(indices)
    s3.fs.rm(s3.url, recursive=True)
    with pytest.raises(tt.DataError, match="has been removed"):
        x.gather(indices)


def test_opening_again_sees_what_was_written_meanwhile(s3, tmp_path):
    for name in "ab":
        xr.Dataset({name: ("i", [1.0, 2])}).to_zarr(tmp_path, mode="a", consolidated=False)
        url = upload(s3, tmp_path)
        if name == "a":
            assert tt.open_tensor(url).sum() == 3
    with pytest.raises(tt.ConfigError, match="several variables"):
        tt.open_tensor(url)


def test_listing_and_removing_go_past_the_first_page(s3):
    from moto.s3.models import s3_backends

    [backend] = [regions["aws" if "aws" in regions else "global"] for regions in s3_backends.values()]
    for number in range(1_010):
        backend.put_object(s3.url.removeprefix("s3://"), f"x/c/{number}", b"")
    files = Files(f"{s3.url}/x")
    assert len(files.names("c")) == 1_010
    files.remove(["c"])
    assert not files.names("")


def test_a_program_that_has_read_a_store_ends_quietly(s3):
    tt.convert(DATA, f"{s3.url}/x")
    program = f"import tensorthaw as tt; print(tt.open_tensor('{s3.url}/x').gather([[1], [2], [3]]).item())"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (float(ended.stdout), ended.stderr) == (DATA[1, 2, 3], "")


@pytest.mark.parametrize("key", ["zarr.json", "data/c/"])
def test_a_frozen_server_is_named_and_given_up_also_through_zarr(s3, monkeypatch, caplog, key):
    tt.convert(DATA, f"{s3.url}/x")
    monkeypatch.setattr(type(s3.fs), "read_timeout", 1)
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    type(s3.fs).clear_instance_cache()
    tt.config(retry_pauses=(0,))
    fault = s3.inject(f"GET .*/x/{key}", delay=1.5)
    with pytest.raises(tt.RetryableError, match="attempt 2"):
        tt.open_tensor(f"{s3.url}/x").load()
    assert (fault.hits, caplog.text.count("Trying again")) == (2, 1)


def test_a_store_that_the_user_has_opened_is_read_on_its_own_connections(s3, tmp_path):
    zarr.create_array(tmp_path, data=DATA, chunks=(10, 30, 20), shards=(10, 30, 40))
    array = zarr.open_array(upload(s3, tmp_path), mode="r")
    np.testing.assert_array_equal(tt.open_tensor(array).load(), array[:])
