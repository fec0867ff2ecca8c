from datetime import date

import pytest

import tensorthaw as tt
from tensorthaw.ingest.events import ingest
from tensorthaw.ingest.options import EventOptions
from tests.oracles.events import cells, day, from_text, saved

pytestmark = pytest.mark.quick

LOG = "a,kind,size,t\np,x,1,1\nq,y,2.5,1\nr,007,NA,1\ns,,-4,1\nu,true,9,1\n"


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"kind": "x"}, "p"),
        ({"Kind": ["y", "007", 7, None, True]}, "qrsu"),
        ({"kind": {"without": ["x", "(missing)"]}}, "qru"),
        ({"size": {"min": 1, "max": 2.5}}, "pq"),
        ({"size": {"max": 5}, "kind": {"without": "y"}}, "ps"),
        ({"a": ["p", "__import__('os')"]}, "p"),
    ],
)
def test_where(tmp_path, where, kept):
    (tmp_path / "log.csv").write_text(LOG)
    done = ingest(tmp_path / "log.csv", tmp_path / "s", EventOptions.of(modes="a", time="t", where=where))
    assert "".join(done.tensor.coords["a"]) == kept
    assert (done.rows_kept, done.rows_filtered, done.rows_rejected) == (len(kept), 5 - len(kept), 0)


def test_a_filtered_row_needs_no_time(tmp_path):
    assert from_text(tmp_path, "a,t\nx,2020-01-01\ntotal,\n", where={"a": {"without": "total"}}).sum() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "size > 3"}, "where"),
        ({"where": {"size": {"above": 3}}}, 'no test "above"'),
        ({"top": 0}, "top"),
        ({"min_count": {"z": 2}}, "not a mode with labels"),
    ],
)
def test_bad_filters(tmp_path, options, message):
    with pytest.raises(tt.ConfigError, match=message):
        from_text(tmp_path, LOG, **options)


def test_rare_labels_are_pooled_until_an_append_makes_them_common(tmp_path):
    options = EventOptions.of(
        modes=["a", "b"], time="t", value="v", resolution="1d", min_count={"a": 2}, append=True
    )
    first = [(label, "z", day(1), 10) for label in ("x", "x", "y", "(other)", "(other)", "w")]
    done = ingest(saved(tmp_path / "1.csv", first), tmp_path / "s", options)
    assert cells(done.tensor) == {("x", "z", day(1)): 20, ("(other)", "z", day(1)): 40}
    assert (done.rows_kept, done.tensor.nnz) == (6, 2)
    assert "3 of its 4 labels pooled" in done.notes[0]
    assert "in the kept rows is 4." in done.notes[0]
    ingest(saved(tmp_path / "2.csv", [("y", "z", day(2), 1)]), tmp_path / "s", options)
    x = tt.open_tensor(tmp_path / "s")
    assert x.coords["a"].tolist() == ["x", "y", "(other)"]
    assert x.load().todense()[:, 0].tolist() == [[20, 0], [10, 1], [30, 0]]


def test_top_breaks_ties_by_text_and_adds_no_slice_unless_it_pools(tmp_path):
    log = "a,t\nc,1\nc,1\nb,1\na,1\n"
    assert from_text(tmp_path, log, top=2).coords["a"].tolist() == ["a", "c", "(other)"]
    assert from_text(tmp_path, log, top=3).coords["a"].tolist() == ["a", "b", "c"]
    assert from_text(tmp_path, log, min_count=9).load().todense().tolist() == [[4]]


def test_bounds_may_be_times(tmp_path):
    log = "a,due,t\nx,2024-03-07,1\ny,8 Mar 2024 10:00,1\nz,,1\n"
    assert list(from_text(tmp_path, log, where={"due": {"min": date(2024, 3, 8)}}).coords["a"]) == ["y"]
    assert list(from_text(tmp_path, log, where={"due": {"max": "2024-03-07"}}).coords["a"]) == ["x"]
    with pytest.raises(tt.DataError, match="not plainly dates"):
        from_text(tmp_path, "a,due,t\nx,01/02/2024,1\n", where={"due": {"min": "2024-01-15"}})
    with pytest.raises(tt.ConfigError, match="two numbers or two times"):
        from_text(tmp_path, log, where={"due": {"min": "2024-01-15", "max": 5}})
