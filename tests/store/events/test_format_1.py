"""Stores as the first release wrote them, from made-up rows. Every version must read them as they are."""

import gzip
import shutil

import fsspec
import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.store.events.read import describe
from tests.conftest import ROOT
from tests.oracles.events import cells, day
from tests.oracles.history import MARCH, holds, log
from tests.oracles.history import OPTIONS as HOURLY

pytestmark = pytest.mark.quick

STORES = ROOT / "tests" / "fixtures" / "format-1"
OPTIONS = {
    "modes": ["who", "depth"],
    "time": "when",
    "value": "amount",
    "resolution": "1d",
    "timezone": "Asia/Tokyo",
    "ordered": {"depth": 0.5},
    "min_count": 2,
    "max_rejected": 0.5,
    "append": True,
}
HEADER = "who,depth,when,amount\n"
LOGS = {
    "a.csv": "zoé,1.2,2020-01-02,1\n007,0.1,2020-01-03,2\nbob,0.1,2020-01-03,4\nbob,1,never,1\n",
    "b.csv": "zoé,1.4,2020-01-02,0.5\n007,-0.2,2020-01-05,8\n",
}
CELLS = {
    ("zoé", 1.0, day(1, 15)): 1.5,
    ("007", 0.0, day(2, 15)): 2,
    ("(other)", 0.0, day(2, 15)): 4,
    ("007", -0.5, day(4, 15)): 8,
}


def test_an_event_store_opens():
    x = tt.open_tensor(STORES / "events")
    assert (x.dims, x.shape, cells(x), x.sum()) == (("who", "depth", "time"), (3, 4, 4), CELLS, 15.5)
    facts = describe(STORES / "events", verify=True)
    assert (facts["format"], facts["rows_kept"], facts["rows_rejected"]) == (1, 5, 1)


def test_a_coarse_store_opens():
    x = tt.open_tensor(STORES / "coarse")
    assert x.axes[-1].lengths(np.arange(2)).tolist() == [3, 1]
    assert cells(x) == {
        (who, depth, day(1 if t.day < 4 else 4, 15)): v for (who, depth, t), v in CELLS.items()
    }
    assert (x.sum(), describe(STORES / "coarse", verify=True)["entries"]) == (15.5, 4)


def test_an_event_store_knows_its_files_and_takes_a_corrected_one(tmp_path):
    store, fs = shutil.copytree(STORES / "events", tmp_path / "s"), fsspec.filesystem("memory")
    for name, rows in (LOGS | {"b.csv": "bob,1.4,2020-01-02,16\n"}).items():
        fs.pipe(f"format-1/{name}", (HEADER + rows).encode())
    fs.mv("format-1/a.csv", "format-1/moved.csv")
    x = tt.ingest_events("memory://format-1/*.csv", store, on_conflict="replace", **OPTIONS)
    fs.rm("format-1", recursive=True)
    assert cells(x) == {
        ("(other)", 1.0, day(1, 15)): 1,
        ("(other)", 0.0, day(2, 15)): 2,
        ("bob", 0.0, day(2, 15)): 4,
        ("bob", 1.0, day(1, 15)): 16,
    }


def rows_of(day, count=40):
    return [(f"a{k * k % 5}", f"b{k % 3}", MARCH + day * 86_400 + k * 2100) for k in range(count)]


STORED = [*rows_of(0), *rows_of(1), *rows_of(2, 30), *rows_of(3, 30)]
"""In the store `logs`: of 0.csv, 1.csv.gz, 2.csv, and 3.csv, whose last line had no end."""


@pytest.fixture
def append(tmp_path):
    store, fs = shutil.copytree(STORES / "logs", tmp_path / "s"), fsspec.filesystem("memory")

    def append(files):
        fs.pipe({f"first/{name}": content for name, content in files.items()})
        return tt.ingest_events("memory://first/*", store, append=True, **HOURLY)

    yield append
    fs.rm("first", recursive=True)


def test_its_files_are_known_renamed_compressed_and_grown(append):
    files = {
        "0.csv.1.gz": gzip.compress(log(rows_of(0))),
        "moved.gz": (STORES / "1.csv.gz").read_bytes(),
        "rotated.gz": gzip.compress(log(rows_of(2))),
        "3.csv": log(rows_of(3, 35)),
    }
    expected = STORED + rows_of(2)[30:] + rows_of(3)[30:35]
    assert holds(append(files), expected)
    assert holds(append({"3.csv": log(rows_of(3))}), expected + rows_of(3)[35:])


def test_its_files_are_known_on_a_later_night_too(append):
    append({"4.csv": log(rows_of(4))})
    x = append({"2.csv.1": log(rows_of(2)), "1.csv": log(rows_of(1))})
    assert holds(x, STORED + rows_of(2)[30:] + rows_of(4))


def test_its_names_are_reused_corrected_and_contradicted(append):
    fixed = [("zed", "b0", MARCH + 5), *rows_of(0)[1:]]
    assert holds(append({"0.csv": log(fixed), "2.csv": log(rows_of(4))}), fixed + STORED[40:] + rows_of(4))
    with pytest.raises(tt.ConfigError, match="on_conflict"):
        append({"3.csv": log([("x", b, time) for _, b, time in rows_of(3)])})
