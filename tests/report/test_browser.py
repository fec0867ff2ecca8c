import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import lacking

# Everything that sticks out of the window, or out of its chart, and isn't in a box that scrolls.
STRAYING = """() => [...document.querySelectorAll('main *')].filter(it => {
  const box = it.getBoundingClientRect(), frame = it.closest('figure')?.getBoundingClientRect();
  const [left, right] = frame ? [frame.left, frame.right] : [0, innerWidth];
  return box.width && !it.parentElement.closest('.scroll') && (box.left < left - 2 || box.right > right + 2);
}).map(it => it.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or lacking("chromium"))


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_the_page_fits_follows_the_colour_scheme_and_fetches_nothing(browser, output, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True)
    requests, complaints, address = [], [], (output / "report.html").as_uri()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    assert (requests, complaints) == ([address], [])
    assert page.evaluate(STRAYING) == []
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")


def test_the_page_has_every_part_and_labels_stay_text(browser, output):
    page = browser.new_page()
    page.goto((output / "report.html").as_uri())
    assert set(page.locator("h2").all_inner_texts()) >= {
        *("What was read", "What was left out or changed", "The granularity", "The rank", "The components"),
        *("The largest changes", "The tree of ranks"),
        *("The residual against rank", "How to run it again"),
    }
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    for chart in "Activity", "Held-out deviance", "Fit of", "CORCONDIA", "Replication", "Bytes read":
        assert chart in captions
    assert {"hour", "day", "week"} <= set(page.locator(".plot .label").all_text_contents())
    assert (
        "<img src=x" in page.locator("article").first.inner_text() + page.locator("article").last.inner_text()
    )
    assert page.locator("img").count() == 0
    folded = page.locator("details").first
    assert not folded.locator("table").is_visible()
    folded.locator("summary").click()
    assert folded.locator("table").is_visible()
