"""The terms of the method, each explained in the first section that uses it."""

from __future__ import annotations

import re

# A term, the pattern that finds it, and its meaning.
_TERMS = {
    "mode": (r"\bmodes?\b", "One direction of the data, such as the sender, the recipient or time."),
    "slice": (r"\bslices?\b", "All the data at one label of a mode, or in one step of time."),
    "non-zero": (r"\bnon-zeros?\b", "A combination of labels and time at which something happened."),
    "window": (r"\bwindows?\b", "A stretch of time in which the model holds each component's level steady."),
    "regime": (r"\bregimes?\b", "A kind of window. Windows that are alike have the same number and colour."),
    "component": (r"\bcomponents?\b", "A group of labels that occur together, with a course of its own."),
    "finding": (
        r"\bfindings?\b",
        "A period with far more or far less than expected. At a score of s, ordinary data has one that "
        "strong once in 10 to the power s days. An alert is stronger than those of an ordinary month.",
    ),
    "rank": (r"\branks?\b", "The number of components. A Tucker model has one for each mode."),
    "loading": (r"\bloadings?\b", "How strongly a label takes part in a component."),
    "replication": (
        r"\breplicat",
        "How alike a component comes out in two independent halves of the data: 1 is the same, and from "
        "0.85 it counts as found again.",
    ),
    "stability": (
        r"\bstability\b",
        "How alike a component comes out from other random starts: 1 is the same.",
    ),
    "split-half agreement": (
        r"\bsplit-half\b",
        "How alike a component comes out when each half of the data is fitted alone: 1 is the same.",
    ),
    "pattern": (
        r"\bof the variance\b",
        "A shape in which the values depart from their usual level, and a series that says when.",
    ),
    "congruence": (
        r"\bcongruence\b",
        "The likeness of two components, from 0 to 1: the product of their cosines.",
    ),
    "level": (r"\blevel chosen|\bthe levels\b", "One way to cut time into windows."),
    "change point": (r"\bchange points?\b", "A time at which the data starts to follow another pattern."),
    "held-out": (
        r"\bheld-out\b",
        "Measured on data that was hidden from the fit, so that a model gains nothing by learning noise.",
    ),
    "deviance": (r"\bdeviance\b", "How far counts are from those that a model expects. Lower is better."),
    "log-likelihood": (
        r"\blog-likelihood\b",
        "How well a model explains the data, on a scale of logarithms.",
    ),
    "CP": (
        r"\bCP\b",
        "A model that adds up components, each of them a product of one profile for each mode.",
    ),
    "CORCONDIA": (
        r"\bCORCONDIA\b",
        "Core consistency: near 100 if a CP model suits the data, and lower if not.",
    ),
    "IceBreaker++": (
        r"\bIceBreaker",
        "A method that merges neighbouring slices, in rounds, while a utility gains.",
    ),
    "Tucker model": (r"\bTucker\b", "A small core tensor, with one matrix for each mode that expands it."),
    "residual": (r"\bresidual\b", "The mean squared error of an entry."),
    "relative error": (r"\brelative error\b", "The size of what a model misses, over the size of the data."),
}


class Glossary:
    """Remembers which terms a page has explained."""

    def __init__(self) -> None:
        self._left = dict(_TERMS)

    def explain(self, text: str) -> list[tuple[str, str]]:
        """The terms that `text` is the first to use, with their meanings."""
        used = [term for term, (pattern, _) in self._left.items() if re.search(pattern, text, re.IGNORECASE)]
        return [(term, self._left.pop(term)[1]) for term in used]
