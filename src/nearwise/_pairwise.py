"""Distance matrices."""

import math
from typing import Any

import numpy as np

from nearwise._inputs import (
    Rows,
    check_finite,
    kernel_ready,
    kernel_rows,
    read,
    read_two,
    row_entries,
)
from nearwise._inputs.dense import as_array
from nearwise._inputs.sparse import is_sparse
from nearwise._kernels import engine
from nearwise._machine import require_memory
from nearwise._metrics import Metric, find_metric
from nearwise._options import Progress, choose_threads, choose_types, float_type
from nearwise._sampling import make_measure
from nearwise._types import Array, Data, DType, ProgressOption

_NAMES = ("X", "Y")
_PAIR_WORK = 8  # finishing and writing a distance costs about this many column steps


def cdist(
    X: Data,
    Y: Data = None,
    metric: str = "euclidean",
    *,
    out: Array | None = None,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Array:
    """Distances from each row of `X` to each row of `Y`.

    Parameters
    ----------
    X : (n, d) array-like
    Y : (m, d) array-like, optional
        Without it, `X` against itself: exactly symmetric, for about half the work.
    metric : str
    out : (n, m) float32 or float64 array, optional
    dtype : float32 or float64, optional
        The result's type. By default float32 if all inputs are float32 or float16. float64 also
        computes in float64; float32 narrows only the result.
    threads : int, optional
    progress : bool or callable
        True shows a bar; a callable is given (pairs done, pairs in all).

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.cdist([[0, 0], [3, 4]], [[0, 0], [0, 4]])
    array([[0., 4.],
           [5., 3.]])
    """
    found = find_metric(metric, params)
    layout = engine.SQUARE_OF_SELF if Y is None else engine.RECTANGLE
    if out is None and dtype is None and threads is None and not progress:
        small = engine.small_matrix(found.formula, layout, X, X if Y is None else Y)
        if small is not None:
            return small
    if Y is None:
        x = y = read(X, "X", found)
    else:
        x, y = read_two(X, Y, _NAMES, found)
    return _fill(found, x, y, layout, (len(x), len(y)), _apart(out, X, Y), dtype, threads, progress)


def pdist(
    X: Data,
    metric: str = "euclidean",
    *,
    out: Array | None = None,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Array:
    """Distances between rows i < j of `X`, as a vector in SciPy's order. Options as in `cdist`.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.pdist([[0, 0], [1, 0], [0, 2]], "cityblock")
    array([1., 2., 3.])
    """
    found = find_metric(metric, params)
    if out is None and dtype is None and threads is None and not progress:
        small = engine.small_matrix(found.formula, engine.CONDENSED, X, X)
        if small is not None:
            return small
    x = read(X, "X", found)
    shape = (len(x) * (len(x) - 1) // 2,)
    return _fill(found, x, x, engine.CONDENSED, shape, _apart(out, X), dtype, threads, progress)


def paired(
    X: Data,
    Y: Data,
    metric: str = "euclidean",
    *,
    out: Array | None = None,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Array:
    """The distance from row i of `X` to row i of `Y`, for each i. Options as in `cdist`.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.paired([[0, 0], [1, 1]], [[3, 4], [1, 1]])
    array([5., 0.])
    """
    found = find_metric(metric, params)
    x, y = read_two(X, Y, _NAMES, found)
    if len(x) != len(y):
        raise ValueError(
            f"X has {len(x)} rows but Y has {len(y)}; paired needs the same number, cdist does not"
        )
    return _fill(found, x, y, engine.PAIRED, (len(x),), _apart(out, X, Y), dtype, threads, progress)


def _fill(
    metric: Metric,
    x: Rows,
    y: Rows,
    layout: int,
    shape: tuple[int, ...],
    out: Array | None,
    dtype: DType,
    threads: int | None,
    progress: ProgressOption,
) -> Array:
    pairs = math.prod(shape)
    if out is not None:
        _check_out(out, shape, dtype)
        dtype = out.dtype
    single, result_type = choose_types(x, y, dtype)
    work = pairs * (row_entries(x) + _PAIR_WORK)
    threads = choose_threads(threads, work)
    if out is not None or pairs == 0:  # else the kernels check, as they read
        _check_inputs(x, y)
    if out is None:
        require_memory(
            pairs * result_type.itemsize,
            "the distances",
            "Use knn or within, dtype=np.float32, or a np.memmap as out=.",
        )
        out = np.empty(shape, result_type)
    if pairs == 0:
        return out
    queries = kernel_rows(kernel_ready(x))
    data = queries if y is x else kernel_rows(kernel_ready(y))
    try:
        measure = make_measure(metric, queries, data, single, work * (layout != engine.PAIRED))
        if progress:
            with Progress(progress, pairs) as report:
                engine.fill_matrix(measure, layout, out, threads, report)
        else:
            engine.fill_matrix(measure, layout, out, threads, None)
    except engine.NotFinite:
        _check_inputs(x, y)
        raise
    return out


def _check_inputs(x: Rows, y: Rows) -> None:
    check_finite(x, "X")
    if y is not x:
        check_finite(y, "Y")


def _check_out(out: Array, shape: tuple[int, ...], dtype: DType) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    float_type(out.dtype, "out")
    if dtype is not None and float_type(dtype) != out.dtype:
        raise ValueError(f"out is {out.dtype} but dtype is {np.dtype(dtype)}; give only one")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}")
    if not (out.flags.writeable and out.flags.aligned):
        raise ValueError("out must be writeable and aligned; np.empty makes such an array")


def _apart(out: Array | None, *inputs: Data) -> Array | None:
    """`out`, unless it overlaps the user's own objects, which reading may have copied."""
    if isinstance(out, np.ndarray):
        for data in inputs:
            if not isinstance(data, list | tuple | None) and np.shares_memory(out, _values(data)):
                raise ValueError("out overlaps an input; give it memory of its own")
    return out


def _values(data: Data) -> Array:
    return np.asarray(getattr(data, "data", ())) if is_sparse(data) else as_array(data, "X")
