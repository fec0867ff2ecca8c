"""The constant-time estimates, against the plain ways to as small an error."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from scipy import linalg, spatial
from tensorly.decomposition import tucker

import tensorthaw as tt
from benchmarks import tensors
from benchmarks.harness import chosen, compare, duration, header, measure, row, section
from benchmarks.stores import by_tensorstore, stored
from tests.oracles.quadratic import divergences, exact_minimum, unseen_problems

CORES = ("one",)


def rmse(estimate, truth, seeds):
    return float(np.sqrt(np.mean([(estimate(seed) / truth - 1) ** 2 for seed in range(seeds)])))


def drawn(shape, count, seed=0):
    random = np.random.default_rng(seed)
    return tuple(np.sort(random.choice(size, count, replace=False)) for size in shape)


def as_good(estimate, counts, truth, goal, seeds):
    """The first count at which `estimate(count, seed)` errs at most `goal`, or the last; and its error."""
    for count in counts:
        if (error := rmse(partial(estimate, count), truth, seeds)) <= goal:
            break
    return count, error


def tiled(folder, data, times):
    """A store of `data` repeated along each mode, which keeps its residual. Repeated chunks are links."""
    zarr.create_group(folder)
    path = stored(Path(folder) / "v", data, chunks=(64,) * 3, dimension_names=tuple("ijk"))
    zarr.open_array(path).resize(tuple(times * size for size in data.shape))
    count = len(data) // 64
    for position in np.ndindex((times * count,) * 3):
        link, file = (path.joinpath("c", *map(str, at)) for at in (position, np.mod(position, count)))
        if link != file:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(file)
    return path


def residual(name, times, ranks=(8, 8, 8), seeds=16):
    """The peers fit a uniform sample from a random start, which is tensorly's fastest."""
    data = tensors.spectrum((384,) * 3, 0.6, seed=21, dtype=np.float32)
    truth, shape = tt.tucker(data, ranks).residual, (times * len(data),) * 3

    def plain(count, seed):
        return tt.tucker(data[np.ix_(*np.mod(drawn(shape, count, seed), len(data)))], ranks).residual

    with tempfile.TemporaryDirectory() as folder:
        path = tiled(folder, data, times)
        goal = rmse(lambda seed: tt.estimate_residual(path, ranks, seed=seed).value, truth, seeds)
        count, error = as_good(plain, range(80, 321, 80), truth, goal, seeds)
        indices, store = drawn(shape, count), by_tensorstore(path)
        lazy = xr.open_zarr(folder, chunks=None, consolidated=False)["v"]
        reads = {"tensorstore + tensorly": lambda: store.oindex[indices].read().result()}
        if times == 1:  # it is the slower, and takes long on more
            reads["xarray + tensorly"] = lambda: lazy[indices].to_numpy()
        ours = measure(lambda: tt.estimate_residual(path, ranks), 0)
        peers = {
            peer: measure(lambda read=read: tucker(read(), ranks, init="random", random_state=0), 0)
            for peer, read in reads.items()
        }
    compare(
        name,
        ours,
        peers,
        result=f"RMSE {goal:.1%}; theirs {error:.1%}, from {count}^3, over {seeds} seeds",
        target=5,
    )


def by_hosvd(sample, rank):
    """The residual at every rank, from one higher-order SVD and the cumulative sums of its core."""
    core = sample
    for _ in range(sample.ndim):
        rows = core.reshape(len(core), -1)
        core = (rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, : -rank - 1 : -1]).reshape(*core.shape[1:], rank)
    return (np.sum(sample**2) - np.square(core).cumsum(0).cumsum(1).cumsum(2)) / sample.size


def grid(name, rank=10, seeds=16):
    """The peer's sample is of our size. It neither corrects its bias nor chooses ranks."""
    data = tensors.indian_pines()
    truth = tt.tucker(data, rank).residual
    sides = (
        lambda seed=0: tt.search_ranks(data, rank, seed=seed).table["residual"].iloc[-1],
        lambda seed=0: by_hosvd(data[np.ix_(*drawn(data.shape, 80, seed))], rank)[-1, -1, -1],
    )
    result = "RMSE {:.1%}; theirs {:.1%}, with no ranks chosen".format(
        *(rmse(it, truth, seeds) for it in sides)
    )
    compare(name, measure(sides[0], compiles=True), {"NumPy's HOSVD": measure(sides[1])}, result=result)


