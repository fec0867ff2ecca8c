"""Whole jobs through the real command against their targets, and the report alone beside TLViz's picture."""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import zarr

import tensorthaw as tt
from benchmarks.harness import chosen, compare, header, measure, row, section
from benchmarks.processes import measured
from benchmarks.scripts.report import draw
from tensorthaw.axes import Calendar, Labels
from tensorthaw.report.model.cards import model_cards
from tensorthaw.report.page import Page, render
from tensorthaw.report.sections import Section
from tensorthaw.resolution import Resolution

CORES = ("all",)
FLIGHTS = Path(__file__).resolve().parents[2] / "configs" / "flights.yaml"
MODELS = {
    "report, 16 x 105 x 730, rank 4": ((16, 105, 730), 4),
    "report, 15,000 x 15,000 x 10,000, rank 16": ((15_000, 15_000, 10_000), 16),
}


def thaw(folder, events, labels, hours):
    logs = tt.synthetic.write_logs(folder, events, labels=(labels, labels), hours=hours, format="csv")
    reading = ["--modes", ",".join(logs.modes), "--time", "time", "--resolution", "1h"]
    return ["thaw", *logs.paths, *reading, "--out", folder / "out", "--force"]


def plan(folder):
    zarr.create_array(folder / "x.zarr", shape=(10**4, 10**4, 10**5), chunks=(100,) * 3, dtype="f4")
    steps = "{guess: {use: estimate, of: x, ranks: 5}, model: {use: tucker, of: x, ranks: 5}}"
    (folder / "job.yaml").write_text(f"output: out\ninputs: {{x: {{tensor: x.zarr}}}}\nsteps: {steps}")
    return ["plan", folder / "job.yaml"]


def jobs(scratch):
    """Each has a target, its words, and how many runs it gets, of which the quickest counts."""
    flights = ["run", FLIGHTS, "--set", f"output={scratch / 'flights'}"]
    cases = {
        "the README's job, first run": ("60 s, 1 GB", lambda: flights, 1),
        "the README's job, compiled": ("30 s, 1 GB", lambda: [*flights, "--force"], 1),
        "the README's job, on local workers": ("", lambda: [*flights, "--force", "--cluster", "local"], 1),
        "the README's job, unchanged": ("2 s", lambda: flights, 2),
        "thaw, 1,000 rows": ("3 s", lambda: thaw(scratch / "small", 1000, 20, 500), 2),
        "thaw, 100,000 events of 15,000 x 15,000 x 10,000": (
            "1 GB",
            lambda: thaw(scratch / "wide", 100_000, 15_000, 10_000),
            1,
        ),
        "plan, 10 million chunks": ("1 s", lambda: plan(scratch), 2),
        "--help": ("0.3 s", lambda: ["--help"], 3),
        "thaw --help": ("0.3 s", lambda: ["thaw", "--help"], 3),
    }
    print("\n### Whole jobs")
    header("job", "s", "PSS, MB", "RSS, MB", "target")
    cache, seconds = None, {}
    for name, (target, make, runs) in chosen(cases):
        cache, words = scratch / "kernels" if "first run" in name else cache, make()
        used = min(measured(words, cache) for _ in range(runs))
        seconds[name.removeprefix("the README's job, ")] = used.seconds
        row(name, *used[:3], target)
    if {"first run", "compiled"} <= seconds.keys():
        row(
            "what compilation adds to the first run",
            seconds["first run"] - seconds["compiled"],
            "",
            "",
            "8 s",
        )


def report(name, shape, rank):
    """Both show every component in every mode: ours as a page, and TLViz as a PNG."""
    random = np.random.default_rng(0)
    labels = [Labels(f"mode_{k}", np.arange(side).astype(str).astype(object)) for k, side in enumerate(shape)]
    axes = (*labels[:-1], Calendar("time", shape[-1], 470_000, Resolution(1, "h")))
    factors, weights = tuple(random.random((side, rank)) for side in shape), np.ones(rank)
    model = tt.CPModel(axes, tuple(map(np.arange, shape)), factors, weights, 0.5, 1.0, 3, True)

    def page():
        return render(Page("", [Section("", [], model_cards(model))]))

    ours, theirs = measure(page), measure(lambda: draw((weights, factors), io.BytesIO()))
    compare(name, ours, {"TLViz": theirs}, result=f"{len(ours.result) / 1e3:.0f} kB of HTML")


# The page's own clock, in seconds, when its timeline is drawn and when every chart is.
DRAWN = """window.drawn = Promise.all(['.of-timeline .chart hr', 'main[aria-busy=false]'].map(sign =>
  new Promise(resolve => new MutationObserver(() => {
    if (document.querySelector(sign)) resolve(performance.now() / 1000);
  }).observe(document, { subtree: true, childList: true, attributeFilter: ['aria-busy'] }))))"""


def opening(scratch):
    """From the request until the charts are drawn, in Chromium, for a million labels over ten years."""
    from playwright.sync_api import sync_playwright

    from tests.report.large import log_and_analysis, page_of

    path = scratch / "report.html"
    path.write_bytes(page_of(*log_and_analysis(10**6, 87_660, 2 * 10**6, rank=20, windows=5000)))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script(DRAWN)
        page.goto(path.as_uri())
        seconds = page.evaluate("drawn")
    print("\n### Opening the report")
    header("page", "MB", "s to the timeline", "s to the last chart", "target")
    row("a million labels, ten years", path.stat().st_size / 1e6, *seconds, "10 MB, 2 s")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        jobs(Path(scratch))
    section("The report")
    for name, (shape, rank) in chosen(MODELS):
        report(name, shape, rank)
    for _ in chosen({"opening": None} if shutil.which("chromium") else {}):
        with tempfile.TemporaryDirectory() as scratch:
            opening(Path(scratch))
