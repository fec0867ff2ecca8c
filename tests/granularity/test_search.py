import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorthaw as tt
from tensorthaw.axes import Calendar, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.resolution import Resolution
from tensorthaw.synthetic import boundary_f1, no_change, planted_regimes
from tests.oracles.granularity import hidden_deviance

METHODS = ["auto", "changepoints", "fixed", "icebreaker"]


@pytest.fixture(scope="module")
def planted():
    return planted_regimes((20, 25), windows=4, lengths=(60, 150), rank=3, change="factors")


def test_auto_compares_every_method_and_takes_the_change_points(planted):
    x, truth = planted
    found = tt.search_granularity(x)
    assert {level.method for level in found.levels} == {"changepoints", "fixed"}
    assert found.best.method == "changepoints"
    assert boundary_f1(found.best.partition, truth, slices=4) == 1
    assert "changes at 3 points" in found.reason


@pytest.mark.parametrize("method", METHODS)
def test_every_level_is_measured(planted, method):
    x, _ = planted
    found = tt.search_granularity(x, method=method)
    counts = [len(level.partition) for level in found.levels]
    assert counts == sorted(counts, reverse=True)
    assert found.best in found.levels
    assert found.measure == "deviance an event"
    for level in found.levels:
        assert level.partition.size == x.shape[2]
        assert 0 < level.fit <= 1
        assert level.rank >= 1
        assert np.isfinite([level.corcondia, level.heldout, level.score]).all()
        assert level.rates == (method != "icebreaker")


def test_a_levels_fit_is_of_rates(planted):
    x, _ = planted
    level = tt.search_granularity(x, method="changepoints", quality="fit", rank=1).levels[0]
    rates, sums = (tt.cp(level.apply(x), 1, rates=rates, restarts=5).fit for rates in (True, False))
    assert abs(level.fit - rates) < 0.1 * abs(level.fit - sums)


def test_icebreaker_picks_as_the_paper_does_unless_told_otherwise(planted):
    from tensorthaw.granularity.rounds import icebreaker_search

    x, options = planted[0], {"utilities": "frobenius", "restarts": 1, "rank": 2}
    found = tt.search_granularity(x, method="icebreaker", **options)
    assert found.best.partition == icebreaker_search(x, **options).best.partition
    assert found.quality == "corcondia"
    assert tt.search_granularity(x, method="icebreaker", quality="heldout", **options).quality == "heldout"


@pytest.mark.parametrize("quality", ["fit", "corcondia"])
def test_other_qualities_take_the_highest(planted, quality):
    found = tt.search_granularity(planted[0], method="fixed", quality=quality)
    assert found.best.score == max(getattr(level, quality) for level in found.levels)


def test_a_quality_function_sees_the_coarse_tensor(planted):
    x, _ = planted
    found = tt.search_granularity(
        x, method="fixed", widths=[5, 40, 200], quality=lambda y: -abs(y.shape[2] - 12)
    )
    assert found.best.name == "40 slices"


@pytest.mark.parametrize("burst", [1, 4])
def test_auto_finds_no_change_where_there_is_none(burst):
    found = tt.search_granularity(no_change((20, 20), slices=600, burst=burst)[0])
    assert len(found.best.partition) == 1
    assert found.reason.startswith("One window")


@pytest.mark.parametrize("slices_a_day", [1, 1440])
def test_a_single_series_gets_its_change_points_and_no_others(slices_a_day):
    daily = np.repeat([10, 60, 20], [40, 20, 40])
    for seed in range(4):
        rng = np.random.default_rng(seed)
        changing = rng.poisson(np.repeat(daily, slices_a_day) / slices_a_day)
        edges = tt.search_granularity(changing[None]).best.partition.edges
        assert edges / slices_a_day == pytest.approx([0, 40, 60, 100], abs=1)
        assert tt.search_granularity(rng.poisson(6 / slices_a_day, len(changing))).best.cells == 1


def test_ten_years_of_seconds_make_up_no_boundary():
    rng, shape = np.random.default_rng(0), (15_000, 15_000, 315_000_000)
    block = SparseBlock.of([rng.integers(size, size=1000) for size in shape], np.ones(1000), shape)
    time = Calendar("time", shape[2], 1_400_000_000, Resolution.parse("1s"), "Europe/Paris")
    found = tt.search_granularity(tt.Tensor.of(block, [Steps("a", 15_000), Steps("b", 15_000), time]))
    assert len(found.best.partition) == 1
    assert not any(cycle.better for cycle in found.cycles)


