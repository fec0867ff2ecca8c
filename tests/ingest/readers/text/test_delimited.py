import bz2
import csv
import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.ingest.readers.columns import Wanted
from tensorthaw.ingest.readers.text.delimited import read_delimited
from tensorthaw.ingest.readers.text.lines import Text
from tests.oracles.events import cells, day, from_text, workbook, zipped
from tests.oracles.formats import read

CLEAN = "a,t,v\né 1,2020-01-13,1.5\n007,2020-01-14,2000\n"
CELLS = {("é 1", day(13)): 1.5, ("007", day(14)): 2000}


@pytest.mark.parametrize(
    "log",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace("a,t,v", " A ,T,V_"),
        'Report\nmade on,"Monday, 9"\n\n' + CLEAN,
        'a, t, v\n"é 1", "2020-01-13", 1.5\n007, 2020-01-14, "2,000"\n',
        "sep=;\na;t;v\né 1;13.01.2020;1,5\n007;14.01.2020;2.000\n;;\n",
        '# a t v\n"é 1"   2020-01-13\t1.5\n  007 2020-01-14 2e3 \n',
        '{"a": "é 1", "t": "2020-01-13", "v": 1.5}\n\n{"v": 2000, "t": "2020-01-14", "a": "007", "x": []}\n',
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
        zipped({"in/log.csv": CLEAN, "__MACOSX/._log.csv": "?"}),
    ],
    ids=lambda log: str(len(log)),
)
def test_variations_give_the_clean_result(tmp_path, log):
    assert cells(from_text(tmp_path, log, value="v")) == CELLS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_their_name(tmp_path, encoding):
    with pytest.raises(tt.DataError, match="et encoding"):
        from_text(tmp_path, CLEAN.encode(encoding))
    assert cells(from_text(tmp_path, CLEAN.encode(encoding), value="v", encoding=encoding)) == CELLS


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("above", ["", "# from, the; source\n\n", "0,1,2\n"])
def test_columns_without_a_header_have_numbers(tmp_path, separator, above):
    log = (above + "#x,2020-01-13,1.5\n007,2020-01-14,2\n").replace(",", separator)
    x = from_text(tmp_path, log, modes=["0"], time="1", value="2")
    assert cells(x) == {("#x", day(13)): 1.5, ("007", day(14)): 2}


def test_a_first_row_of_0_1_2_among_small_numbers_is_data(tmp_path):
    assert from_text(tmp_path, "0 1 2\n1 0 3\n", modes=[0, 1], time=2).sum() == 2


def test_a_missing_header_is_explained(tmp_path):
    with pytest.raises(tt.DataError, match='no header, call its columns "0"'):
        from_text(tmp_path, "x,1\ny,2\n")


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ('a,t,v\nx,1,1\n"y,2,1\nz,3,1\n', "row 3: a quote"),
        ('t,v,a\n1,1,"x\n2,1,y\n3,1,"z\n', "row 2: a quote"),
        ("a,t,v\nx,1,1,5\n", "row 2: the row has 4 fields, not 3"),
        ('a,t,v\nx,1,"1,234"\n', '"1,234" may set off decimals or thousands. Set decimal'),
        ("a;t;v\nx;1;1.234\n", "Set decimal"),
        ("a;t;v\nx;1;1,5\nx;1;2,5\nx;1;3.5\n", 'row 4, column "v": "3.5"'),
        ('{"a": 1, "t": 1, "v": 1}\n[1]\n', "row 2: .* is not a JSON object"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (zipped({"1.csv": CLEAN, "2.csv": CLEAN}), "holds 2 files"),
        ("x" * 9_000_000, "a line of over"),
    ],
    ids=lambda value: str(len(value)),
)
def test_what_is_unclear_is_refused(tmp_path, log, message):
    with pytest.raises(tt.DataError, match=message):
        from_text(tmp_path, log, value="v", max_rejected=0)


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_decimal_settles_the_mark(tmp_path, decimal, value):
    assert from_text(tmp_path, "a;t;v\nx;1;1.234\n", value="v", decimal=decimal).sum() == value


def test_workbooks(tmp_path):
    events = [["A title"], ["a", "t", "v"], ["é 1", 43843, 1.5], ["007", 43844, 2000]]
    assert (
        cells(from_text(tmp_path, workbook({"notes": [["hi"]], "log": events}), "b.XLSX", value="v")) == CELLS
    )
    two = workbook({"one": events, "two": [["a", "t"], [12, 43843.5]]})
    with pytest.raises(tt.DataError, match="Set sheet"):
        from_text(tmp_path, two, "b.xlsx")
    assert cells(from_text(tmp_path, two, "b.xlsx", sheet="two")) == {("12", day(13, 12)): 1}
    with pytest.raises(tt.DataError, match="as a workbook"):
        from_text(tmp_path, CLEAN, "b.xlsx")


CELL = st.text('ab,;"\n\t é', max_size=5).map(lambda cell: f"x{cell}")


@given(
    st.lists(st.tuples(CELL, CELL, CELL), max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(15, 200),
)
def test_cells_and_lines_survive_any_cut_into_blocks(rows, separator, quoting, block):
    written = io.StringIO()
    writer = csv.writer(written, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerow("pqr")
    lines = []
    for row in rows:
        lines.append(written.getvalue().count("\n") + 1)
        writer.writerow(row)
    with tt.config(text_block_bytes=block):
        log = Text(io.BytesIO(written.getvalue().encode()), "log")
        batches = list(read_delimited(log, Wanted(["r", "p"])))
    assert [row for batch in batches for row in batch.table.to_pylist()] == [
        {"r": r, "p": p} for p, _, r in rows
    ]
    assert [line for batch in batches for line in batch.lines] == lines


@pytest.mark.parametrize("block", range(4, 24))
def test_quoted_tabs_and_line_breaks_among_tabs(tmp_path, block):
    tt.config(text_block_bytes=block)
    found = read(tmp_path / "log", ["a", "c"], 'a\tb\tc\n1\t2\t"x\ny"\n"\t"\t"z\n"\t3\n4\t5\t"6\n7\t8\t9\n')
    assert found.rows == [("1", "x\ny"), ("\t", "3"), ("4", '"6'), ("7", "9")]


@pytest.mark.parametrize("hole", [4, 2**20 + 5])
def test_the_hole_that_copytruncate_leaves_is_skipped(tmp_path, hole):
    assert read(tmp_path / "log", ["a"], bytes(hole) + b"a,t\nx,1\n")[:2] == ([("x",)], [2])
    assert read(tmp_path / "log", ["a"], bytes(hole)).rows == []
