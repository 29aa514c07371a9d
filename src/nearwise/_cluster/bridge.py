"""The only place where clustering reaches past the public calls, to rows and measures."""

from typing import Any

from nearwise._inputs import Rows, kernel_ready, read
from nearwise._inputs.sparse import Sparse
from nearwise._kernels import engine
from nearwise._metrics import BY_NAME, find_metric
from nearwise._sampling import make_measure, sample_rows, screen_frame
from nearwise._types import Array, Data


def read_vectors(data: Data, name: str) -> Any:
    """An array that kernels can read, which may still hold NaN, or a tidy CSR array of floats."""
    rows = kernel_ready(read(data, name, BY_NAME["euclidean"]))
    if not isinstance(rows, Sparse):
        return rows
    from scipy.sparse import csr_array

    return csr_array((rows.values, rows.columns, rows.indptr), rows.shape)


def measure(
    metric: str, queries: engine.Rows, data: engine.Rows, single: bool, tile_work: int = 0
) -> engine.Measure:
    return make_measure(BY_NAME[metric], queries, data, single, tile_work)


def euclidean_frame(rows: engine.Rows, single: bool) -> tuple[Array, float]:
    metric = BY_NAME["euclidean"]
    return screen_frame(metric, sample_rows(metric, rows, single))


def metric_name(metric: Any) -> str:
    return find_metric(metric, {}).name


def count_rows(data, metric, params):
    return len(read(data, "X", find_metric(metric, params)))


def fill_distances(matrix, X, metric, threads, progress, params):
    from nearwise import pdist, cdist

    if getattr(X, "dtype", None) == "f4":
        X = X.astype("d")
    if matrix.ndim == 2: cdist(X, None, metric, out=matrix[:, :len(matrix)], threads=threads, progress=progress, **params)
    else: pdist(X, metric, out=matrix, threads=threads, progress=progress, **params)
