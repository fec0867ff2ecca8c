import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.ingest.readers.text import expressions
from tests.oracles.events import cells, day, from_text
from tests.oracles.formats import read

COMMON = '203.0.113.9 - ann [13/Jan/2020:09:15:00 -0100] "GET /a?b=\\"c HTTP/1.1" 200 512'
COMBINED = COMMON + ' "-" "Some \\"agent\\" 1.0"'


@pytest.fixture(params=["kernel", "re2"])
def _either_matcher(request, monkeypatch):
    monkeypatch.setattr(expressions, "_WORTH_COMPILING", 1 if request.param == "kernel" else 10**9)


@pytest.mark.usefixtures("_either_matcher")
def test_access_logs(tmp_path):
    path, names = tmp_path / "log", ["ip", "user", "time", "method", "path", "status", "bytes"]
    row = ("203.0.113.9", "ann", "13/Jan/2020:09:15:00 -0100", "GET", '/a?b=\\"c', "200", "512")
    for line in (COMMON, COMBINED, COMBINED + ' "10.0.0.1, 10.0.0.2" rt=0.1', "example.org:80 " + COMBINED):
        assert read(path, names, line + "\n").rows == [row]
    assert read(path, ["remote_addr", "Referer", "user-agent"]).rows == [(row[0], "", 'Some \\"agent\\" 1.0')]
    probe = '2001:db8::1 - - [13/Jan/2020:09:15:00 +0000] "\\x16\\x03 é" 400 -\n'
    assert read(path, ["user", "method", "request", "bytes"], probe).rows == [("", "", "\\x16\\x03 é", "0")]
    assert read(path, ["0", "3", "6"], COMMON + "\n").rows == [(row[0], row[2], "200")]
    assert read(path, ["3", "4"]).rows == [tuple(row[2].split())]


@pytest.mark.usefixtures("_either_matcher")
def test_a_line_cut_anywhere_is_one_broken_row(tmp_path):
    for cut in range(1, len(COMBINED)):
        content = "\n".join([*[COMBINED] * 10, COMBINED[:cut], COMBINED, ""])
        found = read(tmp_path / "log", ["ip", "status"], content)
        assert (len(found.rows), found.broken) == (11, [11])


@pytest.mark.usefixtures("_either_matcher")
def test_syslog(tmp_path):
    log = """Jan  3 09:15:00 web1 sshd[81]: Accepted key: for "ann
<13>Jan 13 09:15:01 web1 kernel: [1.5] up
2020-01-13T09:15:02.5+01:00 web2 postfix/smtpd[7]: lost
Jan 13 09:15:03 web2 last message repeated 2 times
<165>1 2020-01-13T09:15:04Z db app - ID47 [x@1 a="\\]"][y@1] \ufeffdone
<165>1 2020-01-13T09:15:05Z db - 9 - -
Jan 13 09:
"""
    assert read(tmp_path / "log", ["time", "host", "program", "pid", "message"], log)[::2] == (
        [
            ("Jan  3 09:15:00", "web1", "sshd", "81", 'Accepted key: for "ann'),
            ("Jan 13 09:15:01", "web1", "kernel", "", "[1.5] up"),
            ("2020-01-13T09:15:02.5+01:00", "web2", "postfix/smtpd", "7", "lost"),
            ("Jan 13 09:15:03", "web2", "", "", "last message repeated 2 times"),
            ("2020-01-13T09:15:04Z", "db", "app", "", "done"),
            ("2020-01-13T09:15:05Z", "db", "", "9", ""),
        ],
        [7],
    )


def test_bytes_that_are_no_text_spoil_only_their_line(tmp_path):
    line = COMBINED.encode() + b"\n"
    content = b"\0" * 99 + line * 2 + line.replace(b"Some", b"\xff\xfe") + b"\0" * 9 + line
    assert read(tmp_path / "log", ["ip"], content)[:3] == ([("203.0.113.9",)] * 3, [1, 2, 4], [3])
    assert read(tmp_path / "log", ["ip"], encoding="latin-1").lines == [1, 2, 3, 4]
    assert read(tmp_path / "log", ["a"], b"#fields\ta\tb\n\xe9\t1\nx\t2\n")[:3] == ([("x",)], [3], [2])


def test_a_table_whose_rows_look_like_syslog_keeps_its_header(tmp_path):
    content = (
        "when who what\n" + "2020-01-13T09:15:00Z ann note:\n" * 2 + "2020-01-13T09:15:00Z ann note: \n" * 9
    )
    assert read(tmp_path / "log", ["who"], content).rows == [("ann",)] * 11


def test_zeek_agrees_with_duckdb(shared):
    duckdb = pytest.importorskip("duckdb")
    path = shared / "zeek_conn.log"
    theirs = f"read_csv('{path}', delim='\t', comment='#', header=false, all_varchar=true, nullstr='-')"
    expected = duckdb.sql(f"select #1, #3, coalesce(#8, '') from {theirs}").fetchall()
    assert len(expected) == 360
    assert read(path, ["ts", "id.orig_h", "service"]).rows == expected


def test_fields_may_change_and_a_short_row_is_broken(tmp_path):
    log = '#separator \\x7c\n#unset_field|?\n#fields|ts|a|b\n1|?|"\n2|x\n#fields|a|ts\n-|3\n#close|never\n'
    assert read(tmp_path / "log", ["ts", "a"], log)[:3] == ([("1", ""), ("3", "-")], [4, 7], [5])
    with pytest.raises(tt.DataError, match='no column "b"'):
        read(tmp_path / "log", ["b"])
    assert read(tmp_path / "log", ["b"], optional=["b"]).rows == [('"',), (None,)]


