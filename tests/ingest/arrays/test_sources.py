"""The conformance suite: every kind of input must behave as the NumPy array that it stands for."""

import pickle
import warnings

import dask.array as da
import numcodecs
import numpy as np
import pytest
import sparse
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec
from zarr.storage import LocalStore, MemoryStore

import tensorthaw as tt
from tensorthaw.blocks import Summary
from tests.oracles.arrays import Counting, sample, values

SHAPE = (23, 17, 90)
CHUNKS = (5, 4, 32)
DIMS = ("a", "b", "c")
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def written(name, dtype="f4", shape=SHAPE, through=None, **options):
    """Registers a zarr array whose first chunks were never written."""

    def make(folder):
        data, fill = values(shape, dtype), np.array(7).astype(dtype)[()]
        array = zarr.create_array(
            folder / "x", shape=shape, dtype=dtype, fill_value=fill, **{"chunks": CHUNKS} | options
        )
        array[15:] = data[15:]
        data[:15] = fill
        return (through(LocalStore(folder / "x")) if through else folder / "x"), data

    CASES[name] = make


for dtype in ("?", "u1", "i2", "u8", "f2", "f8"):
    written(f"v3 {dtype}", dtype)
written("v2", zarr_format=2)
written("v2 raw, big-endian, Fortran", ">i4", zarr_format=2, compressors=None, order="F")
written(
    "v2 Fortran, nested keys", zarr_format=2, order="F", chunk_key_encoding={"name": "v2", "separator": "/"}
)
written(
    "v2 filters", "i4", zarr_format=2, filters=[numcodecs.Delta("i4", "i8")], compressors=numcodecs.Zlib()
)
written(
    "v2 filters, Fortran", "i4", zarr_format=2, filters=[numcodecs.Delta("i4")], order="F", compressors=None
)
written("raw", compressors=None)
written("raw, one chunk", "f8", compressors=None, chunks=SHAPE)
written("raw, transposed", "f8", compressors=None, filters=[TransposeCodec(order=(2, 0, 1))])
written("raw, in a store", compressors=None, through=Counting)
written("big-endian", serializer=BytesCodec(endian="big"))
written("blosc", compressors=BloscCodec())
written("gzip and checksum", compressors=[GzipCodec(), Crc32cCodec()])
written("sharded", shards=(10, 8, 64))
written("sharded, in a store", shards=(10, 8, 64), through=Counting)
written("sharded, raw", shards=(10, 8, 64), compressors=None)
written(
    "sharded, gzip", shards=(10, 8, 64), compressors=GzipCodec(), filters=[TransposeCodec(order=(1, 2, 0))]
)
written("sharded, index first", shards={"shape": (10, 8, 64), "index_location": "start"})
written("sharded, then compressed", chunks=(10, 8, 64), serializer=ShardingCodec(chunk_shape=CHUNKS))
written("vector", shape=(1009,), chunks=(200,), compressors=None)
written("five modes", shape=(19, 3, 1, 5, 4), chunks=(2, 2, 1, 3, 4), shards=(6, 2, 1, 6, 4))


def holey():
    data = np.round(values(SHAPE, "f8"), 1)
    data[:6], data[6:12], data[20, 3] = np.nan, 0, np.nan
    return data


def by_xarray(name, write, **encoding):
    def make(folder):
        return write(xr.Dataset({"v": (DIMS, holey())}), folder, encoding), holey()

    CASES[name] = make


def to_zarr(version):
    def write(dataset, folder, encoding):
        dataset.to_zarr(folder / "x", zarr_format=version, encoding={"v": encoding | {"chunks": CHUNKS}})
        return folder / "x"

    return write


def to_netcdf(engine, **options):
    def write(dataset, folder, encoding):
        dataset.to_netcdf(folder / "x.nc", engine=engine, encoding={"v": encoding | options})
        return folder / "x.nc"

    return write


