"""Scoring a store's events, beside MIDAS-F. See benchmarks/darpa.py for the library that this needs.

Ours reads the store, which has summed the events of each pair and minute. MIDAS-F has its events in memory.
"""

import tempfile

import tensorthaw as tt
from benchmarks import darpa
from benchmarks.harness import chosen, compare, duration, measure, section

CORES = ("one",)  # MIDAS-F is sequential


def main():
    section("Scoring")
    log = darpa.connections()
    peer = darpa.midas_f(log)
    with tempfile.TemporaryDirectory() as folder:
        tt.ingest_events(log, store := f"{folder}/darpa.zarr", **darpa.MODES)
        cases = {"the fitted events": log, "after a fit of three weeks": log[log["time"] < "1998-06-22"]}
        for name, fitted in chosen(cases):
            fit = tt.thaw(fitted, rank=5, width="1w", **darpa.MODES)
            ours = measure(lambda fit=fit: fit.score(store), budget=2, compiles=True)
            rate = f"{len(log) / ours.seconds / 1e6:.0f} million events a second"
            if peer:
                compare(f"DARPA, {name}", ours, {"MIDAS-F": measure(peer, budget=2)}, result=rate)
            else:
                print(f"DARPA, {name}: {duration(ours.seconds)}, {rate}")
