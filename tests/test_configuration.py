import re
from pathlib import Path

import pytest

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.configuration import Config, limits


def test_a_change_reaches_every_task_and_ends_with_its_block(everywhere):
    def seen():
        with tt.config(task_bytes=7):
            inside = engine.map(lambda _: limits().task_bytes, range(3))
            inside += engine.map_threads(lambda _: limits().task_bytes, range(3))
        return inside, engine.map(lambda _: limits(), range(3))

    assert everywhere(seen) == [([7] * 6, [Config()] * 3)] * 4


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"task_byts": 1}, 'Did you mean "task_bytes"'),
        ({"run_rows": 0}, "at least 1"),
        ({"lease_seconds": 0}, "above 0"),
        ({"retry_pauses": 3}, "list of seconds"),
    ],
)
def test_a_wrong_setting_changes_nothing(settings, told):
    with pytest.raises(tt.ConfigError, match=told):
        tt.config(block_bytes=5, **settings)
    assert limits() == Config()


def test_each_setting_is_documented():
    page = (Path(__file__).parents[1] / "docs/configuration.md").read_text()
    assert set(Config._fields) <= set(re.findall(r"`(\w+)`", page))