def growth(ranks=(5, 5, 5)):
    print("\n### A residual from virtual stores, whose chunks are computed as they are read")
    header("size", "time", "MB", "off by")
    for name, side in chosen({"virtual 10 GB": 1357, "virtual 10 TB": 13572}):
        store = tt.synthetic.VirtualStore((side,) * 3, ranks)
        used = measure(partial(tt.estimate_residual, store, ranks), 0)
        row(
            name,
            duration(used.seconds),
            round(used.megabytes),
            f"{used.result.value / store.residual - 1:+.2%}",
        )


def quadratic(name, n=2_000, seeds=60):
    """SciPy solves a sample by Cholesky, and 20 of its halves for an interval."""
    A, d, b, _ = unseen_problems(n, 1)["Brownian"]
    truth = exact_minimum(A, d, b)

    def solved(index):
        matrix = A[np.ix_(index, index)] + np.diag(len(index) * d[index])
        return -(n**2) / 4 * b[index] @ linalg.cho_solve(linalg.cho_factor(matrix), b[index])

    def plain(count, seed=0, halves=0):
        [index] = drawn([n], count, seed)
        spread = [solved(index[drawn([count], count // 2, k)]) for k in range(halves)]
        return (solved(index), np.std(spread)) if halves else solved(index)

    goal = rmse(lambda seed: tt.estimate_quadratic_min(A, d, b, seed=seed).value, truth, seeds)
    count, error = as_good(plain, range(120, 641, 40), truth, goal, seeds)
    bare = duration(measure(lambda: plain(count), 0.1).seconds)
    ours, theirs = (
        measure(lambda: tt.estimate_quadratic_min(A, d, b)),
        measure(lambda: plain(count, halves=20)),
    )
    result = f"RMSE {goal:.1%}; theirs {error:.1%}, and {bare} with no interval"
    compare(name, ours, {"SciPy": theirs}, result=result)


def rulsif(p, q, alpha, centres=160, folds=5):
    """The relative Pearson divergence by least squares, with our widths and penalties to validate among."""
    pooled = np.r_[p, q] / np.r_[p, q].std(0)
    squared = spatial.distance.cdist(pooled, pooled[:: len(pooled) // centres], "sqeuclidean")
    best = -np.inf
    for width in np.median(squared) * 4.0 ** np.arange(-4, 3):
        first, second = np.split(np.exp(np.maximum(squared / (-2 * width), -50)), [len(p)])
        parts = [(first[k::folds], second[k::folds]) for k in range(folds)]
        H = np.array([alpha * a.T @ a / len(a) + (1 - alpha) * b.T @ b / len(b) for a, b in parts])
        h = np.array([a.mean(0) for a, _ in parts])
        values, vectors = np.linalg.eigh((H.sum(0) - H) / (folds - 1))
        turned = np.einsum("fij,fi->fj", vectors, (h.sum(0) - h) / (folds - 1))
        weights = vectors @ (
            turned[..., None] / (values[..., None] + values.sum(1)[0] * np.logspace(-7, 1, 17))
        )
        best = max(best, np.sum(weights * (h[..., None] - H @ weights / 2), 1).mean(0).max())
    return best - 0.5


def shuffled(a, b):
    """The mutual information, as the divergence of the pairs from pairs that are mismatched."""
    return rulsif(np.c_[a, b], np.c_[a, np.random.default_rng(0).permutation(b)], alpha=0)


def divergence(name, problem, seeds=8):
    draw, alpha, truth = divergences()[problem]
    sets = [draw(np.random.default_rng(seed), 2_000) for seed in range(seeds)]
    if alpha is None:
        sides = lambda a, b: tt.mutual_information(a, b).value, shuffled
    else:
        sides = lambda p, q: tt.pearson_divergence(p, q, alpha=alpha).value, partial(rulsif, alpha=alpha)
    errors = [rmse(lambda seed, side=side: side(*sets[seed]), truth, seeds) for side in sides]
    ours, theirs = (measure(partial(side, *sets[0]), 0.2) for side in sides)
    compare(
        name, ours, {"NumPy": theirs}, result="RMSE {:.0%}; theirs {:.0%}, with no interval".format(*errors)
    )


CASES = {
    "residual from 384^3 float32, 64^3 zstd": partial(residual, times=1),
    "residual from 1,152^3 float32, 64^3 zstd": partial(residual, times=3),
    "10 x 10 x 10 ranks of Indian Pines": grid,
    "quadratic minimum, 2,000 variables": quadratic,
    "Pearson divergence, 2,000 points": partial(divergence, problem="Laplace against normal"),
    "mutual information, 2,000 pairs": partial(divergence, problem="correlation 0.6, cubed"),
}


def main():
    warnings.filterwarnings("ignore", "Trying to compute SVD")  # tensorly, on ranks that add nothing
    section("Estimates")
    for name, run in chosen(CASES):
        run(name)
    growth()
