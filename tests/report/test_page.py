import subprocess
import sys

import numpy as np

import tensorthaw as tt
from tensorthaw.jobs.record import plain
from tensorthaw.report.model.counts import Layout, count
from tensorthaw.report.page import Page, render
from tensorthaw.report.sections import Bars, Columns, Course, Plot, Point, Section, Series, Table
from tensorthaw.source import Memory
from tests.report.conftest import CLOSING, MARKUP
from tests.report.large import log_and_analysis
from tests.report.pages import Parsed, unpacked


def test_text_stays_text_in_every_kind_of_figure():
    text = f'">{MARKUP}{CLOSING}{{{{ 7 * 7 }}}}'
    blocks = [Table(text, [text], [[text]]), Bars(text, [text], [1.0]), Columns(text, [text], [1.0])]
    blocks += [
        Course(text, [1.0], [(0.5, text)]),
        Plot(text, text, [Series(text, [Point(1, 2, label=text)])]),
    ]
    section = plain(Section(text, [text], blocks))
    parsed = Parsed(
        render(Page(text, [section], [text], notices=[text], method=[section], job=text)).decode()
    )
    assert text in parsed.pieces
    assert parsed.charts(text)[0]["labels"] == [text]
    assert "<" not in parsed.scripts["charts"]
    assert not parsed.tags & {"img", "link", "iframe"}
    assert not parsed.attributes & {"src", "onerror"}


def test_labels_are_embedded_as_they_are_but_for_the_sign_that_opens_a_tag(thawed):
    labels = Parsed(thawed[0] / "report.html").scripts["labels"]
    assert "<" not in labels
    assert '"\\u003c/script>\\u003c!--\\u003cscript>"' in labels
    assert '"robin"' in labels


def test_a_million_labels_and_ten_years_stay_under_10_mb_and_the_page_says_what_it_left_out(large_page):
    assert large_page.stat().st_size < 10**7
    parsed = Parsed(large_page)
    who, what = parsed.data["labels"][0]["modes"]
    assert len(who["labels"]) > 20_000
    assert f"the {len(who['labels']):,} heaviest of the 1,000,000 labels of who" in parsed.text
    assert f"The {who['history']['rows']:,} heaviest labels of who have their own history" in parsed.text
    assert "the 400 that open with the largest changes" in parsed.text
    assert sum(unpacked(what["totals"])) == sum(parsed.charts("Events by week")[0]["values"]) == 500_000


def test_counts_do_not_depend_on_the_blocks_or_on_where_time_stands():
    x, analysis = log_and_analysis(50, 2000, 3000)
    layout, block = Layout.of(analysis, x.nnz), x.block()
    whole = count(x, layout)
    parts = tt.Tensor(
        Memory(block.between(0, 700), block.between(700, 701), block.between(701, 2000)), x.axes
    )
    time_first = tt.Tensor.of(np.moveaxis(block.to_dense(), -1, 0).copy(), [x.axes[-1], *x.axes[:-1]])
    for other in parts, time_first:
        for name, values in count(other, layout).items():
            np.testing.assert_allclose(values, whole[name], err_msg=name)
    np.testing.assert_allclose(whole["component_bins"].sum(axis=1), whole["bins"])


def test_a_page_without_charts_has_no_library_and_no_page_imports_it():
    assert len(render(Page("x", [Section("y", ["z"])]))) < 50_000
    script = """
import sys
from tensorthaw.report.page import Page, render
from tensorthaw.report.sections import Course, Section
assert b"Bokeh" in render(Page("x", [Section("y", [], [Course("z", [1, 2])])]))
assert "bokeh" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
