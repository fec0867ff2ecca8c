"""What a store has gained, against the rows that were added."""

import gzip

import pytest

import tensorthaw as tt
from tensorthaw.store.events.growth import Mark, growth
from tensorthaw.store.events.manifest import newest

pytestmark = pytest.mark.quick


def ingest(folder, **options):
    options = {"modes": ["who"], "time": "t", "resolution": 1, "append": True} | options
    x = tt.ingest_events(folder / "*.csv*", folder / "s", **options)
    return newest(folder / "s"), x.sum()


def gained(grown):
    block, (who, time) = grown.x.block(), grown.x.axes
    return sorted(zip(who.take(block.coords[0]), time.take(block.coords[1]), block.values, strict=True))


def test_late_events_and_those_in_old_cells_are_new_though_segments_merge(tmp_path):
    (tmp_path / "0.csv").write_text("who,t\na,0\na,5\nb,5\n")
    mark = Mark.of(*ingest(tmp_path, top=1))
    for day in range(1, 12):
        (tmp_path / f"{day}.csv").write_text(f"who,t\na,5\nn{day},{10 * day}\nn{day},{10 * day}\n")
        manifest, total = ingest(tmp_path, top=1, on_conflict="add")
        grown = growth(str(tmp_path / "s"), manifest, mark, 0, only_added=False)
        assert gained(grown) == [("a", 5, 1), (f"n{day}", 10 * day, 2)]
        assert (grown.complete, grown.arrived, grown.mark.total) == (True, True, total)
        mark = grown.mark
    assert any(segment.shares for segment in manifest.segments)


def test_an_empty_file_arrives_and_a_deleted_one_does_not(tmp_path):
    (tmp_path / "0.csv").write_text("who,t\na,0\na,5\n")
    mark = Mark.of(*ingest(tmp_path))
    for change, arrived in (((tmp_path / "1.csv").touch, True), ((tmp_path / "0.csv").unlink, False)):
        change()
        grown = growth(str(tmp_path / "s"), ingest(tmp_path)[0], mark, 6, only_added=True)
        assert (gained(grown), grown.complete, grown.arrived) == ([], True, arrived)
        mark = grown.mark


@pytest.mark.parametrize(("tail", "complete"), [("b,7\n", True), ("b,7\nb,2\n", False)])
def test_of_a_file_that_is_read_again_the_later_events_are_new(tmp_path, tail, complete):
    (path := tmp_path / "0.csv.gz").write_bytes(gzip.compress(b"who,t\na,0\na,5"))
    mark = Mark.of(*ingest(tmp_path))
    path.write_bytes(gzip.compress(f"who,t\na,0\na,5\n{tail}".encode()))
    grown = growth(str(tmp_path / "s"), ingest(tmp_path)[0], mark, 6, only_added=True)
    assert (gained(grown), grown.complete) == ([("b", 7, 1)], complete)
