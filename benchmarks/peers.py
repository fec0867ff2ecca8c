"""Our tensors as pyttb and pygenten take them, and pygenten's CP-ALS."""

import contextlib
import io

import numpy as np
import pyttb


def for_peers(x):
    """As pyttb's tensor."""
    if not x.sparse:
        return pyttb.tensor(np.asfortranarray(x.load(), float))
    block = x.block()
    return pyttb.sptensor(block.coords.T.copy(), block.values[:, None].copy(), x.shape)


def for_genten(x):
    import pygenten  # starts Kokkos, which only the suites that call it should pay for

    return (pygenten.make_gt_sptensor if x.sparse else pygenten.make_gt_tensor)(for_peers(x))


def genten_als(data, **options):
    """The fit that pygenten's CP-ALS reaches on a tensor from `for_genten`."""
    import pygenten

    with contextlib.redirect_stdout(io.StringIO()):
        return pygenten.cp_als(data, printitn=0, **options)[2].lastEntry().fit
