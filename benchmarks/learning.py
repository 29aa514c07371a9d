"""Prints the ratios for prediction and clustering, in Markdown. Each contender gets a process."""

import argparse
import gzip
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.__main__ import show

SECONDS = 1.5  # a contender is run again until it has had this long
Data = tuple[np.ndarray, ...]
Contender = Callable[..., Callable[[], Any]]  # from the data to the call that is timed


@dataclass(frozen=True)
class Job:
    name: str
    load: Callable[[], Data]
    contenders: dict[str, Contender]  # nearwise first
    score: Callable[..., float]  # of an answer, given the data too; lower is better
    tolerance: float  # how far our score may be above a peer's, relatively
    target: float | None


def fashion(dtype: str) -> Data:
    def labels(part: str) -> np.ndarray:
        file = inputs.FASHION_MNIST / f"{part}-labels-idx1-ubyte.gz"
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=8)

    test, train = inputs.fashion_mnist(10_000, dtype=dtype)
    return train, labels("train"), test, labels("t10k")


def embeddings() -> np.ndarray:
    """The searches' 34,000, and the next 6,000 of the same shuffle."""
    file, first = inputs.CACHE / "more-gloss-embeddings.npy", inputs.EMBEDDED_GLOSSES
    if not file.exists():
        glosses = np.random.default_rng(0).permutation(np.array(inputs.glosses(), object))
        inputs.CACHE.mkdir(parents=True, exist_ok=True)
        np.save(file, inputs._encode(list(glosses[first:40_000])))
    return np.vstack([inputs.embeddings(0, first)[1], np.load(file)])


def blobs(n: int, columns: int, count: int, dtype: str = "float64") -> np.ndarray:
    """Unit Gaussians around `count` centres, which are drawn three times as wide."""
    random = np.random.default_rng(0)
    centres = 3 * random.standard_normal((count, columns))
    return (random.choice(centres, n) + random.standard_normal((n, columns))).astype(dtype)


def classifier(module: str, train: Any, classes: Any, test: Any, _: Any) -> Callable[[], Any]:
    model = import_module(module).KNeighborsClassifier(5, n_jobs=-1)
    return lambda: model.fit(train, classes).predict(test)


def our_kmeans(steps: int, rows: np.ndarray, start: np.ndarray) -> Callable[[], Any]:
    import nearwise as nw

    return lambda: nw.kmeans(rows, len(start), init=start, max_iter=steps).centres


def sklearn_kmeans(kind: str, steps: int, rows: np.ndarray, start: np.ndarray) -> Callable[[], Any]:
    from sklearn.cluster import KMeans

    model = KMeans(len(start), init=start, max_iter=steps, tol=0, algorithm=kind, copy_x=False)
    return lambda: model.fit(rows).cluster_centers_


def faiss_kmeans(steps: int, rows: np.ndarray, start: np.ndarray) -> Callable[[], Any]:
    """It computes in float32, and gives no labels."""
    import faiss

    rows, start = rows.astype("f"), start.astype("f")
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(rows)}

    def call() -> Any:
        model = faiss.Kmeans(*start.shape[::-1], niter=steps, **every_row)
        model.train(rows, init_centroids=start)
        return model.centroids

    return call


def distortion(centres: np.ndarray, rows: Any, _: Any) -> float:
    rows, centres = rows.astype(float), centres.astype(float)
    return float((rows**2).sum() + ((centres**2).sum(1) - 2 * (rows @ centres.T)).min(1).sum())


def hierarchy(module: str, function: str, method: str, metric: str, rows: Any) -> Callable[[], Any]:
    """The peers take no sparse rows, and are given them dense."""
    link = getattr(import_module(module), function)
    rows = rows.toarray() if module != "nearwise" and hasattr(rows, "toarray") else rows
    metric = "chebychev" if (function, metric) == ("linkage_vector", "chebyshev") else metric
    return lambda: link(rows, method, metric)[:, 2]


def quitefastmst(rows: np.ndarray) -> Callable[[], Any]:
    """The spanning tree alone."""
    from quitefastmst import mst_euclid

    rows = np.pad(rows, ((0, 0), (0, int(rows.shape[1] == 1))))  # it refuses one column
    return lambda: mst_euclid(rows)[0]


def kmeans_contenders(steps: int) -> dict[str, Contender]:
    return {
        "nearwise": partial(our_kmeans, steps),
        "sklearn-lloyd": partial(sklearn_kmeans, "lloyd", steps),
        "sklearn-elkan": partial(sklearn_kmeans, "elkan", steps),
        "faiss": partial(faiss_kmeans, steps),
    }


