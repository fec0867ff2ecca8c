"""Each feature as a whole process: by its command, and as a job file on a local cluster, beside a script.

The scripts are in benchmarks/scripts. Memory is the PSS of all processes. A feature without a command of its
own goes through `run` with no `--cluster`. Where the script takes over 2 s, the target is twice its speed.
Below that, it is to add under a second. What a feature starts from, a saved fit for us and a table of counts
for the script, is made beforehand.
"""

import csv
import functools
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

import tensorthaw as tt
from benchmarks import stores, tensors
from benchmarks.harness import SHARED, THREADS, Measurement, chosen, compare, section
from benchmarks.processes import COMMAND, measured
from benchmarks.scripts.ingest import counts, save_counts

CORES = ("all",)
SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"
MAX_RANK, RANKS = 6, (3, 3, 3)
ERROR, PATTERNS = 0.03, 5
_SLOW, _ADDED = 2.0, 1.0  # seconds: of a script that is to be beaten, and what we may add to a quicker one
_SHORT = 0.7  # a process that takes fewer seconds than this is run twice

scratch = tempfile.TemporaryDirectory()
HERE = Path(scratch.name)
OUT = HERE / "out"


@dataclass(frozen=True)
class Case:
    """`judge` says how good the facts are that a script prints, or that our input and steps have."""

    inputs: dict
    steps: dict
    command: list | None
    peer: str
    script: list
    judge: Callable[[dict], str]
    earlier: Path | None = None  # an output folder that our runs go on from


@functools.cache
def planted_log(events):
    """Of rank 4, with 12 regimes."""
    labels, hours = ((40, 40), 2000) if events < 10**6 else ((400, 400), 8760)
    logs = tt.synthetic.write_logs(
        HERE / str(events), events, labels=labels, hours=hours, format="csv", seed=5
    )
    return (logs.paths[0], ",".join(logs.modes), "time"), logs.regimes


def crimes():
    return SHARED / "chicago/crimes_2022_slim.csv.gz", "Primary Type,Community Area", "Date"


def events(path, modes, time):
    source = {"events": str(path), "modes": modes.split(","), "time": time, "resolution": "1h"}
    return {"x": source}, [path, "--modes", modes, "--time", time, "--resolution", "1h", "--out", OUT]


def ingest(log):
    inputs, flags = events(*log)
    return Case(inputs, {}, ["ingest", *flags], "pandas", ["ingest", *log], lambda it: f"{it['nnz']:,} cells")


def f1(facts, truth):
    if "edges" not in facts:
        with open(OUT / "levels/windows.csv") as table:
            facts["edges"] = np.cumsum([0, *(int(it["slices"]) for it in csv.DictReader(table))])
    return f"F1 {tt.synthetic.boundary_f1(tt.Partition(facts['edges']), truth, share=0.1):.2f}"


def granularity(log, truth):
    steps = {"levels": {"use": "granularity", "of": "x", "method": "changepoints"}}
    return Case(
        events(*log)[0], steps, None, "pandas + ruptures", ["granularity", *log], lambda it: f1(it, truth)
    )


def thaw_steps(**model):
    return {
        "levels": {"use": "granularity", "of": "x"},
        "model": {"use": "cp", "of": "levels", **model},
        "report": {"use": "report", "of": "model"},
    }


def thaw(log, truth):
    (inputs, flags), steps = events(*log), thaw_steps(max_rank=MAX_RANK)
    command, peer = ["thaw", *flags, "--max-rank", MAX_RANK], "pandas + ruptures + tensorly + TLViz"
    script = ["thaw", *log, MAX_RANK]
    return Case(inputs, steps, command, peer, script, lambda it: f"{f1(it, truth)}, rank {it['rank']}")


