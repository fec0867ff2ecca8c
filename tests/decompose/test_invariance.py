"""The rank and the components don't depend on the unit, the container, any order, or the tensor's size."""

import json

import numpy as np
import pytest
import sparse

import tensorthaw as tt
from tensorthaw.axes import Labels
from tensorthaw.decompose.cp.fit import suggest_options
from tests.oracles import cp as oracle

SHAPE, RANK, MAX_RANK = (18, 20, 22), 3, 8
LOSSES = {"gaussian": {}, "nonnegative": {"nonnegative": True}, "poisson": {"loss": "poisson"}}


def separate_groups(count, size, generator):
    """Blocks of Poisson(20) on the diagonal, and their factors."""
    factors = [np.repeat(np.eye(count), size, axis=0)] * 3
    return generator.poisson(20 * oracle.full(factors)).astype(float), factors


def planted(kind, seed=0):
    generator = np.random.default_rng(seed)
    if kind == "groups":
        return separate_groups(RANK, 6, generator)[0]
    if kind == "measurements":
        signal = oracle.full([generator.normal(size=(size, RANK)) for size in SHAPE])
        return signal + 0.2 * generator.normal(size=SHAPE)
    counts = oracle.planted_counts(seed, SHAPE, RANK, 6000)[0]
    counts[5] = 0
    return generator.gamma(8 * counts, 3.0) if kind == "amounts" else counts


def accidents(array):
    """Other forms of the same data, each with the way back from its factors to those of `array`."""
    order = np.random.default_rng(1).permutation(len(array))
    yield from ((array * unit, list) for unit in (0.01, 1e-200, 1e200))
    yield sparse.COO(array), list
    yield array[order].T, lambda factors: [factors[2][np.argsort(order)], factors[1], factors[0]]
    ordinary = np.flatnonzero(array == np.sort(array[array != 0])[np.count_nonzero(array) // 2])[0]
    for factor in (0, 1.37):
        changed = array.copy()
        changed.flat[ordinary] *= factor
        yield changed, list


def default_answer(x):
    x = tt.open_tensor(x)
    options = suggest_options(x)
    rank = tt.select_rank(x, MAX_RANK, **options).rank
    return (options["loss"], options["transform"], rank), tt.cp(x, rank, **options)


@pytest.mark.parametrize("kind", ["groups", "counts", "amounts", "measurements"])
def test_the_default_answer_is_that_of_the_data(kind):
    choice, model = default_answer(planted(kind))
    assert choice[-1] == RANK
    for x, back in accidents(planted(kind)):
        other_choice, other = default_answer(x)
        assert other_choice == choice
        assert oracle.congruence(back(other.factors), model.factors) > 0.99


@pytest.mark.parametrize("loss", LOSSES)
def test_a_unit_or_a_container_changes_no_score_and_no_component(loss):
    array, options = planted("counts"), LOSSES[loss]
    scores = [it.score for it in tt.select_rank(array, RANK, **options).scores]
    model = tt.cp(array, RANK, **options)
    forms = [(array * unit, unit) for unit in (0.01, 1e-200, 1e200)]
    for x, unit in [*forms, (sparse.COO(array), 1), ((array * 1e15).astype("f4"), 1e15)]:
        assert [it.score for it in tt.select_rank(x, RANK, **options).scores] == pytest.approx(scores, 1e-3)
        other = tt.cp(x, RANK, **options)
        assert (other.fit, *other.weights / unit) == pytest.approx((model.fit, *model.weights), 1e-3)
        assert oracle.congruence(other.factors, model.factors) > 0.9999
        assert tt.corcondia(x, other) == pytest.approx(tt.corcondia(array, model), abs=0.01)
        assert tt.cp(x, RANK, init=other, **options).fit == pytest.approx(model.fit, 1e-3)


@pytest.mark.parametrize("kind", ["counts", "measurements"])
def test_autoten_gives_the_rank_of_the_data(kind):
    for x, _ in accidents(planted(kind)):
        assert tt.autoten(x, 6, repeats=1, max_iter=100).rank == RANK


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("seed", range(2))
def test_autoten_stops_at_the_planted_rank_on_both_sides_of_one_task(noise, seed):
    generator, shape = np.random.default_rng(seed), (40, 42, 44)
    array = oracle.full([generator.normal(size=(size, RANK)) for size in shape])
    array += noise * generator.normal(size=shape)
    for limit in (array.nbytes, array.nbytes - 1):
        tt.config(task_bytes=limit)
        assert tt.autoten(array, MAX_RANK, seed=seed, max_iter=100).rank == RANK


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("switch", "value", "form"),
    [
        ("task_bytes", 2**16, "sparse"),
        ("task_bytes", 2**15, "dense"),
        ("decompose.cp.compression._LEAST_WORK", 0, "dense"),
        ("decompose.cp.view._WORTH_THREADS", 0, "sparse"),
        ("preprocess.values.SAMPLE", 500, "dense"),
    ],
)
def test_size_chooses_only_the_schedule(switch, value, form, loss, monkeypatch):
    array, options = oracle.planted_counts(1, SHAPE, RANK, 200_000)[0], LOSSES[loss]
    model = tt.cp(array, RANK, **options)
    if "." in switch:
        monkeypatch.setattr(f"tensorthaw.{switch}", value)
    else:
        tt.config(**{switch: value})
    x = oracle.stored(array, form)
    assert tt.select_rank(x, MAX_RANK, **options).rank == RANK
    assert oracle.congruence(tt.cp(x, RANK, **options).factors, model.factors) > 0.999


@pytest.mark.parametrize(
    ("form", "corner"), [("dense blocks", 0), ("dense blocks", np.nan), ("sparse blocks", 0)]
)
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_empty_slices_may_empty_whole_blocks(form, corner, loss):
    array = planted("counts")
    array[..., :8], array[-1, -1, -1] = 0, corner
    model, other = (tt.cp(x, RANK, loss=loss) for x in (array, oracle.stored(array, form)))
    assert all(map(np.array_equal, model.occupied, other.occupied))
    assert tt.corcondia(oracle.stored(array, form), model) == pytest.approx(tt.corcondia(array, model))
    assert oracle.congruence(other.factors, model.factors) > 0.999


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("count", "seed"), [(3, 0), (3, 1), (6, 2), (6, 3)])
def test_separate_groups_are_found_under_every_loss(count, seed, loss):
    array, factors = separate_groups(count, 5, np.random.default_rng(seed))
    assert tt.select_rank(array, 16, seed=seed, **LOSSES[loss]).rank == count
    assert oracle.congruence(tt.cp(array, count, seed=seed, **LOSSES[loss]).factors, factors) > 0.99


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("container", [np.asarray, sparse.COO])
def test_tucker_and_the_norm_take_any_unit(unit, container):
    array = planted("counts")
    plain, scaled = (tt.tucker(container(it), RANK) for it in (array, array * unit))
    assert scaled.fit == pytest.approx(plain.fit)
    assert np.allclose(scaled.core / unit, plain.core, atol=0.1)
    assert tt.open_tensor(container(array * unit)).norm() / unit == pytest.approx(np.linalg.norm(array))


