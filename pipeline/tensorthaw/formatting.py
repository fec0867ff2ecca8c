"""Users' text, and our numbers, as people should see them."""

import re

# Control characters move a terminal's cursor, and the rest reorder or break a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_LABEL = 60


def visible(text: str) -> str:
    """`text` with each character that would act, not show, written as its escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def short(label: object) -> str:
    """A label that fits in a line."""
    text = f"{label:.6g}" if isinstance(label, float) else str(label)
    return visible(text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}...")


def number(value: object) -> str:
    """A whole number with its commas, any other to four figures, and "-" for none."""
    if isinstance(value, float):
        return "-" if value != value else f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)


def total_in_words(value: float) -> str:
    """A total as people write it: whole from 100 on, and to three digits below."""
    return number(round(value) if 100 <= abs(value) < 1e15 else float(f"{value:.3g}"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(nbytes: float) -> str:
    """A number of bytes as people write it: 8.3 MB."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} PB"


def describe(shape: tuple[int, ...]) -> str:
    """A shape as people write it: 16 x 105 x 8,755."""
    return " x ".join(f"{size:,}" for size in shape)
