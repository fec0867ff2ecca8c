import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr.codecs import BytesCodec, ShardingCodec
from zarr.storage import LocalStore, MemoryStore

import tensorthaw as tt
from tensorthaw.store.dense import fetch
from tests.oracles.arrays import Counting, sample, values

LAYOUTS = {"compressed": {}, "sharded": {"shards": (32, 32, 64)}, "raw": {"compressors": None}}
SHAPE = (64, 70, 128)


@pytest.fixture(params=LAYOUTS)
def store(request, tmp_path):
    zarr.create_array(tmp_path / "x", data=values(SHAPE), chunks=(16, 16, 64), **LAYOUTS[request.param])
    return tmp_path / "x"


@given(st.lists(st.tuples(*(st.integers(1, top) for top in (9, 4, 3))), min_size=1, max_size=4), st.data())
def test_any_grid_agrees_with_numpy(modes, data):
    shape, chunks, per_shard = zip(*modes, strict=True)
    shards = data.draw(st.sampled_from([None, tuple(map(int, np.multiply(chunks, per_shard)))]))
    array = zarr.create_array(MemoryStore(), shape=shape, dtype="i2", chunks=chunks, shards=shards)
    array[:] = expected = values(shape, "i2") // 80
    indices = sample(shape, data.draw(st.integers(1, 9)))
    np.testing.assert_array_equal(tt.open_tensor(array).gather(indices), expected[np.ix_(*indices)])


def test_the_cost_bounds_the_bytes_from_a_store_closely(store):
    counting = Counting(LocalStore(store))
    x, indices = tt.open_tensor(counting), sample(SHAPE, 2)
    counting.reads.clear()
    cost = x.source.cost(indices)
    assert not counting.reads
    x.gather(indices)
    assert 0.8 * cost < counting.total <= cost < x.source.nbytes / 4


def test_the_cost_bounds_the_bytes_from_a_disk(store, monkeypatch):
    counts, read = [], fetch.LocalFiles.spans

    def counted(*arguments):
        data, sizes = read(*arguments)
        counts.append(len(data))
        return data, sizes

    monkeypatch.setattr(fetch.LocalFiles, "spans", counted)
    x, indices = tt.open_tensor(store), sample(SHAPE, 3)
    x.gather(indices)
    assert 0.5 * x.source.cost(indices) < sum(counts) <= x.source.cost(indices)
    assert x.source.chunks == (16, 16, 64) or (x.source.chunks is None and sum(counts) <= 27 * 256)


def test_a_whole_shard_takes_one_request_after_its_index(tmp_path):
    zarr.create_array(tmp_path, data=values((16,) * 3), chunks=(2,) * 3, shards=(16,) * 3)
    x = tt.open_tensor(counting := Counting(LocalStore(tmp_path)))
    counting.reads.clear()
    np.testing.assert_array_equal(x.load(), values((16,) * 3))
    assert len(counting.reads) == 2


def test_a_trillion_chunks_are_never_listed(tmp_path):
    array = zarr.create_array(tmp_path, shape=(10**5,) * 3, dtype="f4", chunks=(10,) * 3, fill_value=2)
    array[77_777, 5, 99_999] = 9
    assert tt.open_tensor(tmp_path).gather([[77_777, 0], [5], [-1]]).ravel().tolist() == [9, 2]


@pytest.mark.parametrize("size", [0, 10])
def test_a_short_chunk_is_named(store, size):
    (store / "c/1/1/0").write_bytes(b"x" * size)
    for read in (lambda x: x.norm(), lambda x: x.gather(sample(SHAPE, 30))):
        with pytest.raises(tt.DataError, match='"c/1/1/0" is damaged'):
            read(tt.open_tensor(store))


def test_a_store_that_has_gone_is_not_all_fill_values(store):
    x = tt.open_tensor(store)
    shutil.rmtree(store)
    with pytest.raises(tt.DataError, match="can't be read"):
        x.norm()


