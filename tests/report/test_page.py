from html.parser import HTMLParser

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tensorthaw.axes import Calendar, Labels, Steps
from tensorthaw.formatting import visible
from tensorthaw.jobs.record import plain
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.report.charts.series import along, columns
from tensorthaw.report.components import cards, describe_components
from tensorthaw.report.page import render
from tensorthaw.report.sections import Section, Table
from tensorthaw.resolution import Resolution


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def model_of(axes, loadings):
    occupied = tuple(np.arange(len(axis)) for axis in axes)
    return CPModel(axes, occupied, loadings, np.ones(loadings[0].shape[1]), 0.5, 1.0, 3, True)


def page_of(model, text="text"):
    blocks = [Table(text, [text], [[text]]), *cards(model, describe_components(model))]
    return render(text, [plain(Section(text, [text], blocks))], text, "1")


def test_labels_stay_text_and_the_page_needs_nothing_else():
    label = '"><img src=x onerror=alert(1)>{{ 7 * 7 }}'
    axes = Labels(label, np.array([label, "b"], object)), Steps(f"{label}2", 2)
    parsed = Parsed(page_of(model_of(axes, (np.eye(2), np.eye(2))), label))
    assert label in parsed.text
    assert not parsed.tags & {"img", "script", "link"}
    assert not parsed.attributes & {"src", "href", "onerror"}


def test_the_page_stays_small_with_100_000_windows():
    rng = np.random.default_rng(0)
    time = Calendar("time", 10**6, 0, Resolution(1, "min")).coarsen(Partition.fixed(10**6, 10))
    who = Labels("who", np.array([f"{'x' * 500}{k}" for k in range(1000)], object))
    assert len(page_of(model_of((who, time), (rng.random((1000, 10)), rng.random((10**5, 10)))))) < 100_000


def test_the_page_stays_small_with_a_million_labels():
    who = Labels("who", np.arange(10**6).astype(str).astype(object))
    loadings = np.random.default_rng(0).random((10**6, 4)), np.ones((5, 4))
    assert len(page_of(model_of((who, Steps("t", 5)), loadings))) < 20_000


def test_a_component_is_named_by_its_strong_labels_and_its_hour_on_the_local_clock():
    time = Calendar("time", 240, 0, Resolution(1, "h"), "Asia/Tokyo")
    who = Labels("who", np.array(["a", "b", "c"], object))
    loadings = np.array([[0.5], [0.01], [0.8]]), 1.0 * (np.arange(240) % 24 == 3)[:, None]
    assert (
        describe_components(model_of((who, time), loadings))[0]["name"]
        == "who c, a | time daily 12:00 to 13:00"
    )


def test_a_component_is_named_by_when_most_of_it_happens_not_by_a_brief_high_rate():
    time = Calendar("time", 4000, 0, Resolution(1, "d")).coarsen(Partition([0, 1, 1000, 2000, 4000]))
    model = model_of((time,), (np.array([[3.0], [0.0], [1.0], [0.1]]),))
    assert describe_components(model)[0]["name"] == "time mostly 1972-09-27 to 1975-06-23"


def test_a_course_of_scattered_spikes_is_not_named_after_its_highest():
    values = np.zeros((400, 1))
    values[100:200:10], values[150] = 1, 1.5
    model = model_of(
        (Calendar("time", 800, 0, Resolution(1, "d")).coarsen(Partition.fixed(800, 2)),), (values,)
    )
    assert describe_components(model)[0]["name"] == "time mostly 1970-08-09 to 1970-12-28"


@given(st.integers(1, 3000), st.integers(0, 2**32))
def test_a_course_is_the_mean_of_the_windows_written_out(size, seed):
    rng = np.random.default_rng(seed)
    windows = Partition(np.unique([0, size, *rng.integers(size, size=rng.integers(50))]))
    axis = Steps("t", size).coarsen(windows)
    occupied = np.unique(rng.integers(len(windows), size=20))
    values = np.zeros(len(windows))
    values[occupied] = rng.normal(size=len(occupied))
    stretches = np.split(np.repeat(values, windows.lengths), columns(axis).edges[1:-1])
    [chart] = along(axis, occupied, values[occupied])
    np.testing.assert_allclose(chart.values, [part.mean() for part in stretches], rtol=1e-3, atol=1e-9)


def test_control_characters_are_shown_and_not_obeyed():
    assert visible("a\x1b[2J\n\x9b\u202eé 東") == "a\\x1b[2J\\n\\x9b\\u202eé 東"
