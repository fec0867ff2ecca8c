import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Labels, Steps, Windows
from tensorthaw.blocks import SparseBlock
from tensorthaw.source import Memory
from tensorthaw.store.events.read import describe
from tensorthaw.store.write import write_coarse
from tensorthaw.synthetic.logs import write_logs
from tests.oracles.events import cells, saved, shrink

pytestmark = pytest.mark.quick


def assert_same(x, y):
    assert (x.dims, x.shape, cells(x), x.nnz) == (y.dims, y.shape, cells(y), y.nnz)
    for one, other in zip(x.axes, y.axes, strict=True):
        assert (type(one), one.ordered, one[:].dtype) == (type(other), other.ordered, other[:].dtype)
        np.testing.assert_array_equal(one[:], other[:])


def test_workers_write_the_sums_over_windows(tmp_path, monkeypatch, everywhere):
    shrink(monkeypatch, 1000)
    logs = write_logs(tmp_path / "logs", 5000, labels=(9, 30), hours=200, files=5)
    x = tt.ingest_events(
        logs.paths, tmp_path / "s", modes=logs.modes, time="time", resolution="1h", timezone="Asia/Tokyo"
    )
    stores = iter(tmp_path / name for name in "abcd")
    for coarse in everywhere(lambda: write_coarse(x, logs.regimes, next(stores))):
        assert_same(coarse, x.coarsen(logs.regimes))
    opened = tt.open_tensor(tmp_path / "d")
    assert isinstance(opened.axes[-1], Windows)
    assert opened.axes[-1].partition == logs.regimes
    assert_same(write_coarse(opened, [0, 5, 12], tmp_path / "again"), opened.coarsen([0, 5, 12]))
    assert_same(write_coarse(x, [0, 2, 9], tmp_path / "other", "mode_0"), x.coarsen([0, 2, 9], 0))


@pytest.mark.parametrize("count", [0, 60])
def test_any_sparse_tensor_is_saved_with_its_labels(tmp_path, monkeypatch, count):
    shrink(monkeypatch, 10)
    axes = [
        Steps("depth", 2**40, -3, 0.5),
        Labels("day", np.array(["2020-01-01", "2020-03-01"], "M8[D]")),
        Labels("weight", np.array([0.5, 2, 3], np.float32)),
        Labels("name", np.array(["é", "", "007"], object)),
    ]
    rng, shape = np.random.default_rng(0), [len(axis) for axis in axes]
    block = SparseBlock.of(rng.integers(shape, size=(count, 4)).T, rng.integers(1, 9, count), shape)
    x = tt.Tensor(Memory(*(block.where(block.coords[1] == k) for k in (0, 1))), axes)
    write_coarse(x, None, tmp_path / "s")
    opened = tt.open_tensor(tmp_path / "s")
    assert (opened.shape, cells(opened), opened.sum()) == (x.shape, cells(x), x.sum())
    assert [axis[:].dtype for axis in opened.axes[1:]] == [axis[:].dtype for axis in axes[1:]]
    assert describe(tmp_path / "s", verify=True)["entries"] == x.nnz


def test_nothing_is_replaced_unasked(tmp_path):
    log, options = saved(tmp_path / "log.csv", [("x", "y", 1, 1)]), {"modes": "a", "time": "t"}
    x = tt.ingest_events(log, tmp_path / "events", **options)
    with pytest.raises(tt.ConfigError, match="holds a tensor already"):
        write_coarse(x, None, tmp_path / "events")
    write_coarse(x, None, tmp_path / "saved")
    for append in (False, True):
        with pytest.raises(tt.ConfigError, match="holds a saved tensor"):
            tt.ingest_events(log, tmp_path / "saved", append=append, **options)
    assert (
        write_coarse(x.apply(lambda values, _: 2 * values), None, tmp_path / "saved", overwrite=True).sum()
        == 2
    )
