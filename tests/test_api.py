"""What editors, type checkers and `help` see of `tt.*`."""

import inspect
import pickle
import pkgutil
import pydoc
import re
import subprocess
import sys

import numpy as np
import pytest

import tensorthaw as tt

FUNCTIONS = [name for name in tt.__all__ if inspect.isfunction(getattr(tt, name))]
PROGRAM = """\
from pathlib import Path

import numpy as np
import xarray as xr

import tensorthaw as tt

x = np.ones((3, 3, 3))
for model in (tt.cp(x, 2, seed=1), tt.cp("x.zarr", 2), tt.cp(Path("x"), 2), tt.cp(xr.Dataset(), rank=2)):
    fitted: tt.CPModel = model
tt.tucker(tt.open_tensor(x), (2, 2, 2)).core
tt.mutual_information(x, [1.0, 2.0], points=20).interval
tt.estimate_quadratic_min(lambda i, j: i * j, 1.0, x, n=3).value
tt.ingest_events("log.csv", "store", modes=["user"], time="when", resolution="1h", top={"user": 9}).shape
tt.cp(x, "two")  # arg-type
tt.cp(object(), 2)  # arg-type
tt.cp(x, 2, sead=1)  # call-arg
tt.cp(x, 2).wieghts  # attr-defined
tt.pearson_divergence(x)  # call-arg
tt.ingest_events("log.csv", "store", resolutoin="1h")  # call-arg
tt.parafac  # attr-defined
"""


def test_the_import_loads_no_library():
    program = "import sys, tensorthaw; tensorthaw.__all__; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_submodule_would_hide_a_public_name():
    submodules = {module.name for module in pkgutil.iter_modules(tt.__path__)}
    assert all(inspect.ismodule(getattr(tt, name)) for name in submodules & set(tt.__all__))


def test_mypy_sees_the_signatures_from_outside_the_package(tmp_path, pytestconfig):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM + "".join(f"reveal_type(tt.{it})\n" for it in FUNCTIONS))
    cache = pytestconfig.cache.mkdir("mypy") if hasattr(pytestconfig, "cache") else tmp_path
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", f"--cache-dir={cache}", "program.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = re.findall(r"^program.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert errors == [(str(k), line.split("# ")[1]) for k, line in lines if "# " in line], output
    for name, revealed in zip(FUNCTIONS, re.findall(r'Revealed type is "(.*)"', output), strict=True):
        parameters = inspect.signature(getattr(tt, name)).parameters.values()
        assert revealed.startswith("def "), name
        assert {it.name for it in parameters if it.kind is it.KEYWORD_ONLY} <= set(
            re.findall(r"\w+", revealed)
        )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_shows_every_parameter_and_a_function_can_be_pickled(name):
    function = getattr(tt, name)
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert all(f"{parameter}:" in shown for parameter in inspect.signature(function).parameters)
    assert pickle.loads(pickle.dumps(function)) is function


def test_signatures_say_what_users_may_pass():
    parameters = inspect.signature(tt.cp).parameters
    assert (parameters["x"].annotation, parameters["seed"].default) == ("TensorLike", 0)
    assert {"modes", "resolution", "append"} <= set(inspect.signature(tt.ingest_events).parameters)


def test_arguments_are_opened_by_position_and_by_name():
    a, b = np.random.default_rng(0).normal(size=(2, 40))
    assert tt.mutual_information(a, b) == tt.mutual_information(b=tt.open_tensor(b), a=a)