WRITERS = {
    "xarray v2": to_zarr(2),
    "xarray v3": to_zarr(3),
    "NetCDF 3": to_netcdf("scipy"),
    "NetCDF 4": to_netcdf("h5netcdf", chunksizes=CHUNKS, zlib=True),
    "lazy xarray": lambda *given: xr.open_zarr(to_zarr(3)(*given), chunks=None)["v"],
    "undecoded xarray": lambda *given: xr.open_zarr(to_zarr(2)(*given), chunks=None, decode_cf=False),
    "xarray on dask": lambda *given: xr.open_zarr(to_zarr(3)(*given)),
}
for name, write in WRITERS.items():
    by_xarray(name, write)
    by_xarray(f"{name}, packed", write, dtype="i2", scale_factor=0.1, add_offset=5.0, _FillValue=-9999)
    by_xarray(f"{name}, marked", write, dtype="f4", _FillValue=1e20)


def held(name, wrap, dtype="f4"):
    CASES[name] = lambda _: (wrap(values(SHAPE, dtype)), values(SHAPE, dtype))


held("numpy", np.asarray)
held("numpy, big-endian", np.asarray, ">f8")
held("lists", np.ndarray.tolist)
held("COO", sparse.COO, "i2")
held("GCXS in xarray", lambda data: xr.DataArray(sparse.GCXS(data)), "i2")
held("dask", lambda data: da.from_array(data, CHUNKS))
held("dask, uneven", lambda data: da.from_array(data, ((1, 9, 13), (16, 1), (40, 3, 47))))
held("dask of COO", lambda data: da.from_array(sparse.COO(data), 20))
held("open zarr array", lambda data: zarr.create_array(MemoryStore(), data=data, chunks=CHUNKS))


@case
def masked(_):
    data = values(SHAPE, "i2")
    return np.ma.masked_less(data, 0), np.where(data < 0, np.nan, data)


@case
def masked_dask(folder):
    array, data = masked(folder)
    return da.from_array(array, CHUNKS, asarray=False), data


@case
def scipy_matrix(_):
    from scipy.sparse import csr_matrix

    return csr_matrix(values((30, 20), "i1")), values((30, 20), "i1")


@case
def npy(folder, data=None):
    data = values(SHAPE) if data is None else data
    np.save(folder / "x.npy", data)
    return folder / "x.npy", data


@case
def npy_fortran_big_endian(folder):
    return npy(folder, np.asfortranarray(values(SHAPE, ">i2")))


@case
def url(folder):
    zarr.create_array(f"memory://{folder.name}", data=values(SHAPE), chunks=CHUNKS, shards=(10, 8, 64))
    return f"memory://{folder.name}", values(SHAPE)


@case
def converted(folder):
    tt.convert(holey(), folder / "x", chunks=(2, 1, 3))
    return folder / "x", holey()


@pytest.fixture(scope="module", params=CASES)
def opened(request, tmp_path_factory):
    with tt.config(block_bytes=2**14, gather_task_bytes=2**14), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        source, expected = CASES[request.param](tmp_path_factory.mktemp("source"))
        yield tt.open_tensor(source), expected.astype("f8")


def same(found, expected):
    np.testing.assert_allclose(found.astype("f8"), expected, rtol=1e-6, atol=1e-9)


def test_blocks_cover_the_tensor_once(opened):
    x, expected = opened
    assert x.shape == expected.shape
    same(x.block().to_dense(), expected)
    if not x.sparse:
        blocks = [x.source.read(k).data for k in range(len(x.source))]
        assert sum(block.size for block in blocks) == expected.size
        assert all(type(block) is np.ndarray and block.dtype.isnative for block in blocks)
        assert sum(block.nbytes for block in blocks) <= x.source.nbytes


def test_summary(opened):
    x, expected = opened
    truth = Summary.of(expected)
    assert x.summary.missing == truth.missing
    assert x.norm() == pytest.approx(truth.sqnorm**0.5, rel=1e-6)


@pytest.mark.parametrize("count", [2, 30])
def test_gather(opened, count):
    x, expected = opened
    rng = np.random.default_rng(count)
    indices = [rng.integers(-size, size, count) for size in x.shape]
    same(x.gather(indices), expected[np.ix_(*indices)])


def test_a_pickled_source_reads_and_prices(opened):
    x, expected = opened
    source, indices = pickle.loads(pickle.dumps(x.source)), sample(x.shape, 3)
    same(source.take(indices), expected[np.ix_(*indices)])
    assert 0 < source.cost(indices) <= source.cost([np.arange(size) for size in x.shape])
