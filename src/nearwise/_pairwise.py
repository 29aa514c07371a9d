"""Distance matrices."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nearwise._blocking import RowBlocks, converts_whole, fill_by_slabs
from nearwise._inputs.sparse import Sparse
from nearwise._inputs.strings import Strings
from nearwise._kernels import engine
from nearwise._machine import ALWAYS_FITS, require_memory
from nearwise._matrix import PAIR_WORK, Report
from nearwise._metrics import BY_NAME, MetricOption
from nearwise._options import (
    Progress,
    byte_count,
    check_progress,
    choose_threads,
    choose_types,
)
from nearwise._out import check_apart, check_out
from nearwise._spaces import Inputs, Rows, open_inputs
from nearwise._spaces.deferred import adopted, check_rows, row_work
from nearwise._types import Array, Data, DType, ProgressOption

_SMALL_CALLS = {  # the formulas that take any plain array as it is
    name: metric.recipe(1).formula
    for name, metric in BY_NAME.items()
    if metric.family == "Minkowski" or metric.name in ("cosine", "dot")
}
_WAYS_OUT = (
    "Pass a np.memmap as out=, take the rows in turn from cdist_blocks, keep only the nearest "
    "with knn or within, or halve float64 results with dtype=np.float32."
)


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
        A `np.memmap` takes a result that is larger than memory.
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
    inputs = _open(metric, params, X, Y, layout, out, dtype)
    layout = layout if inputs.space.recipe.symmetric else engine.RECTANGLE
    shape = len(inputs.x), len(inputs.y)
    return fill_distances(inputs, layout, shape, out, dtype, threads, progress)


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
    inputs = _open(metric, params, X, None, engine.CONDENSED, out, dtype)
    if not (inputs.space.recipe.symmetric or callable(metric)):
        raise ValueError(f"{metric} is not symmetric, so pdist's half is not enough; use cdist")
    shape = _shape(engine.CONDENSED, len(inputs.x), len(inputs.y))
    return fill_distances(inputs, engine.CONDENSED, shape, out, dtype, threads, progress)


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
    inputs = _open(metric, params, X, Y, engine.PAIRED, out, dtype)
    return fill_distances(inputs, engine.PAIRED, (len(inputs.x),), out, dtype, threads, progress)


def cdist_blocks(
    X: Data,
    Y: Data = None,
    metric: MetricOption = "euclidean",
    *,
    memory: int | str = "256MB",
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Iterator[tuple[slice, Array]]:
    """Yields `(rows, cdist(X, Y)[rows])` for consecutive slices of rows, equal to the bit.

    The inputs are checked at the call, and each block is a new array. Options as in `cdist`.

    Parameters
    ----------
    memory : int or str
        Bytes, or a size such as "256MB" or "2GiB". It covers the block being made, the one before
        it that a loop still holds, and any rows that have to be read or converted.

    Examples
    --------
    >>> import nearwise as nw
    >>> for rows, block in nw.cdist_blocks([[0], [1], [5]], memory=48):
    ...     print(rows.start, block)
    0 [[0. 1. 5.]]
    1 [[1. 0. 4.]]
    2 [[5. 4. 0.]]
    """
    budget = byte_count(memory, "memory")
    check_progress(progress)
    space, x, y, narrow = inputs = open_inputs(metric, params, X, Y, search=False, stream=True)
    single, result_type = choose_types(narrow, dtype)
    pairs = len(x) * len(y)
    threads = choose_threads(threads, _work(inputs, pairs), space.most_threads)
    copied = _copied_bytes(x, X) + (0 if Y is None else _copied_bytes(y, Y))
    blocks = RowBlocks(inputs, single, result_type, budget, copied, threads)
    require_memory(blocks.bytes_needed, "the blocks", "Lower memory=.")
    _check_inputs(inputs)

    def reporting() -> Iterator[tuple[slice, Array]]:
        with Progress(progress, pairs) as report:
            yield from blocks.compute(Y is None and space.recipe.symmetric, report)

    return reporting()


def _copied_bytes(rows: Rows, given: Data) -> int:
    """At most, for the kinds of data that are adopted whole: tables, strings, sets, sparse rows."""
    if isinstance(rows, Sparse):
        return rows.spans.nbytes + rows.columns.nbytes + rows.values.nbytes
    if isinstance(rows, Strings):
        return rows.spans.nbytes + rows.letters.nbytes + 8 * len(rows)
    if not isinstance(rows, np.ndarray):
        return 0
    return 0 if isinstance(given, np.ndarray) and np.may_share_memory(given, rows) else rows.nbytes


def _open(
    metric: MetricOption,
    params: dict[str, Any],
    X: Data,
    Y: Data,
    layout: int,
    out: Array | None,
    dtype: DType,
) -> Inputs:
    """Refuses a result that has no room before any row is read to learn parameters."""

    def vet(n: int, m: int, narrow: bool) -> None:
        if layout == engine.PAIRED and n != m:
            raise ValueError(
                f"X has {n} rows but Y has {m}; paired needs the same number, cdist does not"
            )
        if out is not None:
            check_out(out, _shape(layout, n, m), dtype)
            check_apart(out, metric, X, Y)
        elif 8 * n * m > ALWAYS_FITS:
            size = math.prod(_shape(layout, n, m)) * choose_types(narrow, dtype)[1].itemsize
            require_memory(size, "the distances", _WAYS_OUT)

    paired = layout == engine.PAIRED
    return open_inputs(metric, params, X, Y, search=False, stream=True, paired=paired, vet=vet)


def _shape(layout: int, n: int, m: int) -> tuple[int, ...]:
    if layout == engine.CONDENSED:
        return (n * (n - 1) // 2,)
    return (n,) if layout == engine.PAIRED else (n, m)


def _work(inputs: Inputs, pairs: int) -> int:
    return pairs * (row_work(inputs.space, inputs.x) + PAIR_WORK)


def fill_distances(
    inputs: Inputs,
    layout: int,
    shape: tuple[int, ...],
    out: Array | None,
    dtype: DType,
    threads: int | None,
    progress: ProgressOption,
) -> Array:
    pairs = math.prod(shape)
    single, result_type = choose_types(inputs.narrow, dtype if out is None else out.dtype)
    work = _work(inputs, pairs)
    threads = choose_threads(threads, work, inputs.space.most_threads)
    if out is not None or pairs == 0:  # else the kernels check, as they read
        _check_inputs(inputs)
    if out is None:
        out = np.empty(shape, result_type)
    if pairs == 0:
        return out
    try:
        if progress:
            with Progress(progress, pairs) as report:
                _compute(inputs, layout, single, work, out, threads, report)
        else:
            _compute(inputs, layout, single, work, out, threads, None)
    except engine.BadValue:
        _check_inputs(inputs)
        raise
    return out


def _compute(
    inputs: Inputs, layout: int, single: bool, work: int, out: Array, threads: int, report: Report
) -> None:
    if not converts_whole(inputs):
        return fill_by_slabs(inputs, layout, single, out, threads, report)
    space, x, y, _ = inputs
    queries = space.for_kernels(space.convert(adopted(x), single))
    data = queries if y is x else space.for_kernels(space.convert(adopted(y), single))
    measure = space.measure(queries, data, single, work * (layout != engine.PAIRED))
    engine.fill_matrix(measure, layout, out, threads, report)


def _check_inputs(inputs: Inputs) -> None:
    check_rows(inputs.space, inputs.x, "X")
    if inputs.y is not inputs.x:
        check_rows(inputs.space, inputs.y, "Y")
