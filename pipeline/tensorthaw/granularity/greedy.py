"""Each IceBreaker utility's own rounds, as candidates for the default search, within a budget."""

from __future__ import annotations

import logging
from dataclasses import replace

from tensorthaw import engine
from tensorthaw.errors import BudgetError
from tensorthaw.granularity.icebreaker.parallel import passes
from tensorthaw.granularity.icebreaker.utilities import Rules
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

_log = logging.getLogger(__name__)

_BASE, _AN_ENTRY, _MOST = 1e8, 400, 5e8  # operations
_COSTLY = {"rank": 50, "prediction": 10_000}  # operations a non-zero, at the least and as a rule
_COSTLY_LIMIT = 2e7  # their work grows with the window, so a larger budget buys few more slices
_THINNING, _TRIES = 8, 4
_STALLED = 0.75  # a round that keeps more than this share of the occupied slices apart is a utility's last


def utility_rounds(x: Tensor, mode: int, utility: str, seed: int) -> list[Partition]:
    """One utility's windows in every round, each going on from its own. No model is fitted.

    If the first round would hold up the search, all are made on a random share of the non-zeros.
    """
    limit = _COSTLY_LIMIT if utility in _COSTLY else min(_BASE + _AN_ENTRY * x.nnz, _MOST)
    share = min(1.0, limit / (_COSTLY.get(utility, 1) * x.nnz))
    for _ in range(_TRIES):
        part = x if share == 1 else _thinned(x, share, seed)
        if (chain := _rounds(part, mode, utility, Rules(seed=seed, limit=limit))) is not None:
            return chain
        share /= _THINNING
    _log.info('The "%s" utility is left out: it would take too long.', utility)
    return []


def _thinned(x: Tensor, share: float, seed: int) -> Tensor:
    return Tensor.of(x.block().to_sparse().thinned(share, engine.generator(seed, "greedy")), x.axes)


def _rounds(x: Tensor, mode: int, utility: str, rules: Rules) -> list[Partition] | None:
    """Until they hardly merge or run out of budget. None if the first does."""
    chain: list[Partition] = []
    while True:
        [found] = passes(x, mode, [utility], rules)
        if isinstance(found, BudgetError):
            return chain or None
        merged = found.partition
        if len(merged) < merged.size:
            chain.append(chain[-1].then(merged) if chain else merged)
        if len(merged) == 1 or len(merged) > _STALLED * len(x.occupied[mode]):
            return chain
        x, rules = x.coarsen(merged, mode), replace(rules, limit=min(max(found.left, 1), _BASE))
