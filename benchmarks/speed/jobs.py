"""Whole jobs through the real command: wall time, and the peak memory of all their processes together.

Memory is sampled five times a second. PSS counts a page that processes share once; RSS counts it in each.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import header, row, seconds
from benchmarks.processes import COMMAND, measured

FLIGHTS = Path(__file__).resolve().parents[2] / "configs" / "flights.yaml"


def write_log(path, events, labels, hours, seed=0):
    """Five groups of senders and recipients, each busy in its own fifth of the time. Every label occurs."""
    rng = np.random.default_rng(seed)
    senders = rng.permutation(events) % labels
    group = senders % 5
    recipients = np.where(
        np.arange(events) < labels, np.arange(events), 5 * rng.integers(labels // 5, size=events) + group
    )
    hour = (
        (np.where(rng.random(events) < 0.8, group, rng.integers(5, size=events)) + rng.random(events))
        * hours
        / 5
    )
    hour[:2] = 0, hours - 1
    times = np.datetime64("2024-01-01T00:00") + hour.astype(int) * np.timedelta64(1, "h")
    lines = (f"u{a},u{b},{when}\n" for a, b, when in zip(senders, recipients, times, strict=True))
    path.write_text("sender,recipient,when\n" + "".join(lines))
    return path


def thaw(log):
    return [
        "thaw",
        log,
        "--modes",
        "sender,recipient",
        "--time",
        "when",
        "--out",
        log.with_suffix(""),
        "--force",
    ]


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        cache = scratch / "numba"
        flights = ["run", FLIGHTS, "--set", f"output={scratch / 'flights'}"]
        small = thaw(write_log(scratch / "small.csv", 1000, 20, 500))
        wide = thaw(write_log(scratch / "wide.csv", 100_000, 15_000, 10_000))

        header("job", "seconds", "peak PSS, MB", "peak RSS, MB", "target")
        row("the README's job, first run", *measured(flights, cache)[:3], "60 s, 1 GB")
        row("the README's job, compiled", *measured([*flights, "--force"], cache)[:3], "30 s, 1 GB")
        row("the README's job, unchanged", *measured(flights, cache)[:3], "2 s")
        measured(small, cache)
        row("thaw, 1,000 rows, compiled", *measured(small, cache)[:3], "3 s")
        row("thaw, 15,000 x 15,000 x 10,000, 100,000 events", *measured(wide, cache)[:3], "1 GB")
    for words in (["--help"], ["thaw", "--help"]):
        took = seconds(
            lambda words=words: subprocess.run([*COMMAND, *words], capture_output=True, check=True)
        )
        row(" ".join(words), took, "", "", "0.3 s")


if __name__ == "__main__":
    main()
