"""Times random calls beside every peer, and prints those where nearwise leads least."""

import argparse
import contextlib
import os
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.random_jobs import KINDS, RandomJob, random_job
from benchmarks.report import show

NOTICEABLE = 1e-3  # seconds
MOST_DRAWS = 50_000


def with_radius(job: RandomJob) -> RandomJob:
    """One that gives a query about k matches."""
    import nearwise as nw

    if job.call != "within":
        return job
    x, y = job.rows_for("nearwise")
    found = nw.knn(x[:20], y, job.k + (x is y), job.metric, **job.params)
    radius = float(np.median(np.nan_to_num(found.distances[:, -1])))
    return replace(job, radius=min(radius, 0.99 if job.metric == "hamming" else np.inf))


def best_time(call: Callable[[], Any], to_beat: float = np.inf) -> float:
    """A call that is far behind is not repeated."""
    times: list[float] = []
    while len(times) < 4 and sum(times) < 0.1 and min(times, default=0) < 3 * to_beat + 0.01:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def time_job(name: str, job: RandomJob, to_beat: float) -> float:
    """Infinite where the library has no way to do it. Converting its input counts as its time."""
    if name != "nearwise" and name not in job.peers:
        return np.inf
    with contextlib.suppress(*() if name == "nearwise" else (KeyError, TypeError, ValueError)):
        x, y = job.rows_for(name)
        convert = job.conversion_for(name)
        call = CONTENDERS[name](job, *(convert(x, y) if convert else (x, y)), job.radius or 0)
        if call is not None:
            if job.call == "pdist" or job.variant == "index":  # only the queries are converted
                y = x
            converting = best_time(partial(convert, x, y), to_beat) if convert else 0
            return converting + best_time(call, to_beat)
    return np.inf


def time_all(name: str, jobs: list[RandomJob], to_beat: list[float]) -> list[float]:
    warnings.simplefilter("ignore")
    return list(map(partial(time_job, name), jobs, to_beat))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--under", type=float, default=1.5, help="the ratios to list")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="of data")
    parser.add_argument("--match", default="", help="a regular expression for job names")
    options = parser.parse_args()
    for setting in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[setting]
    random = np.random.default_rng(options.seed)
    drawn = (random_job(random) for _ in range(MOST_DRAWS))
    wanted = (
        job for job in drawn if job.kind in options.kinds and re.search(options.match, job.name)
    )
    jobs = list(map(with_radius, islice(wanted, options.calls)))
    times, to_beat = {}, np.full(len(jobs), np.inf)
    for name in ("nearwise", *sorted({peer for job in jobs for peer in job.peers})):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            times[name] = process.submit(time_all, name, jobs, to_beat.tolist()).result()
        to_beat = to_beat if name == "nearwise" else np.minimum(to_beat, times[name])
    rows = []
    for number, job in enumerate(jobs):
        best, peer = min((times[peer][number], peer) for peer in job.peers)
        if (ours := times["nearwise"][number]) > NOTICEABLE and best < np.inf:
            rows.append((best / ours, f"| {job.name} | {show(ours)} | {peer} {show(best)} |"))
    if not rows:
        parser.exit(message="No call took over 1 ms and has a peer.\n")
    ratios = np.array([ratio for ratio, _ in rows])
    print(
        f"{len(rows)} calls took over 1 ms and have a peer. Median ratio {np.median(ratios):.1f};"
    )
    print(f"{(ratios >= 2).sum()} are at 2 or more, and {(ratios < 1).sum()} under 1.\n")
    print("| Call | nearwise | Fastest peer | Ratio |\n|---|---|---|---|")
    print("\n".join(f"{row} {ratio:.2f} |" for ratio, row in sorted(rows) if ratio < options.under))


if __name__ == "__main__":
    main()
