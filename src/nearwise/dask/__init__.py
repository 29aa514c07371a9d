"""Distance matrices and searches as lazy Dask arrays, equal to the bit to the direct calls.

Needs the extra `dask`. Each task compares two blocks of rows, and Dask schedules the tasks.
"""

from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import delayed

from nearwise._inputs.selection import Selection, read_selection
from nearwise._matrix import Matrix
from nearwise._metrics import MetricOption
from nearwise._options import positive_integer
from nearwise._request import read_k
from nearwise._types import Data, DType
from nearwise.dask import _tasks as tasks
from nearwise.dask._partition import Partition, constant, open_for_dask, read_chunks, search_rows

__all__ = ["LazyNeighbors", "cdist", "knn"]

_MATRIX_ROWS = 4096  # on each side of a block, which then takes 134 MB in float64
_LISTED_NEIGHBORS = 1 << 20  # by one task
_MERGED_LISTS = 8  # by one task

Chunks = int | tuple[int, int] | None


class LazyNeighbors(NamedTuple):
    """Two (n, k) arrays. `dask.compute(*neighbors)` gets both from one search."""

    distances: da.Array
    indices: da.Array


def cdist(
    X: Data,
    Y: Data = None,
    metric: MetricOption = "euclidean",
    *,
    chunks: Chunks = None,
    dtype: DType = None,
    threads: int | None = 1,
    **params: Any,
) -> da.Array:
    """`nearwise.cdist` as a lazy Dask array.

    Parameters
    ----------
    X, Y : Dask arrays, or whatever `nearwise.cdist` takes
    metric : str or callable
        Parameters that are left out are learnt at the call, which reads the rows.
    chunks : int or (int, int), optional
        The most rows of `X` and of `Y` in one task. Smaller chunks of a Dask array are kept.
    threads : int
        For each task. Dask already runs a task on each of a worker's threads.

    Examples
    --------
    >>> import nearwise.dask
    >>> nearwise.dask.cdist([[0, 0], [3, 4]], chunks=1).compute()
    array([[0., 5.],
           [5., 0.]])
    """
    sizes = read_chunks(chunks)
    (space, x, y, _), job = open_for_dask(metric, params, X, Y, False, dtype, threads)
    shape = len(x), len(y)
    if 0 in shape:
        return _empty(shape, job.result_type)
    shared = constant(job)
    rows = columns = Partition.of(shared, x, "X", sizes[0] or _MATRIX_ROWS)
    if Y is not None or sizes[0] != sizes[1]:
        columns = Partition.of(shared, y, "X" if Y is None else "Y", sizes[1] or _MATRIX_ROWS)
    form = None
    if numbers := Matrix.deciding_rows(space, shape, len(x) * len(y)):
        picked = rows.pick(numbers[0]), columns.pick(numbers[1])
        form = delayed(tasks.settle_form)(shared, shape, *picked)
    square = Y is None and space.recipe.symmetric
    fill = partial(tasks.fill_block, shape, square)
    return _each_pair(fill, (shared, form), rows, columns, columns.sizes, job.result_type)


def knn(
    queries: Data,
    data: Data = None,
    k: int = 10,
    metric: MetricOption = "euclidean",
    *,
    allow: Any = None,
    by: Any = None,
    farthest: bool = False,
    chunks: Chunks = None,
    dtype: DType = None,
    threads: int | None = 1,
    **params: Any,
) -> LazyNeighbors:
    """`nearwise.knn` as lazy distances and indices. Other arguments as in `cdist`.

    Each block of data lists its own `k` nearest, and the lists are merged as a tree.

    Examples
    --------
    >>> import dask, nearwise.dask
    >>> dask.compute(*nearwise.dask.knn([8], [[0], [5], [9]], k=2, chunks=2))
    (array([[1., 3.]]), array([[2, 1]]))
    """
    sizes, k = read_chunks(chunks), positive_integer(k, "k")
    (space, x, y, _), job = open_for_dask(metric, params, queries, data, True, dtype, threads)
    n, m, among_themselves = len(x), len(y), data is None
    read_k(k, n, m, among_themselves, selective=allow is not None or by is not None)
    selection = read_selection(allow, by, n, m, among_themselves)
    if n == 0:
        return LazyNeighbors(_empty((0, k), job.result_type), _empty((0, k), np.dtype(np.int64)))
    shared = constant(job)
    height = sizes[0] or min(search_rows(space, x), max(1, _LISTED_NEIGHBORS // k))
    width = sizes[1] or search_rows(space, y)
    if among_themselves:  # one cut, so that a row meets itself only where a block does
        asking = searched = Partition.of(shared, x, "queries", min(height, width), selection)
    else:
        asking = Partition.of(shared, x, "queries", height, Selection(None, selection.query_labels))
        searched = Partition.of(shared, y, "data", width, selection._replace(query_labels=None))
    entry = tasks.entry_type(job)
    search = partial(tasks.search_block, k, among_themselves, farthest)
    lists = _each_pair(search, (shared,), asking, searched, (k,) * len(searched.sizes), entry)
    merge = partial(tasks.merge_lists, k, farthest)
    best = da.reduction(
        lists,
        tasks.keep_lists,
        merge,
        combine=merge,
        axis=1,
        keepdims=True,
        dtype=entry,
        split_every=_MERGED_LISTS,
        output_size=k,
        meta=np.empty((0, 0), entry),
        name="nearwise-merge",
    )
    return LazyNeighbors(
        *(
            best.map_blocks(tasks.take_field, field, kind, meta=np.empty((0, 0), kind))
            for field, kind in (("distance", job.result_type), ("index", np.dtype(np.int64)))
        )
    )


def _empty(shape: tuple[int, int], dtype: np.dtype[Any]) -> da.Array:
    empty: da.Array = da.from_array(np.empty(shape, dtype), chunks=-1)
    return empty


def _each_pair(
    task: Any,
    shared: tuple[Any, ...],
    rows: Partition,
    columns: Partition,
    widths: tuple[int, ...],
    dtype: np.dtype[Any],
) -> da.Array:
    """The array whose chunk (i, j) is `task(*shared, rows' block i, columns' block j)`."""
    result: da.Array = da.blockwise(
        task,
        "ij",
        *(item for argument in shared for item in (argument, None)),
        *(rows.as_array(), "i", columns.as_array(), "j"),
        adjust_chunks={"j": widths},
        align_arrays=False,
        meta=np.empty((0, 0), dtype),
        token="nearwise",
    )
    return result
