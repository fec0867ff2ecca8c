"""IceBreaker's scans beside NumPy, which no library has, and IceBreaker++ beside NumPy with pygenten."""

import numpy as np

import tensorthaw as tt
from benchmarks import peers, tensors
from benchmarks.accuracy.granularity import log
from benchmarks.harness import chosen, compare, measure, section
from tensorthaw.granularity.rounds import icebreaker_search
from tests.oracles import icebreaker as oracle

CORES = ("one",)
RANK, RESTARTS = 5, 10


def singular_values(matrix):
    """From the smaller Gram matrix, which is several times quicker than an SVD."""
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    squares = np.linalg.eigvalsh(gram)[::-1]
    return np.sqrt(squares[squares > 1e-15 * len(gram) * squares[0]])


def rank(matrix):
    reached = np.cumsum(singular_values(matrix))
    return np.searchsorted(reached, (0.95 - 1e-9) * reached[-1])


MEASURES = {
    "frobenius": np.linalg.norm,
    "spectral": lambda matrix: singular_values(matrix)[0],
    "infinity": lambda matrix: np.abs(matrix).sum(axis=1).max(),
    "rank": rank,
}


def slices_of(x):
    """The number of each occupied slice, where its values go in a flat window, and those values."""
    if isinstance(x, np.ndarray):
        return ((k, slice(None), row) for k, row in enumerate(x.reshape(-1, x.shape[-1]).T.copy()))
    numbers, starts, coords, values = x.block().slices(x.ndim - 1)
    cells = np.ravel_multi_index(coords, x.shape[:-1])
    return ((k, cells[a:b], values[a:b]) for k, a, b in zip(numbers, starts, starts[1:], strict=False))


def numpy_scan(x, utility):
    """With a dense window. Of a sparse tensor's, only the occupied rows and columns are measured."""
    window, used = np.zeros(np.prod(x.shape[:-1])), []
    matrix, edges, before = window.reshape(x.shape[0], -1), [0], 0

    def joined(cells, values):
        window[cells] += values
        if isinstance(cells, slice):
            return MEASURES[utility](matrix)
        used[:] = [np.unique(np.concatenate([*used, cells]))] if len(window) > 5000 else []
        if not used:
            return MEASURES[utility](matrix)
        if utility == "frobenius":
            return np.linalg.norm(window[used[0]])
        return MEASURES[utility](matrix[np.ix_(*map(np.unique, np.divmod(used[0], matrix.shape[1])))])

    for k, cells, values in slices_of(x):
        after = joined(cells, values)
        gain = after / before - 1 if before else 0
        if after < before if utility == "rank" else abs(gain) >= 1e-6 and gain < 0.15 - 1e-9:
            window[used.pop() if used else slice(None)] = 0
            edges.append(k)
            after = joined(cells, values)
        before = after
    return tt.Partition([*edges, x.shape[-1]])


def python_prediction(x, utility):
    """Stochastic descent has no form in whole arrays."""
    return tt.Partition(oracle.edges(oracle.matrices(x.block().to_dense()), utility))


def start_of(x, slices):
    return tt.Tensor.of(x.block().select([*map(np.arange, x.shape[:-1]), np.arange(slices)]))


def counts(*shape):
    return np.random.default_rng(0).poisson(2.0, shape).astype(float)


SCANS = {
    "Enron by the hour": (lambda: log("Enron"), ("frobenius", "spectral", "infinity", "rank")),
    "the school's first 5 slices": (lambda: start_of(log("school"), 5), ("prediction",)),
    "flights, in long windows": (lambda: log("flights"), ("rank",)),
    "email-Eu's first 60 days": (
        lambda: start_of(log("email-Eu", resolution="1d"), 60),
        ("spectral", "rank"),
    ),
    "dense 100 x 100 x 1,000": (lambda: counts(100, 100, 1000), ("frobenius", "spectral")),
    "Indian Pines, dense": (tensors.indian_pines, ("infinity", "rank")),
    "wide, dense 20 x 5,000 x 100": (lambda: counts(20, 5000, 100), ("spectral",)),
    "Kinetic, dense, order 4": (tensors.kinetic, ("spectral",)),
}
IN_LAPACK = "rank: email-Eu's first 60 days", "rank: Indian Pines, dense"
"""Where both sides need all the eigenvalues of a large matrix at every slice."""


def scan(name, x, utility):
    peer, function = ("Python", python_prediction) if utility == "prediction" else ("NumPy", numpy_scan)
    ours = measure(lambda: tt.icebreaker(x, utility), compiles=True)
    theirs = measure(lambda: function(x, utility))
    result = f"{len(ours.result):,} windows, {'the same' if ours.result == theirs.result else 'DIFFERENT'}"
    compare(name, ours, {peer: theirs}, result=result, target=1 if name in IN_LAPACK else 2)


def rounds(x):
    """The windows and fit of each level. Unlike ours, it takes neither CORCONDIA nor AutoTen."""
    levels = []
    while not levels or x.shape[-1] > 1:
        fits = {}
        for partition in dict.fromkeys(numpy_scan(x, utility) for utility in MEASURES):
            data = peers.for_genten(x.coarsen(partition))
            options = {"rank": RANK, "tol": 1e-7, "maxiters": 1000}
            fits[partition] = max(peers.genten_als(data, seed=1 + k, **options) for k in range(RESTARTS))
        best = max(fits, key=fits.get)
        if len(best) == x.shape[-1]:
            break
        levels.append((len(best), fits[best]))
        x = x.coarsen(best)
    return levels


def search(name, x):
    """Without the prediction utility, which would take the peer hours."""
    ours = measure(lambda: icebreaker_search(x, utilities=list(MEASURES)).levels, compiles=True)
    theirs = measure(lambda: rounds(x))
    sides = [(len(level.partition), level.fit) for level in ours.result], theirs.result
    result = " against ".join(f"{side[0][0]} windows, fit {side[0][1]:.3f}" for side in sides)
    compare(name, ours, {"NumPy + pygenten": theirs}, result=f"level 1: {result}")


def main():
    section("IceBreaker's scans")
    cases = {f"{each}: {name}": (make, each) for name, (make, own) in SCANS.items() for each in own}
    for name, (make, utility) in chosen(cases):
        scan(name, make(), utility)
    section("IceBreaker++")
    searches = {
        "all rounds: SD1": lambda: tt.synthetic.sd1(low_rank=True)[0],
        "all rounds: Enron by the week": lambda: log("Enron", resolution="1w"),
    }
    for name, make in chosen(searches):
        search(name, make())
