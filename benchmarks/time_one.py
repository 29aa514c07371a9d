"""Times the job and contender that the environment names, and checks nearwise's answer."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.contenders import CONTENDERS, selection
from benchmarks.jobs import JOBS, Job

SINGLE_QUERIES = 40
# Where the whole job would take them more seconds than this, these are timed on a few queries.
SLOW = {"scipy": 3, "faiss": 20, "faiss-loop": 20, "sklearn": 20}
SAMPLED_STEPS = 2e9
CHECKED_QUERIES = 8
SECONDS = 1.0


def test_speed(benchmark: BenchmarkFixture) -> None:
    job, name = JOBS[int(os.environ["JOB"])], os.environ["CONTENDER"]
    x, y = job.load()
    radius = typical_radius(x, y, job.k) if job.call == "within" else 0.0
    queries = len(x)
    if job.call == "single":
        x, queries = x[: 1 if name == "scipy" else SINGLE_QUERIES], 1
    elif job.call != "pdist" and name in SLOW and len(x) * y.size > SAMPLED_STEPS:
        sample = x[: max(16, int(SAMPLED_STEPS / y.size))]
        if call := CONTENDERS[name](job, sample, y, radius):
            x = sample if timed(call)[0] * queries / len(sample) > SLOW[name] else x
    call = CONTENDERS[name](job, x, y, radius)
    if call is None:
        pytest.skip("this library cannot do this job")
    benchmark.extra_info["scale"] = queries / len(x)
    once, result = timed(call)
    if name == job.ours:
        check(job, x, y, radius, result)
    del result
    repeats = 1000 if len(y) < 100 and len(x) < 100 else 1
    rounds = int(np.clip(SECONDS / once / repeats, 1 if once > 3 else 2, 50)) + 20 * (repeats > 1)
    benchmark.pedantic(call, rounds=rounds, iterations=repeats)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def typical_radius(x: np.ndarray, y: np.ndarray, matches: int) -> float:
    squares = (x[:200] ** 2).sum(1)[:, None] + (y**2).sum(1) - 2 * x[:200] @ y.T
    return float(np.sqrt(np.quantile(squares, matches / len(y))))


def check(job: Job, x: np.ndarray, y: np.ndarray, radius: float, result: Any) -> None:
    from scipy.spatial.distance import cdist, pdist

    rows = np.linspace(0, len(x) - 1, CHECKED_QUERIES).astype(int)
    truth = cdist(x[rows], y, job.metric)
    close = {
        "rtol": 1e-5 if x.dtype == np.float32 else 1e-12,
        "atol": 2e-6 * (job.metric == "cosine"),
    }
    options = selection(job.ours, len(x), len(y))
    if "allow" in options:
        truth[:, ~options["allow"]] = np.inf
    if "by" in options:
        truth[options["by"][0][rows, None] != options["by"][1]] = np.inf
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
