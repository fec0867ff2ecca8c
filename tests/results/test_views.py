import io
import json
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.axes import Calendar, Labels, Steps
from tensorthaw.resolution import Resolution
from tensorthaw.results.models import read_model, save_model
from tensorthaw.results.searches import read_search, save_search
from tests.oracles.jobs import low_rank, read_csv

KINDS = {
    "log": "Tensor",
    "levels": "Search",
    "paper": "Search",
    "model": "CPModel",
    "model.rank": "RankChoice",
    "ranks": "RankSearch",
    "residual": "ResidualEstimate",
    "tucker": "TuckerModel",
}


@pytest.fixture(scope="module")
def results(output):
    return tt.load(output)


@pytest.mark.parametrize("name", [*KINDS, "partition"])
def test_every_result_has_a_short_repr_a_plot_a_table_and_a_dataset(results, name):
    result = results["levels"].best.partition if name == "partition" else results[name]
    assert repr(result).startswith(f"{KINDS.get(name, 'Partition')}(")
    assert len(repr(result)) < 500
    assert len(result.to_dataframe())
    assert isinstance(result.to_xarray(), xr.Dataset | xr.DataArray)
    figure = result.plot()
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert figure.axes
    assert all(axes.has_data() for axes in figure.axes)
    plt.close(figure)


def test_what_is_loaded_is_what_the_functions_give(results, output):
    assert results.keys() == KINDS.keys()
    x = np.load(output.parent / "x.npy")
    assert results["residual"].interval == tt.estimate_residual(x, (2, 2, 2), samples=20).interval
    pd.testing.assert_frame_equal(results["ranks"].table, tt.search_ranks(x, (3, 3, 3), samples=20).table)
    xr.testing.assert_allclose(results["tucker"].to_xarray(), tt.tucker(x, (2, 2, 2)).to_xarray())
    coarse = results["levels"].best.apply(tt.screen(results["log"]).x)
    loaded = tt.load(output / "model")
    assert (loaded.shape, loaded.preprocessing[0]) == (coarse.shape, tt.screen(results["log"]).screen)
    values = coarse.load().todense()
    error = values - loaded.predict(np.indices(coarse.shape))
    assert loaded.fit == pytest.approx(1 - np.linalg.norm(error) / np.linalg.norm(values))
    assert tt.corcondia(coarse, loaded) > 90


def test_views_agree_with_the_saved_files(results, output):
    model = results["model"]
    xr.testing.assert_allclose(model.to_xarray(), xr.open_zarr(output / "model/model.zarr"))
    saved = {row["label"]: float(row["component_1"]) for row in read_csv(output / "model/factor_who.csv")}
    assert model.to_dataframe().loc["who", "component_1"].to_dict() == saved
    assert {"007", "NA"} <= saved.keys()
    assert results["log"].to_dataframe()["value"].sum() == 1001


def test_a_model_comes_back_with_every_kind_of_axis(tmp_path):
    axes = (
        Labels("a b", np.array(["007", "=1", "é"], object)),
        Labels("fit", np.array([0.5, 0.25, 0.0])),
        Steps("step", 3, 2, 0.5),
        Calendar("time", 10**9, 5, Resolution(1, "s"), "Asia/Tokyo"),
    )
    occupied = (np.array([0, 2]),) * 4
    model = tt.CPModel(axes, occupied, (np.array([[0.6], [0.8]]),) * 4, np.ones(1), 0.5, 1.0, 3, True)
    save_model(tmp_path, model)
    loaded = read_model(tmp_path)
    assert (loaded.shape, loaded.dims, loaded.value_transform) == (model.shape, model.dims, None)
    xr.testing.assert_identical(loaded.to_xarray(), model.to_xarray())


def test_a_search_comes_back_whole(tmp_path):
    counts = np.random.default_rng(0).poisson(np.repeat([1.0, 5.0], 20), (4, 12, 40))
    search = tt.search_granularity(counts, method="changepoints", mode=[1, 2])
    assert search.best.boundaries
    save_search(tmp_path, search)
    assert read_search(tmp_path) == search


def test_a_wrong_or_damaged_folder_is_refused(output, tmp_path):
    with pytest.raises(tt.DataError, match="neither"):
        tt.load(tmp_path / "nothing")
    with pytest.raises(tt.DataError, match="holds no result"):
        tt.load(output / "report")
    shutil.copytree(output / "model", tmp_path / "model")
    shutil.rmtree(tmp_path / "model/model.zarr/weights")
    with pytest.raises(tt.DataError, match=r"weights.* is missing"):
        tt.load(tmp_path / "model")


def test_a_job_deals_with_a_trap_once_says_so_and_can_keep_it(tmp_path):
    x = low_rank()
    x[1, 2, 3] = 9999
    np.save(tmp_path / "x.npy", x)

    def run(levels, model):
        steps = {
            "levels": {"use": "granularity", "of": "x", "method": "fixed", "widths": 1, "mode": -1} | levels
        }
        steps["model"] = {"use": "cp", "of": "levels", "rank": 1} | model
        job = {"output": "out", "inputs": {"x": {"tensor": "x.npy"}}, "steps": steps}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        return tt.run_job(tmp_path / "job.yaml")["results"]

    capped = run({}, {})
    assert "9,999 at mode_0 1, mode_1 2, mode_2 3" in capped["levels"]["text"][0]
    assert capped["model"]["traps"] == []
    assert capped["model"]["components"][0]["weight"] < 100
    assert run({"cap_cells": False}, {})["model"]["components"][0]["weight"] > 9000
    with pytest.raises(tt.ConfigError, match='"levels" has already'):
        run({}, {"cap_cells": False})


def test_the_reference_has_every_public_name():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")
    assert [name for name in tt.__all__ if f"`{name}" not in page] == []
