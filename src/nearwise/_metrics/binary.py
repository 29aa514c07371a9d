"""Recipes of the binary metrics. A linear form multiplies (both, only x, only y, 1)."""

from typing import Any

from nearwise._kernels import engine
from nearwise._metrics.recipes import Recipe, count_formula, total_weight
from nearwise._types import Array

_DIFFERING, _ONE = (0, 1, 1, 0), (0, 0, 0, 1)


def _recipe(w: Array | None, shape: str, *form: Any, symmetric: bool = True) -> Recipe:
    if w is None:
        counts = count_formula(shape, *form)
        return Recipe(counts, counts=counts, binary=True, symmetric=symmetric)
    weighted = engine.Formula(
        rule=engine.Rule("counts", [w]), coefficient=engine.Coefficient(shape, *form)
    )
    return Recipe(weighted, binary=True, needs_double=True, symmetric=symmetric)


def tversky(width: int, w: Array | None = None, alpha: float = 1, beta: float = 1) -> Recipe:
    forms = (0, alpha, beta, 0), (1, alpha, beta, 0)
    return _recipe(w, "fraction", *forms, symmetric=alpha == beta)


def jaccard(width: int, w: Array | None = None) -> Recipe:
    return tversky(width, w)


def dice(width: int, w: Array | None = None) -> Recipe:
    return tversky(width, w, 0.5, 0.5)


def sokalsneath(width: int, w: Array | None = None) -> Recipe:
    return tversky(width, w, 2, 2)


def rogerstanimoto(width: int, w: Array | None = None) -> Recipe:
    return _recipe(w, "fraction", (0, 2, 2, 0), (0, 1, 1, total_weight(width, w)))


def russellrao(width: int, w: Array | None = None) -> Recipe:
    total = total_weight(width, w)
    return _recipe(w, "fraction", (-1, 0, 0, total), (0, 0, 0, total))


def yule(width: int, w: Array | None = None) -> Recipe:
    return _recipe(w, "yule", _ONE, (0, 0, 0, total_weight(width, w)))


def ochiai(width: int, w: Array | None = None) -> Recipe:
    return _recipe(w, "geometric")


def overlap(width: int, w: Array | None = None) -> Recipe:
    return _recipe(w, "smaller")


def set_difference(width: int, w: Array | None = None) -> Recipe:
    return _recipe(w, "fraction", (0, 1, 0, 0), _ONE, symmetric=False)


def symmetric_difference(width: int, w: Array | None = None) -> Recipe:
    return _recipe(w, "fraction", _DIFFERING, _ONE)
