"""Finds a metric by name, and refuses parameters that it does not have."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from nearwise._metrics.catalogue import CATALOGUE, CUSTOM, Metric

__all__ = ["BY_NAME", "CATALOGUE", "CUSTOM", "Metric", "MetricOption", "find_metric", "metrics"]

MetricOption: TypeAlias = str | Callable[..., float]

BY_NAME = {name: metric for metric in CATALOGUE for name in (metric.name, *metric.aliases)}

_KEYWORDS = ("metric", "out", "dtype", "threads", "progress", "radius", "allow", "by", "farthest")
_ELSEWHERE = {
    "n_jobs": "threads",
    "workers": "threads",
    "n_neighbors": "k",
    "r": "radius",
    "weights": "w",
}


def metrics() -> dict[str, Metric]:
    """The catalogue, by name. Each entry has `aliases`, `formula`, `parameters`, `data`, `edge`
    and `axioms`.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.metrics()["minkowski"].parameters
    ('p', 'w', 'scale')
    """
    return {metric.name: metric for metric in CATALOGUE}


def find_metric(name: MetricOption, params: Mapping[str, Any]) -> Metric:
    if not isinstance(name, str):
        if callable(name):
            return CUSTOM
        raise TypeError(
            f"metric must be a name such as 'euclidean' or a function, not {type(name).__name__}"
        )
    metric = BY_NAME.get(name) or BY_NAME.get(name.lower())
    if metric is None:
        raise ValueError(f"unknown metric {name!r}.{_hint(name, BY_NAME)} See nearwise.metrics().")
    for key in params:
        if key not in metric.parameters:
            known = {*_KEYWORDS, *metric.parameters, "k"} - {key}
            raise TypeError(
                f"{key!r} is not a parameter of this call or of {metric.name}, which takes "
                f"{', '.join(metric.parameters) or 'none'}.{_hint(_ELSEWHERE.get(key, key), known)}"
            )
    return metric


def _hint(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), by_lower_case, 1)
    return "".join(f" Did you mean {by_lower_case[near]!r}?" for near in nearest)