@dataclass(frozen=True)
class History:
    """A log in `folder`, with what each side has kept of all but its last day, which is in `night`."""

    folder: Path
    columns: tuple[str, str]
    night: Path
    output: Path
    cells: Path
    start: str
    usual: int  # the last day's events, less the planted scan

    @property
    def inputs(self):
        return events(self.night, *self.columns)[0]

    @property
    def script(self):
        return [self.cells, self.start, self.night, *self.columns]


@functools.cache
def history(size):
    """On its last day, the first label of the first mode calls on every label of the second, five times."""
    (path, modes, time), _ = planted_log(size)
    log, (source, target) = pd.read_csv(path, engine="pyarrow"), modes.split(",")
    last = log[time] >= (day := log[time].max().floor("D") - pd.Timedelta("1D"))
    night = log[last & (log[time] < day + pd.Timedelta("1D"))]
    scan = pd.DataFrame({source: 0, target: log[target].unique().repeat(5), time: day + pd.Timedelta("3h")})
    (folder := HERE / f"logs-{size}").mkdir()
    log[~last].to_csv(past := folder / "past.csv", index=False)
    clear_output()
    measured(["thaw", *events(folder, modes, time)[1], "--max-rank", MAX_RANK])
    start, cells = str(log[time].min().floor("h")), HERE / f"cells-{size}.parquet"
    save_counts(counts(past, modes, time, start), cells)
    pd.concat([night, scan]).to_csv(new := folder / "night.csv", index=False)
    return History(folder, (modes, time), new, OUT.rename(HERE / f"fit-{size}"), cells, start, len(night))


def first_finding(facts):
    if "first" not in facts:
        [digest] = [it for it in OUT.glob("**/digest.json") if ".tensorthaw" not in it.parts]
        facts["first"] = json.loads(digest.read_text())["findings"][0]["labels"]["mode_0"]
    return "the scan is first" if list(map(str, facts["first"])) == ["0"] else "the scan is not first"


def score(past):
    steps = {"step": {"use": "score", "fit": str(past.output), "input": "x"}}
    command = ["score", past.output, past.night, "--out", OUT]
    return Case(past.inputs, steps, command, "pandas + SciPy", ["score", *past.script], first_finding)


def night(past):
    case = thaw((past.folder, *past.columns), None)
    # The job goes on from the command's output only if it has the command's names.
    inputs, steps = {"data": case.inputs["x"]}, case.steps | {"levels": {"use": "granularity", "of": "data"}}
    script = ["night", *past.script, MAX_RANK]
    return replace(case, inputs=inputs, steps=steps, script=script, judge=first_finding, earlier=past.output)


def forecast(past):
    def judge(facts):
        return f"the first day {error(facts['totals'][0]['expected'], past.usual)}"

    steps = {"step": {"use": "forecast", "fit": str(past.output), "by": "mode_0"}}
    return Case(past.inputs, steps, None, "pandas + SciPy", ["forecast", past.cells], judge)


def field(path):
    def judge(facts):
        return f"the first pattern has {facts['components'][0]['share']:.1%}"

    inputs = {"x": {"tensor": str(path), "variable": "sst", "weights": "area"}}
    command = ["thaw", path, "--variable", "sst", "--weights", "area", "--rank", PATTERNS, "--out", OUT]
    return Case(
        inputs, thaw_steps(rank=PATTERNS), command, "xarray + xeofs", ["field", path, PATTERNS], judge
    )


def planted_field():
    tensors.seasonal_field().to_netcdf(path := HERE / "field.nc")
    return path


def saved(name, array):
    np.save(path := HERE / f"{name}.npy", array)
    return path


def planted_cp(side, rank=4):
    random = np.random.default_rng(5)
    signal = np.einsum("ir,jr,kr->ijk", *random.standard_normal((3, side, rank)), optimize=True)
    return saved("cp", signal + random.standard_normal(signal.shape))


def on(path, **step):
    """The inputs and the steps of a job of one step."""
    return {"x": {"tensor": str(path)}}, {"step": {"of": "x", **step}}


