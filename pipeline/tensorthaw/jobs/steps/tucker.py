"""The Tucker steps: search the ranks, estimate a residual, and fit exactly."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from tensorthaw.configuration import limits
from tensorthaw.errors import MAX_ITERATIONS, MAX_REPEATS
from tensorthaw.jobs.settings import Amount, Bytes, Count, Sides, each_mode
from tensorthaw.jobs.sizes import INDEXES, Cost, Size
from tensorthaw.jobs.step import LEVELS, MODEL, RANKS, TENSOR, Context, Outcome, Step
from tensorthaw.report.sections import Section

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor

_USUAL, _IN_SLABS = (80, 2**22), (128, 2**21)  # the default sample: its indices a mode, and its most entries
_LEAST_SLABS = 5
_BYTES_AN_ENTRY = 64  # of a sample, with its unfoldings and residuals


class _Sampling(Step):
    """What the two steps that read only a sample share."""

    gives = RANKS
    modules: ClassVar[tuple[str, ...]] = ("tensorthaw.ingest.arrays.stores",)

    of: str = Field(description="An input, or a step that gives a tensor.")
    samples: Count | None = Field(None, description="At most so many indices a mode. Default: about 80.")
    max_bytes: Bytes | None = Field(None, description='At most so many bytes are read, such as "2GB".')

    def cost(self, size: Size, files: list[str]) -> Cost:
        if size.sparse or not size.shape:
            return super().cost(size, files)
        counts = self._counts(size.shape, *_USUAL)
        read = size.gathered(counts)
        if size.chunks and read > (within := _slab_bytes(size, counts, size.chunks)) and self._keeps_to_slabs:
            read, counts = within, self._counts(size.shape, *_IN_SLABS)
        return size.a_gather(min(read, self.max_bytes or read), _BYTES_AN_ENTRY * math.prod(counts))

    @property
    def _keeps_to_slabs(self) -> bool:
        return True

    def _counts(self, shape: tuple[int, ...], usual: int, entries: int) -> list[int]:
        samples = self.samples or min(usual, round(entries ** (1 / len(shape))))
        return [min(side, samples) for side in shape]


def _slab_bytes(size: Size, counts: list[int], chunks: tuple[int, ...]) -> int:
    slabs = max(_LEAST_SLABS, round(limits().sample_chunks ** (1 / len(counts))))
    needed = [max(slabs, -(-count // chunk) + 1) for count, chunk in zip(counts, chunks, strict=False)]
    return max(size.gathered(needed), int(INDEXES * limits().sample_bytes))


class Ranks(_Sampling):
    use = "ranks"
    takes: ClassVar = {"of": (TENSOR, LEVELS)}

    max_ranks: Sides = Field(description="Search all ranks up to these: one a mode, or one for all.")
    target_error: Annotated[Amount, Field(gt=0, lt=1)] | None = Field(
        None, description="Also find the smallest model within this relative error."
    )

    def sized(self, size: Size) -> Size:
        size.check("max_ranks", self.max_ranks)
        return size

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


class _AtRanks(Step):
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
            told = f'"{self.ranks}" recommends no ranks, so "{context.folder.name}" has nothing to do.'
            return Outcome({"ranks": None}, Section("No ranks", [told]))
        x = context.results.tensor(self.of)
        return self.run_at(context, x, each_mode(ranks, x.ndim), earlier)

    def run_at(self, context: Context, x: Tensor, ranks: list[int], earlier: dict[str, Any]) -> Outcome:
        """`earlier` holds the facts of the step that gave the ranks, if one did."""
        raise NotImplementedError


class Residual(_AtRanks, _Sampling):
    use = "estimate"

    method: Literal["auto", "plain"] = Field("auto", description="Plain is the paper's, which runs low.")
    tolerance: Annotated[Amount, Field(gt=0)] | None = Field(
        None, description="Grow the sample until the interval's half-width is this share of the value."
    )
    replicates: Annotated[Count, Field(le=MAX_REPEATS)] | None = Field(
        None, description="Independent samples to average. Default: 1."
    )

    @property
    def _keeps_to_slabs(self) -> bool:
        return self.method != "plain"

    def cost(self, size: Size, files: list[str]) -> Cost:
        one = super().cost(size, files)
        read = one.bytes_read * (1 if size.sparse else self.replicates or 1)
        return dataclasses.replace(one, bytes_read=min(read, self.max_bytes or read))

    def run_at(self, context: Context, x: Tensor, ranks: list[int], earlier: dict[str, Any]) -> Outcome:
        from tensorthaw.estimate.tucker.residual import estimate_residual
        from tensorthaw.report.estimates import of_residual

        estimate = estimate_residual(x, ranks, seed=context.seed, **self.passed())
        return Outcome(dataclasses.asdict(estimate), of_residual(estimate, x.source.nbytes))


class Tucker(_AtRanks):
    use = "tucker"
    gives = MODEL
    heavy = True
    modules = ("tensorthaw.decompose.tucker.fit", "tensorthaw.ingest.arrays.stores")

    max_iter: Annotated[Count, Field(le=MAX_ITERATIONS)] | None = None
    tol: Annotated[Amount, Field(lt=1)] | None = None

    def cost(self, size: Size, files: list[str]) -> Cost:
        return super().cost(size, files) if size.sparse else size.a_pass(2 * size.held)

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
