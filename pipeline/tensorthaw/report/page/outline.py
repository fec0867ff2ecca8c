"""What goes where on the page, and the ten lines that tell the same in a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorthaw.formatting import counted
from tensorthaw.monitor.nights import describe_changes
from tensorthaw.report.components import MOST_CARDS
from tensorthaw.report.model.cards import components_section
from tensorthaw.report.model.story import Told, scope, story
from tensorthaw.report.model.subject import Subject
from tensorthaw.report.model.timeline import timeline_section
from tensorthaw.report.page import Page
from tensorthaw.report.page.tiles import Tile, rows_tile, tiles
from tensorthaw.report.sections import SearchBox, Section

MOST_MODELS = 6
"""So many models of one report are shown in full."""
_MOST_LINES = 7  # the command adds up to three
_READING = ("events", "tensor")
_PREPARING = (*_READING, "convert", "cycle")
_LOOKUP = Section("Look up a label", [], [SearchBox()])


@dataclass(frozen=True)
class Reported:
    """One step's result. `section` is in JSON's types, and `needs` has all the steps that it builds on.

    A model has a `subject`. The data checks left out `screened` of an input's events, if that is known.
    """

    name: str
    use: str
    facts: Mapping[str, Any]
    section: Mapping[str, Any]
    needs: Sequence[str] = ()
    subject: Subject | None = None
    screened: int | None = 0


def outline(title: str, steps: Sequence[Reported], job: str = "") -> Page:
    """The story and the tiles; each model's timeline and components; the other results; and the method."""
    models = [(it.name, it.subject) for it in steps if it.subject]
    behind = {name for it in steps if it.subject for name in (it.name, *it.needs)}
    sections: list[Any] = []
    for k, (name, subject) in enumerate(models[:MOST_MODELS]):
        parts = (
            timeline_section(subject),
            components_section(subject, MOST_CARDS // len(models[:MOST_MODELS])),
        )
        own = [it and _named(vars(it), name, len(models) > 1) for it in parts]
        sections += filter(None, [own[0], _LOOKUP if k == 0 and subject.layout.listed else None, own[1]])
    method: list[Any] = []
    titles = Counter(it.section["title"] for it in steps)
    for it in steps:
        section = _named(it.section, it.name, titles[it.section["title"]] > 1)
        if it.name in behind:  # the timeline has the data's course
            section["blocks"] = [block for block in section["blocks"] if block["kind"] != "course"]
        explains = it.name in behind or it.use in _PREPARING or (models and it.use == "granularity")
        if it.use == "score":  # it is the news
            sections.insert(0, section)
        else:
            (method if explains else sections).append(section)
    lead = [line for it in steps for line in _lead(it, steps, len(models) > 1)]
    if len(models) > MOST_MODELS:
        lead.append(f"The first {MOST_MODELS} of {counted(len(models), 'model')} are shown in full.")
    return Page(title, sections, lead, _tiles(steps), _notices(steps), models[:MOST_MODELS], method, job)


def _named(section: Mapping[str, Any], step: str, ambiguous: bool) -> dict[str, Any]:
    return {**section, "title": section["title"] + f" ({step})" * ambiguous}


def _lead(step: Reported, steps: Sequence[Reported], several: bool) -> list[Told | str]:
    """A model's story. Any other step that is an end in itself has its first sentence."""
    if step.subject:
        digest = step.facts.get("digest") or {}
        return [*(digest.get("lines", ()) if step.facts.get("since_last") else ()), *_story(step, several)]
    built_on = any(step.name in it.needs and it.use != "ranks" and step.use != "ranks" for it in steps)
    aside = step.use == "granularity" and any(it.subject for it in steps)
    return [] if built_on or aside else list(step.section["text"][:1])


def _story(step: Reported, several: bool) -> list[Told | str]:
    assert step.subject
    lines: list[Told | str] = [scope(step.subject), *story(step.subject)]
    if step.facts.get("since_last") and not step.facts.get("digest"):  # which has the news of a log
        lines.append(describe_changes(step.facts["since_last"]))
    return [f"{step.name}: {lines[0]}", *lines[1:]] if several else lines


def _notices(steps: Sequence[Reported]) -> list[str]:
    """Steps on one input find the same traps, which are told once."""
    return list(dict.fromkeys(line for it in steps for line in it.section["notices"]))


def _tiles(steps: Sequence[Reported]) -> list[Tile]:
    answers = [(it, tile) for it in steps for tile in _own_tiles(it)]
    final = [
        (step, tile)
        for step, tile in answers
        if not any(tile.question == it.question and step.name in later.needs for later, it in answers)
    ]
    captions = Counter(tile.caption for _, tile in final)
    return [
        tile._replace(caption=tile.caption + f" ({step.name})" * (captions[tile.caption] > 1))
        for step, tile in final
    ]


def _own_tiles(step: Reported) -> Iterator[Tile]:
    if "rows_read" in step.facts:
        yield rows_tile(step.facts, step.screened)
    else:
        yield from tiles(step.use, step.facts)
    if step.subject and (findings := step.subject.findings) is not None:
        alerts = sum(it.alert for it in findings)
        among = f"among {counted(len(findings), 'finding')}" if findings else "nothing was found"
        yield Tile("findings", "Odd events", counted(alerts, "alert"), among)


def _brief_lines(steps: Sequence[Reported]) -> list[str]:
    """The steps' own lines. Of many, a step that leads to another keeps its first and its notes."""
    many = sum(len(it.facts["text"]) for it in steps) > _MOST_LINES
    lines: list[str] = []
    for step in steps:
        brief = many and any(step.name in it.needs for it in steps)
        own = [*step.section["notices"], *step.section["text"][:1], *step.facts.get("notes", ())]
        lines += own if brief else step.facts["text"]
    return lines


def terminal_lines(steps: Sequence[Reported]) -> tuple[list[str], list[str]]:
    """The models' stories after a line on each input, and the steps whose own lines they stand for."""
    if not (models := [it for it in steps if it.subject]):
        return _brief_lines(steps), [it.name for it in steps]
    told = [it for it in steps if it.use in (*_PREPARING, "granularity", "cp")]
    lines = [it.section["text"][0] for it in told if it.use in _READING]
    notes = [*(note for it in told for note in it.facts.get("notes", ())), *_notices(told)]
    for it in models:
        first, *rest = map(str, _story(it, len(models) > 1))
        lines = [f"{lines[0]} {first}", *rest] if len(lines) == len(models) == 1 else [*lines, first, *rest]
    return [*lines, *[" ".join(notes)] * bool(notes)], [it.name for it in told]
