import json
import os
import shutil
import zlib

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sparse
import tensorstore as ts
import xarray as xr
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import LocalStore

import tensorthaw as tt
from tensorthaw.blocks import Summary
from tests.oracles.arrays import Counting, sample, values

SHAPE = (41, 35, 50)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    tt.config(shard_entries=2**14)


@pytest.fixture
def store(tmp_path):
    tt.convert(values(SHAPE), tmp_path / "x.zarr")
    return tmp_path / "x.zarr"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?"])
def test_other_readers_see_the_values_and_labels(tmp_path, dtype):
    coords = {
        "data": [f"é{k}" for k in range(41)],
        "time": pd.date_range("2020", periods=50, freq="MS", unit="us"),
    }
    array = xr.DataArray(values(SHAPE, dtype), coords, ("data", "plain", "time"))
    tt.convert(array, tmp_path / "x")
    read = xr.open_zarr(tmp_path / "x")["data_"]
    xr.testing.assert_equal(read.assign_coords(time=read.time.astype("M8[us]")), array)
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(tmp_path / "x/data_")}}
    np.testing.assert_array_equal(ts.open(spec).result().read().result(), array)
    again = tt.open_tensor(tmp_path / "x")
    xr.testing.assert_equal(again.to_xarray().drop_vars("plain"), array)
    assert again.load().dtype == dtype


@pytest.mark.parametrize(
    ("data", "compressed", "share"),
    [
        (values((32,) * 3, "f8"), False, 1.01),
        (values((32,) * 3).round(), True, 0.6),
        (values((17, 23, 29)), True, 1),  # as the chunks' padding would take room
    ],
)
def test_only_what_compresses_is_compressed_and_both_are_checked(tmp_path, data, compressed, share):
    np.testing.assert_array_equal(tt.convert(np.asfortranarray(data), tmp_path / "x").load(), data)
    np.testing.assert_array_equal((array := zarr.open(tmp_path / "x/data"))[:], data)
    assert isinstance(array.compressors[0], ZstdCodec) == compressed
    assert sum(path.stat().st_size for path in tmp_path.glob("x/data/c/*/*/*")) < share * data.nbytes
    flip(tmp_path / "x/data/c/0/0/0")
    with pytest.raises(tt.DataError, match="c/0/0/0 is damaged"):
        tt.open_tensor(tmp_path / "x").load()


def test_sea_temperatures_keep_their_land_and_statistics(shared, tmp_path):
    original = tt.open_tensor(shared / "ersstv5_2010-2020.nc")
    x = tt.convert(original, tmp_path / "x")
    np.testing.assert_array_equal(x.load(), original.load())
    assert x.source.statistics.missing == 644_096
    assert x.norm() == pytest.approx(original.norm(), rel=1e-12)
    assert tt.open_tensor(tmp_path / "x").dims == ("time", "lat", "lon")


def test_statistics_and_cost_come_from_the_manifest(store):
    counting = Counting(LocalStore(store))
    x = tt.open_tensor(counting)
    counting.reads.clear()
    assert x.summary.maximum == values(SHAPE).max()
    assert not counting.reads
    x.gather(indices := sample(SHAPE, 2))
    assert 0.5 * x.source.cost(indices) < counting.total <= x.source.cost(indices)


def test_a_tensor_of_nothing_but_missing_values(tmp_path):
    assert tt.convert(np.full((3, 3), np.nan), tmp_path / "x").summary == Summary(missing=9)
    json.loads((tmp_path / "x/data/manifest.json").read_text(), parse_constant=pytest.fail)


def test_the_bytes_do_not_depend_on_where_it_runs(tmp_path, everywhere):
    def run():
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        x = tt.convert(da.from_array(values(SHAPE), 20), path)
        np.testing.assert_array_equal(x.load(), values(SHAPE))
        return (path / "data/manifest.json").read_bytes()

    assert len(set(everywhere(run))) == 1


def test_each_chunk_of_the_source_is_read_once(tmp_path):
    counting = Counting(LocalStore(tmp_path / "in"))
    zarr.create_array(tmp_path / "in", data=values((40, 60, 80)), chunks=(1, 60, 40))
    tt.convert(counting, tmp_path / "out")
    assert (
        sum(key.startswith("c/") for key, _ in counting.reads) <= 80 + 3 * 20
    )  # three probes, each 20 chunks deep


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        flip,
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b""),
        lambda path: shutil.copy(path.with_name("0"), path),
    ],
)
def test_a_harmed_shard_is_named(store, harm):
    harm(store / "data/c/0/0/1")
    x = tt.open_tensor(store)
    for read in (x.load, lambda: x.gather(sample(SHAPE, 50))):
        with pytest.raises(tt.DataError, match=r"data/c/0/0/1 is (missing|damaged)"):
            read()


