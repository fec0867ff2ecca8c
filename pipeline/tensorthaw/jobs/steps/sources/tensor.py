"""A job's tensor, which is read where it is, and its preprocessing."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal
from weakref import WeakKeyDictionary

from pydantic import Field

from tensorthaw.configuration import limits
from tensorthaw.ingest.options import SPARSE_FILES
from tensorthaw.jobs.step import TENSOR, Context, Outcome, Results, Step
from tensorthaw.jobs.steps.sources.events import about, file_bytes, guessed_rows, listed_files
from tensorthaw.options import Names
from tensorthaw.preprocess.options import PLAIN, Label, Preprocessing
from tensorthaw.report.sections import Section
from tensorthaw.sizes import ANY_STEP_BYTES, Cost, Size

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor

TENSOR_OPTIONS = ("variable", "zeros", "allow_gaps", "dims", "coords")
"""The settings that `open_tensor` takes."""


_BLOCK_BYTES = 2**26
_opened: WeakKeyDictionary[Results, dict[tuple[str, ...], Tensor]] = WeakKeyDictionary()


class TensorInput(Preprocessing, Step):
    use = "tensor"
    leaner = ""
    gives = TENSOR

    tensor: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)] = Field(
        description="A Zarr store, or a NetCDF, .mat, .npy or .tns file. Or a glob, folder or list to join."
    )
    variable: str | None = Field(None, description="The array, if there are several.")
    zeros: Literal["data", "missing"] | None = Field(
        None, description="What zeros are in a Zarr 2 array whose fill value is 0."
    )
    allow_gaps: bool | None = Field(None, description="Join files even if their coordinates leave gaps.")
    dims: Names | None = Field(None, description="A name for each mode, as in sample,emission,excitation.")
    coords: Annotated[dict[str, str | list[Label]] | None, PLAIN] = Field(
        None, description="For a mode: its labels, or a range such as nm=250..450 or time=2001-01..2010-12."
    )

    def locate(self, base: Path) -> list[str]:
        from tensorthaw.ingest.arrays.locations import find_tensors

        return find_tensors(self.tensor, base)

    def open(self, files: list[str], *, shape_only: bool = False) -> Tensor:
        return self.preprocessed(self.open_raw(files), shape_only=shape_only)

    def open_raw(self, files: list[str]) -> Tensor:
        from tensorthaw.ingest.arrays import open_tensor

        return open_tensor(files, **self.given(*TENSOR_OPTIONS))

    def run(self, context: Context) -> Outcome:
        x = self.open_raw(context.files)
        if self.needs_statistics:
            self.preprocessed(x)  # for its errors, such as a series that is too short
        facts, lines, table = about(x := self.preprocessed(x, shape_only=True))
        facts["size"] = _size(x)
        opened = [f"Opened {listed_files(context.files)}."] if context.files else []
        return Outcome(
            facts, Section("What was read", [*opened, *self.describe_preprocessing(), *lines], [table])
        )

    def load(self, context: Context) -> Tensor:
        opened = _opened.setdefault(context.results, {})  # since to open a .tns file is to read it
        if (key := (*context.files, self.model_dump_json())) not in opened:
            opened[key] = self.open(context.files)
        return opened[key]

    def size(self, files: list[str]) -> Size:
        # A .tns file has no metadata: to open it is to read it.
        if files and files[0].lower().endswith(SPARSE_FILES):
            nbytes = guessed_rows(files) * 96
            return Size(nbytes, blocks=1 if nbytes <= limits().task_bytes else nbytes // _BLOCK_BYTES + 1)
        return _size(self.open(files, shape_only=True))

    def cost(self, size: Size, files: list[str]) -> Cost:
        if not size.shape:
            return Cost(
                sum(map(file_bytes, files)), ANY_STEP_BYTES + 3 * min(size.nbytes, limits().task_bytes), 1
            )
        return size.a_pass(4 * size.block) if self.needs_statistics else Cost()


def _size(x: Tensor) -> Size:
    from tensorthaw.preprocess.lazy.geography import find_grid

    if x.sparse or x.time_mode is None or not (x.ndim == 2 or find_grid(x)):
        return Size.of(x)
    return dataclasses.replace(Size.of(x), cells=x.size // x.shape[x.time_mode])


class Preprocess(Preprocessing, Step):
    """For another order than an input's own, for events, or for several views of one input."""

    use = "preprocess"
    takes: ClassVar = {"of": (TENSOR,)}
    gives = TENSOR

    of: str = Field(description="An input, or another preprocess step.")

    def run(self, context: Context) -> Outcome:
        facts, lines, table = about(self.load(context))
        return Outcome(facts, Section("Preprocessing", [*self.describe_preprocessing(), *lines], [table]))

    def load(self, context: Context) -> Tensor:
        return self.preprocessed(context.results.tensor(self.of))

    def sized(self, size: Size) -> Size:
        return dataclasses.replace(size, dims=(), shape=None) if self.sel or self.stack else size

    def cost(self, size: Size, files: list[str]) -> Cost:
        return size.a_pass(4 * size.block) if self.needs_statistics else Cost()
