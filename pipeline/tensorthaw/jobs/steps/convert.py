"""The convert step: a dense tensor, rewritten in a layout that suits both gathers and scans."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from tensorthaw.configuration import limits
from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.changes import digest
from tensorthaw.jobs.settings import Sides, each_mode
from tensorthaw.jobs.step import TENSOR, Context, Outcome, Step
from tensorthaw.report.sections import Section
from tensorthaw.sizes import Cost, Size

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor


class Convert(Step):
    use = "convert"
    takes: ClassVar = {"of": (TENSOR,)}
    gives = TENSOR
    stores = ("tensor.zarr", "tensor-2.zarr")

    of: str = Field(description="An input with a dense tensor.")
    chunks: Sides | None = None

    def sized(self, size: Size) -> Size:
        if size.sparse:
            raise ConfigError(f'"{self.of}" is sparse, and convert is for dense tensors. Use it as it is.')
        size.check("chunks", self.chunks)
        # The default chunk has about 4,096 entries.
        sides = self.chunks or [round(4096 ** (1 / (len(size.dims) or 1)))]
        return dataclasses.replace(size, chunks=tuple(each_mode(sides, len(size.dims))))

    def cost(self, size: Size, files: list[str]) -> Cost:
        """It holds a shard as it was read, cut into chunks, and compressed."""
        return size.a_pass(3 * max(size.block, size.of_entries(limits().shard_entries)))

    def run(self, context: Context) -> Outcome:
        from tensorthaw.formatting import describe
        from tensorthaw.store.dense.write import convert

        assert context.store
        x = context.results.tensor(self.of)
        x = convert(x, context.store.path, chunks=self.chunks and each_mode(self.chunks, x.ndim))
        told = f"Converted to a Zarr store with chunks of {describe(x.source.chunks or x.shape)}."
        return Outcome({"store": context.store.name, "size": Size.of(x)}, Section("The store", [told]))

    def load(self, context: Context) -> Tensor:
        from tensorthaw.ingest.arrays import open_tensor

        assert context.store
        return open_tensor(context.store.path)

    def stamp(self, store: str) -> str | None:
        from tensorthaw.filesystem.files import Files

        files = Files(store)
        return digest(files.get_all([f"{name}/manifest.json" for name in sorted(files.names(""))]))