def test_screening_finds_the_same_traps():
    array = np.random.default_rng(0).poisson(0.3, (12, 12, 9)) + 9.0 * np.eye(12)[..., None]
    array[2, 5, 4] = 60
    names = np.array([f"person {k}" for k in range(12)], object)
    expected = np.where(np.eye(12)[..., None], 0, array)
    expected = np.minimum(expected, np.unique(expected)[-2])
    for form, unit in (("sparse", 1), ("dense", 1), ("dense blocks", 1e-200), ("sparse", 1e200)):
        x = oracle.stored(array[:, ::-1] * unit, form)
        found = tt.screen(tt.Tensor(x.source, [Labels("from", names), Labels("to", names[::-1]), x.axes[2]]))
        assert [trap.setting for trap in found.traps] == ["drop_diagonal", "align_modes", "cap_cells"]
        assert np.allclose(found.x.block().to_dense() / unit, expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.COO])
def test_one_refund_makes_no_measurements_of_amounts(container):
    array = planted("amounts")
    array.flat[np.flatnonzero(array)[0]] *= -1
    found = tt.screen(container(array))
    assert "Stray negative" in str(*found.traps)
    assert np.array_equal(found.x.block().to_dense(), np.maximum(array, 0))
    assert suggest_options(found.x)["loss"] == "poisson"
    ratings = array * np.random.default_rng(0).choice([-1, 1], SHAPE, p=[0.1, 0.9])
    readings = 3 + np.random.default_rng(0).normal(size=SHAPE)
    assert tt.screen(container(ratings)).traps == tt.screen(container(readings)).traps == ()


def test_a_job_gives_the_same_model_in_any_unit(tmp_path):
    generator = np.random.default_rng(0)
    groups = generator.integers(RANK, size=3000)
    who, what, hours = groups * 30 + generator.integers(30, size=(3, len(groups)))
    cents = np.rint(generator.lognormal(7, 1.3, len(groups)))
    columns = {"cents": cents, "euros": cents / 100, "tiny": cents * 1e-200, "vast": cents * 1e200}
    rows = zip(who, what, np.datetime64("2024-01-01T00:00") + 60 * hours, *columns.values(), strict=True)
    lines = [
        f"who,what,when,{','.join(columns)}",
        *(f"a{a},b{b}," + ",".join(map(str, c)) for a, b, *c in rows),
    ]
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    log = {"events": "log.csv", "modes": ["who", "what"], "time": "when", "resolution": "1h"}
    inputs = {f"in_{name}": log | {"value": name} for name in columns}
    steps = {name: {"use": "cp", "of": f"in_{name}", "max_rank": 6} for name in columns}
    (tmp_path / "job.yaml").write_text(json.dumps({"output": "out", "inputs": inputs, "steps": steps}))
    tt.run_job(tmp_path / "job.yaml")
    models = tt.load(tmp_path / "out")
    for name, values in columns.items():
        model, first = models[name], models["cents"]
        assert (model.rank, model.loss, model.value_transform) == (RANK, "poisson", "log1p")
        assert model.value_unit / values[0] == pytest.approx(first.value_unit / cents[0])
        assert oracle.congruence(model.factors, first.factors) > 0.9999
