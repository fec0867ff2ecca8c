"""A value that is estimated from a sample."""

from __future__ import annotations

from dataclasses import dataclass

from tensorthaw.viewable import Viewable


@dataclass(frozen=True)
class Estimate(Viewable):
    """A value estimated from a sample, with its 95% interval and what it cost.

    Attributes
    ----------
    value : float
    interval : tuple of float
        The 95% interval's two ends.
    entries_read, bytes_read : int
    samples : tuple of int
        The number of indices drawn in each mode.
    method : str
    notes : tuple of str
        What the method had to change.

    Examples
    --------
    >>> estimate = tt.estimate_residual(np.random.default_rng(0).normal(size=(30, 30, 30)), (2, 2, 2))
    >>> round(float(estimate), 1)
    1.0
    """

    value: float
    interval: tuple[float, float]
    entries_read: int
    bytes_read: int
    samples: tuple[int, ...]
    method: str
    notes: tuple[str, ...] = ()

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        interval = "95% interval {:.5g} to {:.5g}".format(*self.interval)
        return f"{type(self).__name__}({self.value:.5g}, {interval}, from {self.entries_read:,} entries)"
