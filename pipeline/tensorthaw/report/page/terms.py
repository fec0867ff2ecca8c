"""The terms of the method, each explained in the first section that uses it."""

from __future__ import annotations

import re

# A term, the pattern that finds it in lower case, and its meaning.
_TERMS = {
    "mode": (r"modes?\b", "One direction of the data, such as the sender, the recipient or time."),
    "slice": (r"slices?\b", "All the data at one label of a mode, or in one step of time."),
    "non-zero": (r"non-zeros?\b", "A combination of labels and time at which something happened."),
    "window": (r"windows?\b", "A stretch of time in which the model holds each component's level steady."),
    "regime": (
        r"regimes?\b",
        "A kind of window. Alike windows have one number and colour. Of many regimes, the rarest are grey.",
    ),
    "component": (r"components?\b", "A group of labels that occur together, with a course of its own."),
    "finding": (
        r"findings?\b",
        "A period with far more or far less than expected. At a score of s, ordinary data has one that "
        "strong once in 10 to the power s days. An alert is stronger than those of an ordinary month.",
    ),
    "rank": (r"ranks?\b", "The number of components. A Tucker model has one for each mode."),
    "loading": (r"loadings?\b", "How strongly a label takes part in a component."),
    "replication": (
        r"replicat",
        "How alike a component comes out in two independent halves of the data: 1 is the same, and from "
        "0.85 it counts as found again.",
    ),
    "stability": (
        r"stability\b",
        "How alike a component comes out from other random starts: 1 is the same.",
    ),
    "split-half agreement": (
        r"split-half\b",
        "How alike a component comes out when each half of the data is fitted alone: 1 is the same.",
    ),
    "pattern": (
        r"of the variance\b",
        "A shape in which the values depart from their usual level, and a series that says when.",
    ),
    "congruence": (
        r"congruence\b",
        "The likeness of two components, from 0 to 1: the product of their cosines.",
    ),
    "level": (r"level chosen|the levels\b", "One way to cut time into windows."),
    "change point": (r"change points?\b", "A time at which the data starts to follow another pattern."),
    "held-out": (
        r"held-out\b",
        "Measured on data that was hidden from the fit, so that a model gains nothing by learning noise.",
    ),
    "deviance": (r"deviance\b", "How far counts are from those that a model expects. Lower is better."),
    "log-likelihood": (
        r"log-likelihood\b",
        "How well a model explains the data, on a scale of logarithms.",
    ),
    "CP": (
        r" cp\b",
        "A model that adds up components, each of them a product of one profile for each mode.",
    ),
    "CORCONDIA": (
        r"corcondia\b",
        "Core consistency: near 100 if a CP model suits the data, and lower if not.",
    ),
    "IceBreaker++": (
        r"icebreaker",
        "A method that merges neighbouring slices, in rounds, while a utility gains.",
    ),
    "Tucker model": (r"tucker\b", "A small core tensor, with one matrix for each mode that expands it."),
    "residual": (r"residual\b", "The mean squared error of an entry."),
    "relative error": (r"\brelative error\b", "The size of what a model misses, over the size of the data."),
}


class Glossary:
    """Remembers which terms a page has explained."""

    def __init__(self) -> None:
        self._left = dict(_TERMS)

    def explain(self, text: str) -> list[tuple[str, str]]:
        """The terms that `text` is the first to use, with their meanings."""
        text = text.lower()
        used = [term for term, (pattern, _) in self._left.items() if re.search(pattern, text)]
        return [(term, self._left.pop(term)[1]) for term in used]
