import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.estimate.divergence.cross_validation import ridge_path
from tensorthaw.estimate.divergence.ratios import JointRatio
from tests.oracles.quadratic import divergences

CASES = divergences()
X, Y = np.random.default_rng(0).standard_normal((2, 300))


@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name):
    draw, alpha, truth = CASES[name]
    sets = draw(np.random.default_rng(50), 2_000)
    estimate = tt.mutual_information(*sets) if alpha is None else tt.pearson_divergence(*sets, alpha=alpha)
    low, high = estimate.interval
    assert 0 <= low <= estimate.value <= high
    assert abs(estimate.value - truth) < min(high - low, 0.01 + 0.3 * truth)


def test_joint_moments_are_means_over_mismatched_pairs():
    a, b = np.random.default_rng(0).random((2, 7, 3))
    mismatched = np.array([a[i] * b[j] for i in range(7) for j in range(7) if i != j])
    joint = JointRatio(np.arange(7))
    moments = joint.moments(joint.sums(a, b))
    np.testing.assert_allclose(moments.H, mismatched.T @ mismatched / 42)
    np.testing.assert_allclose(moments.h, (a * b).mean(axis=0) - mismatched.mean(axis=0))


@pytest.mark.parametrize(("size", "rank"), [(2, 2), (10, 0), (60, 3), (60, 60)])
def test_the_ridge_path_solves_each_system(size, rank):
    random, penalties = np.random.default_rng(size), np.array([1e-5, 0.1, 30])
    factor, vector = random.standard_normal((size, rank)), random.standard_normal(size)
    solved = [np.linalg.solve(factor @ factor.T + penalty * np.eye(size), vector) for penalty in penalties]
    np.testing.assert_allclose(ridge_path(factor @ factor.T, vector, penalties).T, solved, rtol=1e-5)


def test_what_is_read_does_not_grow(tmp_path):
    np.save(tmp_path / "p.npy", np.random.default_rng(1).standard_normal((10**6, 2)))
    estimate = tt.pearson_divergence(tmp_path / "p.npy", np.c_[X, Y], points=500)
    assert estimate.entries_read == 2 * (500 + 300)
    assert estimate.interval[0] == 0


def test_units_and_threads_change_nothing():
    with tt.threads(1):
        first = tt.mutual_information(X, X + Y)
    assert tt.mutual_information(X, X + Y) == first
    assert tt.mutual_information(1e9 * X + 5, (X + Y) / 1e9).value == pytest.approx(first.value, rel=1e-4)


def test_an_infinite_answer_gets_no_upper_bound():
    for estimate in (tt.mutual_information(X, X), tt.pearson_divergence(X + 20, Y, alpha=0)):
        assert estimate.interval[1] == np.inf
        assert "lower bound" in estimate.notes[-1]
    assert tt.pearson_divergence(X + 20, Y).value == pytest.approx(0.5, abs=0.01)


def test_constant_and_few_points():
    assert tt.mutual_information(np.ones(300), X).value == pytest.approx(0, abs=1e-9)
    assert tt.pearson_divergence(np.ones(50), np.ones(30)).value == pytest.approx(0, abs=1e-9)
    assert tt.pearson_divergence(X[:20], Y[:20]).interval[0] == 0
    assert tt.mutual_information(X[:20], Y[:20]).interval[0] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tt.pearson_divergence(X, Y, alpha=1), "alpha"),
        (lambda: tt.pearson_divergence(X, np.c_[X, Y]), "same columns"),
        (lambda: tt.pearson_divergence(X[:5], Y), "5 points"),
        (lambda: tt.pearson_divergence(3, Y), "a single number"),
        (lambda: tt.pearson_divergence(np.r_[X, np.nan], Y), "row 300"),
        (lambda: tt.mutual_information(X, Y[1:]), "299"),
        (lambda: tt.mutual_information(np.ones((30, 2, 2)), Y[:30]), "a point a row"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tt.TensorthawError, match=message):
        call()


@pytest.mark.parametrize("kinds", [2, 10])
def test_a_label_tells_all_of_its_cluster(kinds):
    random = np.random.default_rng(0)
    label = random.integers(kinds, size=3000)
    for other in (label, label + 0.05 * random.standard_normal(3000)):
        assert tt.mutual_information(label, other).value == pytest.approx((kinds - 1) / 2, rel=0.02)


def series(rng, count, correlation):
    """AR(1), with unit variance."""
    from scipy.signal import lfilter

    return lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.standard_normal(count + 100))[100:]


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_independent_series_seldom_look_dependent(correlation):
    rng = np.random.default_rng(7)
    pairs = [(series(rng, 128, correlation), series(rng, 128, correlation)) for _ in range(30)]
    assert sum(tt.mutual_information(a, b).interval[0] > 0 for a, b in pairs) <= 3


def test_dependent_series_still_do():
    rng = np.random.default_rng(7)
    a = series(rng, 1_000, 0.9)
    low, high = tt.mutual_information(a, 0.6 * a + 0.8 * series(rng, 1_000, 0.9)).interval
    assert 0 < low < 0.36 / 0.64 / 2 < high
    a = rng.random(500)
    assert tt.mutual_information(a, np.sin(30 * a) + 0.3 * rng.standard_normal(500)).interval[0] > 0.2
