"""Compression to an error beside ST-HOSVD: NumPy's and, if TUCKERMPI names its serial driver, TuckerMPI's.

NumPy works in the data's precision, and reads a store whole with tensorstore. TuckerMPI works in double
precision, and reads a raw file. From memory, only its decomposition counts.
"""

import math
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tensorthaw as tt
from benchmarks.harness import Measurement, chosen, compare, measure, section
from benchmarks.stores import by_tensorstore, stored
from benchmarks.tensors import front, indian_pines, smooth, turbulent
from tests.oracles.tucker import numbers, st_hosvd

CORES = ("one", "all")


def pines_mosaic():
    """The image beside its mirror images, so that the model is large."""
    image = indian_pines()
    turned = image.transpose(1, 0, 2)
    return np.ascontiguousarray(np.block([[[image], [turned[:, ::-1]]], [[turned], [1.1 * image[:, ::-1]]]]))


CASES = {
    "smooth 240^3": (lambda: smooth((240,) * 3, 0.1, 0.001), 0.01),
    "smooth 300^3, float32": (lambda: smooth((300,) * 3, 0.15, 0.02).astype("f4"), 0.1),
    "smooth 64^4": (lambda: smooth((64,) * 4, 0.2, 0), 0.001),
    "front 1,000 x 120 x 180": (lambda: front((1000, 120, 180)), 0.001),
    "turbulent 256^3": (lambda: turbulent((256,) * 3, 4), 0.01),
    "Indian Pines, four views, to 3%": (pines_mosaic, 0.03),
    "Indian Pines, four views, to 1%": (pines_mosaic, 0.01),
    "Indian Pines, four views, to 0.1%": (pines_mosaic, 0.001),
    "large: smooth 512^3, float32": (lambda: smooth((512,) * 3, 0.1, 0.001).astype("f4"), 0.01),
    "large: front 90^4": (lambda: front((90,) * 4), 0.01),
}


def by_tuckermpi(folder, data, error):
    """Its seconds of reading and of decomposing. Its files have the first mode varying fastest."""
    data.astype(float, copy=False).tofile(folder / "raw")
    (folder / "raw.txt").write_text("raw\n")
    settings = {
        "Automatic rank determination": "true",
        "Perform STHOSVD": "true",
        "SV Threshold": error,
        "Global dims": " ".join(map(str, data.shape[::-1])),
    }
    (folder / "paramfile.txt").write_text("".join(f"{name} = {it}\n" for name, it in settings.items()))
    text = subprocess.run([os.environ["TUCKERMPI"]], cwd=folder, capture_output=True, text=True, check=True)
    return [float(re.search(rf"^{name} time: (\S+)", text.stdout, re.M)[1]) for name in ("Read", "STHOSVD")]


def race(name, data, error, folder):
    side = round((2**18) ** (1 / data.ndim))
    store = stored(folder / "x.zarr", data, chunks=[math.ceil(n / math.ceil(n / side)) for n in data.shape])
    times = by_tuckermpi(folder, data, error) if "TUCKERMPI" in os.environ else None
    for place, ours, read in [
        ("memory", data, lambda: data),
        ("Zarr", store, lambda: by_tensorstore(store).read().result()),
    ]:
        peers = {"NumPy": measure(lambda read=read: st_hosvd(read(), error))}
        if times:
            peers["TuckerMPI"] = Measurement(sum(times[place == "memory" :]), 0)
        mine = measure(lambda ours=ours: tt.tucker(ours, target_error=error), compiles=True)
        share = numbers(mine.result.core, mine.result.factors) / numbers(*peers["NumPy"].result)
        case = f"{name}, {data.nbytes / 1e6:,.0f} MB to {error:.1%}, from {place}"
        compare(case, mine, peers, result=f"{share:.0%} of its size; passes: {mine.result.passes}")


def main():
    section("Compression to an error")
    for name, (make, error) in chosen(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            race(name, make(), error, Path(scratch))
