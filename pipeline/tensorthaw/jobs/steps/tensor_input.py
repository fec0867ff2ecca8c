"""A job's tensor, which is read where it is."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.paths import expand
from tensorthaw.jobs.sizes import ANY_STEP_BYTES, Cost, Size
from tensorthaw.jobs.step import TENSOR, Context, Outcome, Step
from tensorthaw.jobs.steps.inputs import about, file_bytes, guessed_rows, listed_files
from tensorthaw.report.sections import Section
from tensorthaw.store.location import absolute, is_url

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor

SPARSE_FILES = (".tns", ".tns.gz")


class TensorInput(Step):
    use = "tensor"
    leaner = 'make a store of the .tns file with "tensorthaw ingest"'  # no other kind is read whole
    gives = TENSOR

    tensor: str = Field(min_length=1, description="A Zarr store, or a .tns, .npy or NetCDF file.")
    variable: str | None = Field(None, description="The array, if there are several.")

    def locate(self, base: Path) -> list[str]:
        if self.tensor.startswith("package://"):
            files = expand(self.tensor)
            if len(files) > 1:
                raise ConfigError(f"{self.tensor} is {len(files):,} files, but a tensor is one.")
            return files
        path = self.tensor.removeprefix("file://")
        if not is_url(path) and not os.path.exists(path := absolute(base / os.path.expanduser(path))):
            raise DataError(f"{path}: there is no such file or store. Check the path.")
        return [path]

    def open(self, files: list[str]) -> Tensor:
        from tensorthaw.ingest.arrays import open_tensor

        return open_tensor(files[0], variable=self.variable)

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
