"""A job's tensor, which is read where it is."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from tensorthaw.ingest.options import SPARSE_FILES
from tensorthaw.jobs.step import TENSOR, Context, Outcome, Step
from tensorthaw.jobs.steps.inputs import about, file_bytes, guessed_rows, listed_files
from tensorthaw.report.sections import Section
from tensorthaw.sizes import ANY_STEP_BYTES, Cost, Size

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor

TENSOR_OPTIONS = ("variable", "zeros", "allow_gaps")
"""The settings that `open_tensor` takes."""


class TensorInput(Step):
    use = "tensor"
    leaner = 'make a store of the .tns file with "tensorthaw ingest"'  # no other kind is read whole
    gives = TENSOR

    tensor: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)] = Field(
        description="A Zarr store, or a NetCDF, .mat, .npy or .tns file. Or a glob, folder or list to join."
    )
    variable: str | None = Field(None, description="The array, if there are several.")
    zeros: Literal["data", "missing"] | None = Field(
        None, description="What zeros are in a Zarr 2 array whose fill value is 0."
    )
    allow_gaps: bool | None = Field(None, description="Join files even if their coordinates leave gaps.")

    def locate(self, base: Path) -> list[str]:
        from tensorthaw.ingest.arrays.locations import find_tensors

        return find_tensors(self.tensor, base)

    def open(self, files: list[str]) -> Tensor:
        from tensorthaw.ingest.arrays import open_tensor

        return open_tensor(files, **self.given(*TENSOR_OPTIONS))

    def run(self, context: Context) -> Outcome:
        facts, lines, table = about(self.load(context))
        return Outcome(
            facts, Section("What was read", [f"Opened {listed_files(context.files)}.", *lines], [table])
        )

    def load(self, context: Context) -> Tensor:
        return self.open(context.files)

    def size(self, files: list[str]) -> Size:
        # A .tns file has no metadata: to open it is to read it.
        return (
            Size(guessed_rows(files) * 96)
            if files[0].lower().endswith(SPARSE_FILES)
            else Size.of(self.open(files))
        )

    def cost(self, size: Size, files: list[str]) -> Cost:
        return (
            Cost() if size.shape else Cost(sum(map(file_bytes, files)), ANY_STEP_BYTES + 3 * size.nbytes, 1)
        )
