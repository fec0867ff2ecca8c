"""The default job on a log with millions of labels. The larger case needs 30 GB of disk.

The input is kept in the temporary folder, under "tensorthaw-labels", for the next run.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import tensorthaw as tt
from benchmarks.harness import chosen, header, row
from benchmarks.large import COLUMNS, cells, needing
from benchmarks.processes import measured

CORES = ("all",)
CASES = {
    "a tenth of the events": (4_800_000, 2_000_000, "2GB"),
    "48 million": (48_000_000, 2_000_000, "2GB"),
    "480 million": (480_000_000, 10_000_000, "4GB"),
}
MODES, GROUPS = ("user", "item"), 8
EDGES = np.array([0, 20, 55, 80, 115, 150, 180])
"""Of the regimes, in days."""
_START, _DAY = np.datetime64("2024-01-01", "s"), 86_400
_FILE = 4_800_000
_SCATTER = 7919  # a prime, by which a label's number says nothing of its weight


def zipf(draws, count):
    return count**draws - 1


def write_log(folder, events, labels, law=zipf):
    """Events to the second. Label i is in group i mod 8, and a regime gives the groups other rates."""
    rates = np.random.default_rng(0).uniform(0.2, 1, (len(EDGES) - 1, GROUPS)) * np.diff(EDGES)[:, None]
    members, files = labels // GROUPS, -(-events // _FILE)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(files):
        if (path := folder / f"{number:03}.parquet").exists():
            continue
        rng = np.random.default_rng([1, number])
        counts = rng.multinomial(events // files, rates.ravel() / rates.sum())
        regime, group = np.divmod(
            rng.permutation(np.repeat(np.arange(rates.size, dtype="i1"), counts)), GROUPS
        )
        table = {
            mode: (law(rng.random(len(group)), members).astype(int) * _SCATTER % members * GROUPS + group)
            for mode in MODES
        }
        seconds = _DAY * (EDGES[regime] + np.diff(EDGES)[regime] * rng.random(len(group)))
        draft = path.with_suffix(".draft")
        parquet.write_table(
            pa.table(table | {"time": _START + seconds.astype(int)}), draft, use_dictionary=False
        )
        draft.rename(path)
    return folder


def accuracy(fit):
    """The boundaries found to within an hour, and the share of the labels that are in their true group."""
    starts = (fit.windows["start"].to_numpy("M8[s]") - _START).astype(int)
    found = sum(np.abs(starts - _DAY * edge).min() < 3600 for edge in EDGES[1:-1])
    groups = fit.groups(MODES[0])
    table = np.zeros((GROUPS, groups.max() + 1))
    np.add.at(table, (groups.index.to_numpy(int) % GROUPS, groups), 1)
    return int(found), table.max(axis=0).sum() / len(groups)


def main():
    print("\n### Millions of labels")
    header("events", *COLUMNS, "windows (6)", "rank (8)", "boundaries (5)", "labels in their group")
    for case, (events, labels, memory) in chosen(CASES):
        home = Path(tempfile.gettempdir(), "tensorthaw-labels")
        logs, out = write_log(home / f"{events}-{labels}", events, labels), home / "out"
        shutil.rmtree(out, ignore_errors=True)
        needing(40 * events, home)
        (home / "cluster.yaml").write_text(json.dumps({"workers": 2, "memory": memory}))
        flags = {"modes": ",".join(MODES), "time": "time", "out": out, "cluster": home / "cluster.yaml"}
        used = measured(["thaw", logs, *(f"--{name}={value}" for name, value in flags.items())])
        summary, fit = json.loads((out / "summary.json").read_text()), tt.load(out / "model" / "fit.npz")
        row(case, *cells(used, summary, 2), len(fit.windows), fit.rank, *accuracy(fit))
        shutil.rmtree(out)
