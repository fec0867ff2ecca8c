"""How well a model that has been updated fits all of its log."""

from __future__ import annotations

import math

import numpy as np

from tensorthaw.axes import Windows
from tensorthaw.blocks import Block, products
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.warm_start import model_factors
from tensorthaw.model import CPModel
from tensorthaw.monitor.new_events import NewEvents
from tensorthaw.preprocess.pooling import pools_of, without
from tensorthaw.preprocess.screening import Screen


def measure_fit(model: CPModel, events: NewEvents) -> float:
    """1 - |X - model| / |X| on the model's own scale, where X has the `events` summed over its windows."""
    windows, x = model.axes[-1], Screen(diagonal=events.diagonal).apply(events.x)
    assert isinstance(windows, Windows)
    sums = without(x, pools_of(x.axes, long=True)).coarsen(windows.partition, x.ndim - 1)
    problem = Problem.of(sums, model.loss, False, model.value_transform, model.rates, model.value_unit)
    factors = list(model_factors(model, problem, range(x.ndim)).values())
    inner = problem.x.fold(_inner_product, np.add, factors)
    squares = problem.sqnorm - 2 * inner + np.prod([it.T @ it for it in factors], axis=0).sum()
    return 1 - math.sqrt(max(squares, 0) / problem.sqnorm)


def _inner_product(block: Block, factors: list[np.ndarray]) -> float:
    entries = block.to_sparse()
    return float(entries.values @ products.predict(factors, entries.coords))
