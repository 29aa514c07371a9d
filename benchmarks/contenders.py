"""Each library's best way to do a job. Imports are local, since each gets a process of its own.

A contender takes (job, x, y, radius) and returns the call to time, or None if it has no way.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import repeat
from typing import Any

import numpy as np

from benchmarks.jobs import Job

Call = Callable[[], Any] | None
CORES = os.cpu_count() or 1


def nearwise(job: Job, x: Any, y: Any, radius: float, **options: Any) -> Call:
    import nearwise as nw

    if job.call == "single":
        index = nw.Index(y, job.metric)
        return lambda: [index.knn(row, job.k) for row in x]
    alone = x is y and job.call != "paired"
    if getattr(x, "ndim", 2) == 1:  # strings
        x, y = x.tolist(), y.tolist()
    if job.variant == "index":
        search = getattr(nw.Index(y, job.metric, **job.params), job.call)
        return partial(search, None if alone else x, job.k if job.call == "knn" else radius)
    y = None if alone else y
    options |= {"metric": job.metric, **job.params}
    return {
        "cdist": partial(nw.cdist, x, y, **options),
        "similarity": partial(nw.similarity, x, y, **options),
        "blocks": lambda: [block.shape for _, block in nw.cdist_blocks(x, y, **options)],
        "pdist": partial(nw.pdist, x, **options),
        "paired": partial(nw.paired, x, y, **options),
        "knn": partial(nw.knn, x, y, job.k, **options),
        "within": partial(nw.within, x, y, radius=radius, **options),
    }[job.variant or job.call]


def _wanted(job: Job, x: Any, y: Any) -> int:
    """In a self-search a peer also finds each row itself."""
    return job.k + (x is y)


def _staged(job: Job, build: Callable[[], Any], search: Callable[[Any], Any]) -> Call:
    """Building is timed, unless the job is a search in a built index."""
    return partial(search, build()) if job.variant == "index" else lambda: search(build())


def _from_matrix(job: Job, matrix: Callable[[], Any], k: int, radius: float) -> Call:
    """For libraries that have only matrices. A search gives rows and distances, nearest first."""

    def knn() -> Any:
        distances = np.asarray(matrix())
        if k == 1:
            found = distances.argmin(axis=1)[:, None]
        else:
            found = np.argpartition(distances, k - 1)[:, :k]
        distances = np.take_along_axis(distances, found, 1)
        order = distances.argsort(axis=1)
        return np.take_along_axis(distances, order, 1), np.take_along_axis(found, order, 1)

    def within() -> Any:
        distances = np.asarray(matrix())
        cells = np.flatnonzero(distances <= radius)
        (queries, found), distances = np.divmod(cells, distances.shape[1]), distances.flat[cells]
        order = np.lexsort((distances, queries))
        return queries, found[order], distances[order]

    ways = {"cdist": matrix, "pdist": matrix, "knn": knn, "single": knn, "within": within}
    return ways.get(job.call)


def bits(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    import nearwise as nw

    return lambda: nw.knn(nw.Bits(x), nw.Bits(y), job.k, job.metric)


def tiles(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from nearwise import _passes, _planning

    _planning.choose_filter = lambda *arguments: "tiles"
    _passes.ball_costs = lambda *arguments: None
    return nearwise(job, x, y, radius)


def selection(name: str, n: int, m: int) -> dict[str, Any]:
    return {
        "allow-all": {"allow": np.ones(m, bool)},
        "allow-25%": {"allow": np.arange(m) % 4 == 0},
        "by-one": {"by": (np.zeros(n, int), np.zeros(m, int))},
        "by-4": {"by": (np.arange(n) % 4, np.arange(m) % 4)},
    }.get(name, {})


def selective(name: str, job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    return nearwise(job, x, y, radius, **selection(name, len(x), len(y)))


def scipy(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from scipy.spatial.distance import cdist, pdist
    from scipy.stats import rankdata

    if not isinstance(y, np.ndarray):  # the product alone, with nothing ranked
        return partial(_sparse_product, x, y.T.tocsr())
    metric, ready = job.metric, np.ascontiguousarray
    if metric == "spearman":
        metric, ready = "correlation", partial(rankdata, axis=1)
    if job.call == "pdist":
        return lambda: pdist(ready(x), metric, **job.params)
    data = y if job.call == "cdist" or y.dtype == bool else y.astype(np.float64)

    def matrix() -> np.ndarray:
        return cdist(ready(x), ready(data), metric, **job.params)

    return _from_matrix(job, matrix, _wanted(job, x, y), radius)


def scipy_dense(job: Job, x: Any, y: Any, radius: float) -> Call:
    """Sparse rows made dense, in the columns that any of them uses. Pairs stay sparse."""
    from scipy.sparse.linalg import norm
    from scipy.spatial.distance import cdist, pdist

    p = {"cityblock": 1, "euclidean": 2, "chebyshev": np.inf}.get(job.metric, job.params.get("p"))
    if job.call == "paired" and p and "w" not in job.params:
        return lambda: norm(x - y, p, axis=1)
    if job.metric in ("cosine", "euclidean", "cityblock", "dot"):  # which have sparse peers
        return None

    def matrix() -> np.ndarray:
        used = np.union1d(x.indices, y.indices)
        dtype = bool if job.metric in ("jaccard", "dice") else x.dtype
        params = {key: value[used] if key == "w" else value for key, value in job.params.items()}
        queries = x[:, used].astype(dtype).toarray()
        if job.call == "pdist":
            return pdist(queries, job.metric, **params)
        return cdist(queries, y[:, used].astype(dtype).toarray(), job.metric, **params)

    return _from_matrix(job, matrix, _wanted(job, x, y), radius)


def scipy_product(job: Job, x: Any, y: Any, radius: float) -> Call:
    """The metrics that follow from a product of sparse rows and their sums of squares."""
    from_overlap = {
        "dot": lambda both, a, b: -both,
        "cosine": lambda both, a, b: 1 - both / np.sqrt(a) / np.sqrt(b),
        "jaccard": lambda both, a, b: 1 - both / (a + b - both),
        "dice": lambda both, a, b: 1 - 2 * both / (a + b),
    }.get(job.metric)
    if from_overlap is None or job.params:
        return None

    def row_sums(rows: Any) -> np.ndarray:
        return rows @ np.ones(rows.shape[1], rows.dtype)

    def sized(rows: Any) -> tuple[Any, np.ndarray]:
        if job.metric in ("jaccard", "dice"):
            return rows.sign(), np.diff(rows.indptr).astype(rows.dtype)
        return rows, np.zeros(1) if job.metric == "dot" else row_sums(rows.power(2))

    def transposed() -> tuple[Any, np.ndarray]:
        rows, sizes = sized(y)
        return rows.T.tocsr(), sizes

    def matrix(data: tuple[Any, np.ndarray]) -> np.ndarray:
        queries, sizes = sized(x)
        return from_overlap((queries @ data[0]).toarray(), sizes[:, None], data[1])

    def paired() -> np.ndarray:
        (queries, a), (data, b) = sized(x), sized(y)
        return from_overlap(row_sums(queries.multiply(data)), a, b)

    if job.call == "paired":
        return paired
    return _from_matrix(job, _staged(job, transposed, matrix), _wanted(job, x, y), radius)


def python_sets(job: Job, x: Any, y: Any, radius: float) -> Call:
    def from_overlap(both: int, a: int, b: int) -> float:
        if job.metric == "jaccard":
            return 1 - both / (a + b - both)
        return 1 - (2 * both / (a + b) if job.metric == "dice" else both / (a * b) ** 0.5)

    def distances(queries: Iterable[set[Any]]) -> list[float]:
        return [from_overlap(len(u & v), len(u), len(v)) for u, v in zip(queries, y, strict=False)]

    if job.call == "paired":
        return partial(distances, x)
    if min(len(x), len(y)) > 30:  # where a sparse product is far faster
        return None
    return _from_matrix(job, lambda: [distances(repeat(u)) for u in x], _wanted(job, x, y), radius)


def _sparse_product(x: Any, transposed: Any) -> int:
    return sum((x[i : i + 256] @ transposed).nnz for i in range(0, x.shape[0], 256))


def sparse_top(module: str, job: Job, x: Any, y: Any, radius: float) -> Call:
    """Rows are unit length already. A threshold join needs a cap, so it gets a generous one."""
    if job.metric not in ("cosine", "dot") or job.call not in ("knn", "within") or job.params:
        return None
    top = partial(import_module(module).sp_matmul_topn, x, sort=True, n_threads=CORES)
    count, options = _wanted(job, x, y), {}
    if job.call == "within":
        count, options = max(100, 2 * job.k), {"threshold": (job.metric == "cosine") - radius}
    return _staged(job, lambda: y.T.tocsr(), lambda data: top(data, count, **options))


def sklearn(job: Job, x: Any, y: Any, radius: float) -> Call:
    from sklearn.metrics import pairwise
    from sklearn.neighbors import NearestNeighbors

    if job.metric == "jensenshannon":  # which it reaches only as a callable
        return None
    metric, params, ready = job.metric, dict(job.params), lambda rows: rows
    if "w" in params and metric in ("euclidean", "sqeuclidean", "cosine", "cityblock"):
        factors = (params.pop("w") ** (1 if metric == "cityblock" else 0.5)).astype(x.dtype)
        ready = partial(_scaled, factors)
    if job.call == "paired":
        return lambda: pairwise.paired_distances(ready(x), ready(y), metric=metric)
    if metric in ("seuclidean", "mahalanobis"):
        rows = np.vstack([x, y])
        learnt = rows.var(axis=0) if metric == "seuclidean" else np.linalg.inv(np.cov(rows.T))
        params = {"V" if metric == "seuclidean" else "VI": learnt}
    other = y if job.call != "pdist" and x is not y else None
    if metric == "chisquare":
        kernel = partial(pairwise.pairwise_kernels, x, other, "additive_chi2", n_jobs=-1)
        return _from_matrix(job, lambda: -kernel(), _wanted(job, x, y), radius)
    if job.call in ("cdist", "pdist"):
        # BLAS has its own threads, and starting others takes 10 ms.
        small = x.shape[0] * y.size < 10**7
        jobs = None if small or metric in ("euclidean", "cosine", "nan_euclidean") else -1
        matrix = partial(pairwise.pairwise_distances, metric=metric, n_jobs=jobs, **params)
        if job.variant == "similarity" and metric == "cosine":
            matrix = pairwise.cosine_similarity
        return lambda: matrix(ready(x), other if other is None else ready(other))
    if metric == "cosine" and isinstance(y, np.ndarray):  # faster on unit rows
        metric, radius, weighted = "euclidean", (2 * radius) ** 0.5, ready
        ready = lambda rows: _unit(weighted(rows))  # noqa: E731
    model = NearestNeighbors(
        algorithm="brute",
        metric=metric,
        p=params.pop("p", 2),
        metric_params=params or None,
        n_jobs=-1 if x.shape[0] * y.size >= 10**7 else None,
    )

    def search(fitted: Any) -> Any:
        if job.call == "within":
            return fitted.radius_neighbors(ready(x), radius)
        return fitted.kneighbors(ready(x), _wanted(job, x, y))

    return _staged(job, lambda: model.fit(ready(y)), search)


def _scaled(factors: np.ndarray, rows: Any) -> Any:
    if isinstance(rows, np.ndarray):
        return rows * factors
    return type(rows)((rows.data * factors[rows.indices], rows.indices, rows.indptr), rows.shape)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def torch(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    import torch

    if "w" in job.params:
        return None
    a, b, unit = torch.from_numpy(x), torch.from_numpy(y), torch.nn.functional.normalize
    if job.metric == "dot" and job.call in ("cdist", "paired"):
        return (
            partial(torch.mm, a, b.T) if job.call == "cdist" else lambda: torch.linalg.vecdot(a, b)
        )
    if job.metric == "cosine" and job.variant == "similarity":
        return lambda: torch.mm(unit(a), unit(b).T)
    if job.metric == "cosine" and job.call == "cdist":
        return lambda: torch.mm(unit(a), unit(b).T).neg_().add_(1)
    power = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}.get(
        job.metric, job.params.get("p")
    )
    ways = {
        "cdist": partial(torch.cdist, a, b, power),
        "pdist": partial(torch.pdist, a, power),
        "paired": partial(torch.pairwise_distance, a, b, power),
    }
    return power and ways.get(job.call)


def faiss(job: Job, x: np.ndarray, y: np.ndarray, radius: float, blas: bool = True) -> Call:
    """Given no square root and no 1 - cos to take. It has float32 only."""
    import faiss

    if x.dtype != np.float32 or "w" in job.params:
        return None
    faiss.cvar.distance_compute_blas_threshold = 0 if blas and job.call != "single" else 2**31 - 1
    metric = {
        "euclidean": faiss.METRIC_L2,
        "sqeuclidean": faiss.METRIC_L2,
        "cosine": faiss.METRIC_INNER_PRODUCT,
        "dot": faiss.METRIC_INNER_PRODUCT,
        "nan_euclidean": faiss.METRIC_NaNEuclidean,
        "cityblock": faiss.METRIC_L1,
        "chebyshev": faiss.METRIC_Linf,
        "minkowski": faiss.METRIC_Lp,
        "canberra": faiss.METRIC_Canberra,
        "braycurtis": faiss.METRIC_BrayCurtis,
        "jensenshannon": faiss.METRIC_JensenShannon,
    }.get(job.metric)
    if metric is None:
        return None

    def ready(rows: np.ndarray) -> np.ndarray:
        if job.metric == "cosine":
            faiss.normalize_L2(rows := rows.copy())
        return rows

    def index() -> Any:
        flat = faiss.IndexFlat(y.shape[1], metric)
        flat.metric_arg = job.params.get("p", 0)
        flat.add(ready(y))
        return flat

    bounds = {"euclidean": radius**2, "sqeuclidean": radius, "cosine": 1 - radius, "dot": -radius}
    k = _wanted(job, x, y)
    if job.call == "single":
        built = index()
        return lambda: [built.search(row[None], job.k) for row in x]
    if job.call == "within":
        return _staged(job, index, lambda flat: flat.range_search(ready(x), bounds[job.metric]))
    if job.variant == "index":
        return _staged(job, index, lambda flat: flat.search(ready(x), k))
    return {
        "cdist": lambda: faiss.pairwise_distances(
            ready(x), ready(y), metric, job.params.get("p", 0)
        ),
        "knn": lambda: faiss.knn(ready(x), ready(y), k, metric, job.params.get("p", 0)),
    }.get(job.call)


def _packed(rows: np.ndarray) -> np.ndarray:
    return np.packbits(rows, axis=1) if rows.dtype == bool else rows


def numkong(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    import numkong

    pool = ThreadPoolExecutor(CORES)
    edges = np.linspace(0, len(x), CORES + 1).astype(int).tolist()

    def in_threads(distances: Any, queries: np.ndarray, data: Any, dtype: str) -> Any:
        out = numkong.empty((len(x), len(y)), dtype=dtype)
        rows = partial(distances, queries, data, out=out)
        list(pool.map(lambda start, end: rows(start_row=start, end_row=end), edges, edges[1:]))
        return out

    def binary() -> Any:
        data = numkong.hammings_pack(_packed(y))
        if job.metric == "hamming":
            return in_threads(numkong.hammings_packed, _packed(x), data, "uint32")
        return in_threads(numkong.jaccards_packed, _packed(x), data, "float32")

    def jensenshannon() -> Any:
        p, q = (rows / rows.sum(axis=1, keepdims=True) for rows in (x, y))
        parts = np.array_split(p, CORES)
        return list(pool.map(lambda part: numkong.cdist(part, q, "jensenshannon"), parts))

    packed = {"euclidean": numkong.euclideans_packed, "cosine": numkong.angulars_packed}
    if job.metric in packed:
        return lambda: in_threads(packed[job.metric], x, numkong.dots_pack(y), "float64")
    if job.metric in ("jaccard", "hamming") and not job.params:
        radius *= _bit_length(y) if job.metric == "hamming" else 1
        return _from_matrix(job, binary, _wanted(job, x, y), radius)
    return jensenshannon if job.metric == "jensenshannon" else None


def _bit_length(rows: np.ndarray) -> int:
    return rows.shape[1] * (1 if rows.dtype == bool else 8)


def numpy_bits(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    def count(rows: np.ndarray) -> np.ndarray:
        words = rows.view(np.uint64) if rows.shape[1] % 8 == 0 else rows
        return np.bitwise_count(words).sum(axis=1)

    def paired() -> np.ndarray:
        u, v = _packed(x), _packed(y)
        if job.metric == "hamming":
            return count(u ^ v) / _bit_length(y)
        return count(u ^ v) / (count(u | v) if job.metric == "jaccard" else count(u) + count(v))

    known = job.metric in ("hamming", "jaccard", "dice") and not job.params
    return paired if known and job.call == "paired" else None


def fastjsd(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    if job.metric != "jensenshannon":
        return None
    from fastjsd import jsd_matrix

    call = partial(jsd_matrix, base=np.e, dtype=x.dtype, threads=CORES)
    call(x[:50], y[:50])  # Numba compiles it
    return partial(call, x, y)


def faiss_bits(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    """Always Hamming distance, which is all that it has."""
    import faiss

    def index() -> Any:
        data = _packed(y)
        flat = faiss.IndexBinaryFlat(8 * data.shape[1])
        flat.add(data)
        return flat

    def search(flat: Any) -> Any:
        if job.call == "within":  # its radius is exclusive
            return flat.range_search(_packed(x), round(radius * _bit_length(y)) + 1)
        return flat.search(_packed(x), _wanted(job, x, y))

    return _staged(job, index, search) if job.call in ("knn", "within") else None


def balltree(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from sklearn.neighbors import NearestNeighbors

    def search(fitted: Any) -> Any:
        if job.call == "within":
            return fitted.radius_neighbors(x, radius)
        return fitted.kneighbors(x, _wanted(job, x, y))

    model = NearestNeighbors(algorithm="ball_tree", metric=job.metric, n_jobs=-1)
    return _staged(job, partial(model.fit, y), search) if job.call in ("knn", "within") else None


def gower(job: Job, x: Any, y: Any, radius: float) -> Call:
    from gower import gower_matrix

    nominal = np.array([dtype.kind not in "fi" for dtype in x.dtypes])
    other = None if x is y or job.call == "pdist" else y
    matrix = partial(gower_matrix, x, other, cat_features=nominal)
    return _from_matrix(job, matrix, _wanted(job, x, y), radius)


def numpy_gower(job: Job, x: Any, y: Any, radius: float) -> Call:
    """A column at a time, for pandas frames without missing values."""
    import pandas as pd

    def distances() -> np.ndarray:
        shape = (len(x),) if job.call == "paired" else (len(x), 1)
        total = np.zeros(np.broadcast_shapes(shape, (len(y),)))
        for name, column in x.items():
            both = pd.concat([column, y[name]])
            measured = column.dtype.kind in "fi"
            values = both.to_numpy() if measured else both.factorize()[0]
            values = values / (np.ptp(values) or 1) if measured else values
            u, v = values[: len(x)].reshape(shape), values[len(x) :]
            total += abs(u - v) if measured else u != v
        return total / x.shape[1]

    if job.call == "paired":
        return distances
    return _from_matrix(job, distances, _wanted(job, x, y), radius)


def sklearn_numeric(job: Job, x: Any, y: Any, radius: float) -> Call:
    """Cityblock distance on as many columns of random numbers."""
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(algorithm="brute", metric="cityblock", n_jobs=-1)
    rows = np.random.default_rng(0).random(y.shape)
    return lambda: model.fit(rows).kneighbors(None, job.k)


def string_scorer(metric: str) -> Any:
    from rapidfuzz import distance

    scorer = getattr(distance, "OSA" if metric == "osa" else metric.title().replace("_", ""))
    return scorer.normalized_distance if metric == "hamming" else scorer.distance


def rapidfuzz(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    """Its matrices keep their default 32-bit type."""
    from rapidfuzz import process

    queries, data, scorer = x.tolist(), y.tolist(), string_scorer(job.metric)
    cutoff = radius if job.metric.startswith(("jaro", "hamming")) else int(radius)
    data, k = queries if x is y else data, _wanted(job, x, y)

    def search(matcher: Any) -> Any:
        if job.call == "within":
            return matcher.within(queries, score_cutoff=cutoff, workers=-1)
        return matcher.topk(queries, k=k, workers=-1)

    if job.call in ("knn", "within"):
        return _staged(job, partial(process.Matcher, data, scorer=scorer), search)
    return {
        "cdist": partial(process.cdist, queries, data, scorer=scorer, workers=-1),
        "pdist": partial(process.cdist, queries, queries, scorer=scorer, workers=-1),
        "paired": partial(process.cpdist, queries, data, scorer=scorer, workers=-1),
    }[job.call]


def numpy(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    halves = np.einsum("ij,ij->i", y, y) / 2
    return lambda: [np.argpartition(halves - y @ row, job.k)[: job.k] for row in x]


def ckdtree(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from scipy.spatial import cKDTree

    if y.shape[1] > 16 or job.call not in ("knn", "within") or "w" in job.params:
        return None
    tree = partial(cKDTree, y, balanced_tree=False, compact_nodes=False)
    p = job.params.get("p") or {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}[job.metric]
    if job.call == "within":
        return _staged(job, tree, lambda built: built.query_ball_point(x, radius, p, workers=-1))
    return _staged(job, tree, lambda built: built.query(x, _wanted(job, x, y), p=p, workers=-1))


def pykdtree(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from pykdtree.kdtree import KDTree

    return lambda: KDTree(y).query(x, job.k)


def quitefastmst(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from quitefastmst import knn_euclid

    return partial(knn_euclid, y, job.k, x)


def product(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    """A bare matrix product. For a search, block by block into one buffer."""
    if job.call == "cdist":
        return lambda: x @ y.T
    out = np.empty((len(x), 2000), x.dtype)
    return lambda: [np.matmul(x, y[j : j + 2000].T, out=out) for j in range(0, len(y), 2000)]


def write(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    """All cores filling a fresh array of the result's size."""
    size = x.shape[0] * y.shape[0] if job.call == "cdist" else len(x) * (len(x) - 1) // 2
    pool = ThreadPoolExecutor(CORES)
    return lambda: list(
        pool.map(
            lambda part: part.fill(1),
            np.array_split(np.empty(size, "f" if getattr(x, "dtype", "") == "f" else "d"), CORES),
        )
    )


CONTENDERS: dict[str, Callable[..., Call]] = {
    contender.__name__.replace("_", "-"): contender
    for contender in (
        *(nearwise, tiles, bits, product, write),
        *(scipy, scipy_dense, scipy_product, ckdtree, sklearn, sklearn_numeric, balltree),
        *(numpy, numpy_bits, numpy_gower, python_sets, torch, faiss, faiss_bits, numkong),
        *(pykdtree, quitefastmst, fastjsd, gower, rapidfuzz),
    )
}
CONTENDERS["faiss-loop"] = partial(faiss, blas=False)
CONTENDERS |= {
    name: partial(selective, name) for name in ("allow-all", "allow-25%", "by-one", "by-4")
}
for module in ("sp_matmul_rs", "sparse_dot_topn"):
    CONTENDERS[module.replace("_", "-")] = partial(sparse_top, module)
