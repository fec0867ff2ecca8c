"""The page in real Chromium and real Firefox."""

import io
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

from tests.conftest import lacking
from tests.report import browsers
from tests.report.conftest import CLOSING, MARKUP

# Whatever sticks out of the window or out of its figure, or is cut off, and isn't in a box that scrolls.
STRAYING = """[...document.querySelectorAll('main *')].filter(it => {
  const box = it.getBoundingClientRect(), frame = it.closest('figure')?.getBoundingClientRect();
  const [left, right] = frame ? [frame.left, frame.right] : [0, innerWidth];
  const cut = it.matches('.bars > *, .tiles *, td') && it.scrollWidth > it.clientWidth + 1;
  return box.width && (cut || box.left < left - 2 || box.right > right + 2);
}).map(it => it.outerHTML.slice(0, 200))"""
# The elements under one, with those in shadow trees, where the charts are.
DEEP = (
    "(function all(it) { return [it, ...[...it.children, ...it.shadowRoot?.children ?? []].flatMap(all)] })"
)
TOOLTIPS = f"""{DEEP}(document.body).filter(it => it.matches('.bk-Tooltip') && it.checkVisibility())
  .map(it => it.shadowRoot.querySelector('.bk-tooltip-content').textContent).join()"""
RANGES = "[...new Set([...document.querySelectorAll('[data-range]')].map(it => it.dataset.range))]"
DAY = 86_400_000


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    with getattr(browsers, request.param)(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def ticks(tab, selector):
    found = f"{DEEP}(document.querySelector('{selector}')).filter(it => it.matches('text'))"
    return tab.evaluate(f"{found}.map(it => it.textContent)")


def shown_days(tab):
    tab.settle()
    [shared] = tab.evaluate(RANGES)
    start, end = map(float, shared.split())
    return (end - start) / DAY


def test_time_charts_have_axes_and_share_their_tooltips_and_their_zoom(tab, thawed, trips):
    tab.open(thawed[0] / "report.html", 1100)
    assert {"2024-03-01", "2024-04-01"} <= set(ticks(tab, ".of-timeline"))
    (x, y), tooltips = tab.hover(".of-timeline .chart", down=0.7, shows=TOOLTIPS)
    day, count = tooltips.split(" (")[0].split(": ")
    assert int(count) == (trips.when.dt.strftime("%Y-%m-%d") == day).sum()
    readouts = tab.evaluate("[...document.querySelectorAll('.of-course output')].map(it => it.textContent)")
    assert len(readouts) >= 2
    assert {it.split(":")[0] for it in readouts} == {day}

    tab.mouse("down", (x + 20, y), (x + 50, y), "up")
    tab.until("document.querySelector('.of-timeline figcaption span').textContent === 'Events by 15 minutes'")
    assert 3 < shown_days(tab) < 6
    tab.click("[data-zoom=all]")
    assert 76 < shown_days(tab) <= 77
    tab.click("tr[data-period]")
    assert shown_days(tab) < 1
    assert any(it.startswith("2024-04-09T") for it in ticks(tab, ".of-timeline"))
    assert tab.complaints == []


def test_a_label_is_looked_up_and_stays_text_in_results_and_tooltips(tab, thawed, trips):
    tab.open(thawed[0] / "report.html", 1100)
    for query, mode, label in (
        ("pdx", "where", "PDX"),
        ("<img", "who", MARKUP),
        ("$$", "where", "$$x$$ @{text}"),
    ):
        tab.search(query)
        text = tab.evaluate("document.querySelector('#matches').innerText")
        assert f"{mode}: {label}" in text
        assert f"{(trips[mode] == label).sum():,} events" in text
        assert "100%" in text
    assert "2024-03-01" in ticks(tab, "#matches")
    tab.search("nobody")
    assert "No label" in tab.evaluate("document.querySelector('#matches').innerText")

    tab.click("tr[data-period]")
    assert shown_days(tab) < 1  # with the finding in the middle
    _, tooltips = tab.hover(".of-timeline .chart", down=0.175, shift=16, shows=TOOLTIPS)
    assert f"{CLOSING} (who) with SEA (where)" in tooltips
    assert tab.evaluate(f"{DEEP}(document.body).filter(it => it.matches('img')).length") == 0
    assert tab.complaints == []


@pytest.mark.parametrize("dark", [False, True])
def test_all_of_it_fits_a_phone_in_the_readers_colours_and_fetches_nothing(tab, output, thawed, dark):
    path = (output if dark else thawed[0]) / "report.html"
    tab.open(path, 390, dark)
    tab.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert tab.evaluate(STRAYING) == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    assert (imread(io.BytesIO(tab.screenshot()))[..., :3].mean() < 0.5) == dark
    assert [it for it in tab.requests if not it.startswith("data:")] in ([], [path.as_uri()])
    assert tab.complaints == []


def test_print_has_the_bars_the_charts_and_what_was_folded_on_white(tab, thawed, tmp_path):
    tab.open(thawed[0] / "report.html", 1100, dark=True)
    (pdf := tmp_path / "page.pdf").write_bytes(tab.pdf())
    if not shutil.which("pdftotext"):
        lacking("poppler-utils")
    text = subprocess.run(["pdftotext", pdf, "-"], capture_output=True, text=True, check=True).stdout
    assert text.count("2024-04-01") >= 3  # on the axes of the timeline and of each component
    assert "in the model" in text
    subprocess.run(["pdftoppm", "-png", "-r", "40", "-l", "2", pdf, tmp_path / "sheet"], check=True)
    pixels = np.concatenate([imread(it)[..., :3].reshape(-1, 3) for it in tmp_path.glob("sheet*")])
    assert np.median(pixels) > 0.9
    assert np.mean(np.abs(pixels - np.array([0x4A, 0x8F, 0xD9]) / 255).max(axis=1) < 0.03) > 0.005


def test_a_label_is_found_among_a_million(tab, large_page):
    tab.open(large_page, 1100)
    tab.evaluate("document.querySelector('input').value = '<user 12345'")
    tab.evaluate("document.querySelector('input').focus()")
    tab.type(">")
    assert "who: <user 12345>" in tab.until("document.querySelector('#matches').innerText")
    assert tab.complaints == []


def test_charts_still_zoom_after_the_browser_was_too_busy_to_paint_on_time(tab, thawed):
    tab.open(thawed[0] / "report.html", 1100)
    # Just after a paint, Bokeh puts the next one on a timer. A request that finds that timer late drops it.
    tab.evaluate("""void (async () => {
      const plot = views.get(document.querySelector('.of-timeline .chart'));
      for (let k = 0; k < 5; k++) {
        plot.request_paint();
        await new Promise(requestAnimationFrame);
        plot.request_paint();
        for (const until = Date.now() + 40; Date.now() < until;);
        plot.request_paint();
      }
      window.stalled = true;
    })()""")
    tab.until("window.stalled")
    tab.click("[data-zoom=in]")
    assert 25 < shown_days(tab) < 26