def test_the_flights_have_a_weekly_rhythm_a_blizzard_and_holidays(flights_csv, tmp_path):
    table = pd.read_csv(flights_csv).dropna(subset="dep_time")
    options = {"modes": ["carrier", "dest"], "time": "time_hour", "timezone": "America/New_York"}
    x = tt.ingest_events(table, tmp_path / "flights.zarr", **options)
    found = tt.search_granularity(x)
    best = found.best
    starts = pd.DatetimeIndex(x.axes[2].take(best.partition.edges[:-1]), tz="UTC").tz_convert(
        options["timezone"]
    )
    days = starts.strftime("%m-%d").tolist()
    assert best.cycles == ("day", "week")
    assert len(days) <= 40
    for first, after in (("02-08", "02-10"), ("11-28", "11-30")):
        at = days.index(first)
        assert days[at + 1] == after
        assert best.regimes[at - 1] == best.regimes[at + 1] != best.regimes[at]
        assert sum(best.boundaries[at - 1].changes) < 0
    assert best.heldout < 1.005 * min(level.heldout for level in found.levels)


def test_a_levels_loss_is_that_of_hidden_blocks():
    counts = np.random.default_rng(0).poisson(np.repeat([20.0, 30.0], 20))
    found = tt.search_granularity(counts, method="fixed", widths=[10, 20, 40])
    *levels, whole = found.levels
    blocks = np.arange(40)
    for level in levels:
        wanted = [
            hidden_deviance(counts, blocks[::width], level.partition.edges)
            - hidden_deviance(counts, blocks[::width], [0, 40])
            for width in (1, 2, 3)
        ]
        assert pytest.approx(level.heldout - whole.heldout, rel=0.02) in [
            each / counts.sum() for each in wanted
        ]
    assert found.best.name == "20 slices"


def test_a_levels_fit_is_computed_when_it_is_read(planted):
    level = tt.search_granularity(planted[0], rank=2).best
    assert not level.diagnostics.known
    assert level.fit == pytest.approx(tt.cp(level.apply(planted[0]), 2, rates=True).fit, abs=0.02)
    assert level.diagnostics.known


def test_the_result_is_the_same_everywhere(planted, everywhere):
    first, *others = everywhere(lambda: tt.search_granularity(planted[0], seed=3))
    assert all(other == first for other in others)


def few():
    data = np.zeros((4, 5, 100))
    data[0, 0, 3] = data[1, 2, 4] = data[3, 3, 90] = 1
    return data


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize(
    ("data", "why"),
    [
        (few(), "3 separate events are too few"),
        (np.arange(20.0).reshape(4, 5, 1), "a single slice"),
        (np.full((4, 5, 60), 0.1), "ever changes"),
    ],
)
def test_what_cannot_be_judged_is_one_window(method, data, why):
    found = tt.search_granularity(data, method=method)
    assert len(found.best.partition) == 1
    assert why in found.reason


@pytest.mark.parametrize("seed", range(12))
def test_tiny_tensors_of_any_kind_get_an_answer(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 5, rng.integers(0, 4)), rng.integers(2, 70))
    data = [rng.poisson(0.2, shape), rng.poisson(3, shape), rng.standard_normal(shape)][seed % 3].astype(
        float
    )
    data.flat[0], data.flat[-1] = 1, np.nan if seed % 4 == 0 else 0
    found = tt.search_granularity(data, method="changepoints" if seed % 2 else "auto")
    assert len(found.best.partition) == 1


@pytest.mark.parametrize("method", METHODS)
def test_unordered_modes_and_empty_tensors_are_refused(method):
    labelled = xr.DataArray(np.ones((3, 2)), {"t": [1, 2, 3], "who": ["a", "b"]}, ("t", "who"))
    with pytest.raises(tt.ConfigError, match="have no order"):
        tt.search_granularity(labelled, method=method, mode="who")
    with pytest.raises(tt.DataError, match="only zeros"):
        tt.search_granularity(np.zeros((3, 4, 5)), method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "changepoint"}, 'Did you mean "changepoints"'),
        ({"quality": "best"}, "must be one of"),
        ({"quality": lambda y: None}, "must give a number"),
        ({"mode": [2, -1]}, "none twice"),
        ({"mode": []}, "at least one"),
        ({"mode": [1, 2], "method": "icebreaker"}, "searches one mode"),
        ({"method": "changepoints", "widths": [2]}, "widths is for"),
        ({"threshold": 0.1}, 'for the method "icebreaker"'),
        ({"treshold": 0.1}, 'Did you mean "threshold"'),
        ({"cycle": "weak"}, 'Did you mean "week"'),
        ({"cycle": "day"}, "no cycle of a day"),
        ({"cycle": "day", "mode": [1, 2]}, "one mode"),
        ({"width": 0}, "at least 1"),
        ({"width": 5, "widths": [5]}, "not both"),
        ({"width": 2, "max_windows": 3}, "No width is within"),
        ({"min_width": "1d"}, "not labelled with times"),
        ({"max_windows": 0}, "max_windows is 0"),
        ({"max_windows": 3, "method": "icebreaker"}, "max_windows is for"),
        ({"gaps": [(1, 2, 3)]}, "a start and an end"),
        ({"gaps": [(9, 2)]}, "must end after"),
        ({"gaps": [("May", "June")]}, "needs a number"),
        ({"rank": 0}, "rank is 0"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.search_granularity(few(), **options)
