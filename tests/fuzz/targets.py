"""Our own parsers, as functions of bytes. Each may refuse its input, but only with one of our errors."""

import functools
import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

import tensorthaw as tt
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.numbers import NumberParser
from tensorthaw.ingest.parsing.times.instants import TimeParser
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.spec.job import Job

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


def _saved(name, data):
    (path := Path(_scratch().name, name)).parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


def _column(data):
    return pa.chunked_array([data.decode(errors="replace").split("\n")], pa.string())


def job(data):
    Job.read(_saved("job.yaml", data))


def dates(data):
    for zone in (None, "America/New_York"):
        times = TimeParser(EventOptions.of(modes="a", time="t", timezone=zone), "us")
        assert len(times.read(pa.table({"t": (column := _column(data))}))) == len(column)
        times.verdict()


def numbers(data):
    parser = NumberParser("n", None)
    assert len(parser.read(column := _column(data))) == len(column)
    parser.verdict()


def tns(data):
    x = tt.open_tensor(_saved("x.tns", data))
    assert (x.shape > x.block().coords.T).all()


def netcdf(data):
    x = tt.open_tensor(_saved("x.nc", b"CDF" + data))
    x.gather([[0]] * x.ndim)


@functools.cache
def _store(name):
    return Path(shutil.copytree(FIXTURES / name, Path(_scratch().name, "stores", name)))


def _event_manifest():
    return max(_store("output-1/log/events.zarr").glob("manifests/*.json"))


def manifest(data):
    _event_manifest().write_bytes(data)
    tt.open_tensor(_event_manifest().parents[1]).sum()


def record(data):
    Record.read(_saved("step/step.json", data).parent)


def _classic_netcdf():
    import numpy as np
    import xarray as xr

    time = ("time", [0, 1, 2], {"units": "months since 2000-01-01", "calendar": "360_day"})
    x = xr.Dataset({"v": (("time", "a"), np.ones((3, 2)), {"valid_max": 5.0})}, {"time": time})
    return bytes(x.to_netcdf(engine="scipy", unlimited_dims=["time"]))[3:]


def _lines(*texts):
    return lambda: [text.encode() for text in texts]


TARGETS = {
    job: lambda: [path.read_bytes() for path in ROOT.glob("configs/*.yaml")],
    dates: _lines(
        "2024-03-01T10:00:00.5+01:00\n2024-03-10 02:30",
        "13/02/2020 1:05 PM\n1/2/20",
        "1709500000\n1709500000.25\n-999",
        "10/Oct/2000:13:55:36 -0700\nTue Mar 5 2024 10:00:00 GMT+0100 (CET)",
        "Dec 31 23:59:01\nJan  1 00:00:02",
        "20240301\n45352.5",
    ),
    numbers: _lines("1.234,5\n-7", "1,234.5\n1e3\nn/a", "(3)\n1 234\n5%"),
    tns: _lines("1 1 2 0.5\n# c\n2 3 1 -1\n", "sptensor\n2\n3 3\n1\n0 2 1e3\n", "2\n4 4\n1 1 1\n"),
    netcdf: lambda: [_classic_netcdf()],
    manifest: lambda: [max(FIXTURES.glob("output-1/log/events.zarr/manifests/*")).read_bytes(), b"{}"],
    record: lambda: [json.dumps(json.loads((FIXTURES / "output-1/log/step.json").read_bytes())).encode()],
}
"""Each target, with what gives its first inputs."""


def check(target, data):
    with suppress(tt.TensorthawError):
        target(data)
