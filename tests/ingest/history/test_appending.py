"""What `append` makes of files that are reused, grown, rotated, copied and corrected."""

import bz2
import gzip
import os
from pathlib import Path

import pytest

import tensorthaw as tt
from tensorthaw.ingest.staging import pieces, reading
from tensorthaw.store.events.read import describe
from tests.oracles.history import HEADER, MARCH, counts, events, holds, hourly, lines, log, night, relabelled

ONE, TWO, THREE = (events(day) for day in range(3))


pytestmark = pytest.mark.usefixtures("in_a_log_folder")


def test_a_name_is_reused_and_one_of_its_days_is_corrected_later():
    for rows in (ONE, TWO, THREE):
        assert counts(night({"today.csv": log(rows)})) == (400, 0, 0)
    fixed = relabelled(TWO, 7)[:-1]
    done = night({"today.csv": log(fixed)})
    assert counts(done) == (0, 399, 1)
    assert holds(done.tensor, ONE + fixed + THREE)
    assert counts(night({"today.csv": log(ONE)})) == (0, 0, 0)


@pytest.mark.parametrize(
    ("end", "span", "pack"),
    [
        (b"\n", 2**25, bytes),
        (b"\r\n", 1500, bytes),
        (b"\n", 1500, gzip.compress),
        (b"\r\n", 2**25, bz2.compress),
    ],
)
def test_only_the_tail_of_a_grown_file_is_read_whatever_its_name(monkeypatch, end, span, pack):
    monkeypatch.setattr(pieces, "RANGE", span)
    night({"d.csv": log(ONE[:300]).replace(b"\n", end)})
    done = night({"d.csv": None, "d.csv.1": pack(log(ONE).replace(b"\n", end))})
    assert (done.rows_read, counts(done)) == (100, (100, 0, 0))
    assert holds(done.tensor, ONE)


@pytest.mark.parametrize("order", [[(0, 1, 2)], [(0,), (1,), (2,)], [(2,), (1,), (0,)], [(1,), (2,), (0,)]])
def test_a_file_its_archive_and_its_partial_download_count_once(order):
    files = [("d.csv", log(ONE)), ("d.csv.gz", gzip.compress(log(ONE))), ("d.csv.part", log(ONE)[:3403])]
    for some in order:
        done = night(dict(files[k] for k in some))
    assert holds(done.tensor, ONE)


@pytest.mark.parametrize("copied", [150, 290, 299, 300, 350])
def test_copytruncate_with_a_copy_of_fewer_or_more_lines_than_were_seen(copied):
    night({"d.csv": log(ONE[:100])})
    night({"d.csv": log(ONE[:300])})
    night({"d.csv": b"", "d.csv.1": log(ONE[:copied])})
    night({"d.csv": HEADER})
    assert holds(night({"d.csv": log(TWO)}).tensor, ONE[: max(copied, 300)] + TWO)


def test_a_log_may_be_cut_after_any_byte():
    rows = [*ONE[:20], ("a1", "b10", MARCH + 86_399), ("a2", "b2", MARCH + 86_400)]
    text = b"t,a,b\r\n" + b"".join(f"{t},{a},{b}\r\n".encode() for a, b, t in rows)
    added = sum(night({"d.csv": text[:end]}).added for end in range(len(text) - 40, len(text) + 1))
    assert added == len(rows)
    assert holds(tt.open_tensor("store"), rows)


def test_a_cut_time_waits_and_is_then_read_without_the_rows_before_it():
    done = night({"d.csv": log(ONE[:301])[:-6]})
    assert holds(done.tensor, ONE[:300])
    assert done.notes
    done = night({"d.csv": log(ONE)})
    assert (done.rows_read, counts(done)) == (100, (100, 0, 0))
    assert holds(done.tensor, ONE)


