"""Hierarchical clustering: which algorithm serves a request, and SciPy's form of the result."""

import math
from typing import Any

import numpy as np

from nearwise._cluster import distances
from nearwise._cluster.box_tree import box_spanning_tree
from nearwise._cluster.bridge import Items
from nearwise._cluster.spanning_tree import spanning_tree
from nearwise._cluster.ward import ward_merges
from nearwise._inputs.sparse import is_sparse
from nearwise._kernels import engine
from nearwise._machine import fits_in_memory
from nearwise._metrics import CUSTOM, MetricOption, find_metric
from nearwise._options import FLOAT64, Progress, choose_threads, float_type
from nearwise._types import Array, Data, DType, ProgressOption

_EUCLIDEAN_METHODS = ("ward", "centroid", "median")
_FALLING_METHODS = ("centroid", "median")  # a merge can be lower than the one before
# Up to so many rows a matrix is about as fast as doing without, and it breaks ties as SciPy does.
_MATRIX_ROWS = {"single": 1500, "ward": 4000}
# Doing without measures some pairs again, which matters for a function or for ward on wide rows.
_WIDE_COLUMNS = 200
_COSTLY_MATRIX_ROWS = 8000
_TOP_EXPONENTS = {4: 100, 8: 470}  # by bytes; merges are computed in float64


def linkage(
    X: Data,
    method: str = "single",
    metric: MetricOption = "euclidean",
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
    if named_matrix or _is_condensed(X):
        if params:
            raise TypeError(f"X holds distances already, so {min(params)!r} would have no effect")
        merges = _from_distances(*distances.read_given(X), method, stored, progress)
    else:
        items = Items(X, metric, params, threads)
        if is_sparse(X) or items.array is not None:
            distances.refuse_distances_as_rows(X if is_sparse(X) else items.array)
        merges = _from_rows(items, method, stored, progress)
    if method not in _FALLING_METHODS and (merges[1:, 2] < merges[:-1, 2]).any():
        merges = merges.take(merges[:, 2].argsort(kind="stable"), axis=0)
    engine.number_clusters(merges)
    return merges


def _check_metric(metric: MetricOption, method: str, params: dict[str, Any]) -> None:
    name = find_metric(metric, params).name
    euclidean = name == "euclidean" or (name == "minkowski" and params.get("p", 2) == 2)
    if method in _EUCLIDEAN_METHODS and not euclidean:
        raise ValueError(
            f"{method} linkage works on centroids, so it needs the euclidean metric, not {name}. "
            "Use average, complete, weighted or single linkage."
        )


def _is_condensed(data: Data) -> bool:
    if isinstance(data, list | tuple):
        return not data or isinstance(data[0], int | float | np.number)
    one_axis = not is_sparse(data) and len(getattr(data, "shape", ())) == 1
    return one_axis and np.asarray(data[:1]).dtype.kind in "fiub"


def _new_merges(n: int) -> Array:
    if n < 2:
        raise ValueError("linkage needs at least 2 rows")
    return np.empty((n - 1, 4))


def _from_distances(
    given: Array, n: int, method: str, stored: np.dtype[Any], progress: ProgressOption
) -> Array:
    merges, matrix = _new_merges(n), given
    if not (method == "single" and _is_readable(given)):
        matrix = distances.new_matrix(n, stored, condensed=method == "single")
        distances.copy_given(given, n, matrix)
    with Progress(progress, n * (n - 1) // 2) as report:
        _merge_matrix(matrix, method, merges, report)
    return merges


def _from_rows(items: Items, method: str, stored: np.dtype[Any], progress: ProgressOption) -> Array:
    n, metric = len(items), items.space.metric
    merges, pairs = _new_merges(n), n * (n - 1) // 2
    if not (items.symmetric or metric is CUSTOM):
        raise ValueError(f"{metric.name} is not symmetric, so it gives a pair no single distance")
    with Progress(progress, 2 * pairs) as report:  # half for measuring, half for merging

        def measuring(done: int, total: int) -> None:
            report(pairs * done // total - report.done)

        if method == "single" and _merge_by_boxes(items, merges, report):
            return merges
        if _wants_matrix(items, method):
            matrix = distances.new_matrix(n, stored, condensed=method == "single")
            if items.symmetric or matrix.ndim == 1:
                items.fill(matrix if matrix.ndim == 1 else matrix[:, :n], measuring)
            else:  # a function, which is asked about each pair once
                items.fill(half := distances.new_matrix(n, stored, condensed=True), measuring)
                distances.copy_given(half, n, matrix)
            _merge_matrix(matrix, method, merges, report)
        else:
            (spanning_tree if method == "single" else ward_merges)(items, merges, measuring, report)
    return merges


def _merge_by_boxes(items: Items, merges: Array, report: Progress) -> bool:
    """Whether that served. Few rows with tied heights are left to a matrix, for SciPy's order."""
    if not box_spanning_tree(items, merges, report):
        return False
    return len(items) > _MATRIX_ROWS["single"] or bool(np.diff(merges[:, 2]).all())


def _wants_matrix(items: Items, method: str) -> bool:
    n = len(items)
    if n <= _MATRIX_ROWS.get(method, n) or (method == "ward" and items.array is None):
        return True
    costly_pairs = items.space.metric is CUSTOM or (
        method == "ward" and items.rows.shape[1] >= _WIDE_COLUMNS
    )
    return costly_pairs and n <= _COSTLY_MATRIX_ROWS and fits_in_memory(8 * n * n)


def _is_readable(given: Array) -> bool:
    floats = given.dtype in (np.float32, np.float64)
    return floats and given.ndim == 1 and given.flags.c_contiguous and given.flags.aligned


def _merge_matrix(matrix: Array, method: str, merges: Array, report: Progress) -> None:
    n, exponent = len(merges) + 1, 0
    if matrix.ndim == 1:
        distances.check_condensed(matrix, n)
    else:
        np.fill_diagonal(matrix, 0)
        # The largest distance goes where sums of its square just fit, leaving most room below.
        exponent = math.frexp(distances.check_square(matrix))[1] - _TOP_EXPONENTS[matrix.itemsize]
        exponent *= exponent > 0 or (method in _EUCLIDEAN_METHODS and matrix.itemsize == 8)
    engine.agglomerate(matrix, method, merges, -exponent, report)
    if method in _EUCLIDEAN_METHODS:
        distances.refuse_vanishing(merges[:, 2], merges[:, 2] > 0, method)
    if exponent:
        with np.errstate(over="ignore"):
            merges[:, 2] = np.ldexp(merges[:, 2], exponent)
