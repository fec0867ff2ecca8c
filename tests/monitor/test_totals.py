"""What is too much or too little in the whole, and what is only the calendar or a lasting change."""

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Calendar
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.new_events import NewEvents
from tensorthaw.resolution import Resolution
from tests.oracles.anomalies import DAY, HOUR

pytestmark = pytest.mark.quick
ALERT, MONDAY = np.log10(30.44), "2024-02-05"
HOURS = np.arange(24 * 84)
WEEKDAY = HOURS // 24 % 7 < 5
WORKING = WEEKDAY & (HOURS % 24 >= 8) & (HOURS % 24 < 18)


def events(rates, start=0, since=MONDAY, seed=0):
    """A series by the minute with those hourly rates, from the hour `start` on."""
    counts = np.random.default_rng(seed).poisson(np.repeat(rates, 60) / 60)
    first = np.datetime64(since, "m").astype(int) + 60 * start
    time = Calendar("time", len(counts), int(first), Resolution.parse("1min"), None)
    return tt.Tensor.of(tt.open_tensor(counts.astype(float)).block().to_sparse(), [time])


def fitted(rates, start=0, **options):
    return Baseline.fit(events(rates, start, **options), 60, 1.0, [])


def new(rates, start):
    return NewEvents(events(rates, start, seed=start), (), 60 * start, (True, True))


def alerts(findings):
    return [(it.start // 60, it.stop // 60) for it in findings if it.score >= ALERT]


def changed(rates, hours, factor):
    rates = np.array(rates, float)
    rates[hours] *= factor
    return rates


@pytest.mark.parametrize("night", [0, 10])
@pytest.mark.parametrize(("start", "stop"), [(8, 42), (12, 34), (0, 23), (8, 66), (72, 216)])
def test_a_short_log_has_no_alert_for_its_nights_or_its_weekend(start, stop, night):
    assert alerts(fitted(np.where(WORKING, 600, night)[start:stop], start).findings) == []


def test_a_log_of_two_days_shows_an_outage():
    rates = changed(np.where(WORKING, 600, 0)[:48], slice(35, 38), 0)
    assert alerts(fitted(rates).findings) == [(35, 38)]


def test_a_fit_of_some_hours_grows_into_days_and_weeks():
    rates = np.where(WORKING, 300, 5)
    baseline = fitted(rates[8:16], 8)
    assert alerts(baseline.review(new(np.zeros(24), 24))) != []
    for start, stop in (16, 48), (48, 96), (96, 168), (168, 192), (192, 336):
        baseline = baseline.advance(new(rates[start:stop], start))
    assert (baseline.grid.bin, baseline.grid.day, alerts(baseline.findings)) == (HOUR // 60, DAY // 60, [])
    assert alerts(baseline.review(new(changed(rates[:24], slice(10, 13), 0), 336))) == [(346, 349)]


@pytest.mark.parametrize(("days", "gap"), [(84, (30, 51)), (14, (3, 10))])
def test_a_gap_in_collection_is_listed_but_is_no_alert(days, gap):
    found = fitted(changed(np.full(24 * days, 50), slice(24 * gap[0], 24 * gap[1]), 0)).findings
    assert alerts(found) == []
    assert (found[0].lasting, found[0].start // 1440, found[0].stop // 1440) == (True, *gap)


@pytest.mark.parametrize("factor", [0.3, 3])
def test_a_lasting_change_is_no_alert_in_hindsight_but_an_outage_just_after_it_is(factor):
    rates = changed(changed(np.full(24 * 84, 200), slice(24 * 40 + 7, None), factor), slice(1030, 1036), 0)
    found = fitted(rates).findings
    assert alerts(found) == [(1030, 1036)]
    assert any(it.lasting and abs(it.start // 60 - 967) <= 1 for it in found)


@pytest.mark.parametrize(
    ("since", "hour", "factor", "is_alert"),
    [
        ("2024-02-11", 2, 0, False),  # the United States in spring
        ("2024-03-03", 1, 0, False),  # Britain
        ("2024-09-29", 2, 2, False),  # central Europe in autumn
        ("2024-02-11", 5, 0, True),
        ("2024-02-18", 2, 0, True),
    ],
)
def test_an_hour_that_clocks_skip_or_repeat_is_no_alert(since, hour, factor, is_alert):
    found = fitted(changed(np.full(24 * 42, 3000), 24 * 28 + hour, factor), since=since).findings
    assert bool(alerts(found)) == is_alert


def test_a_cycle_that_moves_by_an_hour_is_no_alert():
    rates = np.where(WORKING, 2000, 20)
    assert alerts(fitted(rates[: 24 * 28]).review(new(rates[1 : 24 * 3 + 1], 24 * 28))) == []


@pytest.fixture(scope="module")
def office():
    """With holidays, and with some 50 events on a day of a weekend, give or take half."""
    moods = np.repeat(np.random.default_rng(0).gamma(5, 1 / 5, 84), 24)
    rates = np.where(WEEKDAY, np.where(WORKING, 40, 8), 2 * moods)
    for day in 7, 25, 43, 44, 60:
        rates[24 * day : 24 * day + 24] *= 0.1
    return rates


@pytest.mark.parametrize(("left", "is_alert"), [(0, True), (0.04, True), (0.4, False), (1, False)])
def test_a_quiet_day_may_be_far_quieter_than_usual_but_not_nearly_empty(office, left, is_alert):
    found = fitted(office[: 24 * 82]).review(new(np.full(24, 2 * left), 24 * 82))
    assert bool(alerts(found)) == is_alert


def test_a_hole_in_a_working_day_is_stranger_than_a_holiday(office):
    first = fitted(changed(office, slice(24 * 51 + 10, 24 * 51 + 15), 0)).findings[0]
    assert (first.start // 60, first.stop // 60) == (24 * 51 + 10, 24 * 51 + 15)
