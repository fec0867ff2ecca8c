"""Rows that recur in other files: rewrites and rolling exports stop, and ordinary nights don't."""

import numpy as np
import pytest

import tensorthaw as tt
from tests.oracles.events import cells
from tests.oracles.history import MARCH, OPTIONS, counts, events, holds, log, night, relabelled

pytestmark = pytest.mark.usefixtures("in_a_log_folder")
ONE, TWO, THREE = (events(day) for day in range(3))
ALL, OTHER = ONE + TWO + THREE, events(0, seed=1)
BEATS = [("cron", "tick", MARCH + 300 * k) for k in range(288)]
GRID = [(f"a{k % 4}", "b0", MARCH + 3600 * (k // 4)) for k in range(96)]


def dated(rows):
    return [(a, b, time // 86_400 * 86_400) for a, b, time in rows]


def by_time(rows):
    return sorted(rows, key=lambda row: row[2])


def logged(files):
    return {name: rows and log(rows) for name, rows in files.items()}


REWRITES = {
    "dealt": ({"p": ONE}, {"p": None, "q": ONE[::2], "r": ONE[1::2]}, ONE),
    "half dealt": ({"p": ONE}, {"p": None, "q": ONE[1::2]}, ONE[1::2]),
    "merged": ({"p": ONE, "q": TWO, "r": THREE}, {"p": None, "q": None, "r": None, "s": ALL}, ALL),
    "merged beside": ({"p": ONE, "q": TWO}, {"s": TWO + ONE}, ONE + TWO),
    "split": ({"p": ALL}, {"p": None, "q": ONE, "r": TWO, "s": THREE}, ALL),
    "split in two steps": ({"p": ALL, "q": ONE}, {"r": TWO, "s": THREE}, ALL),
    "shifted": ({"p": ONE, "q": TWO}, {"p": TWO[::-1], "q": THREE}, ALL),
    "repartitioned": ({"d=1/p": ONE}, {"d=1/p": None, "d=1/h=0/p": ONE[:9], "d=1/h=1/p": ONE[9:]}, ONE),
    "partition split": ({"d=1/p": ONE}, {"d=1/p": None, "d=1/q": ONE[:200], "d=1/r": ONE[200:]}, ONE),
    "one date": ({"p": dated(ONE)}, {"p": None, "old/q": dated(ONE)[::-1]}, dated(ONE)),
    "grid": ({"p": GRID}, {"p": None, "q": GRID[::2], "r": GRID[1::2]}, GRID),
    "corrected beside": ({"p": ONE}, {"q": relabelled(ONE, 9)}, relabelled(ONE, 9)),
    "corrected and rotated": ({"p": ONE}, {"p.1": ONE[1:], "p": TWO}, ONE[1:] + TWO),
    "corrected at once": ({"o": TWO}, {"p": ONE, "q": relabelled(ONE, 9)}, TWO + relabelled(ONE, 9)),
    "forked": ({"o": TWO}, {"p": ONE, "q": ONE[:200] + OTHER[200:]}, TWO + ONE[:200] + OTHER[200:]),
    "rolled": ({"p": ONE + TWO}, {"p": TWO + THREE}, ALL),
    "rolled by a row": ({"p": ONE + TWO}, {"p": ALL[1:]}, ALL),
    "rolled all but four rows": ({"p": ONE}, {"p": ONE[396:] + TWO}, ONE + TWO),
    "rolled with no new row": ({"p": ALL}, {"p": ALL[15:]}, ALL),
    "rolled under a new name": ({"p": ONE + TWO}, {"q": TWO + THREE}, ALL),
}


@pytest.mark.parametrize(("before", "after", "rows"), REWRITES.values(), ids=REWRITES)
def test_recurring_rows_stop_and_replace_counts_each_once(before, after, rows):
    night(logged(before), "logs/**/*")
    with pytest.raises(tt.ConfigError, match=r'"add" .* "replace"'):
        night(logged(after), "logs/**/*")
    assert holds(night({}, "logs/**/*", on_conflict="replace").tensor, rows)
    assert counts(night({}, "logs/**/*")) == (0, 0, 0)


def days(first, stop):
    return [row for day in range(first, stop) for row in events(day, 30)]


STRAY = [("a0", "b0", MARCH - 400 * 86_400)]
EXPORTS = {
    "share a day": ([days(0, 40), days(39, 80)], days(0, 80)),
    "sorted by label": ([sorted(days(0, 90)), sorted(days(89, 170))], days(0, 170)),
    "three in a row": ([days(0, 20), days(10, 40), days(19, 60)], days(0, 60)),
    "a gap is filled": ([days(0, 20), days(39, 60), days(19, 40)], days(0, 60)),
    "a stray date": ([days(0, 40), days(39, 80) + STRAY], days(0, 80) + STRAY),
}


@pytest.mark.parametrize(("at_once", "order"), [(True, -1), (False, 1), (False, -1)])
@pytest.mark.parametrize("case", EXPORTS)
def test_exports_that_overlap_at_their_ends_stop_and_replace_loses_nothing(case, at_once, order):
    exports, rows = EXPORTS[case]
    files = logged(dict(zip("pqr", exports[::order], strict=False)))
    if not at_once:
        night({"p": files.pop("p")})
    with pytest.raises(tt.ConfigError, match="whose periods overlap"):
        night(files)
    assert holds(night({}, on_conflict="replace").tensor, rows)
    assert holds(night({}, encoding="utf-8").tensor, rows)


def test_an_extract_that_comes_with_its_source_counts_once():
    with pytest.raises(tt.ConfigError, match=r"among the 30 of .*q"):
        night(logged({"p": days(0, 90), "q": days(50, 51)}))
    assert holds(night({}, on_conflict="replace").tensor, days(0, 90))


def test_exports_of_dates_that_share_one_count_it_once():
    """Most of a day's pairs recur on the next by chance."""
    pairs = np.random.default_rng(0).integers(10, size=(2400, 2))
    rows = [(f"a{a}", f"b{b}", MARCH + k // 100 * 86_400) for k, (a, b) in enumerate(pairs)]
    with pytest.raises(tt.ConfigError, match="whose periods overlap"):
        night(logged({"p": rows[:1200], "q": rows[1100:]}))
    assert holds(night({}, on_conflict="replace").tensor, rows)


ORDINARY = {
    "hosts at once": ({"o": TWO}, {f"h{k}": by_time(BEATS + events(0, 90, k)) for k in range(4)}),
    "staggered hosts": ({"p": by_time(BEATS[:200] + ONE[:9])}, {"q": by_time(BEATS[150:] + OTHER[-9:])}),
    "grids that overlap": ({"o": TWO}, {"p": GRID[:60], "q": GRID[40:]}),
    "heartbeats": ({"p": by_time(BEATS + ONE[:9])}, {"p": None, "q": by_time(BEATS + OTHER[:7])}),
    "shared rows": ({"p": ONE}, {"q": by_time(ONE[::2] + OTHER[1::2])}),
    "dates only": ({"p": dated(ONE + TWO)}, {"p": None, "q": dated(OTHER + events(1, 300, 1))}),
    "mirrors": ({"north/p": ONE}, {"south/p": relabelled(ONE, 9)}),
    "late rows": ({"p": ONE}, {"p": OTHER[-16::2] + TWO}),
    "dates that meet": ({"p": dated(ALL)[:900]}, {"p": dated(THREE[100:200] + events(3) + events(4))}),
}


@pytest.mark.parametrize(("before", "after"), ORDINARY.values(), ids=ORDINARY)
def test_rows_that_are_merely_alike_are_added(before, after):
    night(logged(before), "logs/**/*")
    rows = [row for some in (*before.values(), *after.values()) for row in some or ()]
    assert holds(night(logged(after), "logs/**/*").tensor, rows)


def test_files_are_merged_and_split_again():
    night(logged({"p": ONE, "q": TWO}))
    night(logged({"p": None, "q": None, "r": ALL}), on_conflict="replace")
    assert holds(
        night(logged({"r": None, "s": ONE, "t": TWO, "u": THREE}), on_conflict="replace").tensor, ALL
    )


@pytest.mark.parametrize(("start", "names"), [(BEATS[:1], ("p", "q")), (BEATS[:24], ("north/p", "south/p"))])
def test_two_logs_that_began_alike_count_in_full_once_they_differ(start, names):
    night(dict.fromkeys(names, log(start)), "logs/**/*")
    for count in (100, 400):
        files = dict(zip(names, (start + ONE[:count], start + OTHER[:count]), strict=True))
        assert holds(night(logged(files), "logs/**/*").tensor, 2 * start + ONE[:count] + OTHER[:count])
    assert holds(night({}, "logs/**/*", encoding="utf-8").tensor, 2 * start + ONE + OTHER)


@pytest.mark.parametrize("more", [{}, {"resolution": "1w"}, {"min_count": 3, "undirected": True}])
def test_a_rolling_export_keeps_its_past_and_takes_corrections(more):
    fixed = relabelled(ALL, 850) if "resolution" not in more else ALL
    for first, rows in ((0, ALL[:900]), (130, ALL[:1000]), (260, fixed), (260, fixed[:-1])):
        done = night({"p": log(rows[first:])}, on_conflict="replace", **more)
    assert (done.added, done.dropped) == (0, 1)
    night({"all": log(fixed[:-1])}, "logs/p", **more)
    assert cells(done.tensor) == cells(tt.ingest_events("logs/all", "once", **OPTIONS | more))


@pytest.mark.parametrize("count", [8, 400])
def test_a_correction_may_mend_dates_that_are_days_off(count):
    rows = events(0, count)
    night({"p": log([*rows[:-1], (*rows[-1][:2], MARCH + 10 * 86_400)])})
    assert counts(night({"p": log(rows)})) == (0, count, 0)


def test_rows_after_the_end_return_when_it_moves_though_their_file_is_gone():
    late = relabelled(TWO, 0)
    done = night({"p": log(ONE + late[:50])}, end="2024-03-02")
    assert holds(done.tensor, ONE)
    assert (done.added, done.rows_kept, done.rows_filtered) == (400, 400, 50)
    done = night({"p": log(late[50:] + THREE[:50])}, end="2024-03-03")
    assert holds(done.tensor, ONE + late)
    assert counts(done) == (400, 0, 0)


def test_the_true_cause_is_named_when_a_reused_name_needs_a_finer_step():
    night({"p": log([(a, b, time // 60 * 60) for a, b, time in ONE])}, resolution=None)
    with pytest.raises(tt.ConfigError, match="Set resolution"):
        night({"p": log(TWO)}, resolution=None, on_conflict="replace")
