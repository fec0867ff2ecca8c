"""Zarr stores whose metadata doesn't tell the whole truth."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr

import tensorthaw as tt

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

COUNTS = np.arange(24).reshape(4, 3, 2) % 3


def test_a_fill_value_of_zero_is_asked_about(tmp_path):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("n", data=COUNTS, fill_value=0, attributes={"_ARRAY_DIMENSIONS": list("abc")})
    group.create_array("a", data=np.arange(4), fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["a"]})
    assert list(tt.open_tensor(tmp_path).coords["a"]) == [0, 1, 2, 3]
    with pytest.raises(tt.DataError, match='zeros to "data" or to "missing"'):
        tt.open_tensor(tmp_path).load()
    np.testing.assert_array_equal(tt.open_tensor(tmp_path, zeros="data").load(), COUNTS)
    assert tt.open_tensor(tmp_path, zeros="missing").summary.missing == 8
    group["n"][:] = COUNTS + 1
    assert tt.open_tensor(tmp_path).sum() == 48


@pytest.mark.parametrize("version", [2, 3])
def test_an_append_after_consolidating(tmp_path, version):
    dataset = xr.Dataset({"n": (list("abc"), COUNTS)}, {"a": [1, 2, 3, 4]})
    dataset.to_zarr(tmp_path, zarr_format=version)
    group = zarr.open_group(tmp_path, use_consolidated=False)
    group["n"].append(COUNTS[:2])
    group["a"].append(np.array([5, 6]))
    for source in (tmp_path, zarr.open_group(tmp_path, mode="r")):
        x = tt.open_tensor(source)
        assert list(x.coords["a"]) == [1, 2, 3, 4, 5, 6]
        np.testing.assert_array_equal(x.load()[4:], COUNTS[:2])


@pytest.mark.parametrize("first", [0, 2])
def test_nested_keys_that_are_not_declared(tmp_path, s3, first):
    nested, data = {"name": "v2", "separator": "/"}, COUNTS * (np.arange(4) >= first)[:, None, None]
    zarr.create_array(tmp_path, data=data, chunks=(2, 3, 1), zarr_format=2, chunk_key_encoding=nested)
    metadata = json.loads((tmp_path / ".zarray").read_text())
    del metadata["dimension_separator"]
    (tmp_path / ".zarray").write_text(json.dumps(metadata))
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/x", recursive=True)
    for source in (tmp_path, f"{s3.url}/x"):
        np.testing.assert_array_equal(tt.open_tensor(source).load(), data)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize(
    "change", [lambda it: it, lambda it: it.drop_encoding(), lambda it: it.rename(data="rain")]
)
def test_a_converted_store_that_xarray_saved_again(tmp_path, dtype, change):
    tt.convert(xr.DataArray(COUNTS.astype(dtype), {"a": [1, 2, 3, 4]}, list("abc")), tmp_path / "ours")
    change(xr.open_zarr(tmp_path / "ours").load()).to_zarr(tmp_path / "theirs")
    with pytest.raises(tt.ConfigError, match="exists already"):
        tt.convert(COUNTS, tmp_path / "theirs")
    x = tt.open_tensor(tmp_path / "theirs")
    np.testing.assert_array_equal(x.load(), COUNTS)
    assert list(x.coords["a"]) == [1, 2, 3, 4]
