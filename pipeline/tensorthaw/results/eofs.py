"""EOF analysis by itself, without the search for cycles and windows that `thaw` makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tensorthaw.analysis.fields.anomalies import without_baseline
from tensorthaw.analysis.fields.field import Field
from tensorthaw.analysis.fields.patterns import orthogonal_patterns
from tensorthaw.decompose.cp.fit import checked_rank
from tensorthaw.errors import ConfigError
from tensorthaw.model import CPModel
from tensorthaw.results.fit.fields import labelled_pattern
from tensorthaw.tensor import Tensor

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class EOFs:
    """The result of `eof`. Components go by numbers from 1, and the largest share comes first.

    Attributes
    ----------
    model : CPModel
        Over the mode of the series and all others as one. Both factors have orthonormal columns.
    field : Field
        The preprocessing, and the data's units.

    Examples
    --------
    >>> tt.eof(np.outer([1.0, 2.0, 6.0], [3.0, 4.0]), 1, mode=0).patterns.values.round(2)
    array([[6.48, 8.64]])
    """

    model: CPModel
    field: Field

    @property
    def shares(self) -> np.ndarray:
        """Each component's share of the variance."""
        return self.field.shares

    @property
    def series(self) -> xr.DataArray:
        """The principal components, with a standard deviation of 1."""
        import xarray as xr

        axis = self.field.axes[self.field.time]
        coords = {axis.name: axis[:], "component": list(self.model.numbers)}
        return xr.DataArray(self.field.series(self.model), coords, list(coords), "series")

    @property
    def patterns(self) -> xr.DataArray:
        """For each component, the anomalies when its series is 1: on the data's own modes, in its units."""
        import xarray as xr

        each = [labelled_pattern(self.field, self.model, k) for k in range(self.model.rank)]
        patterns = xr.concat(each, "component", combine_attrs="drop_conflicts")
        return patterns.assign_coords(component=list(self.model.numbers), share=("component", self.shares))

    def __repr__(self) -> str:
        return f"EOFs({', '.join(f'{share:.1%}' for share in self.shares)} of the variance)"


def eof(x: Tensor, rank: int, *, mode: int | str | None = None, seed: int = 0) -> EOFs:
    """Empirical orthogonal functions (EOFs): the principal components of a tensor along one mode.

    Parameters
    ----------
    x : Tensor, array or path
        NaN means missing. It is centred across `mode`, unless its preprocessing has done that.
    rank : int
        The number of components.
    mode : int or str, optional
        The mode of the series, by default time. A pattern spans all the others.
    seed : int
        For the start of the iteration, which only a tensor that is long on both sides needs.

    Returns
    -------
    EOFs

    References
    ----------
    Hannachi, Jolliffe and Stephenson (2007). Empirical orthogonal functions and related techniques in
    atmospheric science. International Journal of Climatology 27(9).

    Examples
    --------
    >>> time, rng = np.arange(100), np.random.default_rng(0)
    >>> x = np.sin(time)[:, None, None] * rng.normal(size=(8, 9)) + rng.normal(0, 0.1, (100, 8, 9))
    >>> found = tt.eof(x, 2, mode=0)
    >>> found.patterns.shape, found.shares.round(2)
    ((2, 8, 9), array([0.98, 0.  ]))
    """
    if (mode := x.time_mode if mode is None else mode) is None:
        raise ConfigError(f"No mode of {x} is known to be time, so eof needs its mode.")
    if x.ndim < 2:
        raise ConfigError(f"eof needs a tensor of two modes or more, not {x}.")
    time, rank = x.dims[x.mode(mode)], checked_rank("rank", rank)
    found, field = orthogonal_patterns(without_baseline(x, time), time, rank, rank, seed)
    assert found.model
    return EOFs(found.model, field)
