"""The options of the model that is fitted to a tensor or to its windows."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tensorthaw.options import Amount, Iterations, Options, Rank, Repeats, as_list

MAX_RANK = 10
"""The default `max_rank` of the methods that try every rank up to it."""


def _flags_or_names(value: Any) -> Any:
    """A flag gives its list as words, which may be "true" and "false"."""
    if not isinstance(value, str | list | tuple):
        return value
    words = [str(it).lower() for it in as_list(value)]
    if not set(words) <= {"true", "false"}:
        return as_list(value)
    return words[0] == "true" if isinstance(value, str) else [word == "true" for word in words]


class ModelOptions(Options):
    rank: Rank | Literal["auto", "autoten"] = Field(
        "auto", description="The number of components, or how to choose it: on held-out data or by AutoTen."
    )
    max_rank: Rank | None = Field(
        None, description=f"The largest rank to try. Default: none for a log, and otherwise {MAX_RANK}."
    )
    loss: Literal["auto", "gaussian", "poisson", "negative_binomial"] = Field(
        "auto", description="With auto, the loss, sign and transform are those that suit the data."
    )
    transform: Literal["auto", "none", "log1p", "binary"] | None = Field(
        "auto", description="Applied to the values before the fit."
    )
    nonnegative: Annotated[bool | list[bool] | list[str] | None, BeforeValidator(_flags_or_names)] = Field(
        None, description="Keep loadings at 0 or above: in all modes, or in those that are named."
    )
    rates: bool | None = None
    restarts: Repeats | None = None
    max_iter: Iterations | None = None
    tol: Amount | None = None

    def pick(self, *names: str) -> dict[str, Any]:
        """Those of the options that are set."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}
