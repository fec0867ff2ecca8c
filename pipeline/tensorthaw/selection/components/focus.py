"""A sample for the search that is dense among the heaviest labels.

A plain sample of a log with very many labels has few events between any two that have a row in the search.
To thin each event by a product of chances, one for each of its labels, only scales those labels' rows in a
CP model. So the light labels' events can be thinned far more than the others.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.preprocess.pooling import heaviest
from tensorthaw.preprocess.sampling import thin_block
from tensorthaw.selection.components.rows import USUAL_ROWS
from tensorthaw.selection.components.sample import Sample
from tensorthaw.tensor import Tensor

_DENSE_ENOUGH = 0.25  # of the sample, for the usual rows: the search would thin a denser one again
_LIGHT_SHARE = 0.1  # the light labels' events in a mode, beside the heavy ones'


def focused(events: Tensor, sample: Sample, rows: int, seed: int) -> Sample:
    """That sample of the `events` for so many `rows`, from a further pass; or `sample`, if it will do."""
    raw, chances = sample.raw, {}
    for mode, axis in enumerate(events.axes):
        if sample.thinned and mode != sample.line.mode and USUAL_ROWS < len(axis) <= 8 * len(raw.values):
            totals = np.bincount(raw.coords[mode], raw.values, len(axis))
            heavy = heaviest(totals * (np.arange(len(axis)) != axis.pool), rows - 1)
            if (light := totals[~heavy].sum()) > (wanted := _LIGHT_SHARE * totals[heavy].sum()):
                chances[mode] = np.where(heavy, 1, wanted / light)
    enough = _DENSE_ENOUGH * rows / USUAL_ROWS * raw.values.sum()
    if not chances or (kept := _scaled(raw, chances).values.sum()) > enough:
        return sample
    share = min(0.9 * raw.values.sum() ** 2 / kept / events.sum(), 1)
    block = events.source.collect(_thinned, chances, share, seed)
    return Sample.of(Tensor.of(block, events.axes), sample.line, seed)


def _scaled(entries: SparseBlock, chances: Mapping[int, np.ndarray]) -> SparseBlock:
    values = entries.values
    for mode, own in chances.items():
        values = values * own[entries.coords[mode]]
    return SparseBlock(entries.coords, values, entries.shape)


def _thinned(block: Block, chances: Mapping[int, np.ndarray], share: float, seed: int) -> SparseBlock:
    return thin_block(_scaled(block.to_sparse(), chances), min(share, 1 - 1e-9), seed, events=True)
