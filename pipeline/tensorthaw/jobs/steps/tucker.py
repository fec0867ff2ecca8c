"""The Tucker step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from tensorthaw.decompose.cost import tucker_cost
from tensorthaw.jobs.settings import Amount, Sides, each_mode
from tensorthaw.jobs.step import LEVELS, MODEL, RANKS, TENSOR, Context, Outcome, Step
from tensorthaw.options import Iterations
from tensorthaw.report.sections import Section
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor


class AtRanks(Step):
    """A step at ranks that are given, or that an earlier step found."""

    takes: ClassVar = {"of": (TENSOR, LEVELS), "ranks": (RANKS,)}

    of: str = Field(description="An input, or a step that gives a tensor.")
    ranks: Sides | str = Field(description="The Tucker ranks: one a mode, or one for all.")

    def sized(self, size: Size) -> Size:
        size.check("ranks", self.ranks)
        return size

    def run(self, context: Context) -> Outcome:
        earlier = context.results.record(self.ranks).facts if isinstance(self.ranks, str) else {}
        ranks = earlier["ranks"] if isinstance(self.ranks, str) else self.ranks
        if not ranks:
            message = f'"{self.ranks}" recommends no ranks, so "{context.folder.name}" has nothing to do.'
            return Outcome({"ranks": None}, Section("No ranks", [message]))
        x = context.results.tensor(self.of)
        return self.run_at(context, x, each_mode(ranks, x.ndim), earlier)

    def run_at(self, context: Context, x: Tensor, ranks: list[int], earlier: dict[str, Any]) -> Outcome:
        """`earlier` holds the facts of the step that gave the ranks, if one did."""
        raise NotImplementedError


class Tucker(AtRanks):
    use = "tucker"
    gives = MODEL

    max_iter: Iterations | None = None
    tol: Annotated[Amount, Field(lt=1)] | None = None

    def cost(self, size: Size, files: list[str]) -> Cost:
        return tucker_cost(size)

    def run_at(self, context: Context, x: Tensor, ranks: list[int], earlier: dict[str, Any]) -> Outcome:
        from tensorthaw.decompose.tucker.fit import tucker
        from tensorthaw.report.estimates import of_tucker
        from tensorthaw.results.models import save_model

        model = tucker(x, ranks, seed=context.seed, **self.passed())
        save_model(context.folder, model)
        estimate = (
            {key: earlier.get(key) for key in ("value", "interval", "relative_error")} if earlier else None
        )
        facts = {name: getattr(model, name) for name in ("ranks", "residual", "fit", "n_iter")}
        return Outcome(
            facts | {"relative_error": 1 - model.fit, "estimate": estimate}, of_tucker(model, estimate)
        )
