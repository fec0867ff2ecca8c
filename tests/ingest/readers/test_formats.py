"""What holds for every format, and the ways of delimited text, Parquet and workbooks."""

import csv
import gzip
import io
import json
import lzma
import tarfile
import threading
import uuid
import zipfile
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args, get_type_hints

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import tensorthaw as tt
from tensorthaw.ingest.keywords import EventKeywords
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers import dispatch, opening
from tensorthaw.ingest.readers.dispatch import column_names, first_rows, frame_columns, is_cuttable
from tensorthaw.ingest.readers.tns import read_tns
from tensorthaw.ingest.staging.pieces import Piece
from tests.oracles.events import from_text, workbook, zipped
from tests.oracles.formats import read

ROWS = [(f"zoé{k % 3}", f"2024-03-0{1 + k}T09:00:00Z") for k in range(8)]
OBJECTS = [{"time": t, "host": a} for a, t in ROWS]


def each(line, rows=ROWS):
    return "".join(line.format(a=a, t=t) + "\n" for a, t in rows)


LINE_FORMATS = {
    "csv": "time,host,n\n" + each("{t},{a},1"),
    "quoted": "time,n,host\n" + each('"{t}",1,"{a}"'),
    "tsv": "time\tn\thost\n" + each('{t}\t1\t"{a}"'),
    "free text": "time host message\n" + each("{t} {a} it's \"so, far"),
    "json": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS),
    "zeek": "#separator \\x09\n#fields\ttime\thost\tn\n"
    + each("{t}\t{a}\t-", ROWS[:3])
    + "#close\tx\n#separator \\x09\n#fields\thost\ttime\tn\n"
    + each("{a}\t{t}\t-", ROWS[3:]),
    "iis": "#Software: Microsoft Internet Information Services 10.0\n#Fields: time host n\n"
    + each("{t} {a} -"),
    "syslog": each("{t} {a} cron[1]: ran"),
}
DOCUMENTS = {
    "array": json.dumps(OBJECTS, indent=1),
    "records": "\n".join(json.dumps({"n": [[]], "Records": OBJECTS[k : k + 2]}) for k in range(0, 8, 2)),
    "stream": "\n".join(json.dumps(row, indent=1) for row in OBJECTS),
}
COLUMNS = ["host", "time"]


@pytest.mark.parametrize("kind", [*LINE_FORMATS, *DOCUMENTS])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_two_pieces_cut_at_any_line_give_the_whole(tmp_path, kind, pack):
    tt.config(text_block_bytes=50)
    content = (LINE_FORMATS | DOCUMENTS)[kind].replace("\n", "\r\n").encode()
    whole = read(path := tmp_path / "log", COLUMNS, pack(content))
    assert (whole.rows, whole.broken) == (ROWS, [])
    cuts = [at + 1 for at, code in enumerate(content) if code == ord("\n")]
    for line, cut in enumerate(cuts, 1):
        one, other = (read(path, COLUMNS, piece=piece) for piece in (Piece(0, cut), Piece(cut, None, line)))
        assert (one.rows + other.rows, one.lines + other.lines) == (ROWS, whole.lines)
    options = EventOptions.of(modes="host", time="time")
    assert is_cuttable(str(path), options) == (kind not in (*DOCUMENTS, "zeek", "iis"))


@pytest.mark.parametrize("kind", LINE_FORMATS)
def test_a_last_line_cut_anywhere_is_marked_and_is_whole_or_broken(tmp_path, kind):
    content = LINE_FORMATS[kind].encode()
    last, emptied = content.count(b"\n"), [*ROWS[:-1], ("", ROWS[-1][1])]
    for cut in range(content.rindex(b"\n", 0, -1) + 2, len(content)):
        found = read(tmp_path / "log", COLUMNS, content[:cut])
        assert found.unended == [last]
        assert (found.rows, found.broken) in ((ROWS[:-1], [last]), (ROWS, []), (emptied, []))
    assert found.rows == ROWS


