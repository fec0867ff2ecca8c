"""What fits and estimates return: plain values, with no I/O."""

from tensorthaw.model.cp import CPModel
from tensorthaw.model.estimate import Estimate
from tensorthaw.model.factored import Factored
from tensorthaw.model.tucker import TuckerModel

__all__ = ["CPModel", "Estimate", "Factored", "TuckerModel"]
