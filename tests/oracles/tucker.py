"""Tucker the slow and obvious way, and tensors to try it on."""

import numpy as np


def product(data, matrices, keep=None):
    """Every mode but `keep` contracted against the rows of its matrix."""
    for mode, matrix in enumerate(matrices):
        if mode != keep:
            data = np.moveaxis(np.tensordot(data, matrix, (mode, 0)), -1, mode)
    return data


def rebuilt(core, factors):
    return product(core, [factor.T for factor in factors])


def _singular_vectors(data, mode, rank):
    unfolding = np.moveaxis(data, mode, 0).reshape(data.shape[mode], -1)
    return np.linalg.svd(unfolding, full_matrices=False)[0][:, :rank]


def residual(data, ranks, sweeps=40):
    """The mean squared error of HOOI from the full HOSVD."""
    factors = [_singular_vectors(data, mode, rank) for mode, rank in enumerate(ranks)]
    for _ in range(sweeps):
        for mode, rank in enumerate(ranks):
            factors[mode] = _singular_vectors(product(data, factors, mode), mode, rank)
    return np.mean((data - rebuilt(product(data, factors), factors)) ** 2)


def planted(shape, ranks, noise=0.0, seed=0, decay=0.0):
    """A model with a mean square of 1, whose r-th components weigh r^-decay, plus Gaussian noise."""
    random = np.random.default_rng(seed)
    factors = [
        random.standard_normal((size, rank)) / np.arange(1, rank + 1) ** decay
        for size, rank in zip(shape, ranks, strict=True)
    ]
    data = rebuilt(random.standard_normal(ranks), factors)
    return data / np.sqrt(np.mean(data**2)) + noise * random.standard_normal(shape)


def waves(shape, count, seed=0):
    """A field that is smooth along every mode, of `count` components a mode."""
    random = np.random.default_rng(seed)
    factors = [np.cos(np.outer(np.linspace(0, np.pi, size), np.arange(count))) for size in shape]
    return rebuilt(random.standard_normal((count,) * len(shape)), factors)


def bumps(shape, seed=0):
    """A smooth field of no exact rank."""
    random, knots = np.random.default_rng(seed), np.linspace(-0.1, 1.1, 14)
    factors = [np.exp(-(((np.linspace(0, 1, size)[:, None] - knots) / 0.3) ** 2)) for size in shape]
    return np.ascontiguousarray(rebuilt(random.standard_normal((len(knots),) * len(shape)), factors))


def with_gaps(data, share, seed=0):
    return np.where(np.random.default_rng(seed).random(data.shape) < share, np.nan, data)


def st_hosvd(data, error):
    """The core and factors of the sequentially truncated HOSVD, with an equal share of the error a mode."""
    allowed, factors = None, []
    for _ in range(data.ndim):
        unfolding = data.reshape(len(data), -1)
        values, vectors = np.linalg.eigh(unfolding @ unfolding.T)
        allowed = error**2 * values.sum() / data.ndim if allowed is None else allowed
        factors.append(vectors[:, min(np.sum(np.cumsum(values) <= allowed), len(values) - 1) :])
        data = (unfolding.T @ factors[-1]).reshape(*data.shape[1:], -1)
    return data, factors


def numbers(core, factors):
    return core.size + sum(factor.size for factor in factors)
