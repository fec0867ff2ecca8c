"""Running a large job on workers limited to 2 GB each."""

import json
import shutil
import sys

from benchmarks.processes import measured


def needing(size, folder):
    if shutil.disk_usage(folder).free < 1.2 * size:
        sys.exit(f"This run needs {1.2 * size / 1e9:.0f} GB of free disk in {folder}.")


def run(folder, job, workers=2):
    """What the job used, and its summary."""
    (folder / "job.yaml").write_text(json.dumps(job | {"output": "out"}))
    (folder / "cluster.yaml").write_text(json.dumps({"workers": workers, "memory": "2GB"}))
    used = measured(["run", folder / "job.yaml", "--cluster", folder / "cluster.yaml"])
    return used, json.loads((folder / "out" / "summary.json").read_text())


def cells(used, summary, workers):
    steps = ", ".join(f"{name} {took:.0f}" for name, took in summary["timings"]["steps"].items())
    return workers, used.seconds, steps, used.client, max(used.workers), len(used.workers) - workers


COLUMNS = "workers", "s", "s by step", "client, MB", "largest worker, MB", "workers lost"