def test_a_row_that_is_cut_inside_a_quoted_line_break_waits_but_a_stray_quote_does_not(tmp_path):
    found = read(tmp_path / "log", ["a", "b"], 'a,b\n1,x\n2,"y\nand')
    assert found == ([("1", "x")], [2], [3], [3])
    with pytest.raises(tt.DataError, match="row 2: a quote"):
        read(tmp_path / "log", ["a", "b"], 'a,b\n1,"x\n2,y\n3,z')
    assert read(tmp_path / "log", ["who", "when"], "who,wh") == ([], [], [1], [1])
    assert read(tmp_path / "x.tns", ["0", "2"], "1 1 2\n2 1") == ([(1, 2)], [1], [2], [2])
    cut = "a,b\n1,x\n2,y".encode("utf-16")[:-1]
    assert read(tmp_path / "log", ["a"], cut, encoding="utf-16") == ([("1",)], [2], [3], [3])


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.xlsx", "x.tns", "log.gz"])
def test_an_empty_file_has_no_rows(tmp_path, name):
    assert read(tmp_path / name, ["a"], gzip.compress(b"") if name == "log.gz" else b"") == ([], [], [], [])
    assert column_names(str(tmp_path / name)) == []


def test_an_empty_object_has_no_rows(s3):
    s3.fs.pipe(f"{s3.url}/log.csv", b"")
    assert read(f"{s3.url}/log.csv", ["a"]) == ([], [], [], [])


@pytest.mark.parametrize("kind", [*LINE_FORMATS, *DOCUMENTS])
def test_any_choice_of_columns_has_every_row(tmp_path, kind):
    path = tmp_path / "log"
    assert len(read(path, [], (LINE_FORMATS | DOCUMENTS)[kind]).lines) == len(ROWS)
    assert read(path, ["time"]).rows == [(t,) for _, t in ROWS]
    assert [cell or "" for (cell,) in read(path, ["no"], optional=["no"]).rows] == [""] * len(ROWS)
    assert read(path, ["who", "Time"], aliases={"who": ["user", "HOST"]}).rows == ROWS
    assert first_rows(str(path), 3).select(COLUMNS).to_pylist() == OBJECTS[:3]


def test_a_table_with_both_names_of_a_column_takes_the_filled_one(tmp_path):
    found = read(tmp_path / "log", ["new"], "old,new\na,\n,b\nc,d\n", aliases={"new": ["old"]})
    assert found.rows == [("a",), ("b",), ("d",)]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('a\tb\n1\t"red\n2\tplain\n3\t5"\n', [("1", '"red'), ("2", "plain"), ("3", '5"')]),
        ('a\tb\n1\t"red" shoes\n2\t"x ""y"""\n', [("1", '"red" shoes'), ("2", 'x "y"')]),
        ('a\tb\n"1\tx\n2\ty\n', [('"1', "x"), ("2", "y")]),
        ('a\tb\n1\t"two\nlines"\n2\t"a\ttab"\n', [("1", "two\nlines"), ("2", "a\ttab")]),
        ('a,b\n1,"Jo \\"J\\", Ng"\n2,"5\\""\n', [("1", 'Jo "J", Ng'), ("2", '5"')]),
        ('a,b\n1,"x\\\\y \\"z\\""\n', [("1", 'x\\y "z"')]),
        ('a,b\n"C:\\in\\","x"\n', [("C:\\in\\", "x")]),
        ("a::b\nx:y::1,2\n", [("x:y", "1,2")]),
        ("a,b\n1,x\n\ufeffa,b\n2,b\na,a\n", [("1", "x"), ("2", "b"), ("a", "a")]),
        ('"a","b"\n1,x\n"a","b"\n2,"y\nz"\n', [("1", "x"), ("2", "y\nz")]),
        ('"a" "b"\n"2" 1 "x y"\n"1" 2 "z"\n', [("1", "x y"), ("2", "z")]),
        ('a,b\n1,"Jo \\"J\\"\nNg"\n2,"x\n\\"y\\""\n', [("1", 'Jo "J"\nNg'), ("2", 'x\n"y"')]),
        ("a,b\n1,5,x\n2,6,y\n", [("5", "x"), ("6", "y")]),
        ("a,b,comment\n1,x,well, yes\n2,y,no\n", [("1", "x"), ("2", "y")]),
        ('a b message\n1 "x y" a "b\n2 z\n3 z c d e\n', [("1", "x y"), ("2", "z"), ("3", "z")]),
    ],
    ids=range(15),
)
def test_delimited_text_as_programs_write_it(tmp_path, content, rows):
    found = read(tmp_path / "log", ["a", "b"], content)
    assert (found.rows, found.broken) == (rows, [])


