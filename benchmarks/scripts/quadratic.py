"""The minimum of <v, Av> + n <v, v> + n <b, v> from a sample, with NumPy: quadratic.py A.npy b.npy OUT"""

import json
import sys
from pathlib import Path

import numpy as np

SAMPLES = 160

matrix, linear = (np.load(path, mmap_mode="r") for path in sys.argv[1:3])
indices = np.sort(np.random.default_rng(0).choice(len(linear), SAMPLES, replace=False))
block, b = matrix[np.ix_(indices, indices)], SAMPLES * linear[indices]
minimum = -b @ np.linalg.solve((block + block.T) / 2 + SAMPLES * np.eye(SAMPLES), b) / 4
result = json.dumps({"value": minimum * (len(linear) / SAMPLES) ** 2})
Path(sys.argv[3]).write_text(result)
print(result)
