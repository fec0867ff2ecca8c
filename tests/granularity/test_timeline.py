import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.axes import Calendar, Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.timeline import Timeline
from tensorthaw.resolution import Resolution
from tests.oracles.cp import stored

pytestmark = pytest.mark.quick


def log(axis, count=500):
    rng = np.random.default_rng(0)
    shape = (4, len(axis))
    block = SparseBlock.of([rng.integers(size, size=count) for size in shape], np.ones(count), shape)
    return tt.Tensor.of(block, [Steps("who", 4), axis])


@pytest.mark.parametrize("zone", [None, "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize(("step", "size"), [("1h", 5000), ("1min", 300_001), ("1s", 17_000_003)])
def test_every_slice_of_a_bin_has_its_hour_of_the_week_on_the_wall_clock(zone, step, size):
    step = Resolution.parse(step)
    first = int(step.ticks(np.array(["2024-02-03T04:17:09"], "M8[us]"), zone)[0])
    x = log(Calendar("time", size, first, step, zone))
    line = Timeline.of(x, cycles=("day", "week"))
    slices = x.block().coords[1]
    clock = pd.DatetimeIndex(x.axes[1].take(slices), tz="UTC").tz_convert(zone or "UTC")
    assert np.array_equal(
        line.phases[0].of_bin[line.bins.window_of(slices)], 24 * clock.day_of_week + clock.hour
    )
    assert np.array_equal(line.phases_at(slices)[0], 24 * clock.day_of_week + clock.hour)
    assert len(line.bins) <= 2**14
    assert line.exposure.sum() == size


def test_seconds_from_zero_have_a_clock_and_plain_positions_have_none():
    line = Timeline.of(log(Steps("time", 40 * 86_400, 5000)), cycles=["day"])
    assert np.array_equal(line.phases[0].of_bin, (line.bins.edges[:-1] + 5000) // 3600 % 24)
    assert len(line.blocks) == 41
    with pytest.raises(tt.ConfigError, match="no cycle of a day"):
        Timeline.of(log(Steps("position", 40 * 86_400)), cycles=["day"])


@pytest.mark.parametrize("form", ["dense", "dense blocks", "sparse blocks"])
@pytest.mark.parametrize("mode", [0, 2])
def test_folding_matches_a_loop_over_the_slices(form, mode):
    rng, size = np.random.default_rng(0), 24 * 30
    data = rng.poisson(0.3, (3, 2, size)).astype(float)
    axes = [Steps("a", 3), Steps("b", 2)]
    axes.insert(mode, Labels("time", np.datetime64("2024-01-01T00") + np.arange(size)))
    x = tt.Tensor(stored(np.moveaxis(data, 2, mode), form).source, axes)
    line, windows = Timeline.of(x, cycles=["day"], gaps=((100, 130),)), tt.Partition([0, 77, 400, size])
    kept = np.arange(30) % 3 > 0
    sums, exposure = np.zeros((3, 2, 24, 3)), np.zeros((24, 3))
    for hour in range(size):
        if kept[hour // 24] and not 100 <= hour < 130:
            sums[:, :, hour % 24, windows.window_of(hour)] += data[:, :, hour]
            exposure[hour % 24, windows.window_of(hour)] += 1
    folded, found = line.fold(x, windows, kept)
    assert folded.dims == ("a", "b", "hour_of_day", "time")
    assert np.array_equal(folded.block().to_dense(), sums)
    assert np.array_equal(found, exposure)