def test_text_without_a_header(tmp_path):
    path = tmp_path / "log"
    assert read(path, ["0", "2"], "1::10::2024-03-01 09:00\n").rows == [("1", "2024-03-01 09:00")]
    assert read(path, ["0", "2"], "fe80::1 fe80::2 5\n").rows == [("fe80::1", "5")]
    for separator in ", \t":
        assert read(path, ["1"], f"fe80::1{separator}a::b::c\n").rows == [("a::b::c",)]
    assert read(path, ["1"], "1::Up, Up::a|b\n2::Big::a\n").rows == [("Up, Up",), ("Big",)]
    log = '9 ann signed in\n10 bob said "no\n11 cy left, at last, for good\n12\n'
    assert read(path, ["0", "1"], log)[:3] == ([("9", "ann"), ("10", "bob"), ("11", "cy")], [1, 2, 3], [4])
    assert read(path, ["1"], "x<>y,z\n", separator="<>").rows == [("y,z",)]


def test_extra_cells_that_may_be_anywhere_break_their_row(tmp_path):
    assert read(tmp_path / "log", ["city"], "city state\nNew York NY\nReno NV\n").broken == [2]
    with pytest.raises(tt.DataError, match="row 3 is the header again, in another order"):
        read(tmp_path / "log", ["t", "a"], "t,a,b\n1,x,y\nt,b,a\n2,y,x\n")


def test_odd_lines_among_plain_ones_keep_their_numbers(tmp_path):
    lines = ["a,b,c", *(f'{k},"x,{k}",z' for k in range(2, 60))]
    lines[9], lines[19], lines[29], lines[39], lines[49] = "", ",,", "30", '40,"x,40"', '50,"x,50",z,z'
    found = read(tmp_path / "log", ["a", "b"], "\n".join(lines) + "\n")
    kept = [k for k in range(2, 60) if k not in (10, 20, 30, 50)]
    assert found == ([(str(k), f"x,{k}") for k in kept], kept, [30, 50], [])


@pytest.mark.parametrize("options", ["", ", escape '\\'", ", delimiter '\t'", ", force_quote *"])
def test_what_duckdb_writes(tmp_path, options):
    duckdb = pytest.importorskip("duckdb")
    cells = ['say "hi", you', '"', "a\tb", "é", "x,y", 'end"']
    table = pa.table({"a": list("123456"), "b": cells})
    duckdb.from_arrow(table).query("t", f"copy t to '{tmp_path / 'log'}' (format csv {options})")
    assert read(tmp_path / "log", ["a", "b"]).rows == list(zip("123456", cells, strict=True))


