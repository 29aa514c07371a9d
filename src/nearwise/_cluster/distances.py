"""Distances that a hierarchy can be built from: reading given ones, and checking any."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearwise._inputs.dense import as_array, check_kind
from nearwise._inputs.sparse import is_sparse
from nearwise._kernels import engine
from nearwise._machine import require_memory
from nearwise._types import Array, Data

_SLICE = 1 << 18  # values taken at a time: they stay in cache, and Ctrl-C is heard
_LEAST_SQUARABLE = 2.0**-470
_BAND = 64  # rows that are transposed together
_ASYMMETRY = 1e-5  # of the largest distance nearby; other libraries' matrices are off by rounding


def extremes(rows: Array) -> tuple[float, float]:
    """Of rows that kernels can read. Both are NaN if any value is not finite."""
    if rows.dtype.kind == "f":
        return engine.extremes(engine.Rows(rows))
    return float(rows.min()), float(rows.max())


def check_distances(values: Array, pair_at: Callable[[int], tuple[Any, Any]]) -> float:
    """Returns the largest. `pair_at` gives the two rows that a flat position lies between."""
    least, peak = extremes(np.atleast_2d(values))
    if not least >= 0:
        at = int(((values >= 0) & (values < np.inf)).argmin())
        raise unusable(float(values.flat[at]), *pair_at(at))
    return peak


def unusable(value: float, i: Any, j: Any) -> ValueError:
    if math.isnan(value):
        fault = "undefined (NaN); drop one of the rows, or fill in its missing values"
    elif value < 0:
        fault = f"negative ({value}), which no merge can be; use another metric"
    else:
        fault = "infinite; rescale the data, or use another metric"
    return ValueError(f"the distance between rows {min(i, j)} and {max(i, j)} is {fault}")


def refuse_vanishing(scaled: Array, apart: Array, method: str) -> None:
    """`apart` marks the distances that are not truly 0."""
    if (apart & (scaled < _LEAST_SQUARABLE)).any():
        raise ValueError(
            f"the distances span over 250 orders of magnitude, and {method} linkage needs their "
            "squares. Drop the outlying rows, or use average linkage."
        )


def check_condensed(matrix: Array, n: int) -> None:
    def pair_at(at: int) -> tuple[int, int]:
        i = n - 2 - (math.isqrt(8 * (len(matrix) - 1 - start - at) + 1) - 1) // 2
        return i, start + at - i * (2 * n - i - 3) // 2 + 1

    for start in range(0, len(matrix), _SLICE):
        check_distances(matrix[start : start + _SLICE], pair_at)


def check_square(matrix: Array) -> float:
    """Returns the largest distance. The diagonal must be zero."""
    n, peak = len(matrix), 0.0

    def pair_at(at: int) -> tuple[int, int]:
        return start + at // (n - start), start + at % (n - start)

    for start, stop in bands(n, _SLICE // n + 1):
        peak = max(peak, check_distances(matrix[start:stop, start:n], pair_at))
    return peak


def bands(n: int, rows: int = _BAND) -> Iterator[tuple[int, int]]:
    return ((start, min(start + rows, n)) for start in range(0, n, rows))


def new_matrix(n: int, dtype: np.dtype[Any], *, condensed: bool) -> Array:
    """A square one has padded lines, as `engine.agglomerate` takes them."""
    shape = (n * (n - 1) // 2,) if condensed else (n, n + -n % engine.LINE_UNIT)
    require_memory(
        math.prod(shape) * dtype.itemsize,
        f"the distances between {n:,} rows",
        "dtype=np.float32 halves them. Single linkage, and ward on dense rows, need no matrix.",
    )
    return np.empty(shape, dtype)


def read_given(data: Data) -> tuple[Array, int]:
    """A condensed or square matrix, and its number of rows."""
    if is_sparse(data):
        raise TypeError("X is sparse, but a precomputed matrix must hold every distance")
    given = as_array(data, "X")
    check_kind(given.dtype, "X")
    if np.ma.is_masked(data):
        raise ValueError("X has masked distances; fill them, or drop their rows")
    if given.ndim == 1:
        n = (1 + math.isqrt(1 + 8 * len(given))) // 2
        if n * (n - 1) // 2 != len(given):
            raise ValueError(
                f"X is 1-D, so it is read as a condensed distance matrix, but no number of rows "
                f"has {len(given)} pairs. For a single column of values, use .reshape(-1, 1)."
            )
        return given, n
    if given.ndim != 2 or len(given) != given.shape[1]:
        raise ValueError(f"a precomputed X must be square or condensed, not of shape {given.shape}")
    if fault := _square_fault(given):
        raise ValueError(f"X is not a distance matrix: {fault}")
    return given, len(given)


@np.errstate(over="ignore")
def copy_given(given: Array, n: int, matrix: Array) -> None:
    """Fill a new matrix from the upper triangle of a given one, each condensed or square."""
    for start, stop in bands(n - 1):
        span = slice(*(row * (2 * n - row - 1) // 2 for row in (start, stop)))
        if given.ndim == 1:
            band = given[span]
        else:
            band = np.concatenate([given[i, i + 1 :] for i in range(start, stop)])
        if matrix.ndim == 1:
            matrix[span] = band
        else:
            engine.spread_band(np.require(band, np.float64, ["C", "A"]), start, stop, matrix)


def refuse_distances_as_rows(rows: Any) -> None:
    """`rows` is an array of numbers, dense or sparse."""
    if rows.shape[0] != rows.shape[1]:
        return
    if is_sparse(rows):
        rows, form = rows.tocsr().astype(np.float64), "X.toarray() and "
        faults = abs(rows - rows.T).max(), abs(rows.diagonal()).max()
        square = max(faults) <= _ASYMMETRY * rows.max()
    else:
        square, form = not _square_fault(rows), ""
    if square and rows.min() >= 0 < rows.max():
        raise ValueError(
            "X is square, symmetric and non-negative with a zero diagonal, like a distance matrix. "
            f'If it is one, pass {form}metric="precomputed". If these are rows, pass '
            "pdist(X, metric)."
        )


@np.errstate(invalid="ignore", over="ignore")
def _square_fault(square: Array) -> str | None:
    for start, stop in bands(len(square)):
        band = square[start:stop, start:].astype(np.float64)
        tolerance = _ASYMMETRY * abs(square[start]).max(where=np.isfinite(square[start]), initial=0)
        for i in np.flatnonzero(abs(band.diagonal()) > tolerance)[:1] + start:
            return f"entry ({i}, {i}) is {square[i, i]}, not 0. Are these similarities?"
        mirror = square[start:, start:stop].T
        differs = (abs(band - mirror) > tolerance) | (np.isnan(mirror) > np.isnan(band))
        for i, j in np.argwhere(differs)[:1] + start if differs.any() else ():
            return (
                f"entry ({i}, {j}) is {square[i, j]} but ({j}, {i}) is {square[j, i]}. "
                "Make it symmetric, as with (X + X.T) / 2."
            )
    return None
