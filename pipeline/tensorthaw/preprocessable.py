"""A tensor's methods of lazy preprocessing. They are written in `preprocess`, which lies above the tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Self

Modes = int | str | Sequence[int | str]


def _methods() -> ModuleType:
    from tensorthaw.preprocess.lazy import methods  # an upward import, declared in pyproject.toml

    return methods


class Preprocessable:
    """Each method returns a tensor that changes its entries as they are read.

    Statistics, such as means, take one pass when the entries are first needed. A model of the result keeps
    the transforms in `preprocessing`, and undoes them in `reconstruct` and `predict`.
    """

    def sel(self, labels: Mapping[str, Any] | None = None, /, **by_mode: Any) -> Self:
        """Select slices by label or by date.

        Parameters
        ----------
        labels : mapping, optional
            `by_mode`, for modes whose names can't be keywords.
        **by_mode : slice, list or label
            For a mode: a range that includes both ends, whichever way the mode runs; a list of labels; or
            one label, which drops the mode. A date such as "2015" or "2015-06" is all of that year or month.
            A range of longitudes runs eastwards, as from 170 to -170 or from "170W" to "120W".

        Examples
        --------
        >>> tt.open_tensor(np.ones((4, 5, 6))).sel(mode_0=slice(1, 2), mode_1=[4, 0], mode_2=3)
        Tensor(mode_0: 2, mode_1: 2; dense)
        """
        return _methods().select(self, {**(labels or {}), **by_mode})

    def anomalies(
        self,
        cycle: str | int | Sequence[str | int] | None = None,
        *,
        mode: int | str | None = None,
        smooth: bool = True,
    ) -> Self:
        """Subtract each cell's mean cycle, and with it its mean.

        Parameters
        ----------
        cycle : {"year", "week", "day"}, int or a list of these, optional
            The cycle, by the calendar or as a number of slices. The default is the year, and for slices
            shorter than a day also the day. The series must cover a cycle twice.
        mode : int or str, optional
            By default time.
        smooth : bool
            For slices shorter than a month, whether the year is six harmonics, or else a mean for each day
            of the calendar. Monthly data has a mean for each month.

        Examples
        --------
        >>> tt.open_tensor([1.0, 10.0, 3.0, 20.0]).anomalies(2, mode=0).load()
        array([-1., -5.,  1.,  5.])
        """
        return _methods().anomalies(self, cycle, mode, smooth)

    def detrend(self, mode: int | str | None = None, *, degree: int = 1) -> Self:
        """Subtract each cell's least-squares trend, and with it its mean.

        Parameters
        ----------
        mode : int or str, optional
            By default time. The trend is in its dates or numbers, which need not be evenly spaced.
        degree : int
            Of the polynomial: 1 is a straight line.

        Examples
        --------
        >>> tt.open_tensor([0.0, 4.0, 2.0]).detrend(0).load().round(6)
        array([-1.,  2., -1.])
        """
        return _methods().detrend(self, mode, degree)

    def centre(self, mode: Modes | None = None) -> Self:
        """Centre across a mode: subtract the mean over it, for each cell of the other modes.

        Parameters
        ----------
        mode : int, str or a list of these, optional
            By default time. The mean over several is taken over them together.

        Examples
        --------
        >>> tt.open_tensor([[1.0, 10.0], [3.0, 20.0]]).centre(0).load()
        array([[-1., -5.],
               [ 1.,  5.]])
        """
        return _methods().centre(self, mode)

    def scale(self, mode: Modes | None = None, *, keep_constant: bool = False) -> Self:
        """Scale within a mode: divide each of its slices by that slice's standard deviation.

        Parameters
        ----------
        mode : int, str or a list of these, optional
            With several, each combination of their slices has its own. The default is all modes but time,
            which scales each cell's series.
        keep_constant : bool
            Whether a constant slice is left as it is. Otherwise it is an error.

        Examples
        --------
        >>> tt.open_tensor([[1.0, 10.0], [3.0, 20.0]]).scale(1).load()
        array([[1., 2.],
               [3., 4.]])
        """
        return _methods().scale(self, mode, keep_constant)

    def weights(self, weights: Any = None, /, **by_mode: Any) -> Self:
        """Multiply the entries by weights, so that a cell's squared error counts by its weight's square.

        Parameters
        ----------
        weights : "area", xarray.DataArray or mapping, optional
            "area", the default, is the square root of the cosine of latitude. A DataArray is over some of the
            modes. A mapping is `by_mode`.
        **by_mode : array_like or mapping
            For a mode, a number for each slice: in their order, or by label.

        Examples
        --------
        >>> tt.open_tensor(np.ones((2, 2))).weights(mode_1=[1, 3]).load()
        array([[1., 3.],
               [1., 3.]])
        """
        return _methods().weights(self, weights, by_mode)

    def stack(self, modes: Mapping[str, Modes] | None = None, /, **by_name: Modes) -> Self:
        """Make several modes one, which comes last and has every combination of their slices.

        Parameters
        ----------
        modes : mapping, optional
            `by_name`, for names that can't be keywords.
        **by_name : list of str or int
            For the new mode's name, the modes that it joins. The last of them varies fastest.

        Examples
        --------
        >>> tt.open_tensor(np.ones((4, 5, 6))).stack(cell=["mode_0", "mode_1"])
        Tensor(mode_2: 6, cell: 20; dense)
        """
        return _methods().stack(self, {**(modes or {}), **by_name})
