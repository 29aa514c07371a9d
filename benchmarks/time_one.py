"""Times the job and contender that the environment names, and checks nearwise's answer."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.contenders import CONTENDERS, selection, string_scorer
from benchmarks.jobs import JOBS, Job

# Where a whole job would take them more seconds than this, these are timed on a few queries.
SLOW = {"scipy": 1.5, "faiss": 12, "faiss-loop": 12, "sklearn": 12, "sparse-dot-topn": 8}
SAMPLED_STEPS = 1e9
SINGLE_QUERIES = 40
CHECKED_QUERIES = 8
SECONDS = 0.6


def test_speed(benchmark: BenchmarkFixture) -> None:
    job, name = JOBS[int(os.environ["JOB"])], os.environ["CONTENDER"]
    x, y = job.load()
    radius = job.radius or (typical_radius(x, y, job.k) if job.call == "within" else 0.0)
    queries = x.shape[0]
    if job.call == "single":
        x, queries = x[: 1 if name == "scipy" else SINGLE_QUERIES], 1
    elif name == "scipy" and job.name.startswith("catalogue") and "w" in job.params:
        x = x[:20] if job.metric in ("cosine", "correlation") else x  # a Python loop
    elif name in SLOW and job.call != "pdist" and queries * y.size > 4 * SAMPLED_STEPS:
        rows = max(16, int(SAMPLED_STEPS / y.size), queries // (200 if name == "scipy" else 20))
        sample = x[:: queries // rows].copy()
        if call := CONTENDERS[name](job, sample, y, radius):
            x = sample if timed(call)[0] * queries / sample.shape[0] > SLOW[name] else x
    call = CONTENDERS[name](job, x, y, radius)
    if call is None:
        pytest.skip("this library cannot do this job")
    benchmark.extra_info["scale"] = queries / x.shape[0]
    repeats = 1000 if x.shape[0] * y.shape[0] < 1000 else 1
    first, result = timed(call)
    if name == job.ours:
        check(job, x, y, radius, result)
    del result
    benchmark.extra_info["first"] = first
    rounds = int(np.clip(SECONDS / first / repeats, 1 if first > SECONDS else 3, 50))
    benchmark.pedantic(call, rounds=rounds + 20 * (repeats > 1), iterations=repeats)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def typical_radius(x: np.ndarray, y: np.ndarray, matches: int) -> float:
    squares = (x[:200] ** 2).sum(1)[:, None] + (y**2).sum(1) - 2 * x[:200] @ y.T
    return float(np.sqrt(np.quantile(squares, matches / len(y))))


def true_distances(job: Job, x: Any, y: Any, rows: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    if job.ours == "bits":
        both, either = (
            np.bitwise_count(op(x[rows, None], y)).sum(2) for op in (np.bitwise_and, np.bitwise_or)
        )
        truth = (either - both) / (either if job.metric == "jaccard" else 8 * y.shape[1])
    elif job.metric == "gower":
        truth = gower_distances(y, rows)
    elif job.name.startswith("strings"):
        truth = np.array([[string_scorer(job.metric)(a, b) for b in y] for a in x[rows]], float)
    elif job.metric == "haversine":
        from sklearn.metrics.pairwise import haversine_distances

        truth = haversine_distances(x[rows], y)
    elif job.metric in ("seuclidean", "mahalanobis"):  # which learn from every row
        truth = cdist(x, y, job.metric)[rows]
    elif isinstance(y, np.ndarray):
        truth = cdist(x[rows], y, job.metric, **job.params)
    else:
        truth = 1 - (x[rows].astype(float) @ y.astype(float).T).toarray()
    if x is y and job.call != "cdist":
        truth[np.arange(len(rows)), rows] = np.inf
    options = selection(job.ours, x.shape[0], y.shape[0])
    if "allow" in options:
        truth[:, ~options["allow"]] = np.inf
    if "by" in options:
        truth[options["by"][0][rows, None] != options["by"][1]] = np.inf
    return truth


def gower_distances(table: Any, rows: np.ndarray) -> np.ndarray:
    terms = []
    for _, column in table.items():
        values, known = column.to_numpy(), column.notna().to_numpy()
        if values.dtype == object:
            term = values[rows, None] != values
        else:
            term = abs(values[rows, None] - values) / (column.max() - column.min())
        terms.append(np.where(known[rows, None] & known, term, np.nan))
    return np.nanmean(terms, axis=0)


def check(job: Job, x: Any, y: Any, radius: float, result: Any) -> None:
    from scipy.spatial.distance import pdist

    rows = np.linspace(0, x.shape[0] - 1, CHECKED_QUERIES).astype(int)
    truth = true_distances(job, x, y, rows)
    close = {"rtol": 1e-5 if getattr(x, "dtype", "") == "f4" else 1e-12, "atol": 0.0}
    if job.metric in ("cosine", "correlation"):
        close["atol"] = 2e-6 if x.dtype == "f4" else 1e-14
    if job.call == "cdist":
        np.testing.assert_allclose(result[rows], truth, **close)
    elif job.call == "pdist":
        np.testing.assert_allclose(result, pdist(x), **close)
    elif job.call == "within":
        counts = np.diff(result.indptr)[rows]
        assert ((truth <= radius * (1 - 1e-5)).sum(1) <= counts).all()
        assert ((truth <= radius * (1 + 1e-5)).sum(1) >= counts).all()
    else:
        parts = map(np.vstack, zip(*result, strict=True)) if job.call == "single" else result
        distances, indices = (part[rows] for part in parts)
        np.testing.assert_allclose(distances, np.sort(truth)[:, : job.k], **close)
        np.testing.assert_allclose(distances, np.take_along_axis(truth, indices, 1), **close)
