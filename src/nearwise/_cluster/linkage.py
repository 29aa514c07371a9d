"""Hierarchical clustering: which algorithm serves a request, and SciPy's form of the result."""

import math
from typing import Any

import numpy as np

from nearwise._cluster import bridge, distances
from nearwise._cluster.spanning_tree import spanning_tree
from nearwise._cluster.ward import ward_merges
from nearwise._index import Index
from nearwise._inputs.sparse import is_sparse
from nearwise._kernels import engine
from nearwise._machine import fits_in_memory
from nearwise._options import FLOAT64, Progress, choose_threads, float_type
from nearwise._pairwise import pdist
from nearwise._types import Array, Data, DType, ProgressOption

_EUCLIDEAN_METHODS = ("ward", "centroid", "median")
_FALLING_METHODS = ("centroid", "median")  # a merge can be lower than the one before
# Up to so many rows a matrix is about as fast as doing without, and it breaks ties as SciPy does.
_MATRIX_ROWS = {"single": 1500, "ward": 4000}
_WIDE_COLUMNS = 200  # from here ward's extra distances cost more than a matrix
_WIDE_MATRIX_BYTES = 1 << 30


def linkage(
    X: Data,
    method: str = "single",
    metric: Any = "euclidean",
    *,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Array:
    """Merge the nearest two clusters until one is left.

    Parameters
    ----------
    X : rows of any kind, or distances
        A 1-D array of numbers is a condensed matrix, as from `pdist`. A square matrix of
        distances needs `metric="precomputed"`.
    method : "single", "complete", "average", "weighted", "ward", "centroid" or "median"
        As in SciPy. The last three need Euclidean distances.
    metric : str or callable
    dtype : float32 or float64, optional
        The type of the working matrix, where one is needed. float32 halves its size.
    threads, progress
        As in `cdist`.

    Returns
    -------
    Z : (n - 1, 4) float64 array
        For `scipy.cluster.hierarchy`. Row i joins clusters Z[i, 0] and Z[i, 1] at height Z[i, 2]
        into cluster n + i, of Z[i, 3] rows.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.linkage([[0], [1], [5]], "average")
    array([[0. , 1. , 1. , 2. ],
           [2. , 3. , 4.5, 3. ]])
    """
    if method not in engine.LINKAGES:
        raise ValueError(f"unknown method {method!r}. The methods: {', '.join(engine.LINKAGES)}.")
    stored = FLOAT64 if dtype is None else float_type(dtype)
    choose_threads(threads, 0)
    named_matrix = isinstance(metric, str) and metric.lower() == "precomputed"
    if not named_matrix:
        _check_metric(metric, method, params)
    given = None
    if named_matrix or _is_condensed(X):
        if params:
            raise TypeError(f"X holds distances already, so {min(params)!r} would have no effect")
        given, n = distances.read_given(X)
    else:
        distances.refuse_distances_as_rows(X)
        n = bridge.count_rows(X, metric, params)
    if n < 2:
        raise ValueError("linkage needs at least 2 rows")

    merges, pairs = np.empty((n - 1, 4)), n * (n - 1) // 2
    with Progress(progress, pairs * (1 if given is not None else 2)) as report:

        def measuring(done: int, total: int) -> None:
            report(pairs * done // total - report.done)

        large = given is None and n > _MATRIX_ROWS.get(method, n)
        if large and method == "single":
            index = Index(X, metric, dtype=np.float64, threads=threads, **params)
            spanning_tree(index, merges, measuring, report)
        elif large and not params and (rows := _centroid_rows(X, pairs)) is not None:
            ward_merges(rows, merges, threads, measuring, report)
        elif given is not None and method == "single" and _is_readable(given):
            _merge_matrix(given, method, merges, report)
        else:
            matrix = distances.new_matrix(n, stored, condensed=method == "single")
            if given is None:
                bridge.fill_distances(matrix, X, metric, threads, measuring, params)
            else:
                distances.copy_given(given, n, matrix)
            _merge_matrix(matrix, method, merges, report)
    if method not in _FALLING_METHODS:
        merges = merges[np.argsort(merges[:, 2], kind="stable")]
    engine.number_clusters(merges)
    return merges


def _check_metric(metric: Any, method: str, params: dict[str, Any]) -> None:
    name = bridge.metric_name(metric)
    if method in _EUCLIDEAN_METHODS and name != "euclidean":
        raise ValueError(
            f"{method} linkage works on centroids, so it needs the euclidean metric, not {name}. "
            "Use average, complete, weighted or single linkage."
        )


def _is_condensed(data: Data) -> bool:
    if isinstance(data, list | tuple):
        return not data or isinstance(data[0], int | float | np.number)
    if is_sparse(data) or len(getattr(data, "shape", ())) != 1:
        return False
    return np.asarray(data[:1]).dtype.kind in "fiub"


def _centroid_rows(data: Data, pairs: int) -> Array | None:
    """The rows for ward to work on, unless a matrix serves better."""
    if is_sparse(data):
        return None
    rows: Array = bridge.read_vectors(data, "X")
    affordable = 16 * pairs <= _WIDE_MATRIX_BYTES and fits_in_memory(16 * pairs)
    return None if rows.shape[1] >= _WIDE_COLUMNS and affordable else rows


def _is_readable(given: Array) -> bool:
    floats = given.dtype in (np.float32, np.float64)
    return floats and given.ndim == 1 and given.flags.c_contiguous and given.flags.aligned


def _merge_matrix(matrix: Array, method: str, merges: Array, report: Progress) -> None:
    n, exponent = len(merges) + 1, 0
    if matrix.ndim == 1:
        distances.check_condensed(matrix, n)
    else:
        np.fill_diagonal(matrix, 0)
        exponent = math.frexp(distances.check_square(matrix))[1]
        exponent *= abs(exponent) > np.finfo(matrix.dtype).maxexp // 4
    for start, stop in distances.bands(n) if exponent else ():  # squares would overflow or vanish
        np.ldexp(band := matrix[start:stop, :n], -exponent, out=band)
    engine.agglomerate(matrix, method, merges, report)
    with np.errstate(over="ignore"):
        merges[:, 2] = np.ldexp(merges[:, 2], exponent)
