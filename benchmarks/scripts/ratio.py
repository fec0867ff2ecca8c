"""The ratio of compression at a sub-tensor's ranks, with tensorstore and NumPy: ratio.py STORE ERROR OUT"""

import json
import sys
from pathlib import Path

import numpy as np
from compress import opened, ratio, st_hosvd

SAMPLES = 80

store, error, out = sys.argv[1:]
array, random = opened(store), np.random.default_rng(0)
indices = tuple(np.sort(random.permutation(side)[:SAMPLES]) for side in array.shape)
core, *_ = st_hosvd(array.oindex[indices].read().result(), float(error))
Path(out).write_text(result := json.dumps({"value": ratio(array.shape, core.shape)}))
print(result)
