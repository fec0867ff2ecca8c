"""What IceBreaker can measure of a window, and the scan that goes with each measure."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import ConfigError, one_of, whole_number
from tensorthaw.kernels.scans import custom, dense, graph, prediction, rank, spectral, totals
from tensorthaw.kernels.scans.window import Window, gains_little

Utility = str | Callable[[np.ndarray], float]

PAPER = ("frobenius", "spectral", "infinity", "rank", "prediction")
"""The utilities of IceBreaker++."""
_BASE_LIMIT, _LIMIT_AN_ENTRY = 3e10, 2e4
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Rules:
    """The thresholds of a pass, its seed, and the work that it may spend. See `icebreaker`."""

    threshold: float = 0.15
    energy: float = 0.95
    hidden: float = 0.1
    seed: int = 0
    limit: float | None = None

    def __post_init__(self) -> None:
        check_range("threshold", self.threshold, 0)
        check_range("energy", self.energy, 0, 1)
        check_range("hidden", self.hidden, 0, 0.9)
        whole_number("seed", self.seed, 0)
        if self.limit is not None:
            check_range("limit", self.limit, 0)

    def work(self, entries: int) -> int:
        """The operations that a pass over that many non-zeros may spend."""
        return int(min(self.limit or _BASE_LIMIT + _LIMIT_AN_ENTRY * entries, _NO_LIMIT))


def check_range(name: str, value: object, above: float, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not above < float(value) <= most:
        ceiling = f" and at most {most}" if most < math.inf else ""
        raise ConfigError(f"{name} is {value!r}, but must be a number above {above}{ceiling}.")


def _totals(kind: int) -> Callable[[Window, Rules], None]:
    return lambda window, rules: totals.scan_totals(window, kind, float(rules.threshold))


def _prediction(window: Window, rules: Rules) -> None:
    key = int(engine.generator(rules.seed, "prediction").integers(2**53))
    prediction.scan_prediction(window, float(rules.energy), float(rules.hidden), key)


_SCANS: dict[str, Callable[[Window, Rules], None]] = {
    "frobenius": _totals(totals.FROBENIUS),
    "spectral": lambda window, rules: spectral.scan_spectral(window, float(rules.threshold)),
    "infinity": _totals(totals.INFINITY),
    "rank": lambda window, rules: rank.scan_rank(window, float(rules.energy)),
    "prediction": _prediction,
    "degree": _totals(totals.DEGREE),
    "components": lambda window, _: graph.scan_components(window),
}
_OF_MATRICES: dict[str, dense.Measure] = {
    "frobenius": dense.frobenius,
    "spectral": dense.spectral,
    "infinity": dense.infinity,
    "degree": dense.degree,
}


def name_of(utility: Utility) -> str:
    """What a utility is called. One that doesn't exist is an error."""
    if callable(utility):
        return getattr(utility, "__name__", "custom").replace("<lambda>", "custom")
    return one_of("utility", utility, _SCANS)


def measures_matrices(utility: Utility) -> bool:
    """Whether it can scan a `DenseWindow`. The others are about the non-zeros themselves."""
    return callable(utility) or utility in (*_OF_MATRICES, "rank")


def scan(window: Window | dense.DenseWindow, utility: Utility, rules: Rules) -> None:
    """Take the window through the slices that it has been moved to."""
    if isinstance(window, Window):
        if callable(utility):
            custom.scan_custom(window, utility, float(rules.threshold))
        else:
            _SCANS[utility](window, rules)
    elif utility == "rank":
        window.scan(partial(dense.rank, energy=rules.energy), operator.gt)
    else:
        own = partial(_own, utility) if callable(utility) else _OF_MATRICES[utility]
        window.scan(own, lambda before, after: gains_little(before, after, float(rules.threshold)))


def _own(function: Callable[[np.ndarray], float], matrix: np.ndarray, budget: np.ndarray) -> float:
    return custom.value_of(function, matrix.copy())  # which the function may change
