"""Times random prediction and clustering calls, and prints those where nearwise leads least."""

import argparse
import os
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks import learning
from benchmarks.learning import Contender, Data, Job
from benchmarks.report import show

KINDS = ("gaussian", "clustered", "duplicates", "sparse")
METHODS = ("single", "single", "complete", "average", "weighted", "ward", "centroid", "median")
METRICS = ("euclidean", "euclidean", "euclidean", "cosine", "cityblock", "chebyshev")
QUADRATIC_ROWS = 3000  # with more, only peers that use a tree are timed
NOTICEABLE = 1e-3  # seconds
SECONDS = 0.05  # a contender is run again until it has had this long, or ROUNDS turns
ROUNDS = 5


class Dice:
    def __init__(self, seed: int, number: int) -> None:
        self.random = np.random.default_rng([seed, number])

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def spread(self, low: float, high: float) -> int:
        return int(np.exp(self.random.uniform(np.log(low), np.log(max(low, high) + 1))))

    def rows(self, kind: str, n: int, columns: int) -> tuple[str, Callable[[], Any]]:
        """A description, and the function that makes them."""
        dtype = self.pick("float32", "float64")
        name = f"{kind} {dtype} {n}x{columns * (50 if kind == 'sparse' else 1)}"
        return name, partial(make_rows, kind, n, columns, dtype)


