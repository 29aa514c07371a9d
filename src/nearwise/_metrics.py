"""The catalogue. One row describes a metric to the kernels, the planner and the tests."""

from collections.abc import Iterable, Mapping
from typing import Any

from nearwise._kernels import engine


class Metric:
    """
    Parameters
    ----------
    step : what each column adds; see `_kernels/formulas.pyx`.
    root : whether the distance is the square root of the total.
    unit_rows : whether rows are scaled to length 1 first.
    ratio : for a ratio of overlaps, how much of the overlap its denominator leaves out.
        These metrics take all rows as sparse.
    binary : whether every value but zero counts as 1.
    """

    def __init__(
        self,
        name: str,
        aliases: str = "",
        *,
        step: str,
        root: bool = False,
        unit_rows: bool = False,
        ratio: int | None = None,
        binary: bool = False,
    ) -> None:
        self.name = name
        self.aliases = aliases.split()
        self.step = step
        self.unit_rows = unit_rows
        self.is_ratio = ratio is not None
        self.binary = binary
        self.signed = step == "product" and not (unit_rows or self.is_ratio)
        self.formula = engine.Formula(step, root, unit_rows, ratio, binary)


CATALOGUE = (
    Metric("euclidean", "euclid eu e l2", step="square", root=True),
    Metric("sqeuclidean", "sqeuclid sqe", step="square"),
    Metric("cityblock", "cblock cb c l1 manhattan", step="absolute"),
    Metric("chebyshev", "chebychev cheby cheb ch", step="largest"),
    Metric("cosine", "cos", step="product", unit_rows=True),
    Metric("dot", step="product"),
    Metric("tanimoto", step="product", ratio=1),
    Metric("jaccard", "jacc ja j", step="product", ratio=1, binary=True),
    Metric("dice", "sorensen", step="product", ratio=0, binary=True),
)
BY_NAME = {name: metric for metric in CATALOGUE for name in (metric.name, *metric.aliases)}

_KEYWORDS = ("metric", "out", "dtype", "threads", "progress", "radius", "allow", "by", "farthest")
_ELSEWHERE = {"n_jobs": "threads", "workers": "threads", "n_neighbors": "k", "r": "radius"}


def find_metric(name: str, params: Mapping[str, Any]) -> Metric:
    if not isinstance(name, str):
        raise TypeError(f"metric must be a name such as 'euclidean', not {type(name).__name__}")
    metric = BY_NAME.get(name) or BY_NAME.get(name.lower())
    if metric is None:
        names = ", ".join(metric.name for metric in CATALOGUE)
        raise ValueError(f"unknown metric {name!r}.{_hint(name, BY_NAME)} The metrics: {names}.")
    for key in params:
        hint = _hint(_ELSEWHERE.get(key, key), {*_KEYWORDS, "k"} - {key})
        raise TypeError(f"{key!r} is not a parameter of this call or of {metric.name}.{hint}")
    return metric


def _hint(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {near!r}?" for near in get_close_matches(word.lower(), known, 1))