def test_same_result_everywhere(tmp_path, everywhere, monkeypatch):
    tt.config(block_bytes=2**18)
    zarr.create_array(tmp_path / "x", data=values(SHAPE), chunks=(16, 16, 64), shards=(32, 32, 64))
    np.save(tmp_path / "x.npy", values(SHAPE))
    monkeypatch.chdir(tmp_path)
    indices = sample(SHAPE, 9)

    def run():
        tensors = [tt.open_tensor(x) for x in ("x", "x.npy", da.from_array(values(SHAPE), 32).persist())]
        for x in tensors:
            np.testing.assert_array_equal(x.gather(indices), values(SHAPE)[np.ix_(*indices)])
        return tuple(x.norm() for x in tensors)

    assert len(set(everywhere(run))) == 1


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path`, without ranges, and fails for chunks while it has a `status`."""
    pytest.importorskip("aiohttp")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if "/c/" in self.path and self.server.status:
                return self.send_error(self.server.status)
            return super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as running:
        running.status = None
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_over_http_a_failure_is_never_a_fill_value(store, server):
    tt.config(retry_pauses=(0,))
    x, indices = tt.open_tensor(f"http://me:secret@127.0.0.1:{server.server_port}/x"), sample(SHAPE, 2)
    np.testing.assert_array_equal(x.gather(indices), values(SHAPE)[np.ix_(*indices)])
    for server.status, error in [(503, tt.RetryableError), (403, tt.DataError)]:
        with pytest.raises(error, match=str(server.status)) as raised:
            x.gather(indices)
        assert "secret" not in str(raised.value)


def test_a_file_that_cannot_be_read_is_not_absent(store):
    (store / "c/1/1/0").unlink()
    (store / "c/1/1/0").mkdir()
    with pytest.raises(tt.DataError, match="can't be read"):
        tt.open_tensor(store).load()


@pytest.mark.parametrize("length", [-9, 0, 2**50])
def test_a_wild_index_without_a_checksum_is_named(tmp_path, length):
    sharding = ShardingCodec(chunk_shape=(2,), index_codecs=[BytesCodec()])
    zarr.create_array(tmp_path, data=values(4), chunks=(4,), serializer=sharding, compressors=None)
    (tmp_path / "c/0").write_bytes((tmp_path / "c/0").read_bytes()[:-8] + np.int64(length).tobytes())
    with pytest.raises(tt.DataError, match='"c/0" is damaged'):
        tt.open_tensor(tmp_path).load()


def test_local_spans_are_slices_of_the_files(tmp_path):
    random = np.random.default_rng(0)
    contents = {"a": random.bytes(300), "empty": b"", "é/b": random.bytes(50)}
    (tmp_path / "é").mkdir()
    for key, content in contents.items():
        (tmp_path / key).write_bytes(content)
    keys, folder = [*contents, "absent"], fetch.LocalFiles(str(tmp_path))
    files, starts, lengths = random.integers([[0], [-99], [1]], [[4], [320], [99]], (3, 200))
    data, sizes = folder.spans(keys, files, starts, lengths)
    parts = [contents.get(keys[f], b"")[s:][:n] for f, s, n in zip(files, starts, lengths, strict=True)]
    assert data.tobytes() == b"".join(parts)
    assert sizes.tolist() == np.where(files == 3, fetch.NO_FILE, list(map(len, parts))).tolist()
    assert folder.whole(keys, 7)[0].tobytes() == b"".join(contents.values())


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2, "order": "F"}])
def test_gathers_from_large_chunks(tmp_path, options):
    data = values((100, 70, 90), "f8")
    zarr.create_array(tmp_path, data=data, chunks=(50, 40, 48), **options)
    x = tt.open_tensor(tmp_path)
    for seed in range(20):
        indices = sample(data.shape, 1 + seed % 4, seed)
        np.testing.assert_array_equal(x.gather(indices), data[np.ix_(*indices)])
    np.testing.assert_array_equal(x.load(), data)
