import dataclasses
import functools

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw import engine

pytestmark = pytest.mark.quick


class Journal(dict):
    put = dict.__setitem__


@dataclasses.dataclass(frozen=True)
class Settings:
    weights: np.ndarray


def variants(value):
    """Arguments that differ only in `value`, which no abbreviated `repr` shows. They are new each time."""
    array = np.where(np.arange(5000) == 2500, value, 0)
    return [
        value,
        array,
        array.astype(object),
        {"key": [array]},
        Settings(array),
        tt.open_tensor(array.reshape(50, 100)),
        tt.Partition([0, value, 9]),
        functools.partial(lambda *_: None, array),
    ]


@pytest.mark.parametrize("kind", range(len(variants(1))))
def test_a_map_resumes_its_own_results_whatever_ran_before_it(kind):
    calls, journal = [], Journal()

    def run(value, items):
        def work(item, _):
            calls.append((item, value))
            return item * value

        with tt.threads(1), engine.journalling(journal):
            return engine.map(work, items, variants(value)[kind], label="work", keep=())

    assert (run(1, [1, 2]), run(2, [1, 2])) == ([1, 2], [2, 4])
    calls.clear()
    assert (run(2, [3, 2]), run(1, [2, 1])) == ([6, 4], [2, 1])
    assert calls == [(3, 2)]


def test_work_that_nothing_else_tells_apart_goes_by_its_turn():
    journal = Journal()
    for answers in (iter("abcd"), iter("")):
        with tt.threads(1), engine.journalling(journal):
            found = [engine.map(next, [answers] * 2, label="work", keep=()) for _ in range(2)]
        assert found == [["a", "b"], ["c", "d"]]
