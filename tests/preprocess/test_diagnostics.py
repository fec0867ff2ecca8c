import numpy as np
import pytest

from tensorthaw.blocks import SparseBlock
from tensorthaw.preprocess.checks.diagnostics import Diagonal


def test_the_diagonal_has_its_exact_sums_and_a_sketch_of_its_pairs():
    generator = np.random.default_rng(0)
    data, places = generator.poisson(0.5, (200, 200, 6)).astype(float), generator.permutation(200)
    on = np.arange(200)[:, None] == places
    found = Diagonal.of(SparseBlock.of(np.nonzero(data), data[data > 0], data.shape), 0, 1, places)
    for sums, sketch, cells in zip(found.sums, found.sketches, (data[on], data[~on]), strict=True):
        assert sums.tolist() == [np.count_nonzero(cells), cells.sum(), np.sum(cells**2)]
        assert sketch @ sketch == pytest.approx(np.sum(cells.sum(axis=1) ** 2), rel=0.05)
