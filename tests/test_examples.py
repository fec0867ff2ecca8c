"""The README's job, through the real command."""

import json
import subprocess
import sys
from pathlib import Path

FLIGHTS = Path(__file__).resolve().parents[1] / "configs" / "flights.yaml"
HUBS = {"DL": "ATL", "US": "CLT", "WN": "MDW", "AA": "DFW", "UA": "IAH"}


def test_the_flights_show_their_cycles_the_blizzard_and_the_hubs(flights_csv, tmp_path):
    words = [sys.executable, "-m", "tensorthaw", "run", FLIGHTS, "--set", f"output={tmp_path}", "--json"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    flights, levels, model = (json.loads(done.stdout)["results"][it] for it in ("flights", "levels", "model"))
    assert flights["rows_kept"] == 328_521
    assert levels["best"]["cycles"] == ["day", "week"]
    assert levels["windows"]["time"] <= 40
    assert {"2013-02-08", "2013-11-28"} <= {it["start"][:10] for it in model["regimes"]}
    tops = [it["top"] for it in model["components"]]
    pairs = {(top["carrier"][0]["label"], it["label"]) for top in tops for it in top["dest"][:4]}
    assert pairs >= HUBS.items()
    assert "IceBreaker++" in (tmp_path / "report.html").read_text()
