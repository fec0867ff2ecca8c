"""The report: one HTML file that needs nothing else.

Its charts are drawn by BokehJS. The library's files are copied from the bokeh package, which is not imported.
"""

from __future__ import annotations

import base64
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from tensorthaw.formatting import number, visible
from tensorthaw.report.model.lookup import left_out, lookup
from tensorthaw.report.model.story import Told
from tensorthaw.report.model.subject import Subject
from tensorthaw.report.page.terms import Glossary
from tensorthaw.report.page.tiles import Tile

_MOST_BYTES = 9_500_000
_LIBRARY = ("bokeh/server/static/js/bokeh.min.js", "bokeh/server/static/js/bokeh-api.min.js")


@dataclass(frozen=True)
class Page:
    """From top to bottom. A section is a `Section`, or one in JSON's types.

    The labels of the `subjects`, by the names of their steps, can be looked up. `job` is the YAML of it all.
    """

    title: str
    sections: Sequence[Any]
    lead: Sequence[Told | str] = ()
    tiles: Sequence[Tile] = ()
    notices: Sequence[str] = ()
    subjects: Sequence[tuple[str, Subject]] = ()
    method: Sequence[Any] = ()
    job: str = ""


def render(page: Page) -> bytes:
    """The page in UTF-8. Its look-up is cut to the room that the rest leaves."""
    share = 1 / max(len(page.subjects), 1)
    while True:
        lookups = [{"step": name} | lookup(subject, share) for name, subject in page.subjects]
        embedded, charts = _embed(lookups), _Charts()
        content = (
            _template()
            .render(
                page=page,
                charts=charts,
                lookups=embedded,
                left_out=list(dict.fromkeys(line for it in lookups for line in left_out(it))),
                glossary=Glossary(),
                scripts=_scripts(),
                version=metadata.version("tensorthaw"),
            )
            .encode()
        )
        size, excess = len(embedded.encode()), len(content) - _MOST_BYTES
        if excess <= 0 or excess >= size or share < 1e-4:
            return content
        share *= 0.9 * (1 - excess / size)


class _Charts:
    """Numbers the charts as the template meets them. Those on one scale share a copy of it."""

    def __init__(self) -> None:
        self.drawn: list[dict[str, Any]] = []
        self._scales: dict[tuple[Any, ...], int] = {}
        self._listed: list[dict[str, Any]] = []

    def add(self, figure: Any) -> int:
        self.drawn.append(self._without_scale(figure))
        return len(self.drawn) - 1

    def _without_scale(self, figure: Any) -> dict[str, Any]:
        fields = _fields(figure)
        fields |= {
            name: self._without_scale(fields[name]) for name in ("course", "finer") if fields.get(name)
        }
        if fields.get("scale"):
            scale = _fields(fields["scale"])
            fields["scale"] = self._scales.setdefault((scale["mode"], *scale["edges"]), len(self._scales))
            self._listed[fields["scale"] :] = self._listed[fields["scale"] :] or [scale]
        return fields

    def embedded(self) -> Markup:
        return _embed({"scales": self._listed, "charts": self.drawn})


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _embed(value: Any) -> Markup:
    """JSON for a script element, which no label can end, since it has no "<"."""
    text = json.dumps(value, default=_fields, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Markup(text.encode(errors="backslashreplace").decode().replace("<", "\\u003c"))


def _prose(text: str) -> Markup:
    """Escaped text, in which no line ends inside a date."""
    return Markup(re.sub(r"\d{4}-\d\d-\d\d(T[\d:]{5,8})?", r"<time>\g<0></time>", str(escape(visible(text)))))


@functools.cache
def _scripts() -> dict[str, Any]:
    """The library and the page's own code, and their hashes: the browser runs no other script."""
    bokeh, own = metadata.distribution("bokeh"), resources.files(__name__) / "templates"
    library = "\n".join(Path(str(bokeh.locate_file(path))).read_text("utf-8") for path in _LIBRARY)
    texts = {
        "library": library,
        "own": "\n".join((own / it).read_text("utf-8") for it in ("charts.js", "lookup.js")),
    }
    digests = (base64.b64encode(hashlib.sha256(it.encode()).digest()).decode() for it in texts.values())
    return {name: Markup(it) for name, it in texts.items()} | {"hashes": [f"'sha256-{it}'" for it in digests]}


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "visible": visible, "prose": _prose}
    return environment.get_template("report.html")