def test_parquet_and_frames_by_dotted_names(tmp_path):
    ids = [uuid.UUID(int=k * 2**100 + 255) for k in (1, 2, 1)]
    actors = [{"login": "ann", "org": {"id": 7}}, None, {"login": "bob", "org": None}]
    table = pa.table({"actor": actors, "x.y": ["p", "q", "r"], "raw": [b"text", b"\xff\0", None]})
    names = ["actor.login", "actor.org.id", "x.y", "raw"]
    expected = [("ann", 7, "p", "text"), (None, None, "q", "ff00"), ("bob", None, "r", None)]
    for frame in (table, pd.DataFrame(table.to_pylist())):
        assert [tuple(row.values()) for row in frame_columns(frame, names, "it").to_pylist()] == expected
    duckdb = pytest.importorskip("duckdb")
    table = table.append_column("id", pa.array(map(str, ids)))
    query = (
        f"copy (select * replace (id::uuid as id), '[1]'::json as j from t) to '{tmp_path / 'log.parquet'}'"
    )
    duckdb.from_arrow(table).query("t", query)
    assert read(tmp_path / "log.parquet", names).rows == expected
    assert read(tmp_path / "log.parquet", ["id", "j"]).rows == [(str(each), "[1]") for each in ids]


def test_int96_is_an_instant_of_any_year(tmp_path):
    times = [datetime(2024, 3, 4, 12), datetime(9999, 12, 31)]
    parquet.write_table(
        pa.table({"t": times}), tmp_path / "log", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read(tmp_path / "log", ["t"]).rows == [(each.replace(tzinfo=UTC),) for each in times]


@pytest.mark.parametrize("name", ["b.jsonl", "b.xlsx"])
def test_typed_numbers_are_not_parsed_again(tmp_path, name):
    rows = [["a", "t", "v"], ["x", "2024-03-01", 1.234], ["x", "2024-03-01", "0,5"]]
    objects = "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])
    content = workbook({"log": rows}) if name == "b.xlsx" else objects
    assert from_text(tmp_path, content, name, value="v").sum() == pytest.approx(1.734)


def with_cell(cell):
    with zipfile.ZipFile(io.BytesIO(workbook({"log": [["a", "t"], ["x", "1"]]}))) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    row = f'<row r="1048576">{cell}</row></sheetData>'
    return zipped({name: part.replace("</sheetData>", row) for name, part in parts.items()})


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        (
            "b.xlsx",
            lambda: with_cell('<c r="AZ1048576" t="str"><v> </v></c>'),
            "the limit for a file of its size",
        ),
        ("b.xlsx", lambda: with_cell('<c r="XFD1048576"><v>1</v></c>'), "limit"),
        ("b.xlsx", lambda: with_cell("<c/>" * 5 + "<c><v>1</v></c>"), "the limit for a file of its size"),
        ("log.gz", lambda: gzip.compress(b"a,t\n" + b"\n" * 6_000_000), "4,000,000 blank lines"),
        ("log.gz", lambda: gzip.compress(b"a,t\n" + b",\n" * 6_000_000), "4,000,000 blank lines"),
        ("log.gz", lambda: gzip.compress(b"a,t\n" + b"x\n" * 6_000_000), "max_rejected"),
        ("log.gz", lambda: gzip.compress(b'{"a":1,"t":1}\n' + b"x\n" * 6_000_000), "max_rejected"),
        ("log.gz", lambda: gzip.compress(b"#fields\ta\tt\n" * 10**6), "100,000 lines"),
    ],
    ids=["blank cell", "last cell", "unnumbered", "empty", "separators", "short", "json", "fields"],
)
def test_a_small_file_that_holds_much_of_nothing_is_refused(tmp_path, name, content, limit):
    with pytest.raises(tt.DataError, match=limit):
        read(tmp_path / name, ["a", "t"], content())


def test_a_far_cell_with_only_a_style_is_no_cell(tmp_path):
    assert read(tmp_path / "b.xlsx", ["a"], with_cell('<c r="AZ1048576" s="1"/>')).rows == [("x",)]


@pytest.mark.parametrize("content", [f"1 {10**18} 2\n", "1 1e30 2\n", f"2\n2 {10**18}\n1 1 1\n"])
def test_a_huge_index_names_the_limit(tmp_path, content):
    (tmp_path / "x.tns").write_text(content)
    with pytest.raises(tt.DataError, match="limit of 9,007,199,254,740,992"):
        read_tns(tmp_path / "x.tns")


