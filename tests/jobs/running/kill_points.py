"""The state that a kill would leave at each file operation of a run or a clean, and the next run from there.

It is a program of its own, since an audit hook can't be removed. Its arguments are a seed, and how many
states of each command to go on from; 0 stands for all.
"""

import json
import os
import random
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

import tensorthaw as tt
from tensorthaw.jobs.outputs.inspection import inspect
from tensorthaw.jobs.running.cleaning import clean
from tensorthaw.jobs.spec.job import Job
from tests.oracles.jobs import contents, counted, low_rank, stored, write_log

JOB = """\
output: out
inputs:
  log: {events: "*.csv", modes: [who, what], time: when, resolution: 1d}
  cube: {tensor: cube.npy}
steps:
  copy: {use: convert, of: cube}
  model: {use: tucker, of: copy, ranks: 1, max_iter: 1}
  report: {use: report, of: [log, model]}
"""
OUT = Path("out")
WRITES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link")


def snapshot():
    """Each file's bytes and None for each folder. A dead run's lock is as good as none."""
    state = {}
    for folder, _, files in os.walk(OUT):
        state[folder] = None
        for file in files if Path(folder).name != "locks" else ():
            with suppress(FileNotFoundError):
                state[f"{folder}/{file}"] = Path(folder, file).read_bytes()
    return state


def restore(state):
    shutil.rmtree(OUT, ignore_errors=True)
    for path, content in state.items():
        os.makedirs(path, exist_ok=True) if content is None else Path(path).write_bytes(content)


class Recorder:
    def __init__(self):
        self.states, self.turn = None, threading.RLock()
        sys.addaudithook(self.hear)

    def record(self, command):
        self.states = states = []
        command()
        self.states = None
        return states

    def hear(self, event, arguments):
        opens = event == "open" and arguments[2] & os.O_TRUNC
        if self.states is not None and (opens or event in WRITES):
            with self.turn:
                self.add(state := snapshot())
                if opens and os.path.dirname(path := os.path.relpath(str(arguments[0]))) in state:
                    self.add(state | {path: b""})

    def add(self, state):
        """States that differ only in their drafts are alike, as a run starts by removing those."""
        if not self.states or without_drafts(state) != without_drafts(self.states[-1]):
            self.states.append(state)


def without_drafts(state):
    return {path: content for path, content in state.items() if "/drafts/" not in path}


def main(seed, count):
    rng, recorder, tried = random.Random(seed), Recorder(), {}
    Path("job.yaml").write_text(JOB)
    np.save("cube.npy", low_rank())
    write_log(Path("a.csv"), 40)
    job = Job.read("job.yaml")

    def run():
        return tt.run_job("job.yaml")

    def survives(name, command, events, then=()):
        states, after = recorder.record(command), snapshot()
        # One from each stretch, so that few still cover all the phases.
        for stretch in np.array_split(range(len(states)), min(count or len(states), len(states))):
            number = rng.choice(stretch)
            for further in (run, *then):
                restore(states[number])
                try:
                    further()
                    if further is run:
                        assert stored(OUT / "log/events.zarr", "D") in events
                        assert not inspect("out", verify=True)["ahead"]
                except BaseException as error:
                    error.add_note(f"After state {number} of {len(states)} of {name}.")
                    raise
        restore(after)
        tried[name] = len(states)

    def clean_all():
        clean(job, drop_events=True)
        assert contents(OUT) == {}

    survives("the first run", run, [counted([Path("a.csv")], "D")])
    first = snapshot()
    survives("clean", lambda: clean(job), [counted([Path("a.csv")], "D")], [clean_all])
    restore(first)

    write_log(Path("b.csv"), 40, seed=1)
    history, present = counted(Path().glob("*.csv"), "D"), counted([Path("b.csv")], "D")
    Path("a.csv").unlink()
    np.save("cube.npy", low_rank(seed=1))
    survives("a later run", run, [history])
    survives("a clean that keeps events", lambda: clean(job), [history])
    survives("a clean that drops events", clean_all, [history, present])
    print(json.dumps(tried))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
