"""Shannon entropy of class labels."""

import math
from numbers import Real
from typing import Any

import numpy as np

from nearwise._grouping import distinct_objects, equal_runs
from nearwise._inputs.dense import decoded, is_missing
from nearwise._types import Array, Data


def entropy(labels: Data, base: float = 2) -> Any:
    """The entropy of the classes in a sample of labels, along the last axis.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.entropy([["a", "a", "b", "c"], ["a", "a", "a", "a"]])
    array([1.5, 0. ])
    """
    if isinstance(base, bool) or not isinstance(base, Real) or not 1 < float(base) < math.inf:
        raise ValueError(f"base must be a number above 1, not {base!r}")
    array = _sortable(labels)
    length = array.shape[-1]
    rising = np.sort(array.reshape(-1, length), axis=1)
    firsts, counts = equal_runs(rising)
    terms = counts / length * (np.log2(length / counts) / math.log2(base))
    return np.bincount(firsts // length, terms, len(rising)).reshape(array.shape[:-1])[()]


def _sortable(labels: Data) -> Array:
    array = np.asarray(decoded(labels))
    if isinstance(labels, list | tuple) and array.dtype.kind in "USf":
        array = np.array(labels, object)  # NumPy would turn 1, "1" and NaN into text alike
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(
            f"labels must be a sequence of at least one label, not shape {array.shape}"
        )
    missing = np.ma.getmaskarray(labels) if np.ma.is_masked(labels) else np.zeros(0, bool)
    if array.dtype.kind in "OT":
        distinct, array = distinct_objects(array)
        if not missing.any():
            missing = np.array([is_missing(label) for label in distinct], bool)[array]
    elif not missing.any():
        missing = array != array
    for place in np.argwhere(missing)[:1]:
        raise ValueError(f"labels{place.tolist()} is missing; drop it or give it a class")
    return array
