"""One suite's process."""

import importlib
import sys

import tensorthaw as tt
from benchmarks.harness import THREADS

if __name__ == "__main__":
    name, cores = sys.argv[1:]
    suite = importlib.import_module(f"benchmarks.{name}")
    if cores in suite.CORES:
        with tt.threads(THREADS):
            suite.main()
