"""The different cells of a column, and which of them each row has."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ROWS, _SAMPLE = 2**17, 2**14


def dictionary_encode(column: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """As Arrow's function: the different cells in the order of their first rows, and each row's index."""
    if not _has_many_texts(column):
        encoded = pc.dictionary_encode(column).combine_chunks()
        return encoded.dictionary, encoded.indices
    from tensorthaw.kernels.text.hashing import PADDING, factorize

    chunks = [*column.cast(pa.large_string()).chunks, pa.array([" " * PADDING], pa.large_string())]
    texts = pa.concat_arrays(chunks)
    _, offsets, data = texts.buffers()
    codes, kept, ends = factorize(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64, len(texts)))
    words = pa.LargeStringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(kept))
    return words.cast(column.type), pa.array(codes)


def _has_many_texts(column: pa.ChunkedArray) -> bool:
    """Arrow is as quick while its table stays in the cache."""
    if column.type not in (pa.string(), pa.large_string()) or column.null_count or len(column) < _ROWS:
        return False
    return pc.count_distinct(column[:_SAMPLE]).as_py() > _SAMPLE // 2
