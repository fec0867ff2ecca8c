"""An estimate, a Tucker fit and a compression of a dense store of 26.6 GB. Needs 32 GB of disk."""

import tempfile
from pathlib import Path

import tensorthaw as tt
from benchmarks.harness import header, row
from benchmarks.large import COLUMNS, cells, needing, run

CORES = ("all",)


def dense(folder, side=1880):
    needing(4 * side**3, folder)
    ranks = [5, 6, 7]
    tt.convert(tt.synthetic.VirtualStore((side,) * 3, ranks, noise=0.5, chunks=(64,) * 3), folder / "x.zarr")
    steps = {
        "estimate": {"use": "estimate", "of": "x", "ranks": ranks},
        "tucker": {"use": "tucker", "of": "x", "ranks": "estimate"},
        "compress": {"use": "tucker", "of": "x", "target_error": 0.45},  # the noise alone is 0.447
    }
    used, summary = run(folder, {"inputs": {"x": {"tensor": "x.zarr"}}, "steps": steps})
    (low, high), exact = summary["results"]["estimate"]["interval"], summary["results"]["tucker"]["residual"]
    header("dense store", *COLUMNS, "95% interval", "exact residual")
    row(f"{4 * side**3 / 1e9:.1f} GB", *cells(used, summary, 2), f"{low:.5f} to {high:.5f}", f"{exact:.5f}")
    header("step", "s", "passes", "ranks", "relative error", "compression")
    for name in ("tucker", "compress"):
        facts = [
            summary["results"][name][key] for key in ("passes", "ranks", "relative_error", "compression")
        ]
        row(name, summary["timings"]["steps"][name], *facts)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        dense(Path(scratch))
