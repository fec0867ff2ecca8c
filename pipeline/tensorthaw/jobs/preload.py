"""What a local worker starts with. One process imports this, and the workers are forked from it."""

import gc
from importlib import import_module

_MODULES = "distributed", "scipy.linalg", "tensorthaw.decompose.rank", "tensorthaw.granularity.search"

gc.disable()
for name in _MODULES:
    import_module(name)
gc.freeze()  # or each worker's collector would write to these objects, and so copy their pages
gc.enable()
