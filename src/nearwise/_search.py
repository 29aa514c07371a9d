"""One-off searches."""

from typing import Any

from nearwise._metrics import MetricOption
from nearwise._request import Request
from nearwise._results import Matches, Neighbors
from nearwise._spaces import Inputs, open_inputs
from nearwise._types import Data, DType, ProgressOption


def knn(
    queries: Data,
    data: Data = None,
    k: int = 10,
    metric: MetricOption = "euclidean",
    *,
    allow: Any = None,
    by: Any = None,
    farthest: bool = False,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Neighbors:
    """The exact `k` nearest rows of `data` for each query. Ties go to the lower index.

    Parameters
    ----------
    queries : (n, d) array-like, or (d,) for one
    data : (m, d) array-like, optional
        Without it the queries are searched among themselves, each left out of its own list.
        Either input may be larger than memory: a `np.memmap`, or a Zarr or HDF5 array.
    k : int
    metric : str or callable
        As in `cdist`. Parameters that are left out are learnt from `data`.
    allow : (m,) booleans, optional
        The data rows that may be returned.
    by : labels, or (query labels, data labels), optional
        A query matches only rows with its label.
    farthest : bool
        Return the farthest rows, farthest first.
    dtype, threads, progress
        As in `cdist`.

    Examples
    --------
    >>> import nearwise as nw
    >>> distances, indices = nw.knn([8], [[0], [5], [9]], k=2)
    >>> distances, indices
    (array([[1., 3.]]), array([[2, 1]]))
    """
    inputs = open_inputs(metric, params, queries, data, search=True, stream=True)
    return _request(inputs, data is None, allow, by, dtype, threads, progress).nearest(k, farthest)


def within(
    queries: Data,
    data: Data = None,
    *,
    radius: float,
    metric: MetricOption = "euclidean",
    allow: Any = None,
    by: Any = None,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
    **params: Any,
) -> Matches:
    """Every row of `data` at `radius` or less from each query. Other arguments as in `knn`.

    Examples
    --------
    >>> import nearwise as nw
    >>> nw.within([[0], [1], [5], [2]], radius=1).groups()
    array([0, 0, 1, 0])
    """
    inputs = open_inputs(metric, params, queries, data, search=True, stream=True)
    return _request(inputs, data is None, allow, by, dtype, threads, progress).within(radius)


def _request(inputs: Inputs, among_themselves: bool, *options: Any) -> Request:
    return Request(inputs, among_themselves, None, *options)