def test_harmed_labels_and_manifests(tmp_path):
    tt.convert(xr.DataArray(np.ones(3), {"a": [4, 5, 7]}), store := tmp_path / "x")
    (store / "a/c/0").unlink()
    with pytest.raises(tt.DataError, match="a/c/0 is missing"):
        tt.open_tensor(store)
    manifest = store / "data/manifest.json"
    text = manifest.read_text()
    for old, new, message in [('"nnz": 3', '"nnz": 4', "damaged"), ('"format": 1', '"format": 2', "Upgrade")]:
        manifest.write_text(text.replace(old, new))
        with pytest.raises(tt.DataError, match=message):
            tt.open_tensor(store)


def test_an_unfinished_store_is_refused_and_can_be_written_again(store):
    (store / "data/manifest.json").unlink()
    with pytest.raises(tt.DataError, match="has not finished"):
        tt.open_tensor(store)
    assert tt.convert(np.ones((2, 2)), store).sum() == 4
    assert not (store / "data/c/0/0/1").exists()


def test_a_failure_leaves_nothing(tmp_path):
    zarr.create_array(tmp_path / "in", data=values(SHAPE), chunks=(16, 16, 16))
    (tmp_path / "in/c/2/2/2").write_bytes(b"junk")
    with tt.threads(1), pytest.raises(tt.DataError, match="c/2/2/2"):
        tt.convert(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten(store, tmp_path):
    (tmp_path / "file").write_text("mine")
    zarr.create_array(tmp_path / "theirs", data=np.ones(3))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for taken in (store, tmp_path, tmp_path / "file", tmp_path / "theirs"):
        with pytest.raises(tt.ConfigError, match="exists already"):
            tt.convert(store, taken)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_to_a_url(tmp_path):
    tt.convert(values(SHAPE), f"memory://{tmp_path.name}/x")
    np.testing.assert_array_equal(tt.open_tensor(f"memory://{tmp_path.name}/x").load(), values(SHAPE))


@pytest.mark.parametrize(
    ("x", "chunks"),
    [(sparse.eye(3), None), (np.eye(3), (1,)), (np.eye(3), (0, 1)), (xr.DataArray([1], dims="../a"), None)],
)
def test_refusals(tmp_path, x, chunks):
    with pytest.raises(tt.ConfigError):
        tt.convert(x, tmp_path / "x", chunks=chunks)
    assert not (tmp_path / "x").exists()


def test_a_manifest_of_the_wrong_shape_is_refused(store):
    (store / "data/manifest.json").write_text(json.dumps({"checksum": zlib.crc32(b"{}")}))
    with pytest.raises(tt.DataError, match="json is damaged"):
        tt.open_tensor(store)


def test_shards_are_durable_before_the_manifest_is_written(tmp_path, monkeypatch):
    synced, fsync, manifest = set(), os.fsync, tmp_path / "x/data/manifest.json"
    monkeypatch.setattr(
        os, "fsync", lambda file: (manifest.exists() or synced.add(os.fstat(file).st_ino), fsync(file))
    )
    tt.convert(np.ones((4, 5, 6)), tmp_path / "x")
    files = [path for path in (tmp_path / "x").rglob("*") if path.is_file()]
    assert [path for path in files if path.stat().st_ino not in synced] == [manifest]


def test_coordinates_that_label_no_mode_are_kept(tmp_path):
    coords = {
        "lat": (("y", "x"), np.arange(12.0).reshape(3, 4), {"units": "degrees_north"}),
        "data": ("y", ["north", "middle", "south"]),
        "seen": ("x", np.arange(4).astype("M8[D]").astype("M8[ns]")),
        "height": ((), 2.0, {"units": "m"}),
    }
    array = xr.DataArray(np.ones((3, 4)), coords, ["y", "x"])
    given = tt.open_tensor(array).to_xarray().coords
    converted = tt.convert(array, tmp_path / "x")
    for found in (
        converted.to_xarray(),
        tt.open_tensor(tmp_path / "x").to_xarray(),
        xr.open_zarr(tmp_path / "x"),
    ):
        for name in coords:
            assert found.coords[name].variable.identical(given[name].variable)
