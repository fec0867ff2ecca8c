"""CP-ALS by SPLATT's and ALTO's own programs, whose paths are in BENCHMARK_SPLATT and BENCHMARK_ALTO.

Build ALTO with the ranks 16 and 50 specialised. Reading the file doesn't count toward either's time.
"""

import os
import re
import subprocess
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import THREADS

PROGRAMS = {name: path for name in ("ALTO", "SPLATT") if (path := os.environ.get(f"BENCHMARK_{name}"))}
SETTINGS = {"ALTO": [()], "SPLATT": [("--csf=all",), ("--csf=two",), ("--csf=all", "--tile")]}
_NUMBER = r"([-+.e\d]+)"


@dataclass(frozen=True)
class Trace:
    """The seconds to arrange the entries, and each iteration's seconds and fit."""

    setup: float
    seconds: np.ndarray
    fits: np.ndarray

    def time_to(self, fit):
        reached = np.flatnonzero(self.fits >= fit)
        return self.setup + self.seconds[: reached[0] + 1].sum() if len(reached) else np.inf


def write(block, name, folder):
    """The entries in that peer's binary format, without empty slices. Returns the path."""
    block = block.select(block.occupied())
    with open(path := f"{folder}/{name}.bin", "wb") as file:
        if name == "SPLATT":
            file.write(np.int32(0).tobytes() + np.array([8, 8], np.uint64).tobytes())
        file.write(np.array([len(block.shape), *block.shape, len(block.values)], np.uint64).tobytes())
        block.coords.tofile(file)
        block.values.tofile(file)
    return path


def run(name, path, rank, iterations, tol=0.0, settings=(), seed=1):
    if name == "ALTO":
        options = ["-b", path, "-l", "ALS", "-r", rank, "-m", iterations, "-e", tol or 1e-30, "-x", seed]
        step = rf"fit: {_NUMBER}.*MTTKRP\): {_NUMBER} s"
    else:
        options = [
            "cpd",
            path,
            "-v",
            "--nowrite",
            "-r",
            rank,
            "-i",
            iterations,
            f"--tol={tol}",
            "-t",
            THREADS,
        ]
        options += [f"--seed={seed}", *settings]
        step = rf"\({_NUMBER}s\)\s+fit = {_NUMBER}"
    command = [PROGRAMS[name], *map(str, options)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    columns = np.array(re.findall(step, printed), float).T
    if name == "ALTO":
        return Trace(sum(map(float, re.findall(rf"ALTO: .* time = {_NUMBER}", printed))), *columns[::-1])
    total, fitting, reading = (
        float(re.search(rf"{it} +{_NUMBER}s", printed)[1]) for it in ("TOTAL", "CPD", "IO")
    )
    return Trace(total - fitting - reading, *columns)
