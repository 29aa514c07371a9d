"""k-means."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearwise._cluster import bridge
from nearwise._cluster.lloyd import Settings, best_run, read_weights, warn_if_unused
from nearwise._cluster.vectors import DenseVectors, SparseVectors
from nearwise._inputs import is_narrow
from nearwise._inputs.dense import check_finite, column_names, column_order, read_dense, slices
from nearwise._inputs.sparse import is_sparse
from nearwise._kernels import engine
from nearwise._machine import require_memory
from nearwise._metrics import find_metric
from nearwise._options import choose_types
from nearwise._search import knn
from nearwise._types import Array, Data, DType, ProgressOption

_BYTES_PER_CENTRE_VALUE = 48  # the centres, their copies and their sums


@dataclass(frozen=True, eq=False)
class Clusters:
    """Unpacks as `(centres, labels, distortion)`."""

    __module__ = "nearwise"  # the name that pickles record

    centres: Any
    labels: Array
    distortion: float
    iterations: int
    converged: bool

    def __iter__(self) -> Iterator[Any]:
        return iter((self.centres, self.labels, self.distortion))

    def __len__(self) -> int:
        return 3

    def __getitem__(self, part: int) -> Any:
        return tuple(self)[part]


def kmeans(
    X: Data,
    k: int,
    metric: str = "euclidean",
    *,
    init: Data = "k-means++",
    restarts: int = 1,
    max_iter: int = 300,
    tol: float = 0.0,
    sample_weight: Any = None,
    seed: Any = 0,
    dtype: DType = None,
    threads: int | None = None,
    progress: ProgressOption = False,
) -> Clusters:
    """Divide the rows of `X` into `k` clusters by Lloyd's algorithm.

    Parameters
    ----------
    X : (n, d) array-like, dense or sparse
    k : int
    metric : "euclidean" or "cosine"
        Under cosine only a row's direction counts, and the centres have length 1.
    init : "k-means++", "random" or (k, d) array-like
    restarts : int
        Runs from different starts. The one of lowest distortion is kept.
    max_iter : int
    tol : float
        A run ends when the centres' squared movements add up to no more than this share of a
        column's mean variance. At 0 it ends when no row changes cluster.
    sample_weight : (n,) array-like, optional
    seed : int, np.random.Generator or None
        One seed gives the same bits at any thread count. None draws a fresh one.
    dtype, threads, progress
        As in `cdist`. `dtype` is that of the centres.

    Returns
    -------
    Clusters
        `centres`, (k, d); `labels`, each row's nearest centre; and `distortion`, the weighted sum
        of squared distances to those centres, or of cosine distances.

    Examples
    --------
    >>> import nearwise as nw
    >>> centres, labels, distortion = nw.kmeans([[0], [1], [10], [12]], 2, init=[[0], [1]])
    >>> centres.ravel(), labels, distortion
    (array([ 0.5, 11. ]), array([0, 0, 1, 1]), 2.5)
    """
    name = find_metric(metric, {}).name
    if name not in ("euclidean", "sqeuclidean", "cosine"):
        raise ValueError(
            f"kmeans takes the metric euclidean or cosine, not {name}, whose distortion a mean "
            "does not minimise. Use ksummary for a table, or linkage for any metric."
        )
    settings = Settings(k, restarts, max_iter, seed, progress, tol)
    found = find_clusters(X, init, settings, sample_weight, name == "cosine", dtype, threads)
    warn_if_unused(found.labels, k)
    return found


def find_clusters(
    X: Data,
    init: Data,
    settings: Settings,
    sample_weight: Any,
    on_sphere: bool = False,
    dtype: DType = None,
    threads: int | None = None,
) -> Clusters:
    given = bridge.read_vectors(X, "X")
    (n, columns), k, tol = given.shape, settings.k, settings.tol
    single, result_type = choose_types(is_narrow(given), dtype)
    working_type = np.dtype("f" if single else "d")
    rows, weights = given, read_weights(sample_weight, n)
    if on_sphere:
        rows, blank = _directions(given, working_type)
        blank_weight = float(weights[blank].sum())
        weights[blank] = 0  # such a row is at 1 from any centre
    weight_exponent = 0 if sample_weight is None else _bring_near_one(weights)
    settings.check(weights)
    require_memory(k * columns * _BYTES_PER_CENTRE_VALUE, "the centres", "Lower k.")
    if not isinstance(init, str):
        init = _read_centres(init, (k, columns), working_type, column_names(X))
        init = _directions(init, working_type)[0] if on_sphere else init

    kind = SparseVectors if is_sparse(rows) else DenseVectors
    vectors = kind(rows, weights, working_type, on_sphere, threads)
    run = best_run(vectors, init, settings, tol and tol * vectors.variance())
    labels, exponent = run.labels, weight_exponent + 2 * (math.frexp(vectors.unit)[1] - 1)
    with np.errstate(over="ignore"):
        distortion = float(np.ldexp(run.cost, exponent))
        centres = run.centres.astype(result_type, copy=False)
    if on_sphere or result_type != working_type:  # near ties go by the metric and these centres
        metric = "cosine" if on_sphere else "euclidean"
        labels = knn(given, centres, 1, metric, **vectors.options).indices.ravel()
    if on_sphere:
        distortion = distortion / 2 + blank_weight
    return Clusters(centres, labels, distortion, run.iterations, run.converged)


def _bring_near_one(weights: Array) -> int:
    """In place, so that weighted sums neither overflow nor vanish. Returns the power of 2 taken."""
    exponent = math.frexp(weights.max(initial=0))[1] - 1
    np.ldexp(weights, -exponent, out=weights)
    return exponent


def _read_centres(init: Data, shape: tuple[int, int], dtype: np.dtype[Any], columns: Any) -> Array:
    centres = read_dense(init.toarray() if is_sparse(init) else init, "init")
    if centres.shape != shape:
        raise ValueError(f"init must have shape {shape}, a row for each centre: {centres.shape}")
    with np.errstate(over="ignore"):
        centres = centres.astype(dtype)
    check_finite(centres, "init")
    order = column_order(column_names(init), columns, ("init", "X"))
    return centres if order is None else centres[:, order]


def _directions(rows: Any, dtype: np.dtype[Any]) -> tuple[Any, Array]:
    """A copy with rows of length 1, and a mask of those that are all zero."""
    if is_sparse(rows):
        unit, counts = rows.astype(np.float64), np.diff(rows.indptr)
        starts, used = rows.indptr[:-1][counts > 0], counts[counts > 0]
        unit.data /= np.repeat(np.maximum.reduceat(abs(unit.data), starts), used)
        unit.data /= np.repeat(np.sqrt(np.add.reduceat(unit.data**2, starts)), used)
        return unit.astype(dtype), counts == 0
    check_finite(rows, "X")
    unit, blank = np.empty(rows.shape, dtype), np.empty(len(rows), bool)
    for part in slices(rows):
        unit[part] = rows[part]
        engine.unit_rows(unit[part])
        blank[part] = ~unit[part].any(axis=1)
    return unit, blank
