"""Times random calls beside every peer, and prints those where nearwise leads least."""

import argparse
import contextlib
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.contenders import CONTENDERS
from benchmarks.jobs import Job
from benchmarks.report import show

COMMON = ("euclidean", "euclidean", "sqeuclidean", "cosine", "cityblock", "chebyshev")
RARER = ("minkowski", "canberra", "braycurtis", "correlation", "seuclidean", "jensenshannon")
METRICS = {
    "gaussian": (*COMMON, *RARER, "mahalanobis"),
    "clustered": (*COMMON, *RARER),
    "duplicates": (*COMMON, "hamming", "canberra"),
    "booleans": ("jaccard", "hamming", "dice", "yule"),
    "sparse": ("cosine", "euclidean", "cityblock"),
    "strings": ("levenshtein", "jaro_winkler"),
}
PEERS = {
    "sparse": ("sklearn", "sp-matmul-rs"),
    "strings": ("rapidfuzz",),
    "dense": ("scipy", "sklearn", "faiss", "faiss-loop", "torch", "ckdtree"),
}
CALLS = ("cdist", "cdist", "pdist", "paired", "knn", "knn", "knn", "within")
NOTICEABLE = 1e-3  # seconds


def make_rows(kind: str, n: int, m: int, columns: int, dtype: str, positive: bool) -> Any:
    random, shape = np.random.default_rng(n + m), (n + m, columns)
    if kind == "strings":
        return inputs.names(n, m)
    if kind == "sparse":
        from scipy.sparse import random_array
        from sklearn.preprocessing import normalize

        rows = random_array((n + m, 50 * columns), density=0.02, dtype=dtype, rng=random).tocsr()
        return normalize(rows[:n]), normalize(rows[n:])
    if kind == "booleans":
        rows = random.random(shape) < 0.2
    elif kind == "duplicates":
        rows = random.integers(4, size=(50, columns))[random.integers(50, size=n + m)].astype(dtype)
    else:
        rows = random.standard_normal(shape)
        if kind == "clustered":
            rows += 30 * random.standard_normal((12, columns))[random.integers(12, size=n + m)]
        rows = (abs(rows) if positive else rows).astype(dtype)
    return rows[:n], rows[n:]


def random_job(random: np.random.Generator) -> Job:
    def spread(low: float, high: float) -> int:
        return int(np.exp(random.uniform(np.log(low), np.log(max(low, high) + 1))))

    kind, call = str(random.choice(list(METRICS))), str(random.choice(CALLS))
    metric, dtype = str(random.choice(METRICS[kind])), str(random.choice(["float32", "float64"]))
    columns = {"strings": 10, "sparse": spread(3, 200)}.get(kind) or spread(2, 4096)
    columns = min(columns, 60) if metric == "mahalanobis" else columns
    slowness = {"minkowski": 15, "jensenshannon": 15, "mahalanobis": columns}.get(metric, 1)
    pairs = spread(1e5, 3e8) // (columns + 8) // slowness + 200
    m = min(spread(pairs**0.5, pairs), 4_000_000 // columns, 100_000) + 100
    n = max(1, min(pairs // m, 20_000))
    n, m = (m, n + 100) if random.random() < 0.2 else (n, m)
    if call in ("pdist", "paired"):
        n = m = int((2 * pairs) ** 0.5) + 100 if call == "pdist" else max(n, m)
    k = min(spread(1, 1000), m // 2)
    name = f"{call} {metric} {kind} {dtype} {n}x{m}x{columns}" + f" k={k}" * (call in CALLS[4:])
    load = partial(make_rows, kind, n, m, columns, dtype, metric == "jensenshannon")
    params = {"p": float(random.choice([0.5, 1.7, 3]))} if metric == "minkowski" else {}
    peers = PEERS.get(kind, PEERS["dense"])
    return Job(name, call, load, 1, peers, None, metric, k, params=params)


def with_radius(job: Job) -> Job:
    """One that gives a query about k matches."""
    import nearwise as nw

    if job.call != "within":
        return job
    x, y = job.load()
    radius = np.median(nw.knn(x[:20], y, job.k, job.metric, **job.params).distances[:, -1])
    return replace(job, radius=min(float(radius), 0.99 if job.metric == "hamming" else np.inf))


def time_all(name: str, jobs: list[Job]) -> list[float]:
    """Infinite where the library has no way to do a job."""
    warnings.simplefilter("ignore")
    times = [np.inf] * len(jobs)
    for number, job in enumerate(jobs):
        if name != "nearwise" and name not in job.peers:
            continue
        refusals = () if name == "nearwise" else (KeyError, TypeError, ValueError)
        with contextlib.suppress(*refusals):
            call, spent, rounds = CONTENDERS[name](job, *job.load(), job.radius or 0), 0.0, 0
            while call is not None and rounds < 4 and spent < 0.1:
                start = time.perf_counter()
                call()
                took = time.perf_counter() - start
                times[number], spent, rounds = min(times[number], took), spent + took, rounds + 1
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--under", type=float, default=1.5, help="the ratios to list")
    options = parser.parse_args()
    for setting in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[setting]
    random = np.random.default_rng(options.seed)
    jobs = [with_radius(random_job(random)) for _ in range(options.calls)]
    times = {}
    for name in ("nearwise", *dict.fromkeys(peer for job in jobs for peer in job.peers)):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            times[name] = process.submit(time_all, name, jobs).result()
    rows = []
    for number, job in enumerate(jobs):
        best, peer = min((times[peer][number], peer) for peer in job.peers)
        if (ours := times["nearwise"][number]) > NOTICEABLE and best < np.inf:
            rows.append((best / ours, f"| {job.name} | {show(ours)} | {peer} {show(best)} |"))
    ratios = np.array([ratio for ratio, _ in rows])
    print(
        f"{len(rows)} calls took over 1 ms and have a peer. Median ratio {np.median(ratios):.1f};"
    )
    print(f"{(ratios >= 2).sum()} are at 2 or more, and {(ratios < 1).sum()} under 1.\n")
    print("| Call | nearwise | Fastest peer | Ratio |\n|---|---|---|---|")
    print("\n".join(f"{row} {ratio:.2f} |" for ratio, row in sorted(rows) if ratio < options.under))


if __name__ == "__main__":
    main()
