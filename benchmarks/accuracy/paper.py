"""The experiments of "Adaptive Granularity in Tensors", beside fixed windows and our default."""

from functools import partial

import numpy as np

import tensorthaw as tt
from benchmarks.accuracy.granularity import log
from benchmarks.harness import chosen, header, row
from tensorthaw import engine
from tensorthaw.granularity.rounds import icebreaker_search

CORES = ("all",)
RANK, SETS = 5, 10
FIXED = (10, 100, 1000)
PAPER_SD = {"sd1": 8, "sd2": 57}
PAPER_ENRON = {"weekly": (4, "17"), "daily": (30, "78, then 5"), "hourly": (720, "469, then 34")}
CHICAGO_FIXED = (24, 168, 720, 8640)
PAPER_CHICAGO = {"the paper, level 1": (2.86, 2.88), "the paper, fixed 24": (2.73, 2.44)}


def contenders(x, widths, seed=0):
    """Each method's partition by name. A search that ends early stays at its last level."""
    search = icebreaker_search(x, rank=RANK, seed=seed)
    levels = [level.partition for level in search.levels]
    return {
        "IceBreaker++, level 1": levels[0],
        "IceBreaker++, level 2": levels[:2][-1],
        "IceBreaker++, its pick": search.best.partition,
        **{f"fixed {width:,}": tt.Partition.fixed(x.shape[-1], width) for width in widths},
        "default": tt.search_granularity(x, seed=seed).best.partition,
    }


def measured(x, truth, widths, seed=0):
    """Each method's windows, boundary F1, and the fit and CORCONDIA of one model of its plain sums."""
    figures = {}
    for name, partition in {**contenders(x, widths, seed), "true windows": truth}.items():
        coarse = x.coarsen(partition)
        model = tt.cp(coarse, RANK, seed=seed)
        consistency = max(tt.corcondia(coarse, model), 0)
        figures[name] = len(partition), tt.synthetic.boundary_f1(partition, truth), model.fit, consistency
    return figures


def one_set(seed, name, low_rank):
    return measured(*getattr(tt.synthetic, name)(seed=seed, low_rank=low_rank), FIXED, seed)


def synthetic(name, low_rank):
    results = engine.map(one_set, range(SETS), name, low_rank)
    print(f"\n{name.upper()}{' with low-rank slices' * low_rank}, means of {SETS} data sets")
    header("method", "windows", "least to most", "boundary F1", "fit", "CORCONDIA")
    row("the paper, level 2", PAPER_SD[name], "", "", "", "")
    for method in results[0]:
        figures = np.array([result[method] for result in results])
        windows, f1, fit, consistency = figures.mean(axis=0)
        extremes = f"{figures[:, 0].min():.0f} to {figures[:, 0].max():.0f}"
        row(method, f"{windows:.1f}", extremes, f"{f1:.2f}", f"{fit:.3f}", f"{consistency:.0f}")


def one_scatter(width, months):
    x, truth = tt.synthetic.scatter(months, width)
    return measured(x, truth, [each for each in FIXED if each < x.shape[-1]])


def enron():
    months = log("Enron", resolution="1mo")
    print(f"\nEnron: {months}, {months.nnz:,} non-zeros")
    results = engine.map(one_scatter, [width for width, _ in PAPER_ENRON.values()], months)
    header("scattered", "method", "windows", "boundary F1", "fit", "CORCONDIA")
    for (name, (_, theirs)), figures in zip(PAPER_ENRON.items(), results, strict=True):
        row(name, "the paper", theirs, "", "", "")
        for method, (windows, f1, fit, consistency) in figures.items():
            row(name, method, windows, f"{f1:.2f}", f"{fit:.3f}", f"{consistency:.0f}")


def chicago():
    x = log("Chicago")
    print(f"\nChicago, January to November 2022 only: {x}. The paper's is 77 x 32 x 61,321.")
    header("method", "windows", "entropy of areas", "entropy of crimes", "fit")
    for method, entropies in PAPER_CHICAGO.items():
        row(method, "", *entropies, "")
    for method, partition in contenders(x, CHICAGO_FIXED).items():
        model = tt.cp(x.coarsen(partition), RANK, restarts=10)
        entropies = (f"{tt.coverage_entropy(model, mode):.2f}" for mode in x.dims[:2])
        row(method, len(partition), *entropies, f"{model.fit:.3f}")


def main():
    experiments = {
        f"{name}, {kind}": partial(synthetic, name, low_rank)
        for name in PAPER_SD
        for kind, low_rank in (("random", False), ("low rank", True))
    }
    for _, experiment in chosen(experiments | {"enron": enron, "chicago": chicago}):
        experiment()
