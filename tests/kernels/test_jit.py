"""Kernels in several processes of a user who may write next to nothing."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tensorthaw import kernels

NOBODY = 65534
USER = os.getuid() or NOBODY
MODULE = """\
from tensorthaw.kernels.jit import kernel

@kernel
def twice(x):
    return x + x
"""
# Root gives up its rights only after one compilation, as Python itself may be where no other user can read.
SERVER = f"""\
import json, multiprocessing, os, sys, tempfile
from tensorthaw.kernels import jit
import warm
warm.twice(1)
import multiprocessing.heap, multiprocessing.popen_fork, multiprocessing.queues, multiprocessing.synchronize
if not os.getuid():
    os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})

def work(root, value, patience, barrier, results):
    os.environ["HOME"], tempfile.tempdir, jit._PATIENCE = root + "/home", root + "/tmp", patience
    sys.path.insert(0, root + "/install")
    from sample import twice
    barrier.wait()
    results.put([repr(twice(value)), 1 - sum(twice.dispatcher.stats.cache_hits.values())])

for line in sys.stdin:
    root, values, patience = json.loads(line)
    forks = multiprocessing.get_context("fork")
    shared = patience, forks.Barrier(len(values)), forks.SimpleQueue()
    workers = [forks.Process(target=work, args=(root, value, *shared)) for value in values]
    [worker.start() for worker in workers], [worker.join() for worker in workers]
    print(json.dumps([shared[2].get() for worker in workers if worker.exitcode == 0]), flush=True)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    (folder / "warm.py").write_text(MODULE)
    (folder / "server.py").write_text(SERVER)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, folder / "server.py"], env=environment, text=True, **pipes) as it:
        yield it


@pytest.fixture
def root():
    """An install and a home that the user can't write, and a temporary folder that they can."""
    with tempfile.TemporaryDirectory() as name:
        for folder in ("install", "home", "tmp"):
            Path(name, folder).mkdir()
        Path(name, "install/sample.py").write_text(MODULE)
        for folder, mode in {"": 0o755, "install": 0o555, "home": 0o555, "tmp": 0o1777}.items():
            Path(name, folder).chmod(mode)
        yield Path(name)


@pytest.fixture
def together(server, root):
    """Doubles each value in a process of its own, all at once. Gives the results and the compilations."""

    def run(*values, patience=60):
        print(json.dumps([str(root), values, patience]), file=server.stdin, flush=True)
        answers = json.loads(server.stdout.readline())
        return sorted(result for result, _ in answers), sum(compiled for _, compiled in answers)

    return run


@pytest.mark.parametrize("writable", ["install", "home", "tmp"])
def test_processes_compile_each_signature_once_between_them(together, root, writable):
    (root / writable).chmod(0o777)
    assert together(1, 2, 1.5, 2.5) == (["2", "3.0", "4", "5.0"], 2)
    assert together(3, 0.25) == (["0.5", "6"], 0)
    assert {index.relative_to(root).parts[0] for index in root.rglob("*.nbi")} == {writable}
    assert {index.stat().st_uid for index in root.rglob("*.nbi")} == {USER}


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_is_rebuilt(together, root, ending, kept):
    assert together(1) == (["2"], 1)
    (file,) = root.rglob(f"*.{ending}")
    os.truncate(file, int(kept * file.stat().st_size))
    assert together(1) == (["2"], 1)
    assert together(1) == (["2"], 0)


def test_a_change_to_a_kernel_reaches_those_that_call_it(tmp_path):
    (package := tmp_path / "copied").mkdir()
    shutil.copy(Path(kernels.__file__).with_name("jit.py"), package)
    start = "from copied.jit import kernel\n"
    (package / "outer.py").write_text(f"{start}from copied.inner import f\n@kernel\ndef g(): return f()")
    for value in ("1", "22"):
        (package / "inner.py").write_text(f"{start}@kernel\ndef f(): return {value}")
        command = [sys.executable, "-c", "from copied.outer import g; print(g())"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip() == value
    assert len(list(tmp_path.rglob("*.nbi"))) == 2  # the outdated ones are gone


def test_with_nowhere_to_write_each_process_compiles(together, root):
    (root / "tmp").chmod(0o555)
    assert together(1, 2) == (["2", "4"], 2)


def test_a_temporary_cache_that_others_can_write_is_not_used(together, root):
    (planted := root / f"tmp/tensorthaw-kernels-{USER}").mkdir()
    planted.chmod(0o777)
    assert together(1) == (["2"], 1)
    assert list(planted.iterdir()) == []


@pytest.mark.parametrize("obstacle", ["held", "not writable"])
def test_a_lock_that_cannot_be_had_costs_only_the_cache(together, root, obstacle):
    import locket

    (root / "install").chmod(0o755)
    (cache := root / "install/__pycache__").mkdir()
    cache.chmod(0o777)
    with locket.lock_file(lock := cache / "sample.twice.lock"):
        lock.chmod(0o666 if obstacle == "held" else 0o444)
        assert together(1, patience=0.2) == (["2"], 1)
    assert list(cache.glob("*.nb?")) == []


def test_a_command_without_kernels_does_not_import_numba():
    program = "import sys, tensorthaw.kernels.cells.entries, tensorthaw.kernels.series.windows\n"
    program += "sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_error_in_a_kernel_is_reported_and_costs_no_cache(tmp_path, monkeypatch):
    from numba.core.errors import TypingError

    (tmp_path / "doubling.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    from doubling import twice

    assert twice(2) == 4
    files = sorted(Path(twice.dispatcher.stats.cache_path).glob("*.nb?"))
    with pytest.raises(TypingError):
        twice(None)
    assert len(files) == 2
    assert all(file.exists() for file in files)


def test_numba_compiles_through_compile_and_takes_code_from_add_overload():
    import numba

    def double(x):
        return x + x

    dispatcher, other, asked = numba.njit(double), numba.njit([(numba.int64,)])(double), []

    def compile(signature):
        asked.append(signature)
        dispatcher.add_overload(other.overloads[signature])
        return other.overloads[signature].entry_point

    dispatcher.compile = compile
    assert (dispatcher(2), dispatcher(3), asked) == (4, 6, [(numba.int64,)])


def test_numba_names_a_cache_by_qualname_and_places_it_when_decorating(tmp_path, monkeypatch):
    import numba

    def one():
        return 1

    one.__qualname__ = "renamed"
    with monkeypatch.context() as patch:
        patch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
        compiled = numba.njit(one, cache=True)
    assert compiled() == 1
    assert [file.name.split("-")[0] for file in tmp_path.rglob("*.nbi")] == ["test_jit.renamed"]
