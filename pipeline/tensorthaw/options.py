"""Declaring an option once: its type, limits, default and description.

A method lists its options in a subclass of `Options`, in a module that imports no NumPy. Its function checks
its arguments with `check`. Its step inherits the fields, from which job files, the JSON Schema and the flags
derive.
"""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tensorthaw.errors import MAX_ITERATIONS, MAX_REPEATS, ConfigError, suggestion


class Options(BaseModel):
    """Checked values, from a function's arguments, a YAML file or flags."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def check(cls, **arguments: Any) -> Self:
        """A function's arguments as options. A wrong one is a ConfigError that names it."""
        try:
            return cls.model_validate(arguments)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            faults = [fault for fault in invalid.errors() if fault["loc"][:1] == first["loc"][:1]]
            name = str(first["loc"][0]) if first["loc"] else ""
            if first["type"] == "extra_forbidden":
                raise ConfigError(
                    f'There is no option "{name}".{suggestion(name, cls.model_fields)}'
                ) from None
            if own := own_message(faults):
                raise ConfigError(f"{name}: {own}" if name and name not in own else own) from None
            given = arguments.get(name)
            raise ConfigError(f"{name} is {given!r}. {expectation(given, faults)}") from None


def own_message(faults: list[Any]) -> str | None:
    """The message of the ConfigError that a validator raised, if one of pydantic's faults is that."""
    causes = (fault.get("ctx", {}).get("error") for fault in faults)
    return next((str(cause) for cause in causes if isinstance(cause, ConfigError)), None)


def expectation(given: Any, faults: list[Any]) -> str:
    """What a value should be, by pydantic's faults. A union reports one for each of its members."""
    prefix = "Input should be "
    wanted = ", or ".join(dict.fromkeys(it["msg"].removeprefix(prefix).split(", unable")[0] for it in faults))
    verb = "It should be " if faults[0]["msg"].startswith(prefix) else ""
    words = re.findall(r"'([^']+)'", wanted)
    return f"{verb}{wanted}.{suggestion(given, words)}"


def _refuse_boolean(value: Any) -> Any:
    """Pydantic would read `true` as 1."""
    if isinstance(value, bool):
        raise ConfigError(f"This takes a number, not {str(value).lower()}.")
    return value


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


NOT_BOOLEAN = BeforeValidator(_refuse_boolean)
Whole = Annotated[int, Field(ge=0, lt=2**63), NOT_BOOLEAN]
Count = Annotated[int, Field(ge=1, lt=2**63), NOT_BOOLEAN]
Rank = Annotated[Count, Field(le=1024)]
Repeats = Annotated[Count, Field(le=MAX_REPEATS)]
Iterations = Annotated[Count, Field(le=MAX_ITERATIONS)]
Number = Annotated[float, Field(allow_inf_nan=False), NOT_BOOLEAN]
Amount = Annotated[Number, Field(ge=0)]
Names = Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)]
