"""An output folder of format 1, which every later version must open. Never write it anew."""

import shutil

import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.jobs.outputs.inspection import inspect
from tensorthaw.jobs.running.cleaning import clean
from tensorthaw.jobs.spec.job import Job
from tests.conftest import ROOT
from tests.oracles.jobs import counted, stored, write_log

pytestmark = pytest.mark.quick

JOB = """\
output: out
inputs: {log: {events: log.csv, modes: [who, what], time: when, resolution: 1d}}
steps:
  levels: {use: granularity, of: log, method: fixed, widths: [5d]}
  model: {use: cp, of: levels, rank: 2}
"""


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "output-1", tmp_path / "out")


def test_it_is_whole_and_can_be_read(out):
    summary = inspect(str(out), verify=True)
    assert (summary["format"], summary["results"]["levels"]["windows"]) == (1, {"time": 5})
    assert stored(out / "log/events.zarr").total() == 200
    weights = xr.open_zarr(out / summary["folders"]["model"] / "model.zarr").weights.values
    assert tt.load(out)["model"].weights.tolist() == weights.tolist()


def test_a_later_night_goes_on_in_it_and_clean_empties_it(out):
    log = write_log(out.with_name("log.csv"), 210)
    out.with_name("job.yaml").write_text(JOB)
    tt.run_job(out.with_name("job.yaml"))
    assert stored(out / "log/events.zarr", "D") == counted([log], "D")
    clean(Job.read(out.with_name("job.yaml")))
    assert list(out.iterdir()) == []
