"""Similarities, from distances."""

from typing import Any

import numpy as np

from nearwise._metrics import MetricOption, find_metric
from nearwise._pairwise import cdist
from nearwise._types import Array, Data

_TRANSFORMS = ("inverse", "exp", "negative", "minmax")


def similarity(
    X: Data,
    Y: Data = None,
    metric: MetricOption = "cosine",
    *,
    transform: str | None = None,
    **params: Any,
) -> Array:
    """Similarities of each row of `X` to each row of `Y`. Other arguments as in `cdist`.

    Parameters
    ----------
    transform : {"inverse", "exp", "negative", "minmax"}, optional
        1 / (1 + d), exp(-d), -d, or d rescaled to run from 1 down to 0 over this matrix. Without
        it the result is the metric's own coefficient, which Minkowski distances do not have.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.similarity([[1, 1, 0, 0]], [[1, 0, 0, 0], [0, 0, 1, 1]], "jaccard")
    array([[0.5, 0. ]])
    """
    found = find_metric(metric, {})
    if transform is not None and transform not in _TRANSFORMS:
        raise ValueError(f"transform must be one of {_TRANSFORMS}, not {transform!r}")
    if transform is None:
        normalize = params.get("normalize")
        transform = found.similarity
        if normalize is not None and not found.name.startswith("jaro"):
            transform = "complement" if normalize else None
    if transform is None:
        raise ValueError(f"{found.name} has no natural similarity; give a transform: {_TRANSFORMS}")
    if found.name == "dot" and transform == "inverse":
        raise ValueError(
            "transform='inverse' needs distances that are never negative; dot's can be"
        )
    values = cdist(X, Y, metric, **params)
    if transform == "inverse":
        np.reciprocal(np.add(values, 1, out=values), out=values)
    elif transform == "exp":
        np.exp(np.negative(values, out=values), out=values)
    elif transform == "minmax":
        _rescale(values)
    else:
        np.subtract(int(transform == "complement"), values, out=values)
    return values


def _rescale(values: Array) -> None:
    low, high = (pick.reduce(values, None, initial=np.nan) for pick in (np.fmin, np.fmax))
    if np.isinf([low, high]).any():
        raise ValueError("transform='minmax' needs finite distances, and some are infinite")
    if not low < high:
        values[~np.isnan(values)] = 1
        return
    half = 0.5 if max(-low, high) > 1 else 1  # the range itself could overflow
    values *= -half
    values += high * half
    values /= high * half - low * half