@pytest.mark.parametrize("length", [True, False])
def test_a_server_without_ranges(tmp_path, monkeypatch, length):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(opening, "_READ_AHEAD", 16)
    written = io.StringIO()
    csv.writer(written).writerows([("a", "t"), *ROWS])
    parquet.write_table(pa.table(list(zip(*ROWS, strict=True)), ["a", "t"]), stored := io.BytesIO())
    files = {"/log.csv.gz": gzip.compress(written.getvalue().encode()), "/log.parquet": stored.getvalue()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in files else 404)
            if length:
                self.send_header("Content-Length", len(files.get(self.path, b"")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for name in files:
                url = f"http://127.0.0.1:{server.server_port}{name}"
                assert tt.ingest_events(url, tmp_path / name[1:], modes="a", time="t").sum() == len(ROWS)
        finally:
            server.shutdown()


def test_a_cell_more_in_each_row_is_a_row_name_only_if_the_times_show_it(tmp_path):
    named = from_text(tmp_path, "a\tt\nMazda\tx\t2024-03-01\nFiat\ty\t2024-03-02\n")
    assert list(named.coords["a"]) == ["x", "y"]
    for log in (
        "a\tt\nu1\t2024-03-01\t2025-01-01\nu2\t2024-03-02\t2025-01-01\n",
        '"id","a","t"\n"1","x","2024-03-01","ok"\n"2","y","2024-03-02","ok"\n',
    ):
        with pytest.raises(tt.DataError, match=r"Either the first.*or the last"):
            from_text(tmp_path, log)


def test_rows_that_were_taken_to_end_in_free_text_are_counted(tmp_path, caplog):
    from_text(tmp_path, "t,a,comment\n" + "1,Smith, John,ok\n" * 3 + "2,Lee,ok\n")
    assert "3 rows have more fields than the header" in caplog.text


def test_the_csv_module_keeps_its_own_limit(tmp_path):
    before = csv.field_size_limit()
    assert len(read(tmp_path / "log", ["a"], f'a,b\n"{"x" * 200_000}\n",1\n').rows[0][0]) == 200_001
    assert csv.field_size_limit() == before


def test_a_tar_archive_is_named(tmp_path):
    (tmp_path / "log.csv").write_text("a,t\nx,1\n")
    with tarfile.open(tmp_path / "log.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "log.csv", "log.csv")
    with pytest.raises(tt.DataError, match="is a tar archive"):
        read(tmp_path / "log.tar.gz", ["a"])


def test_text_as_polars_holds_it(tmp_path):
    views = pa.array(["x", "y"], pa.string_view())
    table = pa.table({"a": views, "t": pa.array(["2024-03-01"] * 2, views.type)})
    table = table.append_column("b", pa.DictionaryArray.from_arrays(pa.array([1, 1], pa.uint32()), views))
    table = table.append_column("c", pa.StructArray.from_arrays([views], ["d"]))
    x = tt.ingest_events(table, tmp_path / "s", modes=["a", "b", "c.d"], time="t", where={"b": "y"})
    assert [list(x.coords[mode]) for mode in x.dims[:3]] == [["x", "y"], ["y"], ["x", "y"]]


def test_every_name_of_a_format_has_a_reader():
    names = {name for form in dispatch.FORMATS for name in form.names}
    for annotation in (
        EventOptions.model_fields["format"].annotation,
        get_type_hints(EventKeywords)["format"],
    ):
        assert set(get_args(get_args(annotation)[0])) == names


def test_a_tns_file_opens_under_any_compression(tmp_path):
    (tmp_path / "x.tns.xz").write_bytes(lzma.compress(b"1 2 3.5\n"))
    assert tt.open_tensor(tmp_path / "x.tns.xz").sum() == 3.5
