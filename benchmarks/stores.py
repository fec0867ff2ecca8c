"""Zarr stores of made-up tensors, and tensorstore set up to read and write them."""

import tensorstore as ts
import zarr

import tensorthaw as tt
from benchmarks.harness import THREADS

_LIMIT = {"limit": THREADS}
# Like us, it keeps no chunks between reads, and leaves it to the system when files reach the disk.
_CONTEXT = ts.Context({"data_copy_concurrency": _LIMIT, "file_io_concurrency": _LIMIT, "file_io_sync": False})
zarr.config.set({"threading.max_workers": THREADS})


def noisy(shape, dtype="f4"):
    """Of low rank plus noise, which hardly compresses."""
    return (
        tt.open_tensor(tt.synthetic.VirtualStore(shape, (3,) * len(shape))).load().astype(dtype, copy=False)
    )


def stored(path, data, **layout):
    """Write `data` with those options of `zarr.create_array`, or with none, by `convert`."""
    if not layout:
        tt.convert(data, path)
        return path
    zarr.create_array(path, shape=data.shape, dtype=data.dtype, **layout)
    by_tensorstore(path).write(data).result()
    return path


def array_of(path):
    """A converted store is a group."""
    return path / "data" if (path / "data").exists() else path


def by_tensorstore(path):
    driver = "zarr" if (path / ".zarray").exists() else "zarr3"
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(array_of(path))}}
    return ts.open(spec, context=_CONTEXT).result()
