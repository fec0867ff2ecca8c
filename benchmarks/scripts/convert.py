"""A .npy file as a Zarr array in the layout of another, with tensorstore: convert.py NPY LIKE OUT"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorstore as ts

path, like, out = sys.argv[1:]
metadata = json.loads(Path(like, "zarr.json").read_text())
spec = {
    "driver": "zarr3",
    "kvstore": f"file://{out}",
    "metadata": metadata,
    "context": {"file_io_sync": False},
}
ts.open(spec, create=True, delete_existing=True).result().write(np.load(path, mmap_mode="r")).result()
print("{}")
