"""Likelihoods of Poisson CP models, cell by cell, and logs with known components."""

import functools

import numpy as np
from scipy.special import xlogy

import tensorthaw as tt
from tensorthaw.blocks import SparseBlock
from tensorthaw.granularity.levels import Level
from tensorthaw.synthetic import planted_cycles


def complete_log_likelihood(parts):
    """Of events whose components are known: each dense array in `parts` under its own best rank-one model."""
    total = 0.0
    for part in parts:
        mass = part.sum()
        means = mass * functools.reduce(np.multiply.outer, [margin / mass for margin in margins(part)])
        total += (xlogy(part, means) - means).sum()
    return total


def margins(part):
    return [part.sum(axis=tuple(j for j in range(part.ndim) if j != k)) for k in range(part.ndim)]


def expected_counts(parts):
    """A matrix a mode, with a column for each of the `parts`."""
    return [np.stack(columns, axis=1) for columns in zip(*map(margins, parts), strict=True)]


def expected_values(model, line, windows):
    """The folded `model` as a dense array of labels by the slices of a timeline, one slice at a time."""
    labels, slices = len(model.dims) - len(line.phases) - 1, []
    for index in range(windows.size):
        places = [*(phase[0] for phase in line.phases_at(np.array([index]))), windows.window_of(index)]
        levels = model.weights * np.prod(
            [f[k] for f, k in zip(model.factors[labels:], places, strict=True)], 0
        )
        parts = (
            functools.reduce(np.multiply.outer, [f[:, r] for f in model.factors[:labels]])
            for r in range(model.rank)
        )
        slices.append(sum(level * part for level, part in zip(levels, parts, strict=True)))
    return np.stack(slices, axis=-1)


def normalized_mutual_information(ours, theirs):
    """Of two labellings, over the mean of their entropies."""
    codes = [np.unique(groups, return_inverse=True)[1] for groups in (ours, theirs)]
    joint = np.zeros([code.max() + 1 for code in codes])
    np.add.at(joint, tuple(codes), 1 / len(ours))
    first, second, both = (-xlogy(p, p).sum() for p in (joint.sum(axis=0), joint.sum(axis=1), joint))
    return float(2 * (first + second - both) / (first + second))


def level_of(windows, mode=2, **options):
    """A level with windows that are known."""
    return Level("planted", "fixed", windows, mode, 1, **options)


def cycling(rank, seed, shape=(100, 100), **options):
    """Regimes under daily and weekly cycles: the counts, their level, and the label factors."""
    x, truth = planted_cycles(shape, rank=rank, seed=seed, **options)
    return x, level_of(truth.windows, len(shape), cycles=("day", "week")), truth.factors


def with_scans(x, seed):
    """With ten hours in which one label reaches all others, and sixty cells of up to 2,000 repeated rows."""
    block, rng = x.block(), np.random.default_rng(seed)
    cells = rng.integers(0, np.array(x.shape)[:, None], (3, 60))
    scans = np.repeat(cells[:, :10], x.shape[1], axis=1)
    scans[1] = np.tile(np.arange(x.shape[1]), 10)
    values = np.r_[block.values, rng.integers(50, 2000, 60), np.full(scans.shape[1], 3)]
    return tt.Tensor.of(SparseBlock.of(np.hstack([block.coords, cells, scans]), values, x.shape), x.axes)


def dense_blocks(rank, seed, length=10):
    """Groups on separate labels and times, as blocks of Poisson(20)."""
    means = np.einsum("ir,jr,kr->ijk", *(np.repeat(np.eye(rank), side, axis=0) for side in (6, 5, length)))
    counts = np.random.default_rng(seed).poisson(20 * means)
    return tt.Tensor.of(counts.astype(float)), level_of(tt.Partition.fixed(rank * length, length))


def overlapping(rank, seed, scale=30):
    """Dense counts of components that share their labels, and draw a new level in every slice."""
    rng = np.random.default_rng(seed)
    means = scale * np.einsum("ir,jr,kr->ijk", *(rng.gamma(0.4, 1, (size, rank)) for size in (20, 30, 40)))
    return tt.Tensor.of(rng.poisson(means).astype(float)), level_of(tt.Partition.fixed(40, 1))


def noise(mean, seed):
    counts = np.random.default_rng(seed).poisson(mean, (30, 40, 300))
    return tt.Tensor.of(counts.astype(float)), level_of(tt.Partition([0, 300]))
