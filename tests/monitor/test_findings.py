import numpy as np
import pytest
import sparse

import tensorthaw as tt
from tensorthaw.axes import Steps
from tensorthaw.decompose.matching import best_matches
from tensorthaw.model import CPModel
from tensorthaw.monitor import persistence
from tensorthaw.monitor.steps import Shift, largest_steps
from tensorthaw.monitor.surprises import surprises
from tensorthaw.report.rank_path import rank_path
from tensorthaw.source import Memory
from tests.oracles.jobs import low_rank

pytestmark = pytest.mark.quick


def groups(size=240, seed=0):
    """Two groups with their own labels, of which the first is busier from the middle on."""
    labels = np.repeat(np.eye(2), 4, axis=0) + 0.01
    course = np.stack([1 + 3.0 * (np.arange(size) >= size // 2), np.ones(size)], axis=1)
    return np.random.default_rng(seed).poisson(np.einsum("ir,jr,kr->ijk", labels, labels, course))


def test_congruence_ignores_order_scale_and_sign():
    a, b = np.eye(4)[:, :2], np.array([[0, -2.0], [1, 0], [1, 0], [0, 0]])
    np.testing.assert_allclose(best_matches([a, a], [b, b]), [1, 0.5])


def test_true_components_are_stable_and_a_spare_one_is_not():
    x = low_rank((30, 30, 30), noise=0.3)
    stability = tt.cp(x, 3, restarts=6, max_iter=100).stability
    assert stability[:2].min() > 0.8 > 0.6 > stability[2]
    assert tt.cp(x, 2).stability.min() > 0.99
    assert tt.cp(x, 2, restarts=1).stability is None


@pytest.mark.parametrize("form", [np.asarray, sparse.COO])
@pytest.mark.parametrize(
    "options", [{"loss": "poisson"}, {}, {"loss": "poisson", "transform": "log1p"}], ids=str
)
def test_a_planted_event_is_the_least_expected_among_uneven_windows(form, options):
    counts = groups()
    counts[0, 7, 100] = 40
    x = tt.open_tensor(form(counts)).coarsen([0, 60, *range(80, 240, 4), 240])
    first = surprises(x, tt.cp(x, 2, rates=True, restarts=1, **options))[0]
    assert first.cell == (0, 7, 7)
    assert first.expected < 1 < 40 <= first.observed


def test_expected_values_are_those_of_the_model_written_out():
    x = tt.open_tensor(groups()).coarsen([0, 60, 70, 200, 240])
    model = tt.cp(x, 2, loss="poisson", rates=True, restarts=1)
    full = np.einsum("r,ir,jr,kr,k->ijk", model.weights, *model.factors, [60, 10, 130, 40])
    found = surprises(x, model)
    assert len(found) == 10
    np.testing.assert_allclose([it.expected for it in found], [full[it.cell] for it in found])


def test_a_step_is_found_where_it_is_and_a_flat_course_has_none():
    axis = Steps("t", 100).coarsen(tt.Partition([0, 5, 25, 90, 100]))
    loadings = np.array([[1.0, 1], [1, 1], [5, 1], [5, 1]])
    model = CPModel((axis,), (np.arange(4),), (loadings,), np.ones(2), 0.5, 1.0, 3, True, rates=True)
    assert largest_steps(model) == [Shift(1, axis.base, 25, 0.25, 1.25)]


@pytest.mark.parametrize("most", [2**19, 4000])
def test_true_components_persist_also_in_a_thinned_tensor(most, monkeypatch):
    monkeypatch.setattr(persistence, "_MOST_SPARSE", most)
    x = tt.open_tensor(sparse.COO(groups()))
    search = tt.search_granularity(x, method="fixed", widths=[1, 6, 30, 120, 240])
    model = tt.cp(search.best.apply(x), 2, loss="poisson", rates=True)
    found = persistence.persistence(x, search, model, nonnegative=True)
    assert [level.cells for level, _ in found] == [240, 40, 8, 2]
    assert min(matches.min() for _, matches in found) > 0.95


def test_a_component_that_the_data_lacks_does_not_persist():
    x = tt.open_tensor(sparse.COO(groups()))
    search = tt.search_granularity(x, method="fixed", widths=[6, 120])
    model = tt.cp(search.best.apply(x), 2, loss="poisson", rates=True)
    model.loadings[0][:, 1] = np.eye(8)[5]
    (_, matches), _ = persistence.persistence(x, search, model, nonnegative=True)
    assert matches[0] > 0.95 > 0.6 > matches[1]


def test_the_residual_at_every_rank_comes_from_one_gather(monkeypatch):
    x, takes, take = tt.open_tensor(low_rank((60, 60, 60), noise=0.5)), [], Memory.take
    monkeypatch.setattr(Memory, "take", lambda *arguments: takes.append(1) or take(*arguments))
    path = rank_path(x, [3, 3, 2], [2, 2, 2], samples=24, max_bytes=10**6, seed=0)
    assert len(takes) == 1
    assert [it.ranks for it in path] == [(1, 1, 1), (2, 2, 2), (3, 3, 2)]
    assert path[1].interval == tt.estimate_residual(x, (2, 2, 2), samples=24).interval
