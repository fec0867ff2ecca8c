"""The experiments of "Adaptive Granularity in Tensors", beside fixed windows and our default."""

import argparse
import tempfile

import numpy as np

import tensorthaw as tt
from benchmarks.harness import SHARED, header, row
from tensorthaw import engine
from tensorthaw.granularity.rounds import icebreaker_search

RANK = 5
FIXED = (10, 100, 1000)
PAPER_SD = {"sd1": 8, "sd2": 57}
PAPER_ENRON = {"weekly": (4, "17"), "daily": (30, "78, then 5"), "hourly": (720, "469, then 34")}
CHICAGO_FIXED = (24, 168, 720, 8640)
PAPER_CHICAGO = {"the paper, level 1": (2.86, 2.88), "the paper, fixed 24": (2.73, 2.44)}


def events(path, **options):
    """A file of public events as a tensor in memory."""
    with tempfile.TemporaryDirectory() as folder:
        return tt.ingest_events(SHARED / path, f"{folder}/events.zarr", **options).resident()


def enron_by_month():
    options = {"resolution": "1mo", "shared_labels": True, "start": "1998-01-01"}
    return events("enron_events.csv.gz", modes=["from", "to"], time="time", **options)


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


def synthetic(name, sets, low_rank):
    results = engine.map(one_set, range(sets), name, low_rank)
    print(f"{name.upper()}{' with low-rank slices' * low_rank}, means of {sets} data sets")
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
    months = enron_by_month()
    print(f"Enron: {months}, {months.nnz:,} non-zeros")
    results = engine.map(one_scatter, [width for width, _ in PAPER_ENRON.values()], months)
    header("scattered", "method", "windows", "boundary F1", "fit", "CORCONDIA")
    for (name, (_, theirs)), figures in zip(PAPER_ENRON.items(), results, strict=True):
        row(name, "the paper", theirs, "", "", "")
        for method, (windows, f1, fit, consistency) in figures.items():
            row(name, method, windows, f"{f1:.2f}", f"{fit:.3f}", f"{consistency:.0f}")


def chicago():
    modes = ["Community Area", "Primary Type"]
    x = events("chicago/crimes_2022_slim.csv.gz", modes=modes, time="Date", resolution="1h")
    print(f"Chicago, January to November 2022 only: {x}. The paper's is 77 x 32 x 61,321.")
    header("method", "windows", "entropy of areas", "entropy of crimes", "fit")
    for method, entropies in PAPER_CHICAGO.items():
        row(method, "", *entropies, "")
    for method, partition in contenders(x, CHICAGO_FIXED).items():
        model = tt.cp(x.coarsen(partition), RANK, restarts=10)
        entropies = (f"{tt.coverage_entropy(model, mode):.2f}" for mode in modes)
        row(method, len(partition), *entropies, f"{model.fit:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=[*PAPER_SD, "enron", "chicago"])
    parser.add_argument("--sets", type=int, default=10, help="how many data sets of sd1 or sd2")
    parser.add_argument("--low-rank", action="store_true", help="give sd1 or sd2 low-rank slices")
    arguments = parser.parse_args()
    if arguments.experiment in PAPER_SD:
        synthetic(arguments.experiment, arguments.sets, arguments.low_rank)
    else:
        {"enron": enron, "chicago": chicago}[arguments.experiment]()


if __name__ == "__main__":
    main()
