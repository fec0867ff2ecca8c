"""Seeded data with a known truth."""

from tensorthaw.synthetic.cycles import planted_cycles
from tensorthaw.synthetic.logs import write_logs
from tensorthaw.synthetic.paper import scatter, sd1, sd2
from tensorthaw.synthetic.regimes import block_regimes, boundary_f1, checkerboard, no_change, planted_regimes
from tensorthaw.synthetic.virtual import VirtualStore

__all__ = [
    "VirtualStore",
    "block_regimes",
    "boundary_f1",
    "checkerboard",
    "no_change",
    "planted_cycles",
    "planted_regimes",
    "scatter",
    "sd1",
    "sd2",
    "write_logs",
]
