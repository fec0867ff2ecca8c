"""Showing names in place of the ids that a store holds as labels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def named(labels: np.ndarray, ids: np.ndarray, names: np.ndarray) -> np.ndarray:
    """The labels, with its name for each that is among the `ids`. They stay different from one another.

    A name that several ids have, or that is also another slice's label, is followed by its id: "Smith (17)".
    """
    own, known, given = (pa.array(each, pa.large_string()) for each in (labels, ids, names))
    # A data frame with a missing id writes 17 as 17.0, in a log as in a table of names.
    bare = (pc.replace_substring_regex(each, r"^(-?\d+)\.0$", r"\1") for each in (own, known))
    found = given.take(pc.coalesce(pc.index_in(own, known), pc.index_in(*bare)))
    clashing = pc.is_in(found, pa.concat_arrays([_repeated(given), _repeated(pc.coalesce(found, own))]))
    opening, closing, nothing = (pa.scalar(text, own.type) for text in (" (", ")", ""))
    with_id = pc.binary_join_element_wise(found, opening, own, closing, nothing)
    return pc.coalesce(pc.if_else(clashing, with_id, found), own).to_numpy(zero_copy_only=False)


def _repeated(texts: pa.Array) -> pa.Array:
    counts = pc.value_counts(texts)
    return counts.field("values").filter(pc.greater(counts.field("counts"), 1))
