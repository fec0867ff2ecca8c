"""The steps that say from a sample what a Tucker model would be: its ranks, its error or its size."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from tensorthaw.estimate.costs import fibre_cost, rank_search_cost, tucker_sample_cost
from tensorthaw.estimate.options import CompressionOptions, RankSearchOptions, ResidualOptions
from tensorthaw.jobs.settings import Bytes, Sides, each_mode
from tensorthaw.jobs.step import LEVELS, RANKS, TENSOR, Context, Outcome, Step
from tensorthaw.jobs.steps.tucker import AtRanks
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor


class _Sampling(Step):
    """What the steps that read only a sample share."""

    gives = RANKS

    of: str = Field(description="An input, or a step that gives a tensor.")
    max_bytes: Bytes | None = Field(None, description='At most so many bytes are read, such as "2GB".')


class Ranks(_Sampling, RankSearchOptions):
    use = "ranks"
    takes: ClassVar = {"of": (TENSOR, LEVELS)}

    max_ranks: Sides = Field(description="Search all ranks up to these: one a mode, or one for all.")

    def sized(self, size: Size) -> Size:
        size.check("max_ranks", self.max_ranks)
        return size

    def cost(self, size: Size, files: list[str]) -> Cost:
        return rank_search_cost(size, _for_each_mode(self.max_ranks, size), self.samples, self.max_bytes)

    def run(self, context: Context) -> Outcome:
        from tensorthaw.estimate.tucker.ranks import search_ranks
        from tensorthaw.report.estimates import of_ranks
        from tensorthaw.results.models import save_rank_grid

        x = context.results.tensor(self.of)
        most = each_mode(self.max_ranks, x.ndim)
        search = search_ranks(x, most, seed=context.seed, **self.passed("max_ranks"))
        save_rank_grid(context.folder, search.table)
        ranks = search.for_target if self.target_error else search.best
        facts = {part.name: getattr(search, part.name) for part in dataclasses.fields(search)}
        del facts["table"]
        facts |= {"for_target": search.for_target, "ranks": ranks}
        if ranks:
            row = search.table.loc[ranks]
            facts |= {"value": row["residual"], "relative_error": row["relative_error"]}
        return Outcome(facts, of_ranks(search, x.source.nbytes))


class Residual(AtRanks, _Sampling, ResidualOptions):
    use = "estimate"

    def cost(self, size: Size, files: list[str]) -> Cost:
        plain = self.method == "plain"
        ranks = _for_each_mode([1] if isinstance(self.ranks, str) else self.ranks, size)
        return tucker_sample_cost(size, ranks, self.samples, self.max_bytes, self.replicates or 1, plain)

    def run_at(self, context: Context, x: Tensor, ranks: list[int], earlier: dict[str, Any]) -> Outcome:
        from tensorthaw.estimate.tucker.residual import estimate_residual
        from tensorthaw.report.estimates import of_residual

        estimate = estimate_residual(x, ranks, seed=context.seed, **self.passed())
        return Outcome(dataclasses.asdict(estimate), of_residual(estimate, x.source.nbytes))


class Compression(_Sampling, CompressionOptions):
    use = "compression"
    takes: ClassVar = {"of": (TENSOR,)}

    def cost(self, size: Size, files: list[str]) -> Cost:
        return Cost() if size.sparse else fibre_cost(size, _for_each_mode([1], size), self.max_bytes)

    def run(self, context: Context) -> Outcome:
        from tensorthaw.estimate.tucker.compression import estimate_compression
        from tensorthaw.report.estimates import of_compression

        x = context.results.tensor(self.of)
        estimate = estimate_compression(x, seed=context.seed, **self.passed())
        return Outcome(dataclasses.asdict(estimate), of_compression(estimate, x.source.nbytes))


def _for_each_mode(ranks: list[int], size: Size) -> list[int]:
    return each_mode(ranks, len(size.dims) or 3)
