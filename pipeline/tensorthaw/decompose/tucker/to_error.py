"""The smallest Tucker model of a complete tensor within an error, from few passes.

Sampled fibres give each mode a basis with a margin. One pass projects the data on those, and takes its norm:
so the error of any model within their span is known exactly, and the smallest is sought in memory.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock
from tensorthaw.configuration import limits
from tensorthaw.decompose.tucker.fibres import Pencils, draw_fibres, sketch
from tensorthaw.decompose.tucker.hooi import ROUNDING, Fit, expanded, sqnorm
from tensorthaw.decompose.tucker.projection import Bases, check_sqnorm, project
from tensorthaw.decompose.tucker.truncation import Spectrum, narrow, search_width, truncate, with_margin
from tensorthaw.errors import BudgetError
from tensorthaw.formatting import describe
from tensorthaw.tensor import Tensor

WHOLE = 2**23
"""The entries up to which a tensor in memory is not worth sampling."""
FAINT = 1e-10
"""A share of the sum of squares that is too small to be found as a difference."""

_LEAST_FIBRES, _MOST_FIBRES, _FIBRES_A_DIRECTION, _FIBRES_A_SLICE = 200, 4096, 4, 8
_DRAWS = 3  # from an array in memory, before it is taken whole
_SAMPLE_ENTRIES = 2**24
_CORE_BYTES = 16  # for an entry of a projection, with a product of it
_LEAST_COSINES = 12
_NOT_WORTH_IT = 0.75  # of a mode's slices: a basis that wide saves less than it costs
_AVOIDABLE = 0.05  # of the error that noise leaves to spend: what bases from a sample may waste
_MOST_LEAK = 0.98  # of the allowed error


@dataclass(frozen=True)
class Target:
    """A relative error. With a `limit` on the sum of squared errors, it only approximates that."""

    error: float
    limit: float | None = None

    @property
    def faint(self) -> bool:
        return self.error**2 < FAINT

    def allowed(self, total: float) -> float:
        return (self.limit or self.error**2 * total) - (0 if self.faint else 10 * ROUNDING * total)


@dataclass(frozen=True)
class Projection:
    """A tensor of the sum of squares `total`, within orthonormal `bases`. Outside them it has `leak`."""

    core: np.ndarray
    bases: Bases
    total: float
    leak: float
    passes: int = 1

    def narrowed(self, target: Target) -> Fit:
        """A model within the target, with a margin in every mode for `truncate`."""
        fit = narrow(self.core, self.bases, target.allowed(self.total) - self.leak, target.faint)
        return replace(fit, error=fit.error + self.leak, passes=self.passes)

    def smallest(self, target: Target) -> Fit:
        return truncate(self.narrowed(target), target.allowed(self.total), target.faint)


def find_projection(
    x: Tensor, target: Target, generator: np.random.Generator, sampled: bool = True, whole: Sequence[int] = ()
) -> Projection:
    """A projection of `x` that holds its smallest model within the target.

    From a store that takes one pass if the sample is true to the data, and else two more. Unless `sampled`,
    it takes just those two. The modes in `whole` are left as they are, if the projection then fits in memory.
    """
    if not x.small:
        return _from_store(x, target, generator, sampled, whole)
    data = np.ascontiguousarray(x.load())
    if data.size > WHOLE and not target.faint:
        found = _from_array(data, target, generator, whole)
        if found is not None:
            return found
    _check_memory(x, [None] * x.ndim, target)
    with np.errstate(over="ignore", invalid="ignore"):
        total = check_sqnorm(sqnorm(data := data.astype(np.float64, copy=False)))
    return Projection(data, [None] * x.ndim, total, 0.0)


def _from_array(
    data: np.ndarray, target: Target, generator: np.random.Generator, whole: Sequence[int]
) -> Projection | None:
    """None if the sample misleads, or no mode is worth projecting."""

    def draw(modes: Sequence[int], count: int) -> dict[int, np.ndarray]:
        # A spectrum's cost follows the shorter side, so a short mode's fibres come cheap.
        counts = {k: max(count, _fibre_count(data.shape[k]) * (data.shape[k] < count)) for k in modes}
        return {k: draw_fibres(data, k, n, generator) for k, n in counts.items()}

    *modes, longest = sorted(range(data.ndim), key=lambda k: (data.shape[k], -k))
    if 0 < len(whole) < data.ndim:
        modes = [longest := min(set(range(data.ndim)) - set(whole))]
    count = _LEAST_FIBRES
    for _ in range(_DRAWS):
        plan = _Plan(data.shape, fibres := draw(modes, count), target)
        # The longest mode is best left to the exact SVD, if the others shrink the data enough.
        if longest not in modes and math.prod(_widths(data.shape, plan.bases)) > data.size // 2:
            plan, modes = _Plan(data.shape, fibres | draw([longest], count), target), [*modes, longest]
        if all(it is None for it in plan.bases):
            break
        if not plan.scarce and (not plan.fibres_wanted or count >= _MOST_FIBRES):
            found = _project(Tensor.of(data), plan.bases, target, 0)
            if plan.holds(found, target):
                return found
            count *= 4
        count = max(2 * count, min(3 * plan.fibres_wanted // 2, _MOST_FIBRES))
    return None


def _from_store(
    x: Tensor, target: Target, generator: np.random.Generator, sampled: bool, whole: Sequence[int]
) -> Projection:
    pencils, passes, known = Pencils(x, _MOST_FIBRES), 0, list[np.ndarray | None]([None] * x.ndim)
    last = max(range(x.ndim), key=lambda k: (k not in pencils.counts, x.shape[k], -k))

    def draw(modes: Sequence[int]) -> dict[int, np.ndarray]:
        return pencils.draw({k: _fibre_count(x.shape[k]) for k in modes}, generator)

    if sampled and (modes := [k for k in pencils.counts if k != last]):
        plan = _Plan(x.shape, fibres := draw(modes), target, cosines=True)
        if plan.oversized and last in pencils.counts:
            plan = _Plan(x.shape, fibres | draw([last]), target, cosines=True)
        if not plan.scarce and not (plan.oversized and len(plan.spectra) < x.ndim):
            found = _project(x, plan.bases, target, passes)
            if plan.holds(found, target):
                return found
            passes, known = found.passes, list(plan.bases)
    longest = max(range(x.ndim), key=x.shape.__getitem__)
    columns, margin = min(_MOST_FIBRES, _LEAST_FIBRES ** (x.ndim - 1)), 1.0
    while True:
        modes = [k for k in range(x.ndim) if k != longest or x.shape[k] * columns <= 4 * _SAMPLE_ENTRIES]
        fibres = sketch(x, modes, columns, known, generator)
        plan, passes = _Plan(x.shape, fibres, Target(target.error * margin)), passes + 1
        known = list(plan.bases)
        if not plan.scarce:
            choices = (
                [None if k in kept else it for k, it in enumerate(plan.bases)]
                for kept in (whole or [longest], [longest])
            )
            bases = next((it for it in choices if not is_oversized(_widths(x.shape, it))), plan.bases)
            found = _project(x, bases, target, passes)
            if found.leak <= _MOST_LEAK * target.allowed(found.total):
                return found
            passes, margin = found.passes, margin / 2
        columns = min(4 * columns, x.size // min(x.shape))


def _fibre_count(size: int) -> int:
    return max(min(_FIBRES_A_SLICE * size, _MOST_FIBRES, _SAMPLE_ENTRIES // size), _LEAST_FIBRES)


def _widths(shape: Sequence[int], bases: Bases) -> tuple[int, ...]:
    return tuple(size if it is None else it.shape[1] for size, it in zip(shape, bases, strict=True))


def is_oversized(shape: Sequence[int]) -> bool:
    """Whether a projection of that shape is more than the calling process should hold if it can help it."""
    return 8 * math.prod(shape) > max(2 * limits().task_bytes, 8 * WHOLE)


def projection_bytes(shape: Sequence[int], ranks: Sequence[int]) -> int:
    """About what the calling process holds in order to find a model of those ranks in a store."""
    widths = [min(size, 2 * with_margin(rank)) for size, rank in zip(shape, ranks, strict=True)]
    longest = max(range(len(shape)), key=shape.__getitem__)
    roomy = [shape[k] if k == longest else width for k, width in enumerate(widths)]
    return _CORE_BYTES * math.prod(widths if is_oversized(roomy) else roomy)


def _check_memory(x: Tensor, bases: Bases, target: Target) -> None:
    widths = _widths(x.shape, bases)
    try:
        engine.check_memory(
            _CORE_BYTES * math.prod(widths), f"That takes a core of up to {describe(widths)}, which"
        )
    except BudgetError as error:
        advice = f"{x} compresses too little at an error of {100 * target.error:.3g}%. Allow a larger one."
        raise BudgetError(f"{advice} {error}") from None


class _Plan:
    """Bases from stand-ins for some modes' unfoldings, and the share of the tensor that should leak past.

    Fibres from a few places miss what happens elsewhere. If that is smooth, `cosines` in each basis hold it.
    """

    def __init__(
        self, shape: Sequence[int], fibres: dict[int, np.ndarray], target: Target, cosines: bool = False
    ) -> None:
        spectra = engine.map_threads(
            lambda it: Spectrum(_normalised(it), target.faint), list(fibres.values())
        )
        self.spectra = dict(zip(fibres, spectra, strict=True))
        allowed = target.error**2
        # White noise is in every mode's tail, but is lost only once.
        noise = min(map(_noise_share, self.spectra.values()))
        self.noise = noise = noise if noise < _MOST_LEAK * allowed else 0.0
        self.bases: list[np.ndarray | None] = [None] * len(shape)
        self.scarce, self.fibres_wanted, kept, self.leak = False, 0, 1.0, 0.0
        for k, spectrum in self.spectra.items():
            floor = noise * np.linspace(1, 0, len(spectrum.tails))
            width = search_width(spectrum.tails - floor, allowed - noise, len(shape))
            room = int(_NOT_WORTH_IT * shape[k]) - width
            if room < cosines * width // 2:
                continue
            added = cosines * min(max(width, _LEAST_COSINES), room)
            self.bases[k] = _with_cosines(spectrum.vectors(width), added)
            kept *= (width + added) / shape[k]
            count, tail = spectrum.shape[1], max(spectrum.tails[width] - floor[width], 0)
            if count < math.prod(shape) // shape[k]:
                self.scarce |= count < _FIBRES_A_DIRECTION * width
                # Each direction that is fitted to m fibres loses about an m-th of all that it doesn't fit.
                wanted = math.ceil(width * (noise + len(shape) * tail) / (_AVOIDABLE * (allowed - noise)))
                self.fibres_wanted = max(self.fibres_wanted, wanted * (wanted > count))
                tail /= max(1 - width / count, 0.5) ** 2  # other fibres fit worse than the sample's own
            self.leak += tail
        self.leak += noise * (1 - kept)
        self.oversized = is_oversized(_widths(shape, self.bases))

    def holds(self, found: Projection, target: Target) -> bool:
        """Whether the data leaked no more than the sample foretold, give or take a little."""
        allowed, expected = target.allowed(found.total), self.leak * found.total
        room = _AVOIDABLE * (allowed - self.noise * found.total)
        return found.leak <= min(expected + room, _MOST_LEAK * allowed)


def _with_cosines(vectors: np.ndarray, count: int) -> np.ndarray:
    waves = np.cos(np.outer((np.arange(len(vectors)) + 0.5) * np.pi / len(vectors), np.arange(count)))
    return np.linalg.qr(np.hstack([vectors, waves]))[0] if count else vectors


def _normalised(fibres: np.ndarray) -> np.ndarray:
    """With a sum of squares of 1, unless all are zero."""
    with np.errstate(over="ignore", invalid="ignore"):
        return fibres / math.sqrt(check_sqnorm(sqnorm(fibres))) if fibres.any() else fibres


def _noise_share(spectrum: Spectrum) -> float:
    """From the median value, which for white noise the Marchenko-Pastur law puts a little under the mean."""
    aspect = min(spectrum.shape) / max(spectrum.shape)
    return len(spectrum.values) * float(np.median(spectrum.values)) / (1 - aspect / 3)


def _project(x: Tensor, bases: Bases, target: Target, passes: int) -> Projection:
    _check_memory(x, bases, target)
    total, [core] = project(x, bases)
    leak = max(total - sqnorm(core), 0.0)
    if target.faint and leak < FAINT * total:
        leak, passes = x.fold(_leak, operator.add, core, bases), passes + 1
    return Projection(core, bases, total, leak, passes + 1)


def _leak(block: DenseBlock, core: np.ndarray, bases: Bases) -> float:
    sides = list(zip(bases, block.box, strict=True))
    own = core[tuple(side if it is None else slice(None) for it, side in sides)]
    return sqnorm(expanded(own, [None if it is None else it[side] for it, side in sides]) - block.data)
