import json

import numpy as np
import pandas as pd
import pytest
import sparse

import tensorthaw as tt
from tensorthaw.axes import Calendar, Cycle, Labels, Steps, Times
from tensorthaw.axes.records import axis_from_record, axis_to_record
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution
from tensorthaw.tensor import Tensor

pytestmark = pytest.mark.quick

HOUR, DAY, WEEK, MONTH, YEAR = map(Resolution.parse, ["1h", "1d", "1w", "1mo", "1y"])
DAYS = Calendar("when", 6, 19_000, DAY, "Europe/Oslo")
HOURS = Cycle("hour", 24, period=DAY, phase=HOUR, timezone="Europe/Oslo")
NAMES = Labels("day", np.array(["b", "a", "c"], object))
ROLES = [
    (DAYS, "time"),
    (DAYS.coarsen(Partition([0, 6])), "time"),
    (Times("lead", np.array([0.0, 1, 5]), "none"), "time"),
    (Steps("Year", 4, 1990), "time"),
    (HOURS, "cycle"),
    (HOURS.coarsen(Partition([0, 6, 24])), "cycle"),
    (Labels("patient", np.array([3, 8, 9])), "ordered"),
    (Steps("time", 1), "ordered"),
    (NAMES, "labels"),
    (Labels("born", np.array(["2001", "1999", "2000"], "M8[us]")), "labels"),
]


@pytest.mark.parametrize(("axis", "role"), ROLES)
def test_an_axis_knows_its_role_and_keeps_it_when_saved(axis, role):
    fields, arrays = axis_to_record(axis)
    loaded = axis_from_record(json.loads(json.dumps(fields)), arrays)
    assert (axis.role, loaded.role, type(loaded), loaded.name) == (role, role, type(axis), axis.name)
    assert np.array_equal(loaded[:], axis[:])
    assert axis_to_record(loaded)[0] == fields


@pytest.mark.parametrize(
    ("axes", "mode"),
    [([DAYS, NAMES, HOURS], 0), ([NAMES, DAYS, Steps("time", 2)], 1), ([NAMES, HOURS, Steps("x", 2)], None)],
)
def test_time_is_found_wherever_it_stands(axes, mode):
    assert Tensor.of(np.ones([len(axis) for axis in axes]), axes).time_mode == mode


def test_coarsen_takes_time_unless_the_partition_is_of_the_last_mode():
    square = Tensor.of(np.ones((6, 6)), [DAYS, Steps("x", 6)])
    assert square.coarsen([0, 2, 6]).shape == (2, 6)
    assert Tensor.of(np.ones((6, 24)), [DAYS, HOURS]).coarsen([0, 2, 24]).shape == (6, 2)


def test_phases_follow_the_wall_clock():
    instants = pd.date_range("2023-12-25", "2024-11-05", freq="437min", tz="UTC")
    local, utc = instants.tz_convert("America/Chicago"), instants.tz_localize(None).to_numpy("M8[us]")
    week = Cycle("hour_of_week", 168, period=WEEK, phase=HOUR, timezone="America/Chicago")
    year = Cycle("month_of_year", 12, 1, period=YEAR, phase=MONTH, timezone="America/Chicago")
    assert np.array_equal(week.phases(utc), local.day_of_week * 24 + local.hour)
    assert np.array_equal(year[year.phases(utc)], local.month)


@pytest.mark.parametrize("form", [np.asarray, sparse.COO.from_numpy])
def test_a_store_keeps_the_roles(form, tmp_path):
    x = Tensor(tt.open_tensor(form(np.ones((6, 3, 24)))).source, [DAYS, NAMES, HOURS])
    tt.write_coarse(x, [0, 2, 6], tmp_path / "x.zarr")
    y = tt.open_tensor(tmp_path / "x.zarr")
    assert ([axis.role for axis in y.axes], y.time_mode, y.shape) == (
        ["time", "labels", "cycle"],
        0,
        (2, 3, 24),
    )
    assert axis_to_record(y.axes[2]) == axis_to_record(HOURS)
