"""Draws a call, a metric, a kind of data, the way that it is held and its shape, for the sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from benchmarks import inputs
from benchmarks.jobs import Job


class Kind(NamedTuple):
    metrics: tuple[str, ...]
    peers: tuple[str, ...]
    columns: tuple[int, int]  # the least and most; for sparse rows and sets, entries in a row
    forms: tuple[str, ...] = ("",)  # how a user holds the rows
    slowness: float = 1  # of its peers, for each column


COMMON = ("euclidean", "euclidean", "sqeuclidean", "cosine", "cityblock", "chebyshev")
RARER = ("minkowski", "canberra", "braycurtis", "correlation", "seuclidean", "jensenshannon")
RAREST = ("mahalanobis", "dot", "spearman", "chisquare", "nan_euclidean")
BINARY = ("jaccard", "hamming", "dice", "yule", "rogerstanimoto", "russellrao", "sokalsneath")
SPARSE = (*("cosine",) * 4, *("euclidean", "cityblock") * 2, "dot", "jaccard", "chebyshev")
SPARSE += ("minkowski", "canberra", "braycurtis", "hamming")
EDITS = ("levenshtein", "levenshtein", "jaro_winkler", "jaro", "indel", "osa", "hamming")
WEIGHTED = (*COMMON, "minkowski", "canberra", "braycurtis", "jaccard", "dice")
SIMILAR = ("cosine", "correlation", "spearman", "dot", "braycurtis", "gower", "jaro", *BINARY)
SIMILAR += ("jaro_winkler",)
SLOWNESS = {"minkowski": 15, "jensenshannon": 15, "damerau_levenshtein": 15, "chisquare": 3}

DENSE_PEERS = ("scipy", "sklearn", "faiss", "faiss-loop", "torch", "ckdtree")
SPARSE_PEERS = ("sklearn", "sp-matmul-rs", "scipy-product", "scipy-dense")
BIT_PEERS = ("numkong", "faiss-bits", "numpy-bits")
FLOATS = (*("",) * 6, "fortran", "lists", "pandas")

KINDS = {
    "gaussian": Kind((*COMMON, *RARER, *RAREST), DENSE_PEERS, (2, 4096), FLOATS),
    "clustered": Kind((*COMMON, *RARER), DENSE_PEERS, (2, 4096), FLOATS),
    "duplicates": Kind((*COMMON, "hamming", "canberra"), DENSE_PEERS, (2, 4096), FLOATS),
    "integers": Kind((*COMMON, "hamming"), DENSE_PEERS, (2, 4096), ("", "", "lists", "pandas")),
    "places": Kind(("haversine",), ("sklearn", "balltree"), (2, 2), slowness=8),
    "booleans": Kind((*BINARY, "jaccard", "hamming"), ("scipy", "sklearn", *BIT_PEERS), (8, 4096)),
    "bits": Kind(("hamming", "hamming", "jaccard"), BIT_PEERS, (8, 256), slowness=0.3),
    "sparse": Kind(SPARSE, SPARSE_PEERS, (3, 200)),
    "tfidf": Kind(SPARSE, SPARSE_PEERS, (3, 200), ("", "", "", "unsorted")),
    "sets": Kind(
        ("jaccard", "jaccard", "dice", "cosine"),
        ("scipy-product", "python-sets"),
        (3, 200),
        ("numbers", "words"),
    ),
    "tables": Kind(("gower",), ("gower", "numpy-gower"), (2, 40), ("", "category", "polars"), 12),
    "strings": Kind((*EDITS, "damerau_levenshtein"), ("rapidfuzz",), (10, 10)),
    "phrases": Kind(EDITS, ("rapidfuzz",), (20, 300), slowness=3),
}
KIND_DRAWS = (*KINDS, "gaussian", "gaussian", "clustered", "strings")
CALLS = (
    *("cdist",) * 3,
    "similarity",
    "blocks",
    "pdist",
    "paired",
    *("knn",) * 5,
    *("within",) * 2,
)


@dataclass(frozen=True)
class RandomJob(Job):
    kind: str = ""
    form: str = ""
    alone: bool = False  # the rows are compared among themselves

    def rows_for(self, contender: str) -> tuple[Any, Any]:
        """As the user holds them. Only nearwise reads `Bits` and polars' tables."""
        x, y = self.load()
        form = self.form
        if contender == "nearwise":
            form = "bits" if self.kind == "bits" else form
        elif form == "polars":
            form = ""
        x = _held(form, x)
        return x, x if self.alone else _held(form, y)

    def conversion_for(self, contender: str) -> Callable[[Any, Any], Any] | None:
        """What makes the user's rows fit for a peer, if they are not."""
        if contender in ("nearwise", "python-sets"):
            return None
        if self.kind == "sets":
            return _sets_as_sparse
        if self.kind == "integers":  # small enough for float32, which is all that faiss has
            return partial(_as_arrays, "f" if contender.startswith("faiss") else "d")
        return partial(_as_arrays, None) if self.form in ("lists", "pandas") else None


def _held(form: str, rows: Any) -> Any:
    if form == "bits":
        import nearwise as nw

        return nw.Bits(rows)
    if form in ("numbers", "words"):
        elements = rows.indices.astype(str if form == "words" else int).tolist()
        return [set(elements[i:j]) for i, j in zip(rows.indptr, rows.indptr[1:], strict=False)]
    if form == "unsorted":  # as TfidfVectorizer leaves them
        return rows[:, ::-1]
    if form == "pandas":
        import pandas as pd

        return pd.DataFrame(rows)
    if form == "polars":
        import polars as pl

        return pl.from_pandas(rows)
    if form == "category":
        return rows.astype({name: "category" for name in rows if name.startswith("label")})
    return np.asfortranarray(rows) if form == "fortran" else rows.tolist() if form else rows


