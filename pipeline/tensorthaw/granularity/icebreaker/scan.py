"""One greedy pass along an ordered mode (Pasricha, Gujral, Papalexakis: Adaptive Granularity in Tensors)."""

from __future__ import annotations

from tensorthaw.errors import BudgetError
from tensorthaw.granularity.icebreaker.parallel import passes
from tensorthaw.granularity.icebreaker.utilities import Rules, Utility, name_of
from tensorthaw.granularity.modes import ordered_mode
from tensorthaw.partition import Partition
from tensorthaw.preprocess.values import value_scale
from tensorthaw.tensor import Tensor


def icebreaker(
    x: Tensor,
    utility: Utility = "frobenius",
    *,
    mode: int | str | None = None,
    threshold: float = Rules.threshold,
    energy: float = Rules.energy,
    hidden: float = Rules.hidden,
    seed: int = 0,
    limit: float | None = None,
) -> Partition:
    """Merge neighbouring slices along `mode` until `utility` stops gaining from the next one.

    A window's matrix is the sum of its slices, with the first other mode for rows and the rest for columns.
    This is one pass of IceBreaker. `search_granularity(x, method="icebreaker")` is IceBreaker++.

    Parameters
    ----------
    x : Tensor, array or path
        The tensor whose slices are merged.
    utility : str or callable
        A slice opens a new window if adding it to the open one would:

        - "frobenius", "spectral", "infinity", "degree", or a function of the matrix: change the value, but
          raise it by less than `threshold` of itself;
        - "rank": lower the number of singular values that make up the share `energy` of their sum;
        - "prediction": raise a factorisation's error on the share `hidden` of the non-zeros;
        - "components": raise the number of connected components that have several links.
    mode : int or str, optional
        The ordered mode: by default time, or else the last.
    threshold, energy, hidden : float
        See `utility`.
    seed : int
        Draws the entries that "prediction" hides.
    limit : float, optional
        A pass that would take more operations is refused with a `BudgetError`.

    Returns
    -------
    Partition
        The windows, for `x.coarsen`.

    References
    ----------
    Pasricha, Gujral and Papalexakis, "Adaptive Granularity in Tensors: A Quest for Interpretable Structure",
    arXiv:1912.09009.

    Examples
    --------
    >>> tt.icebreaker(np.ones((2, 2, 16))).edges.tolist()
    [0, 7, 14, 16]
    """
    name_of(utility)
    rules = Rules(threshold, energy, hidden, seed, limit)
    # The prediction utility has steps of a fixed size. The other built-in ones only compare ratios.
    if not callable(utility):
        x = value_scale(x).apply(x) if utility == "prediction" else x.within_range()[0]
    [found] = passes(x, ordered_mode(x, mode), [utility], rules, "IceBreaker")
    if isinstance(found, BudgetError):
        raise found
    return found.partition