def cp(path):
    job, script = on(path, use="cp", max_rank=MAX_RANK, loss="gaussian"), ["cp", path, MAX_RANK]
    return Case(*job, None, "tensorly + TLViz", script, lambda it: f"rank {it['rank']}, fit {it['fit']:.4f}")


@functools.cache
def planted_store(side):
    """Of `RANKS`, with noise."""
    return stores.stored(HERE / f"{side}.zarr", stores.noisy((side,) * 3), chunks=(64,) * 3)


def tucker(store):
    job, script = on(store, use="tucker", ranks=RANKS), ["tucker", store, listed(RANKS)]
    return Case(*job, None, "tensorstore + tensorly", script, lambda it: f"residual {it['residual']:.5g}")


def estimate(store):
    job, script = on(store, use="estimate", ranks=RANKS, samples=80), ["estimate", store, listed(RANKS)]
    command = ["estimate", store, "--ranks", listed(RANKS), "--samples", 80]
    exact = tt.tucker(store, RANKS).residual
    return Case(*job, command, "tensorstore + tensorly", script, lambda it: error(it["value"], exact))


def ranks(store):
    job, script = on(store, use="ranks", max_ranks=MAX_RANK, samples=80), ["ranks", store, MAX_RANK]
    command = ["estimate", store, "--max-ranks", MAX_RANK, "--samples", 80]
    return Case(*job, command, "tensorstore + tensorly", script, lambda it: f"ranks {listed(it['best'])}")


@functools.cache
def smooth_store(side):
    array = tensors.smooth((side,) * 3, 0.1, 0.001).astype("f4")
    return stores.stored(HERE / f"smooth-{side}.zarr", array, chunks=(64,) * 3)


def compress(store):
    def judge(facts):
        return f"{facts['compression']:,.0f} times smaller at {facts['relative_error']:.2%}"

    job, command = on(store, use="tucker", target_error=ERROR), ["compress", store, "--error", ERROR]
    return Case(*job, [*command, "--out", OUT], "tensorstore + NumPy", ["compress", store, ERROR], judge)


def ratio(store):
    job, script = on(store, use="compression", target_error=ERROR), ["ratio", store, ERROR]
    command, exact = ["estimate", store, "--target-error", ERROR], tt.tucker(store, target_error=ERROR)
    return Case(
        *job, command, "tensorstore + NumPy", script, lambda it: error(it["value"], exact.compression)
    )


def quadratic(size):
    """A = u u^T and b = u, so that the minimum is known."""
    u = np.cos(np.arange(size, dtype="f4"))
    paths = {"A": saved("A", np.outer(u, u)), "b": saved("b", u)}
    inputs = {name: {"tensor": str(path)} for name, path in paths.items()}
    steps = {"step": {"use": "quadratic", "A": "A", "d": 1, "b": "b"}}
    exact = -(size**2) * float(u @ u) / (4 * (float(u @ u) + size))
    return Case(
        inputs, steps, None, "NumPy", ["quadratic", *paths.values()], lambda it: error(it["value"], exact)
    )


def convert(array):
    path, like = saved("convert", array), HERE / f"like-{array.size}.zarr"
    tt.convert(path, like)

    def judge(facts):
        copy = zarr.open_array(stores.array_of(OUT / "step" / facts["store"]) if facts else OUT)
        return "equal" if np.array_equal(copy[-1], array[-1]) else "wrong"

    return Case(
        *on(path, use="convert"), None, "tensorstore", ["convert", path, stores.array_of(like)], judge
    )


def listed(numbers):
    return ",".join(map(str, numbers))


def error(value, exact):
    return f"{abs(value / exact - 1):.1%} off"


