"""Each library's best way to do a job. Imports are local, since each gets a process of its own.

A contender takes (job, x, y, radius) and returns the call to time, or None if it has no way.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.jobs import Job

Call = Callable[[], Any] | None
CORES = os.cpu_count() or 1


def nearwise(job: Job, x: np.ndarray, y: np.ndarray, radius: float, **options: Any) -> Call:
    import nearwise as nw

    if job.call == "single":
        index = nw.Index(y, job.metric)
        return lambda: [index.knn(row, job.k) for row in x]
    if x is y:
        y = None
    if job.metric in ("levenshtein", "jaro_winkler"):
        x, y = x.tolist(), y.tolist()
    options |= {"metric": job.metric, **job.params}
    return {
        "cdist": partial(nw.cdist, x, y, **options),
        "pdist": partial(nw.pdist, x, **options),
        "paired": partial(nw.paired, x, y, **options),
        "knn": partial(nw.knn, x, y, job.k, **options),
        "within": partial(nw.within, x, y, radius=radius, **options),
    }[job.call]


def bits(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    import nearwise as nw

    return lambda: nw.knn(nw.Bits(x), nw.Bits(y), job.k, job.metric)


def tiles(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from nearwise import _planning

    _planning.choose_filter = lambda *arguments: "tiles"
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

    if not isinstance(y, np.ndarray):  # the product alone, with nothing ranked
        return partial(_sparse_product, x, y.T.tocsr())
    if job.call in ("pdist", "paired"):
        return partial(pdist, x, job.metric, **job.params) if job.call == "pdist" else None
    y = y if job.call == "cdist" or y.dtype == bool else y.astype(np.float64)
    matrix = partial(cdist, x, y, job.metric, **job.params)
    if job.call == "within":
        return lambda: np.nonzero(matrix() <= radius)
    return matrix if job.call == "cdist" else lambda: np.argpartition(matrix(), job.k)[:, : job.k]


def _sparse_product(x: Any, transposed: Any) -> int:
    return sum((x[i : i + 256] @ transposed).nnz for i in range(0, x.shape[0], 256))


def sparse_top(module: str, job: Job, x: Any, y: Any, radius: float) -> Call:
    """Rows are unit length already. A threshold join needs a cap, so it gets a generous one."""
    if job.metric != "cosine" or job.call not in ("knn", "within"):
        return None
    top = partial(import_module(module).sp_matmul_topn, sort=True, n_threads=CORES)
    if job.call == "within":
        return lambda: top(x, y.T.tocsr(), max(100, 2 * job.k), threshold=1 - radius)
    return lambda: top(x, y.T.tocsr(), job.k + (x is y))


def sklearn(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from sklearn.metrics.pairwise import paired_distances, pairwise_distances
    from sklearn.neighbors import NearestNeighbors

    if job.metric == "jensenshannon":  # which it reaches only as a callable
        return None
    if job.call == "paired":
        return partial(paired_distances, x, y, metric=job.metric)
    params = dict(job.params)
    if job.metric in ("seuclidean", "mahalanobis"):
        spread = np.cov(np.vstack([x, y]).T)
        params = (
            {"V": spread.diagonal()}
            if job.metric == "seuclidean"
            else {"VI": np.linalg.inv(spread)}
        )
    if job.call in ("cdist", "pdist"):
        jobs = None if job.metric in ("euclidean", "cosine") else -1  # BLAS has its own threads
        other = y if job.call == "cdist" else None
        return partial(pairwise_distances, x, other, job.metric, n_jobs=jobs, **params)
    on_unit_rows = job.metric == "cosine" and isinstance(y, np.ndarray)  # which is faster
    model = NearestNeighbors(
        algorithm="brute",
        metric="euclidean" if on_unit_rows else job.metric,
        p=params.pop("p", 2),
        metric_params=params or None,
        n_jobs=-1,
    )
    unit = _unit if on_unit_rows else lambda rows: rows
    if job.call == "within":
        radius = (2 * radius) ** 0.5 if on_unit_rows else radius
        return lambda: model.fit(unit(y)).radius_neighbors(unit(x), radius)
    return lambda: model.fit(unit(y)).kneighbors(unit(x), job.k)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def torch(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    import torch

    a, b, unit = torch.from_numpy(x), torch.from_numpy(y), torch.nn.functional.normalize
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

    if x.dtype != np.float32:
        return None
    faiss.cvar.distance_compute_blas_threshold = 0 if blas and job.call != "single" else 2**31 - 1
    metric = {
        "euclidean": faiss.METRIC_L2,
        "sqeuclidean": faiss.METRIC_L2,
        "cosine": faiss.METRIC_INNER_PRODUCT,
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
        flat.add(ready(y))
        return flat

    bounds = {"euclidean": radius**2, "sqeuclidean": radius, "cosine": 1 - radius}
    if job.call == "single":
        built = index()
        return lambda: [built.search(row[None], job.k) for row in x]
    return {
        "cdist": lambda: faiss.pairwise_distances(
            ready(x), ready(y), metric, job.params.get("p", 0)
        ),
        "knn": lambda: faiss.knn(ready(x), ready(y), job.k, metric, job.params.get("p", 0)),
        "within": lambda: index().range_search(ready(x), bounds[job.metric]),
    }.get(job.call)


def numkong(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    import numkong

    pool = ThreadPoolExecutor(CORES)
    edges = np.linspace(0, len(x), CORES + 1).astype(int).tolist()

    def in_threads(distances: Any, queries: np.ndarray, data: Any, dtype: str) -> Any:
        out = numkong.empty((len(x), len(y)), dtype=dtype)
        rows = partial(distances, queries, data, out=out)
        list(pool.map(lambda start, end: rows(start_row=start, end_row=end), edges, edges[1:]))
        return out

    def jaccard() -> Any:
        data = numkong.hammings_pack(np.packbits(y, axis=1))
        return in_threads(numkong.jaccards_packed, np.packbits(x, axis=1), data, "float32")

    def jensenshannon() -> Any:
        p, q = (rows / rows.sum(axis=1, keepdims=True) for rows in (x, y))
        parts = np.array_split(p, CORES)
        return list(pool.map(lambda part: numkong.cdist(part, q, "jensenshannon"), parts))

    packed = {"euclidean": numkong.euclideans_packed, "cosine": numkong.angulars_packed}
    if job.metric in packed:
        return lambda: in_threads(packed[job.metric], x, numkong.dots_pack(y), "float64")
    return {"jaccard": jaccard, "jensenshannon": jensenshannon}.get(job.metric)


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

    def search() -> Any:
        index = faiss.IndexBinaryFlat(8 * y.shape[1])
        index.add(y)
        return index.search(x, job.k)

    return search


def balltree(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(algorithm="ball_tree", metric=job.metric, n_jobs=-1)
    return lambda: model.fit(y).kneighbors(x, job.k)


def gower(job: Job, x: Any, y: Any, radius: float) -> Call:
    from gower import gower_matrix

    return partial(gower_matrix, x)


def sklearn_numeric(job: Job, x: Any, y: Any, radius: float) -> Call:
    """Cityblock distance on as many columns of random numbers."""
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(algorithm="brute", metric="cityblock", n_jobs=-1)
    rows = np.random.default_rng(0).random(y.shape)
    return lambda: model.fit(rows).kneighbors(None, job.k)


def string_scorer(metric: str) -> Any:
    from rapidfuzz.distance import JaroWinkler, Levenshtein

    return {"levenshtein": Levenshtein, "jaro_winkler": JaroWinkler}[metric].distance


def rapidfuzz(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    """Its matrices keep their default 32-bit type."""
    from rapidfuzz import process

    queries, data, scorer = x.tolist(), y.tolist(), string_scorer(job.metric)
    cutoff = int(radius) if job.metric == "levenshtein" else radius
    matcher = partial(process.Matcher, data, scorer=scorer)
    return {
        "cdist": partial(process.cdist, queries, data, scorer=scorer, workers=-1),
        "pdist": partial(process.cdist, queries, queries, scorer=scorer, workers=-1),
        "paired": partial(process.cpdist, queries, data, scorer=scorer, workers=-1),
        "knn": lambda: matcher().topk(queries, k=job.k, workers=-1),
        "within": lambda: matcher().within(queries, score_cutoff=cutoff, workers=-1),
    }[job.call]


def numpy(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    halves = np.einsum("ij,ij->i", y, y) / 2
    return lambda: [np.argpartition(halves - y @ row, job.k)[: job.k] for row in x]


def ckdtree(job: Job, x: np.ndarray, y: np.ndarray, radius: float) -> Call:
    from scipy.spatial import cKDTree

    if y.shape[1] > 16 or job.call not in ("knn", "within"):
        return None
    tree = partial(cKDTree, y, balanced_tree=False, compact_nodes=False)
    p = job.params.get("p") or {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}[job.metric]
    if job.call == "within":
        return lambda: tree().query_ball_point(x, radius, p, workers=-1)
    return lambda: tree().query(x, job.k, p=p, workers=-1)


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
    contender.__name__: contender
    for contender in (
        *(nearwise, tiles, scipy, sklearn, torch, faiss, numkong, numpy),
        *(
            ckdtree,
            pykdtree,
            quitefastmst,
            product,
            write,
            bits,
            fastjsd,
            balltree,
            gower,
            rapidfuzz,
        ),
    )
}
CONTENDERS["sklearn-numeric"] = sklearn_numeric
CONTENDERS["faiss-bits"] = faiss_bits
CONTENDERS["faiss-loop"] = partial(faiss, blas=False)
CONTENDERS |= {
    name: partial(selective, name) for name in ("allow-all", "allow-25%", "by-one", "by-4")
}
for module in ("sp_matmul_rs", "sparse_dot_topn"):
    CONTENDERS[module.replace("_", "-")] = partial(sparse_top, module)
