"""Change points beside ruptures, and whole searches beside one made of pandas, ruptures and pygenten."""

import contextlib
import io

import numpy as np
import pandas as pd
import pygenten
import pyttb
import ruptures
from scipy.sparse.linalg import svds

import tensorthaw as tt
from benchmarks.accuracy.granularity import SEEDS, hidden_days, log, marginals
from benchmarks.harness import chosen, compare, measure, section
from tensorthaw.granularity.fixed import fixed_candidates
from tensorthaw.granularity.regimes.activity import Means
from tensorthaw.granularity.regimes.noise import Noise
from tensorthaw.granularity.regimes.segmentation import Signal, penalty_at
from tensorthaw.synthetic import boundary_f1, planted_regimes

CORES = ("one",)
RANK, DIRECTIONS, PENALTIES = 5, 8, (1, 2, 4, 8, 16, 32)
_MOST_WINDOWS = 2000  # the judge takes minutes on more, and they predict no better


def signal(name, longest, width):
    """Both minimise squared error. Ours gives the windows of every penalty, and ruptures those of one."""
    generator = np.random.default_rng(SEEDS[0])
    lengths = generator.integers(20, longest, 20)
    rows = np.repeat(generator.standard_normal((20, width)), lengths, axis=0)
    rows += generator.standard_normal(rows.shape)
    nats, truth = (width + 1) * np.log(len(rows)) / 2, tt.Partition(np.append(0, np.cumsum(lengths)))
    step = next(step for step in range(100) if penalty_at(step) >= nats)
    table, noise = Means(rows, np.ones(rows.shape)), Noise(np.ones(width), 1.0, width)
    ours = measure(lambda: Signal.of(table, noise).windows(step).edges, compiles=True)
    theirs = measure(lambda: [0, *ruptures.KernelCPD("linear").fit(rows).predict(pen=2 * nats)])
    edges = ours.result
    result = " against ".join(f"F1 {boundary_f1(tt.Partition(e), truth):.2f}" for e in (edges, theirs.result))
    compare(name, ours, {"ruptures' KernelCPD": theirs}, result=result, target=20)


def ruptures_windows(x):
    """Of the marginals' square roots in their leading directions, at a ladder of penalties."""
    rows = np.sqrt(marginals(x))
    left, sizes, _ = svds(rows - rows.mean(axis=0), DIRECTIONS, random_state=0)
    search = ruptures.KernelCPD("linear").fit(rows := left * sizes)
    noise = np.diff(rows, axis=0).var(axis=0).sum() / 2
    return [tt.Partition([0, *search.predict(pen=k * noise)]) for k in PENALTIES]


def peer_search(x, method):
    """Its candidates, in the order in which their models, from short fits, predict hidden cells."""
    block = x.block()
    frame = pd.DataFrame(dict(zip("abt", block.coords, strict=True)) | {"count": block.values})
    hidden = np.random.default_rng(0).random(len(frame)) < 0.2
    train, test = frame[~hidden], frame[hidden]

    def error(partition):
        sums = (
            train.groupby(["a", "b", partition.window_of(train.t)], sort=False)["count"].sum().reset_index()
        )
        cells, values = sums.iloc[:, :3].to_numpy().copy(), sums[["count"]].to_numpy().copy()
        data = pygenten.make_gt_sptensor(pyttb.sptensor(cells, values, (*x.shape[:2], len(partition))))
        model = pygenten.cp_als(data, rank=RANK, maxiters=25, tol=1e-4, printitn=0, seed=1)[0]
        a, b, sums = (np.array(model[k]) for k in range(3))
        rates = sums * np.array(model.weights) / (4 * partition.lengths[:, None])
        square = np.sum((a.T @ a) * (b.T @ b) * ((rates.T * partition.lengths) @ rates))
        return square - 2 * test["count"] @ np.sum(
            a[test.a] * b[test.b] * rates[partition.window_of(test.t)], 1
        )

    pool = [partition for _, partition in fixed_candidates(x)] if method != "changepoints" else []
    with contextlib.redirect_stdout(io.StringIO()):
        return sorted(pool + (ruptures_windows(x) if method != "fixed" else []), key=error)


def planted(**options):
    x, truth = planted_regimes(seed=SEEDS[1], **options)
    return x, lambda partition: -boundary_f1(partition, truth, share=0.1), lambda loss: f"F1 {-loss:.2f}"


def real(name):
    """Both sides have seen the days on which their windows are scored."""
    loss = hidden_days(log(name), ("day", "week"))[1]
    return log(name), loss, lambda value: f"loss {value:.3f}"


def search(name, method, x, loss, written):
    """The peer chooses by squared error, so it gets its best candidate by the judge's own loss."""
    ours = measure(lambda: tt.search_granularity(x, method=method).best.partition, compiles=True)
    theirs = measure(lambda: peer_search(x, method))
    peer = "pandas + pygenten" if method == "fixed" else "pandas + ruptures + pygenten"
    best = min(loss(partition) for partition in theirs.result if len(partition) <= _MOST_WINDOWS)
    result = (
        f"{len(ours.result)} windows, {written(loss(ours.result))}; their best candidate, {written(best)}"
    )
    compare(name, ours, {peer: theirs}, result=result)


def main():
    section("Change points of a signal")
    for name, case in chosen({"signal: 5,278 x 5": (500, 5), "signal: 44,830 x 5": (5000, 5)}):
        signal(name, *case)
    section("Searches for the granularity")
    cases = {
        "fixed: flights": lambda: real("flights"),
        "changepoints: planted, 25,000 events": planted,
        "auto: planted, 25,000 events": planted,
        "auto: planted, a million events": lambda: planted(rate=200),
        "auto: flights": lambda: real("flights"),
        "auto: Chicago": lambda: real("Chicago"),
    }
    for name, make in chosen(cases):
        search(name, name.partition(":")[0], *make())