def make_rows(kind: str, n: int, columns: int, dtype: str) -> Any:
    """Sparse rows have about `columns` entries, mostly in their first columns, as words do."""
    random = np.random.default_rng(n)
    if kind == "sparse":
        from scipy.sparse import csr_array

        places = (50 * columns * random.random(n * columns) ** 3).astype(np.int32)
        cells = np.arange(n, dtype=np.int32).repeat(columns), places
        return csr_array((random.random(n * columns, dtype), cells), (n, 50 * columns))
    if kind == "duplicates":
        return random.choice(learning.blobs(max(8, n // 20), columns, 1, dtype), n)
    return learning.blobs(n, columns, 12 if kind == "clustered" else 1, dtype)


def linkage_job(dice: Dice) -> Job:
    method, kind = dice.pick(*METHODS), dice.pick(*KINDS, "condensed")
    metric = "euclidean" if method in METHODS[-3:] or kind == "condensed" else dice.pick(*METRICS)
    columns = dice.spread(2, 40) if kind in ("sparse", "condensed") else dice.spread(1, 3000)
    width = columns * (50 if kind == "sparse" else 1)
    n = dice.spread(12, min(QUADRATIC_ROWS, (4e8 / width) ** 0.5))
    name, make = dice.rows(kind, n, columns)

    def load() -> Data:
        from scipy.spatial.distance import pdist

        return (pdist(rows := make()).astype(rows.dtype) if kind == "condensed" else make(),)

    contenders = learning.linkage_contenders(method, metric, kind in KINDS[:3])
    tolerance = 1e-5 if kind != "duplicates" or method == "single" else np.inf  # ties
    return Job(f"linkage {method} {metric} {name}", load, contenders, height_sum, tolerance, None)


def spanning_tree_job(dice: Dice) -> Job:
    columns = dice.spread(1, 12)
    n = dice.spread(QUADRATIC_ROWS, min(100_000, 400_000 / columns**1.5))
    name, make = dice.rows(dice.pick(*KINDS[:3]), n, columns)
    every = learning.linkage_contenders("single", "euclidean", dense_rows=True)
    contenders = {name: every[name] for name in ("nearwise", "quitefastmst")}
    name = f"linkage single euclidean {name}"
    return Job(name, lambda: (make(),), contenders, height_sum, 1e-5, None)


def height_sum(heights: np.ndarray, _: Any) -> float:
    return float(heights.sum(dtype=float)) + 1  # so that rounding about 0 does not count


def kmeans_job(dice: Dice) -> Job:
    """From shared centres, or through the estimator with each library's own k-means++."""
    kind, steps, seeded = dice.pick(*KINDS), dice.pick(3, 10, 20), dice.pick(True, False)
    columns = dice.spread(2, 200) if kind == "sparse" else dice.spread(1, 3000)
    n = dice.spread(12, min(200_000, 3e6 / columns))
    k = dice.spread(2, min(n // (25 if kind == "duplicates" else 4), 500, 1e8 / n / (columns + 8)))
    name, make = dice.rows(kind, n, columns)

    def load() -> Data:
        rows = make()
        start = rows[np.random.default_rng(0).choice(n, k, replace=False)]
        return rows, start.toarray() if kind == "sparse" else start

    contenders = learning.kmeans_contenders(steps)
    if seeded:
        contenders = {
            "nearwise": partial(seeded_kmeans, "nearwise.sklearn", "lloyd", steps),
            "sklearn-lloyd": partial(seeded_kmeans, "sklearn.cluster", "lloyd", steps),
            "sklearn-elkan": partial(seeded_kmeans, "sklearn.cluster", "elkan", steps),
        }
    elif kind == "sparse":
        del contenders["faiss"]
    name = f"{'KMeans' if seeded else 'kmeans'} {name} k={k}, {steps} iterations"
    same_steps = not seeded and kind in KINDS[:2]  # ties and empty clusters lead elsewhere
    return Job(name, load, contenders, learning.distortion, 0.01 if same_steps else np.inf, None)


def seeded_kmeans(module: str, kind: str, steps: int, rows: Any, start: Any) -> Callable[[], Any]:
    model = import_module(module).KMeans(len(start), max_iter=steps, algorithm=kind, random_state=0)
    return lambda: model.fit(rows).cluster_centers_


def ksummary_job(dice: Dice) -> Job:
    """No peer does the same. The yardstick is k-means on scaled and one-hot columns."""
    columns = dice.spread(2, 60)
    n = dice.spread(12, 400_000 / columns)
    k = dice.spread(2, min(n // 4, 50))

    def load() -> Data:
        import pandas as pd

        table: Any = pd.DataFrame(learning.blobs(n, columns, 12)).add_prefix("column")
        for name in table.columns[::2]:
            table[name] = pd.Categorical(table[name] // 2)
        return (table,)

    contenders = {"nearwise": partial(our_ksummary, k), "sklearn": partial(one_hot_kmeans, k)}
    return Job(f"ksummary {n}x{columns} k={k}, 10 iterations", load, contenders, no_score, 0, None)


def our_ksummary(k: int, table: Any) -> Callable[[], Any]:
    import nearwise as nw

    return lambda: nw.ksummary(table, k, max_iter=10)


def one_hot_kmeans(k: int, table: Any) -> Callable[[], Any]:
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import OneHotEncoder, minmax_scale

    def call() -> Any:
        flags = OneHotEncoder(sparse_output=False).fit_transform(table.iloc[:, ::2])
        rows = np.hstack([flags, minmax_scale(table.iloc[:, 1::2])])
        return KMeans(k, max_iter=10, tol=0, random_state=0).fit(rows)

    return call


def no_score(*_: Any) -> float:
    return 0


def neighbours_job(dice: Dice) -> Job:
    estimator = dice.pick("KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer")
    kind, metric = dice.pick(*KINDS), dice.pick(*METRICS[:-1])
    columns = dice.spread(2, 100) if kind == "sparse" else dice.spread(1, 3000)
    n = dice.spread(12, min(50_000, 2e6 / columns))
    queries = dice.spread(1, min(n, 1e8 / n / (columns + 8)))
    k = dice.spread(1, min(n // 2, 100))
    name, make = dice.rows(kind, n + queries, columns)
    options = {"n_neighbors": k, "metric": metric}
    if estimator != "KNeighborsTransformer":
        options["weights"] = dice.pick("uniform", "distance")
    modules = {"nearwise": ("nearwise.sklearn", "auto"), "sklearn": ("sklearn.neighbors", "auto")}
    modules["sklearn-brute"] = "sklearn.neighbors", "brute"
    contenders: dict[str, Contender] = {
        name: partial(predictor, module, estimator, options | {"algorithm": algorithm}, n)
        for name, (module, algorithm) in modules.items()
    }
    name = f"{estimator} {metric} {name}, {queries} of them queries, k={k}"
    return Job(name, lambda: (make(),), contenders, no_score, 0, None)


def predictor(module: str, name: str, options: Any, n: int, rows: Any) -> Callable[[], Any]:
    """Jobs cost small searches more than they gain, and scikit-learn's Euclidean ones need none."""
    train, test, classes = rows[:n], rows[n:], np.arange(n) % 5
    jobs = -1 if n * test.shape[0] > 1e6 else None
    model = getattr(import_module(module), name)(**options, n_jobs=jobs)
    answer = model.predict if hasattr(model, "predict") else model.transform
    return lambda: (model.fit(train, classes), answer(test))


FAMILIES = (
    *3 * (linkage_job, kmeans_job),
    *2 * (neighbours_job,),
    spanning_tree_job,
    ksummary_job,
)


def random_jobs(seed: int, calls: int, pattern: str) -> list[Job]:
    jobs = (FAMILIES[number % len(FAMILIES)](Dice(seed, number)) for number in range(calls))
    return [job for job in jobs if re.search(pattern, job.name)]


def time_all(name: str, *choice: Any) -> dict[int, tuple[float, float]]:
    """The best time and the score, for each job that this contender has."""
    warnings.simplefilter("ignore")
    results, answers = {}, {}
    jobs = dict(enumerate(random_jobs(*choice)))
    for number, job in jobs.items():
        if name in job.contenders:
            call, times = job.contenders[name](*job.load()), list[float]()
            while len(times) < ROUNDS and sum(times) < SECONDS:
                start = time.perf_counter()
                answers[number] = call()
                times.append(time.perf_counter() - start)
            results[number] = min(times)
    # Scored last, since BLAS's threads would spin on into the next timing.
    return {
        number: (best, jobs[number].score(answers[number], *jobs[number].load()))
        for number, best in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.learning_sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=150)
    parser.add_argument("--under", type=float, default=1.5, help="the ratios to list")
    options = parser.parse_args()
    for setting in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[setting]
    choice = options.seed, options.calls, options.pattern
    jobs, results, rows = random_jobs(*choice), {}, []
    for name in dict.fromkeys(name for job in jobs for name in job.contenders):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            results[name] = process.submit(time_all, name, *choice).result()
    for number, job in enumerate(jobs):
        (ours, score, _), *peers = ((*results[name][number], name) for name in job.contenders)
        if score > max(peer[1] for peer in peers) * (1 + job.tolerance) + 1e-6:
            print(f"{job.name}: nearwise scores {score}, worse than every peer")
        best, _, peer = min(peers)
        rows.append((best / ours, ours, f"| {job.name} | {show(ours)} | {peer} {show(best)} |"))
    noticeable = np.array([ours > NOTICEABLE for _, ours, _ in rows])
    print("| Calls | Number | Median ratio | At 2 or more | Under 1 |\n|---|---|---|---|---|")
    for label, chosen in (("Over 1 ms", noticeable), ("The rest", ~noticeable)):
        if len(ratios := np.array([row[0] for row in rows])[chosen]):
            counts = f"{(ratios >= 2).sum()} | {(ratios < 1).sum()}"
            print(f"| {label} | {len(ratios)} | {np.median(ratios):.1f} | {counts} |")
    print("\n| Call | nearwise | Fastest peer | Ratio |\n|---|---|---|---|")
    for ratio, _, row in sorted(rows):
        if ratio < options.under:
            print(f"{row} {ratio:.2f} |")


if __name__ == "__main__":
    main()
