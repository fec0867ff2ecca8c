"""Too much or too little in a total, over windows of several widths."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorthaw import engine
from tensorthaw.monitor.detection.findings import SILENCE, TESTS, WHOLE_DEFICIT, Finding, best_run, strongest
from tensorthaw.monitor.detection.grid import Grid
from tensorthaw.monitor.detection.keys import usual
from tensorthaw.monitor.detection.totals.expectation import WIDTHS, Expectation, Totals, expect
from tensorthaw.monitor.detection.totals.series import Series

_REPORTED = 5.0  # evidence
_MOST_RUNS = 60  # of each test
_TASK_SERIES = 32
_LAGS = np.array([*range(1, 15), 21])  # days
# Of the evidence at each of the widths. Windows under a day are many, and their noise has heavier tails.
_WEIGHTS = (0.75, 0.75, 0.75, 1.25, 1.25)


def find(
    grid: Grid, series: Series, judged: Totals, past: Totals, hindsight: bool
) -> tuple[list[Finding], np.ndarray]:
    """The strongest deviations in `judged`, and each test's greatest evidence on each of its days.

    The last two arguments are those of `expect`.
    """
    if not len(judged.days):
        return [], np.zeros((0, TESTS))
    tasks = []
    for first in range(1, max(len(series), 2), _TASK_SERIES):
        columns = np.append(0, np.arange(first, min(first + _TASK_SERIES, len(series))))
        own = judged.of_series(columns)
        tasks.append((columns, own, own if past is judged else past.of_series(columns)))
    found, maxima = zip(*engine.map(_find, tasks, grid, series, hindsight), strict=True)
    return strongest((it for own in found for it in own), _MOST_RUNS), np.max(maxima, axis=0)


def _find(
    task: tuple[np.ndarray, Totals, Totals], grid: Grid, series: Series, hindsight: bool
) -> tuple[list[Finding], np.ndarray]:
    """Of the whole and some parts. Every task needs the whole, and the first tells of it."""
    columns, totals, past = task
    expectation = expect(grid, totals, past, hindsight)
    observed, expected = (it.reshape(-1, 2, len(columns)) for it in (totals.sums, expectation.means))
    evidence, silences = _evidence(totals, past, expectation), _silences(observed[:, 0, 0], expectation)
    times = (totals.days[:, None] * grid.bins_a_day + np.arange(grid.bins_a_day)).ravel() * grid.bin
    maxima, found = np.zeros((len(totals.days), TESTS)), []

    def report(column: int, bins: np.ndarray, test: int, value: float) -> Finding:
        start, last = times[bins[[0, -1]]].tolist()
        amounts = (float(it[bins, 1, column].sum()) for it in (observed, expected))
        labels, grouped = series.labels(columns[column]), series.is_group(columns[column])
        return Finding(
            start, last + grid.bin, labels, next(amounts), next(amounts), test, value, 0.0, grouped
        )

    has_whole = len(columns) == 1 or columns[1] == 1
    for part in range(not has_whole, 2):
        for excess in (0, 1):
            own, test = evidence[excess, :, part : None if part else 1], WHOLE_DEFICIT + 2 * part + excess
            maxima[:, test] = own.reshape(len(maxima), -1).max(axis=1, initial=0)
            for k, bins, value in _runs(own):
                run = _deviating_run(observed[bins, :, k + part], expected[bins, :, k + part], excess)
                it = report(k + part, np.arange(bins.start, bins.stop)[run], test, value)
                found += [it] if (it.excess > 0) == excess else []
    if has_whole:
        maxima[:, SILENCE] = silences.reshape(len(maxima), -1).max(axis=1)
        runs = np.where(silences > 0, np.cumsum(silences == 0), -1)
        for silent in (np.flatnonzero(runs == it) for it in np.unique(runs[silences > _REPORTED])):
            found.append(report(0, silent, SILENCE, float(silences[silent].max())))
    return found, maxima


def _evidence(judged: Totals, past: Totals, expectation: Expectation) -> np.ndarray:
    """By direction, bin and series: the greatest evidence of a window that ends there, in either measure.

    A part is not blamed for what the rest of the whole does too, and nothing for what keeps recurring.
    """
    bins_a_day, shape = judged.sums.shape[1], (-1, *judged.sums.shape[2:])
    observed, expected = (
        it.reshape(shape) for it in (judged.sums * (expectation.means > 0), expectation.means)
    )
    evidence = np.zeros((2, len(observed), observed.shape[2]), np.float32)
    sums = [np.cumsum(it, axis=0, dtype=np.float64) for it in (observed, expected)]
    earlier = _Earlier(judged, past)
    for k, width in enumerate(WIDTHS):
        n, mean = (np.concatenate([it[:width], it[width:] - it[:-width]]).astype(np.float32) for it in sums)
        at, measure, series = np.nonzero(np.square(n - mean) > 4 * mean + 1)
        own, norm = n[at, measure, series].astype(float), mean[at, measure, series].clip(0.05)
        rest = (n[at, measure, 0] - own + 1).clip(1) / (mean[at, measure, 0] - norm + 1).clip(1)
        excess, day = own > norm, at // bins_a_day
        norm *= np.where(excess, np.maximum(rest, 1), np.minimum(rest, 1))
        size, shapes = expectation.sizes[day, measure, series], expectation.shapes[day, k, measure, series]
        high = np.flatnonzero(usual.deviance(own / size, norm / size, shapes) > _REPORTED / 2)
        least, most = earlier.recurring(at[high], width, measure[high], series[high])
        norm[high] = np.where(
            excess[high], np.maximum(norm[high], least), np.minimum(norm[high], most + 0.05)
        )
        values = _WEIGHTS[k] * usual.deviance(own / size, norm / size, shapes) * ((own > norm) == excess)
        np.maximum.at(evidence, (excess.astype(int), at, series), values)
    return evidence


class _Earlier:
    """The windows of `judged` as they were on earlier days of `past`.

    A profile is slow to learn a new nightly or weekly job, or the end of one. This is quicker.
    """

    def __init__(self, judged: Totals, past: Totals) -> None:
        days, self._bins_a_day = judged.days[:, None] - _LAGS, judged.sums.shape[1]
        self._places = np.searchsorted(past.days, days).clip(max=len(past.days) - 1)
        self._known = (past.days[self._places] == days) & (past.covered[self._places].mean(axis=-1) > 0.5)
        sums = np.cumsum(past.sums.reshape(-1, *past.sums.shape[2:]), axis=0, dtype=np.float64)
        self._sums = np.pad(sums, ((1, 0), (0, 0), (0, 0)))

    def recurring(
        self, at: np.ndarray, width: int, measure: np.ndarray, series: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For the windows that end in the bins `at`: a sum that they keep reaching, and one they keep under.

        That is on most days of the last fortnight, or on that day of each of the last three weeks.
        """
        day, phase = np.divmod(at, self._bins_a_day)
        stops, column = (
            self._places[day] * self._bins_a_day + phase[:, None] + 1,
            (measure[:, None], series[:, None]),
        )
        sums = (
            self._sums[stops, *column]
            - self._sums[stops - np.minimum(width, at + 1)[:, None].clip(max=stops), *column]
        )
        low, high = (np.where(self._known[day], sums, unknown) for unknown in (0, np.inf))
        weekly = _LAGS % 7 == 0
        least = np.maximum(np.sort(low[:, :-1])[:, 6], low[:, weekly].min(axis=1))
        return least, np.minimum(np.sort(high[:, :-1])[:, 10], high[:, weekly].max(axis=1))


