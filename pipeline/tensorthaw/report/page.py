"""The report: one HTML file that needs nothing else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from tensorthaw.formatting import number, visible
from tensorthaw.report.charts import geometry


def render(
    title: str,
    sections: Sequence[Mapping[str, Any]],
    job: str,
    version: str,
    tiles: Sequence[tuple[str, str, str]] = (),
) -> str:
    """The page for `sections`, which are in JSON's types. `job` is the YAML that made them."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tensorthaw.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "visible": visible}
    environment.globals["drawing"] = geometry
    page = environment.get_template("report.html")
    return page.render(title=title, tiles=tiles, sections=sections, job=job.splitlines(), version=version)
