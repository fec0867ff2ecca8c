"""New events are read as the fitted ones were, into the fit's labels and slices."""

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.errors import ConfigError, DataError

PEOPLE = [f"p{k}" for k in range(8)]
NIGHT = """from,to,sent,kind
p1,p2,02/03/2024 09:10,mail
p1,p2,02/03/2024 09:20,spam
new,p1,02/03/2024 07:00,mail
p3,p4,soon,mail
p1,p2,02/03/2024 09:30,mail
p5,p5,01/01/1970 00:00,mail
"""


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("fit"), np.random.default_rng(0)
    log = pd.DataFrame(rng.choice(PEOPLE, (600, 2)), columns=["from", "to"]).assign(kind="mail")
    times = pd.Timestamp("2024-02-15") + pd.to_timedelta(np.linspace(0, 15 * 24 - 1, 600).round(), "h")
    log.assign(sent=times.strftime("%d/%m/%Y %H:%M")).to_csv(folder / "log.csv", index=False)
    options = {"resolution": "1h", "where": {"kind": "mail"}, "shared_labels": True, "end": "2024-03-01"}
    tt.thaw(folder / "log.csv", modes=["from", "to"], time="sent", rank=1, **options).save(folder / "fit.npz")
    assert str(folder).encode() not in (folder / "fit.npz").read_bytes()
    return tt.load(folder / "fit.npz")


def cells(new):
    block = new.x.block()
    labels = [map(str, axis.take(row)) for axis, row in zip(new.x.axes, block.coords, strict=True)]
    return {(a, b, at[:13]): value for a, b, at, value in zip(*labels, block.values, strict=True)}


EXPECTED = {("new", "p1", "2024-03-02T07"): 1, ("p1", "p2", "2024-03-02T09"): 2}


@pytest.mark.parametrize("kind", ["file", "folder", "frame", "large file"])
def test_filters_dates_and_checks_are_the_fits(fit, tmp_path, kind):
    (file := tmp_path / "night.csv").write_text(NIGHT)
    events = {"folder": tmp_path, "frame": pd.read_csv(file)}.get(kind, file)
    with tt.config(local_input_bytes=0 if kind == "large file" else 2**20), fit._reading(events) as new:
        assert cells(new) == EXPECTED
        assert (new.known, new.x.shape, new.offset) == ((8, 8), (9, 9, 3), 16 * 24 + 7)
    with fit._reading(events, rows=True) as new:
        assert cells(new) == EXPECTED
        assert new.rows.kept.tolist() == [True, False, True, False, True, False]
        assert new.rows.coords.T.tolist() == [[1, 2, 2], [8, 1, 0], [1, 2, 2]]


def test_rows_keep_their_order_across_files_and_broken_lines(fit, tmp_path):
    rows = [f"p{k % 8},p0,14/03/2024 {k % 24:02}:00,mail\n".encode() for k in range(60)]
    rows[7] = b"p1\n"
    for name, some in (("a", rows[:40]), ("b", []), ("c", rows[40:])):
        (tmp_path / f"{name}.csv").write_bytes(b"from,to,sent,kind\n" + b"".join(some))
    with fit._reading(tmp_path / "*.csv", rows=True) as new:
        assert np.flatnonzero(~new.rows.kept).tolist() == [7]
        assert new.rows.coords[0].tolist() == [k % 8 for k in range(60) if k != 7]


def test_a_finer_store_is_read_by_block_and_only_in_the_period(fit, tmp_path):
    times = pd.date_range("2024-03-01", periods=400, freq="30min")
    log = pd.DataFrame({"to": np.resize(["p3", "x", "p0"], 400), "from": "p1", "sent": times})
    log.loc[399, "from"] = "late"
    for resolution in ("1h", "10min"):
        with tt.config(segment_entries=32, block_entries=32, task_bytes=0):
            store = tmp_path / f"{resolution}.zarr"
            tt.ingest_events(log, store, modes=["to", "from"], time="sent", resolution=resolution)
            with fit._reading(store, "2024-03-02", "2024-03-05") as new:
                found = cells(new)
                assert len(new.x.source) > 1
                assert (new.offset, new.x.shape[-1], new.x.sum()) == (16 * 24, 72, 144)
        with fit._reading(log.assign(kind="mail"), "2024-03-02", "2024-03-05") as new:
            assert cells(new) == found
            assert list(new.x.axes[0][8:]) == ["x"]


