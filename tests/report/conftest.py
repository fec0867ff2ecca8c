import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.cli import main
from tests.oracles.jobs import low_rank, write_log
from tests.report.large import log_and_analysis, page_of

MARKUP = '<img src=x onerror="document.title=1">$\\b$'


@pytest.fixture(scope="session")
def output(tmp_path_factory):
    """The folder of a job with most kinds of step, on a log with a stray date and a label that is markup."""
    home = tmp_path_factory.mktemp("job")
    groups = [({MARKUP, "007"}, {"tea", "jam"}), ({"cy", "NA"}, {"oil", "gas"})]
    with write_log(home / "log.csv", groups=groups).open("a") as log:
        log.write("cy,oil,1970-01-01T00:00:00\n")
    np.save(home / "x.npy", low_rank((40, 40, 40), noise=0.3))
    steps = {
        "levels": {"use": "granularity", "of": "log", "method": "fixed", "widths": ["1h", "1d", "1w"]},
        "model": {"use": "cp", "of": "levels", "max_rank": 3},
        "paper": {"use": "granularity", "of": "log", "method": "icebreaker", "rank": 2, "restarts": 1}
        | {"utilities": ["frobenius"], "max_iter": 20},
        "ranks": {"use": "ranks", "of": "x", "max_ranks": 3, "samples": 20},
        "residual": {"use": "estimate", "of": "x", "ranks": 2, "samples": 20},
        "tucker": {"use": "tucker", "of": "x", "ranks": 2},
        "report": {"use": "report", "of": ["model", "paper", "ranks", "residual", "tucker"]},
    }
    log = {"events": "log.csv", "modes": ["who", "what"], "time": "when", "timezone": "Asia/Tokyo"}
    job = {"output": "out", "inputs": {"log": log, "x": {"tensor": "x.npy"}}, "steps": steps}
    (home / "job.yaml").write_text(json.dumps(job))
    tt.run_job(home / "job.yaml")
    return home / "out"


ZONE = "America/New_York"
CLOSING = "</script><!--<script>"
SCAN = pd.Timestamp("2024-04-09 14:00", tz=ZONE)


@pytest.fixture(scope="session")
def trips():
    """Eleven weeks across a change of the clocks. Early birds work on weekdays, and owls triple on 25 March.

    One of them scans all targets for an hour.
    """
    rng = np.random.default_rng(0)
    hours = pd.date_range("2024-02-05", "2024-04-22", freq="h", tz=ZONE, inclusive="left")
    early = np.where(hours.hour == 6, 30, 2) * np.where(hours.day_of_week < 5, 1, 0.1)
    late = np.where(hours.hour >= 20, 6, 0.5) * np.where(hours >= pd.Timestamp("2024-03-25", tz=ZONE), 3, 1)
    groups = [
        (early, ["lark", "robin", "wren", MARKUP], ["SEA", "PDX", "YVR"]),
        (late, ["owl", "bat", "moth", CLOSING], ["MIA", "TPA", "MCO", "$$x$$ @{text}"]),
    ]
    frames = []
    for rates, who, where in groups:
        when = hours.repeat(rng.poisson(rates))
        when += pd.to_timedelta(rng.integers(3600, size=len(when)), "s")
        labels = {"who": rng.choice(who, len(when)), "where": rng.choice(where, len(when))}
        frames.append(pd.DataFrame(labels | {"when": when}))
    when = SCAN + pd.to_timedelta(rng.integers(3600, size=140), "s")
    scan = pd.DataFrame({"who": CLOSING, "where": groups[0][2][0], "when": when})
    return pd.concat([*frames, scan], ignore_index=True)


@pytest.fixture(scope="session")
def thawed(trips, tmp_path_factory):
    """The folder of the default job on the trips, and the lines that the command printed."""
    home = tmp_path_factory.mktemp("trips")
    trips.to_csv(home / "trips.csv", index=False)
    words = ["--modes", "who,where", "--time", "when", "--timezone", ZONE, "--out", str(home / "out")]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["thaw", str(home / "trips.csv"), *words]) == 0
    return home / "out", printed.getvalue().splitlines()


@pytest.fixture(scope="session")
def large_page(tmp_path_factory):
    """A million labels, ten years by the hour, and 5,000 windows."""
    path = tmp_path_factory.mktemp("large") / "report.html"
    path.write_bytes(page_of(*log_and_analysis(10**6, 87_660, 500_000, rank=8, windows=5000)))
    return path
