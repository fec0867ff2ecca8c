"""Run the benchmarks, and print their tables as Markdown. Needs Linux, and an otherwise idle machine.

A suite is a module with a `main()` in speed/, accuracy/ or scale/. It runs in a process of its own, once for
each of its `CORES` ("one", "all"), held to that many cores, and every library to that many threads.
"""

import argparse
import ast
import datetime
import functools
import json
import os
import pkgutil
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import machine
from benchmarks.harness import header, row

_HERE = Path(__file__).resolve().parent
_GROUPS = "speed", "accuracy", "scale"
_CORES = sorted(os.sched_getaffinity(0))
_THREADS = {"one": 1, "all": len(_CORES)}
_LIMITS = "BENCHMARK_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_WORST = 10


def main():
    suites = [f"{group}.{it.name}" for group in _GROUPS for it in pkgutil.iter_modules([_HERE / group])]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["speed"], help=f"groups, or any of {', '.join(suites)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="just the cases whose names match")
    parser.add_argument("--cores", choices=_THREADS, help="just the runs on one core, or on all")
    parser.add_argument("--save", action="store_true", help="replace each suite's page in benchmarks/results")
    options = parser.parse_args()
    if unknown := set(options.names) - {*suites, *_GROUPS}:
        parser.error(f"there is no suite {unknown.pop()}")

    with tempfile.NamedTemporaryFile("w+") as record:
        settings = {"BENCHMARK_ONLY": options.only, "BENCHMARK_RECORD": record.name, "OMP_PROC_BIND": "false"}
        failed = []
        for suite in (it for it in suites if {it, it.partition(".")[0]} & set(options.names)):
            runs = [
                _run(suite, cores, settings) for cores in ([options.cores] if options.cores else _THREADS)
            ]
            if any(code for code, _ in runs):
                failed.append(suite)
            elif options.save:
                _save(suite, options, "".join(tables for _, tables in runs))
        if set(options.names) & {"speed"}:
            _summarise([json.loads(line) for line in record])
    sys.exit(f"These suites failed: {', '.join(failed)}." if failed else 0)


def _run(suite, cores, settings):
    environment = os.environ | settings | dict.fromkeys(_LIMITS, str(_THREADS[cores]))
    command = [sys.executable, "-m", "benchmarks.suite", suite, cores]
    pinned = functools.partial(os.sched_setaffinity, 0, _CORES[-_THREADS[cores] :])
    options = {"env": environment, "cwd": _HERE.parent, "preexec_fn": pinned, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as process:
        tables = ""
        for line in process.stdout:
            print(line, end="", flush=True)
            tables += line
    return process.returncode, tables


def _save(suite, options, tables):
    """The tables, under the suite's own account of its method."""
    method = ast.get_docstring(ast.parse(_HERE.joinpath(*suite.split(".")).with_suffix(".py").read_text()))
    flags = [f"--{name}={value}" for name in ("only", "cores") if (value := getattr(options, name))]
    command = shlex.join(["python", "-m", "benchmarks", suite, *flags, "--save"])
    made = f"Made by `{command}` on {datetime.date.today()}, as [the method](../../docs/benchmarks.md) says."
    made += f" Processor: {machine.processor()}."
    (_HERE / "results" / f"{suite}.md").write_text(f"# {suite}\n\n{method}\n\n{made}\n{tables}")


def _summarise(records):
    print("\n### The machine")
    header("threads", "memory, GB/s", "float64, GFLOP/s", "float32, GFLOP/s")
    for count in _THREADS.values():
        rates = machine.bandwidth(count), machine.arithmetic("f8", count), machine.arithmetic("f4", count)
        row(count, *(rate / 1e9 for rate in rates))
    met = sum(record["ratio"] >= record["target"] for record in records)
    print(f"\n### The worst ratios\n\n{met} of {len(records)} rows meet their targets.")
    columns = "feature", "case", "through", "threads", "peer", "ratio", "limit"
    header(*columns)
    for record in sorted(records, key=lambda record: record["ratio"])[:_WORST]:
        row(*(record[column] for column in columns))


if __name__ == "__main__":
    main()
