import pickle

import numpy as np
import pytest
import zarr
from scipy import sparse

import tensorthaw as tt
from tensorthaw.estimate.quadratic.forms import Form, minima
from tests.oracles.quadratic import exact_minimum, problems

N = 600
PROBLEMS = problems(N, 2)
CONVEX = [name for name in PROBLEMS if "paper" not in name]


def covers(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-0.2, 0.3)])
def test_minima_without_an_index_agree_with_solving_again(bounds):
    A, d, b, _ = problems(12, 0)["low rank"]
    found = minima(Form(A, d, b, *(np.full(12, side) for side in bounds)), np.random.default_rng(0))
    again = [exact_minimum(A[np.ix_(k, k)], d[k], b[k], bounds) / 11**2 for k in ~np.eye(12, dtype=bool)]
    np.testing.assert_allclose(np.sort(found.without), np.sort(again), rtol=1e-7)


@pytest.mark.parametrize("name", CONVEX)
def test_a_sample_of_everything_is_exact(name):
    A, d, b, bounds = PROBLEMS[name]
    estimate = tt.estimate_quadratic_min(A, d, b, samples=10**6, bounds=bounds)
    assert (estimate.method, estimate.samples) == ("exact", (N,))
    assert estimate.value == pytest.approx(exact_minimum(A, d, b, bounds), rel=1e-6)


@pytest.mark.parametrize("name", PROBLEMS)
def test_intervals_cover_and_are_not_idle(name):
    A, d, b, bounds = PROBLEMS[name]
    truth = exact_minimum(A, d, b, bounds)
    estimates = [tt.estimate_quadratic_min(A, d, b, 80, seed, bounds=bounds) for seed in range(60)]
    error = np.sqrt(np.mean([(e.value - truth) ** 2 for e in estimates]))
    assert np.mean([covers(e, truth) for e in estimates]) >= 0.8
    assert np.mean([np.ptp(e.interval) / 2 for e in estimates]) <= 3 * error


def test_a_billion_variables_from_functions():
    n = 10**9
    estimate = tt.estimate_quadratic_min(lambda i, j: np.cos(i) * np.cos(j), 1, np.cos, n=n)
    assert covers(estimate, -(n**2) / 12)  # v = -cos / 3
    assert (estimate.entries_read, estimate.notes) == (160**2 + 160, ())


def test_every_form_of_input_gives_the_same_estimate(tmp_path):
    A, d, b, _ = PROBLEMS["uniform"]
    zarr.create_array(tmp_path / "A", data=A, chunks=(100, 100))
    np.save(tmp_path / "b.npy", b)
    forms = [
        (A, d, b),
        (tmp_path / "A", d.tolist(), str(tmp_path / "b.npy")),
        (lambda i, j: A[i, j], d.__getitem__, b),
        (lambda i, j: A[np.ix_(i, j)], d, b),
    ]
    function = pickle.loads(pickle.dumps(tt.estimate_quadratic_min))
    assert len({function(A=A, d=d, b=b, seed=3).value for A, d, b in forms}) == 1


def test_an_indefinite_sample_of_a_convex_problem_is_enlarged():
    A, _, b, _ = PROBLEMS["uniform"]
    estimate = tt.estimate_quadratic_min(A, 0.1, b, samples=20)
    assert estimate.samples[0] > 20
    assert "no minimum" in estimate.notes[0]
    assert covers(estimate, exact_minimum(A, np.full(N, 0.1), b))


@pytest.mark.parametrize(
    ("A", "d", "b", "options"),
    [
        (0, -1, 1, {"n": 10**9}),
        (0, 0, 1, {"n": 10**9}),
        (-2, 1, 0, {"n": 10**9}),
        (1, 0, np.sin, {"n": 10**9}),
        (PROBLEMS["uniform"][0], 0.01, 1, {}),
        (-2, 1, 1, {"n": 300, "bounds": (0, None)}),
        (0, 0, -1, {"n": 300, "bounds": (0, None)}),
        (sparse.eye(50, k=1) * 500, 1, 0, {}),
        (sparse.eye(50) * 0, 0, 1, {}),
    ],
)
def test_unbounded_problems_say_so(A, d, b, options):
    with pytest.raises(tt.DataError, match="unbounded"):
        tt.estimate_quadratic_min(A, d, b, **options)


