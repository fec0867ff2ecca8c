"""Weights for a mixture of predictors, from how each did on time that it had not seen."""

from __future__ import annotations

import numpy as np

_STEPS, _TOLERANCE = 40, 1e-3  # the second in nats


def stack(predictions: np.ndarray, counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The weights of greatest likelihood, by Newton's method. They sum to 1.

    `predictions` has probabilities: a row for each of the `counts`, and a column a predictor. `prior` has
    their pseudo-counts.

    References
    ----------
    Smyth and Wolpert, "Linearly combining density estimators via stacking", Machine Learning 36, 1999.
    """
    seen = (counts > 0) & predictions.any(axis=1)
    predictions, counts, weights = predictions[seen], counts[seen], prior / prior.sum()
    total = prior.sum() + counts.sum()
    for _ in range(_STEPS):
        # In relative changes of the weights, which the prior keeps positive.
        shares = predictions * weights / (predictions @ weights)[:, None]
        gradient = counts @ shares + prior - total * weights
        step = np.linalg.solve(shares.T * counts @ shares + np.diag(prior), gradient)
        weights = weights * (1 + step * min(1, 0.7 / np.abs(step).max(initial=1e-9)))
        if step @ gradient < _TOLERANCE:
            break
    return weights / weights.sum()


def decay(ages: np.ndarray, half_life: float) -> np.ndarray:
    """The weight of each age. What is not yet past, at an age of 0 or less, has none."""
    return np.where(ages > 0, 0.5 ** np.minimum(np.abs(ages) / half_life, 500), 0.0)
