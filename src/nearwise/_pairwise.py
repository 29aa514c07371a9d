"""Distance matrices."""

import math
from typing import Any

import numpy as np

from nearwise._inputs.bits import Bits
from nearwise._inputs.dense import as_array
from nearwise._inputs.sparse import is_sparse
from nearwise._kernels import engine
from nearwise._machine import require_memory
from nearwise._metrics import BY_NAME, MetricOption
from nearwise._options import Progress, choose_threads, choose_types, float_type
from nearwise._spaces import Inputs, open_inputs
from nearwise._types import Array, Data, DType, ProgressOption

_SMALL_CALLS = {  # the formulas that take any plain array as it is
    name: metric.recipe(1).formula
    for name, metric in BY_NAME.items()
    if metric.family == "Minkowski" or metric.name in ("cosine", "dot")
}
_PAIR_WORK = 8  # finishing and writing a distance costs about this many column steps


def cdist(
    X: Data,
    Y: Data = None,
    metric: MetricOption = "euclidean",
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
    metric : str or callable
        A name in `metrics()`, with its parameters as further keywords; or `f(u, v)`, which is slow.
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
    layout = engine.SQUARE_OF_SELF if Y is None else engine.RECTANGLE
    if out is None and dtype is None and threads is None and not progress and not params:
        small = engine.small_matrix(_SMALL_CALLS, metric, layout, X, X if Y is None else Y)
        if small is not None:
            return small
    inputs = open_inputs(metric, params, X, Y, search=False)
    layout = layout if inputs.space.recipe.symmetric else engine.RECTANGLE
    shape = len(inputs.x), len(inputs.y)
    return _fill(inputs, layout, shape, _apart(out, X, Y), dtype, threads, progress)


def pdist(
    X: Data,
    metric: MetricOption = "euclidean",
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
    if out is None and dtype is None and threads is None and not progress and not params:
        small = engine.small_matrix(_SMALL_CALLS, metric, engine.CONDENSED, X, X)
        if small is not None:
            return small
    inputs = open_inputs(metric, params, X, None, search=False)
    if not (inputs.space.recipe.symmetric or callable(metric)):
        raise ValueError(f"{metric} is not symmetric, so pdist's half is not enough; use cdist")
    shape = (len(inputs.x) * (len(inputs.x) - 1) // 2,)
    return _fill(inputs, engine.CONDENSED, shape, _apart(out, X), dtype, threads, progress)


def paired(
    X: Data,
    Y: Data,
    metric: MetricOption = "euclidean",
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
    if Y is None:
        raise TypeError("paired needs Y, with a row for each row of X")
    _, x, y, _ = inputs = open_inputs(metric, params, X, Y, search=False)
    if len(x) != len(y):
        raise ValueError(
            f"X has {len(x)} rows but Y has {len(y)}; paired needs the same number, cdist does not"
        )
    return _fill(inputs, engine.PAIRED, (len(x),), _apart(out, X, Y), dtype, threads, progress)


def _fill(
    inputs: Inputs,
    layout: int,
    shape: tuple[int, ...],
    out: Array | None,
    dtype: DType,
    threads: int | None,
    progress: ProgressOption,
) -> Array:
    space, x, y, narrow = inputs
    pairs = math.prod(shape)
    if out is not None:
        _check_out(out, shape, dtype)
        dtype = out.dtype
    single, result_type = choose_types(narrow, dtype)
    work = pairs * (space.row_work(x) + _PAIR_WORK)
    threads = choose_threads(threads, work, space.most_threads)
    if out is not None or pairs == 0:  # else the kernels check, as they read
        _check_inputs(inputs)
    if out is None:
        require_memory(
            pairs * result_type.itemsize,
            "the distances",
            "Use knn or within, dtype=np.float32, or a np.memmap as out=.",
        )
        out = np.empty(shape, result_type)
    if pairs == 0:
        return out
    queries = space.for_kernels(space.convert(x, single))
    data = queries if y is x else space.for_kernels(space.convert(y, single))
    try:
        measure = space.measure(queries, data, single, work * (layout != engine.PAIRED))
        if progress:
            with Progress(progress, pairs) as report:
                engine.fill_matrix(measure, layout, out, threads, report)
        else:
            engine.fill_matrix(measure, layout, out, threads, None)
    except engine.BadValue:
        _check_inputs(inputs)
        raise
    return out


def _check_inputs(inputs: Inputs) -> None:
    inputs.space.check(inputs.x, "X")
    if inputs.y is not inputs.x:
        inputs.space.check(inputs.y, "Y")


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
    if isinstance(data, Bits):
        return data.packed
    return np.asarray(getattr(data, "data", ())) if is_sparse(data) else as_array(data, "X")
