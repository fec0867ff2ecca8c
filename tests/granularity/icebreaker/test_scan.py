import json
import tracemalloc

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.preprocess.values import value_scale
from tensorthaw.tensor import Tensor
from tests.oracles import icebreaker as oracle

QUICK = ("frobenius", "spectral", "infinity", "rank", "degree", "components")
ALL = (*QUICK, "prediction")
VALUES = {
    "counts": lambda rng, shape: rng.integers(1, 4, shape),
    "ones": lambda rng, shape: np.ones(shape),
    "signs": lambda rng, shape: rng.choice([-1, 1], shape),
    "reals": lambda rng, shape: rng.normal(size=shape),
    "heavy": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
}


def random(seed, shape, density, values="counts"):
    rng = np.random.default_rng(seed)
    occupied = rng.random(shape[-1]) < 0.8
    return VALUES[values](rng, shape) * (rng.random(shape) < density) * occupied.astype(float)


def scattered(shape, events, seed=0):
    rng = np.random.default_rng(seed)
    coords = [rng.integers(size, size=events) for size in shape]
    return Tensor.of(SparseBlock.of(coords, np.ones(events), shape))


def agrees(x, utility, mode=-1, **rules):
    found = tt.icebreaker(x, utility, mode=mode, **rules).edges.tolist()
    if utility == "prediction":
        x = x / value_scale(tt.open_tensor(x)).unit
    assert found == oracle.edges(oracle.matrices(x, mode), utility, **rules)
    return found


@pytest.mark.parametrize("name", ["empties", "weights", "regimes"])
@pytest.mark.parametrize("utility", ["frobenius", "spectral", "infinity", "rank"])
def test_edges_are_those_of_the_authors_code(shared, name, utility):
    expected = json.loads((shared / "icebreaker" / "expected.json").read_text())[name]
    table = np.loadtxt(shared / "icebreaker" / f"{name}.tns")
    x = Tensor.of(SparseBlock.of(table[:, :3].T - 1, table[:, 3], expected["shape"]))
    assert tt.icebreaker(x, utility).edges.tolist() == expected[utility]


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("utility", QUICK)
def test_scans_agree_with_the_oracle(utility, values):
    cases = [((2, 2, 150), 0.3), ((4, 3, 150), 0.1), ((12, 9, 150), 0.02), ((30, 45, 60), 0.03)]
    windows = [len(agrees(random(seed, *case, values), utility)) for seed in range(3) for case in cases]
    assert max(windows) > 4


@pytest.mark.parametrize("values", ["counts", "signs", "reals"])
def test_prediction_agrees_with_the_oracle(values):
    assert len(agrees(random(0, (9, 12, 40), 0.05, values), "prediction")) > 3
    assert len(agrees(random(1, (4, 4, 15), 0.95, values), "prediction", seed=7, hidden=0.3, energy=0.6)) > 3


def test_prediction_agrees_at_a_high_rank_and_when_it_diverges():
    agrees(random(2, (40, 40, 6), 0.02), "prediction")
    x = random(3, (5, 5, 10), 0.7)
    x[:, :, 5] = 1e9
    assert 5 in agrees(x, "prediction")


@pytest.mark.parametrize("utility", ["spectral", "rank"])
def test_large_sparse_components_agree_with_the_oracle(utility):
    agrees(random(4, (70, 90, 25), 0.015, "reals"), utility)


