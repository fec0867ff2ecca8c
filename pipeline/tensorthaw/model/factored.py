"""What CP and Tucker models share: a factor a mode, and reading the tensor back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.axes import Axis, Labels, mode_position
from tensorthaw.metadata import Metadata
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.viewable import Viewable, views

if TYPE_CHECKING:
    from tensorthaw.filesystem.location import Location
    from tensorthaw.tensor import Tensor

# A factor with more rows than this, some of them empty, is handed out as a sparse array.
_DENSE_ROWS = 2**23


@dataclass(frozen=True, eq=False, repr=False)
class Factored(Viewable):
    """A model with a factor a mode. Only slices that hold data have rows; the others' are zero.

    `loadings[k][i]` is the row of slice `occupied[k][i]` of mode k.
    """

    axes: tuple[Axis, ...]
    occupied: tuple[np.ndarray, ...]
    loadings: tuple[np.ndarray, ...]
    preprocessing: tuple[Transform, ...] = field(default=(), kw_only=True)
    metadata: Metadata = field(default_factory=Metadata, kw_only=True)
    masks: tuple[np.ndarray, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", tuple(axis.loaded() for axis in self.axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @cached_property
    def factors(self) -> list[Any]:
        """A matrix a mode, with a row for every slice: NumPy's, or SciPy's COO for a vast, sparse mode."""
        return [_spread(*mode) for mode in zip(self.loadings, self.occupied, self.shape, strict=True)]

    def listed(self, mode: int) -> np.ndarray:
        """The slices that a table of this factor lists: all but the names that have no data.

        Modes with one list of names keep those that have data in either, so that their tables line up.
        """
        axis = self.axes[mode]
        if not isinstance(axis, Labels) or axis.values.dtype.kind not in "OU":
            return np.arange(len(axis))
        twins = [
            slices
            for other, slices in zip(self.axes, self.occupied, strict=True)
            if isinstance(other, Labels) and np.array_equal(other.values, axis.values)
        ]
        return np.unique(np.concatenate(twins))

    def rows(self, mode: int | str, slices: np.ndarray) -> np.ndarray:
        """The rows of one factor for those slices."""
        mode = mode_position(mode, self.dims)
        occupied = self.occupied[mode]
        at = np.minimum(np.searchsorted(occupied, slices), len(occupied) - 1)
        return self.loadings[mode][at] * (occupied[at] == slices)[:, None]

    def values(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """The sub-tensor on an index array a mode, on the scale of the tensor that the fit was given."""
        raise NotImplementedError

    def to_tensor(self, *, undo: bool = True, masked: bool = True) -> Tensor:
        """What `reconstruct` gives, as a Tensor."""
        from tensorthaw.preprocess.chain import restore
        from tensorthaw.reconstruction import Evaluated
        from tensorthaw.tensor import Tensor

        dtype = np.dtype(self.loadings[0].dtype.name)  # without the byte order that zarr gave it
        source = Evaluated(self.shape, dtype, self.values, self.masks if masked else ())
        y = Tensor(source, self.axes, self.metadata, self.preprocessing)
        return restore(y, self.preprocessing) if undo else y

    def reconstruct(self, *, undo: bool = True, masked: bool = True) -> Any:
        """The tensor as the model has it. Only the entries that are read are computed.

        Parameters
        ----------
        undo : bool
            Whether to undo the `preprocessing`, so that values and modes are those of the original data.
        masked : bool
            Whether the cells that were always missing are NaN. Scattered gaps get the model's values anyway.

        Returns
        -------
        xarray.DataArray
            Over a Dask array, with the data's coordinates and attributes.

        Examples
        --------
        >>> model = tt.tucker(np.outer([1.0, 2.0], [3.0, 4.0]), 1)
        >>> model.reconstruct()[1].to_numpy().round(3)
        array([6., 8.])
        """
        from tensorthaw.lazy_array import lazy_array

        return lazy_array(self.to_tensor(undo=undo, masked=masked))

    def transform(self, new: Any, mode: int | str = 0) -> Any:
        """The loadings of new slices of one mode, with the other factors held as they are.

        Parameters
        ----------
        new : Tensor, array or path
            One slice or several, before the model's `preprocessing`. NaN is missing. The other modes are
            matched by name and label, or by position if they have none.
        mode : int or str
            The mode whose slices are new.

        Returns
        -------
        xarray.DataArray
            A row for each new slice and a column for each component, on the scale of that mode's factor.

        Examples
        --------
        >>> model = tt.tucker(np.outer([3.0, 4.0], [1.0, 2.0]), 1)
        >>> model.transform([[5.0, 10.0]], mode=0).to_numpy().round(3)
        array([[1.]])
        """
        return views().place(self, new, mode)

    def save(self, path: Location) -> None:
        """Write the model, for `tensorthaw.load`, and for `open_tensor` to read as the tensor.

        Parameters
        ----------
        path : path or URL
            A folder. A model that is there already is replaced.

        Examples
        --------
        >>> tt.tucker(np.ones((4, 5)), 1).save("model")
        >>> tt.open_tensor("model").shape
        (4, 5)
        """
        views().models.export_model(path, self)


def _spread(loadings: np.ndarray, occupied: np.ndarray, size: int) -> Any:
    if len(occupied) == size:
        return loadings
    rank = loadings.shape[1]
    if size > _DENSE_ROWS:
        from scipy.sparse import coo_array

        where = np.repeat(occupied, rank), np.tile(np.arange(rank), len(occupied))
        return coo_array((loadings.ravel(), where), shape=(size, rank))
    factor = np.zeros((size, rank))
    factor[occupied] = loadings
    return factor
