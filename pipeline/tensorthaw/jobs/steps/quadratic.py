"""Steps that estimate a quadratic's minimum, and the divergences that rest on one."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from tensorthaw.estimate.costs import divergence_cost, quadratic_cost
from tensorthaw.estimate.options import DivergenceOptions, KernelOptions, QuadraticOptions
from tensorthaw.jobs.settings import Number
from tensorthaw.jobs.step import ESTIMATE, TENSOR, Context, Outcome, Step
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.model import Estimate


class _Sampled(Step):
    """An estimate from a sample of the tensors that `takes` names."""

    gives = ESTIMATE
    measure: ClassVar[str]

    def estimate(self, **arguments: Any) -> Estimate:
        raise NotImplementedError

    def run(self, context: Context) -> Outcome:
        from tensorthaw.report.estimates import of_estimate

        terms = self.given(*self.takes)
        terms |= {key: context.results.tensor(it) for key, it in terms.items() if isinstance(it, str)}
        estimate = self.estimate(**terms, **self.passed(), seed=context.seed)
        return Outcome(dataclasses.asdict(estimate), of_estimate(self.measure, estimate))


class Quadratic(_Sampled, QuadraticOptions):
    use = "quadratic"
    takes: ClassVar = {"A": (TENSOR,), "d": (TENSOR,), "b": (TENSOR,)}
    measure = "The quadratic's minimum"

    A: str = Field(description="An input with an n x n matrix.")
    d: Number | str = Field(description="An input with n values, or one number for them all.")
    b: Number | str = Field(description="An input with n values, or one number for them all.")
    bounds: tuple[Number | None, Number | None] | None = None

    def estimate(self, **arguments: Any) -> Estimate:
        from tensorthaw.estimate.quadratic.minimum import estimate_quadratic_min

        return estimate_quadratic_min(**arguments)

    def cost(self, size: Size, files: list[str]) -> Cost:
        return quadratic_cost(size, self.samples)


class _OfPoints(_Sampled, KernelOptions):
    def cost(self, size: Size, files: list[str]) -> Cost:
        return divergence_cost(size, self.samples, self.points)


class Divergence(_OfPoints, DivergenceOptions):
    use = "divergence"
    takes: ClassVar = {"p": (TENSOR,), "q": (TENSOR,)}
    measure = "The Pearson divergence"

    p: str = Field(description="An input with a point a row.")
    q: str = Field(description="An input with a point a row.")

    def estimate(self, **arguments: Any) -> Estimate:
        from tensorthaw.estimate.divergence.estimators import pearson_divergence

        return pearson_divergence(**arguments)


class MutualInformation(_OfPoints):
    use = "mutual_information"
    takes: ClassVar = {"a": (TENSOR,), "b": (TENSOR,)}
    measure = "The mutual information"

    a: str = Field(description="An input with a point a row.")
    b: str = Field(description="An input with a row for each of a's.")

    def estimate(self, **arguments: Any) -> Estimate:
        from tensorthaw.estimate.divergence.estimators import mutual_information

        return mutual_information(**arguments)
