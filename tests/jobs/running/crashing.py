"""Three nights of a job with every kind of step, each killed again and again until it gets through.

It is a program of its own, so that the runs can be forked from a process that is warm but idle.
"""

import json
import logging
import os
import random
import re
import shutil
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

import tensorthaw as tt
from tensorthaw.jobs.outputs import publishing
from tensorthaw.jobs.outputs.output import Output
from tensorthaw.jobs.running import execution, journal
from tensorthaw.jobs.steps import STEPS
from tests.oracles.jobs import contents, counted, low_rank, statuses, stored, write_log

JOB = """\
output: out
inputs:
  log: {events: "*.csv", modes: [who, what], time: when, resolution: 1d}
  cube: {tensor: cube.npy}
  square: {tensor: square.npy}
  points: {tensor: points.npy}
steps:
  levels: {use: granularity, of: log, method: icebreaker, utilities: frobenius, rank: 2, restarts: 1}
  model: {use: cp, of: levels, rank: 2, restarts: 1, max_iter: 5}
  weeks: {use: cycle, of: log, period: week}
  copy: {use: convert, of: cube}
  search: {use: ranks, of: copy, max_ranks: 2}
  guess: {use: estimate, of: copy, ranks: 2, samples: 6, method: plain}
  exact: {use: tucker, of: copy, ranks: 2}
  least: {use: quadratic, A: square, d: 2, b: 1, samples: 10}
  apart: {use: divergence, p: points, q: points, samples: 10}
  shared: {use: mutual_information, a: points, b: points, samples: 10}
  odd: {use: score, of: model}
  ahead: {use: forecast, of: model}
  centred: {use: preprocess, of: cube, centre: mode_0}
  ratio: {use: compression, of: copy, target_error: 0.1}
  report: {use: report, of: [model, exact]}
"""
NIGHTS = [{"a": 1, "b": 2}, {"c": 3, "a": 4}, {"b": None, "d": 5}]
"""The seed of each file that comes or grows, or None for one that goes."""
WRITES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link")


class Fuse(logging.Handler):
    """Kills this process at the `left`-th change to the output while the log last spoke of `target`."""

    def __init__(self, target, left):
        super().__init__()
        self.target, self.left, self.at, self.seen = target, left, None, Counter()
        logging.getLogger("tensorthaw.jobs").setLevel(logging.INFO)
        logging.getLogger("tensorthaw.jobs").addHandler(self)
        sys.addaudithook(self.hear)
        publish = publishing.publish
        publishing.publish = lambda *given, **named: (
            setattr(self, "at", "publishing"),
            publish(*given, **named),
        )

    def emit(self, record):
        name, _, what = record.getMessage().partition(": ")
        if what.startswith("done") and name == self.target:  # a step that resumes has less to write
            os.kill(os.getpid(), signal.SIGKILL)
        if what.startswith("running"):
            self.at = name

    def hear(self, event, arguments):
        writes = event in WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if event == "os.rename" if self.at == "publishing" else writes:
            self.seen[self.at] += 1
            if self.at == self.target and self.seen[self.at] == self.left:
                os.kill(os.getpid(), signal.SIGKILL)


def is_killed(target=None, left=0):
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            fuse = Fuse(target, left)
            tt.run_job("job.yaml")
            Path("changes.json").write_text(json.dumps(fuse.seen))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), code
    return bool(code)


def without_id(name):
    """A report names its counts after the result of the model, whose id is random."""
    return re.sub(r"counts-\w+", "counts", str(name))


def published(out):
    """The results and the files of the last good run, after a check that every copy is whole or absent."""
    output = Output(out)
    if not (summary := output.summary()):
        return None
    for name in summary["folders"]:
        assert not (out / name).exists() or not (copy := output.copy(name)) or output.shows(copy), name
    assert not output.owns("report.html") or (out / "report.html").read_text().rstrip().endswith("</html>")
    found = {"results": summary["results"]}
    for name, key in summary["folders"].items():
        files = (path for path in (out / key).rglob("*") if path.is_file() and path.name != "step.json")
        found[name] = {without_id(path.relative_to(out / key)): path.read_bytes() for path in files}
    return found


def visible(out):
    varying = ("step.json", "summary.json", "events.zarr")
    return {
        without_id(name): it
        for name, it in contents(out).items()
        if not any(part in name for part in varying)
    }


def ledger():
    return counted([*Path().glob("*.csv"), *Path().glob("*.old")], "D")


def main(seed):
    rng, out, kills = random.Random(seed), Path("out"), Counter()
    journal.EVERY_SECONDS = journal.PATIENCE = 0
    execution.AT_ONCE = 1
    Path("job.yaml").write_text(JOB)
    np.save("cube.npy", low_rank())
    np.save("square.npy", np.random.default_rng(0).uniform(-1, 1, (30, 30)))
    np.save("points.npy", np.random.default_rng(0).normal(size=60))
    write_log(Path("a.csv"), 80)
    warm = tt.run_job("job.yaml", overrides=["output=warm"])
    assert {it["use"] for it in warm["settings"].values()} == {*STEPS, "events", "tensor"}

    for night in NIGHTS:
        events, before = ledger() if out.exists() else None, published(out)
        for name, content in night.items():
            if content:
                path, rows = Path(f"{name}.csv"), write_log(Path("rows"), 80, content).read_text()
                path.write_text(path.read_text() + rows.partition("\n")[2] if path.exists() else rows)
            else:
                os.rename(f"{name}.csv", f"{name}.old")
        if before:
            shutil.copytree(out, "kept")
        assert not is_killed()
        after, shown, changes = published(out), visible(out), json.loads(Path("changes.json").read_text())
        order = [name for name in changes if name in statuses(warm)]
        shutil.rmtree(out)
        if before:
            os.rename("kept", out)

        def check(before=before, after=after, events=events):
            assert published(out) in (before, after)
            assert not events or stored(out / "log/events.zarr", "D") in (events, ledger())

        for name in order:
            count = 6 if name == "log" else 2 if name in ("levels", "model", "copy") else 1
            # The last changes come after the step is sealed, so only its last kill may be among them.
            points = [rng.randint(1, max(changes[name] * k // (count + 1), 1)) for k in range(1, count)]
            for left in [*points, rng.randint(1, changes[name])]:
                if any(record != Output(out).published(name) for record in Output(out).results(name)):
                    break
                assert is_killed(name, left), (name, left)
                kills[name] += 1
                check()
        for left in range(1, 20):
            if not is_killed("publishing", left):
                break
            kills["publishing"] += 1
            check()
        assert (published(out), visible(out)) == (after, shown)
        assert stored(out / "log/events.zarr", "D") == ledger()
    assert kills.keys() == {*statuses(warm), "publishing"}
    print(json.dumps(kills))


if __name__ == "__main__":
    main(int(sys.argv[1]))
