"""Distances that a hierarchy can be built from: reading given ones, and checking any."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearwise._inputs.dense import as_array, check_kind
from nearwise._inputs.sparse import is_sparse
from nearwise._machine import require_memory
from nearwise._types import Array, Data

_SLICE = 1 << 18  # values checked at a time: they stay in cache, and Ctrl-C is heard
_BAND = 256  # rows of a square matrix compared with their columns at a time
_ASYMMETRY = 1e-5  # of a band's largest distance; other libraries' matrices are off by rounding


def check_distances(values: Array, pair_at: Callable[[int], tuple[Any, Any]]) -> float:
    """Returns the largest. `pair_at` gives the two rows that a value lies between."""
    peak = 0.0
    for start in range(0, len(values), _SLICE):
        part = values[start : start + _SLICE]
        peak = max(peak, largest := float(part.max()))
        if not (largest < np.inf and part.min() >= 0):
            at = start + int(((part >= 0) & (part < np.inf)).argmin())
            raise _unusable(float(values[at]), *sorted(map(int, pair_at(at))))
    return peak


def _unusable(value: float, i: int, j: int) -> ValueError:
    if math.isnan(value):
        fault = "undefined (NaN); drop one of the rows, or fill in its missing values"
    elif value < 0:
        fault = f"negative ({value}), which no merge can be; use another metric"
    else:
        fault = "infinite; rescale the data, or use another metric"
    return ValueError(f"the distance between rows {i} and {j} is {fault}")


def condensed_pair(n: int, at: int) -> tuple[int, int]:
    from_end = n * (n - 1) // 2 - 1 - at
    i = n - 2 - (math.isqrt(8 * from_end + 1) - 1) // 2
    return i, at - i * (2 * n - i - 3) // 2 + 1


def condensed_rows(length: int) -> int:
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    if n * (n - 1) // 2 != length:
        raise ValueError(
            f"X is 1-D, so it is read as a condensed distance matrix, but no number of rows has "
            f"{length} pairs. For a single column of values, use .reshape(-1, 1)."
        )
    return n


def new_condensed(n: int, dtype: np.dtype[Any]) -> Array:
    require_memory(
        n * (n - 1) // 2 * dtype.itemsize,
        f"the distances between {n:,} rows",
        "dtype=np.float32 halves them. Single linkage, and ward on dense rows, need no matrix.",
    )
    return np.empty(n * (n - 1) // 2, dtype)


def read_condensed(data: Data, dtype: np.dtype[Any], *, writable: bool) -> Array:
    """From a condensed or a square matrix. Only a `writable` result is sure to be a copy."""
    if is_sparse(data):
        raise TypeError("X is sparse, but a precomputed matrix must hold every distance")
    given = as_array(data, "X")
    check_kind(given.dtype, "X")
    if np.ma.is_masked(data):
        raise ValueError("X has masked distances; fill them, or drop their rows")
    if given.ndim == 1:
        n = condensed_rows(len(given))
        usable = given.dtype in (dtype, np.float32) and given.flags.c_contiguous
        if usable and given.flags.aligned and not writable:
            return given
    elif given.ndim == 2 and len(given) == given.shape[1]:
        n = len(given)
        if fault := _square_fault(given):
            raise ValueError(f"X is not a distance matrix: {fault}")
    else:
        raise ValueError(f"a precomputed X must be square or condensed, not of shape {given.shape}")
    condensed, start = new_condensed(n, dtype), 0
    with np.errstate(over="ignore"):
        for i in range(n - 1):
            span = slice(start, start := start + n - 1 - i)
            condensed[span] = given[span] if given.ndim == 1 else given[i, i + 1 :]
    return condensed


def refuse_distances_as_rows(data: Data) -> None:
    listed = isinstance(data, list | tuple) and len(data) > 1
    shape = (len(data), *np.shape(data[0])) if listed else getattr(data, "shape", ())
    if len(shape) != 2 or shape[0] != shape[1] or is_sparse(data):
        return
    square = as_array(data, "X")
    if (
        square.dtype.kind in "fiu"
        and not _square_fault(square)
        and square.min() >= 0 < square.max()
    ):
        raise ValueError(
            "X is square, symmetric and non-negative with a zero diagonal, like a distance matrix. "
            'If it is one, pass metric="precomputed". If these are rows, pass pdist(X, metric).'
        )


@np.errstate(invalid="ignore", over="ignore")
def _square_fault(square: Array) -> str | None:
    for start in range(0, len(square), _BAND):
        band = square[start : start + _BAND, start:].astype(np.float64)
        tolerance = _ASYMMETRY * abs(band).max(where=np.isfinite(band), initial=0)
        for i in np.flatnonzero(abs(band.diagonal()) > tolerance)[:1] + start:
            return (
                f"entry ({i}, {i}) is {square[i, i]}, not 0. If it holds similarities, convert it."
            )
        mirror = square[start:, start : start + _BAND].T
        differs = (abs(band - mirror) > tolerance) | (np.isnan(mirror) > np.isnan(band))
        for i, j in np.argwhere(differs)[:1] + start if differs.any() else ():
            return (
                f"entry ({i}, {j}) is {square[i, j]} but ({j}, {i}) is {square[j, i]}. "
                "Make it symmetric, as with (X + X.T) / 2."
            )
    return None
