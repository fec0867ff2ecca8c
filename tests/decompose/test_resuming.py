import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw import engine
from tests.oracles import cp as oracle

COUNTS, _ = oracle.planted_counts(0, (10, 11, 12), 3, 3000)
INCOMPLETE = np.where(np.random.default_rng(0).random(COUNTS.shape) < 0.2, np.nan, COUNTS)


class Stopping(dict):
    """A journal that interrupts the work at its `last` write."""

    last = writes = 0

    def put(self, key, value):
        self[key], self.writes = value, self.writes + 1
        if self.writes == self.last:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("fit", "last"),
    [
        (lambda: tt.cp(COUNTS, 3, tol=0, max_iter=160), 2),
        (lambda: tt.cp(COUNTS, 3, restarts=9), 2),
        (lambda: tt.cp(oracle.stored(COUNTS, "sparse slabs"), 3, restarts=2, max_iter=8), 5),
        (lambda: tt.tucker(COUNTS, 4, tol=0, max_iter=9), 4),
        (lambda: tt.tucker(INCOMPLETE, 4, tol=0, max_iter=9), 6),
    ],
)
def test_an_interrupted_fit_resumes_to_the_same_bits(fit, last):
    uninterrupted, journal = Stopping(), Stopping()
    journal.last = last
    with engine.journalling(uninterrupted):
        expected = fit()
    with engine.journalling(journal), pytest.raises(KeyboardInterrupt):
        fit()
    with engine.journalling(journal):
        assert all(map(np.array_equal, fit().factors, expected.factors))
    assert journal.writes <= uninterrupted.writes + 1


def test_a_fit_takes_no_checkpoint_of_another():
    fits = [lambda seed=seed: tt.cp(COUNTS, 3, tol=0, max_iter=3, seed=seed).fit for seed in range(2)]
    fits.append(lambda: tt.cp(COUNTS[1:], 3, tol=0, max_iter=3).fit)
    journal = Stopping()
    with engine.journalling(journal):
        expected = [fit() for fit in fits]
    with engine.journalling(journal):
        assert [fit() for fit in reversed(fits)] == expected[::-1]
    assert journal.writes == len(fits)


@pytest.mark.parametrize(
    "choose",
    [
        lambda: tt.autoten(COUNTS, 5, repeats=1, max_iter=30),
        lambda: tt.select_rank(COUNTS, 5, loss="poisson"),
    ],
)
def test_the_rank_of_a_large_block_resumes_to_the_same_scores(choose, monkeypatch):
    """Its fits run on threads, in no fixed order, and only those of the calling thread keep checkpoints."""
    tt.config(task_bytes=COUNTS.nbytes - 1)
    monkeypatch.setattr("tensorthaw.decompose.cp.view._WORTH_THREADS", 0)
    uninterrupted = Stopping()
    with tt.threads(1), engine.journalling(uninterrupted):
        expected = choose()
    for share in (0.4, 0.9):
        journal = Stopping()
        journal.last = int(share * uninterrupted.writes)
        with tt.threads(1), engine.journalling(journal), pytest.raises(KeyboardInterrupt):
            choose()
        with tt.threads(3), engine.journalling(journal):
            assert choose() == expected
