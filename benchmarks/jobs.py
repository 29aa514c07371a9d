"""What is timed, and the multiple of the fastest peer that each job should reach."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks import inputs
from benchmarks.inputs import embeddings, fashion_mnist, gaussian, uniform

MATRIX_PEERS = ("scipy", "sklearn", "torch", "faiss", "numkong")
SEARCH_PEERS = ("scipy", "sklearn", "faiss", "faiss-loop")
SPARSE_PEERS = ("scipy", "sp-matmul-rs", "sparse-dot-topn")
TREE_PEERS = ("ckdtree", "pykdtree", "quitefastmst")


@dataclass(frozen=True)
class Job:
    name: str
    call: str  # cdist, pdist, paired, knn, within, or single: one query at a time on an index
    load: Callable[[], inputs.Pair]
    target: float
    peers: tuple[str, ...]
    limit: str | None = None  # a contender that shows what the hardware allows
    metric: str = "euclidean"
    k: int = 10  # within: the typical number of matches
    radius: float | None = None  # or the radius itself
    ours: str = "nearwise"
    params: dict[str, Any] = field(default_factory=dict)
    variant: str = ""  # of cdist: similarity or blocks. Of a search: index, built beforehand


def _matrix(metric: str, columns: int, dtype: str, target: float, limit: str) -> Job:
    name = f"cdist {metric} {dtype} 4000x4000x{columns}"
    load = partial(gaussian, 4000, 4000, columns, dtype)
    return Job(name, "cdist", load, target, MATRIX_PEERS, limit, metric)


def _search(
    data: str, target: float, call: str = "knn", metric: str = "euclidean", k: int = 10
) -> Job:
    peers = ("scipy", "faiss", "numpy") if call == "single" else SEARCH_PEERS
    limit = "product" if call == "knn" and metric != "cityblock" else None
    if "float64" in data:
        peers = ("scipy", "sklearn")
    return Job(f"{call} {metric} k={k} {data}", call, DATA[data], target, peers, limit, metric, k)


def _few_columns(name: str, load: Callable[[], inputs.Pair]) -> Job:
    return Job(f"knn euclidean k=10 {name}", "knn", load, 2, TREE_PEERS)


def _sparse(call: str, corpus: str, terms: str, n: int | None, target: float) -> Job:
    name = f"sparse {call} {corpus} {terms}, {n or 'all'} queries"
    load = partial(inputs.tfidf, corpus, terms, n)
    if call == "cdist":
        load = partial(inputs.tfidf, corpus, terms, n, 25_000)
        return Job(f"{name} x 25000", call, load, target, ("sklearn",), "write", "cosine")
    return Job(name, call, load, target, SPARSE_PEERS, None, "cosine", radius=0.2)


def _catalogue(
    metric: str, target: float, dtype: str = "float64", columns: int = 100, **params: Any
) -> Job:
    """Against every peer, or with a target of 4, against SciPy."""
    label = "".join(f" {key}" if key == "w" else f" {key}={params[key]}" for key in params)
    name = f"catalogue {metric}{label} {dtype} 2000x2000x{columns}"
    peers = ("scipy",) if target == 4 and metric != "correlation" else (*MATRIX_PEERS, "fastjsd")
    load = partial(inputs.for_metric, 2000, 2000, columns, dtype)
    return Job(name, "cdist", load, target, peers, None, metric, params=params)


def _bits(metric: str, name: str, load: Callable[[], inputs.Pair]) -> Job:
    return Job(
        f"bits knn {metric} k=10 {name}", "knn", load, 3, ("faiss-bits",), None, metric, ours="bits"
    )


NAMES = partial(inputs.names, 4000, 200_000)
WEIGHTS = uniform(1, 1, 100)[0][0]
BINARY = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
WEIGHTED = (
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "cosine",
    "canberra",
    "braycurtis",
)

FASHION, GLOSSES = "fashion 4000x60000x784", "embeddings 4000x30000x384"
NARROW, WIDE = "gaussian 4000x100000x64", "gaussian 3000x40000x1024"
DATA = {
    FASHION: partial(fashion_mnist, 4000),
    GLOSSES: partial(embeddings, 4000),
    NARROW: partial(gaussian, 4000, 100_000, 64),
    WIDE: partial(gaussian, 3000, 40_000, 1024),
    "gaussian 2000x1000000x128": partial(gaussian, 2000, 1_000_000, 128),
    "fashion float64 2000x60000x784": partial(fashion_mnist, 2000, dtype="float64"),
    "embeddings float64 4000x30000x384": partial(embeddings, 4000, dtype="float64"),
    "gaussian float64 4000x50000x128": partial(gaussian, 4000, 50_000, 128, "float64"),
}

JOBS = (
    _matrix("euclidean", 100, "float64", 2, "product"),
    _matrix("euclidean", 3, "float32", 3, "write"),
    _matrix("euclidean", 12, "float32", 3, "write"),
    _matrix("euclidean", 512, "float32", 1, "product"),
    _matrix("euclidean", 1536, "float32", 1, "product"),
    _matrix("cosine", 300, "float32", 1.5, "product"),
    _matrix("cityblock", 100, "float64", 5, "write"),
    _matrix("chebyshev", 100, "float64", 5, "write"),
    _matrix("cityblock", 100, "float32", 2, "write"),
    _matrix("chebyshev", 100, "float32", 2, "write"),
    Job(
        "pdist euclidean float64 5000x50",
        "pdist",
        partial(gaussian, 5000, 1, 50, "float64"),
        6,
        ("scipy", "torch"),
        "write",
    ),
    *(
        Job(f"{call} euclidean float64 12x12x{d}", call, partial(uniform, 12, 12, d), 1, ("scipy",))
        for call, d in (("cdist", 3), ("cdist", 30), ("pdist", 3))
    ),
    Job(
        "knn on float tiles k=10 fashion 10000x60000x784",
        "knn",
        partial(fashion_mnist, 10_000),
        1,
        ("scipy", "faiss"),
        "product",
        ours="tiles",
    ),
    *(_search(data, 4) for data in DATA if "float64" not in data),
    *(_search(data, 4, metric="cosine") for data in (FASHION, GLOSSES, NARROW)),
    *(_search(data, 3, k=100) for data in (FASHION, GLOSSES, NARROW, WIDE)),
    *(_search(data, 6) for data in DATA if "float64" in data),
    *(_search(data, 8, metric="cityblock") for data in (FASHION, GLOSSES, NARROW)),
    *(_search(data, 4, "within", k=30) for data in (FASHION, GLOSSES, NARROW)),
    *(
        Job(
            f"knn euclidean k=10 {clusters} blobs 4000x100000x64",
            "knn",
            partial(inputs.blobs, 4000, 100_000, 64, clusters),
            2,
            SEARCH_PEERS,
            "product",
        )
        for clusters in (20, 1000)
    ),
    *(_search(data, 3, "single") for data in (FASHION, GLOSSES, NARROW)),
    _few_columns("uniform 200000x1000000x2", partial(uniform, 200_000, 1_000_000, 2)),
    _few_columns("places 200000x1000000x3", partial(inputs.places, 200_000, 1_000_000)),
    _few_columns("uniform 1000000x1000000x3", partial(uniform, 1_000_000, 1_000_000, 3)),
    _few_columns("gaussian 100000x1000000x5", partial(gaussian, 100_000, 1_000_000, 5, "float64")),
    _few_columns("uniform 100000x1000000x8", partial(uniform, 100_000, 1_000_000, 8)),
    *(
        Job(f"knn hostile {n}x{m}x{d}", "knn", partial(inputs.hostile, n, m, d), 0.9, ("tiles",))
        for n, m, d in ((4000, 50_000, 64), (2000, 25_000, 512))
    ),
    *(
        Job(f"knn {ours} {GLOSSES}", "knn", DATA[GLOSSES], target, ("nearwise",), ours=ours)
        for ours, target in (("allow-all", 0.95), ("by-one", 0.95), ("allow-25%", 3), ("by-4", 3))
    ),
    _sparse("knn", "glosses", "words", 40_000, 5),
    _sparse("knn", "articles", "words", 10_000, 5),
    _sparse("knn", "pages", "words", 4000, 5),
    _sparse("knn", "glosses", "no-stop-words", None, 3),
    _sparse("knn", "articles", "no-stop-words", 20_000, 3),
    _sparse("knn", "pages", "no-stop-words", 8000, 3),
    _sparse("knn", "names", "trigrams", 60_000, 3),
    _sparse("knn", "million-names", "trigrams", 40_000, 3),
    _sparse("within", "glosses", "words", None, 5),
    _sparse("within", "glosses", "no-stop-words", None, 5),
    _sparse("within", "articles", "no-stop-words", None, 5),
    _sparse("within", "names", "trigrams", None, 5),
    _sparse("cdist", "glosses", "no-stop-words", 4000, 2),
    _sparse("cdist", "articles", "words", 4000, 2),
    *(
        _catalogue(metric, target, dtype, **params)
        for metric, target, params in (
            ("canberra", 3, {}),
            ("braycurtis", 3, {}),
            ("minkowski", 2, {"p": 1.3}),
            ("jensenshannon", 10, {}),
            ("correlation", 4, {}),
        )
        for dtype in ("float64", "float32")
    ),
    _catalogue("mahalanobis", 30, columns=40),
    *(_catalogue(metric, 4) for metric in ("sqeuclidean", "seuclidean")),
    _catalogue("minkowski", 4, p=3),
    _catalogue("minkowski", 4, p=1.3, w=WEIGHTS),
    *(_catalogue(metric, 4, w=WEIGHTS) for metric in WEIGHTED),
    _catalogue("correlation", 4, w=WEIGHTS),
    *(_catalogue("hamming", 4, "int64", **params) for params in ({}, {"w": WEIGHTS})),
    *(
        _catalogue(metric, 4, "bool", **params)
        for metric in BINARY
        for params in ({}, {"w": WEIGHTS})
    ),
    Job(
        "bits cdist jaccard bool 4000x4000x1000",
        "cdist",
        partial(inputs.for_metric, 4000, 4000, 1000, "bool"),
        4,
        ("scipy", "numkong"),
        "write",
        "jaccard",
    ),
    *(
        _bits(
            "hamming",
            f"random 2000x200000x{bits}",
            partial(inputs.random_bits, 2000, 200_000, bits),
        )
        for bits in (64, 256, 1024)
    ),
    _bits("hamming", "signs of embeddings 4000x30000x384", inputs.embedding_signs),
    _bits("jaccard", "name fingerprints 2000x100000x2048", inputs.fingerprints),
    Job(
        "haversine knn k=5 towns 50000x180000",
        "knn",
        partial(inputs.towns, 50_000),
        20,
        ("balltree",),
        None,
        "haversine",
        5,
    ),
    Job(
        "gower cdist wages 3000x3000x11",
        "cdist",
        partial(inputs.wages, 3000),
        50,
        ("gower",),
        "write",
        "gower",
    ),
    Job(
        "gower knn k=10 wages 60000x11",
        "knn",
        partial(inputs.wages, 60_000),
        1,
        ("sklearn-numeric",),
        None,
        "gower",
    ),
    *(
        Job(
            f"strings {call} {metric} {name}",
            call,
            load,
            target,
            ("rapidfuzz",),
            None,
            metric,
            3,
            2,
        )
        for call, metric, name, load, target in (
            ("knn", "levenshtein", "k=3 towns 4000x200000", NAMES, 3),
            ("within", "levenshtein", "radius 2 towns 4000x200000", NAMES, 3),
            ("knn", "jaro_winkler", "k=3 towns 4000x200000", NAMES, 2),
            ("cdist", "levenshtein", "towns 4000x4000", partial(inputs.names, 4000, 4000), 0.9),
            ("cdist", "jaro_winkler", "towns 4000x4000", partial(inputs.names, 4000, 4000), 0.9),
        )
    ),
)
