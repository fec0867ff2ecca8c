"""Ranks by the BIC on a random sub-tensor, with tensorstore and tensorly: ranks.py STORE MAX_RANK OUT"""

import itertools
import json
import math
import sys

import numpy as np
from estimate import sample
from tucker import fitted

store, max_rank, out = sys.argv[1:]
array, scores = sample(store), {}
for ranks in itertools.product(range(1, int(max_rank) + 1), repeat=array.ndim):
    if max(ranks) ** 2 <= math.prod(ranks):  # no rank can pass the product of the others
        parameters = math.prod(ranks) + np.dot(ranks, array.shape)
        scores[ranks] = array.size * np.log(fitted(array, ranks)[0]) + parameters * np.log(array.size)
np.savetxt(out, [[*ranks, score] for ranks, score in scores.items()])
print(json.dumps({"best": min(scores, key=scores.get)}))