def test_no_events(fit, tmp_path):
    (tmp_path / "none").mkdir()
    (tmp_path / "blank.csv").write_text("")
    (tmp_path / "header.csv").write_text("from,to,sent,kind\n")
    frames = [pd.DataFrame(), pd.DataFrame(columns=["from", "to", "sent", "kind"])]
    for events in (None, [], *frames, *tmp_path.iterdir()):
        with fit._reading(events, "2024-03-01", "2024-03-02") as new:
            assert (new.x.shape, new.x.nnz, new.offset) == ((8, 8, 24), 0, 15 * 24)
        with fit._reading(events, rows=True) as new:
            assert (new.x.shape, len(new.rows.kept)) == ((8, 8, 0), 0)


def test_unsuitable_events_are_refused(fit):
    row = {"from": ["p1"], "to": ["p2"], "sent": ["2024-03-02 09:00"], "kind": ["mail"]}
    for events, period, error, words in [
        (pd.DataFrame(row).rename(columns={"to": "dst"}), (), DataError, '"to".*columns that the fit'),
        (pd.DataFrame(row | {"sent": ["2024-03-02 09:00Z"]}), (), DataError, "those of the fit have none"),
        (pd.DataFrame(row | {"sent": ["2084-03-02 09:00"]}), (), DataError, "years from the fitted"),
        (np.ones((2, 2)), (), DataError, "but the fit has from, to, time"),
        (None, ("2024-03-02", "2024-03-01"), ConfigError, "not before end"),
    ]:
        with pytest.raises(error, match=words), fit._reading(events, *period):
            pass


def test_names_pooling_values_and_both_directions(tmp_path):
    rng = np.random.default_rng(1)
    log = pd.DataFrame(rng.integers(6, size=(400, 2)), columns=["a", "b"]).assign(t=np.arange(400), n=2)
    log.loc[0, "a"] = 77
    (tmp_path / "names.csv").write_text("id,name\n1,one\n2,two\n")
    names = dict.fromkeys("ab", tmp_path / "names.csv")
    options = {"value": "n", "undirected": True, "min_count": 3, "names": names, "resolution": 10}
    fit = tt.thaw(log, modes=["a", "b"], time="t", rank=1, **options)
    (tmp_path / "names.csv").unlink()
    night = pd.DataFrame({"a": [1.0, 99.0], "b": [2.0, 3.0], "t": [415, 401], "n": [5, 7]})
    with fit._reading(night, rows=True) as new:
        pairs = {("one", "two", "410"): 5, ("(other)", "3", "400"): 7}
        assert cells(new) == pairs | {(b, a, at): n for (a, b, at), n in pairs.items()}
        assert new.rows.values.tolist() == [5, 7]


def test_a_fit_of_a_store_reads_logs_as_the_store_did(tmp_path):
    log = pd.DataFrame({"a": np.resize(PEOPLE, 200), "sent": np.arange(200), "kind": "mail"})
    tt.ingest_events(log, tmp_path / "s", modes="a", time="sent", where={"kind": "mail"})
    night = pd.DataFrame({"a": "p1", "sent": [300, 301], "kind": ["spam", "mail"]})
    with tt.thaw(tmp_path / "s", rank=1)._reading(night, rows=True) as new:
        assert (new.rows.kept.tolist(), new.offset) == ([False, True], 301)


def test_a_label_that_only_the_other_mode_keeps_stays_pooled():
    log = pd.DataFrame({"a": np.resize(PEOPLE[:7], 700), "b": np.repeat(PEOPLE[1:], 100), "t": range(700)})
    log.loc[0, ["a", "b"]] = "p7", "p0"
    fit = tt.thaw(log, modes=["a", "b"], time="t", top=7, rank=1)
    with fit._reading(pd.DataFrame({"a": ["p0", "p7"], "b": ["p0", "p7"], "t": 800})) as new:
        assert cells(new).keys() == {("p0", "(other)", "800"), ("(other)", "p7", "800")}


def test_rows_with_more_labels_than_are_loaded_at_once(fit):
    night = pd.DataFrame({"from": [f"n{k}" for k in range(20)], "to": "p1", "sent": "14/03/2024 01:00"})
    with tt.config(model_labels=10), fit._reading(night.assign(kind="mail"), rows=True) as new:
        assert new.x.axes[0].take(new.rows.coords[0]).tolist() == night["from"].tolist()