def _as_arrays(dtype: str | None, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    queries = np.asarray(x, dtype)
    return queries, queries if x is y else np.asarray(y, dtype)


def _sets_as_sparse(x: Any, y: Any) -> tuple[Any, Any]:
    from scipy.sparse import csr_array

    sets = x if x is y else x + y
    elements = list(chain.from_iterable(sets))
    numbers = {element: number for number, element in enumerate(set(elements))}
    columns = np.fromiter(map(numbers.__getitem__, elements), np.int32, len(elements))
    rows = csr_array((np.ones(len(columns)), columns, np.cumsum([0, *map(len, sets)])))
    return (rows, rows) if x is y else (rows[: len(x)], rows[len(x) :])


def _sparse_width(kind: str, entries: int) -> int:
    return 50 * entries if kind == "sparse" else 500 * entries


def make_rows(kind: str, metric: str, n: int, m: int, columns: int, dtype: str) -> tuple[Any, Any]:
    random, shape = np.random.default_rng(n + m), (n + m, columns)
    if kind in ("strings", "phrases"):
        rows = inputs.phrases(n + m, columns // 10, columns if metric == "hamming" else None)
    elif kind in ("sparse", "tfidf", "sets"):
        rows = inputs.documents(*shape, _sparse_width(kind, columns), kind != "sparse", dtype)
    elif kind == "tables":
        rows = inputs.mixed_table(*shape)
    elif kind == "places":
        rows = (random.uniform(-1, 1, shape) * [1.5, 3]).astype(dtype)
    elif kind == "booleans":
        rows = random.integers(5, size=shape, dtype=np.uint8) == 0
    elif kind in ("bits", "integers"):
        rows = random.integers(256, size=shape, dtype=dtype)
    elif kind == "duplicates":
        rows = random.integers(4, size=(50, columns)).astype(dtype)[random.integers(50, size=n + m)]
    else:
        rows = random.standard_normal(shape, np.dtype(dtype).type)
        if kind == "clustered":
            rows += 30 * random.standard_normal((12, columns))[random.integers(12, size=n + m)]
        if metric == "nan_euclidean":
            rows[random.random(shape) < 0.05] = np.nan
        rows = abs(rows) if metric in ("jensenshannon", "chisquare") else rows
    return rows[:n], rows[n:]


def random_job(random: np.random.Generator) -> RandomJob:
    def pick(options: Any) -> Any:
        return options[random.integers(len(options))]

    def spread(low: float, high: float) -> int:
        return int(np.exp(random.uniform(np.log(low), np.log(max(low, high) + 1))))

    kind, call = pick(KIND_DRAWS), pick(CALLS)
    metrics, peers, widths, forms, slowness = KINDS[kind]
    metric, form, columns = pick(metrics), pick(forms), spread(*widths)
    dtype = pick(("uint8", "int64") if kind == "integers" else ("float32", "float64"))
    if kind in ("booleans", "bits", "sets", "tables", "strings", "phrases"):
        dtype = "uint8" if kind == "bits" else ""
    if kind == "bits" and random.random() < 0.8:  # bytes, mostly in whole words
        columns -= columns % 8
    columns = min(columns, 60) if metric == "mahalanobis" else columns
    sparse = peers is SPARSE_PEERS
    width = _sparse_width(kind, columns) if sparse else columns
    params: dict[str, Any] = {"p": pick((0.5, 1.7, 3))} if metric == "minkowski" else {}
    if metric in WEIGHTED and kind not in ("bits", "sets", "integers") and random.random() < 0.12:
        params["w"] = np.linspace(0.5, 2, width)
    if metric != "hamming":
        peers = tuple(peer for peer in peers if peer != "faiss-bits")

    # Sizes are such that the slowest peer takes well under a second.
    slowness *= SLOWNESS.get(metric, columns if metric == "mahalanobis" else 1)
    slowness *= 30 if "w" in params and metric == "cosine" and not sparse else 1
    made_dense = sparse and (metric not in ("cosine", "euclidean", "cityblock", "dot"))
    values = width // 2 if made_dense else columns
    pairs = int(spread(3e4, 3e8) / (values + 8) / slowness) + 1
    most_values = (
        400_000 if form in ("lists", "numbers", "words") or kind == "tables" else 3_000_000
    )
    most_rows = min(most_values // (values * (1 + 3 * sparse)), 100_000)
    m = min(spread(pairs**0.5, pairs), most_rows)
    n = max(1, min(pairs // m, most_rows, 20_000))
    n, m = (m, n) if random.random() < 0.2 else (n, m)
    alone = call == "pdist" or (call != "paired" and random.random() < 0.2)
    if alone or call == "paired":
        n = m = min(int(pairs**0.5), most_rows) + 2 if alone else max(n, m)
    if metric in ("seuclidean", "mahalanobis"):  # enough rows to learn from
        m = max(m, 100)
        n = m if alone or call == "paired" else n

    variant, k = "", min(spread(1, 1000), max(1, m // 2))
    if call in ("similarity", "blocks"):
        call, variant = "cdist", call if call == "blocks" or metric in SIMILAR else ""
    elif call in ("knn", "within") and random.random() < 0.25:
        variant = "index"
    words = (
        call,
        variant,
        "self" * (alone and call != "pdist"),
        metric,
        *params,
        kind,
        form,
        dtype,
    )
    name = " ".join(filter(None, words)) + f" {n}x{m}x{columns}"
    name += f" k={k}" * (call in ("knn", "within"))
    load = partial(make_rows, kind, metric, n, 0 if alone else m, columns, dtype or "float64")
    details = {"params": params, "variant": variant, "kind": kind, "form": form, "alone": alone}
    return RandomJob(name, call, load, 1, peers, None, metric, k, **details)
