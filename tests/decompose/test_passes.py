"""Fits of a tensor that is too large for one task: they share their passes, and see all of the data."""

import dataclasses

import numpy as np
import pytest
from distributed import Client

import tensorthaw as tt
from tensorthaw.decompose.corcondia import consistency
from tensorthaw.decompose.cp.multistart import fit_starts
from tensorthaw.decompose.cp.observed import ModularCells
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.sample import Subproblem
from tensorthaw.decompose.cp.view import run
from tensorthaw.decompose.operands.parts import Parts
from tensorthaw.decompose.operands.passes import in_lockstep, serve_passes
from tensorthaw.selection import autoten
from tensorthaw.selection.folds import Fold
from tests.oracles import cp as oracle

SHAPE = (40, 40, 12)


@pytest.fixture
def large(monkeypatch):
    """Stores an array of `SHAPE` in blocks, at three times the size of a task."""
    nbytes = 32 * np.prod(SHAPE)
    tt.config(task_bytes=nbytes // 3)

    def stored(array, form="sparse slabs"):
        x = oracle.stored(array, form)
        x.source.nbytes = nbytes
        return x

    return stored


@pytest.fixture
def folds(monkeypatch):
    """For each fold over the blocks, the passes that it serve_passes."""
    seen, sums = [], Parts.sums
    monkeypatch.setattr(Parts, "sums", lambda self, passes: (seen.append(passes), sums(self, passes))[1])
    return seen


def with_a_rare_component(large):
    """Three components, and one on three labels that the sample leaves out."""
    array, factors = oracle.planted_counts(0, SHAPE, 3, 500_000)
    sampled = Subproblem.of(Problem.of(large(array)), 0).slices
    generator = np.random.default_rng(0)
    rare = [generator.gamma(0.4, 1, (size, 1)) for size in SHAPE]
    rare[0] = 1.0 * np.isin(np.arange(40), np.setdiff1d(np.arange(40), sampled[0])[:3])[:, None]
    array += generator.poisson(40_000 * oracle.full([column / column.sum() for column in rare]))
    assert all(map(np.array_equal, sampled, Subproblem.of(Problem.of(large(array)), 0).slices))
    return array, list(map(np.hstack, zip(factors, rare, strict=True)))


@pytest.mark.parametrize(("most", "batches"), [(1, [1] * 6), (2, [2, 2, 2]), (9, [3, 2, 1])])
def test_computations_advance_in_lockstep_and_get_their_own_answers(most, batches):
    def counting(name, steps):
        answers = []
        for k in range(steps):
            answers += yield [f"{name}{k}"]
        return answers

    sizes = []
    steps = in_lockstep(map(counting, "abcd", (3, 0, 1, 2)), most)
    results = serve_passes(steps, lambda asked: (sizes.append(len(asked)), [it.upper() for it in asked])[1])
    assert results == [["A0", "A1", "A2"], [], ["C0"], ["D0", "D1"]]
    assert sizes == batches


@pytest.mark.parametrize(("loss", "passes"), [("poisson", 1), ("gaussian", 2)])
def test_restarts_cost_no_further_reads(loss, passes, large, monkeypatch):
    monkeypatch.setattr("tensorthaw.engine.memory", lambda: 0)
    x, reads = large(oracle.planted_counts(0, SHAPE, 3, 50_000)[0]), []

    def count(restarts, iterations):
        reads.clear()
        counted = x.map(lambda block: (reads.append(1), block)[1])
        tt.cp(counted, 3, loss=loss, restarts=restarts, max_iter=iterations, tol=0)
        return len(reads) / len(x.source)

    assert count(1, 2) == count(5, 2) == count(5, 6) - 4 * passes


def test_ranks_and_folds_share_each_read(large, folds, monkeypatch):
    monkeypatch.setattr("tensorthaw.engine.memory", lambda: 0)
    x, reads = large(oracle.planted_counts(0, SHAPE, 3, 500_000)[0]), []
    choice = tt.select_rank(x.map(lambda block: (reads.append(1), block)[1]), 6, loss="poisson")
    assert choice.rank == 3
    assert [it.rank for it in choice.scores] == [1, 2, 3, 4]
    assert max(map(len, folds)) == 5 * 2
    assert len(reads) == (4 + len(folds)) * len(
        x.source
    )  # the summary, the unit, occupied slices, the sample


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("form", "missing"),
    [("sparse slabs", 0), ("sparse blocks", 0), ("dense", 0), ("dense blocks", 0), ("dense blocks", 0.2)],
)
def test_a_fold_in_blocks_equals_the_one_in_memory(form, missing, loss, large, monkeypatch):
    monkeypatch.setattr("tensorthaw.selection.folds._MAX_ITER", 3)
    generator = np.random.default_rng(0)
    array = np.where(generator.random(SHAPE) < missing, np.nan, generator.poisson(2, SHAPE))
    start, residues = (
        [generator.random((size, 2)) for size in SHAPE],
        ModularCells.of(SHAPE, np.ones(5, bool), 0),
    )

    def scored(x):
        problem = dataclasses.replace(Problem.of(x, loss), prior=1.0)
        fold = run(problem, Fold.of(problem, residues, 2), residues)
        factors, score = run(problem, fold.fit_and_score(start), residues)
        return fold.baseline, score, oracle.full(factors)

    found = scored(large(array, form))
    tt.config(task_bytes=2**28)
    assert all(map(np.allclose, found, scored(tt.Tensor.of(array))))


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"loss": "poisson"}])
def test_a_component_that_the_sample_misses_is_found(options, large):
    array, factors = with_a_rare_component(large)
    sample = Subproblem.of(Problem.of(large(array)), 0).problem.x
    assert tt.select_rank(sample, 6, **options).rank == 3
    assert tt.select_rank(large(array), 6, **options).rank == 4
    assert oracle.congruence(tt.cp(large(array), 4, **options).factors, factors) > 0.98


def test_autoten_finds_it_too_and_no_more_with_both_losses_in_each_pass(large, folds):
    array, _ = with_a_rare_component(large)
    assert tt.autoten(large(array), 7, repeats=1, max_iter=100).rank == 4
    assert max(map(len, folds)) >= 2 * 2


@pytest.mark.parametrize("form", ["sparse slabs", "dense blocks"])
def test_corcondia_by_a_shared_pass_equals_the_plain_one(form, large):
    array, _ = oracle.planted_counts(0, SHAPE, 3, 50_000)
    problem, generator = Problem.of(large(array, form)), np.random.default_rng(0)
    for rank in (3, 13):
        [fit] = run(problem, fit_starts(problem, [[generator.random((size, rank)) for size in SHAPE]], 3, 0))
        plain = consistency(dataclasses.replace(problem, x=tt.Tensor.of(array)), fit.factors, "first")
        assert run(problem, autoten._consistency(problem, fit.factors)) == pytest.approx(plain)


def test_real_workers_give_the_same_bits(large, two_workers):
    array, _ = oracle.planted_counts(0, SHAPE, 2, 500_000)

    def results():
        model = tt.cp(large(array), 2, max_iter=3)
        scores = tt.autoten(large(array), 2, repeats=1, max_iter=3).scores
        return model.objective, scores, tt.select_rank(large(array), 2, loss="poisson")

    expected = results()
    with Client(two_workers):
        assert results() == expected