CASES = {
    "ingest, Chicago's 215,551 rows": lambda: ingest(crimes()),
    "ingest, 2 million rows": lambda: ingest(planted_log(2_000_000)[0]),
    "change points, 20,000 rows": lambda: granularity(*planted_log(20_000)),
    "change points, 2 million rows": lambda: granularity(*planted_log(2_000_000)),
    "thaw with its report, 20,000 rows": lambda: thaw(*planted_log(20_000)),
    "thaw with its report, 2 million rows": lambda: thaw(*planted_log(2_000_000)),
    "score a day, after 20,000 rows": lambda: score(history(20_000)),
    "score a day, after 2 million rows": lambda: score(history(2_000_000)),
    "a night's run, after 20,000 rows": lambda: night(history(20_000)),
    "a night's run, after 2 million rows": lambda: night(history(2_000_000)),
    "forecast, after 20,000 rows": lambda: forecast(history(20_000)),
    "forecast, after 2 million rows": lambda: forecast(history(2_000_000)),
    "thaw on a field, ERSST": lambda: field(SHARED / "ersstv5_2010-2020.nc"),
    "thaw on a field, 187 MB": lambda: field(planted_field()),
    "CP and its rank, amino acids": lambda: cp(SHARED / "amino.npy"),
    "CP and its rank, 120^3": lambda: cp(planted_cp(120)),
    "Tucker, 100^3": lambda: tucker(planted_store(100)),
    "Tucker, 500^3": lambda: tucker(planted_store(500)),
    "compress, 100^3": lambda: compress(smooth_store(100)),
    "compress, 500^3": lambda: compress(smooth_store(500)),
    "expected ratio, 100^3": lambda: ratio(smooth_store(100)),
    "expected ratio, 500^3": lambda: ratio(smooth_store(500)),
    "estimate, 100^3": lambda: estimate(planted_store(100)),
    "estimate, 500^3": lambda: estimate(planted_store(500)),
    "rank search, 100^3": lambda: ranks(planted_store(100)),
    "rank search, 500^3": lambda: ranks(planted_store(500)),
    "quadratic, 1,000 variables": lambda: quadratic(1000),
    "quadratic, 10,000 variables": lambda: quadratic(10_000),
    "convert, Indian Pines": lambda: convert(tensors.indian_pines()),
    "convert, 500^3": lambda: convert(stores.noisy((500,) * 3)),
}


def clear_output():
    shutil.rmtree(OUT) if OUT.is_dir() else OUT.unlink(missing_ok=True)


def whole(words, judge, command=COMMAND, earlier=None):
    """A process that starts from no output or `earlier`, and the judgement of the JSON that it prints."""

    def once():
        clear_output()
        if earlier:
            shutil.copytree(earlier, OUT, symlinks=True)
        return measured(words, command=command)

    first = once()
    used = min(first, once()) if first.seconds < _SHORT else first
    facts = json.loads(used.stdout.splitlines()[-1])
    for results in facts.get("results", {}).copy().values():
        facts |= results
    return Measurement(used.seconds, used.pss, judge(facts))


def show(name, through, ours, script, peer):
    result, target = f"{ours.result}; {peer.result}", 2.0
    if peer.seconds <= _SLOW:
        result = f"adds {ours.seconds - peer.seconds:.2f} s; {result}"
        target = round(peer.seconds / (peer.seconds + _ADDED), 3)
    compare(name, ours, {script: peer}, through=through, result=result, target=target)


def main():
    section("Whole processes")
    (cluster := HERE / "cluster.yaml").write_text(f"workers: {THREADS}")
    compiled = set()
    for name, make in chosen(CASES):
        case, job = make(), HERE / "job.yaml"
        job.write_text(json.dumps({"output": str(OUT), "inputs": case.inputs, "steps": case.steps}))
        script, *words = case.script
        peer = whole([SCRIPTS / f"{script}.py", *words, OUT], case.judge, [sys.executable])
        ways = {"command": case.command or ["run", job], "YAML, cluster": ["run", job, "--cluster", cluster]}
        if script not in compiled:
            compiled.add(script)
            whole([*ways["command"], "--json"], case.judge, earlier=case.earlier)
        for through, words in ways.items():
            show(name, through, whole([*words, "--json"], case.judge, earlier=case.earlier), case.peer, peer)
