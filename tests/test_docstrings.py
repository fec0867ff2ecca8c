"""Whatever users reach as `tt.*` explains its parameters and results, with an example that runs."""

import dataclasses
import doctest
import inspect
import re

import numpy as np
import pytest

import tensorthaw as tt


def public_objects():
    for name in tt.__all__:
        if not inspect.ismodule(found := getattr(tt, name)):
            yield name, found
        else:
            yield from ((f"{name}.{it}", getattr(found, it)) for it in getattr(found, "__all__", ()))


PUBLIC = {name: it for name, it in public_objects() if inspect.isfunction(it) or inspect.isclass(it)}


def sections(docstring):
    """The text under each heading of a docstring in NumPy's style."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(text):
    """The names that a section describes."""
    heads = (line.split(" :")[0] for line in text.splitlines() if line and not line.startswith(" "))
    return {name.strip(" *\\") for head in heads for name in head.split(",")}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_has_its_parameters_results_and_an_example(name):
    found = PUBLIC[name]
    assert found.__doc__
    if inspect.isclass(found) and issubclass(found, Exception):
        return
    parts, parameters = sections(inspect.getdoc(found)), set(inspect.signature(found).parameters)
    assert ">>>" in parts.get("Examples", ""), "It has no example."
    if inspect.isfunction(found):
        assert entries(parts.get("Parameters", "")) == parameters
        assert parts.get("Returns") or inspect.signature(found).return_annotation in (None, "None")
    elif dataclasses.is_dataclass(found):  # a result, which users read and don't build
        described = entries(parts.get("Attributes", "")) | entries(parts.get("Parameters", ""))
        assert described, "It lists no attributes."
        assert described <= {*parameters, *dir(found)}
    else:
        assert parameters <= entries(parts.get("Parameters", "")) or parts.get("Attributes")


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, module=False, globs={"tt": tt, "np": np}):
        runner.run(test, out=report.append)
    assert not report, "".join(report)
