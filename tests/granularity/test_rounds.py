import pickle

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw import engine
from tensorthaw.granularity import rounds
from tensorthaw.granularity.icebreaker.utilities import PAPER
from tensorthaw.granularity.rounds import icebreaker_search, pick
from tensorthaw.tensor import Tensor
from tests.oracles.icebreaker import chunked

LIGHT = {"rank": 2, "restarts": 2, "max_iter": 30}


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    rates = np.einsum("ir,jr,kr->ijk", *(rng.random((size, 2)) ** 3 for size in (12, 10, 200)))
    return Tensor.of(Tensor.of(rng.poisson(rates)).block().to_sparse())


def test_each_round_goes_on_from_the_best_fit(x):
    search = icebreaker_search(x, **LIGHT)
    assert len(search.levels) > 1
    assert search.best is search.levels[pick([level.score for level in search.levels], 20)[0]]
    total = tt.Partition.fixed(200, 1)
    for level in search.levels:
        passes = {utility: total.then(tt.icebreaker(x.coarsen(total), utility)) for utility in PAPER}
        models = {utility: tt.cp(x.coarsen(each), **LIGHT) for utility, each in passes.items()}
        assert level.partition == passes[level.utility] != total
        assert level.fit == pytest.approx(max(model.fit for model in models.values()))
        assert level.corcondia == pytest.approx(tt.corcondia(level.apply(x), models[level.utility]))
        assert not level.rates
        total = level.partition


def test_identical_candidates_are_fitted_once(x, monkeypatch):
    fitted, fit = [], rounds._fit
    monkeypatch.setattr(
        rounds, "_fit", lambda partition, *rest: fitted.append(partition) or fit(partition, *rest)
    )
    search = icebreaker_search(x, utilities=["frobenius", np.linalg.norm], **LIGHT)
    assert fitted == [level.partition for level in search.levels]


def test_any_mode_of_a_dense_tensor(x):
    dense = Tensor.of(np.moveaxis(x.block().to_dense(), 2, 0))
    first = icebreaker_search(dense, mode=0, utilities="spectral", **LIGHT).levels[0]
    assert (first.mode, first.partition) == (0, tt.icebreaker(x, "spectral"))


@pytest.mark.parametrize("slices", [1, 3])
def test_a_tensor_that_nothing_merges_is_its_own_level(slices):
    x = Tensor.of(np.ones((3, 3, slices)) * 0.01 ** np.arange(slices))
    search = icebreaker_search(x, utilities="frobenius", **LIGHT)
    assert [level.partition for level in search.levels] == [tt.Partition.fixed(slices, 1)]


@pytest.mark.parametrize(
    ("scores", "at", "words"),
    [
        ([90, 99, 70, 5], 2, "from 70 to 5"),
        ([80, 100, 80], 1, "never falls by more than 20"),
        ([0, 0], 0, "never falls"),
        ([50], 0, "one level"),
    ],
)
def test_the_papers_pick(scores, at, words):
    assert pick(scores, 20)[0] == at
    assert words in pick(scores, 20)[1]


def test_a_utility_beyond_the_limit_is_left_out_and_named(x):
    search = icebreaker_search(x, utilities=["frobenius", "prediction"], limit=1e4, **LIGHT)
    assert 'The "prediction" utility was left out of rounds 1, 2' in search.reason
    with pytest.raises(tt.BudgetError, match="prediction"):
        icebreaker_search(x, utilities="prediction", limit=1e4)


def test_the_default_search_runs_no_utility(x):
    assert {level.utility for level in tt.search_granularity(x).levels} == {None}


def test_the_papers_levels_can_be_judged_on_hidden_stretches_of_time(x):
    search = tt.search_granularity(x, method="icebreaker", quality="heldout", **LIGHT)
    papers = [level.partition for level in icebreaker_search(x, **LIGHT).levels]
    assert [level.partition for level in search.levels] == papers
    assert np.isfinite([level.heldout for level in search.levels]).all()


def test_the_papers_rule_collapses_the_flights(flights):
    utilities = ["frobenius", "rank"]
    first = icebreaker_search(flights, utilities=utilities, **LIGHT).levels[0]
    assert first.utility == "rank"
    assert first.partition.lengths.max() > 8000


def test_the_same_everywhere(x, everywhere):
    first, *others = everywhere(lambda: icebreaker_search(x, limit=1e6, **LIGHT))
    assert "left out" in first.reason
    assert others == [first] * 3


@pytest.fixture
def large(x, monkeypatch):
    """The same entries, as if they and their first levels were too many for a task."""
    tt.config(task_bytes=x.source.nbytes // 2)
    return chunked(x.block().to_dense(), range(0, 200, 45))


def test_a_large_tensor_has_the_same_levels_and_none_is_loaded(x, large, monkeypatch):
    options = {"utilities": "frobenius", **LIGHT}
    expected, block = icebreaker_search(x, **options).levels, Tensor.block
    assert not expected[0].apply(large).small
    monkeypatch.setattr(Tensor, "block", lambda self: block(self) if self.small else pytest.fail("loaded"))
    levels = icebreaker_search(large, **options).levels
    assert [level.partition for level in levels] == [level.partition for level in expected]
    assert [level.fit for level in levels] == pytest.approx([level.fit for level in expected], abs=0.05)


class Notebook(dict):
    def get(self, key):
        return pickle.loads(self[key]) if key in self else None

    def put(self, key, value):
        self[key] = pickle.dumps(value)


@pytest.mark.parametrize("size", ["x", "large"])
def test_an_interrupted_search_resumes_without_redoing_a_round(size, request, monkeypatch):
    x, journal, calls = request.getfixturevalue(size), Notebook(), []
    options = {"utilities": ["frobenius", "prediction"], "limit": 1e4, **LIGHT}

    def watch(name, function):
        def watched(*arguments):
            calls.append(name)
            if len(calls) == failing:
                raise InterruptedError
            return function(*arguments)

        monkeypatch.setattr(rounds, name, watched)

    for name in ("_run_round", "_fit", "_score"):
        watch(name, getattr(rounds, name))
    failing = 0
    expected, whole, failing = icebreaker_search(x, **options), calls.copy(), 4
    calls.clear()
    with pytest.raises(InterruptedError), engine.journalling(journal):
        icebreaker_search(x, **options)
    with engine.journalling(journal):
        assert icebreaker_search(x, **options) == expected
    assert calls == ["_run_round", "_fit", "_run_round", "_fit", *whole[3:]]


def test_bad_input_is_an_error(x):
    with pytest.raises(tt.DataError, match="only zeros"):
        icebreaker_search(Tensor.of(np.zeros((2, 2, 4))))
    for options in ({"utilities": []}, {"rank": 0}, {"drop": -1}):
        with pytest.raises(tt.ConfigError, match=next(iter(options))):
            icebreaker_search(x, **options)
