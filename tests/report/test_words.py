import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorthaw.axes import OTHER, Calendar, Labels, Steps
from tensorthaw.formatting import visible
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.report.charts.series import Bins, along, columns
from tensorthaw.report.components import describe_components
from tensorthaw.report.model.changes import lasting_changes, with_nearby_means
from tensorthaw.report.spans import iso_times, spans_in_words
from tensorthaw.resolution import Resolution

pytestmark = pytest.mark.quick

DAY, HOUR = Resolution(1, "d"), Resolution(1, "h")


def name_of(axes, loadings):
    occupied = tuple(np.arange(len(axis)) for axis in axes)
    columns = tuple(np.array(it, float)[:, None] for it in loadings)
    return describe_components(CPModel(axes, occupied, columns, np.ones(1), 0.5, 1.0, 3, True))[0]["name"]


def test_a_component_is_named_by_its_strong_labels_and_its_hour_on_the_local_clock():
    axes = (
        Labels("who", np.array(["a", "b", "c", OTHER], object)),
        Calendar("time", 240, 0, HOUR, "Asia/Tokyo"),
    )
    assert (
        name_of(axes, ([0.5, 0.01, 0.8, 9], np.arange(240) % 24 == 3))
        == "who c, a | time daily 12:00 to 13:00"
    )


@pytest.mark.parametrize(
    ("edges", "rates", "name"),
    [
        ([0, 1, 1000, 2000, 4000], [3, 0, 1, 0.1], "mostly 1972-09-27 through 1975-06-23"),
        ([0, 100, 400], [1, 3], "rose 3-fold on 1970-04-11"),
        ([0, 300, 400], [3, 1], "fell by 67% on 1970-10-28"),
        ([0, 100, 200, 300, 400], [1, 1.5, 2.2, 3], "mostly 1970-04-11 through 1971-02-04|rose"),
        ([0, 200, 210, 400], [1, 3, 1], "uneven, highest 1970-07-20 through 1970-07-29"),
        ([0, 100, 200, 400], [1, 1.2, 0.9], "throughout"),
    ],
)
def test_a_component_is_named_by_its_period(edges, rates, name):
    time = Calendar("time", edges[-1], 0, DAY).coarsen(Partition(edges))
    assert name_of((time,), (rates,)).removeprefix("time ").startswith(tuple(name.split("|")))


def test_a_course_of_scattered_spikes_is_not_named_after_its_highest():
    values = np.zeros(400)
    values[100:200:10], values[150] = 1, 1.5
    time = Calendar("time", 800, 0, DAY).coarsen(Partition.fixed(800, 2))
    assert name_of((time,), (values,)).startswith("time mostly 1970-08-0")


def test_spans_are_iso_8601_on_the_datas_clock():
    first = int(np.datetime64("2024-11-02T04", "h").astype(int))  # midnight in New York, before a 25-hour day
    time = Calendar("time", 200, first, HOUR, "America/New_York")
    assert spans_in_words(time, [0, 24, 0, 14], [24, 49, 49, 24]) == [
        *("2024-11-02", "2024-11-03", "2024-11-02 through 2024-11-03"),
        "2024-11-02T14:00 to 2024-11-03T00:00",
    ]
    assert iso_times(time, np.array([25, 26]), offsets=True) == [
        "2024-11-03T01:00-04:00",
        "2024-11-03T01:00-05:00",
    ]
    assert Bins.of(time, most=20).partition.lengths[:3].tolist() == [24, 25, 24]


@given(st.integers(1, 3000), st.integers(0, 2**32))
def test_a_course_is_the_mean_of_the_windows_written_out(size, seed):
    rng = np.random.default_rng(seed)
    windows = Partition(np.unique([0, size, *rng.integers(size, size=rng.integers(50))]))
    axis = Steps("t", size).coarsen(windows)
    occupied = np.unique(rng.integers(len(windows), size=20))
    values = np.zeros(len(windows))
    values[occupied] = rng.normal(size=len(occupied))
    stretches = np.split(np.repeat(values, windows.lengths), columns(axis).edges[1:-1])
    chart = along(axis, occupied, values[occupied])
    np.testing.assert_allclose(chart.values, [part.mean() for part in stretches], rtol=1e-3, atol=1e-9)


def test_a_lasting_change_outweighs_a_deeper_one_that_is_brief():
    levels, lengths = np.array([[10.0], [1], [10], [16]]), np.array([100, 1, 100, 100])
    [change] = lasting_changes(levels, lengths, 1, positive=True)
    assert (change.at, round(change.before[0]), change.after[0]) == (3, 10, 16)


def test_a_change_is_told_by_the_step_beside_it_and_not_by_the_growth_before():
    levels, lengths = np.array([[1.0], [10], [30], [40]]), np.array([100, 100, 25, 75])
    [change] = with_nearby_means(lasting_changes(levels, lengths, 1, positive=True), levels, lengths)
    assert (change.at, change.before[0], change.after[0]) == (2, 10, 35)


def test_control_characters_are_shown_and_not_obeyed():
    assert visible("a\x1b[2J\n\x9b\u202eé 東") == "a\\x1b[2J\\n\\x9b\\u202eé 東"