def _silences(observed: np.ndarray, expectation: Expectation) -> np.ndarray:
    """For each bin, the batches of events that the whole has missed since its last, by the better measure.

    Beyond half an ordinary day's they count for less, since an error in the level lasts all through.
    """
    means = expectation.means[..., 0]
    scales = np.stack([expectation.sizes[..., 0], expectation.daily[..., 0].clip(1e-9) / 2])
    totals = np.cumsum((means / scales[:, :, None]).reshape(2, -1, 2), axis=1, dtype=np.float64)
    batches, half_days = totals - np.maximum.accumulate(totals * (observed > 0)[:, None], axis=1)
    return np.max(batches / np.maximum(half_days, 1) ** 0.8, axis=1)


def _runs(evidence: np.ndarray) -> Iterator[tuple[int, slice, float]]:
    """The strongest runs of evidence: each one's series, the bins that its windows cover, and its peak."""
    flags = np.pad(evidence.T > _REPORTED, ((0, 0), (1, 1)))
    series, edges = np.nonzero(flags[:, 1:] != flags[:, :-1])
    series, starts, stops = series[::2], edges[::2], edges[1::2]
    if not len(series):
        return
    peaks = np.maximum.reduceat(evidence.T.ravel(), series * len(evidence) + starts)
    for k in np.argsort(-peaks, kind="stable")[:_MOST_RUNS]:
        previous = stops[k - 1] if k and series[k - 1] == series[k] else 0
        yield int(series[k]), slice(max(starts[k] - WIDTHS[-1], previous), stops[k]), float(peaks[k])


def _deviating_run(observed: np.ndarray, expected: np.ndarray, excess: int) -> slice:
    """The bins in which the rate is likeliest to have been another, by the measure that shows it better."""
    best, gain = slice(0, len(observed)), 0.0
    for n, mean in zip(observed.T.astype(float) * (expected.T > 0), expected.T.astype(float), strict=True):
        ratio, run = 2.0 if excess else 0.5, best
        for _ in range(3):
            run = best_run(n * np.log(ratio) - mean * (ratio - 1))
            ratio = (n[run].sum() + 0.5) / (mean[run].sum() + 0.5)
            ratio = max(ratio, 1.01) if excess else min(max(ratio, 0.01), 0.99)
        if (own := abs(np.log(ratio)) * abs(n[run].sum() - mean[run].sum()) / (mean.sum() + 1)) > gain:
            best, gain = run, own
    return best
