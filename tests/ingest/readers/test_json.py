import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tests.oracles.formats import read

pytestmark = pytest.mark.quick

KEYS = st.sampled_from(["a", "b", "ab", "é/", ""])
SCALARS = st.none() | st.booleans() | st.integers() | st.text('x"\\/\n{}[],: é€😀\x01', max_size=6)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=6
)
OBJECTS = st.lists(st.dictionaries(KEYS, VALUES), max_size=4)
PATHS = ["a", "a.b", "a.b.a", "ab.é/", "é/"]


def cell(value, path, **style):
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, **style)


def lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


@given(OBJECTS, st.booleans(), st.sampled_from(["lines", "array", "records"]), st.integers(1, 80))
def test_values_are_those_that_the_json_module_wrote(tmp_path_factory, objects, escaped, form, block):
    objects, style = [dict.fromkeys(["first", *PATHS]), *objects], {"ensure_ascii": escaped}
    content = {
        "lines": "".join(json.dumps(each, **style) + "\n" for each in objects),
        "array": json.dumps(objects, **style),
        "records": json.dumps({"about": {"Records": [1]}, "Records": objects, "more": ["x"]}, **style),
    }[form]
    with tt.config(text_block_bytes=block):
        found = read(tmp_path_factory.mktemp("log") / "log", PATHS, content, optional=PATHS)
    assert found.rows == [tuple(cell(each, path, **style) for path in PATHS) for each in objects]


def test_a_line_is_broken_where_the_json_module_refuses_it(tmp_path):
    good = '{"a": [1.5e-3, {"b": null}, true, []], "c": "\\u00e9\\n", "d": {}, "e": -Infinity}'
    marks = ["", *'"{}[],:\\x-. ']
    changed = [
        good[:at] + mark + good[at + cut :] for at in range(len(good)) for mark in marks for cut in (0, 1)
    ]
    written = [good, *changed, *(good[:at] for at in range(1, len(good))), '{"a":' * 1000 + "1" + "}" * 999]

    def is_object(line):
        try:
            return isinstance(json.loads(line), dict)
        except (ValueError, RecursionError):
            return False

    found = read(tmp_path / "log", ["c"], "\n".join(written) + "\n")
    assert found.broken == [at for at, line in enumerate(written, 1) if not is_object(line)]


def test_numbers_and_odd_strings(tmp_path):
    values = ["17", "17.0", "1.10", "100", "1e10", '"17.0"', str(10**30), '"\\ud800"', '"a\\/b"']
    found = read(tmp_path / "log", ["id.orig_h"], "".join(f'{{"id.orig_h":{each}}}\n' for each in values))
    assert [row[0] for row in found.rows] == [
        *["17", "17", "1.10", "100", "1e10", "17.0", str(10**30), "\\ud800", "a/b"]
    ]


@pytest.mark.parametrize("form", ["false", "true"])
def test_what_duckdb_writes(tmp_path, form):
    duckdb = pytest.importorskip("duckdb")
    rows = "select {login: 'é\"' || k % 7, ids: [k]} as actor, k / 8 + 0.01 as v from range(500) t(k)"
    duckdb.sql(f"copy ({rows}) to '{tmp_path / 'log'}' (format json, array {form})")
    found = read(tmp_path / "log", ["actor.login", "v"]).rows
    assert [(a, float(v)) for a, v in found] == duckdb.sql(f"select actor.login, v from ({rows})").fetchall()


def test_documents(tmp_path):
    path = tmp_path / "log"
    assert read(path, ["a"], '{"count": 2,\n "data": [{"a": 1}, 5, {"a": 2}]}')[:3] == (
        [("1",), ("2",)],
        [1, 3],
        [2],
    )
    assert read(path, ["a"], '{"items": [{"b": 5}], "a": 1}\n').rows == [("1",)]
    assert read(path, ["a", "t"], '{"t": 9, "items": [{"a": 5, "t": 1}]}').rows == [("5", "1")]
    assert read(path, ["a"], '{"a": 1}{"a": 2} {"a": 3}').rows == [("1",), ("2",), ("3",)]
    assert read(path, ["a.b"], lines([{"a": {"b": 1}}] + [{"a": None}] * 2)).rows == [("1",), ("",), ("",)]
    assert read(path, ["a"], '{"Records": []}').rows == read(path, ["a"], "[]").rows == []
    with pytest.raises(tt.DataError, match=r"after record 1\. Is it cut short"):
        read(path, ["a"], '{"Records": [{"a": 1}, {"a"')
    assert read(path, ["a"], '{"errors": [], "data": [{"a": 1}]}').rows == [("1",)]
    assert read(path, ["actor"], '[{"actor": null}, {"actor": {"id": 1}}]').rows == [("",), ('{"id": 1}',)]
    with pytest.raises(tt.DataError, match=r'no column "who"\. Its columns are "actor.id"'):
        read(path, ["who"])


@pytest.mark.parametrize(("before", "after"), [(1, 999), (500, 500), (2, 2)])
def test_a_key_that_is_renamed_stops_unless_it_has_an_alias(tmp_path, before, after):
    tt.config(text_block_bytes=999)
    path, content = (
        tmp_path / "log",
        lines([{"t": 1, "user": "x"}] * before + [{"t": 2, "login": "y"}] * after),
    )
    with pytest.raises(tt.DataError, match=f'row {before + 1}: .*"user".*"login".*set aliases'):
        read(path, ["t", "user"], content)
    if before > 1:
        with pytest.raises(tt.DataError, match="renamed"):
            read(path, ["t", "login"])
    assert read(path, ["user"], aliases={"user": ["login"]}).rows == [("x",)] * before + [("y",)] * after
    assert read(path, ["user"], optional=["user"]).rows == [("x",)] * before + [("",)] * after


@pytest.mark.parametrize(
    "objects",
    [
        [{"t": 1, "user": "x"}, {"t": 1, "job": "y"}] * 50 + [{"t": 1, "job": "y"}] * 3,
        [{"t": 1, "user": "x"}] * 50 + [{"t": 1}] * 50,
        [{"t": 1, "user": "x"}] * 50 + [{"t": 1, "signal": 15, "reason": "stop"}] * 3,
    ],
    ids=["mixed", "dropped", "shutdown"],
)
def test_a_key_that_some_rows_lack_is_no_renaming(tmp_path, objects):
    assert read(tmp_path / "log", ["user"], lines(objects)).rows == [
        (row.get("user", ""),) for row in objects
    ]


@pytest.mark.parametrize("later", [{"a": "x"}, {"a": {"id": None}, "user": "x"}])
def test_a_key_that_gives_way_in_another_form_stops(tmp_path, later):
    with pytest.raises(tt.DataError, match=r"row 51: .*aliases"):
        read(tmp_path / "log", ["a.id"], lines([{"a": {"id": 1}}] * 50 + [later] * 90))


def test_a_key_may_first_occur_far_down(tmp_path):
    found = read(tmp_path / "log", ["t", "a"], lines([{"t": 1}] * 20_000 + [{"t": 1, "a": "x"}]))
    assert found.rows[-2:] == [("1", ""), ("1", "x")]
