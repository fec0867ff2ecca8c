"""The Tucker step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from tensorthaw.decompose.cost import tucker_cost
from tensorthaw.decompose.tucker.widths import basis_widths, product_entries
from tensorthaw.errors import ConfigError
from tensorthaw.jobs.settings import Amount, Number, Sides, each_mode
from tensorthaw.jobs.step import LEVELS, MODEL, RANKS, TENSOR, Context, Outcome, Step
from tensorthaw.options import Iterations
from tensorthaw.report.sections import Section
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor

_BLOCKS = 6  # a task's sample of fibres, or a block with its gaps filled, in double precision
_PRODUCT_BYTES = 16  # for an entry of a product, with its unfolding
_COPIES, _UNSAMPLED = 6, 2**23  # so many entries are compressed whole, in so many working copies
_FACTS = (
    *("ranks", "residual", "fit", "relative_error", "target_error", "n_iter", "converged"),
    *("compression", "nbytes", "data_bytes", "passes"),
)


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
    version = 2
    leaner = "select a part of the tensor, or store it in smaller chunks"

    ranks: Sides | str | None = Field(None, description="The Tucker ranks: one a mode, or one for all.")  # type: ignore[assignment]
    target_error: Annotated[Number, Field(gt=0, lt=1)] | None = Field(
        None, description="The relative error to compress to, such as 0.01. The ranks are then found."
    )
    max_iter: Iterations | None = None
    tol: Annotated[Amount, Field(lt=1)] | None = None

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if (self.ranks is None) == (self.target_error is None):
            raise ConfigError("Give either ranks, such as [10, 10, 5], or a target_error, such as 0.01.")
        for name in self.given("max_iter", "tol") if self.target_error else ():
            raise ConfigError(f"{name} is for a fit at given ranks. Leave it out with target_error.")
        return self

    def cost(self, size: Size, files: list[str]) -> Cost:
        if size.sparse:
            return tucker_cost(size)
        if not size.small:
            return size.a_pass(_BLOCKS * size.block, client=_PRODUCT_BYTES * self._product_entries(size))
        copies = _COPIES * 8 * min(size.nbytes / size.itemsize, _UNSAMPLED) if self.target_error else 0
        return size.a_pass(2 * size.held + copies)

    def _product_entries(self, size: Size) -> int:
        """Of a pass at given ranks. To an error the ranks aren't known yet, and the estimate tells."""
        if not size.shape or not isinstance(self.ranks, list):
            return 0
        return product_entries(size.shape, basis_widths(size.shape, each_mode(self.ranks, len(size.shape))))

    def run(self, context: Context) -> Outcome:
        if self.ranks is not None:
            return super().run(context)
        return self.run_at(context, context.results.tensor(self.of), None, {})

    def run_at(
        self, context: Context, x: Tensor, ranks: list[int] | None, earlier: dict[str, Any]
    ) -> Outcome:
        from tensorthaw.decompose.tucker.fit import tucker
        from tensorthaw.report.estimates import of_tucker
        from tensorthaw.results.models import save_model

        model = tucker(x, ranks, seed=context.seed, **self.passed())
        # As text, the factors could take more room than all the rest of a compressed tensor.
        save_model(context.folder, model, tables=ranks is not None)
        estimated = "relative_error" in earlier
        estimate = (
            {key: earlier.get(key) for key in ("value", "interval", "relative_error")} if estimated else None
        )
        facts = {name: getattr(model, name) for name in _FACTS}
        return Outcome(facts | {"estimate": estimate}, of_tucker(model, estimate))
