"""How each metric reduces to a row transform and one of the kernels.

A recipe's function takes the number of columns and the settled parameters. If it takes `spread`,
it divides the columns' differences by that; otherwise `scale=` rescales the rows before it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nearwise._kernels import engine
from nearwise._metrics import transforms
from nearwise._metrics.whitening import whitener
from nearwise._types import Array

_STEPS = {1: "absolute", 2: "square", math.inf: "largest"}
_SINGLE_COLUMNS = 4096  # a rule's float32 sums keep their accuracy up to here
_SINGLE_RANGE = 1e6  # and weights and factors must be this near to 1
_EARTH_RADII = {None: 1.0, "km": 6371.0088, "m": 6_371_008.8, "mi": 6371.0088 / 1.609344}

Transform = Callable[[Array], Array]


@dataclass(frozen=True, slots=True)
class Recipe:
    formula: engine.Formula
    transform: Transform | None = None  # of float64 rows; it puts NaN in those that it refuses
    # The same for sparse rows, from their values, columns and indptr.
    sparse_transform: Callable[[Array, Array, Array], Array] | None = None
    keeps_zeros: bool = True  # a column that is 0 in both rows changes nothing
    counts: engine.Formula | None = None  # for bits and sets
    binary: bool = False  # every value but 0 is true
    needs_double: bool = False
    symmetric: bool = True
    explain: Callable[[Array], tuple[Array, str]] | None = None  # why a row is refused
    once: bool = False  # the transform runs the user's code, so it runs once a row
    shares: bool = False  # a radius of 1 or more was probably meant as a count


def total_weight(width: int, w: Array | None) -> float:
    return width if w is None else float(w.sum())


def count_formula(
    shape: str, top: Any = (0,) * 4, bottom: Any = (0,) * 4, empty: float = 0
) -> engine.Formula:
    coefficient = engine.Coefficient(shape, top, bottom, empty)
    return engine.Formula(unit_rows=shape == "geometric", blank=empty, coefficient=coefficient)


def _beyond_single(*settings: Array | None) -> bool:
    return any(
        ((values > _SINGLE_RANGE) | ((values < 1 / _SINGLE_RANGE) & (values > 0))).any()
        for values in settings
        if values is not None
    )


def _inverse(spread: Array | None) -> Array | None:
    return None if spread is None else 1 / spread


def minkowski(
    width: int,
    p: float = 2,
    w: Array | None = None,
    spread: Array | None = None,
    root: bool = True,
) -> Recipe:
    factors = _inverse(spread)
    if p not in _STEPS:
        rule = engine.Rule("power", [w, factors], power=p)
        lower = "absolute" if p < 1 else "square" if p < 2 else "largest"  # a bound, for boxes
        return Recipe(
            engine.Formula(lower, root=lower == "square", rule=rule),
            needs_double=p < 0.5 or width > _SINGLE_COLUMNS or _beyond_single(w, factors),
        )
    if w is not None:
        factors = np.where(w > 0, w ** (1 / p), 0) * (1 if factors is None else factors)
    linear = None if factors is None else engine.LinearMap(factors)
    formula = engine.Formula(_STEPS[p], root=root and p == 2, linear=linear)
    return Recipe(formula, needs_double=_beyond_single(factors))


def seuclidean(width: int, V: Array, spread: Array | None = None) -> Recipe:
    return minkowski(width, spread=np.sqrt(V) * (1 if spread is None else spread))


def mahalanobis(width: int, VI: Array, spread: Array | None = None) -> Recipe:
    formula = engine.Formula("square", root=True, linear=whitener(VI, spread))
    return Recipe(formula, keeps_zeros=False, needs_double=True)


def by_rule(
    name: str,
    width: int,
    w: Array | None = None,
    nonnegative: bool = False,
    total: float = 1,
    **more: Any,
) -> Recipe:
    return Recipe(
        engine.Formula(rule=engine.Rule(name, [w], total=total)),
        needs_double=width > _SINGLE_COLUMNS or _beyond_single(w),
        explain=transforms.negative if nonnegative else None,
        **more,
    )


def nan_euclidean(width: int, spread: Array | None = None) -> Recipe:
    factors = _inverse(spread)
    return Recipe(
        engine.Formula(rule=engine.Rule("known_squares", [None, factors], total=width)),
        keeps_zeros=False,
        needs_double=width > _SINGLE_COLUMNS or _beyond_single(factors),
    )


def cosine(width: int, w: Array | None = None) -> Recipe:
    formula = engine.Formula(unit_rows=True)
    if w is None:
        return Recipe(formula, counts=count_formula("geometric", empty=1))
    roots = np.sqrt(w / w.max())
    return Recipe(
        formula,
        partial(engine.weighted_rows, roots),
        lambda values, columns, indptr: values * roots[columns],
    )


def correlation(width: int, w: Array | None = None) -> Recipe:
    formula = engine.Formula(unit_rows=True, blank=math.nan)
    transform = engine.centred_rows if w is None else partial(transforms.centred, w)
    return Recipe(formula, transform, keeps_zeros=False)


def spearman(width: int) -> Recipe:
    formula = engine.Formula(unit_rows=True, blank=math.nan)
    return Recipe(formula, transforms.centred_ranks, keeps_zeros=False)


def angular(width: int) -> Recipe:
    return Recipe(engine.Formula(unit_rows=True, link="arc", gain=1 / math.pi))


def tanimoto(width: int) -> Recipe:
    return by_rule("tanimoto", width, counts=count_formula("fraction", (0, 1, 1, 0), (1, 1, 1, 0)))


def dot(width: int) -> Recipe:
    return Recipe(engine.Formula())


def jensenshannon(width: int, base: float = math.e) -> Recipe:
    mass = 2.0 ** min(width.bit_length() - 1, 12)  # values near 1 have small logs, and cancel less
    rule = engine.Rule("jensenshannon", total=mass * math.log(base))
    return Recipe(
        engine.Formula(rule=rule),
        partial(engine.halved_rows, mass),
        lambda *entries: transforms.sparse_shares(*entries) * (mass / 2),
        needs_double=width > _SINGLE_COLUMNS,
        explain=transforms.no_distribution,
    )


def on_roots(link: str, width: int) -> Recipe:
    """The roots of a distribution are a unit vector, and their cosine is Bhattacharyya's sum."""
    return Recipe(
        engine.Formula(unit_rows=True, link=link),
        lambda rows: np.sqrt(engine.share_rows(rows)),
        lambda *entries: np.sqrt(transforms.sparse_shares(*entries)),
        explain=transforms.no_distribution,
    )


