"""The algorithms that update a CP model's factors, one for each family of losses."""

from tensorthaw.decompose.cp.fitters.base import Fitter
from tensorthaw.decompose.cp.fitters.counts import ExpectationMaximization, MultiplicativeUpdates
from tensorthaw.decompose.cp.fitters.least_squares import AlternatingLeastSquares
from tensorthaw.decompose.cp.fitters.reweighting import IterativeReweighting
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.losses import CountLoss, Gaussian, Loss, Poisson

_FITTERS: dict[type, type[Fitter]] = {
    Gaussian: AlternatingLeastSquares,
    Poisson: MultiplicativeUpdates,
    CountLoss: ExpectationMaximization,
    Loss: IterativeReweighting,
}

__all__ = ["Fitter", "fitter_for"]


def fitter_for(problem: Problem, rank: int) -> Fitter:
    """The most specialised fitter that suits the problem's loss."""
    fitter = next(fitter for loss, fitter in _FITTERS.items() if isinstance(problem.loss, loss))
    return fitter(problem, rank)