@pytest.mark.parametrize("rotated", [False, True])
def test_a_log_may_grow_while_it_is_read_but_not_be_replaced(monkeypatch, rotated):
    def scan_meanwhile(*arguments, scan=reading.scan):
        Path("logs/d.csv").write_bytes(log(TWO if rotated else ONE))
        return scan(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(reading, "scan", scan_meanwhile)
        if rotated:
            with pytest.raises(tt.RetryableError, match="changed while"):
                night({"d.csv": log(ONE[:300])})
        else:
            assert holds(night({"d.csv": log(ONE[:301])[:-6]}).tensor, ONE[:300])
    assert holds(night({}).tensor, TWO if rotated else ONE)


def test_a_whole_last_row_without_its_line_end_is_provisional():
    assert night({"d.csv": log(ONE[:300])[:-1]}).added == 300
    done = night({"d.csv": log(ONE)})
    assert counts(done) == (100, 0, 0)
    assert holds(done.tensor, ONE)


def test_a_correction_removes_a_label_and_a_stray_date_and_the_older_copy_stays_out():
    wrong = [*relabelled(ONE, 5, 90), ("a1", "b1", 2_272_147_200)]
    night({"d.csv": log(wrong), "e.csv": log(TWO)})
    done = night({"d.csv": log(ONE)})
    assert counts(done) == (0, 400, 1)
    assert done.tensor.shape == (5, 4, 48)
    done = night(
        {"d.csv.bak": gzip.compress(log(wrong)), "d.csv.part": log(wrong[:200]), "f.csv": log(THREE)}
    )
    assert holds(done.tensor, ONE + TWO + THREE)
    assert any("corrected" in note for note in done.notes)
    assert holds(night({"d.csv": log(wrong)}).tensor, wrong + TWO + THREE)  # the correction is undone


def test_a_file_that_grew_is_corrected_twice_past_its_first_state():
    night({"d.csv": log(ONE[:100])})
    night({"d.csv": log(ONE)})
    for places in ([200], [200, 300]):
        fixed = relabelled(ONE, *places)
        assert holds(night({"d.csv": log(fixed), "old.part": log(ONE[:100])}).tensor, fixed)
    assert holds(night({"new.part": log(fixed[:250]), "older.part": log(ONE[:350])}).tensor, fixed)


def test_a_correction_beside_its_backup_and_in_a_grown_part():
    night({"d.csv": log(ONE[:200])})
    night({"d.csv": log(ONE)})
    fixed = relabelled(ONE, 350)
    assert holds(night({"d.csv": log(fixed + TWO), "d.csv.bak": log(ONE)}).tensor, fixed + TWO)


@pytest.mark.parametrize("rows", [events(0, seed=1), ONE[:200], events(0, seed=1)[200:] + TWO], ids=range(3))
def test_anything_else_under_a_known_name_stops(rows):
    night({"d.csv": log(ONE)})
    with pytest.raises(tt.ConfigError, match=r'd\.csv overlaps .* 400 events.* "add" .* "replace"'):
        night({"d.csv": log(rows)})
    assert holds(tt.open_tensor("store"), ONE)
    assert holds(night({}, on_conflict="replace").tensor, rows)


def test_a_conflict_that_was_answered_with_add_stays_answered():
    other = events(0, seed=1)
    night({"d.csv": log(ONE)})
    assert counts(night({"d.csv": log(other)}, on_conflict="add")) == (400, 0, 0)
    os.utime("logs/d.csv", (1, 1))
    assert holds(night({"d.csv": log(other + TWO)}).tensor, ONE + other + TWO)


def test_logs_of_one_slice_that_meet_or_are_a_little_out_of_order_are_apart():
    late = ("a0", "b0", ONE[299][2] - 1)
    for rows in (ONE[:200], ONE[199:300], [late, *ONE[300:]]):
        assert night({"d.csv": log(rows)}, resolution="1d").added == len(rows)


def test_other_files_of_the_same_time_are_added_also_after_retention():
    other = events(0, seed=1)
    night({"north.csv": log(ONE)})
    assert holds(night({"north.csv": None, "south.csv": log(other)}).tensor, ONE + other)


def test_a_rewritten_partition_stops_and_equal_files_of_two_partitions_count_twice():
    night({"k=1/p0.csv": log(ONE), "k=2/p0.csv": log(ONE)})
    assert night({"k=2/p0.csv": None, "k=2/p1.csv": log(TWO)}).tensor.sum() == 1200
    with pytest.raises(tt.ConfigError, match=r"q0\.csv covers the time of .*p0\.csv, which is gone"):
        night({"k=1/p0.csv": None, "k=1/q0.csv": log(ONE[::2]), "k=1/q1.csv": log(ONE[1::2])})
    assert holds(night({}, on_conflict="replace").tensor, ONE + ONE + TWO)


def test_a_delta_log_overrides_the_rules():
    deltalake, pa = pytest.importorskip("deltalake"), pytest.importorskip("pyarrow")
    for rows in (ONE, ONE, TWO):
        deltalake.write_deltalake(
            "logs/t", pa.table(list(zip(*rows, strict=True)), list("abt")), mode="append"
        )
        assert counts(night({}, "logs/t")) == (400, 0, 0)
    deltalake.DeltaTable("logs/t").optimize.compact()
    assert counts(night({}, "logs/t")) == (0, 1200, 0)
    deltalake.DeltaTable("logs/t").delete("a = 'a1'")
    assert holds(night({}, "logs/t").tensor, [row for row in ONE + ONE + TWO if row[0] != "a1"])


def test_rows_without_a_time_are_corrected_only_in_their_order():
    timeless = {"time": [], "resolution": None}
    night({"d.csv": log(ONE)}, **timeless)
    assert counts(night({"d.csv": log(ONE[:50] + ONE[51:])}, **timeless)) == (0, 399, 1)
    with pytest.raises(tt.ConfigError, match="on_conflict"):
        night({"d.csv": log(TWO)}, **timeless)


def test_a_period_hides_the_events_of_vanished_files_and_a_wider_one_shows_them_again():
    first = relabelled(ONE, 0)
    night({"1.csv": log(first), "2.csv": log(TWO), "3.csv": log(THREE)})
    within = [row for row in first + TWO + THREE if MARCH + 30 * 3600 <= row[2] < MARCH + 60 * 3600 + 1800]
    done = night({"1.csv": None, "2.csv": None}, start="2024-03-02 06:00", end="2024-03-03 12:30")
    assert holds(done.tensor, within)
    assert (done.added, done.dropped) == (0, 1200 - len(within))
    assert describe("store")["rows_kept"] == done.tensor.sum() == len(within)
    assert done.tensor.shape[-1] == 31
    done = night({})
    assert holds(done.tensor, first + TWO + THREE)
    assert done.added == 1200 - len(within)


def test_one_bad_row_in_a_short_tail_is_judged_with_the_whole_file():
    night({"d.csv": log(ONE)}, max_rejected=0.01)
    done = night({"d.csv": log(ONE) + b"a1,b1,never\n" + lines(TWO[:3])}, max_rejected=0.01)
    assert (done.rows_rejected, done.added) == (1, 3)
    assert ",402," in next(Path("store/rejected").iterdir()).read_text()


def test_a_store_of_offsets_becomes_one_of_dates_when_its_file_is_corrected():
    night({"d.csv": log([(a, b, time - MARCH) for a, b, time in ONE])})
    assert holds(night({"d.csv": log(ONE)}).tensor, ONE)


def test_overwrite_drops_and_says_so():
    night({"1.csv": log(ONE), "2.csv": log(TWO)})
    done = night({"1.csv": None}, append=False, overwrite=True)
    assert counts(done) == (0, 0, 400)
    assert hourly(TWO).total() == done.tensor.sum()
