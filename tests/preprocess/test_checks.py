import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.axes import Calendar, Labels
from tensorthaw.blocks import SparseBlock
from tensorthaw.preprocess.checks.diagnostics import Diagonal
from tensorthaw.resolution import Resolution
from tensorthaw.source import Memory

YEAR = 365
PEOPLE = [f"p{k}" for k in range(30)]


def log(*extra, senders=PEOPLE, recipients=PEOPLE, days=YEAR, blocks=1):
    """2,000 messages from the 40th year on, and the cells `extra`, each (from, to, day, value)."""
    rng = np.random.default_rng(0)
    sizes = len(senders), len(recipients), days
    cells = np.array([*(rng.integers(size, size=2000) for size in sizes), np.ones(2000, int)])
    cells[2] += 40 * YEAR
    *coords, values = np.hstack([cells, np.array(extra, int).reshape(-1, 4).T])
    block = SparseBlock.of(coords, values, (*sizes[:2], 100 * YEAR))
    spans = np.array([0, *np.linspace(30 * YEAR, 42 * YEAR, blocks + 1).astype(int)[1:-1], 100 * YEAR])
    source = Memory(*map(block.between, spans, spans[1:]))
    source.spans = spans
    people = (Labels(name, np.array(it, object)) for name, it in (("from", senders), ("to", recipients)))
    return tt.Tensor(source, [*people, Calendar("time", 100 * YEAR, 0, Resolution(1, "d"))])


def settings(screened):
    return [trap.setting for trap in screened.traps]


def rows(x):
    return set(x.to_dataframe().itertuples(index=False))


def test_dates_decades_away_are_left_out_and_the_rest_keep_theirs():
    screened = tt.screen(log((1, 2, 0, 3), (3, 4, 99 * YEAR, 1)))
    assert settings(screened) == ["trim_dates"]
    assert "a total of 4 in 2 cells at 1970-01-01 and 2068-12-07" in screened.traps[0].found
    assert screened.x.shape[-1] == YEAR
    assert rows(screened.x) == rows(log())


def test_one_date_months_after_the_end_is_stray_but_a_full_day_is_not():
    screened = tt.screen(log((1, 2, 40 * YEAR + 150, 1), days=90))
    assert (screened.x.shape[-1], "long after" in screened.traps[0].found) == (90, True)
    assert not tt.screen(log(*((k, 2, 40 * YEAR + 150, 1) for k in range(20)), days=90)).traps


def test_a_placeholder_date_is_stray_even_on_many_rows():
    assert tt.screen(log(*((i, j, 0, 1) for i in range(30) for j in range(10)))).x.sum() == 2000


@pytest.mark.parametrize(
    "x",
    [
        log(),
        log((1, 2, 38 * YEAR, 1)),
        log((1, 2, 30 * YEAR, 1), days=20 * YEAR),
        log(*((k % 30, k % 7, k, 1) for k in range(300))),
        log(senders=list(map(str, range(50))), recipients=list(map(str, range(77)))),
    ],
    ids=["plain", "two years off", "ten years off in twenty", "a second campaign", "wards and areas"],
)
def test_ordinary_data_is_left_alone(x):
    screened = tt.screen(x)
    assert screened.traps == ()
    assert screened.x.shape == x.shape


def test_two_modes_of_the_same_people_get_one_list_and_keep_their_events():
    x = log(senders=PEOPLE[:28], recipients=PEOPLE[:0:-1])
    screened = tt.screen(x)
    assert settings(screened) == ["align_modes"]
    assert list(screened.x.coords["from"]) == list(screened.x.coords["to"])
    assert rows(screened.x) == rows(x)


def test_a_diagonal_that_is_heavy_only_once_time_is_summed_is_found_by_label():
    x = log(*((0, 29, 40 * YEAR + day, 1) for day in range(300)), recipients=PEOPLE[::-1])
    screened = tt.screen(x, align_modes=False)
    assert settings(screened) == ["drop_diagonal"]
    assert rows(screened.x) == {row for row in rows(x) if row[0] != row[1]}


def test_two_modes_that_nearly_always_agree_stop_the_run():
    x = log(*((k, k, 40 * YEAR + day, 1) for k in range(30) for day in range(1000)))
    with pytest.raises(tt.DataError, match=r"agree in 9\d% .* drop_diagonal"):
        tt.screen(x)