def linkage_contenders(method: str, metric: str, dense_rows: bool) -> dict[str, Contender]:
    functions = {
        "nearwise": ("nearwise", "linkage"),
        "scipy": ("scipy.cluster.hierarchy", "linkage"),
        "fastcluster": ("fastcluster", "linkage"),
    }
    if dense_rows and method in ("single", "ward", "centroid", "median"):
        functions["fastcluster-vector"] = "fastcluster", "linkage_vector"
    contenders: dict[str, Contender] = {
        name: partial(hierarchy, *function, method, metric) for name, function in functions.items()
    }
    if dense_rows and (method, metric) == ("single", "euclidean"):
        contenders["quitefastmst"] = quitefastmst
    return contenders


def _classifying(dtype: str) -> Job:
    modules = {"nearwise": "nearwise.sklearn", "sklearn": "sklearn.neighbors"}
    return Job(
        f"classifier k=5 fashion {dtype} 10000x60000x784",
        partial(fashion, dtype),
        {name: partial(classifier, module) for name, module in modules.items()},
        lambda predicted, *data: float(np.mean(predicted != data[-1])),
        0,
        5,
    )


def _clustering(name: str, load: Callable[[], Any], k: int, steps: int, target: float) -> Job:
    def with_start() -> Data:
        rows = load()
        return rows, np.random.default_rng(0).choice(rows, k, replace=False)

    name = f"kmeans {name}, {k} centres, {steps} iterations"
    return Job(name, with_start, kmeans_contenders(steps), distortion, 1e-4, target)


def _linking(method: str, n: int, columns: int, count: int, target: float | None) -> Job:
    """On 100,000 rows the only peer is the one with a tree, and without a target there is none."""
    contenders = linkage_contenders(method, "euclidean", dense_rows=True)
    if n >= 100_000:
        names = ("nearwise", "quitefastmst") if target else ("nearwise",)
        contenders = {name: contenders[name] for name in names}
    return Job(
        f"linkage {method} {'gaussian' if count == 1 else f'{count} blobs'} {n}x{columns}",
        lambda: (blobs(n, columns, count),),
        contenders,
        lambda heights, _: float(heights.sum()),
        1e-9,
        target,
    )


JOBS = (
    _classifying("float32"),
    _classifying("uint8"),
    *(_clustering("embeddings 40000x384", embeddings, 200, steps, 3) for steps in (10, 25, 50)),
    _clustering("gaussian float32 500000x10", partial(blobs, 500_000, 10, 1, "f"), 10, 20, 1.5),
    _clustering("gaussian float64 200000x19", partial(blobs, 200_000, 19, 1), 19, 20, 1.5),
    _clustering("5 blobs float64 1000000x3", partial(blobs, 1_000_000, 3, 5), 8, 20, 1.5),
    *(
        _linking(method, 10_000, 40, count, 2)
        for method in ("single", "average", "ward")
        for count in (1, 30)
    ),
    *(_linking("single", 100_000, columns, 30, 1) for columns in (2, 3)),
    *(_linking(method, 100_000, 40, 30, None) for method in ("single", "ward")),
)


def time_here(job: Job, contender: str) -> dict[str, float]:
    data = job.load()
    call, times = job.contenders[contender](*data), []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # of the whole process
    return {"time": min(times), "megabytes": peak, "score": job.score(answer, *data)}


def row(job: Job) -> str:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    command = [sys.executable, "-m", "benchmarks.learning", f"^{re.escape(job.name)}$", "--only"]
    results = {
        name: json.loads(subprocess.check_output([*command, name], env=environment))
        for name in job.contenders
    }
    ours = results.pop("nearwise")
    for name, peer in results.items():
        if ours["score"] > peer["score"] * (1 + job.tolerance):
            sys.exit(f"{job.name}: nearwise scores {ours['score']}, but {name} {peer['score']}")
    cells = [job.name, show(ours["time"]), "", "", "", "", f"{ours['score']:.7g}"]
    if results:
        best, *others = sorted(results, key=lambda name: results[name]["time"])
        cells[2:6] = (
            f"{best} {show(results[best]['time'])}",
            f"**{results[best]['time'] / ours['time']:.2f}**",
            f"{job.target:g}",
            ", ".join(f"{name} {show(results[name]['time'])}" for name in others),
        )
        cells[6] += f" ({results[best]['score']:.7g})"
    else:
        cells[1] += f", {ours['megabytes']:.0f} MB"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for job names")
    parser.add_argument("--only", help="time this contender in this process, and print JSON")
    options = parser.parse_args()
    if not options.only:
        print("| Job | nearwise | Fastest peer | Ratio | Target | Other peers | Score (peer's) |")
        print("|---|---|---|---|---|---|---|")
    for job in JOBS:
        if re.search(options.pattern, job.name):
            print(
                json.dumps(time_here(job, options.only)) if options.only else row(job), flush=True
            )


if __name__ == "__main__":
    main()
