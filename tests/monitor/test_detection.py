"""The baseline itself: its passes, and what it learns."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import tensorthaw as tt
from tensorthaw.axes import Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.detection.batches import Batch, Log
from tensorthaw.monitor.detection.grid import Grid
from tensorthaw.monitor.new_events import NewEvents
from tensorthaw.source import Memory
from tests.oracles import anomalies as oracle
from tests.oracles.anomalies import DAY, HOUR

PEOPLE, ALERT = 80, np.log10(30.44)
TEAMS = [np.arange(PEOPLE) // 20] * 2
LOG = oracle.office_log(130)


def tensor(log, first, stop, cuts=()):
    """Those days of a log, in blocks that end at the seconds `cuts`."""
    log = log[log["time"].between(first * DAY, stop * DAY, "left")]
    shape = PEOPLE, PEOPLE, (stop - first) * DAY
    block = SparseBlock.of(log.to_numpy().T - [[0], [0], [first * DAY]], np.ones(len(log)), shape)
    spans = np.array([0, *cuts, shape[-1]])
    source = Memory(*map(block.between, spans[:-1], spans[1:]))
    source.spans = spans
    axes = [Labels(name, np.arange(PEOPLE)) for name in ("from", "to")]
    return tt.Tensor(source, [*axes, Steps("time", shape[-1], first * DAY, 1)])


def night(log, day):
    return NewEvents(tensor(log, day, day + 1), (PEOPLE, PEOPLE), day * DAY, (True, True))


def alerts(baseline, log, days):
    """Those of each day, which is learnt after it is reviewed."""
    found = []
    for day in days:
        found.append([it for it in baseline.review(night(log, day)) if it.score >= ALERT])
        baseline = baseline.advance(night(log, day))
    return found


def outlines(findings):
    return [(it.start, it.stop, tuple(map(sorted, it.labels)), it.observed) for it in findings]


@pytest.fixture(scope="module")
def baseline():
    return Baseline.fit(tensor(LOG, 0, 56), 1, 1.0, TEAMS)


@pytest.mark.parametrize("seed", range(6))
def test_batches_hold_every_entry_once_and_each_period_whole(seed):
    rng = np.random.default_rng(seed)
    cuts = np.unique(rng.integers(1, 9 * DAY // HOUR, 1 + 6 * seed) * HOUR)
    x = tensor(LOG, 0, 9, cuts)
    log = Log(x.source, Grid.of(x.axes[-1], 1, x.nnz), int(rng.integers(-30, 30)) * HOUR * (seed % 2), 1.0)
    for blocks in 1, 3:
        batches = [it for times in log.ranges(blocks) for some in log.batches(*times) for it in some]
        times = np.concatenate([it.times for it in batches])
        np.testing.assert_array_equal(times - log.start, x.block().coords[-1])
        periods = np.concatenate([np.unique(it.periods) for it in batches])
        assert len(periods) == len(set(periods))


def test_blocks_threads_and_workers_change_neither_findings_nor_scores(two_workers):
    log, _ = oracle.planted(LOG, range(7, 28), targets=50)

    def run(cuts):
        x = tensor(log, 0, 28, cuts)
        fitted = Baseline.fit(x, 1, 1.0, TEAMS)
        return fitted.findings[:5], fitted.score(NewEvents(x, (PEOPLE, PEOPLE)))

    findings, scores = run(())
    for place in lambda: tt.threads(2), lambda: Client(two_workers):
        with place():
            found, own = run(np.arange(1, 9) * 270_001)
        assert outlines(found) == outlines(findings)
        np.testing.assert_allclose([it.score for it in found], [it.score for it in findings], atol=1e-3)
        np.testing.assert_allclose(own, scores, atol=1e-3)


def test_a_log_too_large_to_learn_from_whole_is_still_searched_whole():
    log, incidents = oracle.planted(LOG, range(7, 100), targets=60)
    with tt.config(baseline_entries=8000):
        fitted = Baseline.fit(tensor(log, 0, 130, [40 * DAY + 5]), 1, 1.0, TEAMS)
    assert fitted.reference.periods < 45
    for it in incidents:
        assert any(found.start < it.end and it.start < found.stop for found in fitted.findings[:6]), it.name


def test_clean_nights_raise_about_as_many_alerts_as_stated(baseline):
    assert sum(map(len, alerts(baseline, LOG, range(56, 76)))) <= 2


def test_an_attack_that_comes_again_is_as_strange_as_it_was(baseline):
    attacks = [oracle.events(3, 45, day * DAY + 10 * HOUR + 7 * np.arange(200)) for day in range(56, 60)]
    found = alerts(baseline, pd.concat([LOG, *attacks]), range(56, 60))
    assert [it[0].labels for it in found] == [((3,), (45,))] * 4
    assert found[-1][0].evidence > 0.95 * found[0][0].evidence


CHANGES = {
    "a new nightly job": lambda days: [oracle.events(70, 5, day * DAY + 7 * np.arange(300)) for day in days],
    "three times the traffic": lambda days: [oracle.office_log(130, seed=seed) for seed in (1, 2)],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_lasting_change_raises_an_alert_and_then_becomes_the_norm(baseline, change):
    found = alerts(baseline, pd.concat([LOG, *CHANGES[change](range(56, 80))]), range(56, 80))
    assert found[0]
    assert sum(map(len, found[14:])) <= 1


def test_a_weekly_job_of_a_busy_pair_is_no_alarm():
    jobs = [oracle.events(0, 1, day * DAY + 3 * HOUR + 5 * np.arange(300)) for day in range(5, 110, 7)]
    fitted = Baseline.fit(tensor(log := pd.concat([LOG, *jobs]), 0, 102), 1, 1.0, TEAMS)
    assert alerts(fitted, log, [102, 103])[1] == []


def test_a_dead_feed_never_becomes_the_norm(baseline):
    found = alerts(baseline, LOG[:0], range(56, 67))
    assert [(it.kind, it.observed) for it in found[-1]] == [("whole", 0)]


@pytest.mark.parametrize(
    ("gone", "kind", "labels"),
    [("`from` == 0", "label", [[0], []]), ("`from` < 20", "component", [list(range(20)), []])],
)
def test_a_part_that_falls_silent_is_one_finding(gone, kind, labels):
    log = oracle.office_log(44, a_day=1500)
    fitted = Baseline.fit(tensor(log, 0, 42), 1, 1.0, TEAMS)
    [[found]] = alerts(fitted, log.query(f"not ({gone})"), [42])
    assert (found.kind, found.observed) == (kind, 0)
    assert list(map(list, found.labels)) in (labels, labels[::-1])
    assert found.expected == pytest.approx(len(log.query(f"{gone} and time // {DAY} == 42")), rel=0.4)


def test_a_burst_across_midnight_is_one_finding(baseline):
    burst = oracle.events(3, 45, 58 * DAY + 20 * np.arange(-60, 60))
    x = tensor(pd.concat([LOG, burst]), 56, 60)
    found = [it for it in baseline.review(NewEvents(x, (PEOPLE, PEOPLE), 56 * DAY)) if it.score >= ALERT]
    assert outlines(found) == [(58 * DAY - 1200, 58 * DAY + 1181, ([3], [45]), 120)]


def test_a_label_that_came_with_an_update_is_missed_when_it_stops():
    rng, teams = np.random.default_rng(0), [it[:60] for it in TEAMS]
    newcomer = oracle.events(79, rng.integers(60, size=1800), 28 * DAY + rng.integers(18 * DAY, size=1800))
    weeks = NewEvents(tensor(pd.concat([LOG, newcomer]), 28, 46), (60, 60), 28 * DAY, (True, True))
    [[found]] = alerts(Baseline.fit(tensor(LOG, 0, 28), 1, 1.0, teams).advance(weeks), LOG, [46])
    assert (found.labels, found.observed) == (((79,), ()), 0)
    assert found.expected == pytest.approx(100, rel=0.2)


def test_a_burst_on_several_days_running_is_one_finding():
    bursts = [oracle.events(3, 45, day * DAY + 10 * HOUR + 60 * np.arange(200)) for day in range(20, 24)]
    found = Baseline.fit(tensor(pd.concat([LOG, *bursts]), 0, 42), 1, 1.0, TEAMS).findings
    assert [(it.labels, it.observed) for it in found if it.score >= ALERT] == [(((3,), (45,)), 800)]


def test_a_row_between_groups_that_never_meet_is_stranger_than_another_new_one():
    rng, teams = np.random.default_rng(0), np.arange(PEOPLE) // 40
    team = rng.integers(2, size=400)
    log = oracle.events(*(40 * team + rng.integers(40, size=(2, 400))), rng.integers(20 * DAY, size=400))
    fitted, met = Baseline.fit(tensor(log, 0, 20), 1, 1.0, [teams] * 2), set(log["to"][log["from"] == 0])
    x = tensor(oracle.events(0, others := np.setdiff1d(range(PEOPLE), list(met)), 20 * DAY + others), 20, 21)
    scores = fitted.score(NewEvents(x, (PEOPLE, PEOPLE), 20 * DAY))
    assert np.mean(scores[others >= 40, None] > scores[others < 40]) > 0.9


def test_the_marginals_of_crowded_slices_are_the_sums_by_label_and_time():
    rng = np.random.default_rng(0)
    labels, times = rng.integers([[9], [9000]], size=(2, 9000)), np.sort(rng.choice([3, 4, 6], 9000))
    few, many = Batch(None, labels, times, amounts := rng.random(9000)).marginals
    sums = pd.Series(amounts).groupby([times, labels[0]]).sum()
    assert list(zip(few.times, few.labels[0], strict=True)) == list(sums.index)
    np.testing.assert_allclose(few.amounts, sums)
    np.testing.assert_array_equal(many.labels[0], labels[1])