@pytest.mark.parametrize("separator", " \t")
def test_the_times_of_iis_are_in_utc_whatever_the_zone(tmp_path, separator):
    rows = "2020-01-13 09:00:00 /a\n".replace(" ", separator)
    log = f"#Version: 1.0\r\n#Fields: date time cs-uri-stem\r\n{rows}#Date: 2020-01-13\r\n{rows}"
    for zone in (None, "Asia/Tokyo"):
        options = {"modes": "cs-uri-stem", "time": ["date", "time"], "resolution": "1h", "timezone": zone}
        assert cells(from_text(tmp_path, log, **options)) == {("/a", day(13, 9)): 2}


def test_logs_are_ingested_with_no_preparation(tmp_path):
    x = from_text(tmp_path, COMBINED + "\n", modes="ip", time="time", value="bytes", resolution="1h")
    assert cells(x) == {("203.0.113.9", day(13, 10)): 512}
    x = from_text(
        tmp_path, "Jan 13 09:15:00 web1 cron: x\n", modes="host", time="time", year=2020, resolution="1h"
    )
    assert cells(x) == {("web1", day(13, 9)): 1}


@pytest.mark.usefixtures("_either_matcher")
def test_a_pattern_of_ones_own(tmp_path):
    log, path = "[5] (INFO) ann in\n\n  at line 3\nx [6] (WARN) zoé out\n", tmp_path / "log"
    for pattern in (r"\[(?P<t>\d+)\] \((INFO|WARN)\) (?<a>[^ (]+)", r"(?i)(?P<t>\d)\b.*[(]\w+\) (?P<a>\pL+)"):
        assert read(path, ["t", "a"], log, pattern=pattern)[:3] == ([("5", "ann"), ("6", "zoé")], [1, 4], [3])
    assert read(path, ["a"], "a" * 50_000 + "\n", pattern="^(?P<a>(a+)+)b").broken == [1]
    for pattern in (r"(\d+)", r"(?P<t>\d+)(?=x)", "(?P<t>", "(?P<t>a)(?P<t>b)"):
        with pytest.raises(tt.ConfigError, match="pattern is"):
            read(path, ["t"], pattern=pattern)


REPEATS = st.sampled_from(["", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,2}", "{0,3}", "{2,}"])
PATTERNS = st.recursive(
    st.tuples(st.sampled_from(["a", "b", ".", "[^a]", r"\s", r"\w", "é"]), REPEATS).map("".join),
    lambda inner: (
        st.tuples(inner, st.sampled_from(["", "", "|", "$|"]), inner).map("".join)
        | st.tuples(st.sampled_from(["(", "(?P<g>"]), inner, st.just(")"), REPEATS).map("".join)
    ),
    max_leaves=6,
)


@given(PATTERNS, PATTERNS, st.lists(st.text("ab é", max_size=6), min_size=8, max_size=8))
def test_the_kernel_finds_what_re2_finds(first, second, lines):
    numbers = iter(range(99))
    pattern = re.sub("<g>", lambda _: f"<g{next(numbers)}>", f"(?P<g>{first})(?P<g>{second})")
    found = []
    for threshold in (1, 99):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(expressions, "_WORTH_COMPILING", threshold)
            expression = expressions.Expression(pattern, expressions.group_names(pattern))
            passes = list(expression.passes(pa.array([line + "\n" for line in lines])))
        pairs = (zip(rows, pa.table(groups).to_pylist(), strict=True) for groups, rows in passes)
        found.append({row: groups for some in pairs for row, groups in some})
    assert found[0] == found[1]


@pytest.mark.usefixtures("_either_matcher")
def test_odd_clients_and_users(tmp_path):
    odd = [COMBINED.replace("ann", "jo doe"), COMBINED[6:], COMBINED[:9] + COMBINED, COMBINED[:14] + COMBINED]
    found = read(tmp_path / "log", ["ip", "user"], "\n".join([*odd, *[COMBINED] * 40, ""]))
    assert (found.rows[0], found.broken) == (("203.0.113.9", "jo doe"), [2, 3, 4])
    assert read(tmp_path / "log", ["ip"], COMBINED[10:] + "\n").rows == [("9",)]  # clients may be numbered


def test_other_forms_of_server_logs(tmp_path):
    log = "-- Boot 4f2a --\nMar  4 2024 09:00:00 fw1 %ASA-6-3: Built\nMar  4 09:00:01 cron[7]: ran\n"
    found = read(tmp_path / "log", ["host", "program"], log)
    assert (found.rows, found.broken) == ([("fw1", "%ASA-6-3"), ("", "cron")], [])
    iso = COMMON.replace("13/Jan/2020:09:15:00 -0100", "2020-01-13T09:15:00-01:00")
    spaced = {"modes": "0", "time": ["3", "4"], "time_format": "[%d/%b/%Y:%H:%M:%S %z]"}
    for line, options in ((iso, {"modes": "ip", "time": "time"}), (COMMON, spaced)):
        x = from_text(tmp_path, line + "\n", resolution="1h", **options)
        assert cells(x) == {("203.0.113.9", day(13, 10)): 1}


def test_a_value_that_zeek_leaves_unset_adds_nothing(tmp_path):
    assert from_text(tmp_path, "#fields\tt\ta\tv\n" + "1\tx\t-\n" * 30 + "2\tx\t5\n", value="v").sum() == 5


@pytest.mark.usefixtures("_either_matcher")
@pytest.mark.parametrize("word", [r"\w+", r"[\w-]+", r"\w+\W?"])
def test_a_word_has_letters_of_any_script(tmp_path, word):
    names = ["José", "Josè", "ann_1", "Ζωή"]
    found = read(tmp_path / "log", ["a"], "".join(f"1 {name}\n" for name in names), pattern=f" (?P<a>{word})")
    assert [name for (name,) in found.rows] == names