def test_a_singular_problem_may_be_bounded():
    assert tt.estimate_quadratic_min(1, 0, 2, n=1000).value == pytest.approx(-(1000**2))


def test_a_saddle_is_no_minimum():
    estimate = tt.estimate_quadratic_min(-2, 1, 0, n=1000, bounds=(-1, 1))
    assert estimate.value == pytest.approx(-(1000**2))
    assert "not convex" in estimate.notes[0]


def test_a_heavy_diagonal_is_not_mistaken():
    assert tt.estimate_quadratic_min(N * np.eye(N), 1, 1).value == pytest.approx(-(N**2) / 8)
    with pytest.raises(tt.DataError, match="Move it to d"):
        tt.estimate_quadratic_min(lambda i, j: 1e9 * (i == j), 1, 1, n=10**9)


def test_a_b_that_is_mostly_zero():
    assert tt.estimate_quadratic_min(0, 1, np.arange(N) == 7).value == pytest.approx(-N / 4)
    assert tt.estimate_quadratic_min(1, 1, np.zeros(10**5)).interval == (0, 0)
    with pytest.raises(tt.DataError, match="too few non-zeros"):
        tt.estimate_quadratic_min(0, 1, lambda i: i == 7, n=10**9)


def test_stored_statistics_reveal_a_spike(tmp_path):
    b = np.ones(10**5)
    b[5] = 1e4
    assert (
        tt.estimate_quadratic_min(0, 1, tt.convert(b, tmp_path / "b")).interval[0] <= -0.9999e5 * (b @ b) / 4
    )


@pytest.mark.parametrize("bounds", [None, (-0.1, 1)])
def test_a_sparse_matrix_is_solved_from_its_non_zeros(bounds):
    A = N * sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (N, N))
    d, b = np.full(N, 0.01), np.sin(np.arange(N) / 50)
    estimate = tt.estimate_quadratic_min(A, d, b, bounds=bounds)
    assert estimate.value == pytest.approx(exact_minimum(A.toarray(), d, b, bounds), rel=1e-7)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ((1, 1, 1), {}, "Give n"),
        ((np.ones((3, 4)), 1, 1), {}, "must be 3 x 3"),
        ((np.eye(3), np.ones(4), 1), {}, "d has the shape 4"),
        ((np.eye(3), 1, [1, np.nan, 1]), {}, r"b\[1\] is nan"),
        ((lambda i, j: 1 if i == j else 0, 1, 1), {"n": 9}, "A failed on arrays"),
        ((1, 1, lambda i: 1j * i), {"n": 9}, "real numbers"),
        ((1, 1, 1), {"n": 9, "bounds": (1, 0)}, "within its bounds"),
        ((1, 1, 1), {"n": 9, "bounds": 1}, "must be a pair"),
        ((1, 1, 1), {"n": 9, "samples": 1}, "equal to 10"),
        ((1, 1, 1), {"n": 10**9, "samples": 10**6}, "at most 10,000"),
    ],
)
def test_bad_input(terms, options, message):
    with pytest.raises(tt.TensorthawError, match=message):
        tt.estimate_quadratic_min(*terms, **options)


def test_the_plain_estimate_is_the_minimum_of_its_sample_scaled_up():
    n, seen = 10**6, []

    def b(index):
        seen.append(index)
        return np.cos(index)

    estimate = tt.estimate_quadratic_min(lambda i, j: np.sin(i) * np.sin(j), 2, b, 40, n=n, method="plain")
    (index,) = seen
    matrix = np.outer(np.sin(index), np.sin(index)) + 40 * 2 * np.eye(40)
    least = -(40**2) * np.cos(index) @ np.linalg.solve(matrix, np.cos(index)) / 4
    assert (estimate.method, estimate.value) == ("plain", pytest.approx(least * n**2 / 40**2))
