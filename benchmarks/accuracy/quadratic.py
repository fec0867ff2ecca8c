"""Quadratic minima and divergences: their error, and their intervals' coverage and width."""

import numpy as np
from scipy import linalg

import tensorthaw as tt
from benchmarks.harness import chosen, header, row
from tests.oracles.quadratic import divergences, exact_minimum, gaussian_kernel, problems, unseen_problems

CORES = ("all",)
SCORES = ("RMSE", "coverage (target 0.8 each, 0.9 overall)", "half-width / RMSE (target 3)")


def scores(estimates, truth, unit=1.0):
    values, (low, high) = np.array([e.value for e in estimates]), np.array([e.interval for e in estimates]).T
    error = float(np.sqrt(np.mean((values - truth) ** 2)))
    return (
        error / unit,
        float(np.mean((low <= truth) & (truth <= high))),
        float(np.mean(high - low) / 2 / error),
    )


def minima(n=2_000, seeds=range(2_000, 2_100)):
    header(f"minimum, n = {n:,}; RMSE is relative", "samples", "mean size used", *SCORES)
    covered = []
    for name, (A, d, b, bounds) in (problems(n, 1) | unseen_problems(n, 1)).items():
        truth = exact_minimum(A, d, b, bounds)
        for samples in (40, 160):
            estimates = [tt.estimate_quadratic_min(A, d, b, samples, seed, bounds=bounds) for seed in seeds]
            found = scores(estimates, truth, abs(truth))
            row(name, samples, float(np.mean([e.samples for e in estimates])), *found)
            covered.append(found[1])
    row("all", "", "", "", float(np.mean(covered)), "")


def baselines(samples=160, width=0.25, penalty=0.1, alpha=0.5):
    """The authors' test: a kernel on every point of p, by Nystrom and by a sample, against the exact."""
    header("points", "Nystrom's RMSE", "ours")
    for n in (500, 2_000, 5_000):
        rng = np.random.default_rng(n)
        p, q = rng.normal(1.5, 0.25, n), rng.normal(1, 0.25, 200)
        points, weights = np.r_[p, q], np.r_[np.full(n, alpha / n), np.full(200, (1 - alpha) / 200)]

        def H(i, j, p=p, points=points, weights=weights):
            return (gaussian_kernel(p[i], points, width) * weights) @ gaussian_kernel(points, p[j], width)

        def h(i, p=p):
            return gaussian_kernel(p[i], p, width).mean(axis=1)

        def exact(every=np.arange(n)):  # noqa: B008
            linear, matrix = h(every), H(every, every) + penalty * np.eye(len(every))
            return linear @ linalg.solve(matrix, linear, assume_a="pos") / 2

        def nystrom(seed=0, n=n):
            columns = np.random.default_rng(seed).choice(n, samples, replace=False)
            tall, linear = H(np.arange(n), columns), h(np.arange(n))
            values, vectors = np.linalg.eigh(tall[columns])
            kept = values > 1e-12 * values[-1]
            factor = tall @ (vectors[:, kept] / np.sqrt(values[kept]))
            inner, part = factor.T @ factor + penalty * np.eye(kept.sum()), linear @ factor
            return (linear @ linear - part @ np.linalg.solve(inner, part)) / (2 * penalty)

        def ours(seed=0, n=n):
            terms = (lambda i, j: H(i.ravel(), j.ravel()) / 2, penalty / (2 * n), lambda i: -h(i) / n)
            return -tt.estimate_quadratic_min(*terms, samples, seed, n).value

        truth = exact()
        errors = [
            float(np.sqrt(np.mean([(f(seed) - truth) ** 2 for seed in range(5)]))) for f in (nystrom, ours)
        ]
        row(n, *errors)


def estimate(first, second, alpha, seed):
    if alpha is None:
        return tt.mutual_information(first, second, seed=seed)
    return tt.pearson_divergence(first, second, alpha=alpha, seed=seed)


def closed_forms(count=2_000, seeds=range(2_000, 2_030)):
    header(f"divergence, {count:,} points", "truth", *SCORES)
    covered = []
    for name, (draw, alpha, truth) in divergences().items():
        found = scores(
            [estimate(*draw(np.random.default_rng(seed), count), alpha, seed) for seed in seeds], truth
        )
        row(name, float(truth), *found)
        covered.append(found[1])
    row("all", "", "", float(np.mean(covered)), "")


def main():
    for _, part in chosen({"minima": minima, "baselines": baselines, "divergences": closed_forms}):
        part()
