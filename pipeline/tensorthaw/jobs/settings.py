"""The kinds of value that job files, cluster files and flags take."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

from tensorthaw.errors import ConfigError


class Settings(BaseModel):
    """Checked values from a YAML file or from flags."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


def _no_truth_value(value: Any) -> Any:
    """Pydantic would read `true` as 1."""
    if isinstance(value, bool):
        raise ConfigError(f"This takes a number, not {str(value).lower()}.")
    return value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_no_truth_value)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_no_truth_value)]
Bytes = Annotated[ByteSize, Field(gt=0), BeforeValidator(_no_truth_value)]
Rank = Annotated[Count, Field(le=1024)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_truth_value)]
Amount = Annotated[Number, Field(ge=0)]
Sides = Annotated[list[Count], Field(min_length=1), BeforeValidator(as_list)]
"""A number for each mode, or one for them all."""
Names = Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)]


def each_mode(sides: list[int], modes: int) -> list[int]:
    return sides * modes if len(sides) == 1 else sides