def divergence(name: str, transform: Transform, width: int) -> Recipe:
    formula = engine.Formula(rule=engine.Rule(name))
    return Recipe(
        formula, transform, needs_double=True, symmetric=False, explain=transforms.negative
    )


def bregman(width: int, phi: Any = None, grad: Any = None) -> Recipe:
    if phi is None or grad is None:
        raise TypeError("bregman needs phi=, a convex function of a row, and grad=, its gradient")
    return Recipe(
        engine.Formula(rule=engine.Rule("bregman")),
        partial(transforms.bregman, phi, grad),
        keeps_zeros=False,
        needs_double=True,
        symmetric=False,
        once=True,
    )


def hamming(
    width: int, w: Array | None = None, normalize: bool = True, processor: Any = None
) -> Recipe:
    total = total_weight(width, w) if normalize else 1
    counts = count_formula("fraction", (0, 1, 1, 0), (0, 0, 0, total)) if w is None else None
    return by_rule("hamming", width, w, total=total, counts=counts, shares=normalize)


def haversine(width: int, degrees: bool = False, unit: str | None = None) -> Recipe:
    if width != 2:
        raise ValueError(f"haversine needs 2 columns, latitude and longitude, not {width}")
    if not isinstance(unit, str | None) or unit not in _EARTH_RADII:
        raise ValueError(f"unit must be 'km', 'm', 'mi' or None for radians, not {unit!r}")
    turn = 360 if degrees else math.tau
    formula = engine.Formula(
        unit_rows=True, link="arc", gain=_EARTH_RADII[unit], sphere=math.tau / turn
    )
    return Recipe(
        formula,
        partial(transforms.on_sphere, turn),
        keeps_zeros=False,
        needs_double=True,
        explain=partial(transforms.beyond_pole, turn),
    )


def strings(width: int, normalize: bool = False, processor: Any = None) -> Recipe:
    return Recipe(engine.Formula("absolute"))  # all that searches need to know: 0 is the least


def custom(width: int) -> Recipe:
    return Recipe(engine.Formula(), symmetric=False)
