"""Whether a CP model can be trusted, worked out when first asked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Diagnostics:
    """Each is given as a value, as None if it is unknown, or as a function that computes it.

    Such a function holds the data. So it is dropped once it has run, and is no part of a pickle.
    """

    def __init__(
        self,
        corcondia: float | Callable[[], float | None] | None = None,
        split_half: np.ndarray | Callable[[], np.ndarray | None] | None = None,
    ) -> None:
        self._given: dict[str, Any] = {"corcondia": corcondia, "split_half": split_half}

    def _value(self, name: str) -> Any:
        if callable(given := self._given[name]):
            self._given[name] = given()
        return self._given[name]

    @property
    def corcondia(self) -> float | None:
        return self._value("corcondia")

    @property
    def split_half(self) -> np.ndarray | None:
        return self._value("split_half")

    def reordered(self, order: Sequence[int]) -> Diagnostics:
        """The same for the components in that order."""

        def split_half() -> np.ndarray | None:
            return None if self.split_half is None else self.split_half[list(order)]

        waiting = callable(self._given["split_half"])
        return Diagnostics(self._given["corcondia"], split_half if waiting else split_half())

    def __reduce__(self) -> tuple[Any, ...]:
        return Diagnostics, tuple(None if callable(it) else it for it in self._given.values())
