"""The types of a step's settings: those of any option, and those that only job files have."""

from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field

from tensorthaw.options import NOT_BOOLEAN, Amount, Count, Names, Number, Rank, Whole, as_list

__all__ = ["Amount", "Bytes", "Count", "Names", "Number", "Rank", "Sides", "Whole", "as_list", "each_mode"]

Bytes = Annotated[ByteSize, Field(gt=0), NOT_BOOLEAN]
Sides = Annotated[list[Count], Field(min_length=1), BeforeValidator(as_list)]
"""A number for each mode, or one for them all."""


def each_mode(sides: list[int], modes: int) -> list[int]:
    return sides * modes if len(sides) == 1 else sides
