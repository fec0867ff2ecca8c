"""What a model shows beyond its components: steps, surprises, and what holds at other levels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.analysis.methods import Plain
from tensorthaw.analysis.modelling import AtLevel, Modelled
from tensorthaw.granularity.levels import Level
from tensorthaw.monitor.persistence import persistence
from tensorthaw.monitor.steps import Shift, largest_steps
from tensorthaw.monitor.surprises import Surprise, surprises


@dataclass(frozen=True)
class Findings:
    steps: list[Shift]
    surprises: list[Surprise]
    persistence: list[tuple[Level, np.ndarray]]


def find(modelled: Modelled, windowed: AtLevel | None) -> Findings:
    """Only a plain CP of the windows' sums is refitted at other levels: no other depends much on them."""
    model, method, levels = modelled.analysis.model, modelled.method, []
    assert model
    if windowed and isinstance(method, Plain) and not method.by_slice:
        nonnegative = modelled.facts["nonnegative"]
        levels = persistence(
            windowed.searched, windowed.search, model, nonnegative=nonnegative, seed=method.seed
        )
    return Findings(largest_steps(model), surprises(method.x, model), levels)
