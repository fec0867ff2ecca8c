"""Factors to start a CP fit from."""

from __future__ import annotations

import numpy as np

from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.operands.operand import Factors


def random_start(problem: Problem, rank: int, generator: np.random.Generator) -> list[np.ndarray]:
    signed = problem.x.summary.minimum < 0
    return [
        (generator.standard_normal if signed and not positive else generator.standard_exponential)(
            (size, rank)
        )
        for size, positive in zip(problem.x.shape, problem.nonnegative, strict=True)
    ]


def add_component(
    factors: Factors, problem: Problem, generator: np.random.Generator, everywhere: bool = False
) -> list[np.ndarray]:
    """The factors with one more component, a little lighter than the others, and no entry stuck at zero.

    A Poisson component starts on each slice in proportion to the others, which cover all events between them.
    Least squares leaves whole groups at zero, so its new component starts evenly `everywhere`.
    """
    columns = random_start(problem, 1, generator)
    if not factors or not factors[0].shape[1]:
        return columns
    more, axis = [], None if everywhere or not problem.loss.nonnegative else 1
    for factor, column in zip(factors, columns, strict=True):
        lifted = factor + 0.05 * np.abs(factor).mean(axis=0)
        more.append(np.hstack([lifted, 0.7 * np.abs(lifted).mean(axis, keepdims=True) * column]))
    return more


def split_component(factors: Factors, component: int, generator: np.random.Generator) -> list[np.ndarray]:
    """The factors with that component in two uneven halves."""

    def halved(factor: np.ndarray) -> np.ndarray:
        column = factor[:, component] * 0.5 ** (1 / len(factors))
        lean = generator.uniform(-0.9, 0.9, len(column))
        more = np.column_stack([factor, column * (1 + lean)])
        more[:, component] = column * (1 - lean)
        return more

    return list(map(halved, factors))


def drop_component(factors: Factors) -> list[np.ndarray]:
    """The factors without the component that the others can best stand in for."""
    gram = np.prod([factor.T @ factor for factor in factors], axis=0)
    # One over the inverse's diagonal is each component's squared distance from the span of the others.
    inverse = np.linalg.inv(gram + (1e-12 * gram.trace() or 1) * np.eye(len(gram)))
    return [np.delete(factor, inverse.diagonal().argmax(), axis=1) for factor in factors]


def replace_component(factors: Factors, problem: Problem, generator: np.random.Generator) -> list[Factors]:
    """Two starts with a new component in place of the least useful.

    In the first it is random. So it is in the second, except under the Poisson loss, where a group with no
    component of its own shares another's: there the heaviest is split.
    """
    kept = drop_component(factors)
    first = add_component(kept, problem, generator, everywhere=True)
    if not problem.loss.nonnegative or not kept[0].size:
        return [first, add_component(kept, problem, generator, everywhere=True)]
    return [
        first,
        split_component(kept, int(np.prod([it.sum(axis=0) for it in kept], axis=0).argmax()), generator),
    ]
