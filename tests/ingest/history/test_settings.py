import shutil
import tempfile
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

import tensorthaw as tt
from tensorthaw.ingest.readers import opening
from tensorthaw.store.events.read import describe
from tests.oracles.events import cells, counted, day, saved, shrink

OPTIONS = {"modes": ["a", "b"], "time": "t", "value": "v", "shared_labels": True, "resolution": "1d"}
LABELS = st.sampled_from(["1", "02", "10", "x", "y"])
ROW = st.tuples(LABELS, LABELS, st.datetimes(datetime(2019, 12, 25), day(9)), st.integers(-1, 2))


def append(paths, store, **options):
    return tt.ingest_events(paths, store, **{**OPTIONS, "append": True, **options})


class Appends(RuleBasedStateMachine):
    """Files appear, grow and are replaced. The store must equal one ingest of them as they are."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.files, self.labels = {}, []
        self.patch = pytest.MonkeyPatch()
        shrink(self.patch, 4)

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.folder)

    @rule(
        name=st.sampled_from("pqr"),
        rows=st.lists(ROW, min_size=1, max_size=4),
        grow=st.booleans(),
        glob=st.booleans(),
    )
    def write(self, name, rows, grow, glob):
        # So that versions overlap, and neither end is a stray date.
        ends = [
            (name, "x", time, 1) for time in (datetime(2019, 12, 24), day(10), datetime(2019, 12, 25), day(9))
        ]
        self.files[name] = [*(self.files.get(name, ends) if grow else ends), *rows]
        path, everything = saved(self.folder / f"{name}.csv", self.files[name]), self.folder / "*.csv"
        given, rows = everything if glob else path, [row for some in self.files.values() for row in some]
        x = append(given, self.folder / "store", on_conflict="replace")
        once = tt.ingest_events(everything, self.folder / "once", **OPTIONS)
        assert cells(x) == cells(once) == counted(rows, "d")
        assert x.coords["time"].tolist() == once.coords["time"].tolist()
        assert x.summary == x.block().summary()
        assert (
            {label for cell in cells(x) for label in cell[:2]} <= set(x.coords["a"]) <= set(once.coords["a"])
        )
        pooled = append(given, self.folder / "pooled", on_conflict="replace", top=3, min_count=2)
        anew = tt.ingest_events(everything, self.folder / "anew", top=3, min_count=2, **OPTIONS)
        assert cells(pooled) == cells(anew)
        assert set(pooled.coords["a"]) == set(anew.coords["a"])
        before, self.labels = self.labels, x.coords["a"].tolist()
        assert [it for it in self.labels if it in before] == [it for it in before if it in self.labels]
        assert describe(self.folder / "store", verify=True)["rows_read"] == len(rows)


TestAppends = Appends.TestCase
TestAppends.settings = settings(max_examples=4, stateful_step_count=6, phases=[Phase.generate])


def test_a_few_rows_far_apart_that_recur_are_no_stray_dates(tmp_path):
    ends = [("x", "y", day(1), 1), ("x", "y", day(20), 1)]
    append(saved(tmp_path / "1.csv", ends + [("y", "z", day(k), 1) for k in range(4, 14)]), tmp_path / "s")
    path = saved(tmp_path / "1.csv", [*ends, ("z", "y", day(3), 1)])
    with pytest.raises(tt.ConfigError, match="overlaps in time"):
        append(path, tmp_path / "s")
    assert append(path, tmp_path / "s", on_conflict="replace").sum() == 3


def test_known_files_are_not_opened_again(tmp_path, monkeypatch):
    first = saved(tmp_path / "1.csv", [("y", "z", day(5), 1)])
    append(first, tmp_path / "s")
    second = saved(tmp_path / "2.csv", [("x", "y", day(3), 1)])
    seen, locate = set(), opening.locate
    monkeypatch.setattr(opening, "locate", lambda path: seen.add(path) or locate(path))
    for _ in range(2):
        x = append(tmp_path / "*.csv", tmp_path / "s")
    assert seen == {str(second)}
    assert (x.coords["a"].tolist(), x.shape[-1], describe(tmp_path / "s")["generation"]) == (
        ["y", "z", "x"],
        3,
        2,
    )


def test_a_file_that_was_moved_and_has_grown_counts_once(tmp_path):
    rows = [("x", "y", day(1), 1)]
    append(saved(tmp_path / "old.csv", rows), tmp_path / "s")
    append((tmp_path / "old.csv").rename(tmp_path / "new.csv"), tmp_path / "s")
    assert append(saved(tmp_path / "new.csv", rows * 2), tmp_path / "s").sum() == 2


def test_the_same_frame_twice_counts_once(tmp_path):
    for value in (1, 1, 2):
        x = append(pd.DataFrame({"a": ["x"], "b": ["y"], "t": [day(1)], "v": [value]}), tmp_path)
    assert x.sum() == 3


@pytest.mark.parametrize(
    "change", [{"resolution": "1h"}, {"modes": ["b", "a"]}, {"value": None}, {"timezone": "Asia/Tokyo"}]
)
def test_an_append_must_repeat_the_settings(tmp_path, change):
    path = saved(tmp_path / "1.csv", [("x", "y", day(1), 1)])
    append(path, tmp_path / "s")
    with pytest.raises(tt.ConfigError, match=f"{next(iter(change))} is"):
        append(path, tmp_path / "s", **change)


def test_a_step_taken_from_the_data_does_not_silently_merge_finer_events(tmp_path):
    for number in (1, 2):
        append(
            saved(tmp_path / f"{number}.csv", [("x", "y", day(number), 1)]), tmp_path / "s", resolution=None
        )
    finer = saved(tmp_path / "3.csv", [("x", "y", day(3, 9), 1)])
    with pytest.raises(tt.ConfigError, match='Set resolution to "1d"'):
        append(finer, tmp_path / "s", resolution=None)
    assert append(finer, tmp_path / "s").shape[-1] == 3


def test_offsets_cannot_join_dates(tmp_path):
    append(saved(tmp_path / "1.csv", [("x", "y", day(1), 1)]), tmp_path / "s")
    with pytest.raises(tt.DataError, match="offsets from zero"):
        append(saved(tmp_path / "2.csv", [("x", "y", 5, 1)]), tmp_path / "s")


def test_forgetting_append_loses_nothing(tmp_path):
    first, second = (saved(tmp_path / f"{k}.csv", [("x", "y", day(k), k)]) for k in (1, 2))
    append(first, tmp_path / "s")
    with pytest.raises(tt.ConfigError, match=r"1\.csv, which this ingest would drop"):
        append(second, tmp_path / "s", append=False)
    assert append([first, second], tmp_path / "s", append=False).sum() == 3
    assert append(second, tmp_path / "s", append=False, overwrite=True).sum() == 2
