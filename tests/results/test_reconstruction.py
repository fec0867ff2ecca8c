"""Reading a model back, saving it, and placing new slices."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr

import tensorthaw as tt
from tensorthaw.axes import Steps
from tensorthaw.cli import main
from tensorthaw.masks import find_masks
from tests.conftest import ROOT
from tests.oracles import tucker as oracle


@pytest.fixture(scope="module")
def field():
    values = (280 + 5 * oracle.waves((36, 12, 16), 3)).astype("f4")
    values[:, 2:5, 3:9] = np.nan
    coords = {
        "time": pd.date_range("2001-01-01", periods=36, freq="MS"),
        "lat": ("lat", np.linspace(55, -55, 12, dtype="f4"), {"units": "degrees_north"}),
        "lon": np.arange(16.0),
        "area": (("lat", "lon"), np.arange(192.0).reshape(12, 16), {"units": "km2"}),
        "height": 2.0,
    }
    attrs = {"units": "K", "levels": [1, 2]}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name="sst", attrs=attrs)


@pytest.fixture(scope="module")
def model(field):
    return tt.tucker(field, target_error=1e-4)


def assert_like(read, field):
    xr.testing.assert_allclose(read.compute(), field, rtol=1e-3)
    assert (read.name, read.attrs, read.dtype) == (field.name, field.attrs, field.dtype)
    assert all(read[name].attrs == field[name].attrs for name in field.coords)


def test_it_reads_like_the_original(model, field):
    assert_like(model.reconstruct(), field)
    assert np.isfinite(model.reconstruct(masked=False)).all()


@pytest.mark.parametrize(
    ("where", "entries"),
    [
        ({"time": [7, 2, 7], "lat": [0, 11], "lon": 1}, 4),
        ({"time": 1, "lat": 1, "lon": 1}, 1),
        ({"time": slice(0, 0)}, 0),
        ({"time": 3}, 192),
        ({"lat": 0, "lon": -1}, 36),
        ({"time": slice(None, None, -9), "lon": slice(2, 4)}, 96),
    ],
)
def test_a_slice_computes_only_its_entries(model, field, where, entries, monkeypatch):
    values, computed = tt.TuckerModel.values, []
    monkeypatch.setattr(tt.TuckerModel, "values", lambda *it: computed.append(values(*it)) or computed[-1])
    tt.config(block_bytes=2**12)
    read = model.reconstruct().isel(where)
    assert not computed
    assert_like(read, field.isel(where))
    assert sum(it.size for it in computed) == entries


def test_a_slice_of_a_petabyte_is_read():
    axes = tuple(Steps(name, 10**5) for name in "abc")
    rows = np.linspace(1, 2, 10**5)[:, None]
    vast = tt.CPModel(axes, (np.arange(10**5),) * 3, (rows,) * 3, np.ones(1), 1.0, 0.0, 1, True)
    np.testing.assert_allclose(vast.reconstruct()[0, :, -1], 2 * rows[:, 0])


@pytest.mark.parametrize("fit", [lambda y: tt.tucker(y, target_error=1e-3), lambda y: tt.cp(y, 3)])
def test_preprocessing_is_saved_and_undone(field, fit, tmp_path):
    y = tt.open_tensor(field).sel(lon=slice(0, 11)).anomalies().weights("area").stack(space=["lat", "lon"])
    fit(y).save(tmp_path)
    loaded, wanted = tt.load(tmp_path), field.sel(lon=slice(0, 11))
    assert_like(loaded.reconstruct().astype("f4"), wanted)
    assert loaded.reconstruct(undo=False).dims == ("time", "space")
    np.testing.assert_allclose(loaded.transform(field[5:9], mode="time"), loaded.factors[0][5:9], atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"transform": "log1p"}, {"loss": "poisson", "rates": True}])
def test_cp_reads_back_what_it_predicts_and_places_its_own_slices(options):
    rates = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).gamma(1, 1, (3, 12, 2)))
    counts = sparse.COO(np.random.default_rng(1).poisson(rates).astype(float))
    x = tt.open_tensor(counts).coarsen([0, 1, 4, 6, 12])
    model = tt.cp(x, 2, tol=1e-12, max_iter=2000, **options)
    np.testing.assert_allclose(model.reconstruct(), model.predict(np.indices(x.shape)))
    for mode in (0, 2):
        for new in (x, tt.Tensor.of(x.load().todense(), x.axes)):
            np.testing.assert_allclose(model.transform(new, mode), model.factors[mode], atol=2e-3)


def test_other_calendars_come_back_as_xarray_reads_them(shared):
    first = min((shared / "hadgem2").glob("*.nc"))
    original = xr.open_dataset(first)["tas"]
    read = tt.tucker(first, target_error=0.05).reconstruct()
    assert read.indexes["time"].equals(original.indexes["time"])
    assert (read.attrs["units"], read["height"].item()) == ("K", original["height"].item())


def test_what_is_masked():
    data = oracle.with_gaps(np.ones((5, 60, 40)), 0.3)
    assert np.isnan(data).all(0).any()
    assert find_masks(tt.Tensor.of(data)) == ()
    data[:, :9, :9] = data[:, :, 30] = np.nan
    cells, slices = find_masks(tt.Tensor.of(data))
    np.testing.assert_array_equal(cells[0], np.isnan(data).all(0))
    np.testing.assert_array_equal(slices, np.arange(40).reshape(1, 1, 40) == 30)


@pytest.mark.parametrize("fit", [tt.tucker, tt.cp])
def test_hidden_amino_acids_are_filled_and_a_new_sample_is_placed(shared, fit):
    amino = np.load(shared / "amino.npy")
    hidden = oracle.with_gaps(amino, 0.3)
    gaps = np.isnan(hidden)
    assert np.linalg.norm((fit(hidden, 3).reconstruct().values - amino)[gaps]) < 0.026 * np.linalg.norm(
        amino[gaps]
    )
    model = fit(amino[:4], 3)
    [row] = model.transform(hidden[4], mode=0).values
    core = model.core if fit is tt.tucker else np.einsum("r,rs,rt->rst", model.weights, np.eye(3), np.eye(3))
    rebuilt = oracle.rebuilt(core, [row[None], *model.factors[1:]])
    assert np.linalg.norm(rebuilt - amino[4]) < 0.05 * np.linalg.norm(amino[4])


def test_new_slices_are_matched_by_name_and_label(model, field):
    new = field[[4, 9]].copy()
    new[1] = np.nan
    placed = model.transform(new.transpose("lon", "time", "lat")[::-1, :, 1:], mode="time")
    assert placed.indexes["time"].equals(new.indexes["time"])
    np.testing.assert_allclose(placed, [model.factors[0][4], [np.nan] * model.ranks[0]], atol=2e-3)
    assert model.transform(field[4], "time").indexes["time"].equals(new.indexes["time"][:1])


def test_tucker_places_sparse_slices():
    data = oracle.planted((9, 8, 7), (2, 3, 2))
    model = tt.tucker(data, (2, 3, 2))
    np.testing.assert_allclose(model.transform(sparse.COO(data[:, :4]), 1), model.factors[1][:4], atol=1e-9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it.values[:, :5], '"lat" has 5 slices'),
        (lambda it: it.values[0, 0], "needs the modes"),
        (lambda it: it.rename(lat="y"), "but needs"),
        (lambda it: it.assign_coords(lon=it.lon + 100), 'No label of "lon"'),
        (lambda it: it * np.inf, "infinite"),
    ],
)
def test_what_cant_be_placed_is_refused(model, field, change, words):
    with pytest.raises(tt.DataError, match=words):
        model.transform(change(field), "time")


def test_a_model_is_replaced_in_an_object_store(model, field, s3):
    tt.tucker(np.ones((4, 5)), 1).save(f"{s3.url}/model")
    model.save(f"{s3.url}/model")
    assert_like(tt.open_tensor(f"{s3.url}/model").to_xarray(), field)
    assert tt.load(f"{s3.url}/model").compression == model.compression


def test_a_lost_chunk_is_noticed(model, tmp_path):
    model.save(tmp_path)
    shutil.rmtree(tmp_path / "model.zarr/core/c")
    with pytest.raises(tt.DataError, match="damaged"):
        tt.open_tensor(tmp_path)


def test_a_model_of_format_1_reads_as_a_tensor():
    folder = ROOT / "tests/fixtures/output-1/model"
    x, model = tt.open_tensor(folder), tt.load(folder)
    np.testing.assert_allclose(x.load(), model.predict(np.indices(x.shape)))


def test_the_command_writes_what_opens_as_the_tensor(field, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    field.to_netcdf("sst.nc", engine="h5netcdf")
    assert main(["compress", "sst.nc", "--error", "0.0001", "--out", "out", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)["results"]["model"]
    assert (facts["relative_error"] <= 1e-4, facts["compression"] > 10, facts["passes"]) == (True, True, 1)
    for path in ("out", "out/model", "out/model/model.zarr"):
        assert_like(tt.open_tensor(path).to_xarray(), field)
    assert main(["compress", "out", "--ranks", "2", "--out", "again"]) == 0
    np.save("noise.npy", np.random.default_rng(0).normal(size=(9, 9, 9)))
    assert main(["compress", "noise.npy", "--error", "0.01", "--out", "noise"]) == 3
    assert "smaller than the data" in capsys.readouterr().err