@given(st.integers(0, 2**32))
def test_the_sketch_gives_the_diagonal_s_share_of_the_summed_matrix(seed):
    rng = np.random.default_rng(seed)
    coords = rng.integers(40, size=(3, 3000))
    coords[1, :500] = coords[0, :500]
    block = SparseBlock.of(coords, np.ones(3000), (40, 40, 40))
    matrix = block.to_dense().sum(axis=2) ** 2
    assert Diagonal.of(block, 0, 1, np.arange(40)).share == pytest.approx(
        np.trace(matrix) / matrix.sum(), abs=0.02
    )


@pytest.mark.parametrize("count", [1, 3])
def test_giant_cells_are_capped_at_the_next(count):
    screened = tt.screen(log(*((1, 2 + k, 40 * YEAR, 999_999) for k in range(count))))
    assert settings(screened) == ["cap_cells"]
    assert screened.x.summary.maximum == log().summary.maximum


def test_a_dense_giant_keeps_its_sign_and_missing_entries_stay_missing():
    x = np.ones((5, 5, 5))
    x[1, 2, 3], x[0, 0, 0] = -9999, np.nan
    capped = tt.screen(x).x.load()
    assert capped[1, 2, 3] == -1
    assert np.isnan(capped[0, 0, 0])


def test_a_few_strong_cells_are_structure_and_not_giants():
    assert not tt.screen(log(*((1, 2 + k, 40 * YEAR, 100) for k in range(8)))).traps


def test_each_trap_can_be_kept_and_blocks_give_what_one_block_does(everywhere):
    extra = (1, 2, 0, 1), (1, 2, 40 * YEAR, 1000), *((0, 29, 40 * YEAR + day, 9) for day in range(300))
    whole = tt.screen(log(*extra, recipients=PEOPLE[::-1]))
    assert settings(whole) == ["trim_dates", "drop_diagonal", "align_modes", "cap_cells"]
    tt.config(task_bytes=2**12)
    x = log(*extra, recipients=PEOPLE[::-1], blocks=40)
    assert tt.screen(x, **dict.fromkeys(settings(whole), False)).x is x
    for parts in everywhere(lambda: tt.screen(x)):
        assert parts.traps == whole.traps
    assert 1 < len(parts.x.source) == len(parts.x.source.spans) - 1 < 10
    weeks = tt.Partition.fixed(YEAR, 7)
    assert rows(parts.x.coarsen(weeks)) == rows(whole.x.coarsen(weeks))


def test_enron_has_three_traps(shared, tmp_path):
    x = tt.ingest_events(shared / "enron_events.csv.gz", tmp_path / "s", modes=["from", "to"], time="time")
    screened = tt.screen(x)
    assert settings(screened) == ["trim_dates", "drop_diagonal", "align_modes"]
    assert "a total of 174 " in screened.traps[0].found
    assert "a total of 16,483 " in screened.traps[1].found
    assert screened.x.shape[:2] == (184, 184)
    assert screened.x.axes[2][0] == np.datetime64("1998-11-13T09:07:00")


def test_the_flights_and_chicago_have_none(flights, shared, tmp_path):
    path, modes = shared / "chicago/crimes_2022_slim.csv.gz", ["Community Area", "Primary Type"]
    for x in flights, tt.ingest_events(path, tmp_path / "s", modes=modes, time="Date", resolution="1h"):
        for width in 1, 24, x.shape[-1]:
            assert not tt.screen(x.coarsen(tt.Partition.fixed(x.shape[-1], width))).traps


def test_a_mistyped_date_in_the_future_is_stray_but_a_timetable_is_not():
    today = int(np.datetime64("now").astype("M8[D]").astype(int))

    def traps(*days):
        time = Calendar("when", size=1000, first=today - 200, resolution=Resolution(1, "d"))
        cells = [np.arange(len(days)) % 7, np.add(days, 200)]
        block = SparseBlock.of(cells, np.ones(len(days)), (7, 1000))
        return [
            trap.setting
            for trap in tt.screen(tt.Tensor.of(block, [Labels("who", np.array([*"abcdefg"])), time])).traps
        ]

    assert traps(*range(-200, 0), 365) == ["trim_dates"]
    assert traps(*range(-200, 5)) == traps(*range(-200, 100), 365) == []
