"""The options of both kinds of input, as flags of each command that takes that kind."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.cli import main
from tests.oracles.jobs import strict_json

FILES = {
    "web1.csv": "id,km,start\n1,5,2024-03-01\n2,2000,2024-03-02\n",
    "web2.csv": "id,km,begin\n2,1500,2024-03-03\n",
    "people.txt": "id,name\n1,Ann\n2,Bob\n",
    "app.log": "<2024-03-01> ann\n<2024-03-02> bob\n",
}
OPTIONS = [
    (
        "web1.csv web2.csv --modes host --file-column host --time start --aliases start=begin",
        3,
        ["web1", "web2"],
    ),
    ("web1.csv --modes id --time start --names id=people.txt", 2, ["Ann", "Bob"]),
    ("""web1.csv --modes id --time start --where 'km={"min":1000}'""", 1, ["2"]),
    ("web1.csv --modes id,km --format csv", 2, ["1", "2"]),
    (r"app.log --pattern '<(?P<at>.*)> (?P<who>\w+)' --modes who --time at", 2, ["ann", "bob"]),
]


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    def ask(line, code=0):
        returned, printed = main([*shlex.split(line), "--json"]), capsys.readouterr()
        assert returned == code, printed.err
        return strict_json(printed.out)

    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    return ask


@pytest.mark.parametrize(("flags", "events", "labels"), OPTIONS)
def test_ingest_thaw_and_a_drafted_job_read_the_same_events(ask, flags, events, labels):
    ask(f"ingest {flags} --out a.zarr")
    ask(f"thaw {flags} --out b")
    ask(f"init {flags} --out jobs/job.yaml")
    ask("run jobs/job.yaml")
    for store in ("a.zarr", "b/data/events.zarr", *Path("jobs").rglob("out/*/*/events.zarr")):
        x = tt.open_tensor(store)
        assert (x.sum(), sorted(x.coords[x.dims[0]])) == (events, labels)
        assert ask(f"inspect {store} --verify")["sum"] == events


def test_a_log_with_no_modes_is_a_series(ask):
    assert ask("thaw web1.csv --time start --value km --out out")["results"]["data"]["shape"] == [1, 2]
    assert ask("inspect out/data/events.zarr --verify")["sum"] == 2005


def test_a_conflict_stops_until_a_flag_answers_it(ask):
    thaw = "thaw web1.csv --modes id --time start --out out"
    ask(thaw)
    Path("web1.csv").write_text("id,km,start\n3,5,2024-03-01\n4,5,2024-03-02\n4,6,2024-03-02\n")
    assert "conflict" in ask(thaw, code=2)["error"]
    assert ask(f"{thaw} --on-conflict add")["changes"]["data"] == {"added": 3, "replaced": 0, "dropped": 0}


def test_several_files_are_one_tensor(ask):
    values = np.random.default_rng(0).random((12, 3, 4))
    x = xr.DataArray(values, {"time": pd.date_range("2024-01-01", periods=12)}, ("time", "y", "x"), name="v")
    for name, part in (("a", x[:4]), ("b", x[4:8]), ("c", x[9:])):
        part.to_netcdf(f"{name}.nc", engine="h5netcdf")
    assert ask("inspect b.nc a.nc")["shape"] == [8, 3, 4]
    assert "gap" in ask("inspect '*.nc'", code=3)["error"]
    assert ask("inspect '*.nc' --allow-gaps")["shape"] == [11, 3, 4]
    assert ask("estimate a.nc b.nc --ranks 8,3,4")["value"] == pytest.approx(0, abs=1e-9)
    assert ask("thaw a.nc b.nc --rank 1 --method fixed --out out")["results"]["data"]["shape"] == [8, 3, 4]
    ask("init a.nc b.nc c.nc --allow-gaps --out job.yaml")
    assert ask("run job.yaml --until a")["results"]["a"]["shape"] == [11, 3, 4]
