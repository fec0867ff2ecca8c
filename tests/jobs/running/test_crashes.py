import json
import os
import subprocess
import sys
from pathlib import Path

from tests.conftest import ROOT


def printed_by(program, folder, *arguments):
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name(program), *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_runs_that_are_killed_at_any_point_lose_nothing_and_count_nothing_twice(tmp_path):
    assert sum(printed_by("crashing.py", tmp_path, "0").values()) >= 50


def test_the_next_run_succeeds_after_a_kill_at_any_file_operation_of_run_or_clean(tmp_path):
    assert min(printed_by("kill_points.py", tmp_path, "0", "4").values()) >= 20
