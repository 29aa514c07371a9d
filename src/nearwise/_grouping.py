"""Finding equal values."""

from typing import Any

import numpy as np

from nearwise._kernels import engine
from nearwise._types import Array


def equal_runs(rising: Array) -> tuple[Array, Array]:
    """The flat start and the length of each run of equal values, in rows that are each sorted."""
    starts = np.ones(rising.shape, bool)
    starts[:, 1:] = rising[:, 1:] != rising[:, :-1]
    firsts = np.flatnonzero(starts)
    return firsts, np.diff(firsts, append=rising.size)


def distinct_objects(values: Array | list[Any]) -> tuple[list[Any], Array]:
    """The distinct ones in the order met, and which of them each value is."""
    items = values if isinstance(values, list) else values.ravel().tolist()
    _, which, codes = engine.number_items([items], {}, 0, 1)
    return list(codes), which.reshape(getattr(values, "shape", len(items)))
