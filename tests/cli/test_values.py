"""Flags that take a list or a mapping."""

import json
import random
import shlex

import pytest

from tensorthaw.cli.arguments import parse
from tensorthaw.errors import ConfigError

pytestmark = pytest.mark.quick


def given(words):
    return vars(parse(["ingest", "f", "--out", "s", *words]))


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("""--where 'km={"min":1000}'""", {"km": {"min": 1000}}),
        ("--where 'km={min: 1, max: 2},a=x'", {"km": {"min": 1, "max": 2}, "a": "x"}),
        ("--where 'km={min: 1}' --where 'km={max: 2}'", {"km": {"min": 1, "max": 2}}),
        ("""--where '{"a": ["x", "y"]}' --where b=007""", {"a": ["x", "y"], "b": "007"}),
        ("--where a=x,y,b=1.10,a=z", {"a": ["x", "y", "z"], "b": "1.10"}),
        ("""--where "a=[O'Hare, x],b=[D'Arc]" """, {"a": ["O'Hare", "x"], "b": ["D'Arc"]}),
        (
            """--where 'a="x, y","b, c=z","d=e"=f,g="[h]",i='""",
            {"a": "x, y", "b, c": "z", "d=e": "f", "g": "[h]", "i": None},
        ),
        ("--where url=/?a=b", {"url": "/?a=b"}),
        ("--aliases a=b,a=c", {"a": ["b", "c"]}),
        ("--names 'a={table: t.csv, id: k}'", {"a": {"table": "t.csv", "id": "k"}}),
        ("--ordered lat=0.5,lon", {"lat": "0.5", "lon": None}),
        ("--ordered lat,lon", ["lat", "lon"]),
        ("""--top '{"a": 5}'""", {"a": 5}),
        ("""--modes '["a", "b, c"]'""", ["a", "b, c"]),
        ("--modes '[id],[b]'", ["[id]", "[b]"]),
        ("--shared-labels false", False),
    ],
)
def test_a_flag_takes_its_settings_structure(line, value):
    words = shlex.split(line)
    assert given(words)[words[0][2:].replace("-", "_")] == value


def test_any_text_survives_as_json():
    rng = random.Random(0)
    for _ in range(100):
        cells = ["".join(rng.choices("a \"'\\,=[]{}:#", k=rng.randrange(6))) for _ in range(2)]
        where = {"a": {"only": cells}, "b": cells}
        for text in (json.dumps(where), ",".join(f"{name}={json.dumps(it)}" for name, it in where.items())):
            assert given(["--where", text])["where"] == where


@pytest.mark.parametrize("text", ["km={min: 1", "km={min: 1}x", "km={min: 1},km=3", "{a: !!python/none x}"])
def test_a_broken_structure_is_refused_and_not_taken_for_a_label(text):
    with pytest.raises(ConfigError, match="--where"):
        given(["--where", text])
