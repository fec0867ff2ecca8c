"""Importing this starts Numba, which makes a process's first kernel take far longer to load than the rest."""

from tensorthaw.kernels.jit import kernel


@kernel
def _do_nothing() -> None:
    pass


_do_nothing()
