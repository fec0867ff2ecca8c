"""What can be told of the image without building it."""

import json
import tomllib

import pytest

from tests.deploy.support import ROOT

pytestmark = pytest.mark.quick

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LINES = (ROOT / "deploy/docker/Dockerfile").read_text().splitlines()


def arguments(instruction):
    return [line.partition(" ")[2] for line in LINES if line.startswith(f"{instruction} ")]


def test_all_that_the_wheel_is_built_from_is_copied_and_nothing_else():
    copied = {name for line in arguments("COPY") if "--from" not in line for name in line.split()[:-1]}
    (package,) = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    project = PROJECT["project"]
    assert copied == {"pyproject.toml", project["readme"], *project["license-files"], package.split("/")[0]}
    assert all((ROOT / name).exists() for name in copied)


def test_its_extras_exist():
    (extras,) = arguments("ARG")
    assert set(extras.removeprefix("EXTRAS=").split(",")) <= set(PROJECT["project"]["optional-dependencies"])


def test_both_stages_have_one_python_so_that_the_environment_can_be_copied():
    assert len({line.split()[0] for line in arguments("FROM")}) == 1


def test_the_command_gets_signals_itself_and_is_not_root():
    (entry,) = arguments("ENTRYPOINT")
    assert json.loads(entry) == list(PROJECT["project"]["scripts"])
    assert int(arguments("USER")[-1]) > 0
