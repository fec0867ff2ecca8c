"""The CP step: choose a rank, fit it, and name the components."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from tensorthaw.errors import MAX_ITERATIONS, MAX_REPEATS
from tensorthaw.formatting import counted
from tensorthaw.jobs.settings import Amount, Count, Rank
from tensorthaw.jobs.step import LEVELS, MODEL, TENSOR, Context, Outcome
from tensorthaw.jobs.steps.screening import Screening
from tensorthaw.report.sections import Figure, Section, Table
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.model import CPModel
    from tensorthaw.preprocess.checks import Screened
    from tensorthaw.preprocess.values import ValueScale
    from tensorthaw.tensor import Tensor

_FACTOR_COPIES = 6
_SPARSE_COPIES = 5
_BYTES_A_DENSE_ENTRY, _WITH_FOLDS = 16, 40
_SAMPLED = 2**20, 2**22  # the fewest and the most entries that the starts of a large fit look at


class CP(Screening):
    use = "cp"
    takes: ClassVar = {"of": (TENSOR, LEVELS)}
    gives = MODEL

    of: str = Field(description="An input, or a granularity step.")
    rank: Rank | Literal["auto", "autoten"] = Field(
        "auto", description="The number of components, or how to choose it: on held-out cells or by AutoTen."
    )
    max_rank: Rank = Field(10, description="The largest rank to try.")
    loss: Literal["auto", "gaussian", "poisson"] = Field(
        "auto", description="With auto, the loss, sign and transform are those that suit the data."
    )
    transform: Literal["auto", "none", "log1p", "binary"] | None = Field(
        "auto", description="Applied to the values before the fit."
    )
    nonnegative: bool | list[bool] | None = None
    rates: bool | None = None
    restarts: Annotated[Count, Field(le=MAX_REPEATS)] | None = None
    max_iter: Annotated[Count, Field(le=MAX_ITERATIONS)] | None = None
    tol: Amount | None = None

    def run_on(self, context: Context, screened: Screened) -> Outcome:
        from tensorthaw.decompose.cp.fit import cp
        from tensorthaw.monitor.nights import LastModel
        from tensorthaw.preprocess.values import value_scale
        from tensorthaw.report import fits
        from tensorthaw.report.components import cards, described
        from tensorthaw.report.tables import write_rows
        from tensorthaw.results.models import save_model

        x = screened.x
        windows = context.results.record(self.of).facts.get("timeline", {"continued": True})
        searched = self._searched(context)
        scale = value_scale(x if searched is None else searched)
        steady = bool(windows and windows["continued"])
        last = LastModel(x, scale, context.previous, steady, self.given("max_iter", "tol"))
        if model := (continued := last.continued()):
            options, (rank, reason, scores) = (
                last.options,
                map(last.facts.__getitem__, ("rank", "reason", "scores")),
            )
        else:
            options = self._options(x, last.steady_scale, context)
            rank, reason, scores = self._choose(x, options, context.seed)
            if rank is not None:
                fresh = cp(x, rank, seed=context.seed, **options, **self.given("restarts", "max_iter", "tol"))
                model = last.preferred(fresh, options)
        model, lineage, news = last.compared(model, continued is not None)
        facts = {"rank": rank, "reason": reason, "shape": x.shape, **options, "scores": scores, **lineage}
        facts["values"] = dataclasses.asdict(last.steady_scale)
        tables: list[Figure] = []
        if scores:
            write_rows(context.folder / "ranks.csv", scores)
            ranks = [row["rank"] for row in scores]
            chosen = ranks.index(rank) if rank in ranks and self.rank == "auto" else None
            rows = [list(row.values()) for row in scores]
            tables = [Table("The score of each rank", list(scores[0]), rows, chosen, folded=True)]
            tables.insert(0, fits.by_rank(scores, rank))
        if model is None:
            _save_components(context.folder, [])
            text = [reason, "So there are no components.", *news]
            return Outcome(facts | {"components": []}, Section("No structure", text, tables))

        components = described(model)
        save_model(context.folder, model)
        _save_components(context.folder, components)
        facts |= {name: getattr(model, name) for name in ("fit", "objective", "n_iter", "converged")}
        findings, figures = self._findings(context, model, options["nonnegative"], x, searched)
        blocks = [
            *tables[:1],
            *fits.stability(model),
            *tables[1:],
            fits.COMPONENTS,
            *cards(model, components),
        ]
        section = Section("The rank", [reason, _how(model), *fits.doubts(model), *news], [*blocks, *figures])
        return Outcome(facts | {"components": components} | findings, section)

    def _searched(self, context: Context) -> Tensor | None:
        """The tensor of which this step's holds the sums over windows, if it does."""
        from tensorthaw.results.searches import AtLevel

        before = context.results.job.steps[self.of]
        windowed = isinstance(context.results.tensor(self.of), AtLevel)
        return before.screened(context, self.of) if windowed and isinstance(before, Screening) else None

    def _findings(
        self, context: Context, model: CPModel, nonnegative: Any, x: Tensor, searched: Tensor | None
    ) -> tuple[dict[str, Any], list[Figure]]:
        """What changed most, what the model expects least, and what other levels make of its components."""
        from tensorthaw.monitor.persistence import persistence
        from tensorthaw.monitor.surprises import surprises
        from tensorthaw.report import findings
        from tensorthaw.report.tables import write_rows
        from tensorthaw.results.searches import AtLevel, read_search

        levels, given = [], context.results.tensor(self.of)
        if searched is not None and isinstance(given, AtLevel):
            search = read_search(given.folder)
            levels = persistence(searched, search, model, nonnegative=nonnegative, seed=context.seed)
        found = {
            "changes": findings.changes(model),
            "surprises": findings.unexpected(model, surprises(x, model)),
            "persistence": findings.persisting(model, levels),
        }
        for name, rows in found.items():
            if rows:
                write_rows(context.folder / f"{name}.csv", rows)
        return found, list(findings.figures(model, **found))

    def cost(self, size: Size, files: list[str]) -> Cost:
        rank = self.rank if isinstance(self.rank, int) else self.max_rank
        # Only occupied slices have rows, and there are no more of them than entries.
        rows = sum(min(side, size.nbytes // 32) for side in size.shape or ())
        sample = min(max(32 * rows, _SAMPLED[0]), _SAMPLED[1]) * (1 if size.sparse else 8)
        held = max(size.held, size.of_entries(sample))
        entry = _WITH_FOLDS if self.rank == "auto" else _BYTES_A_DENSE_ENTRY
        copies = _SPARSE_COPIES if size.sparse else entry / size.itemsize
        return size.a_pass(copies * held + _FACTOR_COPIES * 8 * rank * rows)

    def _options(self, x: Tensor, scale: ValueScale, context: Context) -> dict[str, Any]:
        """A loss that is given comes plain: what suits the data is a loss and its options together."""
        from tensorthaw.decompose.cp.fit import suited

        plain: dict[str, Any] = {"loss": self.loss, "nonnegative": self.loss == "poisson", "transform": None}
        plain["value_unit"] = scale.unit if self.loss == "poisson" else None
        options = suited(x, scale) if self.loss == "auto" and x.ndim > 1 else plain
        if self.transform != "auto":
            options["transform"] = None if self.transform == "none" else self.transform
        if self.transform == "log1p":  # asked for by name, it is of the values as they are
            options["value_unit"] = None
        rates = context.results.record(self.of).facts.get("rates", False)
        return options | {"rates": rates} | self.given("nonnegative", "rates")

    def _choose(self, x: Tensor, options: dict[str, Any], seed: int) -> tuple[int | None, str, list[Any]]:
        """The rank, the reason for it, and a row for each rank that was tried."""
        if x.ndim == 1 and not isinstance(self.rank, int):
            return None, f'No structure: components need two modes, and there is only "{x.dims[0]}".', []
        if self.rank == "auto":
            from tensorthaw.selection.cp_rank import select_rank

            choice = select_rank(x, self.max_rank, seed=seed, **options)
            return choice.rank, choice.reason, list(map(dataclasses.asdict, choice.scores))
        if self.rank == "autoten":
            from tensorthaw.selection.autoten import autoten

            found = autoten(x, self.max_rank, seed=seed)
            reason = (
                f"Rank {found.rank} is the largest up to {self.max_rank} at which AutoTen finds a high "
                f"CORCONDIA: {found.corcondia:.1f}, under the {found.loss} loss."
            )
            rows = [
                {"rank": rank, "loss": loss, "corcondia": it} for (loss, rank), it in found.scores.items()
            ]
            return found.rank, reason, rows
        return self.rank, f"Rank {self.rank}, as the job asks.", []


def _save_components(folder: Path, components: list[dict[str, Any]]) -> None:
    from tensorthaw.report.tables import write_table

    columns = {key: [it[key] for it in components] for key in ("component", "weight", "name", "stability")}
    write_table(folder / "components.csv", columns)


def _how(model: CPModel) -> str:
    kind = "Poisson" if model.loss == "poisson" else "Least-squares"
    values = (
        f"the {'rates' if model.rates else 'values'}{f', after {model.transform}' if model.transform else ''}"
    )
    if model.value_unit not in (None, 1):
        values += f" in units of {model.value_unit:.4g}"
    ending = "" if model.converged else f" It had not converged after {counted(model.n_iter, 'iteration')}."
    return f"{kind} CP of {values}, with a fit of {model.fit:.3f}.{ending}"
