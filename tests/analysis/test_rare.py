"""Jobs on logs with more labels than one process models."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.axes import OTHER
from tensorthaw.axes.stored import StoredLabels
from tests.oracles.long_logs import CHANGE, SMALL_TASKS, long_log, purity

MODES = ["user", "item"]
LONER = "u9001"


def thawed(log, **options):
    with tt.config(**SMALL_TASKS):
        return tt.thaw(log, modes=MODES, time="time", **options)


@pytest.fixture(scope="module")
def log():
    log = long_log()
    counts = log["item"].value_counts()
    items = [it for it in counts.index[counts <= 4] if int(it[1:]) % 3 == 1][:200]
    return pd.concat([log, pd.DataFrame({"user": LONER, "item": items, "time": log["time"][: len(items)]})])


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("rare") / "out"


@pytest.fixture(scope="module")
def fit(log, out):
    def refused(axis):
        raise AssertionError(f"{axis} was loaded")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StoredLabels, "values", property(refused))
        return thawed(log, out=out)


def test_the_groups_and_the_change_are_found_on_the_heavy_labels(fit):
    assert [len(axis) for axis in fit.analysis.axes] == [SMALL_TASKS["model_labels"]] * 2
    assert fit.rank == 3
    assert list(fit.windows["start"]) == list(pd.Timestamp("2024-01-01") + pd.to_timedelta([0, CHANGE], "D"))
    assert OTHER not in " ".join(fit.components["name"])


@pytest.mark.parametrize("mode", MODES)
def test_every_label_has_its_group_and_its_events(fit, log, mode):
    groups, counts = fit.groups(mode), log[mode].value_counts()
    assert sorted(groups.index) == sorted(counts.index)
    assert purity(groups) > 0.98
    assert fit.groups(mode, rank=2).nunique() == 2
    rare = counts.index[counts <= 3]
    np.testing.assert_allclose(fit.loadings(mode).sum(axis=1)[rare], counts[rare], rtol=0.05)
    expected = fit.expected(every="40d", by=mode).squeeze().to_series()
    np.testing.assert_allclose(expected[rare], counts[rare], rtol=0.15)
    assert expected.sum() == pytest.approx(float(fit.expected(every="40d").sum()))


def test_a_rare_label_has_partners_in_its_group(fit, log):
    users, items = (log[mode].map(log[mode].value_counts()) for mode in MODES)
    label = log["user"][(users == 1) & (items > 100)].min()
    partners = fit.partners("user", label, top=3).index
    assert {int(it[1:]) % 3 for it in partners} == {int(label[1:]) % 3}


def test_the_saved_model_has_every_row_and_the_table_the_heavy_ones(fit, log, out):
    model, saved = tt.load(out)["model"], xr.open_zarr(out / "model" / "model.zarr")
    assert model.shape[:2] == saved["factor_user"].shape[:1] + saved["factor_item"].shape[:1]
    assert model.shape[0] == log["user"].nunique()
    np.testing.assert_allclose(np.linalg.norm(model.factors[0], axis=0), 1, rtol=1e-5)
    totals = model.weights * model.factors[0].sum(axis=0) * model.factors[1].sum(axis=0)
    assert totals @ (model.axes[2].partition.lengths @ model.factors[2]) == pytest.approx(len(log), rel=0.03)
    table = pd.read_csv(out / "model" / "factor_user.csv", index_col="label").drop(OTHER, errors="ignore")
    assert len(table) < SMALL_TASKS["model_labels"]
    np.testing.assert_allclose(saved["factor_user"].sel(user=list(table.index)), table, atol=1e-6)
    assert not (out / ".tensorthaw" / "drafts").exists()


def test_a_saved_fit_needs_no_output_and_a_stray_copy_says_so(fit, out, tmp_path):
    fit.save(tmp_path / "fit.npz")
    for copy in (
        tt.load(tmp_path / "fit.npz"),
        tt.load(out / "model" / "fit.npz"),
        pickle.loads(pickle.dumps(fit)),
    ):
        pd.testing.assert_frame_equal(copy.loadings("item"), fit.loadings("item"))
    with pytest.raises(tt.DataError, match="rare labels, is missing"):
        tt.load(shutil.copy(out / "model" / "fit.npz", tmp_path / "stray.npz")).groups("item")


def check_the_loner(fit):
    groups = fit.groups("user")
    assert LONER in fit.analysis.axes[0][:]
    assert groups[LONER] == groups[groups.index.str[1:].astype(int) % 3 == 1].mode()[0]
    assert fit.loadings("user").loc[LONER].abs().idxmax() == groups[LONER]


def test_a_heavy_label_whose_partners_are_all_rare_has_loadings_and_a_group(fit):
    check_the_loner(fit)


def test_an_update_keeps_the_rare_labels(fit):
    more = long_log(1000, seed=1).assign(time=pd.Timestamp("2024-02-10"))
    assert purity(fit.update(more).groups("user")) > 0.98


def test_two_modes_of_the_same_things_keep_their_pools_out_of_the_checks():
    log = long_log(prefixes=("u", "u")).query("user != item")
    fit = thawed(log, rank=3)
    assert not fit.intake.diagonal
    assert fit.intake.shared == tuple(MODES)
    assert purity(fit.groups("item")) > 0.98
    assert len(fit.groups("item")) == log["item"].nunique()


@pytest.mark.parametrize("options", [{"loss": "gaussian", "width": "5d"}, {"transform": "log1p"}])
def test_a_plain_fit_folds_its_rare_labels_in_too(log, options):
    fit = thawed(log, rank=3, **options)
    heard = fit.groups("user")[fit.groups("user") > 0]
    assert len(heard) > 0.95 * log["user"].nunique()
    assert purity(heard) > 0.9
    check_the_loner(fit)
    assert float(fit.expected(every="40d").sum()) == pytest.approx(len(log), rel=0.1)
