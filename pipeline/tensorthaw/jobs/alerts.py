"""How a job judges a night's events, and how it tells of an alert."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from tensorthaw.errors import ConfigError
from tensorthaw.options import NOT_BOOLEAN, Options

_TAKEN = (1, 2, 3, 75)


def _is_a_duration(text: str) -> str:
    from tensorthaw.resolution import Resolution

    Resolution.parse(text)
    return text


Duration = Annotated[str, AfterValidator(_is_a_duration)]
FalseAlarms = Annotated[
    Annotated[float, Field(gt=0, allow_inf_nan=False), NOT_BOOLEAN] | Duration,
    Field(union_mode="left_to_right"),
]


class Alerts(Options):
    false_alarms: FalseAlarms = Field(
        "1mo",
        description='The mean time between false alerts, such as "1w" or "1y"; or their number a month.',
    )
    every: Duration | None = Field(
        None,
        description='How much time a run\'s new events should cover, such as "1d". Default: as is usual.',
    )
    exit_code: Annotated[int, Field(ge=0, le=125), NOT_BOOLEAN] = Field(
        0, description="What the command exits with after an alert, such as 4. The results are saved first."
    )

    @field_validator("exit_code")
    @classmethod
    def _is_its_own(cls, code: int) -> int:
        if code in _TAKEN:
            raise ConfigError(f"The exit code {code} means a failure. Choose another for alerts, such as 4.")
        return code
