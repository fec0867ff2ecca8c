"""A model of a million labels over ten years, without the cost of fitting one."""

import numpy as np

import tensorthaw as tt
from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Calendar, Labels
from tensorthaw.blocks import SparseBlock
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.report.model.counts import Layout, count
from tensorthaw.report.model.subject import Subject
from tensorthaw.report.page import render
from tensorthaw.report.page.outline import Reported, outline
from tensorthaw.resolution import Resolution


def log_and_analysis(labels, hours, events, rank=3, windows=5, name="<user {}>", seed=0):
    """A random log, and a model of the same shape that has nothing to do with it."""
    rng = np.random.default_rng(seed)
    who = Labels("who", np.array(list(map(name.format, range(labels))), object))
    what, time = (
        Labels("what", np.array(list("abcde"), object)),
        Calendar("time", hours, 400_000, Resolution(1, "h")),
    )
    coords = [
        (labels * rng.random(events) ** 4).astype(int),
        rng.integers(5, size=events),
        rng.integers(hours, size=events),
    ]
    x = tt.Tensor.of(SparseBlock.of(coords, np.ones(events), (labels, 5, hours)), [who, what, time])
    factors = rng.random((labels, rank)) / np.arange(1, labels + 1)[:, None] ** 0.75, rng.random((5, rank))
    factors = tuple(it / it.sum(axis=0) for it in factors)
    axis = time.coarsen(Partition.fixed(hours, -(-hours // windows)))
    activity = rng.random((len(axis), rank)) * 2 * events / hours / rank
    course = TimeCourse(axis, activity, np.arange(len(axis)) % 7, np.ones(len(axis) - 1))
    axes, sizes = (who, what, axis), axis.partition.lengths @ activity
    model = CPModel(
        axes, tuple(np.arange(len(it)) for it in axes), (*factors, activity), sizes, 0.5, 1.0, 3, True
    )
    return x, Analysis(model, "", (who, what), factors, course, True, True, sizes, ())


def page_of(x, analysis):
    layout = Layout.of(analysis, x.nnz)
    subject = Subject(layout, count(x, layout), quantity="events")
    section = {"title": "The rank", "text": [], "blocks": [], "notices": []}
    return render(
        outline("Large", [Reported("model", "cp", {"rank": 1, "scores": []}, section, subject=subject)])
    )
