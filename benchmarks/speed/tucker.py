"""In-memory Tucker against pyttb and tensorly, all on one thread.

The peers run with their defaults. Ours is timed with its defaults too, which go on to a lower residual, and
with just enough sweeps to reach the better peer's.
"""

import numpy as np
import pyttb
from tensorly.decomposition import tucker as tensorly_tucker
from threadpoolctl import threadpool_limits

import tensorthaw as tt
from benchmarks.harness import header, row, seconds
from benchmarks.tensors import indian_pines, kinetic, planted, spectrum

CASES = {
    "Indian Pines": (indian_pines, (10, 10, 10)),
    "Indian Pines, unequal ranks": (indian_pines, (30, 30, 5)),
    "Kinetic, order 4": (kinetic, (4, 4, 4, 4)),
    "planted, 200^3": (lambda: planted((200,) * 3, (10,) * 3, noise=1), (10, 10, 10)),
    "planted, 200^3, float32": (lambda: planted((200,) * 3, (10,) * 3, noise=1).astype("f4"), (10, 10, 10)),
    "decaying, 60 x 80 x 1,500": (lambda: spectrum((60, 80, 1500), decay=1), (5, 8, 12)),
}


def residual(data, core, factors):
    """Computed alike for all, in float64."""
    model = np.asarray(core, float)
    for factor in factors:
        model = np.tensordot(model, np.asarray(factor, float), (0, 1))
    return np.mean((data - model) ** 2)


def compare(name, data, ranks):
    theirs, fits = pyttb.tensor(data), {}

    def with_tensorly():
        fits["tensorly"] = tensorly_tucker(data, list(ranks), random_state=0)

    def with_pyttb():
        np.random.seed(0)  # noqa: NPY002  (pyttb draws its start from the global generator)
        model = pyttb.tucker_als(theirs, list(ranks), printitn=0)[0]
        fits["pyttb"] = model.core.data, model.factor_matrices

    peers = [seconds(fit, 0.5) for fit in (with_pyttb, with_tensorly)]
    goal = min(residual(data, *fit) for fit in fits.values())
    reached = residual(data, *tt.tucker(data, ranks).to_tensorly())
    sweeps = next(
        n for n in range(1, 99) if tt.tucker(data, ranks, max_iter=n, tol=0).residual < goal * (1 + 1e-6)
    )
    default = seconds(lambda: tt.tucker(data, ranks), 0.5)
    equal = seconds(lambda: tt.tucker(data, ranks, max_iter=sweeps, tol=0), 0.5)
    row(
        name,
        ranks,
        *peers,
        default,
        f"{reached / goal - 1:+.4%}",
        min(peers) / default,
        min(peers) / equal,
        2,
    )


def main():
    times = ("pyttb, s", "tensorly, s", "ours, s")
    header("tensor", "ranks", *times, "our residual", "ratio", "ratio at equal residual", "target")
    with tt.threads(1), threadpool_limits(1):
        for name, (make, ranks) in CASES.items():
            compare(name, make(), ranks)


if __name__ == "__main__":
    main()