def test_prediction_follows_its_seed():
    x = random(0, (10, 10, 200), 0.1)
    first, again, other = (tt.icebreaker(x, "prediction", seed=seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("utility", QUICK)
@pytest.mark.parametrize(
    ("shape", "mode"), [((80,), 0), ((6, 80), 1), ((80, 5, 6), 0), ((5, 80, 6), 1), ((4, 3, 60, 2), 2)]
)
def test_any_order_and_any_mode(utility, shape, mode):
    agrees(random(1, shape, 0.15, "reals"), utility, mode)


@pytest.mark.parametrize("value", [0.01, 0.5, 1])
def test_thresholds_are_options(value):
    x = random(2, (25, 20, 120), 0.02)
    for utility in ("frobenius", "spectral", "infinity", "degree"):
        agrees(x, utility, threshold=value)
    agrees(x, "rank", energy=value)


@pytest.mark.parametrize("utility", QUICK)
def test_a_huge_value_that_cancels_leaves_no_trace(utility):
    x = random(3, (5, 5, 40), 0.2)
    x[0, 0] = 0
    x[0, 0, 0], x[0, 0, 1] = 1e12, -1e12
    agrees(x, utility)
    x[:, :, 1] = -x[:, :, 0]
    agrees(x, utility)


def test_spectral_finds_the_component_that_overtakes_a_cancelled_leader():
    x = np.zeros((3, 3, 4))
    x[0, 0, 0], x[1, 1, 0] = 5, 5
    x[0, 0, 1] = -4  # the norm is still 5
    x[1, 1, 2] = 0.1
    assert agrees(x, "spectral") == [0, 2, 4]
    assert agrees(x[::-1, ::-1], "spectral") == [0, 2, 4]


@pytest.mark.parametrize("values", ["ones", "signs"])
def test_spectral_is_exact_where_the_largest_singular_values_are_close(values):
    x = random(8, (150, 150, 40), 0.0001, values) * 0.02
    x[:, :, 0] = np.eye(150) + np.eye(150, k=1)
    x[:, :, 20] += np.eye(150) - np.eye(150, k=-1)
    assert len(agrees(x, "spectral")) > 2


@pytest.mark.parametrize("utility", ["spectral", "rank"])
def test_long_windows_agree_with_the_oracle(utility):
    x = random(9, (40, 50, 400), 0.002)
    x[0, 0, 0], x[1:4, 1:4, 0] = 300, 60 * np.eye(3)
    assert np.diff(agrees(x, utility)).max() > 10


def test_a_gain_of_exactly_the_threshold_does_not_cut():
    x = np.array([[[20.0, 3.0]]]) / 7
    assert all(len(tt.icebreaker(x, utility)) == 1 for utility in ("frobenius", "spectral", "infinity"))


def test_a_tie_in_the_rank_survives_singular_components():
    x = np.zeros((30, 30, 2))
    x[:19, :19, 0], x[29, 29, 0] = 1, 1  # singular values 19 and 1: exactly 95% at rank 1
    x[:19, :19, 1] = 1
    assert agrees(x, "rank") == [0, 2]


@pytest.mark.parametrize("utility", [*ALL, np.linalg.norm])
def test_zeros_and_single_slices_make_one_window(utility):
    assert tt.icebreaker(np.zeros((3, 3, 5)), utility).edges.tolist() == [0, 5]
    assert tt.icebreaker(np.ones((4, 4, 1)), utility).edges.tolist() == [0, 1]


def test_missing_entries_add_nothing():
    x = random(4, (6, 6, 50), 0.9, "reals")
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    for utility in QUICK:
        agrees(x, utility)


@pytest.mark.parametrize(
    "function", [np.linalg.norm, np.trace, lambda m: np.abs(m).mean(), lambda m: m.sum()]
)
def test_a_users_utility_gets_the_whole_matrix(function):
    assert len(agrees(random(7, (6, 7, 80), 0.1, "signs"), function)) > 3


def test_a_users_utility_needs_no_whole_matrix_on_huge_modes():
    x = scattered((10**6, 10**6, 200), 600)
    assert tt.icebreaker(x, np.linalg.norm) == tt.icebreaker(x, "frobenius")
    assert tt.icebreaker(x, lambda m: np.linalg.norm(m, 2)) == tt.icebreaker(x, "spectral")
    assert tt.icebreaker(x, np.ptp) == tt.icebreaker(x, np.max)
    with pytest.raises(tt.BudgetError, match="depends on the empty ones"):
        tt.icebreaker(x, np.mean)


@pytest.mark.parametrize("function", [lambda m: m, lambda m: None, lambda m: np.nan, lambda m: "1"])
def test_a_users_utility_must_return_a_number(function):
    with pytest.raises(tt.ConfigError, match="one finite number"):
        tt.icebreaker(np.ones((2, 2, 3)), function)


@pytest.mark.parametrize("utility", ALL)
def test_memory_follows_the_events(utility):
    x = scattered((10**9, 10**9, 10**9, 3 * 10**8), 1000)
    tt.icebreaker(np.ones((4, 4, 2)), utility)  # compiling is not part of it
    tracemalloc.start()
    partition = tt.icebreaker(x, utility)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert partition.size == 3 * 10**8
    assert peak < 2**21


def test_a_large_random_tensor_is_scanned_or_refused():
    x = scattered((15_000, 15_000, 10_000), 100_000)
    for utility in set(ALL) - {"rank"}:
        assert tt.icebreaker(x, utility).size == 10_000
    with pytest.raises(tt.BudgetError, match=r'"rank" utility, the window from slice .* raise limit'):
        tt.icebreaker(x, "rank")


@pytest.mark.parametrize("utility", QUICK)
def test_the_flights_agree_with_the_oracle(flights, utility):
    block = flights.block()
    weeks = block.where(block.coords[2] < 1000)
    x = Tensor.of(SparseBlock(weeks.coords, weeks.values, (*flights.shape[:2], 1000)))
    expected = oracle.edges(oracle.sparse_matrices(weeks.coords, weeks.values, x.shape), utility)
    assert tt.icebreaker(x, utility).edges.tolist() == expected


@pytest.mark.parametrize("utility", ["spectral", "rank", "prediction"])
def test_a_smaller_limit_refuses_sooner(utility):
    with pytest.raises(tt.BudgetError, match="1e\\+03 operations"):
        tt.icebreaker(random(0, (20, 20, 50), 0.2), utility, limit=1000)


def test_an_unordered_mode_is_an_error():
    x = Tensor.of(np.ones((3, 2)), [Steps("day", 3), Labels("who", np.array(["a", "b"]))])
    with pytest.raises(tt.ConfigError, match=r'"who" have no order.*"day"'):
        tt.icebreaker(x, mode="who")
    assert tt.icebreaker(x).size == 3


@pytest.mark.parametrize(
    "options",
    [
        {"utility": "frobenious"},
        {"threshold": -1},
        {"energy": 95},
        {"hidden": 10},
        {"seed": -1},
        {"limit": "a"},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(tt.ConfigError, match=next(iter(options))):
        tt.icebreaker(np.ones((2, 2, 2)), **options)


def test_infinite_values_are_an_error():
    with pytest.raises(tt.DataError, match="infinite"):
        tt.icebreaker(np.full((2, 2, 2), np.inf))
